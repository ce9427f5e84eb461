"""Meets `max_num_imprecise_acc`. Tensor cores add fp8 terms with fewer bits than float32 has, and fp16 ones in full."""

from __future__ import annotations

from tilekit._backends.registry import backend_of
from tilekit._context import Context
from tilekit._ir import Builder, Function
from tilekit._ir.rewriter import replace_op
from tilekit._ir.tile_ops import imprecise_terms
from tilekit._ir.types import F16, F32, with_element


def bound_accumulation(function: Function, context: Context) -> None:
    for dot in [op for op in function.body.walk() if op.name == "tt.dot"]:
        bound = imprecise_terms(dot)
        has_layouts = getattr(dot["a"].type, "encoding", None) is not None  # in loaded TTGIR, and made for fp8
        if bound is None or has_layouts:
            continue
        depth, builder = dot["a"].true_shape[-1], Builder.before(dot)
        if depth > bound and backend_of(context.target).mma_selector(context).adds_in_runs(dot, bound):
            continue
        del dot.attrs["maxNumImpreciseAcc"]
        if depth <= bound and dot.result.element is F32:
            zeros = builder.constant(0, dot.result.type)
            product = builder.value("tt.dot", [dot["a"], dot["b"], zeros, *dot.rest], zeros.type, **dot.attrs)
            replace_op(dot, [product if dot["c"].is_zero else builder.arith("addf", dot["c"], product)])
            continue
        dot.operands[:2] = [builder.value("tt.fp_to_fp", [x], with_element(x.type, F16)) for x in dot.operands[:2]]
        context.remark(
            "cost",
            dot.location,
            f"To meet max_num_imprecise_acc={bound}, this dot multiplies in fp16, which adds every term in float32.",
            "For the speed of fp8, make it as large as the tiles' K. Each dot is then added in float32.",
        )
