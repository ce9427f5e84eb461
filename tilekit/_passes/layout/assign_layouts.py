"""Gives every tile a layout.

Accesses and dots fix the layouts of their results, and what is computed from those follows them. All else is
free: index arithmetic, broadcasts, small loads. A free value is made anew in each layout that is asked of it, unless
many threads would then repeat costly work. Values are converted where they are defined, and so outside any loop that
merely uses them.
"""

from __future__ import annotations

from tilekit._analysis.resources import is_padding, register_layout_of, shared_conversions_of, warps_of
from tilekit._context import Context
from tilekit._ir import Function, Op
from tilekit._ir.loops import OVER_PROGRAMS, loop_around
from tilekit._layouts import unflatten
from tilekit._layouts.conversion import combinations, plan_shuffle
from tilekit._passes.layout.early_conversions import work_to_move
from tilekit._passes.layout.layout_plan import LayoutPlan, is_tile
from tilekit._passes.layout.layout_rewrite import LayoutRewrite
from tilekit._passes.layout.loads_by_warps import loads_by_warps
from tilekit._passes.layout.repeated_work import RepeatedWork


def assign_layouts(function: Function, context: Context) -> None:
    if not any(is_tile(value) and value.type.encoding for op in function.body.walk() for value in op.results):  # type: ignore[union-attr]
        plan = LayoutPlan(function, context, moved={})
        if moved := work_to_move(function, plan.fixed, plan.operands):
            plan = LayoutPlan(function, context, moved)
        if loads := loads_by_warps(function, plan.fixed, plan.operands):
            for load, layout in loads.items():
                load.attrs["layout"] = layout
            plan = LayoutPlan(function, context, moved)
        LayoutRewrite(plan, RepeatedWork(function, plan.fixed, plan.preferred)).run(function)
    for op in function.body.walk():
        if op.name == "ttg.convert_layout":
            _remark_on_conversion(op, context)


def _remark_on_conversion(op: Op, context: Context) -> None:
    warps, target = warps_of(op, context.options.num_warps), context.target
    source, result = (register_layout_of(value.type, warps, target.warp_size) for value in (op["src"], op.result))
    size = "x".join(map(str, op.result.true_shape))
    name = op["src"].name or (f"A {size} tile" if "x" in size else f"A tile of {size} elements")
    if shuffle := plan_shuffle(source, result):
        if shuffle.moves:
            context.remark("applied", op.location, f"{name} changes layout by {1 << len(result.register)} shuffles.")
        return
    ((plan,),) = shared_conversions_of(op, warps, target)
    firsts = (unflatten(first, result.shape) for first in combinations(plan.rounds))
    rounds = sum(not is_padding(first, op.result.true_shape) for first in firsts)
    barriers = 0 if plan.within_warps else 2 * rounds - 1
    route = f"{name} changes layout through {plan.bytes} bytes of shared memory"
    price = f"with {barriers} block {'barrier' if barriers == 1 else 'barriers'}"
    if (loop := loop_around(op)) and OVER_PROGRAMS not in loop.attrs:
        remedy = (
            "Its uses want it spread over the threads in different ways. Where both are accesses, give them the same "
            "contiguous dimension."
        )
        context.remark("cost", op.location, f"{route}, on every iteration of its loop, {price}.", remedy)
    else:
        context.remark("applied", op.location, f"{route}, {price}.")
