"""Chooses for each access to global memory the layout under which neighbouring threads touch neighbouring bytes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tilekit._analysis import InfoMap, access_width, axis_info
from tilekit._analysis.distances import Distances
from tilekit._analysis.info import power_in
from tilekit._analysis.resources import warps_of
from tilekit._context import Context
from tilekit._ir import Function, Op, Value, flows
from tilekit._ir.loops import loop_around
from tilekit._ir.tile_ops import LOOKUP
from tilekit._ir.types import PointerType
from tilekit._layouts import Blocked, blocked_for
from tilekit._passes.memory.access_remarks import remark_on_access

ACCESSES = ("tt.load", "tt.store", "tt.atomic_rmw", "tt.atomic_cas")
_TABLE_BYTES = 128
_LEAST_ROW_BYTES = 64
_SECTOR_BYTES = 32
_VECTOR_BYTES = 16
_MOST_ROWS = 16  # of a thread, in a loop


def coalesce(function: Function, context: Context) -> None:
    """Records each choice as the op's `layout`, for assign-layouts; no type changes."""
    info = axis_info(function)
    for op, layout in coalesced_layouts(function, context, info).items():
        op.attrs["layout"] = layout
        if is_lookup(op, info):
            op.attrs[LOOKUP] = True
        else:
            remark_on_access(op, layout, function, context, info)


def is_lookup(access: Op, info: InfoMap) -> bool:
    """As when 4-bit weights index their sixteen values."""
    address = access["ptr"].made_by("tt.addptr") if access.name == "tt.load" else None
    if address is None or not address["ptr"].made_by("tt.splat") or len(access.result.shape) < 2:
        return False
    offsets = info[address["offset"]]
    if max(*offsets.contiguity, *offsets.constancy) > 1:
        return False
    return (offsets.high - offsets.low + 1) * access.result.element.bytes <= _TABLE_BYTES


def coalesced_layouts(function: Function, context: Context, info: InfoMap) -> dict[Op, Blocked]:
    """A layout for every load, store and atomic on a tile of pointers."""
    accesses = [op for op in function.body.walk() if op.name in ACCESSES and op["ptr"].shape and "pin" not in op.attrs]
    family_of, distances = _families(function), Distances(info)
    plans = {}
    widest: defaultdict[object, int] = defaultdict(int)
    widest_masked: defaultdict[object, int] = defaultdict(int)
    for op in accesses:
        pointer = op["ptr"]
        order = _order_of(pointer, info, distances)
        group = family_of[pointer], pointer.shape, order
        width = access_width(info, pointer, None, order[0])
        widest[group] = max(widest[group], width)
        mask = op.get("mask") if "mask" in op.definition.positions else None
        widest_masked[group] = max(widest_masked[group], access_width(info, pointer, mask, order[0]))
        plans[op] = group, order, width
    layouts = {}
    for op, (group, order, own_width) in plans.items():
        shape, warps = op["ptr"].shape, warps_of(op, context.options.num_warps)
        # A load may take its neighbours' width and save a conversion: the cache fills its gaps. A store's stay gaps.
        width = widest[group] if op.name == "tt.load" else own_width
        width = min(width, math.prod(shape) // (warps * context.target.warp_size) or 1)
        size_per_thread = tuple(width if axis == order[0] else 1 for axis in range(len(shape)))
        layout = layout_for_access(op, size_per_thread, order, warps, context.target.warp_size)
        layouts[op] = _narrowed(layout, widest_masked[group], info[op["ptr"]].unit)
    return layouts


def _order_of(pointer: Value, info: InfoMap, distances: Distances) -> tuple[int, ...]:
    """The most contiguous axis comes first. If none is, the one whose addresses are likely to be the closest does."""
    contiguity = info[pointer].contiguity
    order = sorted(range(len(contiguity)), key=lambda axis: (-contiguity[axis], -axis))
    long_axes = [axis for axis in order if pointer.shape[axis] > 1]
    if max(contiguity) > 1 or len(long_axes) < 2:
        return tuple(order)
    closest = min(long_axes, key=lambda axis: distances.along(pointer, axis))
    # Lanes along an axis that repeats addresses would leave each thread more of the distinct ones to load.
    if closest == long_axes[0] or not distances.along(pointer, closest):
        return tuple(order)
    return closest, *(axis for axis in order if axis != closest)


def _narrowed(layout: Blocked, width: int, element_bytes: int) -> Blocked:
    """Where masks split every vector, threads take turns along the row, so that each instruction fills its sectors.

    Lanes and warps stay as they are. A thread then keeps its rows, and needs no more addresses.
    """
    if layout.threads_per_warp[layout.order[0]] * width * element_bytes < _SECTOR_BYTES:
        return layout
    return replace(layout, size_per_thread=tuple(min(size, width) for size in layout.size_per_thread))


def layout_for_access(access: Op, sizes: Sequence[int], order: Sequence[int], warps: int, warp_size: int) -> Blocked:
    """Threads share only as much of a padded row as divides it, if that is worth a request and all still have work.

    The padding then lies in registers, which are dropped, and not in threads, which would be idle.
    """
    pointer, axis = access["ptr"], order[0]
    assert isinstance(pointer.element, PointerType)
    part = [power_in(pointer.true_shape[at]) if at == axis else extent for at, extent in enumerate(pointer.shape)]
    element_bytes = pointer.element.pointee.bytes
    is_long = part[axis] * element_bytes >= _LEAST_ROW_BYTES
    has_work_for_all = math.prod(part) >= math.prod(sizes) * warps * warp_size
    shared = part if is_long and has_work_for_all else list(pointer.shape)
    if access.name == "tt.load" and len(shared) == 2 and loop_around(access):
        shared[axis] = _shared_row(shared[axis], shared[1 - axis], sizes[axis], element_bytes, warps * warp_size)
    return blocked_for(shared, sizes, order, warps, warp_size)


def _shared_row(row: int, rows: int, vector: int, element_bytes: int, threads: int) -> int:
    """How much of a row the threads take at a time. A loop keeps an address for each of a thread's rows.

    With narrow vectors, whole rows would give it so many that they spill.
    """
    is_narrow = vector * element_bytes < _VECTOR_BYTES
    while is_narrow and rows * row > _MOST_ROWS * vector * threads and row * element_bytes > _SECTOR_BYTES:
        row //= 2
    return row


def _families(function: Function) -> dict[Value, Value]:
    """For each tile, one member of the set of tiles that ops and control flow connect it with."""
    links: defaultdict[Value, list[Value]] = defaultdict(list)
    for op in function.body.walk():
        groups = [list(pair) for sources, targets in flows(op) for pair in zip(sources, targets)]
        for group in groups or [[] if op.definition.terminator else [*op.operands, *op.results]]:
            tiles = [value for value in group if value.shape and value.constant is None]
            for tile in tiles:
                links[tiles[0]].append(tile)
                links[tile].append(tiles[0])
    family_of: dict[Value, Value] = {}
    for first in links:
        pending = [first]
        while pending:
            if (tile := pending.pop()) not in family_of:
                family_of[tile] = first
                pending += links[tile]
    return family_of
