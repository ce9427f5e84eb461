import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilekit as tk
import tilekit.language as tl
from tilekit.language.extra import libdevice

pytestmark = pytest.mark.devices("cpu", "sim:sm_90", "cuda")


@tk.jit
def whole(pointer, shape):
    return pointer + tl.arange(0, math.prod(shape)).reshape(shape)


@tk.jit
def run(outputs, inputs, shapes: tl.constexpr, function: tl.constexpr):
    results = function(*[tl.load(whole(pointer, shape)) for pointer, shape in zip(inputs, shapes)])
    for pointer, result in zip(outputs, results):
        tl.static_assert(result.dtype == pointer.dtype.element_ty, f"got {result.dtype}")
        tl.store(whole(pointer, result.shape), result)


def check(function, inputs, wanted, compare=assert_array_equal):
    """`function` must turn tiles of `inputs` into tiles with the values and types of `wanted`."""
    outputs = tuple(np.zeros(np.shape(array), array.dtype) for array in wanted)
    run[(1,)](outputs, tuple(inputs), tuple(array.shape for array in inputs), tk.jit(function))
    for position, (got, want) in enumerate(zip(outputs, wanted)):
        compare(got, want, err_msg=f"result {position}")


def integers(shape, dtype=np.int32, bound=50):
    return np.random.default_rng(math.prod(shape)).integers(-bound, bound, shape).astype(dtype)


def test_promotion(device):
    def function(i8, u8, f16):
        return i8 + 1, i8 + u8, i8 + i8.to(tl.int16), f16 * 0.1, i8 * 0.5, f16 / 2, u8 >> 1, i8 >> 1, u8 > -1, i8 % 7

    i8, u8, f16 = (integers((16,), dtype) for dtype in (np.int8, np.uint8, np.float16))
    halved = np.float32(i8) / 2
    sums = [i8 + 1, np.uint8(i8) + u8, 2 * np.int16(i8)]
    check(function, [i8, u8, f16], [*sums, f16 * 0.1, halved, halved, u8 >> 1, i8 >> 1, u8 >= 0, np.fmod(i8, 7)])


def test_fp8_without_native_arithmetic(device):
    def function(x):
        narrow = x.to(tl.float8e5)
        rare = (x / 4).to(tl.float8e4b15)
        return (-narrow).to(tl.float32), tl.abs(narrow).to(tl.float32), narrow > 1, rare.to(tl.float32)

    x = integers((16,), np.float32, bound=7)
    check(function, [x], [-x, abs(x), x > 1, x / 4])


def test_moving_elements(device):
    def function(x):
        even, odd = x.reshape(4, 4, 2).split()
        picked = tl.gather(x, x & 3, 0)
        return even, tl.interleave(odd, even), tl.cat(x, -x), tl.cat(x, -x, dim=1), x.T, tl.flip(x), x.flip(0), picked

    x = integers((4, 8))
    swapped = x.reshape(4, 4, 2)[..., ::-1].reshape(4, 8)
    moved = [np.vstack([x, -x]), np.hstack([x, -x]), x.T, x[:, ::-1], x[::-1], np.take_along_axis(x, x & 3, 0)]
    check(function, [x], [x[:, ::2], swapped, *moved])


@tk.jit
def compose(scale1, shift1, scale2, shift2):
    return scale1 * scale2, shift1 * scale2 + shift2


def test_reductions_and_scans(device):
    def function(x):
        _, recurrence = tl.associative_scan((tl.full(x.shape, 2, tl.int32), x.to(tl.int32)), 1, compose)
        counts = tl.histogram(x.ravel().to(tl.int32) & 3, 4)
        return x.sum(), tl.min(x, 0, keep_dims=True), x.argmin(1), x.cumsum(1, reverse=True), recurrence, counts

    x = integers((4, 8), np.int8, bound=100)
    recurrence = x @ np.triu(2.0 ** (np.arange(8) - np.arange(8)[:, None]))
    wanted = x.sum(), x.min(0)[None], x.argmin(1), x[:, ::-1].cumsum(1)[:, ::-1], recurrence, np.bincount(x.ravel() & 3)
    check(function, [x], [np.array(array, np.int32) for array in wanted])


def test_argmax_skips_nan(device):
    def function(x):
        return (tl.argmax(x, 1),)

    x = np.where(np.eye(8), np.nan, integers((8, 8), bound=2)).astype(np.float32)
    check(function, [x], [np.int32(np.nanargmax(x, 1))])


@pytest.mark.parametrize("dtype", [np.float16, np.uint32])
def test_sorting(device, dtype):
    def function(x):
        return tl.sort(x), tl.topk(x, 4), tl.topk(x, 1, descending=False)

    x = integers((2, 32), dtype)
    if dtype is np.float16:
        x[0, 3] = np.nan
    ordered = np.sort(x)
    check(function, [x], [ordered, ordered[:, :-5:-1], ordered[:, :1]])


def test_philox_known_answers(device):
    """The vectors that come with Random123, for counters and keys of all zeros and of all ones."""

    def function(x):
        return tl.philox(x.to(tl.int64), x, x, x, x)

    words = [(0x6627E8D5, 0x408F276D), (0xE169C58D, 0x41C83B0E), (0xBC57AC4C, 0xA20BC7C6), (0x9B00DBD8, 0x6D5451FD)]
    check(function, [np.int32([0, -1])], np.uint32(words))


def test_random_floats_are_tritons(device):
    def function(x):
        return tl.rand(123, x), tl.randn(123, x)

    wanted = [[0.133895, 0.720701, 0.344585, 0.237513], [0.675304, 0.801999, -1.459712, 0.004234]]
    check(function, [np.int32([0, 1, 2, 3])], np.float32(wanted), lambda a, b, **k: assert_allclose(a, b, 1e-4, **k))


def test_libdevice(device):
    def function(x):
        return libdevice.tanh(x), libdevice.pow(x, 3), libdevice.pow(2.0, x.to(tl.float64)), libdevice.isinf(1 / x)

    x = np.float32([-2, -0.5, 0, 3])
    wanted = [np.tanh(x), x**3, 2 ** np.float64(x), x == 0]
    check(function, [x], wanted, lambda a, b, **k: assert_allclose(a, b, 1e-6, **k))


@tk.jit
def ordered_pair(a, b):
    if a < b:
        return a, b
    return b, a


def test_map_elementwise(device):
    def function(x):
        return *tl.map_elementwise(ordered_pair, x, 0), tl.map_elementwise(ordered_pair, x, pack=2)[0]

    x = integers((16,))
    check(function, [x], [np.minimum(x, 0), np.maximum(x, 0), np.sort(x.reshape(8, 2)).ravel()])


def test_batched_and_scaled_dots(device):
    def function(a, a_scale, b, b_scale, c):
        return tl.dot_scaled(a, a_scale, "e2m1", b, b_scale, "e4m3"), tl.dot(c, tl.trans(c))

    a, b = integers((16, 32), np.uint8, 128), integers((64, 16), ml_dtypes.float8_e4m3fn, 4)
    a_scale, b_scale = integers((16, 2), np.uint8, 2) + 127, integers((2, 16), np.uint8, 2).T.copy() + 128
    c = integers((2, 2, 16, 16), np.float16, 4)
    left = np.stack([a & 15, a >> 4], -1).reshape(16, 64).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    a_factor, b_factor = (np.exp2(np.float32(scale) - 127).repeat(32, 1) for scale in (a_scale, b_scale))
    scaled = (left * a_factor) @ (np.float32(b) * b_factor.T)
    check(function, [a, a_scale, b.view(np.uint8), b_scale, c], [scaled, np.float32(c) @ np.float32(c.mT)])


def test_block_pointers(device):
    @tk.jit
    def kernel(src, dst, rows, cols):
        source = tl.make_block_ptr(src, (rows, cols), (cols, 1), (-1, 0), (8, 4), (1, 0))
        target = tl.make_block_ptr(dst, (8, 7), (1, 8), (0, 0), (8, 4), (0, 1))
        for _ in range(2):
            tl.store(target, tl.load(source, boundary_check=(0, 1), padding_option="nan"), boundary_check=(1,))
            source, target = tl.advance(source, (0, 4)), target.advance((0, 4))

    src, dst = integers((5, 6), np.float32), np.zeros((8, 8), np.float32)
    kernel[(1,)](src, dst, 5, 6)
    assert_array_equal(dst.T, np.pad(np.pad(src, ((1, 2), (0, 1)), constant_values=np.nan), ((0, 0), (0, 1))))


def test_descriptor_rows_and_atomics(device):
    @tk.jit
    def kernel(src, dst):
        rows = tl.make_tensor_descriptor(src, [6, 8], [8, 1], [1, 8]).gather(6 - tl.arange(0, 8), 4)
        tl.make_tensor_descriptor(dst, [7, 8], [8, 1], [8, 8]).atomic_add([0, 0], rows)

    src, dst = integers((6, 8)), np.ones((8, 8), np.int32)
    kernel[(3,)](src, dst)
    assert_array_equal(dst, 1 + 3 * np.pad(src[::-1, 4:], ((1, 1), (0, 4))))


def test_a_flag_passed_between_programs(device):
    @tk.jit
    def kernel(flag, cell):
        if tl.program_id(0) == 0:
            tl.atomic_store(cell, 2.5)
            tl.atomic_store(flag, 7)
        elif tl.atomic_poll(flag, 7):
            tl.atomic_min(cell + 1, -tl.atomic_load(cell))

    cell = np.zeros(2, np.float32)
    kernel[(2,)](np.zeros(1, np.int32), cell)
    assert cell.tolist() == [2.5, -2.5]


def test_corners_that_published_kernels_lean_on(device):
    @tk.jit
    def kernel(out):
        tl.static_assert(out.dtype.element_ty is tl.int8 and out != None)  # noqa: E711
        i = tl.arange(0, 2)
        tl.store(out + i, tl.load(out + i, i < 1, other=-float("inf")))

    out = np.ones(2, np.int8)
    kernel[(1,)](out)
    assert out.tolist() == [1, -128]


def test_bools_in_memory(device):
    def function(x):
        return ~x, x + x.to(tl.int32)

    x = np.uint8([0, 1, 2, 0]).view(np.bool_)
    check(function, [x], [np.array([True, False, False, True]), np.int32([0, 2, 2, 0])])


def test_hints_hold_together(device):
    @tk.jit
    def kernel(out, n):
        i = tl.arange(0, 16)
        tl.store(out + i, tl.max_contiguous(tl.multiple_of((i + n) % n, 16), 16))

    out = np.zeros(16, np.int32)
    kernel[(1,)](out, 48)
    assert out.tolist() == list(range(16))
