"""Which accesses to global memory need no order with the rest of their kernel, and so can be left to another engine."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from tilekit._analysis.affine import Polynomials
from tilekit._analysis.alias import Aliases
from tilekit._analysis.resources import ATOMICS
from tilekit._ir import Effect, Function, Op, Value, users
from tilekit._ir.loops import changes_in, loop_around
from tilekit._ir.tile_ops import ACCUMULATES, is_outside_signal, is_volatile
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


def may_signal(op: Op) -> bool:
    """Whether it is an access by which programs could synchronize."""
    return (op.name in ATOMICS and ACCUMULATES not in op.attrs) or is_volatile(op)


def _always_needed(value: Value) -> set[Value]:
    """What the value is made from in its block, other than through a loop or a branch."""
    needed = {value}
    for op in reversed(value.block.ops):
        if not op.regions and not needed.isdisjoint(op.results):
            needed.update(op.operands)
    return needed


class Ordering:
    def __init__(self, function: Function, options: Options) -> None:
        self._aliases, self._polynomials = Aliases(function, options), Polynomials()
        self._accesses = [op for op in function.body.walk() if op.definition.effects & (Effect.READ | Effect.WRITE)]
        used_by = users(function.body)
        signals = [op for op in self._accesses if may_signal(op)]
        # After a signal that it reads, a program may see others' writes. Any signal may publish its own.
        reading = [op for op in signals if any(used_by[result] for result in op.results)]
        outside = list(filter(is_outside_signal, function.body.walk()))
        self._acquire, self._release = next(iter(reading + outside), None), next(iter(signals + outside), None)

    def obstacle(self, op: Op, as_blocks: Collection[Op] = ()) -> Declined | None:
        """`as_blocks` are accesses through pointers that are about to get descriptors."""
        writes = Effect.WRITE in op.definition.effects
        if signal := self._release if writes else self._acquire:
            return Declined(NeedsOrder.SYNCHRONIZES, line=signal.location.line)
        loop = loop_around(op)
        if writes and loop:
            if not any(changes_in(loop, value) for value in op.operands if value is not op["value"]):
                return Declined(NeedsOrder.SAME_BLOCK)
            if any(inner.definition.is_barrier for inner in loop.walk()):
                return Declined(NeedsOrder.BARRIER)
        other = next(self._clashing(op), None)
        if other is None or self._update_a_block(*((other, op) if writes else (op, other)), as_blocks):
            return None
        return Declined(NeedsOrder.MAY_ALIAS, line=other.location.line)

    def _clashing(self, op: Op) -> Iterator[Op]:
        for other in self._accesses:
            has_write = Effect.WRITE in op.definition.effects | other.definition.effects
            if other is not op and has_write and self._aliases.overlap(op, other) and not self._are_disjoint(op, other):
                yield other

    def _update_a_block(self, load: Op, store: Op, as_blocks: Collection[Op]) -> bool:
        """As in `C += A @ B`. All of the block has arrived before anything that is made from it can leave."""
        if (load.name, store.name) == ("tt.descriptor_load", "tt.descriptor_store"):
            is_same_block = load["desc"] is store["desc"] and load.rest == store.rest
        elif (load.name, store.name) == ("tt.load", "tt.store") and load in as_blocks and store in as_blocks:
            is_same_block = load["ptr"] is store["ptr"] and load.get("mask") is store.get("mask")
        else:
            return False
        if not is_same_block or load.block is not store.block or loop_around(load):
            return False
        are_alone = list(self._clashing(load)) == [store] and list(self._clashing(store)) == [load]
        return are_alone and load.result in _always_needed(store["value"])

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
