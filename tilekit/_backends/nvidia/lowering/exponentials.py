"""Shorter code for the exponentials of softmax and sigmoid, and for sigmoid's division.

The hardware's exponential and reciprocal know no subnormals. So ptxas wraps each in instructions that test and scale.
Often the code round an op shows that fewer will do.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tilekit._backends.nvidia.lowering.primitives import ptx
from tilekit._codegen.arithmetic import each_register
from tilekit._codegen.emitter import Reg
from tilekit._codegen.state import Lowering, Tile, rule, shared_rule
from tilekit._ir import Block, Op, Value
from tilekit._ir.combining import commutative_op
from tilekit._ir.types import F32

_LOG2E = math.log2(math.e)
_ABSORBS_SUBNORMALS = 2.0**-100
_KEEPS_RELATIVE_ERROR = (
    "arith.mulf", "arith.divf", "arith.negf", "arith.select", "tt.trans", "tt.reshape", "ttg.convert_layout",
)  # fmt: skip
_NARROWINGS = ("arith.truncf", "tt.fp_to_fp")
_LIBRARY_EXPONENTIALS = ("__nv_expf", "__nv_fast_expf", "__nv_exp2f")


@rule("math.exp", "nvidia")
def _exp(state: Lowering, op: Op) -> Sequence[Tile] | None:
    emit = state.emit

    def without_subnormals(x: Reg, factor: float = 1) -> Reg:
        return state.primitives.math("math.exp2", [emit.binary("fmul", x, factor * _LOG2E)])

    def by_squaring(x: Reg) -> Reg:
        """The root of a subnormal is normal. Squaring doubles the error in the last two bits."""
        root = without_subnormals(x, 0.5)
        return emit.binary("fmul", root, root)

    if op.result.element is F32 and all(map(_absorbs_subnormals, state.users[op.result])):
        return each_register(state, op, without_subnormals)
    may_square = op.result.element is F32 and _is_rounded_to_half_or_less(state, op.result)
    # A kernel without dots mostly waits for memory, and there ptxas takes more registers to keep the roots.
    if may_square and any(other.definition.multiplies for other in state.function.body.walk()):
        return each_register(state, op, by_squaring)
    return shared_rule(op)(state, op)


def _absorbs_subnormals(user: Op) -> bool:
    is_large = (abs(operand.constant or 0) >= _ABSORBS_SUBNORMALS for operand in user.operands)
    return user.name in ("arith.addf", "arith.subf") and any(is_large)


def _is_rounded_to_half_or_less(state: Lowering, value: Value) -> bool:
    """It may also be summed, as softmax's weights are. A sum's own rounding is larger than the added error."""
    uses = [op for op in _final_uses(state, value) if op.name != "tt.reduce" or commutative_op(op) != "arith.addf"]
    return bool(uses) and all(op.name in _NARROWINGS and op.result.element.bits <= 16 for op in uses)


def _final_uses(state: Lowering, value: Value) -> Iterator[Op]:
    found, pending = set[Op](), [value]
    while pending:
        for user in set(state.users[pending.pop()]) - found:
            found.add(user)
            if user.name in _KEEPS_RELATIVE_ERROR:
                pending.append(user.result)
            else:
                yield user


@rule("arith.divf", "nvidia")
def _divide(state: Lowering, op: Op) -> Sequence[Tile] | None:
    """A divisor of at least 1 is never subnormal, and neither is the reciprocal of a quarter of it."""
    if op.result.element is not F32 or not (terms := _at_least_one(op["rhs"], op.block)):
        return shared_rule(op)(state, op)
    emit, (constant, varying) = state.emit, terms

    def quotient(dividend: Reg, term: Reg) -> Reg:
        quarter = emit.intrinsic("fma", [term, emit.constant(0.25, "f32"), emit.constant(constant / 4, "f32")], "f32")
        (reciprocal,) = ptx(emit, "rcp.approx.ftz.f32 #, %;", quarter, results=["f32"], pure=True)
        return emit.binary("fmul", emit.binary("fmul", dividend, 0.25), reciprocal)

    return each_register(state, op, quotient, [op["lhs"], varying])


def _at_least_one(value: Value, block: Block) -> tuple[float, Value] | None:
    """Its terms, if the block makes it as the sum of a constant of 1 or more and something that is never negative."""
    addition = value.made_by("arith.addf")
    if addition is None or addition.block is not block:
        return None
    for first, second in (addition.operands, addition.operands[::-1]):
        if first.constant is not None and first.constant >= 1 and _is_never_negative(second):
            return first.constant, second
    return None


def _is_never_negative(value: Value) -> bool:
    if product := value.made_by("arith.mulf"):
        return product["lhs"] is product["rhs"]
    if call := value.made_by("tt.extern_elementwise"):
        return call.attrs["symbol"] in _LIBRARY_EXPONENTIALS
    return value.made_by("math.exp", "math.exp2", "math.absf") is not None
