"""Faults to plant in the compiler, which show that the tester can fail."""

from dataclasses import replace
from unittest.mock import patch

from differential.compare import compare
from differential.generate import generate

from tilekit._analysis import Precondition, integer_rules
from tilekit._analysis.info import scattered
from tilekit._analysis.ordering import Ordering
from tilekit._codegen import buffers, memory
from tilekit._codegen.state import Lowering
from tilekit._compiler import pass_manager
from tilekit._passes.shared.insert_barriers import _Barriers
from tilekit._passes.simplify import fold_rules, licm


def after(pass_name, op_name, change):
    """Has a pass go on to change every op of one kind."""
    original = pass_manager.PASSES[pass_name]

    def faulty(function, context):
        original(function, context)
        for op in function.body.walk():
            if op.name == op_name:
                change(op)

    return patch.dict(pass_manager.PASSES, {pass_name: faulty})


def remove(op):
    op.block.ops.remove(op)


def overstated_product(op, form, a, b):
    return scattered(form, max(a.divisibility) * max(b.divisibility), integer_rules.steady(a, b))


def unswizzled_view(address, type_, view=buffers.whole_view):
    swizzles = getattr(type_.encoding, "swizzle_bytes", 0)
    return view(address, replace(type_, encoding=replace(type_.encoding, swizzle_bytes=0)) if swizzles else type_)


def width_without_mask(info, ptr, mask, axis, width=memory.access_width):
    return width(info, ptr, None, axis)


# For each fault, the family of kernels to try, the device, and how to plant it.
FAULTS = {
    "a dropped barrier": ("tiles", "sim:sm_80", after("insert-barriers", "ttg.barrier", remove)),
    "no barrier for global memory": ("in_place", "sim:sm_80", patch.object(_Barriers, "clash_globally", lambda *_: 0)),
    "TMA for aliased accesses": ("in_place", "sim:sm_90", patch.object(Ordering, "obstacle", lambda *_, **__: None)),
    "a dropped proxy fence": ("matmuls", "sim:sm_90", after("insert-fences", "ttng.fence_async_shared", remove)),
    "a wrong swizzle": ("matmuls", "sim:sm_90", patch.object(buffers, "whole_view", unswizzled_view)),
    "an overstated divisibility": ("tiles", "cpu", patch.dict(integer_rules.RULES, {"arith.muli": overstated_product})),
    "a sign taken on trust": ("tiles", "cpu", patch.object(Precondition, "holds", lambda *_: True)),
    "0 - x folded to x": ("tiles", "cpu", patch.dict(fold_rules._IDENTITIES, {"arith.subi": (0, None, False)})),
    "a load hoisted over a store": ("tiles", "cpu", patch.object(licm, "_may_run_early", lambda op: bool(op.results))),
    "a vector wider than its mask": ("tiles", "sim:sm_80", patch.object(memory, "access_width", width_without_mask)),
    "an atomic made by every replica": ("tiles", "sim:sm_80", patch.object(Lowering, "owner", lambda *_: None)),
    "a scan in the wrong direction": (
        "tiles",
        "sim:sm_80",
        after("insert-barriers", "tt.scan", lambda op: op.attrs.update(reverse=False)),
    ),
    "a wait for too few copies": (
        "matmuls",
        "sim:sm_80",
        after("schedule", "ttg.async_wait", lambda op: op.attrs.update(num=op.attrs["num"] + 1)),
    ),
    "a slot that is never released": ("matmuls", "sim:sm_90", after("schedule", "ttng.arrive_barrier", remove)),
}


def first_catch(name, count):
    """The first seed below `count` whose kernel shows the fault, and is right without it, with the finding."""
    family, device, planting = FAULTS[name]
    for seed in range(count):
        case = generate(seed, family)
        with planting:
            finding = compare(case, [device]).finding
        if finding and compare(case, [device]).finding is None:
            return seed, finding
    return None
