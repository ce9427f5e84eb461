"""Lets code that imports Triton run on tilekit, unchanged."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from tilekit import _triton_objects
from tilekit.compat import _binder, _kernels, _settings, _tracing, _triton, _values
from tilekit.compat._triton import compiler as _compiler

__all__ = ["TRITON_VERSION", "install"]

TRITON_VERSION = "3.9.0"  # whose language tilekit speaks. Libraries choose their code by it.

_triton_objects.set_converters(value=_values.adopt, kernel=_kernels.take_over)
_triton_objects.set_compiler(_compiler, _binder.make_binder)
_tracing.connect()

# `tilekit.runtime` is there only because `triton.runtime` is, so its modules live in this package.
for _name in ("runtime", "runtime.autotuner", "runtime.driver", "runtime.errors", "runtime.jit"):
    sys.modules[f"tilekit.{_name}"] = importlib.import_module(f"{_triton.__name__}.{_name}")

# Names of `triton` that tilekit's own package lacks, and the module of Triton that has each.
_BORROWED_NAMES = {"compile": "triton.compiler", "AsyncCompileMode": "triton.runtime._async_compile"}


def _equivalent(module: str) -> str | None:
    """The name of tilekit's module for one of Triton's."""
    host_side = _triton.__name__ + module.removeprefix("triton")
    for name in (host_side, _triton_objects.tilekit_path(module)):
        with contextlib.suppress(ModuleNotFoundError):
            if importlib.util.find_spec(name):
                return name
    return None


def _on_demand(name: str) -> Any:
    """Triton has imported its modules by the time that a user writes `triton.compiler.errors`."""
    if name in _BORROWED_NAMES:
        return getattr(importlib.import_module(_BORROWED_NAMES[name]), name)
    if name.isidentifier() and importlib.util.find_spec(f"{_triton.__name__}.{name}"):
        return importlib.import_module(f"triton.{name}")
    if hasattr(sys.modules["tilekit"], name):
        return getattr(sys.modules["tilekit"], name)
    raise AttributeError(f"triton has no {name}: tilekit stands in for Triton, and lacks it")


class _Aliases:
    """Finds and loads each module of `triton` as tilekit's module of the same path."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "triton":
            return None
        if name in ("triton", "triton.experimental"):
            origin = sys.modules["tilekit"].__file__
            return ModuleSpec(name, self, origin=origin, is_package=True)  # type: ignore[arg-type]
        if _equivalent(name) is None:
            message = f"No module named {name!r}: tilekit stands in for Triton, and lacks it"
            raise ModuleNotFoundError(message, name=name)
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "triton":
            # A module of its own, since tilekit's version must stay its own.
            tilekit = sys.modules["tilekit"]
            exported = {name: getattr(tilekit, name) for name in tilekit.__all__}
            vars(module).update(exported, __version__=TRITON_VERSION, __file__=tilekit.__file__, __getattr__=_on_demand)
            _settings.choose_interpreter()
        elif module.__name__ != "triton.experimental" and (equivalent := _equivalent(module.__name__)):
            sys.modules[module.__name__] = actual = importlib.import_module(equivalent)
            # A caller of `module_from_spec` keeps the module that it made, and does not look in `sys.modules`.
            vars(module)["__getattr__"] = functools.partial(getattr, actual)


_aliases: Any = _Aliases()


def install() -> None:
    """From now on `import triton` gives tilekit, also in the processes that `multiprocessing` starts.

    Modules that have imported the real Triton already keep it.
    """
    if _aliases in sys.meta_path:
        return
    if "triton.language.core" in sys.modules:
        _values.real_language()
    for name in [name for name in sys.modules if name.partition(".")[0] == "triton"]:
        del sys.modules[name]
    sys.meta_path.insert(0, _aliases)
    # Libraries such as vLLM and Helion launch their kernels in processes that they spawn.
    sys.path.insert(0, str(Path(__file__).with_name("_child_path")))
    _settings.follow_knobs()
    # The worker processes of torch.compile would import the real Triton.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    if config := sys.modules.get("torch._inductor.config"):
        config.compile_threads = 1  # type: ignore[attr-defined]
