"""Chooses how each load of a loop travels: the first of the back end's copies that it can use.

A load may be prefetched if:

1. It is not volatile, and the loop does not synchronize with other threads, which might be writing for it.
2. Its address comes from pure ops and other loads alone, since all of that runs ahead with it.
3. Nothing in the loop may write the memory that it, or one of those loads, reads.
"""

from __future__ import annotations

import math
from collections.abc import Collection

from tilekit._analysis import InfoMap, access_width
from tilekit._analysis.affine import Iteration, Polynomial, Polynomials
from tilekit._analysis.derived_layouts import in_buffer_order
from tilekit._analysis.resources import axis_bits
from tilekit._analysis.slices import feeds_dot
from tilekit._backends.channels import Copy
from tilekit._backends.registry import backend_of
from tilekit._context import Context
from tilekit._ir import Effect, Op, effects_of, users
from tilekit._ir.buffers import buffer_for, layout_of_block, swizzled_for
from tilekit._ir.tile_ops import LOADS, LOOKUP, is_volatile
from tilekit._ir.types import BufferType, size_in_bytes
from tilekit._layouts import Blocked, blocked_for, log2
from tilekit._passes.memory.coalesce import layout_for_access
from tilekit._passes.schedule.data import Load
from tilekit._passes.schedule.graph import LoopGraph
from tilekit._passes.schedule.plain_loops import loads_worth_prefetching
from tilekit._passes.schedule.reasons import Unscheduled
from tilekit._passes.schedule.registers import loaded_registers, threads_of
from tilekit._reasons import Declined

_SIDE_SHARE = 8  # a side load is at most this many times smaller than the loop's operands or rows
_LINE_BYTES = 128
_MOST_INDICES = 512  # of an index load that waits in registers


def descriptor_load(op: Op, context: Context, index_loads: tuple[Op, ...] = ()) -> Load:
    copy = next(copy for copy in backend_of(context.target).copies(context.target) if copy.takes_descriptor)
    return Load(op, copy, _as_dots_read_it(buffer_for(op.result, layout_of_block(op)), op), index_loads)


def _as_dots_read_it(buffer: BufferType, load: Op) -> BufferType:
    """A dot may read more of a padded tile's buffer than the load fills."""
    allocations = (
        [op for op in users(load.block)[load.result] if op.name == "ttg.local_alloc"] if buffer.unpadded else []
    )
    wanted = (op.result.type for op in allocations if op.result.encoding == buffer.encoding)
    return next((type_ for type_ in wanted if isinstance(type_, BufferType)), buffer)


def choose_transports(graph: LoopGraph, info: InfoMap, spare_registers: int, context: Context) -> list[Load]:
    """The loads that can be prefetched. Each other one that a dot needs, or that the user asked for, gets a remark."""
    tiles = [op for op in graph.nodes if op.name in LOADS and op.result.shape and LOOKUP not in op.attrs]
    is_asked_for = "tt.num_stages" in graph.loop.op.attrs
    wanted = [op for op in tiles if is_asked_for or feeds_dot(op) or (graph.async_dots and op.name != "tt.load")]
    rows = [] if is_asked_for else loads_worth_prefetching(graph.loop, context)
    large_bytes = sum(size_in_bytes(op.result.type) for op in wanted + rows)
    others = [op for op in tiles if op not in wanted + rows]
    sides = [op for op in others if size_in_bytes(op.result.type) * _SIDE_SHARE <= large_bytes]
    addresses = {op: graph.slice(op.operands) for op in wanted + sides + rows}
    # A side load is not worth taking an operand's buffer away for.
    sides = [op for op in sides if not any(source in wanted for source in addresses[op])]
    indices = {source for op in wanted + sides + rows for source in addresses[op]}

    chosen = []
    for op in (op for op in wanted + sides + rows if op not in indices):
        load = _obstacle(op, addresses[op], graph) or _transport(op, graph, info, spare_registers, context)
        if isinstance(load, Declined):
            if op in wanted:
                context.decline(op.location, "This load is not prefetched", load, "pipeline")
            continue
        if op in rows and not load.copy.is_async:  # the registers could cost more blocks than the prefetch is worth
            continue
        if not load.copy.is_async:
            spare_registers -= loaded_registers(load, context)
        index_loads = tuple(source for source in addresses[op] if _is_small_load(source))
        if index_loads and isinstance(load.layout, Blocked) and load.copy.is_async:
            load = load._replace(layout=for_gather(load.layout, op, context.options.num_warps))
        chosen.append(load._replace(index_loads=index_loads, is_side=op in sides))
    if rows and all(load.is_side for load in chosen):  # each iteration waits for its rows anyway
        return []
    if any(load.copy.is_async for load in chosen) and not graph.async_dots:
        chosen += _scalar_loads(graph, indices, context)
    return sorted(chosen, key=lambda load: graph.nodes.index(load.op))


def _scalar_loads(graph: LoopGraph, indices: Collection[Op], context: Context) -> list[Load]:
    """Such as a row's mean. Left where it stands, one would make each iteration wait for memory after all."""
    through_registers, chosen = backend_of(context.target).copies(context.target)[-1], []
    for op in graph.nodes:
        if op.name == "tt.load" and not op.result.shape and op not in indices:
            address = graph.slice(op.operands)
            if not any(source.name in LOADS or source.regions for source in address) and not _obstacle(
                op, address, graph
            ):
                chosen.append(Load(op, through_registers, None))
    return chosen


def _is_small_load(op: Op) -> bool:
    return op.name == "tt.load" and math.prod(op.result.shape) <= _MOST_INDICES


def _obstacle(load: Op, address: list[Op], graph: LoopGraph) -> Declined | None:
    if is_volatile(load):
        return Declined(Unscheduled.VOLATILE)
    if op := graph.synchronization():
        return Declined(Unscheduled.SYNCHRONIZES, line=op.location.line)
    for op in address:
        if effects_of(op) not in (Effect.NONE, Effect.READ) or any(inner.definition.is_dot for inner in op.walk()):
            return Declined(Unscheduled.ADDRESS_FROM_WORK, line=op.location.line)
    if writer := next(filter(None, map(graph.writer_over, [load, *address])), None):
        return Declined(Unscheduled.MAY_BE_WRITTEN, line=writer.location.line)
    return None


def _transport(op: Op, graph: LoopGraph, info: InfoMap, spare_registers: int, context: Context) -> Load | Declined:
    if op.name == "tt.descriptor_load":
        return descriptor_load(op, context)
    layout: Blocked = op.attrs["layout"]
    axis = layout.order[0]
    widest = access_width(info, op["ptr"], op.get("mask"), axis)
    vector = min(widest, layout.size_per_thread[axis])
    *asynchronous, through_registers = (
        copy for copy in backend_of(context.target).copies(context.target) if not copy.takes_descriptor
    )
    buffers = [user.result.type for user in graph.users[op.result] if user.name == "ttg.local_alloc"]
    buffer = next((type_ for type_ in buffers if isinstance(type_, BufferType)), None)
    declined = None
    for copy in asynchronous:
        if copy.widths_in_lane_order:
            if buffer and context.allows("tma") and (load := _in_lane_order(op, copy, buffer, widest, graph, context)):
                return load
        elif not (declined := _copy_obstacle(op, copy, widest)):
            # A small tile may give each thread less than the copy moves. Then fewer threads take part.
            needed = max(vector, copy.least_bytes // op.result.element.bytes)
            copying = layout if needed == vector else with_vector(layout, op, needed, context.options.num_warps)
            tile, is_transposed = op.result, axis != len(layout.order) - 1
            slot = buffer_for(tile, swizzled_for(tile.true_shape, tile.element.bits, is_transposed))
            load = Load(op, copy, _as_dots_read_it(slot, op), layout=copying, vector=needed)
            return load._replace(l2_prefetch=_LINE_BYTES) if _steps_within_lines(op, axis, graph) else load

    load = Load(op, through_registers, buffer, layout=layout, vector=vector)
    # Where registers are the only way, an operand takes them even at the risk of spills: a stall costs more.
    if (buffer and not declined) or loaded_registers(load, context) <= spare_registers:
        return load
    return declined or Declined(Unscheduled.NO_REGISTERS_FOR_TILE)


def _steps_within_lines(load: Op, axis: int, graph: LoopGraph) -> bool:
    """Whether each row of the tile is a part of a cache line, and the next iteration reads the next part.

    Fetching two lines for rows that fill one gained up to 5% on an H200, but lost up to 6% on an H100.
    """
    tile = load.result
    if len(tile.shape) != 2 or tile.true_shape[axis] * tile.element.bytes >= _LINE_BYTES:
        return False
    address = Polynomials(ignores_wraps=True)(load["ptr"])
    step = None if address is None else address.quotient(Polynomial.of(Iteration(graph.loop.op)))
    return step is not None and step.constant == tile.true_shape[axis]


def _in_lane_order(
    op: Op, copy: Copy, buffer: BufferType, widest: int, graph: LoopGraph, context: Context
) -> Load | None:
    """The threads take the operand's elements in the order of its buffer, so the swizzle moves to their addresses.

    1. Masked elements are zero, the tile has no padding, and only its buffer is read.
    2. What one thread moves lies side by side both in global memory and in the buffer.
    3. Every thread has something to move.
    4. Two stages of all the loop's operands fit in shared memory. Through registers, they need only one.
    """
    tile, other, target, warps = op.result, op.get("other"), context.target, context.options.num_warps
    if (other is not None and not other.is_zero) or tile.shape != tile.true_shape:
        return None
    if any(user.name != "ttg.local_alloc" or user.result.type != buffer for user in graph.users[tile]):
        return None
    operands = (each.result.type for each in graph.nodes if each.name == "ttg.local_alloc")
    if 2 * sum(map(size_in_bytes, operands)) > target.shared_bytes:
        return None
    in_buffer = list(buffer.encoding.shared_layout(buffer.shape).offset)
    in_memory = axis_bits(tile.shape, op.attrs["layout"].order[0])[: log2(widest)]
    for width in copy.widths_in_lane_order:
        vector = width // tile.element.bytes
        if not 0 < vector <= min(widest, math.prod(tile.shape) // threads_of(context)):
            continue
        run, others = in_buffer[: log2(vector)], in_buffer[log2(vector) :]
        if run == in_memory[: len(run)] and not any(element & sum(run) for element in others):
            return Load(
                op, copy, buffer, layout=in_buffer_order(buffer, vector, warps, target.warp_size), vector=vector
            )
    return None


def _copy_obstacle(load: Op, copy: Copy, widest: int) -> Declined | None:
    order, other, width = load.attrs["layout"].order, load.get("other"), widest * load.result.element.bytes
    if width < copy.least_bytes or order[0] not in (0, len(order) - 1):
        return Declined(Unscheduled.TOO_NARROW, width=width, unit=copy.unit, least=copy.least_bytes)
    if other is not None and not other.is_zero:
        return Declined(Unscheduled.NOT_ZERO_FILLED, unit=copy.unit)
    return None


def with_vector(layout: Blocked, load: Op, vector: int, warps: int) -> Blocked:
    """The coalesced layout in the same order, for this many warps that each move `vector` elements a thread."""
    sizes = [vector if axis == layout.order[0] else 1 for axis in range(len(layout.order))]
    return layout_for_access(load, sizes, layout.order, warps, math.prod(layout.threads_per_warp))


def for_gather(layout: Blocked, load: Op, warps: int) -> Blocked:
    """Threads share a row only for one cache line. Each then has few rows, whose addresses are the costly part."""
    axis, shape = layout.order[0], list(load.result.shape)
    shape[axis] = min(shape[axis], _LINE_BYTES // load.result.element.bytes)
    narrow = blocked_for(shape, layout.size_per_thread, layout.order, warps, math.prod(layout.threads_per_warp))
    threads = [lanes * count for lanes, count in zip(narrow.threads_per_warp, narrow.warps_per_cta)]
    has_idle_threads = any(count > extent for count, extent in zip(threads, shape))
    return layout if has_idle_threads or len(shape) == 1 else narrow
