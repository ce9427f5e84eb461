"""Casts against ml_dtypes and NumPy, over every bit pattern of the 8- and 16-bit types."""

import ml_dtypes
import numpy as np
import pytest
from devices.support import FLOAT8, FLOATS, SIGNED, UNSIGNED, bfloat16, check, is_float, normal, random_bits

import tilekit as tk
import tilekit.language as tl

pytestmark = pytest.mark.usefixtures("device")

NUMBERS = SIGNED + UNSIGNED + FLOATS
_FLOAT_TYPES = [tl.float8e4nv, tl.float8e5, tl.float16, tl.bfloat16, tl.float32, tl.float64]
LANGUAGE_TYPES = {
    np.bool_: tl.int1,
    **{dtype: getattr(tl, dtype.__name__) for dtype in SIGNED + UNSIGNED},
    **dict(zip(FLOAT8 + FLOATS, _FLOAT_TYPES)),
}


def patterns(dtype):
    size = np.dtype(dtype).itemsize
    if size <= 2:
        return np.arange(256**size).astype(f"u{size}").view(dtype)
    ordinary = normal(0, 1024, np.float64) * 4.0 ** (np.arange(1024) % 32 - 12)
    return np.concatenate([random_bits(0, 1024, dtype), ordinary.astype(dtype)])


def nearest(x, dtype):
    """Rounds once, by searching a table of the type's values: ml_dtypes goes through float32."""
    codes = patterns(dtype)
    table = codes[: len(codes) // 2].astype(np.float64)
    table = table[np.isfinite(table)]
    if dtype not in FLOAT8:  # which saturate
        table = np.append(table, 2 * table[-1] - table[-2])
    middles, size = (table[:-1] + table[1:]) / 2, abs(x.astype(np.longdouble))
    below, above = np.searchsorted(middles, size, "left"), np.searchsorted(middles, size, "right")
    rounded = codes[np.where(below % 2, above, below)].astype(np.float64)
    return np.where(np.isnan(size), np.nan, np.copysign(rounded, x.astype(np.float64))).astype(dtype)


def converted(x, dtype):
    if dtype is np.bool_:
        return x != 0
    if is_float(dtype) and np.dtype(dtype).itemsize <= 2 and x.itemsize > 2:
        return nearest(x, dtype)
    if dtype in FLOAT8 and x.dtype != dtype:
        largest = float(ml_dtypes.finfo(dtype).max)
        return x.astype(np.float32).clip(-largest, largest).astype(dtype)
    if is_float(x.dtype) and not is_float(dtype):
        wide, limits = np.nan_to_num(x.astype(np.float64)), np.iinfo(dtype)
        return np.where(wide >= limits.max, dtype(limits.max), np.maximum(wide, limits.min).astype(dtype))
    return x.astype(np.float32).astype(dtype) if x.itemsize == 1 and is_float(x.dtype) else x.astype(dtype)


@tk.jit
def casts(x, TYPES: tl.constexpr, ROUNDING: tl.constexpr):
    results = ()
    for k in tl.static_range(len(TYPES)):
        results += (x.to(TYPES[k], fp_downcast_rounding=ROUNDING),)
    return results


@pytest.mark.parametrize("source", NUMBERS + FLOAT8)
@np.errstate(all="ignore")
def test_casts(source):
    x = patterns(source)
    targets = FLOATS + FLOAT8 if source in FLOAT8 else [*NUMBERS, np.bool_, *FLOAT8 * is_float(source)]
    types = tuple(LANGUAGE_TYPES[dtype] for dtype in targets)
    check(casts, [x], [converted(x, dtype) for dtype in targets], types, None, block=min(x.size, 4096), num_warps=16)


@np.errstate(all="ignore")
def test_rounding_toward_zero():
    x, targets = patterns(np.float32), [np.float16, bfloat16, *FLOAT8]
    x[~np.isfinite(x)] = 0
    want = []
    for dtype in targets:
        rounded = converted(x, dtype)
        too_far = abs(rounded.astype(np.float32)) > abs(x)
        want.append((rounded.view(f"u{rounded.itemsize}") - too_far).view(dtype))
    check(casts, [x], want, tuple(LANGUAGE_TYPES[dtype] for dtype in targets), "rtz", block=1024)


@tk.jit
def reinterpret(x, TYPE: tl.constexpr):
    return (x.to(TYPE, bitcast=True),)


@pytest.mark.parametrize("dtype", FLOATS + FLOAT8)
def test_bitcasts_keep_every_bit(dtype):
    x = random_bits(0, 512, dtype)
    bits = x.view(f"u{x.itemsize}")
    check(reinterpret, [x], [bits], LANGUAGE_TYPES[bits.dtype.type])


@tk.jit
def through_bfloat16(x, WIDE: tl.constexpr):
    return (x.to(tl.bfloat16).to(WIDE),)


@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_rounding_to_bfloat16_and_back(wide):
    x = random_bits(0, 2048, np.float32)
    with np.errstate(invalid="ignore"):
        check(through_bfloat16, [x], [x.astype(bfloat16).astype(wide)], LANGUAGE_TYPES[wide])


@tk.jit
def quantized_two_ways(x, FP8: tl.constexpr):
    codes = x.to(FP8)
    repeated = tl.max(x, 1, keep_dims=True).broadcast_to(x.shape).to(FP8)
    return codes.to(tl.float32), codes, repeated


@pytest.mark.parametrize("dtype", FLOAT8)
def test_fp8_codes_that_are_used_again_or_repeated(dtype):
    x = normal(0, (32, 16), np.float32)
    codes = x.astype(dtype)
    repeated = np.broadcast_to(x.max(1, keepdims=True), x.shape).astype(dtype)
    check(quantized_two_ways, [x], [codes.astype(np.float32), codes, repeated], LANGUAGE_TYPES[dtype])
