"""Chooses the instruction and the layout of each dot, and puts its operands in shared memory where they belong."""

from __future__ import annotations

import math
from typing import NamedTuple

from tilekit._analysis.resources import warps_of
from tilekit._backends.base import MmaSelector
from tilekit._backends.registry import backend_of
from tilekit._context import Context
from tilekit._ir import Builder, Function, Op, Value
from tilekit._ir.buffers import read_slice
from tilekit._ir.tile_ops import LOADS, TF32_BITS
from tilekit._ir.types import F16, F32, F64, I32, ScalarType, with_element
from tilekit._layouts import blocked_for, log2
from tilekit._passes.simplify.dce import dce
from tilekit._targets import Target

_SLICE_OF_K = 8
_PATCH_SIDE = 4


class _NoMma(NamedTuple):
    """Why the tensor cores cannot take a dot."""

    reason: str
    remedy: str


def accelerate_matmul(function: Function, context: Context) -> None:
    if not any(op.name == "tt.dot" for op in function.body.walk()):
        return
    selector = backend_of(context.target).mma_selector(context)
    declined = {op: _normalize(op, selector) for op in function.body.walk() if op.name == "tt.dot"}
    dots = [op for op in function.body.walk() if op.name == "tt.dot" and "layout" not in op.attrs]
    chained = _chained(dots)
    for dot in dots:
        warps = warps_of(dot, context.options.num_warps)
        if why := declined.get(dot):
            context.remark("cost", dot.location, f"This dot misses the tensor cores: {why.reason}.", why.remedy)
            _without_mma(dot, warps, selector)
        else:
            selector.select(dot, warps, dot in chained)
    dce(function)


def _rounds_to_tf32(dot: Op, target: Target) -> bool:
    return any(each.rounds_to_tf32 for each in target.mma_instructions if each.element == str(dot["a"].element))


def _why_no_mma(dot: Op, selector: MmaSelector) -> _NoMma | None:
    """The tensor cores take a dot if:

    1. the target has an instruction for its operands' type;
    2. that is as exact as `input_precision` asks; and
    3. K is deep enough for one instruction.
    """
    target, element, depth = selector.context.target, dot["a"].element, dot["a"].shape[-1]
    if not {str(element), str(dot["b"].element)} <= target.matrix_types:
        return _NoMma(f"{target.name} has no matrix instruction for {element}", "Multiply float16 tiles.")
    if _rounds_to_tf32(dot, target) and dot.attrs["inputPrecision"] == "ieee":
        remedy = 'Use "tf32x3", which is nearly as exact, or "tf32".'
        if dot["a"].made_by("arith.extf") or dot["b"].made_by("arith.extf"):
            remedy = 'Give it 16-bit operands: the sum is still float32. If they need more bits, use "tf32x3".'
        return _NoMma('input_precision is "ieee"', remedy)
    if depth < (least := selector.least_depth(dot)):
        return _NoMma(f"K is {dot['a'].true_shape[-1]}", f"Make K at least {least}.")
    return None


def _normalize(dot: Op, selector: MmaSelector) -> _NoMma | None:
    """Leave only accumulators of 32 bits or more, and operands that the chosen unit reads."""
    builder, result = Builder.before(dot), dot.result

    def converted(value: Value, element: ScalarType) -> Value:
        if value.element is element:
            return value
        widen_float = "tt.fp_to_fp" if value.element.bits == 8 else "arith.extf"
        name = widen_float if value.element.is_float else "arith.extsi"
        return builder.value(name, [value], with_element(value.type, element))

    accumulated = F64 if result.element is F64 else F32 if result.element.is_float else I32
    if _why_no_mma(dot, selector) and dot["a"].element.is_float and dot["a"].element.bits == 8:
        dot.operands[:2] = [converted(value, F16) for value in dot.operands[:2]]
    if declined := _why_no_mma(dot, selector):
        dot.operands[:2] = [converted(value, accumulated) for value in dot.operands[:2]]
    elif _rounds_to_tf32(dot, selector.context.target) and dot.attrs["inputPrecision"] == "tf32x3":
        _split_in_three(dot, builder)
    if result.element.bits < 32:
        dot.operands[2] = converted(dot["c"], accumulated)
        dot.results = []
        narrowing = Op("arith.truncf", [dot.add_result(dot["c"].type)], location=dot.location)
        narrowing.results, result.owner = [result], narrowing
        Builder.after(dot).insert(narrowing)
    return declined


def _split_in_three(dot: Op, builder: Builder) -> None:
    """Add the dots of each operand's tf32 part with the other's remainder."""

    def parts(value: Value) -> tuple[Value, Value]:
        bits = builder.value("tt.bitcast", [value], with_element(value.type, I32))
        large = builder.value("tt.bitcast", [builder.arith("andi", bits, TF32_BITS)], value.type)
        return large, builder.arith("subf", value, large)

    (a, a_rest), (b, b_rest), zero = parts(dot["a"]), parts(dot["b"]), builder.constant(0, dot.result.type)
    small = builder.value("tt.dot", [a, b_rest, builder.value("tt.dot", [a_rest, b, zero], zero.type)], zero.type)
    # An infinite operand leaves NaN as its remainder.
    small = builder.select(builder.compare("ord", small, small), small, zero)
    dot.operands = [a, b, builder.arith("addf", small, dot["c"])]
    dot.attrs["inputPrecision"] = "tf32"


def _chained(dots: list[Op]) -> set[Op]:
    """The dots whose result is the first operand of another, and those others."""
    found: set[Op] = set()
    for dot in dots:
        pending, seen = [dot["a"].op], set()
        while pending:
            op = pending.pop()
            if op is not None and op not in seen and op.name not in LOADS:
                seen.add(op)
                found.update([op, dot] if op.name == "tt.dot" else [])
                pending += [value.op for value in op.operands if value.shape and op.name != "tt.dot"]
    return found


def _without_mma(dot: Op, warps: int, selector: MmaSelector) -> None:
    shape, warp_size = dot.result.shape, selector.context.target.warp_size
    sizes = [1] * (len(shape) - 2) + _patch(shape, warps * warp_size)
    dot.attrs["layout"] = blocked_for(shape, sizes, range(len(shape))[::-1], warps, warp_size)
    selector.place_operands_without_mma(dot)
    if all(operand.made_by("ttg.local_load") for operand in dot.operands[:2]):
        _read_in_slices(dot)


def _patch(shape: tuple[int, ...], threads: int) -> list[int]:
    """A thread's rows and columns. A square needs the fewest operands; more than its share repeats others' work."""
    share = max(math.prod(shape) // threads, 1)
    rows = min(1 << log2(share) // 2, shape[-2], _PATCH_SIDE)
    return [rows, min(share // rows, shape[-1], _PATCH_SIDE)]


def _read_in_slices(dot: Op) -> None:
    """Read whole, a thread's rows and columns would fill its registers before the first multiplication."""
    builder, slices = Builder.before(dot), dot["a"].shape[1] // _SLICE_OF_K
    reads = [operand.op for operand in dot.operands[:2] if operand.op]
    needed = -(-dot["a"].true_shape[1] // _SLICE_OF_K)
    for number in range(needed if slices > 1 else 0):
        operands = read_slice(builder, reads, number, slices)
        if number < needed - 1:
            dot.operands[2] = builder.value("tt.dot", [*operands, dot["c"]], dot.result.type, **dot.attrs)
        else:
            dot.operands[:2] = operands
