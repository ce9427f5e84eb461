"""A matmul keeps TMA however it turns its program's number into a row and a column."""

import numpy as np
import pytest
from devices.support import blank, same, small_ints

import tilekit as tk
import tilekit.language as tl
from tilekit._runtime.compiled import variant_of

BLOCK = tl.constexpr(64)


@tk.jit
def by_subtraction(pid, rows, columns):
    row = pid // columns
    return row, pid - row * columns


@tk.jit
def grouped(pid, rows, columns):
    per_group = 2 * columns
    first = pid // per_group * 2
    height = tl.minimum(rows - first, 2)
    return first + pid % per_group % height, pid % per_group // height


@tk.jit
def back_and_forth(pid, rows, columns):
    row, column = grouped(pid, rows, columns)
    return row, tl.where(row // 2 % 2 == 1, columns - 1 - column, column)


@tk.jit
def by_chiplet(pid, rows, columns):
    """Every fourth program takes the next tile of one run. The first runs may be one tile longer."""
    shortest, longer = rows * columns // 4, rows * columns % 4
    chiplet, place = pid % 4, pid // 4
    if chiplet < longer:
        pid = chiplet * (shortest + 1) + place
    else:
        pid = longer * (shortest + 1) + (chiplet - longer) * shortest + place
    return grouped(pid, rows, columns)


@tk.jit
def matmul(a, b, out, M, N, K, ORDER: tl.constexpr):
    """The store has no mask, so the launch must prove that no `%` wraps round."""
    row, column = ORDER(tl.program_id(0), tl.cdiv(M, BLOCK), tl.cdiv(N, BLOCK))
    i = tl.arange(0, BLOCK)
    m, n = (row * BLOCK + i) % M, (column * BLOCK + i) % N
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, K, BLOCK):
        left = tl.load(a + m[:, None] * K + (k + i)[None, :])
        acc = tl.dot(left, tl.load(b + (k + i)[:, None] * N + n[None, :]), acc)
    tl.store(out + (row * BLOCK + i)[:, None] * 256 + (column * BLOCK + i)[None, :], acc)


def launch(order, m, n):
    a, b, out = small_ints(0, (m, 64), np.float16), small_ints(1, (64, n), np.float16), blank((192, 256), np.float32)
    rows, columns = tk.cdiv(m, 64), tk.cdiv(n, 64)
    ran = matmul[(rows * columns,)](a, b, out, m, n, 64, order)
    product = a.astype(np.float32) @ b.astype(np.float32)
    same(out[:, : columns * 64], product[np.arange(rows * 64) % m][:, np.arange(columns * 64) % n])
    return ran


@pytest.mark.devices("sim:sm_90", "cuda")
@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("order", [by_subtraction, grouped, back_and_forth, by_chiplet])
def test_tma_is_kept_unless_an_index_really_wraps(order):
    whole, ragged = launch(order, 192, 128), launch(order, 192, 112)
    assert variant_of(whole).replaces is None
    if variant_of(whole).compilation.context.target.warp_roles:
        assert "async_tma_copy_global_to_local" in whole.asm["ttgir"]
    assert "async_tma_copy_global_to_local" not in ragged.asm["ttgir"]


@tk.jit
def coordinates(out, first, H, W):
    index = first + tl.program_id(0) * 64 + tl.arange(0, 64)
    image = index // (H * W)
    pixel = index - image * H * W
    y = pixel // W
    x = pixel - W * y
    not_a_remainder = index - image * H * H
    place = out + 4 * (index - first)
    tl.store(place, image)
    tl.store(place + 1, y)
    tl.store(place + 2, x)
    tl.store(place + 3, not_a_remainder)


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("first", [16, -160])
def test_remainders_written_as_subtractions(first):
    out, index = blank((256, 4), np.int32), first + np.arange(256)
    ran = coordinates[(4,)](out, first, 3, 16)
    image, pixel = np.trunc(index / 48), np.fmod(index, 48)
    same(out.T, [image, np.trunc(pixel / 16), np.fmod(pixel, 16), index - image * 9])
    assert (variant_of(ran).replaces is None) == (first >= 0)
