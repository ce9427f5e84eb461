"""What a kernel's variables hold: tensors, tuples, structures of them, and plain Python constants."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilekit._frontend import dtypes
from tilekit._frontend.build_state import MAX_ELEMENTS, builder, current, refuse
from tilekit._frontend.constants import constexpr
from tilekit._frontend.dtypes import block_type, dtype
from tilekit._ir import Value
from tilekit._ir.types import TensorType
from tilekit._layouts import padded_shape
from tilekit._triton_objects import adopt

# A tensor, or a number that stands for one. Operators and methods are added to `tensor` where they are defined.
Operand = Any
NUMBERS = (int, float)


class tuple_type(NamedTuple):
    """The type of a tuple."""

    types: tuple[Any, ...]
    fields: tuple[str, ...] | None = None


class constexpr_type(NamedTuple):
    """The type of a compile-time value."""

    value: Any


class Tuple(tuple):
    """A kernel's tuples and lists are one immutable kind."""

    _fields: tuple[str, ...] | None = None

    @staticmethod
    def named(items: Iterable[Any], fields: tuple[str, ...] | None) -> Tuple:
        result = Tuple(items)
        if fields:
            result._fields = fields
            vars(result).update(zip(fields, result))
        return result

    def __add__(self, other: Any) -> Tuple:
        return Tuple((*self, *other)) if isinstance(other, list | tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return [*other, *self] if isinstance(other, list) else NotImplemented

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    @property
    def type(self) -> tuple_type:
        return tuple_type(Tuple(getattr(item, "type", constexpr_type(item)) for item in self), self._fields)


class tensor:
    """A scalar or a tile that is known only at run time."""

    __slots__ = ("handle", "dtype", "shape")
    __array_ufunc__ = None

    def __init__(self, handle: Value, type: dtypes.dtype) -> None:
        self.handle = handle
        self.dtype: Any = type.scalar
        self.shape = handle.shape

    @property
    def type(self) -> dtypes.dtype:
        return block_type(self.dtype, self.shape, self.handle) if self.shape else self.dtype

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape) if self.shape else ''}"

    def __bool__(self) -> bool:
        raise refuse(f"A compile-time truth value is needed here, but this {self} is known only at run time.")

    def __index__(self) -> int:
        return static_int(self, "This")

    def __iter__(self) -> Any:
        raise refuse("A tensor cannot be unpacked or iterated over.", "Use tl.split, or a mask and a reduction.")


class Composite:
    """A value made of others, which are its attributes. Loops and branches carry it part by part."""

    def _with(self, **changes: Any) -> Any:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Tuple):
        return Tuple.named([map_leaves(change, item) for item in value], value._fields)
    if isinstance(value, Composite):
        return value._with(**{name: map_leaves(change, part) for name, part in vars(value).items()})
    return change(value)


def leaves(value: Any) -> list[Any]:
    if isinstance(value, tuple | Composite):
        parts = value if isinstance(value, tuple) else vars(value).values()
        return [leaf for part in parts for leaf in leaves(part)]
    return [value]


def with_leaves(value: Any, replacements: Iterable[Any]) -> Any:
    remaining = iter(replacements)
    return map_leaves(lambda _: next(remaining), value)


def structure(value: Any) -> Any:
    """Equal for two values whose leaves correspond."""
    if isinstance(value, Tuple):
        return [structure(item) for item in value]
    if isinstance(value, Composite):
        return type(value), [(name, structure(part)) for name, part in vars(value).items()]
    return None


def handle_of(leaf: Any) -> Value | None:
    """The IR value of a leaf; None for a constant."""
    return leaf.handle if isinstance(leaf, tensor) else leaf if isinstance(leaf, Value) else None


def like(leaf: Any, handle: Value) -> Any:
    """The leaf as it is after passing through a loop, a branch or a wait."""
    if not isinstance(leaf, tensor):
        return handle
    if handle is not leaf.handle:
        current().origins[handle] = leaf.handle
    return tensor(handle, leaf.dtype)


def is_dynamic(value: Any) -> bool:
    return any(handle_of(leaf) for leaf in leaves(value))


def name_values(value: Any, name: str) -> None:
    """Name the IR's values after the first variable that holds them."""
    if isinstance(value, Tuple):
        for field, item in zip(value._fields or range(len(value)), value):
            name_values(item, f"{name}.{field}")
    elif isinstance(value, Composite):
        for field, part in vars(value).items():
            name_values(part, name if field == "handle" else f"{name}.{field}")
    elif (handle := handle_of(value)) and not handle.name:
        handle.name = name


def normalize(value: Any) -> Any:
    """A Python object as a kernel sees it."""
    if isinstance(value, tensor | int):  # by far the commonest
        return value
    value = adopt(value)
    if isinstance(value, constexpr):
        value = value.value
    if isinstance(value, list | tuple) and not type(value).__module__.startswith("tilekit."):
        return Tuple.named(map(normalize, value), getattr(value, "_fields", None))
    return value.item() if isinstance(value, np.generic) else value


def show(value: Any) -> str:
    """For messages."""
    if isinstance(value, tensor):
        return f"{'a tile of' if value.shape else 'a run-time'} {value}"
    text = repr(value)
    return f"a {type(value).__name__}" if text[0] == "<" or len(text) > 200 else text


def is_pointer(value: Any) -> bool:
    return isinstance(value, tensor) and value.dtype.is_ptr()


def refuse_pointers(what: str, *values: Any) -> None:
    """An array arrives as a pointer even if it holds one number, and its address must not pass for that number."""
    for value in filter(is_pointer, values):
        name = value.handle.name
        subject = f"{name} is" if name.isidentifier() else "this is"
        raise refuse(
            f"{what} cannot be a pointer, but {subject} {show(value)}.",
            "An array is passed as a pointer, even if it holds one number. Read it with tl.load, or pass a Python "
            "number with .item(). For the address itself, use .to(tl.int64).",
        )


def ir_type(element: dtype, shape: Sequence[int]) -> Any:
    return TensorType(tuple(shape), element.ir) if shape else element.ir


def emit(name: str, operands: Sequence[tensor], element: dtype, shape: Sequence[int], /, **attrs: Any) -> Operand:
    """The one result of a new op."""
    handles = [operand.handle for operand in operands]
    return tensor(builder().op(name, handles, [ir_type(element, shape)], **attrs).results[0], element)


def constant(number: int | float, element: dtype, shape: Sequence[int] = ()) -> Operand:
    if element.is_ptr():
        return emit("tt.int_to_ptr", [constant(number, dtypes.int64, shape)], element, shape)
    if element.is_fp8e4b15():
        half = int(np.float16(min(abs(number), 1.75)).view(np.uint16))
        sign = 0x80 if math.copysign(1, number) < 0 else 0
        number = sign | ((half + 64) >> 7)  # rounds away float16's low seven bits
    elif isinstance(number, float) and element.is_int() and not element.is_bool():  # saturates, as a cast does
        number = 0 if math.isnan(number) else min(max(number, element.get_int_min_value()), element.get_int_max_value())
    return tensor(builder().constant(bool(number) if element.is_bool() else number, ir_type(element, shape)), element)


def natural_dtype(number: Any) -> dtype:
    """The type that a literal takes on its own."""
    if isinstance(number, bool):
        return dtypes.int1
    if isinstance(number, float):
        fits = number == 0 or not math.isfinite(number) or 2.0**-126 <= abs(number) <= 3.4028234663852886e38
        return dtypes.float32 if fits else dtypes.float64
    if not isinstance(number, int):
        raise refuse(f"A tensor or a number is needed here, not {show(number)}.")
    for candidate in (dtypes.int32, dtypes.uint32, dtypes.int64, dtypes.uint64):
        if candidate.get_int_min_value() <= number <= candidate.get_int_max_value():
            return candidate
    raise refuse(f"{number} does not fit in 64 bits.")


def to_tensor(x: Operand) -> Operand:
    """A number as a run-time scalar. A tensor is returned as it is."""
    if isinstance(x, tensor):
        return x
    x = normalize(x)
    return constant(x, natural_dtype(x))


def known_int(value: Any) -> int | None:
    """The integer in a constant, or in a variable that was assigned one."""
    if isinstance(value, tensor) and not value.shape and value.dtype.is_int():
        number: Any = value.handle.constant
        return number % 2**value.dtype.int_bitwidth if number and value.dtype.is_int_unsigned() else number
    return int(value) if isinstance(value, int) else None


def static_int(value: Any, what: str) -> int:
    number = known_int(value)
    if number is None:
        refuse_pointers(what, value)
        remedy = "Annotate the parameter or variable that it comes from with `: tl.constexpr`."
        raise refuse(f"{what} must be a compile-time integer, not {show(value)}.", remedy * isinstance(value, tensor))
    return number


def checked_shape(shape: Any) -> tuple[int, ...]:
    if not isinstance(shape, tuple | list):
        raise refuse(f"A shape must be a tuple, not {show(shape)}.", "Write (n,) for one dimension.")
    extents = tuple(static_int(extent, "A tile's extent") for extent in shape)
    if min(extents, default=1) < 1:
        raise refuse(f"A tile's extents must be positive, but its shape is {list(extents)}.")
    if (count := math.prod(padded_shape(extents))) > MAX_ELEMENTS:
        counted = "" if count == math.prod(extents) else " once its extents are raised to powers of two"
        message = f"A tile of shape {list(extents)} has {count:,} elements{counted}; the limit is {MAX_ELEMENTS:,}."
        raise refuse(message, "Loop over smaller tiles.")
    return extents


def checked_dtype(element: Any) -> dtype:
    if not isinstance(element, dtype):
        shown = element if type(element).__name__.endswith(("dtype", "type")) else show(element)
        raise refuse(f"A type such as tl.float32 is needed here, not {shown}.")
    return element.scalar


def checked_axis(axis: Any, rank: int) -> int:
    axis = static_int(axis, "An axis")
    if not -rank <= axis < rank:
        dimensions = "1 dimension" if rank == 1 else f"{rank} dimensions"
        raise refuse(f"There is no axis {axis} among {dimensions}.")
    return axis % rank


def choice(value: Any, what: str, allowed: Sequence[Any]) -> Any:
    if isinstance(value, tensor) or value not in allowed:
        raise refuse(f"{show(value)} is not a valid {what}.", f"Choose one of {', '.join(map(repr, allowed))}.")
    return value
