"""Compares 64-bit indices in 32 bits, where they are a scalar plus `tl.arange`.

Kernels widen `tl.program_id` so that their addresses cannot overflow, and their masks become 64 bits wide with it.
That doubles each comparison's instructions, and hides from LLVM that `rows[:, None] > rows[None, :]` never changes.
"""

from __future__ import annotations

from typing import NamedTuple

from tilekit._analysis import InfoMap, axis_info
from tilekit._context import Context
from tilekit._ir import Builder, Function, Op, Value
from tilekit._ir.rewriter import replace_op
from tilekit._ir.tile_ops import RESHAPES
from tilekit._ir.types import I32, I64, with_element
from tilekit._passes.simplify.dce import dce
from tilekit._passes.simplify.fold_rules import is_uniform, scalar_of
from tilekit._passes.simplify.licm import licm

_SAFE_START = 1 << 62  # no range that starts nearer to zero wraps round


class _Indices(NamedTuple):
    start: Value
    arange: Op
    reshapes: list[Op]  # that give the sum the shape in which it is compared


def narrow_comparisons(function: Function, context: Context) -> None:
    comparisons = [op for op in function.body.walk() if op.name == "arith.cmpi" and op["lhs"].element is I64]
    comparisons = [op for op in comparisons if op.result.shape and op.attrs["predicate"].startswith("s")]
    if not comparisons or function.attrs.get("tk.explicit"):
        return
    info = axis_info(function)
    for op in comparisons:
        lhs, rhs = (_indices_of(operand, info) for operand in op.operands)
        builder, predicate = Builder.before(op), op.attrs["predicate"]
        if lhs and rhs and lhs.start is rhs.start:
            replace_op(op, [builder.compare(predicate, _offsets(builder, lhs), _offsets(builder, rhs))])
        elif lhs and is_uniform(op["rhs"]) and predicate in ("slt", "sge"):
            offsets, bound = _offsets(builder, lhs), _bound_on_offsets(builder, lhs, scalar_of(op["rhs"], builder))
            replace_op(op, [builder.compare(predicate, offsets, builder.splat(bound, offsets.type))])
    if any(op not in op.block.ops for op in comparisons):
        licm(function)
        dce(function)


def _indices_of(tile: Value, info: InfoMap) -> _Indices | None:
    reshapes: list[Op] = []
    while reshape := tile.made_by(*RESHAPES):
        reshapes.insert(0, reshape)
        tile = reshape["src"]
    addition = tile.made_by("arith.addi")
    if addition is None:
        return None
    offsets, start = sorted(addition.operands, key=is_uniform)
    splat, widening = start.made_by("tt.splat"), offsets.made_by("arith.extsi")
    arange = widening["src"].made_by("tt.make_range") if widening else None
    if splat is None or arange is None or max(-info[start].low, info[start].high) >= _SAFE_START:
        return None
    return _Indices(splat["src"], arange, reshapes)


def _offsets(builder: Builder, indices: _Indices) -> Value:
    offsets = indices.arange.result
    for reshape in indices.reshapes:
        offsets = builder.value(reshape.name, [offsets], with_element(reshape.result.type, I32), **reshape.attrs)
    return offsets


def _bound_on_offsets(builder: Builder, indices: _Indices, bound: Value) -> Value:
    """A bound outside the range has the same effect as one at its nearer end, which fits in 32 bits."""
    first, end = (builder.arith("addi", indices.start, indices.arange.attrs[name]) for name in ("start", "end"))
    within = builder.arith("minsi", builder.arith("maxsi", bound, first), end)
    return builder.value("arith.trunci", [builder.arith("subi", within, indices.start)], I32)
