"""Divisions in loops, masks on 64-bit indices, and the addresses of a convolution's rows."""

import itertools

import numpy as np
import pytest
from devices.support import blank, same, small_ints
from devices.test_loop_rewrites import said

import tilekit as tk
import tilekit.language as tl

pytestmark = pytest.mark.usefixtures("device")


@tk.jit
def divide_in_a_loop(dividends, divisors, out, rows):
    program, i = tl.program_id(0), tl.arange(0, 32)
    divisor = tl.load(divisors + program)
    for row in range(rows):
        numbers, first = tl.load(dividends + row * 32 + i), tl.load(dividends + row * 32)
        places = out + (program * rows + row) * 96 + i
        tl.store(places, numbers // divisor)
        tl.store(places + 32, numbers % divisor)
        tl.store(places + 64, first // divisor + first % divisor)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_a_divisor_that_a_loop_does_not_change(dtype):
    edges = [1, 2, 3, 7, 641, 2**16 - 1, 2**16 + 1, 2**30, 2**31 - 1, 2**31, 2**31 + 1, 2**32 - 7, 2**32 - 2]
    others = np.random.default_rng(0).integers(0, 2**32, 128 - 2 * len(edges))
    divisors = np.array(edges).astype(dtype)
    dividends = np.array([*edges, *(edge - 1 for edge in edges), *others]).astype(dtype).reshape(4, 32)
    out = blank((len(edges), 4, 3, 32), dtype)
    divide_in_a_loop[(len(edges),)](dividends, divisors, out, 4)
    wide, by = dividends.astype(np.int64), divisors.astype(np.int64)[:, None, None]
    remainders = np.fmod(wide, by)
    quotients = (wide - remainders) // by
    of_first = np.broadcast_to((quotients + remainders)[..., :1], quotients.shape)
    same(out, np.stack([quotients, remainders, of_first], 2).astype(dtype))


@pytest.mark.devices("cpu")
def test_the_only_division_is_ahead_of_the_loop():
    numbers = np.zeros(1, np.int32)
    program = divide_in_a_loop.compile(numbers, numbers, numbers, 4, target="sm_90", num_stages=1).asm["mlir"]
    before, inside = program.split("scf.for")
    assert before.count("llvm.udiv") == 1 and "div" not in inside.partition("llvm.return")[0]


@tk.jit
def convolution(x, w, out, pixels, side, channels):
    rows, i = tl.program_id(0) * 128 + tl.arange(0, 128), tl.arange(0, 64)
    image, y, column = rows // (side * side), rows // side % side, rows % side
    acc, blocks = tl.zeros((128, 64), tl.float32), channels // 64
    for step in range(9 * blocks):
        tap, channel = step // blocks, step % blocks * 64 + i
        at_y, at_x = y + tap // 3 - 1, column + tap % 3 - 1
        inside = (rows < pixels) & (at_y >= 0) & (at_y < side) & (at_x >= 0) & (at_x < side)
        pixel = (image * side + at_y) * side + at_x
        patch = tl.load(x + (pixel * channels)[:, None] + channel[None, :], mask=inside[:, None], other=0.0)
        acc = tl.dot(patch, tl.load(w + (step * 64 + i)[:, None] * 64 + i[None, :]), acc)
    tl.store(out + rows[:, None] * 64 + i[None, :], acc, mask=(rows < pixels)[:, None])


def test_lanes_share_the_work_of_a_convolutions_rows():
    x, w = small_ints(0, (3, 7, 7, 128), np.float16, 2), small_ints(1, (3, 3, 128, 64), np.float16, 2)
    out = blank((3, 7, 7, 64), np.float32)
    convolution[(2,)](x, w, out, 147, 7, 128)
    padded = np.pad(x.astype(np.float32), [(0, 0), (1, 1), (1, 1), (0, 0)])
    same(out, sum(padded[:, y : y + 7, at : at + 7] @ w[y, at] for y, at in itertools.product(range(3), repeat=2)))
    assert "changes layout by 8 shuffles" in said(convolution, x, w, out, 147, 7, 128)


@tk.jit
def filter_taps(x, taps, out):
    i = tl.arange(0, 512)
    total = tl.zeros((512,), tl.float32)
    for tap in range(9):
        total += tl.load(x + i + tap // 3 * 32 + tap % 3) * tl.load(taps + tap)
    tl.store(out + i, total)


def test_a_loop_over_a_window_is_unrolled_whole():
    x, taps, out = small_ints(0, 578, np.float16), small_ints(1, (3, 3), np.float16), blank(512, np.float32)
    filter_taps[(1,)](x, taps, out)
    same(out, sum(x[y * 32 + at :][:512] * taps[y, at] for y, at in np.ndindex(3, 3)).astype(np.float32))
    assert "scf.for" not in filter_taps.compile(x, taps, out, target="sm_90").asm["ttgir"]


@tk.jit
def wide_masks(bounds, out, first):
    program, i = tl.program_id(0), tl.arange(0, 16)
    rows, bound = (first.to(tl.int64) << 20) + tl.arange(8, 24), tl.load(bounds + program)
    masks = (rows < bound)[:, None] + (rows[None, :] >= bound) * 2 + (rows[:, None] > rows[None, :]) * 4
    tl.store(out + program * 256 + i[:, None] * 16 + i[None, :], masks)


@pytest.mark.parametrize("first", [-(2**30), 2**30])
def test_masks_on_64_bit_indices(first):
    rows = (first << 20) + np.arange(8, 24)
    bounds = np.array([-(2**63), 2**63 - 1, *(rows[0] + near for near in (-1, 0, 5, 16, 17, 2**32 + 5))])
    out = blank((len(bounds), 16, 16), np.int32)
    wide_masks[(len(bounds),)](bounds, out, first)
    is_below = rows < bounds[:, None]
    same(out, is_below[:, :, None] + ~is_below[:, None, :] * 2 + np.tri(16, k=-1, dtype=int) * 4)
    ttgir = wide_masks.compile(bounds, out, first, target="sm_90").asm["ttgir"]
    assert not any("cmpi" in line and "i64" in line for line in ttgir.splitlines())
