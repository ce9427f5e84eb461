"""Programs whose lengths come from memory. However they are shared out, each must run exactly once."""

import numpy as np
import pytest
from devices.support import same, small_ints

import tilekit as tk
import tilekit.language as tl

pytestmark = pytest.mark.usefixtures("device")
A, B = small_ints(0, (64, 128), np.float16, 2), small_ints(1, (128, 16), np.float16, 2)
PRODUCTS = np.stack([A[:, : 32 * n].astype(np.float32) @ B[: 32 * n].astype(np.float32) for n in range(5)])


@tk.jit
def add_product(a, b, out, steps):
    """Adds to the tile, so that a second run of a program would show."""
    i, j, k = tl.arange(0, 64)[:, None], tl.arange(0, 16)[None, :], tl.arange(0, 32)
    acc = tl.full((64, 16), 1, tl.float32)
    for step in range(steps):
        ks = 32 * step + k
        acc = tl.dot(tl.load(a + i * 128 + ks[None, :]), tl.load(b + ks[:, None] * 16 + j), acc)
    tl.atomic_add(out + i * 16 + j, acc, sem="relaxed")


@tk.jit
def by_table(a, b, out, lengths, X, Y, AXES: tl.constexpr):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    at = ((z if 2 in AXES else 0) * Y + (y if 1 in AXES else 0)) * X + (x if 0 in AXES else 0)
    add_product(a, b, out + ((z * Y + y) * X + x) * 1024, tl.load(lengths + at))


def as_read(lengths, axes):
    return np.broadcast_to(lengths[tuple(slice(None if axis in axes else 1) for axis in (2, 1, 0))], lengths.shape)


@tk.jit
def guarded(a, b, out, slots, totals, parts):
    """Only a program with a slot may read `totals` and `parts`, or divide."""
    slot = tl.load(slots + tl.program_id(0))
    if slot < 0:
        return
    add_product(a, b, out + tl.program_id(0) * 1024, tl.load(totals + slot) // tl.load(parts + slot))


@pytest.mark.parametrize(
    "grid, axes",
    [((7, 1, 1), (0,)), ((2, 5, 3), (0, 2)), ((3, 2, 2), (1, 2)), ((2, 2, 2), (0, 1, 2)), ((1, 2, 1), (1,))],
)
def test_lengths_from_a_table(grid, axes, device):
    if "cuda" in device:  # a GPU sorts only if there are more programs than it runs at once
        grid = tuple(extent * (4 if axis in axes else 23) for axis, extent in enumerate(grid))
    lengths = np.random.default_rng(0).integers(-1, 5, grid[::-1], np.int32)
    out = np.zeros((*lengths.shape, 64, 16), np.float32)
    by_table[grid](A, B, out, lengths, *grid[:2], axes)
    same(out, 1 + PRODUCTS[as_read(lengths, axes).clip(0)])


@pytest.mark.devices("sim:sm_90", "cuda")
def test_hundreds_of_points_are_sorted(device):
    grid = 300, 8 if device == "cuda" else 1, 1
    lengths = np.random.default_rng(0).integers(-6, 3, grid[::-1], np.int32)
    out = np.zeros((*lengths.shape, 64, 16), np.float32)
    by_table[grid](A, B, out, lengths, *grid[:2], (0,))
    same(out, 1 + PRODUCTS[as_read(lengths, (0,)).clip(0)])


@pytest.mark.parametrize("programs", [9, 513])
def test_what_a_program_skips_is_not_done_for_it(programs):
    slots = np.full(programs, -(2**30), np.int32)
    slots[[1, 4, -1]] = 2, 0, 1
    out, expected = (np.zeros((programs, 64, 16), np.float32) for _ in range(2))
    guarded[(programs,)](A, B, out, slots, np.array([8, 3, 6], np.int64), np.array([2, 3, 3], np.int64))
    expected[[1, 4, -1]] = 1 + PRODUCTS[[2, 4, 1]]
    same(out, expected)
