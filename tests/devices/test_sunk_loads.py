"""Operands that are loaded in a branch, or an iteration ahead of their dot."""

import numpy as np
import pytest
from devices.support import blank, same, small_ints
from devices.test_loop_rewrites import said
from devices.test_scheduled_loops import exact, tile

import tilekit as tk
import tilekit.language as tl

pytestmark = pytest.mark.usefixtures("device")

A, B = small_ints(0, (64, 256), np.float16, 2), small_ints(1, (256, 64), np.float16, 2)
MOVED = "moved to the iteration of its dot"


@tk.jit
def last_tile_masked(a, b, out, K, OTHER: tl.constexpr):
    i, acc = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for k in range(0, K, 64):
        if k + 64 <= K:
            right = tl.load(tile(b, 64, k + i, i))
        else:
            right = tl.load(tile(b, 64, k + i, i), mask=(k + i < K)[:, None], other=OTHER)
        acc = tl.dot(tl.load(tile(a, 256, i, k + i)), right, acc)
    tl.store(tile(out, 64, i, i), acc)


@pytest.mark.parametrize("other", [0, 1])
def test_a_branch_that_masks_only_the_last_tile(other):
    out, right = blank((64, 64), np.float32), B.copy()
    last_tile_masked[(1,)](A, B, out, 208, other)
    right[208:] = other
    same(out, exact(A, right))
    assert (MOVED in said(last_tile_masked, A, B, out, 208, other)) == (other == 0)


@tk.jit
def prefetched_by_hand(a, b, out, steps, FORM: tl.constexpr):
    i, acc = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    pointers = tile(b, 64, i, i)
    right = tl.load(pointers)
    for step in range(steps):
        left = tl.load(tile(a, 256, i, step * 64 + i))
        acc = tl.dot(left, right, acc)
        pointers += 4096
        if FORM != "even steps" or step % 2 == 0:
            right = tl.load(pointers)
        if FORM == "used twice":
            acc += right
        if FORM == "overwritten":
            tl.store(pointers, left)
    tl.store(tile(out, 64, i, i), acc + right)


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize(
    ("form", "is_moved"), [("plain", True), ("even steps", True), ("used twice", False), ("overwritten", False)]
)
def test_a_tile_that_is_loaded_an_iteration_ahead(form, is_moved, steps):
    out, tiles = blank((64, 64), np.float32), B.reshape(4, 64, 64)
    prefetched_by_hand[(1,)](A, B.copy(), out, steps, form)
    held = tiles[[0, 1, 1, 3]] if form == "even steps" else tiles
    want = held[steps] + sum(exact(A[:, step * 64 :][:, :64], held[step]) for step in range(steps))
    same(out, (want + (form == "used twice") * held[1 : steps + 1].sum(0)).astype(np.float32))
    assert (MOVED in said(prefetched_by_hand, A, B, out, steps, form)) == is_moved


@pytest.mark.devices("cpu")
def test_moved_loads_are_started_by_a_producer():
    def units(kernel, *arguments):
        rows = kernel.compile(A, B, blank((64, 64), np.float32), *arguments, target="sm_90").schedule()
        return rows.query("role == 'producer' and name == 'right'").unit.tolist()

    assert units(prefetched_by_hand, 3, "plain") == ["tma"]
    assert units(last_tile_masked, 208, 0) == ["cp.async"]
