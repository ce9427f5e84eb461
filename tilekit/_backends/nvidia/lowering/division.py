"""`//` and `%` by a number that a loop does not change, as when a convolution finds its tap and its channel.

The GPU has no instruction for them. ptxas takes twenty or more, and often finds the reciprocal again on each iteration.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilekit._codegen.arithmetic import each_register
from tilekit._codegen.emitter import Emitter, Reg
from tilekit._codegen.state import Lowering, Tile, rule, shared_rule
from tilekit._ir import Op, Value
from tilekit._ir.loops import LOOPS, changes_in, loop_around
from tilekit._ir.tile_ops import DIVISIONS


class _Divisor(NamedTuple):
    sign: Reg
    magnitude: Reg
    reciprocal: Reg  # of the magnitude, times 2^32. It is at most 1 too small


@rule(" ".join(LOOPS), "nvidia")
def _loop(state: Lowering, op: Op) -> Sequence[Tile] | None:
    """LLVM would leave the reciprocals in the loop. Once they are written here, the emitter reuses them."""
    for inner in op.walk():
        if inner.name in DIVISIONS and loop_around(inner) is op:
            _fixed_divisor(state, inner)
    return shared_rule(op)(state, op)


@rule(" ".join(DIVISIONS), "nvidia")
def _divide(state: Lowering, op: Op) -> Sequence[Tile] | None:
    if (divisor := _fixed_divisor(state, op)) is None:
        return shared_rule(op)(state, op)
    emit = state.emit

    def divide(dividend: Reg) -> Reg:
        sign = _sign(state, op, op["lhs"], dividend)
        magnitude = _with_sign(emit, dividend, sign)
        estimate = state.primitives.math("tt.mulhiui", [magnitude, divisor.reciprocal])  # at most 1 too small
        left_over = emit.binary("sub", magnitude, emit.binary("mul", estimate, divisor.magnitude))
        is_short = emit.compare("uge", left_over, divisor.magnitude)
        if op.name.startswith("arith.rem"):
            remainder = emit.select(is_short, emit.binary("sub", left_over, divisor.magnitude), left_over)
            return _with_sign(emit, remainder, sign)
        quotient = emit.select(is_short, emit.add(estimate, 1), estimate)
        return _with_sign(emit, quotient, emit.binary("xor", sign, divisor.sign))

    return each_register(state, op, divide, [op["lhs"]])


def _fixed_divisor(state: Lowering, op: Op) -> _Divisor | None:
    """Only in an innermost loop: round any other, the reciprocal would hold a register that is seldom used."""
    emit, loop, splat = state.emit, loop_around(op), op["rhs"].made_by("tt.splat")
    divisor = splat["src"] if splat else op["rhs"]
    if divisor.shape or divisor.element.bits != 32 or divisor.constant is not None:
        return None
    if loop is None or changes_in(loop, divisor) or sum(inner.name in LOOPS for inner in loop.walk()) > 1:
        return None
    sign = _sign(state, op, divisor, state.scalar(divisor))
    magnitude = _with_sign(emit, state.scalar(divisor), sign)
    # The kernel may never divide by it, so a divisor of zero must do no harm.
    nonzero = emit.intrinsic("umax", [magnitude, emit.constant(1)], "i32")
    return _Divisor(sign, magnitude, emit.binary("udiv", emit.constant(-1), nonzero))


def _sign(state: Lowering, op: Op, operand: Value, reg: Reg) -> Reg:
    """All ones for a negative number, and otherwise zero."""
    may_be_negative = op.name.endswith("si") and state.info[operand].low < 0
    return state.emit.binary("ashr", reg, 31) if may_be_negative else state.emit.constant(0)


def _with_sign(emit: Emitter, number: Reg, sign: Reg) -> Reg:
    return emit.binary("sub", emit.binary("xor", number, sign), sign)
