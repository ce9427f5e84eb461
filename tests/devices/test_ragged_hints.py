"""Kernels that wrap or clamp a ragged tile's indices, and still hint that the whole tile is contiguous."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekit as tk
import tilekit.language as tl

CLAMPED = "tl.max_contiguous is false where tl.where gives 0"


@tk.jit
def inside(i, n, BLOCK: tl.constexpr, WRAPS: tl.constexpr):
    kept = i % n if WRAPS else tl.where(i < n, i, 0)
    return tl.max_contiguous(tl.multiple_of(kept, BLOCK), BLOCK)


@tk.jit
def matmul(a, b, c, M, N, K, WRAPS: tl.constexpr):
    """`a` is transposed, so that both hinted axes are contiguous in memory."""
    rows, columns = tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1) * 64 + tl.arange(0, 64)
    a += inside(rows, M, 64, WRAPS)[:, None] + tl.arange(0, 32)[None, :] * M
    b += inside(columns, N, 64, WRAPS)[None, :] + tl.arange(0, 32)[:, None] * N
    total = tl.zeros((64, 64), tl.float32)
    for k in range(0, K, 32):
        total = tl.dot(tl.load(a + k * M), tl.load(b + k * N), total)
    tl.store(c + rows[:, None] * N + columns[None, :], total, (rows < M)[:, None] & (columns < N)[None, :])


def matmul_arguments(m, n):
    a, b = (np.random.default_rng(size).integers(-3, 4, (64, size)).astype(np.float16) for size in (m, n))
    return a, b, np.zeros((m, n), np.float32), m, n, 64


@pytest.mark.filterwarnings(f"ignore:.*{CLAMPED}")
@pytest.mark.parametrize("wraps", [True, False])
@pytest.mark.parametrize("m, n", [(5, 72), (70, 1)])
def test_a_ragged_matmul_stays_inside_its_arrays(device, m, n, wraps):
    a, b, c, *sizes = matmul_arguments(m, n)
    matmul[(tk.cdiv(m, 64), tk.cdiv(n, 64))](a, b, c, *sizes, wraps)
    assert_array_equal(c, np.float32(a).T @ np.float32(b))


@pytest.mark.parametrize("wraps", [True, False])
@pytest.mark.parametrize("size", [80, 72])
def test_the_loads_stay_wide(size, wraps):
    mlir = matmul.compile(*matmul_arguments(size, size), wraps, target="sm_80").asm["mlir"]
    assert "cp.async.cg" in mlir and "cp.async.ca" not in mlir and "ld.global" not in mlir


@tk.jit
def repeat(out, x, n, start, WRAPS: tl.constexpr, STEP: tl.constexpr = 1):
    i = tl.arange(0, 1024)
    tl.store(out + i, tl.load(x + inside(tl.multiple_of(start, 1024) + i * STEP, n, 1024, WRAPS)))


@pytest.mark.parametrize("n", [6, 48, tl.constexpr(128)])
def test_a_wrapped_tile_is_exact(device, n):
    x, out = np.arange(int(n), dtype=np.float16), np.zeros(1024, np.float16)
    repeat[(1,)](out, x, n, 1024, True)
    assert_array_equal(out, np.arange(1024, 2048) % int(n))


def test_cpu_warns_of_clamped_runs():
    x, out = np.arange(1, 49, dtype=np.float16), np.zeros(1024, np.float16)
    with tk.use_device("cpu"), pytest.warns(UserWarning, match=f"{CLAMPED}.* up to 15"):
        repeat[(1,)](out, x, 48, 0, False)
    assert_array_equal(out, np.pad(x, (0, 976), constant_values=1))


def test_a_hint_that_is_false_before_the_wrap_is_a_fault():
    x, out = np.zeros(48, np.float16), np.zeros(1024, np.float16)
    with tk.use_device("cpu"), pytest.raises(tk.KernelFault, match="each run of 16 elements"):
        repeat[(1,)](out, x, 48, 0, True, STEP=3)
