"""The ops whose results are the same, bit for bit, on the host and on every GPU."""

from __future__ import annotations

from collections.abc import Sequence

from tilekit._ir import Op
from tilekit._ir.types import ScalarType
from tilekit._numerics.arithmetic import ELEMENTWISE, Values, compare_floats, compare_integers
from tilekit._numerics.casts import CASTS

# The GPU only approximates the other functions of floats.
_EXACT = frozenset(name for name in ELEMENTWISE if name.startswith("arith.")) | {"math.absi", "math.absf"}


def exact_result(op: Op, operands: Sequence[Values]) -> Values | None:
    """None for any other op."""
    element = op.result.element
    if op.name in _EXACT:
        return ELEMENTWISE[op.name](*operands)
    if op.name in CASTS and op.name != "tt.fp_to_fp" and isinstance(element, ScalarType):
        return CASTS[op.name](*operands, element.numpy)
    if op.name in ("arith.cmpi", "arith.cmpf"):
        compare = compare_integers if op.name == "arith.cmpi" else compare_floats
        return compare(op.attrs["predicate"], *operands)
    return None
