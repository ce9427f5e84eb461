"""Dots of block-scaled (microscaling) operands, which are widened to 16 bits unless a later pass finds better."""

from __future__ import annotations

from tilekit._frontend import dtypes
from tilekit._frontend.build_state import current, refuse
from tilekit._frontend.calls import builtin
from tilekit._frontend.casts import convert, reinterpret
from tilekit._frontend.dtypes import dtype
from tilekit._frontend.operators import extreme, select
from tilekit._frontend.shapes import expand, reshaped, spread
from tilekit._frontend.values import Operand, choice, emit, show, tensor
from tilekit._ir.tensor_memory_ops import WIDENED
from tilekit.language._dots import dot
from tilekit.language._tiles import interleave, trans

_FORMATS = {
    "e2m1": dtypes.uint8,
    "e4m3": dtypes.float8e4nv,
    "e5m2": dtypes.float8e5,
    "bf16": dtypes.bfloat16,
    "fp16": dtypes.float16,
}


def _unpacked(pairs: Operand, working: dtype) -> Operand:
    """Two fp4 numbers a byte along the last axis, the low half first.

    Their bits are put at the bottom of a bfloat16's exponent, both at once. That gives each number times 2^-126.
    """
    nibbles = convert(pairs, dtypes.uint32) * (1 | 1 << 12) & 0x000F000F
    both = nibbles * (1 << 6 | 1 << 12) & 0x81C081C0  # of the two copies, one gives the magnitude and one the sign
    halves = (reinterpret(convert(half, dtypes.uint16), dtypes.bfloat16) for half in (both, both >> 16))
    return convert(interleave(*halves), working) * 2.0**126


def _working_type(scale: Operand, wide: dtype) -> dtype:
    """The type in which to scale. Where bfloat16 holds the scales exactly, some GPUs multiply two at once."""
    target = current().target
    has_pairs = target is not None and target.vendor == "nvidia" and target.capability >= 80
    is_exact = not isinstance(scale, tensor) or scale.dtype.itemsize == 1
    return wide if wide == dtypes.bfloat16 and has_pairs and is_exact else dtypes.float32


def _factors(scale: Operand) -> Operand:
    if scale.dtype.is_floating():
        return convert(scale, dtypes.float32)
    exponent = convert(reinterpret(scale, dtypes.uint8), dtypes.int32)
    power = reinterpret(extreme("max", exponent << 23, 1 << 22), dtypes.float32)
    return select(exponent == 255, float("nan"), power)


def _widened(rows: Operand, scale: Operand, form: str, packed_along_k: bool, wide: dtype) -> Operand:
    """An operand with K as its last axis."""
    stored = _FORMATS[choice(form, "format", list(_FORMATS))]
    if rows.dtype != stored and not (rows.dtype.is_int() and rows.dtype.itemsize == stored.itemsize):
        raise refuse(f"The format {form} is held in {stored} or an integer of that width, not in {rows.dtype}.")
    rows, working = reinterpret(rows, stored), _working_type(scale, wide)
    if form == "e2m1":
        rows = _unpacked(rows, working) if packed_along_k else trans(_unpacked(trans(rows), working))
    elif not packed_along_k:
        raise refuse(f"Only e2m1 is packed, so {form} cannot be packed along M or N.")
    if scale is None:
        return convert(rows, wide)
    groups = scale.shape[-1] if isinstance(scale, tensor) and scale.shape[:-1] == rows.shape[:-1] else 0
    if rows.shape[-1] not in (16 * groups, 32 * groups):
        raise refuse(
            f"Scales for {rows.shape[-2]} rows or columns with K = {rows.shape[-1]} cannot be {show(scale)}.",
            "Their shape is [M, K / 32] on the left and [N, K / 32] on the right, or the same with 16.",
        )
    factors = expand(convert(_factors(scale), working), len(scale.shape))
    factors = spread(factors, (*scale.shape, rows.shape[-1] // groups))
    return convert(convert(rows, working) * reshaped(factors, rows.shape), wide)


def _noted(wide: Operand, stored: Operand, scale: Operand, form: str) -> Operand:
    """The widened operand, with what it was made from: the tensor cores may be able to take that instead."""
    return emit(WIDENED, [wide, reinterpret(stored, _FORMATS[form]), scale], wide.dtype, wide.shape)


@builtin
def dot_scaled(
    lhs: Operand,
    lhs_scale: Operand,
    lhs_format: str,
    rhs: Operand,
    rhs_scale: Operand,
    rhs_format: str,
    acc: Operand = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: dtype = dtypes.float32,
) -> Operand:
    """`dot` for block-scaled (microscaling) operands, whose elements share a scale in groups along K."""
    for operand in (lhs, rhs):
        if not isinstance(operand, tensor) or len(operand.shape) < 2:
            raise refuse(f"dot_scaled takes matrices, not {show(operand)}.")
    wide = dtypes.float16 if "fp16" in (lhs_format, rhs_format) else dtypes.bfloat16
    left = _widened(lhs, lhs_scale, lhs_format, lhs_k_pack, wide)
    right = _widened(trans(rhs), rhs_scale, rhs_format, rhs_k_pack, wide)
    right = trans(right)
    target, has_scales = current().target, lhs_scale is not None and rhs_scale is not None
    if target and target.tensor_memory_columns and lhs_k_pack and rhs_k_pack and has_scales:
        left, right = _noted(left, lhs, lhs_scale, lhs_format), _noted(right, rhs, rhs_scale, rhs_format)
    return dot(left, right, acc, out_dtype=choice(out_dtype, "out_dtype", [dtypes.float32]))
