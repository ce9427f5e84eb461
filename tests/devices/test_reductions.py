import numpy as np
import pytest
from devices.support import bfloat16, blank, check, same, small_ints

import tilekit as tk
import tilekit.language as tl

pytestmark = pytest.mark.usefixtures("device")

# Tiles smaller than a warp, than the block, and larger, with the axis in registers, lanes and warps.
TILES = [((1,), 4), ((8,), 1), ((2048,), 4), ((4, 128), 4), ((64, 2), 8), ((32, 32), 2), ((2, 16, 8), 4)]


@tk.jit
def along_each_axis(x, FUNCTION: tl.constexpr):
    results = ()
    for axis in tl.static_range(len(x.shape)):
        results += FUNCTION(x, axis)
    return results


@tk.jit
def reductions(x, axis: tl.constexpr):
    return tl.sum(x, axis), tl.max(x, axis), tl.argmin(x, axis), x - tl.min(x, axis, keep_dims=True)


def reduced(x):
    return [r for a in range(x.ndim) for r in (x.sum(a), x.max(a), x.argmin(a), x - x.min(a, keepdims=True))]


@pytest.mark.parametrize("shape, warps", TILES)
def test_reductions(shape, warps):
    x = small_ints(0, shape, np.float32, 50)
    check(along_each_axis, [x], reduced(x), reductions, num_warps=warps)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.float16, bfloat16, np.float64])
def test_reductions_of_each_type(dtype):
    x = abs(small_ints(0, (8, 32), np.int32, 7)).astype(dtype)
    check(along_each_axis, [x], reduced(x), reductions)


@tk.jit
def whole_tile(x):
    return tl.sum(x), tl.max(x), tl.xor_sum(x), tl.sum(x > 0), tl.max((x > 99).to(tl.int1)), tl.min(x.to(tl.uint32))


def test_reducing_every_axis():
    x = small_ints(0, (16, 64), np.int32, 100)
    want = x.sum(), x.max(), np.bitwise_xor.reduce(x, None), (x > 0).sum(), (x > 99).any(), x.view(np.uint32).min()
    check(whole_tile, [x], want)


@tk.jit
def integer_totals(x):
    unsigned = x.to(tl.uint32)
    bitwise = tl.reduce_or(x, 1), tl.xor_sum(x, 1), tl.reduce(x, 1, both)
    return tl.sum(x, 1), tl.min(x, 1), tl.max(x, 1), tl.min(unsigned, 1), tl.max(unsigned, 1), *bitwise


@tk.jit
def both(a, b):
    return a & b


def test_integer_reductions_over_whole_warps():
    x = small_ints(0, (4, 256), np.int32, 1 << 20) & ~0x500 | 0x21
    unsigned = x.view(np.uint32)
    bitwise = [function.reduce(x, 1) for function in (np.bitwise_or, np.bitwise_xor, np.bitwise_and)]
    check(integer_totals, [x], [x.sum(1), x.min(1), x.max(1), unsigned.min(1), unsigned.max(1), *bitwise])


@tk.jit
def merge_moments(mean_a, spread_a, count_a, mean_b, spread_b, count_b):
    count, gap = count_a + count_b, mean_b - mean_a
    return mean_a + gap * count_b / count, spread_a + spread_b + gap * gap * count_a * count_b / count, count


@tk.jit
def moments(x):
    return tl.reduce((x, tl.zeros_like(x), tl.full(x.shape, 1, tl.int32)), 1, merge_moments)


def test_reducing_several_tensors():
    x = small_ints(0, (4, 256), np.float32, 50)
    check(moments, [x], [x.mean(1), x.var(1) * 256, np.full(4, 256, np.int32)], tolerance=1e-5)


@tk.jit
def larger_magnitude(a, b):
    if tl.abs(a) < tl.abs(b):
        a = b
    return tl.abs(a)


@tk.jit
def branching(x):
    return tl.reduce(x, 0, larger_magnitude), tl.reduce(x, 1, larger_magnitude)


def test_a_branch_in_the_combining_function():
    x = small_ints(0, (16, 32), np.int32, 1000)
    check(branching, [x], [abs(x).max(0), abs(x).max(1)])


@tk.jit
def compose(scale_a, shift_a, scale_b, shift_b):
    return scale_a * scale_b, shift_a * scale_b + shift_b


@tk.jit
def scans(x, axis: tl.constexpr):
    _, forward = tl.associative_scan((x | 1, x), axis, compose)
    _, backward = tl.associative_scan((x | 1, x), axis, compose, reverse=True)
    return tl.cumsum(x, axis), forward, backward


@np.errstate(over="ignore")
def recurrence(x, axis):
    """Its steps do not commute, so any change of order shows."""
    states = np.moveaxis(x, axis, 0).copy()
    for at in range(1, len(states)):
        states[at] += states[at - 1] * (states[at] | 1)
    return np.moveaxis(states, 0, axis)


@pytest.mark.parametrize(
    "shape, warps", [*TILES, ((512,), 8), ((1024,), 16), ((4096,), 16), ((2, 512), 16), ((128, 16), 8)]
)
def test_scans(shape, warps):
    x = small_ints(0, shape, np.int32, 50)
    want = [r for a in range(x.ndim) for r in (x.cumsum(a), recurrence(x, a), np.flip(recurrence(np.flip(x), a)))]
    check(along_each_axis, [x], want, scans, num_warps=warps)


@tk.jit
def running(x):
    return tl.cumsum(x, 0), tl.cumsum(x, 1, reverse=True), tl.cumprod(x, 1)


@pytest.mark.parametrize("dtype", [np.int64, np.float16, np.float64])
def test_scans_of_each_type(dtype):
    x = np.where(small_ints(0, (8, 64), np.int32) > 0, 1, -1).astype(dtype)
    check(running, [x], [x.cumsum(0), x[:, ::-1].cumsum(1)[:, ::-1], x.cumprod(1)])


@tk.jit
def bits_of_running_sums(x):
    return tl.cumsum(x, 0).to(tl.int32, bitcast=True), tl.cumsum(x, 0, reverse=True).to(tl.int32, bitcast=True)


def test_a_running_sum_keeps_negative_zero():
    x = np.full(512, -0.0, np.float32)
    check(bits_of_running_sums, [x], [x.view(np.int32)] * 2)


@tk.jit
def ordered(x):
    return tl.sort(x), tl.sort(x, descending=True), tl.topk(x, 4)


@pytest.mark.parametrize("shape, dtype", [((64,), np.int32), ((4, 16), np.float16)])
def test_sort_and_topk(shape, dtype):
    x = small_ints(0, shape, dtype, 30)
    falling = np.sort(x)[..., ::-1]
    check(ordered, [x], [np.sort(x), falling, falling[..., :4]])


@tk.jit
def histograms(x, BINS: tl.constexpr):
    return tl.histogram(x, BINS), tl.histogram(x, BINS, mask=x % 3 != 0)


@pytest.mark.parametrize(("dtype", "binless"), [(np.int8, -3), (np.uint16, 40), (np.int64, 2**32 + 1)])
def test_histogram_of_any_integers(dtype, binless):
    x = np.array([0, 1, 1, 3, 3, 3, binless, binless], dtype)
    check(histograms, [x], [[1, 2, 0, 3], [0, 2, 0, 0]], 4)


@pytest.mark.parametrize("count, bins", [(8, 2), (1024, 16), (64, 256)])
def test_histogram(count, bins):
    x = abs(small_ints(0, count, np.int32, bins - 1))
    check(histograms, [x], [np.bincount(x, minlength=bins), np.bincount(x[x % 3 != 0], minlength=bins)], bins)


@pytest.mark.parametrize("columns", [32, 512])
def test_extrema_of_rows_with_nans_zeros_and_ties(columns):
    @tk.jit
    def kernel(x, values, indices, N: tl.constexpr):
        row = tl.load(x + tl.program_id(0) * N + tl.arange(0, N))
        at = 2 * tl.program_id(0)
        tl.store(values + at, tl.max(row))
        tl.store(values + at + 1, tl.min(row))
        tl.store(indices + at, tl.argmax(row, 0))
        tl.store(indices + at + 1, tl.argmin(row, 0))

    x = np.full((4, columns), np.nan, np.float32)
    x[1, [3, 9, 20, 30]] = -2, -1, -1, -2
    x[2, [5, 17]] = -0.0, 0.0
    x[3, [1, 31]] = np.inf, -np.inf
    values, indices = blank((4, 2), np.float32), blank((4, 2), np.int32)
    kernel[(4,)](x, values, indices, columns)
    same(values, [[np.nan, np.nan], [-1, -2], [0, 0], [np.inf, -np.inf]])
    same(np.signbit(values[2]), [False, True])
    same(indices, [[0, 0], [9, 3], [5, 5], [1, 31]])


@tk.jit
def matrix_times_vector(x, w, out, K):
    k, n, total = tl.arange(0, 256), tl.arange(0, 32), tl.zeros((1, 32), tl.float32)
    for start in range(0, K, 256):
        row = tl.load(x + start + k[None, :]).to(tl.float32)
        weights = tl.load(w + start + k[:, None] + n[None, :] * K).to(tl.float32)
        total += tl.sum(row[:, :, None] * weights[None, :, :], 1)
    tl.store(out + n[None, :], total)


def test_a_product_by_sums_keeps_the_matrix_where_it_was_loaded():
    x, w, out = small_ints(0, 512, np.float16), small_ints(1, (32, 512), np.float16), blank(32, np.float32)
    matrix_times_vector[(1,)](x, w, out, 512)
    same(out, w.astype(np.float32) @ x)
    assert matrix_times_vector.compile(x, w, out, 512, target="sm_90").shared_bytes < 4096
