"""TMA stores that each warp makes on its own, a box at a time. They need less shared memory, and no block barrier."""

from __future__ import annotations

import itertools
import math

from tilekit._analysis.resources import axis_bits, is_padding, register_layout_of, warps_of
from tilekit._context import Context
from tilekit._ir import Builder, Function, Op
from tilekit._ir.types import I8, BufferType, size_in_bytes
from tilekit._layouts import NvidiaMma, NvmmaShared, RegisterLayout, log2, unflatten
from tilekit._layouts.conversion import combinations, is_plain
from tilekit._targets import Target

_MOST_BOX_ROWS = 256
_NARROWEST_SWIZZLE, _WIDEST_SWIZZLE = 32, 128  # bytes
_SWIZZLE_ROWS = 8
_SWIZZLE_PERIOD = _SWIZZLE_ROWS * _WIDEST_SWIZZLE


def warp_box(
    layout: RegisterLayout, true_shape: tuple[int, ...], element_bytes: int, target: Target
) -> tuple[int, int] | None:
    """The shape of the boxes that a warp's share of a matrix falls into, if they are worth a copy each. They are if:

    1. each element is held by one thread;
    2. all the lanes of a warp write to one box at a time;
    3. a box has the rows and the width of a swizzle; and
    4. it fills whole periods of the swizzle, so that the next box starts the pattern afresh.
    """
    if len(layout.shape) != 2 or not is_plain(layout) or not all(layout.lane + layout.warp):
        return None

    def within_warp(axis: int, most: int) -> list[int]:
        own_bits = itertools.takewhile(lambda bit: bit not in layout.warp, axis_bits(layout.shape, axis))
        extent = math.gcd(most, true_shape[axis])  # so that no box is partly padding
        return list(own_bits)[: log2(extent)]

    # From tensor memory, each lane has a row of its own. A box of all those rows must be narrower.
    has_row_for_each_lane = list(layout.lane) == axis_bits(layout.shape, 0)[: len(layout.lane)]
    most_bytes = target.warp_scratch_bytes >> len(layout.lane) if has_row_for_each_lane else _WIDEST_SWIZZLE
    column_bits = within_warp(1, most_bytes // element_bytes)
    row_bits = within_warp(0, min(_MOST_BOX_ROWS, target.warp_scratch_bytes // element_bytes >> len(column_bits)))
    if not set(layout.lane) <= {*row_bits, *column_bits}:
        return None
    rows, columns = 1 << len(row_bits), 1 << len(column_bits)
    row_bytes = columns * element_bytes
    if rows < _SWIZZLE_ROWS or row_bytes < _NARROWEST_SWIZZLE or rows * row_bytes < _SWIZZLE_PERIOD:
        return None
    return rows, columns


def box_corners(layout: RegisterLayout, true_shape: tuple[int, ...], box: tuple[int, int]) -> list[int]:
    """The first element of each box of the first warp, except for those of padding."""
    between = [basis for basis in layout.register if is_padding(unflatten(basis, layout.shape), box)]
    return [first for first in combinations(between) if not is_padding(unflatten(first, layout.shape), true_shape)]


def least_staging_bytes(function: Function, context: Context) -> int:
    """A box for each warp. But warps that share the rows of an mma.sync have no boxes, so whole tiles are staged."""
    ops, by_warps = list(function.body.walk()), context.target.warp_scratch_bytes * context.options.num_warps
    layouts = [op.attrs.get("layout") for op in ops if op.name == "tt.dot"]
    if not any(isinstance(layout, NvidiaMma) and layout.warps_per_cta[-1] > 1 for layout in layouts):
        return by_warps
    return max(by_warps, sum(size_in_bytes(op["value"].type) for op in ops if op.name == "tt.descriptor_store"))


def store_by_warps(store: Op, outside: Builder, room: int, context: Context) -> Op | None:
    value, warps = store["value"], warps_of(store, context.options.num_warps)
    layout = register_layout_of(value.type, warps, context.target.warp_size)
    box = warp_box(layout, value.true_shape, value.element.bytes, context.target)
    if box is None:
        return None
    size = math.prod(value.shape) * value.element.bytes
    box_for_each_warp = math.prod(box) * value.element.bytes * warps
    parts = len(box_corners(layout, value.true_shape, box))
    if outside.block is not store.block:
        # The buffer is alive throughout a loop. Two boxes let a warp fill one while the other is sent.
        room = min(room, 2 * box_for_each_warp)
    while size > max(room, box_for_each_warp):
        size //= 2
    while parts % (size // box_for_each_warp):  # the boxes must take turns evenly, from one tile to the next too
        size -= box_for_each_warp
    staging = outside.value("ttg.local_alloc", [], BufferType((size,), I8, NvmmaShared(_WIDEST_SWIZZLE, False, 8, 1)))
    builder = Builder.before(store)
    operands = [store["desc"], value, staging, builder.constant(0), builder.constant(parts), *store.rest]
    context.remark("applied", store.location, f"Each warp stores its own {box[0]}x{box[1]} boxes by TMA.")
    return builder.op("tk.staged_store", operands, parts=parts)
