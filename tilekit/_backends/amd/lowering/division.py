"""Signed // and % by a power of two, as in `tokens // PAGE`. A negative dividend needs a bias ahead of the shift."""

from __future__ import annotations

from collections.abc import Sequence

from tilekit._analysis.resources import axis_bits
from tilekit._codegen.arithmetic import repeating_bits
from tilekit._codegen.state import Lowering, Tile, rule, shared_rule
from tilekit._ir import Op, Value
from tilekit._layouts import log2


def _bits_that_keep_the_sign(state: Lowering, value: Value) -> int:
    """Of a register's number. A run that counts up from a multiple of its length cannot cross zero."""
    layout, known = state.register_layout(value), state.info[value]
    runs = (axis_bits(layout.shape, axis)[: log2(known.aligned_run(axis))] for axis in range(len(layout.shape)))
    within = [bit for run in runs for bit in run]
    return sum(1 << position for position, basis in enumerate(layout.register) if basis in within)


@rule("arith.divsi arith.remsi", "amd")
def _divide(state: Lowering, op: Op) -> Sequence[Tile] | None:
    """Registers that are known to have one sign share their bias."""
    emit, divisor, bits = state.emit, op["rhs"].constant, op.result.element.bits
    if not isinstance(divisor, int) or divisor < 2 or divisor.bit_count() > 1 or bits < 32 or not op.result.shape:
        return shared_rule(op)(state, op)
    if repeating_bits(state, op.result) or not (same_sign := _bits_that_keep_the_sign(state, op["lhs"])):
        return shared_rule(op)(state, op)
    dividends, results = state[op["lhs"]], []
    for number, dividend in enumerate(dividends):
        sign = emit.binary("ashr", dividends[number & ~same_sign], bits - 1)
        quotient = emit.binary("ashr", emit.add(dividend, emit.binary("and", sign, divisor - 1)), log2(divisor))
        remainder = emit.binary("sub", dividend, emit.binary("mul", quotient, divisor))
        results.append(quotient if op.name == "arith.divsi" else remainder)
    return [results]
