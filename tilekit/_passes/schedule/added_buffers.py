"""Gives a producer's channels more buffers than `num_stages`, in shared memory that would be idle.

Kernels are mostly tuned to hide a load behind other blocks, and a producer's registers leave room for fewer of those.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from tilekit._analysis.occupancy import SPARE_BYTES, blocks_by_shared_memory, shared_bytes_each
from tilekit._backends.registry import backend_of
from tilekit._context import Context
from tilekit._ir import Function, Op
from tilekit._ir.types import size_in_bytes
from tilekit._passes.memory.residual_loads import FEWEST_TO_OVERLAP, residual_loads
from tilekit._passes.schedule import overlap, sizing
from tilekit._passes.schedule.data import KernelSchedule, Load, LoopSchedule, Producer
from tilekit._passes.schedule.graph import LoopGraph
from tilekit._passes.schedule.iteration import Iteration

_MOST_BUFFERS = 6  # more gained nothing on an H200
_REGISTER_MARGIN = 16


def wanted_depth(loop: LoopSchedule, graph: LoopGraph, context: Context) -> int:
    """Enough to hide the latency of memory. A dot in flight holds one more slot."""
    if not context.may_add_buffers or context.stage_limits or "tt.num_stages" in loop.loop.op.attrs:
        return loop.stages
    # The model of an iteration covers neither tensor memory nor work in a branch or an inner loop.
    if not graph.async_dots or graph.uses_tensor_memory or graph.nested_work():
        return loop.stages
    stages = Iteration(loop.loop, context).stages_to_hide_latency()
    stages += overlap.can_stay_in_flight(graph, loop.loads + loop.produced)
    return max(loop.stages, min(stages, _MOST_BUFFERS))


def epilogue_bytes(function: Function, loops: Sequence[LoopSchedule], produced: Collection[Op] = ()) -> int:
    """For the tiles that threads load outside the loops, to combine with their results. Pointer loads take turns."""
    loads = [op for op in residual_loads(function, loops[-1].loop) if op not in produced]
    by_tma = sum(size_in_bytes(op.result.type) for op in loads if op.name == "tt.descriptor_load")
    return by_tma + max((size_in_bytes(op.result.type) for op in loads if op.name == "tt.load"), default=0)


def _store_bytes(function: Function, context: Context) -> int:
    stores = sum(op.name == "tt.descriptor_store" for op in function.body.walk())
    return max(stores, 1) * backend_of(context.target).staging_bytes(function, context)


def other_tiles_take_a_block(
    function: Function, graphs: Mapping[LoopSchedule, LoopGraph], produced: Sequence[Load], context: Context
) -> bool:
    """Of two, if there is a producer. Without one, the tiles used before and after the loops share their buffers."""
    loop, graph = [(loop, graph) for loop, graph in graphs.items() if graph.dots][-1]
    in_loops = {op for each in graphs for op in each.loop.op.walk()}
    for_other_dots = sum(load.bytes for load in produced if in_loops.isdisjoint(sizing.readers_of(load)))
    if not (for_loads := for_other_dots + epilogue_bytes(function, list(graphs))):
        return False
    stages = max(loop.stages, min(wanted_depth(loop, graph, context), FEWEST_TO_OVERLAP))
    for_loop = stages * sizing.stage_bytes(loop.loads) + sizing.resident_bytes(graph, loop.loads)
    return blocks_by_shared_memory(context.target, for_loop + for_loads + _store_bytes(function, context)) < 2


def add_buffers(
    function: Function,
    schedule: KernelSchedule,
    producer: Producer,
    graphs: Mapping[LoopSchedule, LoopGraph],
    consumer_bytes: int,
    consumer_registers: int,
    context: Context,
) -> None:
    target, loops = context.target, [loop for loop in schedule.loops if loop.produced]
    depth = min(wanted_depth(loop, graphs[loop], context) for loop in loops)
    if depth <= max(loop.stages for loop in loops):
        return
    bodies = {loop.loop.body for loop in loops}
    channels = list(dict.fromkeys(each.channel for each in producer.transfers if each.loads[0].op.block in bodies))
    present = max(channel.depth for channel in channels)
    used = SPARE_BYTES + producer.shared_bytes
    used += consumer_bytes + _store_bytes(function, context)
    used += epilogue_bytes(function, schedule.loops, producer.residuals)

    def fitting(blocks: int) -> int:
        return present + (shared_bytes_each(target, blocks) - used) // sum(each.slot_bytes for each in channels)

    needed = consumer_registers + _REGISTER_MARGIN
    by_registers = backend_of(target).blocks_with_producer(function, producer.registers, needed, context)
    blocks = min(max(by_registers, producer.blocks), blocks_by_shared_memory(target, used))
    while blocks > 2 and fitting(blocks) < FEWEST_TO_OVERLAP:
        blocks -= 1
    if blocks < 1 or (added := min(depth, fitting(blocks)) - present) <= 0:
        return
    for channel in channels:
        channel.depth += added
    context.limit_for_added_buffers = shared_bytes_each(target, blocks)
    if blocks > 1:
        schedule.shared_budget = context.limit_for_added_buffers
