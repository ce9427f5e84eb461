"""Groups loads into channels, and fits the channels' depths to shared memory."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from tilekit._analysis.occupancy import SPARE_BYTES, blocks_by_shared_memory, shared_bytes_each
from tilekit._analysis.slices import viewed_buffer
from tilekit._backends.channels import Channel, Lane
from tilekit._backends.registry import backend_of
from tilekit._context import Context
from tilekit._ir import BUFFER_VIEWS, Block, Function, Op, Value, users
from tilekit._ir.buffers import is_buffer
from tilekit._ir.loops import for_loop_around
from tilekit._ir.rewriter import enclosing
from tilekit._ir.tensor_memory_ops import in_tensor_memory
from tilekit._ir.types import size_in_bytes
from tilekit._passes.memory.residual_loads import FEWEST_TO_OVERLAP
from tilekit._passes.schedule.data import KernelSchedule, Load, LoopSchedule, Producer, Transfer
from tilekit._passes.schedule.graph import LoopGraph, is_async_dot
from tilekit._targets import MAX_STAGES

_SMALL_SHARE = 16  # a load this many times smaller than another is not worth barriers of its own


def stage_bytes(loads: Sequence[Load]) -> int:
    return sum(load.bytes for load in loads if load.copy.is_async)


def is_small(load: Load, loads: Sequence[Load]) -> bool:
    return load.is_side or load.bytes * _SMALL_SHARE <= max(each.bytes for each in loads)


def resident_bytes(graph: LoopGraph, loads: Sequence[Load]) -> int:
    """Of the buffers that the loop needs whatever its stages: operands from before it, and those that threads fill."""
    return _bytes_beside_slots(list(graph.users), loads)


def operand_bytes(dot: Op, loads: Sequence[Load]) -> int:
    """Of the buffers that threads fill for the dot."""
    reads = [value.made_by("ttg.local_load") for value in dot.operands]
    return _bytes_beside_slots([*dot.operands, *(read["buffer"] for read in reads if read)], loads)


def _bytes_beside_slots(values: Sequence[Value], loads: Sequence[Load]) -> int:
    slots = {load.op.result: load.buffer for load in loads if load.copy.is_async}
    total = 0
    for buffer in dict.fromkeys(viewed_buffer(value) for value in values if is_buffer(value)):
        source = buffer.op.get("src") if buffer.op and buffer.op.name == "ttg.local_alloc" else None
        if not in_tensor_memory(buffer.type) and (source is None or slots.get(source) != buffer.type):
            total += size_in_bytes(buffer.type)
    return total


def readers_of(load: Load) -> list[Op]:
    """The ops that will read the load's buffer, or the tile from it."""
    used_by, found = users(load.op.block), []
    values = [load.op.result]
    for value in values:
        for user in used_by[value]:
            is_slot = user.name == "ttg.local_alloc" and user.result.type == load.buffer
            if is_slot or user.name in BUFFER_VIEWS:
                values.append(user.result)
            else:
                found.append(user)
    return found


def _instructions_of(load: Load) -> int:
    if not load.layout:
        return 1
    return max((1 << len(load.layout.register_layout(load.op.result.shape).register)) // load.vector, 1)


def lanes_of(loads: Sequence[Load]) -> tuple[Lane, ...]:
    return tuple(
        Lane(
            load.copy,
            load.buffer,
            load.op.result.name,
            any(map(is_async_dot, readers_of(load))),
            size_in_bytes((load.op["desc"] if load.copy.takes_descriptor else load.op.result).type),
            _instructions_of(load),
        )
        for load in loads
        if load.buffer
    )


def own_transfers(loop: LoopSchedule) -> list[Transfer]:
    """All asynchronous copies share a channel, since each wait costs a barrier. Each staged tile has its one buffer."""
    copied = [load for load in loop.loads if load.copy.is_async]
    staged = [load for load in loop.loads if load.buffer and not load.copy.is_async]
    channel = Channel(lanes_of(copied), loop.stages, waits_ahead=loop.slices > 1, most_fills=loop.loop.constant_trips)
    transfers = [Transfer(copied, channel)] if copied else []
    return transfers + [Transfer([load], Channel(lanes_of([load]))) for load in staged]


def _grouped(loads: Sequence[Load], time_of: Callable[[Op], tuple[int, int]], may_join: bool) -> list[list[Load]]:
    """Loads of one block that are first needed together. If it `may_join`, a small one goes with those before it."""
    block = loads[0].op.block
    needed_at = {
        load.op: min(time_of(enclosing(block, reader)) for reader in readers_of(load) or [load.op]) for load in loads
    }
    joining = {load.op for load in loads if may_join and is_small(load, loads)}
    leading = sorted({time for op, time in needed_at.items() if op not in joining})
    groups = defaultdict(list)
    for load in loads:
        earlier = [time for time in leading if time <= needed_at[load.op]]
        groups[earlier[-1] if earlier else min(leading, default=None)].append(load)
    return list(groups.values())


def _times_of(loop: LoopSchedule, may_join: bool) -> dict[Op, tuple[int, int]]:
    """Each op's stage and place. If they `may_join`, the dots of one sum count as one, and so wait only once."""
    times = {step.op: (step.stage, number) for number, step in enumerate(loop.steps) if step.op}
    for dot in [op for op in times if may_join and is_async_dot(op)]:
        previous = dot["c"].op
        if previous in times and is_async_dot(previous) and loop.stage_of(previous) == loop.stage_of(dot):
            times[dot] = times[previous]
    return times


def connect_producer(
    schedule: KernelSchedule, producer: Producer, loads: Sequence[Load], function: Function, context: Context
) -> None:
    """Gives the producer its transfers.

    Small loads go with large ones, which saves barriers. But loops whose small loads differ then share no channel.
    """

    def channel_bytes(transfers: Sequence[Transfer]) -> int:
        return sum(channel.depth * channel.slot_bytes for channel in {each.channel for each in transfers})

    joined = _transfers(schedule, producer, loads, function, context, joins_small=True)
    producer.transfers = joined
    if channel_bytes(joined) > context.target.shared_bytes // 2:
        apart = _transfers(schedule, producer, loads, function, context, joins_small=False)
        producer.transfers = min(joined, apart, key=channel_bytes)
    context.has_mixed_copies = _has_mixed_copies(loads)


def _has_mixed_copies(loads: Sequence[Load]) -> bool:
    large = [load for load in loads if for_loop_around(load.op) and not is_small(load, loads)]
    return any(
        a.buffer == b.buffer and a.op.block is not b.op.block and a.copy.takes_descriptor != b.copy.takes_descriptor
        for a, b in itertools.combinations(large, 2)
    )


def _transfers(
    schedule: KernelSchedule,
    producer: Producer,
    loads: Sequence[Load],
    function: Function,
    context: Context,
    joins_small: bool,
) -> list[Transfer]:
    """Those of one kind take turns in a channel, if one ends before the next."""
    transfers = []
    position = {op: number for number, op in enumerate(function.body.walk())}
    by_block: defaultdict[Block, list[Load]] = defaultdict(list)
    for load in sorted(loads, key=lambda load: position[load.op]):
        by_block[load.op.block].append(load)
    schedules = {loop.loop.body: loop for loop in schedule.loops if loop.produced}
    last_use: dict[Channel, tuple[Block, int]] = {}
    for block, in_block in by_block.items():
        loop = schedules.get(block)
        # A group is fetched where its last load stands. Past an inner loop's loads, that would be too late.
        may_join = loop is not None and not any(
            loop.loop.op in load.op.ancestors() for load in loads if load not in in_block
        )
        times = _times_of(loop, may_join) if loop else {}
        for group in _grouped(in_block, lambda op: times.get(op) or (0, position[op]), may_join and joins_small):  # noqa: B023
            # In a scheduled loop a slot may be held into the next iteration, so the channel is busy throughout.
            readers = [enclosing(block, reader) for load in group for reader in readers_of(load)]
            span = [loop.loop.op] if loop else [group[0].op, *readers]
            begins, ends = position[span[0]], max(position[inner] for op in span for inner in op.walk())
            wanted = Channel(lanes_of(group), writer_warps=producer.warps, reader_warps=context.options.num_warps)
            by_mma_warp = [reader in schedule.mma_dots for load in group for reader in readers_of(load)]
            if any(by_mma_warp):
                wanted.read_by_mma_warp, wanted.reader_warps = True, 0 if all(by_mma_warp) else wanted.reader_warps
            wanted.blocks = max(load.op.attrs.get("multicast", 1) for load in group)
            free = (each for each, (user, end) in last_use.items() if user is not block and end < begins)
            channel = next((each for each in free if _kind(each) == _kind(wanted)), wanted)
            channel.depth = max(channel.depth, loop.stages if loop else 1)
            last_use[channel] = block, ends
            transfers.append(Transfer(group, channel))
    return transfers


def _kind(channel: Channel) -> object:
    return (
        [lane._replace(name="") for lane in channel.lanes],
        channel.blocks,
        channel.reader_warps,
        channel.read_by_mma_warp,
    )


def fit_staging(function: Function, producer: Producer, other_bytes: int, context: Context) -> None:
    """Halves what the stores may take, if the channels then keep a third buffer. With two, a dot in flight stalls."""
    target = context.target
    room = target.shared_bytes - SPARE_BYTES - other_bytes
    room -= sum(min(channel.depth, FEWEST_TO_OVERLAP) * channel.slot_bytes for channel in producer.channels)
    halved = context.copy()
    halved.target = replace(target, warp_scratch_bytes=target.warp_scratch_bytes // 2)
    least, usual = (backend_of(target).staging_bytes(function, each) for each in (halved, context))
    if least <= room < usual and any(channel.depth >= FEWEST_TO_OVERLAP for channel in producer.channels):
        context.target = halved.target


def fit_producer(schedule: KernelSchedule, producer: Producer, other_bytes: int, context: Context) -> None:
    """Make room for the stores, and spend what is left on fetching the next program's first tiles early."""
    channels, target = producer.channels, context.target
    fixed_bytes = SPARE_BYTES + other_bytes

    def used(most_depth: int = MAX_STAGES) -> int:
        return fixed_bytes + sum(min(channel.depth, most_depth) * channel.slot_bytes for channel in channels)

    if producer.blocks > 1 and used(most_depth=2) <= shared_bytes_each(target, producer.blocks):
        schedule.shared_budget = shared_bytes_each(target, producer.blocks)
    available = schedule.shared_budget or target.shared_bytes
    while used() > available and (deepest := max(channels, key=lambda channel: channel.depth)).depth > 2:
        deepest.depth -= 1
    available = shared_bytes_each(target, max(blocks_by_shared_memory(target, used()), 1))
    for transfer in producer.transfers:
        channel, load = transfer.channel, transfer.loads[0].op
        is_repeated = schedule.persistence or for_loop_around(load) is not None
        is_held = load not in producer.residuals  # those are read at once, long before the next program's start
        if channel.depth == 1 and is_repeated and is_held and used() + channel.slot_bytes <= available:
            channel.depth = 2
