"""The ways to write a block's mask that keep TMA, and the lower bounds that must not."""

import numpy as np
import pytest
from devices.support import blank, same, small_ints

import tilekit as tk
import tilekit.language as tl
from tilekit._runtime.compiled import variant_of

pytestmark = [pytest.mark.devices("cpu", "sim:sm_90", "cuda"), pytest.mark.usefixtures("device")]
M, K = 112, 176


def tma_loads(compiled):
    """How many loads have a descriptor, or None on a target that gives none to pointer loads."""
    if not variant_of(compiled).compilation.context.target.warp_roles:
        return None
    return (compiled.schedule().unit == "tma").sum()


def arrays():
    return small_ints(0, (M, K), np.float16), small_ints(1, (K, 64), np.float16), blank((M, 64), np.float32)


@tk.jit
def with_block_pointers(a, b, out, M, K, shift):
    row = tl.program_id(0) * 64
    left = tl.make_block_ptr(a, (M, K), (K, 1), (row + shift, 0), (64, 32), (1, 0))
    right = tl.make_block_ptr(b, (K, 64), (64, 1), (0, 0), (32, 64), (1, 0))
    acc = tl.zeros((64, 64), tl.float32)
    for _ in range(tl.cdiv(K, 32)):
        acc = tl.dot(tl.load(left, boundary_check=(0, 1)), tl.load(right, boundary_check=(0,)), acc)
        left, right = tl.advance(left, (0, 32)), tl.advance(right, (32, 0))
    tl.store(tl.make_block_ptr(out, (M, 64), (64, 1), (row, 0), (64, 64), (1, 0)), acc, boundary_check=(0,))


@pytest.mark.parametrize(("shift", "loads"), [(0, 2), (16, 2), (-16, 0)])
def test_block_pointers_use_tma_unless_they_start_before_the_array(shift, loads):
    a, b, out = arrays()
    ran = with_block_pointers[(2,)](a, b, out, M, K, shift)
    padded = np.pad(a.astype(np.float32), ((16, 16), (0, 0)))
    same(out, padded[16 + shift :][:M] @ b.astype(np.float32))
    assert tma_loads(ran) in (None, loads)


@tk.jit
def with_mask(a, b, out, M, K, MASK: tl.constexpr):
    rows, i = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None], tl.arange(0, 64)
    acc = tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 64):
        k = start + i
        left = tl.load(a + rows * K + k[None, :], mask=MASK(rows, k[None, :], M, K), other=0.0)
        acc = tl.dot(left, tl.load(b + k[:, None] * 64 + i[None, :], mask=k[:, None] < K, other=0.0), acc)
    tl.store(out + rows * 64 + i[None, :], acc, mask=rows < M)


@tk.jit
def not_outside(rows, k, M, K):
    return ~((rows >= M - 3) | (k > K - 17))


@tk.jit
def multiplied(rows, k, M, K):
    return (rows < M) * (k < K - 32)


@tk.jit
def from_zero(rows, k, M, K):
    return (rows > -1) & (rows < M) & (k >= 0) & (k < K)


@tk.jit
def from_the_second_row(rows, k, M, K):
    return (rows > 0) & (rows < M) & (k < K)


@tk.jit
def not_in_a_corner(rows, k, M, K):
    return ~((rows >= M - 16) & (k >= 64)) & (rows < M) & (k < K)


@pytest.mark.parametrize(
    ("mask", "loads"),
    [(not_outside, 2), (multiplied, 2), (from_zero, 2), (from_the_second_row, 1), (not_in_a_corner, 1)],
)
def test_masks(mask, loads):
    a, b, out = arrays()
    ran = with_mask[(2,)](a, b, out, M, K, mask)
    kept = mask.fn(np.arange(M)[:, None], np.arange(K), M, K)
    same(out, np.where(kept, a, 0).astype(np.float32) @ b.astype(np.float32))
    assert tma_loads(ran) in (None, loads)
