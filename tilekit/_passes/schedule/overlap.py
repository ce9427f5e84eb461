"""Orders a loop's work so that asynchronous dots run while the threads do something else.

There are five presets, tried in this order. A loop whose iterations are paired has its own, in `alternate_dots`.

- In flight. Dots that only accumulate are waited for in the next iteration, as in a matmul.
- Delayed. Dots that accumulate operands which threads compute move one stage later, and run while the threads compute
  the next iteration's. That is FlashAttention-3's schedule, and it also hides the unpacking of weights.
- Hoisted. A dot starts as soon as the one before it, if it needs none of the work between them.
- Late reductions. One that no dot needs, such as softmax's sum, runs while the last dot does.
- In turns. If a loop's dots stand together, one warp group's run while another group scales or reads operands.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tilekit._analysis.slices import viewed_buffer
from tilekit._ir import BUFFER_VIEWS, Effect, Op, Value, effects_of
from tilekit._ir.buffers import ALLOCATIONS, is_buffer
from tilekit._ir.loops import Carried
from tilekit._ir.tile_ops import LOADS, imprecise_terms
from tilekit._passes.schedule.data import Action, Load, Step, run_steps
from tilekit._passes.schedule.graph import LoopGraph, run_in_order
from tilekit._passes.schedule.reasons import Unscheduled
from tilekit._reasons import Declined

LEAST_COLUMNS_TO_DELAY = 32
_CHEAP = ("arith.constant", "tt.broadcast", "tt.expand_dims", "tt.splat", *BUFFER_VIEWS)


def _buffers_of(loads: Sequence[Load], graph: LoopGraph) -> set[Value]:
    """The operand buffers that will become slots of a ring."""
    return {
        user.result
        for load in loads
        for user in graph.users[load.op.result]
        if load.copy.is_async and user.name == "ttg.local_alloc" and user.result.type == load.buffer
    }


def _computed_operands(dot: Op, graph: LoopGraph, slots: Collection[Value]) -> list[Value]:
    """Those that the threads make or store in each iteration."""
    operands = map(viewed_buffer, [dot["a"], dot["b"], *filter(is_buffer, dot.operands[3:])])  # with any scales
    return [value for value in operands if value.block is graph.body and value not in slots]


def accumulating_chain(variable: Carried, graph: LoopGraph) -> list[Op]:
    """The dots that add to the variable one after another with no wait, if nothing else in the loop touches it."""
    chain: list[Op] = []
    value, user = variable.yielded, graph.terminator
    while graph.users[value] == [user] and user.operands.count(value) == 1:
        if value is variable.argument:
            return chain[::-1] if run_in_order(chain) else []
        if value.op not in graph.async_dots or value.op is None:
            break
        user = value.op
        chain.append(user)
        value = user["c"]
    return []


def can_stay_in_flight(graph: LoopGraph, loads: Sequence[Load]) -> bool:
    """Whether the dots may run on into the next iteration.

    1. Each only adds to a carried accumulator, which nothing else in the loop reads, and needs no threads to add.
    2. Each operand is a buffer that the next iteration leaves alone: a slot of a ring, or one filled before the loop.
    3. No dots are nested deeper, since their waits would count these too.
    """
    chained = [dot for variable in graph.loop.carried for dot in accumulating_chain(variable, graph)]
    return (
        0 < len(graph.async_dots) == len(chained)
        and all(is_buffer(dot["a"]) and imprecise_terms(dot) is None for dot in chained)
        and reads_only_slots(graph, loads)
        and graph.nested_work() is None
    )


def has_work_to_overlap(graph: LoopGraph, loads: Sequence[Load]) -> bool:
    """Whether threads compute an operand, and its dot takes long enough to hide some of that.

    Only reading an operand from a buffer does not count: the read would overwrite registers that a dot still needs.
    """
    slots = _buffers_of(loads, graph)
    long_dots = [dot for dot in graph.async_dots if dot.result.shape[1] >= LEAST_COLUMNS_TO_DELAY]
    operands = [value for dot in long_dots for value in _computed_operands(dot, graph, slots)]
    return any(not value.made_by("ttg.local_load") for value in operands)


def _is_cheap(op: Op, fetched: Collection[Op]) -> bool:
    """Whether it can move with a dot at no cost."""
    return op.name in _CHEAP or (op.name == "ttg.local_alloc" and op["src"].op in fetched) or op in fetched


def reads_only_slots(graph: LoopGraph, loads: Sequence[Load]) -> bool:
    """Whether the threads make no operand of an asynchronous dot."""
    slots = _buffers_of(loads, graph)
    return not any(_computed_operands(dot, graph, slots) for dot in graph.async_dots)


def hoist_dots(graph: LoopGraph, loads: Sequence[Load]) -> list[Op]:
    """The nodes, with each dot moved up to follow the earliest other that has all its inputs before it."""
    order, fetched = list(graph.nodes), {load.op for load in loads if load.copy.is_async}
    for dot in graph.async_dots[1:]:
        moving, needed = [dot], set()
        for op in moving:
            for source in graph.sources(op):
                if not _is_cheap(source, fetched):
                    needed.add(source)
                elif source not in moving and source not in fetched:  # a prefetched load is under way already
                    moving.append(source)
        if any(op in graph.async_dots and op is not dot["c"].op for op in needed):
            continue
        ready = max(map(order.index, needed), default=0)
        leader = next(op for op in order[ready:] if op in graph.async_dots)
        place = order.index(leader) + 1
        while place < order.index(dot) and (order[place] in graph.async_dots or _is_cheap(order[place], fetched)):
            place += 1
        moved = [op for op in order[place:] if op in moving]
        order = order[:place] + moved + [op for op in order[place:] if op not in moving]
    return order


def sink_reductions(graph: LoopGraph, order: Sequence[Op]) -> list[Op]:
    """The nodes, with the reductions that only a later iteration needs moved after the start of the last dot."""
    last_dot = [op for op in order if op in graph.async_dots][-1]
    before, after = order[: order.index(last_dot) + 1], order[order.index(last_dot) + 1 :]
    moving: set[Op] = set()
    for reduction in (op for op in before if op.name == "tt.reduce"):
        following = {op for result in reduction.results for op in graph.dependents(result) if op in before}
        if all(effects_of(op) is Effect.NONE and not op.definition.is_dot for op in following):
            moving |= {reduction, *following}
    return [*(op for op in before if op not in moving), *(op for op in before if op in moving), *after]


def _late_ops(variable: Carried, graph: LoopGraph) -> list[Op]:
    """All the work on an accumulator, if it can be delayed.

    1. An asynchronous dot gives the accumulator's next value, which nothing else in the loop reads.
    2. What else depends on the accumulator only leads to that dot, as a rescaling does, and has no effects.
    """
    last = variable.yielded.op
    if last is None or last not in graph.async_dots or graph.users[last.result] != [graph.terminator]:
        return []
    late = list(dict.fromkeys([*graph.dependents(variable.argument), last]))
    values = {variable.argument, *(result for op in late for result in op.results)}
    escapes = [value for value in graph.loop.yielded if value in values] != [last.result]
    is_operand = any(op in graph.async_dots and not values.isdisjoint([op["a"], op["b"]]) for op in late)
    has_effects = any(op not in graph.async_dots and effects_of(op) is not Effect.NONE for op in late)
    return [] if escapes or is_operand or has_effects else late


def delay_dots(
    graph: LoopGraph, order: Sequence[Op], loads: Sequence[Load], stages: int, may_take_turns: bool
) -> list[Step] | Declined:
    late = {op for variable in graph.loop.carried for op in _late_ops(variable, graph)}
    slots, fetched = _buffers_of(loads, graph), {load.op for load in loads}
    late_dots = [dot for dot in graph.async_dots if dot in late]
    if not any(_computed_operands(dot, graph, slots) for dot in late_dots):
        return Declined(Unscheduled.ACCUMULATOR_USED)
    for op in reversed(graph.nodes):
        is_movable = op.name in (*_CHEAP, *ALLOCATIONS)
        if is_movable and late.issuperset(graph.users_of(op)):
            late.add(op)
    # A slot that both stages read is held for two iterations. A buffer that threads fill has no second slot.
    for buffer in (viewed_buffer(value) for dot in late_dots for value in dot.operands if is_buffer(value)):
        if buffer.block is graph.body and buffer.op not in late and (buffer not in slots or stages < 3):
            return Declined(Unscheduled.SHARED_OPERAND)

    early = [op for op in order if op not in late]
    head = early[: _end_of_first_dots(early, graph, fetched)]
    first_dot = next((number for number, op in enumerate(head) if op in graph.async_dots), len(head))
    # A dot in flight still reads the registers of its old operand, so the new one is written after it ends.
    writers = [op for dot in late_dots for op in _writers_of(dot, graph)]
    final = [op for op in early[len(head) :] if op in writers]
    stores_operand = any(op.name == "ttg.local_alloc" and op.result not in slots for op in late)
    takes_turns = may_take_turns and bool(head) and not stores_operand  # a store needs a barrier of all the groups

    dots = run_steps(head[first_dot:]) + run_steps([op for op in order if op in late], stage=1)
    return [
        *run_steps(head[:first_dot]),
        *([Step(Action.TAKE_TURN), *dots, Step(Action.PASS_TURN)] if takes_turns else dots),
        *run_steps([op for op in early[len(head) :] if op not in final]),
        *([Step(Action.AWAIT_DOTS), *run_steps(final)] if final else []),
    ]


def _writers_of(dot: Op, graph: LoopGraph) -> list[Op]:
    """The op that fills the registers of the dot's first operand, and those after it that only rename them."""
    found, value = [dot], dot["a"]
    while value.op and graph.users[value] == found[-1:] and not is_buffer(value):
        if value.op.name not in ("tt.trans", "tt.reshape", "tt.bitcast"):
            return [*found[1:], value.op] if value.op.definition.elementwise and value.op.name not in LOADS else []
        found.append(value.op)
        value = value.op["src"]
    return []


def in_turns(graph: LoopGraph, order: Sequence[Op], loads: Sequence[Load], may_take_turns: bool) -> list[Step]:
    """If the dots stand together, small side loads are read while they run, and the warp groups take turns."""
    fetched = {load.op for load in loads}
    end = _end_of_first_dots(order, graph, fetched)
    if graph.nested_work() or any(op in graph.async_dots for op in order[end:]):
        return run_steps(order)
    sides = {load.op for load in loads if load.is_side and load.copy.is_async}
    reads = [op for op in order[end:] if op.name in ("tt.expand_dims", "tt.broadcast") and op["src"].op in sides]
    steps = run_steps([*order[:end], *reads, *(op for op in order[end:] if op not in reads)])
    if may_take_turns:
        steps.insert(end, Step(Action.PASS_TURN))
        steps.insert(min(map(order.index, graph.async_dots)), Step(Action.TAKE_TURN))
    return steps


def _end_of_first_dots(early: Sequence[Op], graph: LoopGraph, fetched: Collection[Op]) -> int:
    """How many of the ops lead up to the first dot, and to those that follow it with no work between."""
    end = 0
    for number, op in enumerate(early):
        if op in graph.async_dots:
            end = number + 1
        elif end and not _is_cheap(op, fetched):
            break
    return end
