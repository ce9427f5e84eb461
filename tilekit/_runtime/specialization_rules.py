"""What a kernel is specialized on.

Each rule is written once, as a Python expression. `specialize` calls it as a function, and `fast_launch` pastes its
text into generated code, where a call for each argument would cost too much. So the two cannot disagree.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import Any

from tilekit._frontend import dtype, dtypes
from tilekit._frontend.constants import constexpr
from tilekit._frontend.dependencies import Traced

ALIGNMENT = 16


class Rule:
    """An expression of one integer, which is written `{0}`."""

    def __init__(self, expression: str) -> None:
        self.expression = expression
        self.of: Callable[[int], Any] = eval(f"lambda number: {self.source('number')}")

    def source(self, variable: str) -> str:
        return self.expression.format(variable)


@functools.cache
def fits_in(type_: dtype) -> Rule:
    return Rule(f"{type_.get_int_min_value()} <= {{0}} <= {type_.get_int_max_value()}")


# An integer that is not declared gets the first of these types that it fits in.
_INTEGER_TYPES = {type_.name: type_ for type_ in (dtypes.int32, dtypes.int64, dtypes.uint64)}
_FIRST_THAT_FITS = [f"{name!r} if {fits_in(type_).expression}" for name, type_ in _INTEGER_TYPES.items()]

INTEGER_TYPE_NAME = Rule(" else ".join([*_FIRST_THAT_FITS, "None"]))
IS_ONE = Rule("{0} == 1")  # such an integer is compiled in. It is passed only if its parameter is annotated
MISALIGNMENT = Rule(f"{{0}} & {ALIGNMENT - 1}")
IS_ALIGNED = Rule(f"not {MISALIGNMENT.expression}")  # of an integer, an address, or the bytes of a descriptor's row
DIVISIBILITY = Rule(f"{{0}} & -{{0}} & {ALIGNMENT - 1} or {ALIGNMENT}")  # of an integer: its lowest bit that is set
IS_EXTENT = Rule(f"0 < {{0}} < {2**31}")  # of a descriptor


class Kind(enum.Enum):
    """How an argument that is not declared constexpr reaches the kernel."""

    CONSTANT = enum.auto()
    TUPLE = enum.auto()
    NUMBER = enum.auto()
    DESCRIPTOR = enum.auto()
    ARRAY = enum.auto()


def kind_of(value: Any) -> Kind:
    if value is None or isinstance(value, constexpr | dtype | Traced | str):
        return Kind.CONSTANT
    if isinstance(value, tuple | list):
        return Kind.TUPLE
    if isinstance(value, int | float):
        return Kind.NUMBER
    return Kind.DESCRIPTOR if is_descriptor(value) else Kind.ARRAY


def is_descriptor(value: Any) -> bool:
    return hasattr(value, "block_shape") and hasattr(value, "base")


def integer_type(number: int) -> dtype | None:
    return _INTEGER_TYPES.get(INTEGER_TYPE_NAME.of(number))


def unspecialized_type(number: int | float, declared: dtype | None) -> dtype | None:
    """The type of a number that is passed as a float or a boolean, whose value never matters; None for an integer."""
    if declared is not None:
        return declared if declared.is_floating() or declared.is_bool() else None
    if isinstance(number, bool):
        return dtypes.int1
    return dtypes.float32 if isinstance(number, float) else None
