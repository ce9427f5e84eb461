"""The consumers' loop over tiles, round an inner loop whose dots stay in flight and so leave the threads idle."""

from __future__ import annotations

from typing import NamedTuple

from tilekit._context import Context
from tilekit._ir import Block, Function, Op, Value
from tilekit._ir.loops import LOOPS, ForOp, loop_around, loops_in


class TileLoop(NamedTuple):
    tiles: ForOp
    guard: Op  # the branch that skips the inner loop if it has no iterations. It may be in other branches
    inner: ForOp

    @property
    def epilogue(self) -> list[Op]:
        """The ops that follow the inner loop's branch in its block."""
        ops = self.guard.block.ops
        return ops[ops.index(self.guard) + 1 :]

    def pass_out(self, block: Block, value: Value, otherwise: Value) -> Value:
        """A value of a block in those branches, as the end of the loop's body sees it."""
        while (branch := block.parent) and branch is not self.tiles.op:
            for region in branch.regions:
                region.terminator.operands.append(value if region is block else otherwise)
            value, block = branch.add_result(value.type), branch.block
        return value


def find_tile_loop(function: Function, context: Context) -> TileLoop | None:
    """Only in a kernel with a producer, which has the next tile's operands ready before the consumers are."""
    has_producer = any(op.name == "ttg.warp_specialize" for op in function.body.ops)
    if not has_producer or function.attrs.get("tk.explicit") or not context.allows("overlap"):
        return None
    for inner in (loop for loop in loops_in(function.body) if loop.op.attrs.get("tk.not_empty")):
        tiles, guard = loop_around(inner.op), inner.op.block.parent
        if tiles and tiles.name == "scf.for" and guard and guard.name == "scf.if":
            loops = [op for op in tiles.regions[0].walk() if op.name in LOOPS]
            return TileLoop(ForOp(tiles), guard, inner) if loops == [inner.op] else None
    return None
