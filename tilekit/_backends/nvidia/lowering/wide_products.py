"""Takes both words of a 32-bit product from one instruction. Philox, and so `tl.rand`, is mostly such products."""

from __future__ import annotations

from collections.abc import Sequence

from tilekit._backends.nvidia.lowering.primitives import ptx
from tilekit._codegen.arithmetic import each_register
from tilekit._codegen.emitter import Reg
from tilekit._codegen.state import Lowering, Tile, rule, shared_rule
from tilekit._ir import Op

_WORDS = ("arith.muli", "tt.mulhiui")  # the ops that give the low one and the high one


@rule(" ".join(_WORDS), "nvidia")
def _word_of_product(state: Lowering, op: Op) -> Sequence[Tile] | None:
    factors = set(op.operands)
    beside = {user.name for user in state.users[op["lhs"]] if user.block is op.block and set(user.operands) == factors}
    if op.result.element.bits != 32 or not beside.issuperset(_WORDS):
        return shared_rule(op)(state, op)

    def word(*regs: Reg) -> Reg:
        in_order = sorted(regs, key=str)  # so that the two ops spell, and share, the same instruction
        (product,) = ptx(state.emit, "mul.wide.u32 #, %, %;", *in_order, results=["i64"], pure=True)
        return state.emit.unpack(product, "i32")[_WORDS.index(op.name)]

    return each_register(state, op, word)
