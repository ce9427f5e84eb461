"""How far ahead of its place in a block a load may start."""

from __future__ import annotations

from collections.abc import Sequence

from tilekit._analysis.alias import Aliases
from tilekit._analysis.ordering import may_signal
from tilekit._analysis.slices import backward_slice
from tilekit._ir import Effect, Op, effects_of
from tilekit._ir.loops import LOOPS

COMMIT_GROUP = "ttg.async_commit_group"
_NEVER_PASSED = (COMMIT_GROUP, *LOOPS)  # copies keep their order


def may_explain_faults(op: Op) -> bool:
    """An assertion or a print may be there to explain why the load after it faults."""
    return any(inner.name in ("tt.assert", "tt.print") for inner in op.walk())


def is_ordered_with(load: Op, op: Op, aliases: Aliases) -> bool:
    """Whether the op may write what the load reads, or wait for another thread that does."""
    return any(
        inner.name == "ttg.barrier"
        or may_signal(inner)
        or effects_of(inner) is Effect.UNKNOWN
        or (Effect.WRITE in inner.definition.effects and aliases.overlap(load, inner))
        for inner in op.walk()
    )


def is_in_pipelined_loop(op: Op) -> bool:
    """The order of such a loop is its schedule, and its waits count its copies."""
    loops = (outer for outer in op.ancestors() if outer.name in LOOPS)
    return any(inner.name == COMMIT_GROUP for loop in loops for inner in loop.walk())


class LoadMotion:
    """The orders that a load's block may take, if the load starts earlier and takes along the ops of its operands."""

    def __init__(self, load: Op, aliases: Aliases) -> None:
        ops, place = load.block.ops, load.block.ops.index(load)
        self.before, self.after = ops[:place], ops[place + 1 :]
        self.needed = {value.op for value in backward_slice(load.operands, load.block) if value.op}
        self.earliest = place
        while self.earliest and self._may_pass(load, ops[self.earliest - 1], aliases):
            self.earliest -= 1

    def _may_pass(self, load: Op, op: Op, aliases: Aliases) -> bool:
        if op in self.needed and effects_of(op) is not Effect.NONE:
            return False
        if may_explain_faults(op) or any(inner.name in _NEVER_PASSED for inner in op.walk()):
            return False
        return not is_ordered_with(load, op, aliases)

    def starting_at(self, place: int, loading: Sequence[Op]) -> list[Op]:
        """The block's ops, with `loading` instead of the load."""
        taken_along = [op for op in self.before[place:] if op in self.needed]
        passed = [op for op in self.before[place:] if op not in self.needed]
        return [*self.before[:place], *taken_along, *loading, *passed, *self.after]
