"""The compilation that the language's functions add to, and its limits."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tilekit._errors import CompilationError
from tilekit._ir import Builder, Function, Value
from tilekit._targets import Options, Target

MAX_ELEMENTS = 2**20  # in one tile
MAX_UNROLLED = 2**15  # total iterations of nested static loops
MAX_CALL_DEPTH = 64
MAX_STATEMENTS = 100_000  # after unrolling and inlining


class CompileTimeAssertionFailure(CompilationError):
    """A tl.static_assert does not hold."""


class UnsupportedLanguageConstruct(CompilationError):
    """Python that has no meaning in a kernel."""


@dataclass(slots=True)
class Build:
    function: Function
    builder: Builder
    options: Options
    target: Target | None
    num_warps: int  # of the partition being built
    inline_helper: Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]  # (helper, arguments, keywords) -> its result
    is_traced: bool = False  # for tk.trace: assignments have probes, and iterations are counted
    call_depth: int = 0
    loop_depth: int = 0  # counting unrolled loops, and those of the callers
    unrolled: int = 1
    statements: int = 0
    ones: list[Value] = field(default_factory=list)  # the arguments that are specialized on being 1
    omitted: list[Value] = field(default_factory=list)  # those of them that a launch does not pass
    # For Gluon: the layouts that the user gave, and the earlier tile that each loop-carried or merged tile continues.
    layouts: dict[Value, Any] = field(default_factory=dict)
    origins: dict[Value, Value] = field(default_factory=dict)


BUILD: ContextVar[Build] = ContextVar("build")


def current() -> Build:
    try:
        return BUILD.get()
    except LookupError:
        raise CompilationError(
            "Kernels, their helpers and the language's functions cannot be called from ordinary Python.",
            remedy="Call them inside a @jit function, and launch that with a grid: kernel[grid](...).",
        ) from None


def builder() -> Builder:
    return current().builder


def refuse(message: str, remedy: str = "") -> CompilationError:
    """An error to raise. `entry.build` adds the source location."""
    return CompilationError(message, remedy=remedy)
