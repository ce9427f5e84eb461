"""Kernels and their arguments."""

from __future__ import annotations

import json
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from tilekit._frontend import ArgumentSpec, ConstantSpec, ConstexprFunction, TupleSpec, ValueSpec, describe
from tilekit._frontend.dependencies import Traced as JITCallable
from tilekit._runtime.arrays import MockTensor, TensorWrapper, as_mock, reinterpret
from tilekit._runtime.jit import JITFunction, KernelInterface, jit
from tilekit._runtime.specialization_rules import ALIGNMENT
from tilekit._runtime.specialize import specialize_argument
from tilekit._runtime.triton_surface import KernelParam, spelled_type
from tilekit.compat._triton._utils import find_paths_if, get_iterable_path
from tilekit.compat._triton.runtime import driver

__all__ = [
    "ConstexprFunction",
    "JITCallable",
    "JITFunction",
    "JitFunctionInfo",
    "KernelInterface",
    "KernelParam",
    "MockTensor",
    "T",
    "TensorWrapper",
    "compute_cache_key",
    "constexpr_function",
    "driver",
    "find_paths_if",
    "get_iterable_path",
    "jit",
    "mangle_type",
    "native_specialize_impl",
    "reinterpret",
    "serialize_specialization_data",
]

T = TypeVar("T")
constexpr_function = ConstexprFunction


class JitFunctionInfo(NamedTuple):
    module: ModuleType | str
    name: str
    jit_function: JITFunction


def specialization_of(spec: ArgumentSpec) -> tuple[Any, Any]:
    """An argument's type, with its value if that is compiled in, or "D" if it is aligned."""
    if isinstance(spec, TupleSpec):
        return spelled_type(spec), tuple(specialization_of(item)[1] for item in spec.items)
    if isinstance(spec, ConstantSpec):
        return spelled_type(spec), spec.value
    if isinstance(spec, ValueSpec) and not (spec.type.is_floating() or spec.type.is_bool()):
        return spelled_type(spec), "D" if spec.divisibility >= ALIGNMENT else ""
    return spelled_type(spec), None


def native_specialize_impl(backend: Any, arg: Any, is_const: bool, specialize: bool, align: bool) -> tuple[Any, Any]:
    return specialization_of(specialize_argument(as_mock(arg), is_const, specialize, specialize and align))


def mangle_type(arg: Any, specialize: bool = False) -> Any:
    return native_specialize_impl(None, arg, False, specialize, True)[0]


def compute_cache_key(kernel_key_cache: Any, specialization: list[Any], options: Mapping[str, Any]) -> str:
    """Equal for calls that share a compiled kernel."""
    return describe((tuple(specialization), tuple(sorted(options.items()))))


def serialize_specialization_data(
    name: str, signature: Any, constants: Any, attrs: Any, options: Any, key: Any, target: Any
) -> str:
    """What a kernel was compiled for, as JSON for logs."""
    data = {"name": name, "signature": signature, "options": vars(options), "key": key, "target": target._asdict()}
    data |= {"constant_keys": list(constants), "constant_vals": list(constants.values())}
    data |= {"attrs_keys": list(attrs), "attrs_vals": list(attrs.values())}
    return json.dumps(data, default=str)
