"""Matrices whose rows are not a multiple of 16 elements long."""

import numpy as np
import pytest
from devices.support import blank, same, small_ints

import tilekit as tk
import tilekit.language as tl


@tk.jit
def product(a, b, out, M, sizes, BLOCK: tl.constexpr = 64):
    N, K = sizes
    rows, columns, k = (
        tl.program_id(0) * BLOCK + tl.arange(0, BLOCK),
        tl.program_id(1) * BLOCK + tl.arange(0, BLOCK),
        tl.arange(0, 32),
    )
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, 32):
        left = tl.load(a + (rows % M)[:, None] * K + (start + k)[None, :], mask=(start + k < K)[None, :], other=0.0)
        right = tl.load(b + (start + k)[:, None] * N + (columns % N)[None, :], mask=(start + k < K)[:, None], other=0.0)
        acc = tl.dot(left, right, acc)
    inside = (rows < M)[:, None] & (columns < N)[None, :]
    tl.store(out + rows[:, None] * N + columns[None, :], acc.to(tl.float16), mask=inside)


def arguments(m, n, k):
    return (
        small_ints(0, (m, k), np.float16, 2),
        small_ints(1, (k, n), np.float16, 2),
        blank((m, n), np.float16),
        m,
        (n, k),
    )


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("sizes", [(72, 88, 104), (72, 84, 42), (72, 85, 41)])
def test_the_product(sizes):
    a, b, out, *numbers = arguments(*sizes)
    product[2, 2](a, b, out, *numbers, BLOCK=128 if sizes[2] % 2 else 64)
    same(out, a.astype(np.float32) @ b.astype(np.float32))
