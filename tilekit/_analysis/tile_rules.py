"""Axis info of the ops that make tiles, move their elements about, or hint at what they hold."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tilekit._analysis.hints import believed_facts, hinted_value
from tilekit._analysis.info import AxisInfo, Form, either, exactly, make, power_in, scattered, unknown
from tilekit._analysis.integer_rules import rule
from tilekit._ir import Op, Value
from tilekit._ir.types import is_padded
from tilekit._layouts import padded_shape, unpadded_runs

GRID_LIMITS = (2**31 - 1, 65535, 65535)


@rule("arith.constant")
def _constant(op: Op, form: Form) -> AxisInfo:
    if op.result.element.is_float:
        return scattered(form, 1, form.extents)
    return exactly(form, op.attrs["value"])


@rule("tt.get_program_id tt.get_num_programs")
def _grid(op: Op, form: Form) -> AxisInfo:
    limit = GRID_LIMITS[op.attrs["axis"]]
    return scattered(form, 1, (1,), (0, limit - 1) if op.name == "tt.get_program_id" else (1, limit))


@rule("tk.cluster_rank tk.cluster_id tk.num_clusters")
def _cluster(op: Op, form: Form) -> AxisInfo:
    return scattered(form, 1, (1,), (int(op.name == "tk.num_clusters"), form.most))


@rule("tt.make_range")
def _range(op: Op, form: Form) -> AxisInfo:
    start, end = op.attrs["start"], op.attrs["end"]
    return make(form, form.extents, (power_in(start),), (1,), (start, end - 1))


@rule("tt.splat tt.unsplat")
def _splat(op: Op, form: Form, a: AxisInfo) -> AxisInfo:
    return AxisInfo(form.ones, (a.factor,) * len(form.extents), form.extents, a.low, a.high, a.unit)


@rule("tt.broadcast")
def _broadcast(op: Op, form: Form, a: AxisInfo) -> AxisInfo:
    constancy = [new if old == 1 else run for old, new, run in zip(op.operands[0].shape, form.extents, a.constancy)]
    return AxisInfo(a.contiguity, a.divisibility, tuple(constancy), a.low, a.high, a.unit)


def _rearranged(a: AxisInfo, axes: Sequence[int | None]) -> AxisInfo:
    """Dimension i of the result is dimension axes[i] of `a`, or a new one."""
    facts = [(1, a.factor, 1) if at is None else (a.contiguity[at], a.divisibility[at], a.constancy[at]) for at in axes]
    contiguity, divisibility, constancy = zip(*facts)
    return AxisInfo(contiguity, divisibility, constancy, a.low, a.high, a.unit)


@rule("tt.expand_dims")
def _expand_dims(op: Op, form: Form, a: AxisInfo) -> AxisInfo:
    axis = op.attrs["axis"]
    return _rearranged(a, [*range(axis), None, *range(axis, len(form.extents) - 1)])


@rule("tt.trans")
def _trans(op: Op, form: Form, a: AxisInfo) -> AxisInfo:
    return _rearranged(a, op.attrs["order"])


@rule("tt.split")
def _split(op: Op, form: Form, a: AxisInfo) -> AxisInfo:
    return _rearranged(a, range(len(form.extents)))


@rule("tt.join")
def _join(op: Op, form: Form, a: AxisInfo, b: AxisInfo) -> AxisInfo:
    halves = either(form._replace(extents=form.extents[:-1]), a, b)
    return _rearranged(halves, [*range(len(form.extents) - 1), None])


def _strides(extents: Sequence[int]) -> list[int]:
    return [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]


@rule("tt.reshape")
def _reshape(op: Op, form: Form, a: AxisInfo) -> AxisInfo:
    """A step along a new dimension is one or more steps along the old dimension that holds its stride."""
    old = op.operands[0].shape
    if unpadded_runs(op["src"].true_shape) != unpadded_runs(op.result.true_shape):
        takes_in_padding = is_padded(op["src"].type)
        return unknown(form) if takes_in_padding else scattered(form, a.factor, form.ones, (a.low, a.high))
    old, facts = padded_shape(old), []
    for extent, stride in zip(form.extents, _strides(form.extents)):
        fact = 1, a.factor, extent if a.constancy == old else 1
        for axis, step in enumerate(_strides(old)):
            if step <= stride < step * old[axis] and a.constancy != old:
                run = min(a.contiguity[axis], extent) if step == stride else 1
                fact = run, a.start_factor(axis, run), min(a.constancy[axis] * step // stride or 1, extent)
        facts.append(fact)
    contiguity, divisibility, constancy = zip(*facts)
    return make(form, contiguity, divisibility, constancy, (a.low, a.high))


@rule("tt.gather")
def _gather(op: Op, form: Form, source: AxisInfo, indices: AxisInfo) -> AxisInfo:
    constancy = [run if axis == op.attrs["axis"] else 1 for axis, run in enumerate(indices.constancy)]
    return scattered(form, source.factor, constancy, (source.low, source.high))


@rule("tk.pad")
def _pad(op: Op, form: Form, a: AxisInfo, fill: AxisInfo) -> AxisInfo:
    return either(form, a, _splat(op, form, fill), [power_in(extent) for extent in op["src"].true_shape])


@rule("ttg.convert_layout")
def _same(op: Op, form: Form, a: AxisInfo) -> AxisInfo:
    return a


@rule("arith.select")
def _select(op: Op, form: Form, condition: AxisInfo, a: AxisInfo, b: AxisInfo) -> AxisInfo:
    if condition.value is not None:
        return a if condition.value else b
    return either(form, a, b, condition.constancy if op.operands[0].shape else None)


@rule("tt.atomic_rmw tt.atomic_cas tt.elementwise_inline_asm")
def _differs_by_thread(op: Op, form: Form, *operands: AxisInfo) -> AxisInfo:
    return unknown(form)


def with_hints(op: Op, form: Form, a: AxisInfo, info: Mapping[Value, AxisInfo]) -> AxisInfo:
    """`a` with what is believed of the chain of hints that ends at `op`."""
    value, stated = hinted_value(op)
    facts = believed_facts(value, stated, info)
    contiguity, divisibility, constancy = (
        [power_in(number or 1) for number in facts.get(name, form.ones)]
        for name in ("contiguity", "divisibility", "constancy")
    )
    if "contiguity" not in facts and value.shape and value.made_by("arith.remsi") and max(a.contiguity) == 1:
        divisibility = list(form.ones)  # the hint is about runs that the unknown sign has hidden
    runs = list(map(max, a.contiguity, map(min, contiguity, form.extents)))
    repeats = map(max, a.constancy, map(min, constancy, form.extents))
    return make(form, runs, map(max, a.divisibility, divisibility), repeats, (a.low, a.high))
