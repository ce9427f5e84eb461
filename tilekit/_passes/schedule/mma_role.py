"""Gives dots to a warp of their own, which starts them as their operands arrive and passes on their accumulators.

Those travel through channels in tensor memory, so the tensor cores work on the next result while the consumers have
the last. The MMA warp takes a dot if it needs nothing from the consumers:

1. The dot accumulates in tensor memory, and the producer loads both its operands.
2. It starts from zero, or adds to such a dot, in this iteration or in the one before.
3. The bounds and conditions round it are computed from scalars.

Any other dot waits for the consumers, as `requested_dots.py` describes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tilekit._analysis.slices import backward_slice, viewed_buffer
from tilekit._backends.channels import FROM_DOTS, Channel, Lane
from tilekit._backends.registry import backend_of
from tilekit._context import Context
from tilekit._ir import Builder, Op, Value, substitute
from tilekit._ir.channel_ops import ACQUIRE, COMMIT, RELEASE, WAIT
from tilekit._ir.loops import deciders_of, for_loop_around
from tilekit._ir.rewriter import build_if, erase
from tilekit._ir.tensor_memory_ops import TMEM_ALLOC, TMEM_DOT, TMEM_LOAD, columns_of, start_mma, tensor_memory_for
from tilekit._ir.types import I1, I32
from tilekit._layouts import round_up
from tilekit._passes.schedule.data import Accumulation, Action, KernelSchedule, Load, LoopSchedule, Role, Step
from tilekit._passes.schedule.graph import LoopGraph, run_in_order
from tilekit._passes.schedule.overlap import accumulating_chain
from tilekit._passes.schedule.reasons import Unscheduled, disabled
from tilekit._reasons import Declined


def plan_accumulations(
    graphs: Mapping[LoopSchedule, LoopGraph], produced: Sequence[Load], producer_warps: int, context: Context
) -> list[Accumulation] | Declined:
    """With channels of one slot."""
    target, warps = context.target, context.options.num_warps
    if declined := disabled(context, "overlap"):
        return declined
    if any("multicast" in load.op.attrs for load in produced):
        return Declined(Unscheduled.MULTICAST)
    if declined := lacks_threads(producer_warps, context):
        return declined

    found: list[Accumulation] = []
    for loop, graph in graphs.items():
        for dots, result in _chains(graph, produced) if loop.produced and _has_scalar_controls(loop.loop.op) else ():
            wanted = Channel((Lane(FROM_DOTS, tensor_memory_for(result), "", False, 0),), 1, "tensor", 1, warps)
            # Loops that follow one another take turns in a channel.
            busy = {each.channel for each in found if loop.loop.op in each.loop.loop.op.walk()}
            free = (each.channel for each in found if each.channel not in busy)
            channel = next((each for each in free if each.lanes == wanted.lanes), wanted)
            found.append(Accumulation(loop, dots, result, channel))
    if found and (needed := _columns_needed(found, graphs)) > target.tensor_memory_columns:
        return Declined(Unscheduled.NO_TENSOR_MEMORY, needed=needed, available=target.tensor_memory_columns)
    return found


def lacks_threads(producer_warps: int, context: Context) -> Declined | None:
    target = context.target
    others = round_up(producer_warps + 1, backend_of(target).role_warps(target))  # a block has whole groups
    is_over = (context.options.num_warps + others) * target.warp_size > target.max_threads
    return Declined(Unscheduled.TOO_MANY_WARPS) if is_over else None


def _has_scalar_controls(loop: Op) -> bool:
    controls = [value for op in [loop, *loop.ancestors()] for value in deciders_of(op)]
    return not any(value.shape for value in backward_slice(controls))


def _chains(graph: LoopGraph, produced: Sequence[Load]) -> Iterator[tuple[list[Op], Value]]:
    """Dots that add up one result from zero, with that result."""
    slots = {load.op.result: load.buffer for load in produced}

    def is_slot(operand: Value) -> bool:
        allocation = viewed_buffer(operand).made_by("ttg.local_alloc")
        return allocation is not None and slots.get(allocation["src"]) == allocation.result.type

    fed = [dot for dot in graph.dots if dot.name == TMEM_DOT and all(map(is_slot, [dot["a"], dot["b"], *dot.rest]))]
    for variable in graph.loop.carried:
        chain = accumulating_chain(variable, graph)
        if chain and variable.initial.constant == 0 and all(dot in fed for dot in chain):
            yield chain, variable.result
    for first in (dot for dot in fed if dot["c"].constant == 0):
        chain = [first]
        while len(users := graph.users[chain[-1].result]) == 1 and users[0] in fed:
            if not run_in_order([first, *users]):
                break
            chain.append(users[0])
        yield chain, chain[-1].result


def _columns_needed(accumulations: Sequence[Accumulation], graphs: Mapping[LoopSchedule, LoopGraph]) -> int:
    """For the channels, and for the loop whose other dots need the most."""
    taken = {dot for each in accumulations for dot in each.dots}

    def own_columns(graph: LoopGraph) -> int:
        own = [dot for dot in graph.dots if dot.name == TMEM_DOT and dot not in taken]
        buffers = [tensor_memory_for(dot.result) for dot in own if dot["c"].op not in own]
        return sum(map(columns_of, [*buffers, *(op.result.type for op in graph.nodes if op.name == TMEM_ALLOC)]))

    channels = {each.channel for each in accumulations}
    return sum(each.depth * columns_of(each.lanes[0].buffer) for each in channels) + max(
        map(own_columns, graphs.values())
    )


def double_buffer(schedule: KernelSchedule, graphs: Mapping[LoopSchedule, LoopGraph], context: Context) -> None:
    """A second slot for each channel that is used again, while there is room. Those of every iteration come first."""
    for each in sorted(schedule.accumulations, key=lambda each: each.spans_loop):
        is_in_loop = for_loop_around(each.loop.loop.op) is not None
        if schedule.persistence or is_in_loop or not each.spans_loop:
            each.channel.depth = 2
            if _columns_needed(schedule.accumulations, graphs) > context.target.tensor_memory_columns:
                each.channel.depth = 1


def send_accumulation(accumulation: Accumulation, copies: Mapping[Op, Op]) -> None:
    """Have the MMA warp's `copies` of the dots fill a slot."""
    channel, dots = accumulation.channel, [copies[dot] for dot in accumulation.dots]
    loop = copies[accumulation.loop.loop.op]
    first, last = (loop, loop) if accumulation.spans_loop else (dots[0], dots[-1])
    slot = Builder.before(first).value(ACQUIRE, [], channel.lanes[0].buffer, channel=channel)
    Builder.after(last).op(COMMIT, channel=channel)
    for dot in dots:
        builder = Builder.before(dot)
        if dot is dots[0] and accumulation.spans_loop:
            adds = builder.compare("ne", loop.regions[0].arguments[0], loop["lower"])
        else:
            adds = builder.constant(dot is not dots[0], I1)
        start_mma(builder, dot, slot, adds)
        erase(dot)


def receive_accumulation(accumulation: Accumulation, loops: Sequence[LoopSchedule]) -> None:
    """Have the consumers take the result from its slot, in place of the dots."""
    channel, result, loop, last = (
        accumulation.channel,
        accumulation.result,
        accumulation.loop.loop,
        accumulation.dots[-1],
    )
    maker = loop.op if accumulation.spans_loop else last
    block, known = maker.block, set(maker.block.ops)
    builder = Builder.after(maker)
    builder.location = last.location
    buffer, slot = builder.op(WAIT, [], [channel.lanes[0].buffer, I32], channel=channel).results

    def load(inside: Builder) -> list[Value]:
        return [inside.value(TMEM_LOAD, [buffer], result.type, layout=last.attrs["layout"])]

    if accumulation.spans_loop:  # a loop of no iterations writes nothing to the slot
        variable = next(variable for variable in loop.carried if variable.result is result)
        loop.set_yielded(variable.argument, variable.argument)
        tile = build_if(
            builder, builder.compare("slt", loop.lower, loop.upper), load, lambda _: [variable.initial]
        ).result
    else:
        (tile,) = load(builder)
    builder.op(RELEASE, [slot, builder.constant(1, I1)], channel=channel, read_by_threads=True)
    tile.name = result.name
    substitute(block, {result: tile})

    # If a schedule orders that block, the new ops follow the old one there too.
    for steps in (each.steps for each in loops if each.loop.body is block):
        at = next(number for number, step in enumerate(steps) if step.op is maker)
        steps[at + 1 : at + 1] = [Step(Action.RUN, op, steps[at].stage) for op in block.ops if op not in known]
    for dot in accumulation.dots:
        erase(dot)


def in_mma_role(steps: Sequence[Step], schedule: KernelSchedule) -> list[Step]:
    return [step._replace(role=Role.MMA) if step.op in schedule.mma_dots else step for step in steps]
