"""Descriptors whose blocks are matrices with extra axes of one, as for a batch and a head."""

import numpy as np
import pytest
from devices.support import blank, same, small_ints

import tilekit as tk
import tilekit.language as tl
from tilekit.tools.tensor_descriptor import TensorDescriptor


@tk.jit
def matmul_of_heads(a, b, c, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """a and c are (batch, rows, heads, columns), and b is (heads, columns, K)."""
    batch, head, row = tl.program_id(0), tl.program_id(1), tl.program_id(2) * BM
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        left = a.load([batch, row, head, k]).reshape(BM, BK)
        right = b.load([head, 0, k]).reshape(BN, BK)
        acc = tl.dot(left, right.T, acc)
    c.store([batch, row, head, 0], acc.reshape(1, BM, 1, BN).to(tl.float16))


def described(a, b, c, rows, columns, depth):
    blocks = [1, rows, 1, depth], [1, columns, depth], [1, rows, 1, columns]
    return *map(TensorDescriptor.from_tensor, (a, b, c), blocks), a.shape[-1], rows, columns, depth


def operands():
    a, b = small_ints(0, (2, 150, 3, 88), np.float16, 2), small_ints(1, (2, 40, 88), np.float16, 2)
    return a, b, blank((2, 150, 3, 40), np.float16)


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    "tile, options",
    [((64, 64, 32), {}), ((96, 48, 48), {}), ((128, 64, 32), {"num_ctas": 2}), ((64, 64, 32), {"disable": ["tma"]})],
)
def test_every_axis_keeps_its_bound(tile, options):
    a, b, c = operands()
    grid = 3, 3, tk.cdiv(150, tile[0])  # with a batch beyond the last, and a head that b lacks
    matmul_of_heads[grid](*described(a, b, c, *tile), **options)
    same(c[:, :, :2], np.einsum("bmhk,hnk->bmhn", a[:, :, :2].astype(np.float32), b))
    same(c[:, :, 2], 0)


@pytest.mark.usefixtures("device")
def test_a_block_that_is_used_in_both_shapes():
    @tk.jit
    def kernel(source, target):
        block = source.load([1, 0, 0])
        target.store([0, 0, 0], block)
        target.store([1, 0, 0], block.reshape(16, 16).T[None])

    x, out = small_ints(0, (2, 16, 16), np.float32), blank((2, 16, 16), np.float32)
    kernel[(1,)](*(TensorDescriptor.from_tensor(array, [1, 16, 16]) for array in (x, out)))
    same(out, [x[1], x[1].T])


@pytest.mark.usefixtures("device")
def test_a_block_of_one_repeated_value():
    @tk.jit
    def kernel(target):
        target.store([1, 0, 0], tl.full((1, 16, 16), 7, tl.float32))

    out = np.zeros((2, 16, 16), np.float32)
    kernel[(1,)](TensorDescriptor.from_tensor(out, [1, 16, 16]))
    same(out, np.stack([np.zeros((16, 16)), np.full((16, 16), 7)]))


def test_no_tile_passes_through_registers_on_its_way_to_wgmma():
    ttgir = matmul_of_heads.compile(*described(*operands(), 64, 64, 32), target="sm_90").asm["ttgir"]
    assert "tk.staged_store" in ttgir
    assert "ttg.local_load" not in ttgir and "tt.reshape" not in ttgir
