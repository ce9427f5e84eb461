"""Tells the user what was scheduled: in remarks, and in the rows of `compiled.schedule()`."""

from __future__ import annotations

from collections.abc import Sequence

from tilekit._backends.channels import Channel
from tilekit._context import Context, ScheduleRow
from tilekit._ir import Effect, Op
from tilekit._layouts import Blocked
from tilekit._passes.schedule.data import Action, KernelSchedule, Load, LoopSchedule, Persistence, Producer, Role, Step
from tilekit._program import MOST_SORTED

_UNITS = {"tma": "TMA", "tdm": "TDM", "direct": "straight to LDS"}
_CLUSTERS = {1: "one cluster", 2: "two clusters", 4: "four clusters"}


def report(schedule: KernelSchedule, context: Context) -> None:
    transfers = [transfer for loop in schedule.loops for transfer in loop.transfers]
    transfers += schedule.producer.transfers if schedule.producer else []
    channels = {load.op: transfer.channel for transfer in transfers for load in transfer.loads}
    channels |= {dot: each.channel for each in schedule.accumulations for dot in each.dots}
    scheduled = [loop for loop in schedule.loops if loop.loads or loop.produced]
    for number, loop in enumerate(scheduled):
        context.schedule += _rows(number, loop, schedule, channels)
        _remark_on_loop(loop, channels, context)
    if schedule.producer:
        first = next(loop for loop in scheduled if loop.produced)
        message = f"{_who_starts(schedule.producer)} the loads of {_listed(first.produced, channels)}."
        _applied(context, "producer", first.loop.op, message)
        for load in schedule.producer.residuals:
            _applied(context, "producer", load, "The producer starts this load early, into a buffer of its own.")
        if schedule.persistence:
            _applied(context, "persistent", first.loop.op, _sharing_of(schedule.persistence))
        if schedule.persistence and schedule.persistence.routing and (table := schedule.persistence.routing.entry.op):
            message = "Programs are reordered, so that those that load the same number here share their weights in L2."
            _applied(context, "regroup", table, message)
    for each in schedule.accumulations:
        buffers = "two buffers" if each.channel.depth > 1 else "one buffer"
        for dot in each.dots:
            _applied(
                context, "overlap", dot, f"An MMA warp starts this dot. Its result has {buffers} in tensor memory."
            )
    for dot in schedule.requested_dots:
        _applied(context, "producer", dot, "An MMA warp starts this dot, once the consumers have its buffers ready.")


def _applied(context: Context, name: str, op: Op, message: str) -> None:
    context.applied.add(name)
    context.remark("applied", op.location, message, pass_name=name)


def _who_starts(producer: Producer) -> str:
    if producer.pointer_warps:
        return "Two producer warps start" if producer.pointer_warps == 1 else "Three producer warps start"
    return "A producer warp starts" if producer.warps == 1 else "A producer warp group starts"


def _listed(loads: Sequence[Load], channels: dict[Op, Channel]) -> str:
    def described(load: Load) -> str:
        name = load.op.result.name or f"line {load.op.location.line}'s {'tile' if load.op.result.shape else 'value'}"
        if not load.copy.is_async:
            return f"{name} (through registers)"
        return f"{name} ({_UNITS.get(load.copy.unit, load.copy.unit)}, {channels[load.op].slots} buffers)"

    *others, last = map(described, loads)
    return f"{', '.join(others)} and {last}" if others else last


def _remark_on_loop(loop: LoopSchedule, channels: dict[Op, Channel], context: Context) -> None:
    op = loop.loop.op
    if loop.loads:
        _applied(context, "pipeline", op, f"This loop prefetches {_listed(loop.loads, channels)}.")
    if loop.has_hoisted_dots:
        _applied(context, "overlap", op, "Dots that do not depend on each other start together, ahead of other work.")
    if loop.has_late_reductions:
        _applied(context, "overlap", op, "Reductions that no dot needs run while the last dot does.")
    for step in loop.steps:
        if step.op and step.op.definition.is_dot and step.stage > 0 and not loop.has_alternating_dots:
            message = (
                "This dot is delayed by one iteration, so that it runs while the next one's operands are computed."
            )
            _applied(context, "overlap", step.op, message)
    if loop.has(Action.TAKE_TURN):
        _applied(context, "pingpong", op, "The warp groups take turns on the tensor cores.")
    if loop.slices:
        how = "the dot runs at raised priority" if loop.slices == 1 else "two groups of four waves take turns"
        _applied(context, "pingpong", op, f"Pingpong in {_CLUSTERS[loop.slices]}: {how}.")


def _rows(number: int, loop: LoopSchedule, schedule: KernelSchedule, channels: dict[Op, Channel]) -> list[ScheduleRow]:
    loads = {load.op: load for load in loop.loads + loop.produced}
    earliest = min(step.stage for step in loop.steps)
    rows = []
    for step in loop.steps:
        if step.op is None or any(_is_slot(step.op, load) for load in loads.values()):
            continue
        load, channel = loads.get(step.op), channels.get(step.op)
        role = Role.MMA if step.op in schedule.requested_dots else step.role
        is_write = step.action is Action.WRITE
        rows.append(
            ScheduleRow(
                loop=number,
                line=step.op.location.line,
                op="ttg.local_store" if is_write else "tt.dot" if step.op.definition.is_dot else step.op.name,
                stage=step.stage - earliest,
                role=role.value if schedule.producer else "all",
                unit="shared" if is_write else load.copy.unit if load else _unit_of(step),
                name=next((value.name for value in step.op.results if value.name), ""),
                buffers=channel.slots if channel else 0,
                loop_line=loop.loop.op.location.line,
            )
        )
    return rows


def _is_slot(op: Op, load: Load) -> bool:
    """An operand's buffer becomes a slot of its load's channel, and is no op of its own."""
    return op.name == "ttg.local_alloc" and op["src"] is load.op.result and op.result.type == load.buffer


def _unit_of(step: Step) -> str:
    assert step.op is not None
    definition = step.op.definition
    if definition.is_dot:
        return "alu" if isinstance(step.op.attrs.get("layout"), Blocked) else "mma"
    if step.op.name.startswith("tt.descriptor"):
        return "tma"
    if definition.effects & (Effect.READ | Effect.WRITE):
        return "registers"
    return "shared" if Effect.SHARED in definition.effects else "alu"


def _sharing_of(persistence: Persistence) -> str:
    message = "Each block runs many programs, and prefetches across them."
    if not persistence.sorted_axes:
        return message
    points = " * ".join(f"grid[{axis}]" for axis in persistence.sorted_axes)
    return f"{message} The longest start first. That holds if {points} is at most {MOST_SORTED}."
