"""What a kernel is compiled for: each argument's type, and what is known of its value."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilekit._frontend.dtypes import dtype


@dataclass(frozen=True, slots=True)
class ConstantSpec:
    """Known at compile time: a constexpr, None, a string, a dtype or a helper. It takes no block argument."""

    value: Any


@dataclass(frozen=True, slots=True)
class OneSpec(ConstantSpec):
    """An integer argument of 1. The kernel sees a run-time int32, and only the passes see a constant."""

    value: int = 1


@dataclass(frozen=True, slots=True)
class ValueSpec:
    """A scalar or a pointer: one block argument."""

    type: dtype
    divisibility: int = 1  # in bytes, for a pointer
    is_one: bool = False  # of an annotated integer. Unlike one with no annotation, it is still passed


@dataclass(frozen=True, slots=True)
class DescriptorSpec:
    """A descriptor made on the host. Its block arguments are the base, the shape (i32) and the strides (i64)."""

    element: dtype
    block_shape: tuple[int, ...]
    padding: str = "zero"
    layout: Any = None  # the shared layout of a Gluon descriptor
    aligned_rows: bool = False  # the innermost extent is a multiple of 16 bytes


@dataclass(frozen=True, slots=True)
class TupleSpec:
    """Its block arguments are those of its items, in order."""

    items: tuple[ArgumentSpec, ...]
    fields: tuple[str, ...] | None = None  # of a named tuple


ArgumentSpec = ConstantSpec | ValueSpec | DescriptorSpec | TupleSpec
