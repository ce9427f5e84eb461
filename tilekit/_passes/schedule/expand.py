"""Carries out a kernel's schedule. Nothing else in the scheduler changes the IR."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tilekit._backends.channels import Channel, Ring
from tilekit._backends.registry import backend_of
from tilekit._context import Context
from tilekit._ir import Block, Builder, Function, Op, Value, substitute
from tilekit._ir.buffers import DRAINED, read_slice
from tilekit._ir.channel_ops import AWAIT_DOTS, WAIT
from tilekit._ir.loops import ForOp
from tilekit._passes.schedule.channels import keep_copies, lower_channels, receive, send
from tilekit._passes.schedule.data import Action, KernelSchedule, Load, LoopSchedule, Producer, Role, Step, Transfer
from tilekit._passes.schedule.graph import is_async_dot
from tilekit._passes.schedule.mma_role import receive_accumulation, send_accumulation
from tilekit._passes.schedule.persistent import loop_over_programs
from tilekit._passes.schedule.pipeliner import Placed, pipeline
from tilekit._passes.schedule.roles import Roles, add_warp
from tilekit._passes.schedule.sizing import lanes_of
from tilekit._passes.schedule.transport import descriptor_load, for_gather, with_vector
from tilekit._passes.schedule.waits import keep_in_flight, place_waits
from tilekit._passes.simplify.dce import dce

_MARKS: dict[Action, tuple[str, dict[str, int]]] = {
    Action.AWAIT_DOTS: (AWAIT_DOTS, {}),
    Action.TAKE_TURN: ("tk.take_turn", {}),
    Action.PASS_TURN: ("tk.pass_turn", {}),
    Action.RAISE_PRIORITY: ("tk.set_priority", {"priority": 1}),
    Action.LOWER_PRIORITY: ("tk.set_priority", {"priority": 0}),
    Action.BARRIER: ("ttg.barrier", {}),
    Action.FENCE: ("tk.schedule_fence", {}),
}


def expand(function: Function, schedule: KernelSchedule, context: Context) -> None:
    loops = [loop for loop in schedule.loops if loop.loads or loop.produced]
    for loop in loops:
        _note_vectors(loop.loads + loop.produced)
    if schedule.producer:
        _expand_roles(function, schedule, schedule.producer, loops, context)
    else:
        _expand_consumer(function.body, {loop.loop.op: loop for loop in loops}, [], context)
    _fetch_in_place(function.body, context)
    dce(function)


def _note_vectors(loads: Sequence[Load]) -> None:
    """Axis info will know less of a prefetched address, whose induction variable is only a carried value."""
    for load in loads:
        if load.layout:
            axis = load.op.attrs["layout"].order[0]
            load.op.attrs.update({"layout": load.layout, "tk.vector": (axis, load.vector)})
        if load.l2_prefetch:
            load.op.attrs["tk.l2_prefetch"] = load.l2_prefetch


def _expand_roles(
    function: Function, schedule: KernelSchedule, producer: Producer, loops: Sequence[LoopSchedule], context: Context
) -> None:
    location = next(loop.loop.op.location for loop in loops if loop.produced)
    threads = context.options.num_warps * context.target.warp_size
    prelude = loop_over_programs(function, schedule.persistence, threads, location) if schedule.persistence else []
    if schedule.shared_budget:
        function.attrs["tk.shared_budget"] = schedule.shared_budget
    roles = Roles(function, producer, schedule.mma_dots, location, context)
    start = Builder(function.body, location, function.body.ops[0])
    for op in prelude:
        start.insert(op)
    delayed = _send_from_producer(roles, producer, loops)
    for accumulation in schedule.accumulations:
        send_accumulation(accumulation, roles.in_mma_warp)
        receive_accumulation(accumulation, loops)
    arriving = [transfer for transfer in producer.transfers if transfer.channel.reader_warps]
    _expand_consumer(roles.consumer, {loop.loop.op: loop for loop in loops}, arriving, context)
    if any(loop.has(Action.TAKE_TURN) for loop in loops):  # the last group starts the round, and the first ends it
        Builder(roles.consumer, anchor=roles.consumer.ops[0]).op("tk.pass_turn", group=-1)
        Builder.before(roles.consumer.terminator).op("tk.take_turn", group=0)
    dce(function)  # the producer keeps only what its copies need
    _pipeline_producer(roles, loops, delayed)
    channels = dict.fromkeys([*producer.channels, *(each.channel for each in schedule.accumulations)])
    rings = {channel: backend_of(context.target).ring(channel, start) for channel in channels}
    # The wait for dots that outlast their loop names no ring, so nothing would order a reuse after other warps' dots.
    has_dots_in_flight = any(loop.dots_stay_in_flight for loop in loops)
    if not (schedule.accumulations or schedule.requested_dots or has_dots_in_flight):
        _note_drained([ring for channel, ring in rings.items() if channel.blocks == 1])
    if schedule.accumulations:
        _receive_in_mma_warp(roles, [each for each in producer.transfers if each.channel.read_by_mma_warp])
        lower_channels(roles.mma_warp, rings)
    lower_channels(roles.consumer, rings)
    if producer.pointer_warps:
        _add_pointer_warps(roles, producer, rings)
        rings = keep_copies(roles.producer, rings, takes_descriptor=True)
    _lower_writer(roles.producer, rings)


def _add_pointer_warps(roles: Roles, producer: Producer, rings: Mapping[Channel, Ring]) -> None:
    for number in range(producer.pointer_warps):
        body = roles.producer.clone({})
        add_warp(roles.op, body, producer.registers)
        own_rings = {channel: rings[channel] for channel in producer.pointer_channels[number :: producer.pointer_warps]}
        _lower_writer(body, keep_copies(body, own_rings, takes_descriptor=False))


def _lower_writer(writer: Block, rings: Mapping[Channel, Ring]) -> None:
    lower_channels(writer, rings)
    for ring in rings.values():
        ring.close(Builder.before(writer.terminator))


def _note_drained(rings: Sequence[Ring]) -> None:
    for allocation in (buffer.op for ring in rings for buffer in ring.buffers if buffer.op):
        allocation.attrs[DRAINED] = True


def _send_from_producer(roles: Roles, producer: Producer, loops: Sequence[LoopSchedule]) -> set[Op]:
    """Gives the new ops that are a stage later than their loop's first copies."""
    gathers = {roles.in_producer[load.op] for loop in loops for load in loop.produced if load.index_loads}
    for op in roles.producer.walk():
        if op.name == "tt.load" and (layout := op.attrs.get("layout")):
            layout = with_vector(layout, op, max(layout.size_per_thread), producer.warps)
            op.attrs["layout"] = for_gather(layout, op, producer.warps) if op in gathers else layout
    late_loads = {load.op for loop in loops for load in loop.produced if loop.stage_of(load.op) > 1 - loop.stages}
    delayed: set[Op] = set()
    for transfer in producer.transfers:
        loads = [load._replace(op=roles.in_producer[load.op]) for load in transfer.loads]
        sent = send(Builder.before(loads[-1].op), transfer, loads)
        if all(load.op in late_loads for load in transfer.loads):
            delayed.update(each.op for each in sent)
    return delayed


def _receive_in_mma_warp(roles: Roles, transfers: Sequence[Transfer]) -> None:
    """It has no stages: it never waits for a dot, so each simply follows the wait for its operands."""
    for transfer in transfers:
        loads = [load._replace(op=roles.in_mma_warp[load.op]) for load in transfer.loads]
        _receive_in_order(loads[0].op.block, [Transfer(loads, transfer.channel)], in_mma_warp=True)


def _pipeline_producer(roles: Roles, loops: Sequence[LoopSchedule], delayed: set[Op]) -> None:
    for schedule in reversed([loop for loop in loops if loop.produced]):
        loop = ForOp(roles.in_producer[schedule.loop.op])
        indices = dict.fromkeys(roles.in_producer[op] for load in schedule.produced for op in load.index_loads)
        placed = [Placed(op, int(op in delayed)) for op in loop.body.ops[:-1] if op.regions or not op.results]
        placed = sorted(placed, key=lambda each: each.stage) + [Placed(op, -1) for op in indices]
        if any(each.stage for each in placed):
            pipeline(loop, placed)


def _expand_consumer(
    block: Block, loops: dict[Op, LoopSchedule], produced: Sequence[Transfer], context: Context
) -> None:
    """Inner loops go first, so that an outer one copies them as they will be."""
    if arriving := [transfer for transfer in produced if transfer.loads[0].op.block is block]:
        _receive_in_order(block, arriving)
    _expand_nested(block, loops, produced, context)
    _wait_for_dots(block)


def _expand_nested(block: Block, loops: dict[Op, LoopSchedule], produced: Sequence[Transfer], context: Context) -> None:
    for op in list(block.ops):
        if schedule := loops.get(op):
            _expand_loop(schedule, loops, produced, context)
        else:
            for region in op.regions:
                _expand_consumer(region, loops, produced, context)


def _wait_for_dots(block: Block) -> None:
    # A dot that Gluon's user wrote has no layout from the compiler, and comes with its own waits.
    if any(is_async_dot(op) and "layout" in op.attrs for op in block.ops):
        place_waits(block)


def _receive_in_order(block: Block, transfers: Sequence[Transfer], in_mma_warp: bool = False) -> None:
    loads = [load.op for transfer in transfers for load in transfer.loads]
    placed = [Placed(op) for op in block.ops if op not in loads]
    for transfer in transfers:
        receive(transfer, placed, in_mma_warp=in_mma_warp)
    block.set_ops(each.op for each in placed)


def _expand_loop(
    schedule: LoopSchedule, loops: dict[Op, LoopSchedule], produced: Sequence[Transfer], context: Context
) -> None:
    loop, block = schedule.loop, schedule.loop.op.block
    before, after = Builder.before(loop.op), Builder.after(loop.op)
    rings = {each.channel: backend_of(context.target).ring(each.channel, before) for each in schedule.transfers}
    arriving = [transfer for transfer in produced if transfer.loads[0].op.block is loop.body]
    placed = [*_place(schedule, {load.op for each in arriving for load in each.loads}), Placed(loop.body.terminator)]
    for transfer in arriving:
        receive(transfer, placed)
    for transfer in schedule.transfers:
        receive(transfer, placed, waits_first=True)
    placed = _with_nested_expanded(loop, placed[:-1], loops, produced, context)

    steady = pipeline(loop, placed, schedule.dots_stay_in_flight, schedule.peels_last_iteration)
    if schedule.dots_stay_in_flight:
        keep_in_flight(steady, [buffer for ring in rings.values() for buffer in ring.buffers])
    else:
        _wait_for_dots(steady.body)
        if steady.op.block is not block:  # the peeled passes
            _wait_for_dots(steady.op.block)
    if schedule.slices:
        _stagger(steady, schedule.slices, [ring for channel, ring in rings.items() if channel.waits_ahead])
    lower_channels(block, rings)
    for ring in rings.values():
        ring.close(after)


def _with_nested_expanded(
    loop: ForOp, placed: list[Placed], loops: dict[Op, LoopSchedule], produced: Sequence[Transfer], context: Context
) -> list[Placed]:
    """An inner loop becomes several ops, which all take its place."""
    expanded = []
    for each in placed:
        if each.op not in loops:
            for region in each.op.regions if each.stage >= 0 else ():
                _expand_consumer(region, loops, produced, context)
            expanded.append(each)
            continue
        known = set(loop.body.ops)
        _expand_loop(loops[each.op], loops, produced, context)
        expanded += [Placed(op, each.stage) for op in loop.body.ops if op not in known]
    return expanded


def _place(schedule: LoopSchedule, arriving: set[Op]) -> list[Placed]:
    """The consumer's ops for the steps. New ones join the old body, which the pipeliner copies from."""
    builder, placed = schedule.loop.at_end(), []
    senders = {transfer.loads[-1].op: transfer for transfer in schedule.transfers}
    copied = {load.op for load in schedule.loads if load.copy.is_async}
    slicer = _Slicer(builder, schedule)
    for step in schedule.steps:
        builder.location = (step.op or schedule.loop.op).location
        if step.op is None:
            name, attrs = _MARKS[step.action]
            placed.append(Placed(builder.op(name, **attrs), is_steady_only=True))
        elif step.role is not Role.CONSUMER or step.action is Action.ADDRESS or step.op in arriving:
            continue
        elif step.action is Action.WRITE or step.op in copied:
            if transfer := senders.get(step.op):
                placed += send(builder, transfer, transfer.loads, step.stage)
        else:
            placed += [Placed(op, step.stage) for op in slicer.ops_for(step)]
    slicer.finish()
    return placed


class _Slicer:
    """Cuts a pingpong loop's dot, and the reads of its operands, along K."""

    def __init__(self, builder: Builder, schedule: LoopSchedule) -> None:
        self.builder, self.slices = builder, schedule.slices
        self.dot = next((op for op in builder.block.ops if op.definition.is_dot and self.slices > 1), None)
        self.reads = [value.op for value in self.dot.operands[:2] if value.op] if self.dot else []
        self.operands: dict[int, list[Value]] = {}
        self.accumulator = self.dot["c"] if self.dot else None

    def ops_for(self, step: Step) -> list[Op]:
        assert step.op is not None
        if step.op is not self.dot and step.op not in self.reads:
            return [step.op]
        known = len(self.builder.block.ops)
        if step.op is self.dot and self.accumulator:
            operands = [*self.operands[step.part], self.accumulator]
            self.accumulator = self.builder.value(step.op.name, operands, self.accumulator.type, **step.op.attrs)
        elif step.part not in self.operands:
            self.operands[step.part] = read_slice(self.builder, self.reads, step.part, self.slices)
        return self.builder.block.ops[known - 1 : -1]

    def finish(self) -> None:
        if self.dot and self.accumulator:
            self.accumulator.name = self.dot.result.name
            substitute(self.builder.block, {self.dot.result: self.accumulator})


def _stagger(steady: ForOp, slices: int, waiting_ahead: Sequence[Ring]) -> None:
    """Hold the upper half of the waves one barrier behind during the loop."""
    steady.op.attrs["tk.pingpong"] = slices
    if slices > 1:
        before = Builder.before(steady.op)
        for ring in waiting_ahead:  # no earlier iteration has waited for the first slot
            ring.wait_for_all(before)
        before.op("ttg.barrier")
        before.op("tk.half_barrier", half=1)
        Builder.after(steady.op).op("tk.half_barrier", half=0)


def _fetch_in_place(body: Block, context: Context) -> None:
    """A descriptor load that no schedule took starts where it stands, and is waited for at its first use."""
    for op in [op for op in body.walk() if op.name == "tt.descriptor_load"]:
        block, loads = op.block, [descriptor_load(op, context)]
        transfer, builder = Transfer(loads, Channel(lanes_of(loads))), Builder.before(op)
        ring = backend_of(context.target).ring(transfer.channel, builder)
        send(builder, transfer, loads)
        _receive_in_order(block, [transfer])
        wait = next(each for each in block.ops if each.name == WAIT and each.attrs["channel"] is transfer.channel)
        ring.close(Builder.after(wait))
        lower_channels(block, {transfer.channel: ring})
