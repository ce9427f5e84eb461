"""Tilekit's equivalents of real Triton's modules, functions and types, for kernels that were written under Triton."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from tilekit._errors import CompilationError
from tilekit._frontend.constants import constexpr, unwrap
from tilekit._frontend.dtypes import block_type, dtype, pointer_type
from tilekit._frontend.kernel import ConstexprFunction, Kernel
from tilekit._frontend.operators import PropagateNan
from tilekit._triton_objects import in_triton, is_triton_instance, tilekit_path

_ENUMERATIONS = {"PROPAGATE_NAN": PropagateNan, "SIGNEDNESS": dtype.SIGNEDNESS, "KIND": dtype.KIND}
_INSTALL_FIRST = "Call tk.compat.install() before importing the module that defines it."


def adopt(value: Any) -> Any:
    """Anything that is not Triton's is returned as it is."""
    if isinstance(value, ModuleType):
        return _module(value.__name__) if in_triton(value.__name__) else value
    if isinstance(value, FunctionType | type) and in_triton(value.__module__):
        return _member(value.__module__, value.__name__)
    if isinstance(value, FunctionType):
        return _plain_function(value)
    if isinstance(value, tuple) and not type(value).__module__.startswith("tilekit."):
        return _with_items(value, adopt)
    if not in_triton(type(value).__module__):
        return value
    if is_triton_instance(value, "constexpr"):
        # `@tl.constexpr` on a function does what `@triton.constexpr_function` does.
        is_function = isinstance(value.value, FunctionType)
        return constexpr(_function(value.value, False) if is_function else _adopt_contents(value.value))
    if enumeration := _ENUMERATIONS.get(type(value).__name__):
        return enumeration[value.name]
    if is_triton_instance(value, "block_type"):
        return block_type(adopt(value.element_ty), value.shape)
    if is_triton_instance(value, "pointer_type"):
        return pointer_type(adopt(value.element_ty), const=value.const)
    if is_triton_instance(value, "dtype"):
        return dtype(value.name)
    if is_triton_instance(value, "JITFunction") or is_triton_instance(value, "ConstexprFunction"):
        return _function(value.fn, is_triton_instance(value, "JITFunction"))
    return value


@functools.lru_cache(maxsize=1024)
def _function(fn: FunctionType, is_kernel: bool) -> Any:
    if in_triton(fn.__module__):
        return adopt(fn)
    if is_kernel:
        return Kernel(fn)
    return ConstexprFunction(fn) if _names_tilekit_types(fn) else _TritonConstexprFunction(fn)


def _plain_function(fn: FunctionType) -> Any:
    home = fn.__globals__.get("__name__") or ""  # of a decorated function, the decorator's module
    if home.startswith("tilekit."):
        return fn
    if getattr(fn, "__triton_builtin__", False):
        return _RealBuiltin(fn.__name__) if in_triton(home) else fn
    return _function(fn, False) if any(map(_gives_triton_types, _globals_read(fn))) else fn


def _globals_read(fn: FunctionType) -> list[Any]:
    return [fn.__globals__.get(name) for name in fn.__code__.co_names]


def _gives_triton_types(value: Any) -> bool:
    is_language = isinstance(value, ModuleType) and value.__name__.startswith("triton.language")
    return is_language or is_triton_instance(value, "dtype")


def _names_tilekit_types(fn: FunctionType) -> bool:
    return any(isinstance(value, dtype) or value is sys.modules["tilekit.language"] for value in _globals_read(fn))


@dataclass(frozen=True)
class _RealBuiltin:
    """An extension of the language that builds the real Triton's IR. A kernel may name it in a branch not taken."""

    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise CompilationError(f"{self.name} was made with the real Triton's internals.", remedy=_INSTALL_FIRST)


class _TritonConstexprFunction(ConstexprFunction):
    """Its body is plain Python that names Triton's types, and those never equal tilekit's."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        keywords = {name: _for_triton(value) for name, value in kwargs.items()}
        return _adopt_contents(self.fn(*map(_for_triton, args), **keywords))


@functools.cache
def real_language() -> Any:
    """The real `triton.language.core`. `install` asks for it first, before hiding it."""
    return importlib.import_module("triton.language.core")


def _for_triton(value: Any) -> Any:
    match value := unwrap(value):
        case block_type():
            return real_language().block_type(_for_triton(value.element_ty), list(value.shape))
        case pointer_type():
            return real_language().pointer_type(_for_triton(value.element_ty), const=value.const)
        case dtype():
            return real_language().dtype(value.name)
        case tuple():
            return _with_items(value, _for_triton)
    return value


def _adopt_contents(value: Any) -> Any:
    if type(value) is dict:
        return {adopt(key): adopt(item) for key, item in value.items()}
    return list(map(adopt, value)) if type(value) is list else adopt(value)


def _with_items(items: tuple[Any, ...], convert: Callable[[Any], Any]) -> tuple[Any, ...]:
    """The same tuple if no item changes."""
    converted = list(map(convert, items))
    if all(new is old for new, old in zip(converted, items)):
        return items
    return getattr(items, "_make", tuple)(converted)


def _module(name: str) -> ModuleType:
    """Where Triton has a module of its internals, the package that exports them."""
    try:
        return importlib.import_module(tilekit_path(name))
    except ModuleNotFoundError:
        return _module(name.rpartition(".")[0])


def _member(module: str, name: str) -> Any:
    found = getattr(_module(module), name, None)
    if found is None:
        remedy = f"An aggregate or an extension of the real Triton's cannot be taken over. {_INSTALL_FIRST}"
        raise CompilationError(f"Tilekit has no {module}.{name}.", remedy=remedy if name.startswith("_") else "")
    return found
