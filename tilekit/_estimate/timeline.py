"""The time of a warp that has its scheduler to itself: what it issues, and what it waits for.

Each loop is followed for two iterations. The first shows what its start costs, and the second stands for all the
others, with the loads and dots that the first left in flight.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from tilekit._analysis.pipes import Cause
from tilekit._analysis.slices import viewed_buffer
from tilekit._estimate.op_times import OpTime
from tilekit._estimate.work import DotWaits, Work
from tilekit._ir import Block, Effect, Op, Value
from tilekit._ir.definition import MbarrierAction
from tilekit._ir.loops import LOOPS, loop_around


class Ready(NamedTuple):
    """When a value can be used, and the last load or asynchronous dot that it had to wait for."""

    time: float = 0.0
    source_time: float = 0.0
    source: Op | None = None


# The loop that a warp was in, the op that took the time, and what for.
Charge = tuple[Op | None, Op, Cause]


class Timeline:
    def __init__(
        self, times: Mapping[Op, OpTime], counts: Mapping[Block, float], work: Work, is_producer: bool = False
    ) -> None:
        self._times, self._counts, self._work, self._is_producer = times, counts, work, is_producer
        self.cycles = defaultdict[Charge, float](float)  # in a whole block
        self.other_roles: list[Timeline] = []
        self._now = 0.0
        self._loop: Op | None = None
        self._ready: dict[Value, Ready] = {}
        self._fence = 0.0  # no load can be moved to before this
        self._unissued: tuple[Ready, Op] | None = None  # the last of the instructions that wait for their operands
        self._dots: list[Ready] = []  # in flight, in order
        self._first_copy: Ready | None = None  # of those that nothing has waited for
        self._single_copy: Ready | None = None  # the last copy into a buffer that has no second slot

    def run(self, block: Block, weight: float) -> None:
        """`weight` is how many executions this one stands for."""
        for op in block.ops[:-1]:
            if op.name in LOOPS:
                self._run_loop(op, weight)
            elif op.name == "scf.if":
                self._run_branches(op, weight)
            elif op.name == "ttg.warp_specialize":
                self._run_roles(op, weight)
            else:
                self._run_op(op, weight)

    def finish(self, weight: float = 1.0) -> None:
        if self._unissued:
            self._wait(*self._unissued, weight)

    def _inputs(self, op: Op) -> Ready:
        ready = [self._ready[value] for value in op.operands if value in self._ready]
        return max(ready, key=lambda each: each.time, default=Ready())

    def _spend(self, op: Op, cause: Cause, cycles: float, weight: float) -> None:
        if cycles > 0:
            self._now += cycles
            self.cycles[self._loop, op, cause] += weight * cycles

    def _wait(self, ready: Ready, op: Op, weight: float) -> None:
        if ready.source:
            cause = Cause.MMA if ready.source.definition.multiplies else Cause.MEMORY_LATENCY
            self._spend(ready.source, cause, ready.source_time - self._now, weight)
        self._spend(op, Cause.DEPENDENCY, ready.time - self._now, weight)

    def _run_op(self, op: Op, weight: float) -> None:
        time, inputs, definition = self._times.get(op), self._inputs(op), op.definition
        if time is None:
            self._ready.update(dict.fromkeys(op.results, inputs))
            return
        if time.barrier:
            self.finish(weight)
        is_load = op.name in ("tt.load", "ttg.local_load", "ttg.local_gather")
        if time.barrier or (definition.effects and not is_load):
            self._wait(inputs, op, weight)
            result = self._run_in_order(op, time, weight)
        else:
            # The assembler moves it up as far as its operands allow, or down to make room for other work.
            start = max(inputs.time, self._fence)
            result = inputs._replace(time=start + max(time.busy, time.latency))
            if not self._unissued or start + time.busy > self._unissued[0].time:
                self._unissued = inputs._replace(time=start + time.busy), op
            self._spend(op, time.cause, time.busy, weight)
            if time.delay and not self._added_stages(op):
                result = Ready(result.time + time.delay, result.time + time.delay, op)
        self._ready.update(dict.fromkeys(op.results, result))

    def _run_in_order(self, op: Op, time: OpTime, weight: float) -> Ready:
        definition = op.definition
        self._spend(op, time.cause, time.busy, weight)
        if time.barrier:
            self._spend(op, Cause.BARRIER, time.barrier + max(time.latency - time.busy, 0), weight)
        if time.barrier or Effect.SYNC in definition.effects or (definition.effects & Effect.WRITE):
            self._fence = self._now
        arrival = Ready(self._now + time.delay, self._now + time.delay, op)
        if definition.multiplies:
            begins = max(self._now - time.busy, self._dots[-1].time if self._dots else 0.0)
            self._dots.append(Ready(begins + time.tensor, begins + time.tensor + time.delay, op))
            if self._work.dot_waits is DotWaits.AFTER_EACH:
                self._wait(self._dots[-1], op, weight)
        elif is_async_load(op):
            self._first_copy = self._first_copy or arrival
            if slots_of(op) + self._added_stages(op) == 1:
                self._single_copy = arrival
        elif definition.pending_attr and definition.forwards_operands:
            pending = op.attrs[definition.pending_attr]
            if len(self._dots) > pending and not self._is_overlapped(self._dots[-1 - pending].source):
                self._wait(self._dots[-1 - pending], op, weight)
        elif definition.pending_attr or definition.mbarrier is MbarrierAction.WAIT:
            for copy in filter(None, (self._first_copy if self._loop is None else None, self._single_copy)):
                self._wait(copy, op, weight)
            self._single_copy = None
            self._first_copy = self._first_copy if self._loop else None
        elif time.delay and not self._added_stages(op):  # an atomic's old value
            return arrival
        return Ready()

    def _is_overlapped(self, dot: Op | None) -> bool:
        if self._loop is None or self._work.dot_waits is not DotWaits.NOT_FOR_LAST:
            return self._loop is not None and self._work.dot_waits is DotWaits.NOT_IN_LOOPS
        return [dot] == [op for op in self._loop.walk() if op.definition.multiplies][-1:]

    def _run_branches(self, branch: Op, weight: float) -> None:
        self._wait(self._inputs(branch), branch, weight)
        self._issue(branch, weight)
        began, ends = self._now, 0.0
        for region in filter(self._counts.__contains__, branch.regions):
            chance, self._now = self._counts[region] / self._counts[branch.block], began
            self.run(region, weight * chance)
            ends += chance * self._now
            self._pass(region.terminator.operands, branch.results)
        self._now = max(ends, began)
        self._fence = min(self._fence, self._now)

    def _issue(self, op: Op, weight: float) -> None:
        if time := self._times.get(op):
            self._spend(op, time.cause, max(time.busy, time.latency), weight)

    def _pass(self, sources: list[Value], targets: list[Value]) -> None:
        self._ready.update({target: self._ready.get(source, Ready()) for source, target in zip(sources, targets)})

    def _run_loop(self, loop: Op, weight: float) -> None:
        body, is_for = loop.regions[0], loop.name == "scf.for"
        for bound in loop.operands[: 3 * is_for]:
            self._wait(self._ready.get(bound, Ready()), loop, weight)
        if body not in self._counts:
            return
        if self._first_copy:
            self._wait(self._first_copy, loop, weight)
        if ahead := [op for op in body.ops if self._added_stages(op) and not is_async_load(op)]:
            self._spend(ahead[0], Cause.MEMORY_LATENCY, self._times[ahead[0]].delay, weight)  # for its first tiles
        trips, outer = self._counts[body] / self._counts[loop.block], self._loop
        values = loop.rest if is_for else loop.operands
        self._loop = loop
        for iterations in filter(None, (min(trips, 1), max(trips - 1, 0))):
            began = self._fence = self._now
            self._pass(values, body.arguments[is_for:])
            for region in loop.regions:
                self.run(region, weight * iterations)
                values = region.terminator.operands
            self._issue(loop, weight * iterations)
            self.finish(weight * iterations)
            self._await_rings(loop.regions[-1], began, weight * iterations * min(trips / 8, 1))
        self._loop, self._first_copy, self._fence = outer, None, self._now
        self._pass(values, loop.results)

    def _await_rings(self, body: Block, began: float, weight: float) -> None:
        """While one slot of a ring is in use, the others are in flight. That bounds how fast iterations can follow."""
        carried = set(map(load_of, body.terminator.operands))  # their registers are a second slot
        for op in filter(self._times.__contains__, body.walk()):
            slots = (slots_of(op) if is_async_load(op) else 1) + (self._added_stages(op) or op in carried)
            if slots > 1 and loop_around(op) is body.parent:
                period = self._times[op].delay / (slots - self._share_in_use(op))
                self._spend(op, Cause.MEMORY_LATENCY, began + period - self._now, weight)

    def _added_stages(self, op: Op) -> float:
        transfer = self._work.transfers.get(op)
        return transfer.added_stages if transfer else 0

    def _share_in_use(self, copy: Op) -> float:
        """Of an iteration. A producer gets a slot back once its dot is done, and a loop may have several dots."""
        transfer = self._work.transfers.get(copy)
        as_written = loop_around(transfer.access.op) if transfer and self._is_producer else None
        return 1 / max(sum(op.definition.multiplies for op in as_written.walk()), 1) if as_written else 1

    def _run_roles(self, roles: Op, weight: float) -> None:
        for region in roles.regions[1:]:
            other = Timeline(self._times, self._counts, self._work, is_producer=True)
            other.run(region, weight)
            self.other_roles.append(other)
            # Each block waits for its first tile. The other role's own timeline says whether it keeps up after that.
            if first := next((op for op in region.walk() if is_async_load(op) and op in self._times), None):
                self._spend(first, Cause.MEMORY_LATENCY, self._times[first].delay, weight)
        self.run(roles.regions[0], weight)


def is_async_load(op: Op) -> bool:
    return bool(op.definition.awaited_by) and Effect.READ in op.definition.effects


def load_of(value: Value) -> Op | None:
    """The load that gives it. A prefetch stands in a branch, which the last iterations skip."""
    if branch := value.made_by("scf.if"):
        value = branch.regions[0].terminator.operands[branch.results.index(value)]
    return value.made_by("tt.load")


def slots_of(copy: Op) -> int:
    """The tiles that the buffer of an asynchronous copy can hold."""
    tile, ring = copy["buffer"], viewed_buffer(copy["buffer"])
    return ring.shape[0] if len(ring.shape) > len(tile.shape) else 1
