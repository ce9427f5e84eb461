"""Which accesses to global memory need no order with the rest of their kernel, and so can be left to another engine."""

from __future__ import annotations

from tilekit._analysis.affine import Polynomials
from tilekit._analysis.alias import Aliases
from tilekit._analysis.resources import ATOMICS
from tilekit._ir import Effect, Function, Op, users
from tilekit._ir.loops import changes_in, loop_around
from tilekit._ir.tile_ops import is_outside_signal, is_volatile
from tilekit._reasons import Declined, Reason
from tilekit._targets import Options


class NeedsOrder(Reason):
    SYNCHRONIZES = (
        "the kernel may be synchronizing with other programs, on line {line}",
        "Move the atomic, the volatile access or the impure assembly to a kernel of its own.",
    )
    SAME_BLOCK = "each iteration of the loop writes the same block", "Store it once, after the loop."
    BARRIER = "a barrier in the loop orders its stores, and could not order asynchronous ones", ""
    MAY_ALIAS = (
        "line {line} may touch the same memory",
        "Read and write through different arguments, which do not overlap.",
    )


class Ordering:
    def __init__(self, function: Function, options: Options) -> None:
        self._aliases, self._polynomials = Aliases(function, options), Polynomials()
        self._accesses = [op for op in function.body.walk() if op.definition.effects & (Effect.READ | Effect.WRITE)]
        used_by = users(function.body)
        signals = [op for op in self._accesses if op.name in ATOMICS or is_volatile(op)]
        # After a signal that it reads, a program may see others' writes. Any signal may publish its own.
        reading = [op for op in signals if any(used_by[result] for result in op.results)]
        outside = list(filter(is_outside_signal, function.body.walk()))
        self._acquire, self._release = next(iter(reading + outside), None), next(iter(signals + outside), None)

    def obstacle(self, op: Op) -> Declined | None:
        writes = Effect.WRITE in op.definition.effects
        if signal := self._release if writes else self._acquire:
            return Declined(NeedsOrder.SYNCHRONIZES, line=signal.location.line)
        loop = loop_around(op)
        if writes and loop:
            if not any(changes_in(loop, value) for value in op.operands if value is not op["value"]):
                return Declined(NeedsOrder.SAME_BLOCK)
            if any(inner.definition.is_barrier for inner in loop.walk()):
                return Declined(NeedsOrder.BARRIER)
        for other in self._accesses:
            clashes = other is not op and (writes or Effect.WRITE in other.definition.effects)
            if clashes and self._aliases.overlap(op, other) and not self._are_disjoint(op, other):
                return Declined(NeedsOrder.MAY_ALIAS, line=other.location.line)
        return None

    def _are_disjoint(self, a: Op, b: Op) -> bool:
        if not (a.name == b.name == "tt.descriptor_store" and a["desc"] is b["desc"]):
            return False
        for first, second, extent in zip(
            map(self._polynomials, a.rest), map(self._polynomials, b.rest), a["desc"].shape
        ):
            distance = None if first is None or second is None else (first - second).constant
            if distance is not None and abs(distance) >= extent:
                return True
        return False
