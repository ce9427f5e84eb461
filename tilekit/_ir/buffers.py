"""Shared buffers for tiles on their way to a dot or to global memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tilekit._ir import Builder, Op, Value
from tilekit._ir.tensor_memory_ops import TMEM_ALLOC, in_tensor_memory
from tilekit._ir.types import I64, BufferType, TensorType, is_padded
from tilekit._layouts import Encoding, NvmmaShared, SwizzledShared, padded_shape, round_up

ALLOCATIONS = ("ttg.local_alloc", TMEM_ALLOC)
DRAINED = "tk.drained"  # marks a buffer that a producer fills, and whose every fill the consumers wait for
UNSWIZZLED = SwizzledShared(1, 1, 1, (0,))


def is_buffer(value: Value) -> bool:
    return isinstance(value.type, BufferType)


def swizzled_for(shape: Sequence[int], bits: int, transposed: bool = False) -> NvmmaShared:
    """The widest swizzle that the rows of this true shape allow. Any eight rows then share no bank."""
    row_bytes = shape[0 if transposed else -1] * bits // 8
    row_bytes = round_up(row_bytes, 32) if row_bytes > 16 else row_bytes
    row_bytes = math.gcd(row_bytes, 128)
    return NvmmaShared(row_bytes if row_bytes >= 32 and len(shape) > 1 else 0, transposed, bits, len(shape))


def buffer_for(tile: Value, encoding: Encoding | None = None) -> BufferType:
    """By default, one that TMA can fill and drain."""
    encoding = encoding or layout_for_tma(tile.true_shape, max(tile.element.bits, 8))
    return BufferType(tile.shape, tile.element, encoding, unpadded=tile.true_shape if is_padded(tile.type) else None)


def layout_for_tma(shape: Sequence[int], bits: int) -> NvmmaShared:
    encoding = swizzled_for(shape, bits)
    return encoding if encoding.boxes_start_afresh(padded_shape(shape)) else replace(encoding, swizzle_bytes=0)


def divides_into_boxes(shape: Sequence[int], element_bytes: int) -> bool:
    """TMA writes a box with no gaps. In a padded buffer, only a box's outermost axis may therefore be cut short.

    A swizzled row may never be.
    """
    encoding = layout_for_tma(shape, 8 * element_bytes)
    box = encoding.box(padded_shape(shape))
    outermost = next((axis for axis, extent in enumerate(box) if extent > 1), 0)
    is_whole = all(extent % size == 0 for extent, size in zip(shape[outermost + 1 :], box[outermost + 1 :]))
    return is_whole and shape[-1] * element_bytes % (encoding.swizzle_bytes or 16) == 0


def with_whole_swizzles(block: Sequence[int], element_bytes: int) -> tuple[int, ...]:
    """The block, with 16 more bytes in each row if that completes the narrowest swizzle."""
    row_bytes = block[-1] * element_bytes
    return (*block[:-1], block[-1] + 16 // element_bytes * (row_bytes > 16 and row_bytes % 32 == 16))


def moved_block(maker: Op) -> tuple[int, ...]:
    """What TMA moves for a descriptor. Whole swizzles are harmless if the array's rows end where the block's do.

    The rest is then out of bounds: zeros in a load, and left out of a store. That is known only of inferred ones, whose
    offsets are never negative.
    """
    block = maker.result.shape
    ends_with_block = maker.attrs.get("inferred") and maker.rest[len(block) - 1].constant == block[-1]
    return with_whole_swizzles(block, maker.result.element.bytes) if ends_with_block else block


def transposed_buffer(buffer: BufferType, encoding: Encoding) -> BufferType:
    return BufferType(buffer.shape[::-1], buffer.element, encoding, unpadded=buffer.unpadded and buffer.unpadded[::-1])


def layout_of_block(access: Op) -> Encoding | None:
    """The layout that a descriptor insists on for its buffers, if any."""
    return getattr(access["desc"].type, "encoding", None) if "desc" in access.definition.positions else None


def allocate(builder: Builder, type_: BufferType, name: str = "") -> Value:
    buffer = builder.value(TMEM_ALLOC if in_tensor_memory(type_) else "ttg.local_alloc", [], type_)
    buffer.name = name
    return buffer


def allocate_ring(builder: Builder, slot: BufferType, slots: int, name: str = "") -> Value:
    type_ = replace(slot, shape=(slots, *slot.shape), unpadded=slot.unpadded and (slots, *slot.unpadded))
    return allocate(builder, type_, name)


def slot_of(builder: Builder, ring: Value, index: Value | int) -> Value:
    index = builder.constant(index) if isinstance(index, int) else index
    unpadded = ring.true_shape[1:] if is_padded(ring.type) else None
    slot = BufferType(ring.shape[1:], ring.element, ring.encoding, unpadded=unpadded)
    return builder.value("ttg.memdesc_index", [ring, index], slot)


def allocate_barriers(builder: Builder, slots: int, arrivals: int) -> Value:
    barriers = allocate_ring(builder, BufferType((1,), I64, UNSWIZZLED), slots, "mbarriers")
    for index in range(slots):
        builder.op("ttng.init_barrier", [slot_of(builder, barriers, index)], count=arrivals)
    return barriers


def retire_barriers(builder: Builder, barriers: Value) -> None:
    """Their memory may hold other things after this."""
    for index in range(barriers.shape[0]):
        builder.op("ttng.inval_barrier", [slot_of(builder, barriers, index)])


def read_slice(builder: Builder, reads: Sequence[Op], number: int, slices: int) -> list[Value]:
    """A part of K, of the two operands that `reads` load whole."""
    tiles = []
    for k_axis, read in zip((1, 0), reads):
        buffer, whole = read["buffer"], read.result.type
        assert isinstance(whole, TensorType)
        shape = tuple(extent // slices if axis == k_axis else extent for axis, extent in enumerate(whole.shape))
        if slices > 1:
            part = BufferType(shape, buffer.element, buffer.encoding, buffer.shape)
            offsets = tuple(number * shape[axis] if axis == k_axis else 0 for axis in (0, 1))
            buffer = builder.value("ttg.memdesc_subslice", [buffer], part, offsets=offsets)
        extents = list(read.result.true_shape)
        extents[k_axis] = min(extents[k_axis] - number * shape[k_axis], shape[k_axis])
        type_ = replace(whole, shape=shape, unpadded=None if tuple(extents) == shape else tuple(extents))
        tiles.append(builder.value("ttg.local_load", [buffer], type_))
        tiles[-1].name = read.result.name
    return tiles
