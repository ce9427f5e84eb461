"""Skips a `tl.where` in the iterations in which its mask keeps every element.

A causal or windowed mask only matters near its edges, but costs two instructions for each score everywhere. A few
scalar comparisons of the indices' ranges tell whether it matters, so the `tl.where` goes into a branch, if:

1. it is in a loop of dots, on a tile that is large enough to pay for the branch;
2. one of its two values is the same in every element, as -inf is; and
3. its mask is made of comparisons of ranges and scalars, and changes from one iteration to the next.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from tilekit._analysis.affine import Polynomials
from tilekit._analysis.slices import backward_slice
from tilekit._context import Context
from tilekit._ir import Builder, Function, Op, Value
from tilekit._ir.loops import ForOp, loops_in
from tilekit._ir.rewriter import build_if, replace_op
from tilekit._ir.types import I1, I32, I64
from tilekit._passes.simplify.cse import cse
from tilekit._passes.simplify.dce import dce
from tilekit._passes.simplify.fold import fold
from tilekit._passes.simplify.fold_rules import is_uniform, scalar_of
from tilekit._passes.simplify.licm import licm

_LEAST_FOR_A_THREAD = 16  # elements
_FEW_ITERATIONS = 4  # a loop this short is one over the diagonal, which its author has split off already
_SHAPE_OPS = ("tt.broadcast", "tt.expand_dims", "tt.trans")
_OPPOSITES = {"slt": "sge", "sle": "sgt", "sgt": "sle", "sge": "slt"}


class _UnknownRange(Exception):
    pass


def skip_masks(function: Function, context: Context) -> None:
    if not context.allows("masks") or function.attrs.get("tk.explicit"):
        return
    least = _LEAST_FOR_A_THREAD * context.options.num_warps * context.target.warp_size
    loops = [loop for loop in loops_in(function.body) if any(op.name == "tt.dot" for op in loop.body.ops)]
    selects = [op for loop in loops if not _is_short(loop) for op in loop.body.ops if _is_masking(op, least)]
    if not selects:
        return
    for select in selects:
        keeps_when = is_uniform(select["false"])
        try:
            keeps_all = _Ranges(Builder.before(select)).is_everywhere(select["condition"], keeps_when)
        except _UnknownRange:
            continue
        _put_in_branch(select, keeps_all, select["true" if keeps_when else "false"])
        context.applied.add("masks")
        context.remark("applied", select.location, "This mask is skipped in the iterations in which it hides nothing.")
    # The masks outside the branches go first. Otherwise cse would put them in the place of those inside.
    for clean_up in dce, fold, licm, cse, dce:
        clean_up(function)


def _is_short(loop: ForOp) -> bool:
    lower, upper = map(Polynomials(), (loop.lower, loop.upper))
    span = None if lower is None or upper is None else (upper - lower).constant
    return span is not None and span <= _FEW_ITERATIONS * (loop.step.constant or 0)


def _is_masking(op: Op, least: int) -> bool:
    if op.name != "arith.select" or math.prod(op["condition"].shape) < least or not op.result.element.is_float:
        return False
    has_layout = getattr(op.result.type, "encoding", None) is not None
    is_replacing = is_uniform(op["true"]) != is_uniform(op["false"])
    return is_replacing and op["condition"].block is op.block and not has_layout


def _put_in_branch(select: Op, keeps_all: Value, kept: Value) -> None:
    needed = backward_slice([select["condition"]], select.block)
    masking = [op for op in select.block.ops if any(value.shape and value in needed for value in op.results)]

    def masked(inside: Builder) -> list[Value]:
        copies: dict[Value, Value] = {}
        for op in [*masking, select]:
            inside.insert(op.clone(copies))
        return [copies[select.result]]

    replace_op(select, build_if(Builder.before(select), keeps_all, lambda _: [kept], masked).results)


class _Range(NamedTuple):
    """Inclusive bounds, in 64 bits."""

    low: Value
    high: Value


class _Ranges:
    """Emits the scalar arithmetic that bounds the elements of tiles."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def is_everywhere(self, mask: Value, truth: bool) -> Value:
        """A scalar that is true only if every element of the mask has this truth."""
        builder, op = self._builder, mask.op
        if is_uniform(mask):
            return builder.compare("eq", scalar_of(mask, builder), builder.constant(truth, I1))
        if op and op.name in _SHAPE_OPS:
            return self.is_everywhere(op["src"], truth)
        if op and op.name == "arith.xori" and op["rhs"].constant is not None:
            return self.is_everywhere(op["lhs"], truth != bool(op["rhs"].constant))
        if op and op.name in ("arith.andi", "arith.ori"):
            needs_both = truth == (op.name == "arith.andi")
            lhs, rhs = (self.is_everywhere(operand, truth) for operand in op.operands)
            return builder.arith("andi" if needs_both else "ori", lhs, rhs)
        if op and op.name == "arith.cmpi" and (predicate := op.attrs["predicate"]) in _OPPOSITES:
            return self._always(predicate if truth else _OPPOSITES[predicate], *op.operands)
        raise _UnknownRange

    def _always(self, predicate: str, lhs: Value, rhs: Value) -> Value:
        builder, checks = self._builder, list[Value]()
        left, right = self._exact_range(lhs, checks), self._exact_range(rhs, checks)
        closest = (left.high, right.low) if predicate in ("slt", "sle") else (left.low, right.high)
        return functools.reduce(functools.partial(builder.arith, "andi"), checks, builder.compare(predicate, *closest))

    def _exact_range(self, value: Value, checks: list[Value]) -> _Range:
        """A sum that wraps round is outside its range. Adds to `checks` that this one fits in 32 bits, so does not."""
        bounds, most = self._range(value, checks), (1 << 31) - 1
        if not is_uniform(value):
            builder = self._builder
            checks += [builder.compare("sge", bounds.low, -most - 1), builder.compare("sle", bounds.high, most)]
        return bounds

    def _range(self, value: Value, checks: list[Value]) -> _Range:
        """Of the value as it would be if nothing wrapped round."""
        builder, op = self._builder, value.op
        if value.element not in (I32, I64) or (op is None and value.shape):
            raise _UnknownRange
        if is_uniform(value):
            scalar = scalar_of(value, builder)
            wide = scalar if scalar.type is I64 else builder.value("arith.extsi", [scalar], I64)
            return _Range(wide, wide)
        assert op is not None
        if op.name == "tt.make_range":
            return _Range(builder.constant(op.attrs["start"], I64), builder.constant(op.attrs["end"] - 1, I64))
        if op.name in (*_SHAPE_OPS, "tk.hint"):
            return self._range(op["src"], checks)
        if op.name == "arith.extsi":
            return self._exact_range(op["src"], checks)
        if op.name in ("arith.addi", "arith.subi"):
            lhs, rhs = (self._range(operand, checks) for operand in op.operands)
            others = rhs if op.name == "arith.addi" else reversed(rhs)
            return _Range(*map(functools.partial(builder.arith, op.name.removeprefix("arith.")), lhs, others))
        raise _UnknownRange
