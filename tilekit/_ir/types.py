"""The types of the tile IR. Integers are signless, as in MLIR: the op says how its bits are read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from tilekit._layouts import Encoding, TensorMemory, padded_shape


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class ScalarType:
    """Interned: compare with `is`."""

    name: str
    bits: int
    numpy: np.dtype[Any]

    @property
    def is_float(self) -> bool:
        return self.name[0] != "i"

    @property
    def bytes(self) -> int:
        return max(self.bits // 8, 1)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return scalar_type, (self.name,)


I1 = ScalarType("i1", 1, np.dtype(np.bool_))
I8 = ScalarType("i8", 8, np.dtype(np.int8))
I16 = ScalarType("i16", 16, np.dtype(np.int16))
I32 = ScalarType("i32", 32, np.dtype(np.int32))
I64 = ScalarType("i64", 64, np.dtype(np.int64))
F8E4M3 = ScalarType("f8E4M3FN", 8, np.dtype(ml_dtypes.float8_e4m3fn))
F8E5M2 = ScalarType("f8E5M2", 8, np.dtype(ml_dtypes.float8_e5m2))
F16 = ScalarType("f16", 16, np.dtype(np.float16))
BF16 = ScalarType("bf16", 16, np.dtype(ml_dtypes.bfloat16))
F32 = ScalarType("f32", 32, np.dtype(np.float32))
F64 = ScalarType("f64", 64, np.dtype(np.float64))

SCALAR_TYPES = {t.name: t for t in (I1, I8, I16, I32, I64, F8E4M3, F8E5M2, F16, BF16, F32, F64)}


def scalar_type(name: str) -> ScalarType:
    return SCALAR_TYPES[name]


@dataclass(frozen=True, slots=True, repr=False)
class PointerType:
    pointee: ScalarType | PointerType
    bits = 64
    bytes = 8
    is_float = False

    def __repr__(self) -> str:
        return f"!tt.ptr<{self.pointee}>"


ElementType = ScalarType | PointerType
PADDED = "#tk.padded"  # in text, in place of the layout that a padded tile does not have yet


def _extents(shape: tuple[int, ...]) -> str:
    return "".join(f"{extent}x" for extent in shape)


@dataclass(frozen=True, slots=True, repr=False)
class TensorType:
    """A tile in registers. It has no encoding until layouts are assigned."""

    shape: tuple[int, ...]
    element: ElementType
    encoding: Encoding | None = None
    unpadded: tuple[int, ...] | None = None  # the true shape, once pad-tiles has raised `shape` to powers of two

    def __repr__(self) -> str:
        layout = self.encoding or (self.unpadded and PADDED)
        return f"tensor<{_extents(true_shape_of(self))}{self.element}{f', {layout}' if layout else ''}>"


@dataclass(frozen=True, slots=True, repr=False)
class BufferType:
    """A tile in shared or tensor memory. Dimensions ahead of the encoding's rank count whole tiles, in a row."""

    shape: tuple[int, ...]
    element: ElementType
    encoding: Encoding
    # For a slice of a tile, the shape of that tile, which the encoding describes.
    parent_shape: tuple[int, ...] | None = None
    unpadded: tuple[int, ...] | None = None  # the part of `shape` that is used. The rest need not exist

    def __repr__(self) -> str:
        parent = f", {_extents(self.parent_shape)[:-1]}" if self.parent_shape else ""
        space = "#ttng.tensor_memory" if isinstance(self.encoding, TensorMemory) else "#smem"
        return f"!ttg.memdesc<{_extents(true_shape_of(self))}{self.element}, {self.encoding}, {space}, mutable{parent}>"


@dataclass(frozen=True, slots=True, repr=False)
class DescriptorType:
    """A block of `shape` that moves over a strided array in global memory."""

    shape: tuple[int, ...]
    element: ScalarType
    encoding: Encoding | None = None

    def __repr__(self) -> str:
        return f"!tt.tensordesc<{_extents(self.shape)}{self.element}{f', {self.encoding}' if self.encoding else ''}>"


@dataclass(frozen=True, slots=True, repr=False)
class OpaqueType:
    """A type of loaded IR that tilekit carries without understanding."""

    text: str

    def __repr__(self) -> str:
        return self.text


Type = ScalarType | PointerType | TensorType | BufferType | DescriptorType | OpaqueType


def shape_of(type_: Type) -> tuple[int, ...]:
    return type_.shape if isinstance(type_, TensorType | BufferType | DescriptorType) else ()


def true_shape_of(type_: Type) -> tuple[int, ...]:
    """The shape without its padding."""
    return getattr(type_, "unpadded", None) or shape_of(type_)


def is_matrix(type_: Type) -> bool:
    """Rather than a scalar, a row or a column."""
    return sum(extent > 1 for extent in shape_of(type_)) > 1


def is_padded(type_: Type) -> bool:
    return getattr(type_, "unpadded", None) is not None


def with_true_shape(type_: Type, extents: Sequence[int]) -> TensorType:
    """The tile's type for these extents, padded to powers of two."""
    assert isinstance(type_, TensorType)
    shape = padded_shape(extents)
    return replace(type_, shape=shape, unpadded=None if shape == tuple(extents) else tuple(extents))


def element_of(type_: Type) -> ElementType:
    if isinstance(type_, OpaqueType):
        raise TypeError(f"{type_} has no element type")
    return type_ if isinstance(type_, ScalarType | PointerType) else type_.element


def with_element(type_: Type, element: ElementType) -> Type:
    """The scalar or tensor type of the same shape and encoding that holds `element`."""
    return (
        TensorType(type_.shape, element, type_.encoding, type_.unpadded) if isinstance(type_, TensorType) else element
    )


def with_encoding(type_: Type, encoding: Encoding | None) -> Type:
    return TensorType(type_.shape, type_.element, encoding, type_.unpadded) if isinstance(type_, TensorType) else type_


def size_in_bytes(type_: Type) -> int:
    """Of a tile, without its padding. A buffer also counts the padding that lies between its elements."""
    if isinstance(type_, BufferType) and type_.unpadded and not type_.parent_shape:
        rank = type_.encoding.rank
        each = type_.encoding.stored_elements(type_.shape[-rank:], type_.unpadded[-rank:])
        return math.prod(type_.shape[:-rank]) * each * type_.element.bytes
    return math.prod(true_shape_of(type_)) * element_of(type_).bytes


def wrap(number: int, bits: int) -> int:
    """An integer as constants hold it: two's complement and signed, except that i1 is 0 or 1."""
    if bits == 1:
        return number & 1
    half = 1 << bits - 1
    return (number + half) % (2 * half) - half
