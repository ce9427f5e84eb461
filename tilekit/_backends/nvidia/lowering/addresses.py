"""The addresses of a thread that makes one access to each array, as in a small elementwise kernel."""

from __future__ import annotations

from collections.abc import Sequence

from tilekit._backends.nvidia.lowering.primitives import ptx
from tilekit._codegen.arithmetic import each_register
from tilekit._codegen.emitter import Reg
from tilekit._codegen.state import Lowering, Tile, rule, shared_rule
from tilekit._ir import Op
from tilekit._ir.loops import loop_around
from tilekit._ir.types import I32, PointerType

_VECTOR_BYTES = 16


@rule("tt.addptr", "nvidia")
def _addptr(state: Lowering, op: Op) -> Sequence[Tile] | None:
    """Given LLVM's multiplication and addition, ptxas fetches the base through a cache that is cold at the launch."""
    if not _is_one_access_to_argument(state, op):
        return shared_rule(op)(state, op)
    assert isinstance(op.result.element, PointerType)
    size = op.result.element.pointee.bytes

    def advance(base: Reg, offset: Reg) -> Reg:
        return ptx(state.emit, "mad.wide.s32 #, %, %, %;", offset, size, base, results=["i64"], pure=True)[0]

    return each_register(state, op, advance)


def _is_one_access_to_argument(state: Lowering, op: Op) -> bool:
    pointers, offsets = op.operands
    splat, known = pointers.made_by("tt.splat"), state.info[op.result]
    if not splat or splat["src"] not in state.function.body.arguments or offsets.element is not I32 or loop_around(op):
        return False
    is_one_vector = len(state[offsets]) <= min(max(known.contiguity), _VECTOR_BYTES // known.unit)
    return is_one_vector and all(user.name in ("tt.load", "tt.store") for user in state.users[op.result])
