"""Loops of dots that are rewritten for speed: each must give the exact answer, and say that it was rewritten."""

import numpy as np
import pytest
from devices.support import blank, float8_e4m3, same, small_ints

import tilekit as tk
import tilekit.language as tl

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.devices("sim:sm_90", "sim:gfx942", "cuda")]
on_hopper = pytest.mark.devices("sim:sm_90", "cuda")


def said(kernel, *args, **options):
    remarks = kernel.compile(*args, target="sm_90", **options).remarks()
    return " ".join(remarks.message[remarks.kind == "applied"])


@tk.jit
def packed_matmul(a, words, scales, out, K, first, PER_WORD: tl.constexpr, BLOCK: tl.constexpr, M: tl.constexpr):
    rows, cols, ks = tl.arange(0, M), tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 32)
    bits: tl.constexpr = 32 // PER_WORD
    acc = tl.zeros((M, 64), tl.float32)
    for k0 in range(0, K, 32):
        k = first + k0 + ks
        packed = tl.load(words + (k // PER_WORD)[:, None] * 128 + cols[None, :])
        levels = (packed >> (k % PER_WORD * bits)[:, None]) & ((1 << bits) - 1)
        weights = (levels - 3).to(tl.float16) * tl.load(scales + cols // BLOCK)[None, :]
        acc += tl.dot(tl.load(a + rows[:, None] * K + (k0 + ks)[None, :]), weights)
    tl.store(out + rows[:, None] * 128 + cols[None, :], acc)


@pytest.mark.parametrize("per_word, block, rows, first", [(8, 16, 16, 0), (4, 64, 64, 32), (16, 128, 32, 3)])
def test_packed_weights(per_word, block, rows, first):
    a, scales = small_ints(0, (rows, 96), np.float16, 2), small_ints(1, 8, np.float16, 2)
    words, out = np.random.default_rng(2).integers(-(2**31), 2**31, (40, 128), np.int32), blank((rows, 128), np.float32)
    args = a, words, scales, out, 96, first, per_word, block, rows
    packed_matmul[(2,)](*args)
    k, bits = first + np.arange(96), 32 // per_word
    levels = (words[k // per_word] >> (k % per_word * bits)[:, None]) & ((1 << bits) - 1)
    same(out, a.astype(np.float32) @ ((levels - 3) * scales[np.arange(128) // block]).astype(np.float32))
    remarks = said(packed_matmul, *args)
    assert "computed as its transpose" in remarks
    assert f"asked for {min(block, 64)} times" in remarks
    assert first % 16 or f"asked for {per_word} times" in remarks


@tk.jit
def nested_matmul(a, b, out, K):
    i = tl.arange(0, 64)
    acc = tl.load(out + i[:, None] * 64 + i[None, :])
    for outer in range(0, K, 128):
        for k0 in range(outer, min(outer + 128, K), 64):
            left, right = (
                tl.load(a + i[:, None] * K + k0 + i[None, :]),
                tl.load(b + (k0 + i[:, None]) * 64 + i[None, :]),
            )
            acc = tl.dot(left, right, acc, out_dtype=acc.dtype)
        acc += i[:, None]
    tl.store(out + i[:, None] * 64 + i[None, :], acc)


@on_hopper
@pytest.mark.parametrize("dtype, total", [(np.float32, np.float32), (np.int8, np.int32), (float8_e4m3, np.float32)])
def test_a_second_operand_that_runs_along_its_columns(dtype, total):
    a, b, out = small_ints(0, (64, 192), dtype, 2), small_ints(1, (192, 64), dtype, 2), small_ints(2, (64, 64), total)
    expected = out + a.astype(total) @ b.astype(total) + 2 * np.arange(64)[:, None]
    nested_matmul[(1,)](a, b, out, 192)
    same(out, expected)
    assert "computed as its transpose" in said(nested_matmul, a, b, out, 192)


@tk.jit
def masked_scores(a, b, out, shift, window, FORM: tl.constexpr):
    i, k = tl.arange(0, 64), tl.arange(0, 16)
    left, total = tl.load(a + i[:, None] * 16 + k[None, :]), tl.zeros((64, 64), tl.float32)
    for n0 in range(0, 384, 64):
        scores = tl.dot(left, tl.load(b + k[:, None] * 384 + (n0 + i)[None, :]))
        distance = (shift + i)[:, None] - (n0 + i)[None, :]
        if FORM == "window":
            scores = tl.where((distance >= 0) & (distance < window), scores, -50.0)
        elif FORM == "inverted":
            scores = tl.where((distance < 0) | ~(distance < window), -50.0, scores)
        else:
            scores = tl.where((distance.to(tl.int64) + window > 0) | (n0 == 64), scores, -50.0)
        total += scores
    tl.store(out + i[:, None] * 64 + i[None, :], total)


@pytest.mark.parametrize("form", ["window", "inverted", "wide"])
def test_a_mask_that_hides_nothing_in_some_iterations(form):
    a, b, out = small_ints(0, (64, 16), np.float16), small_ints(1, (16, 384), np.float16), blank((64, 64), np.float32)
    scores, columns = a.astype(np.float32) @ b.astype(np.float32), np.arange(384, dtype=np.int32)
    # The edges fall on, just before and just after a tile's corner. The last shift wraps round within a tile.
    for shift, window in (319, 255), (318, 254), (319, 254), (2**31 - 30, 2**31 - 1):
        distance = (np.int32(shift) + columns[:64])[:, None] - columns
        keeps = (distance >= 0) & (distance < window)
        if form == "wide":
            keeps = (distance.astype(np.int64) + window > 0) | (columns // 64 == 1)
        masked_scores[(1,)](a, b, out, shift, window, form)
        same(out, np.where(keeps, scores, -50).reshape(64, 6, 64).sum(1))
    assert "This mask is skipped" in said(masked_scores, a, b, out, 319, 255, form)


@tk.jit
def block_scaled(a, b, scales, out, K):
    rows, i = tl.arange(0, 128), tl.arange(0, 64)
    acc = tl.zeros((128, 64), tl.float32)
    for k0 in range(0, K, 64):
        left, right = (
            tl.load(a + rows[:, None] * 320 + k0 + i[None, :]),
            tl.load(b + i[None, :] * 320 + k0 + i[:, None]),
        )
        acc += tl.dot(left, right) * tl.load(scales + rows * 5 + k0 // 64)[:, None]
    tl.store(out + rows[:, None] * 64 + i[None, :], acc)


@on_hopper
@pytest.mark.parametrize("iterations", [0, 1, 4, 5])
def test_scaled_dots_in_pairs(iterations):
    a, b = small_ints(0, (128, 320), np.int8), small_ints(1, (64, 320), np.int8)
    scales, out = small_ints(2, (128, 5), np.float32), blank((128, 64), np.float32)
    args, depth = (a, b, scales, out, 64 * iterations), 64 * iterations
    block_scaled[(1,)](*args, num_warps=8)
    same(out, (a * scales.repeat(64, 1))[:, :depth] @ b.T[:depth])
    assert "Iterations run in pairs" in said(block_scaled, *args, num_warps=8)


@tk.jit
def scaled_in_other_ways(a, b, scales, out, K, form: tl.constexpr, N: tl.constexpr = 96):
    rows, cols, i = tl.program_id(0) * 128 + tl.arange(0, 128), tl.arange(0, N), tl.arange(0, 64)
    acc = tl.zeros((128, N), tl.float32)
    previous = older = oldest = tl.full((128,), 3.0, tl.float32)
    for k0 in range(0, K, 64):
        left = tl.load(a + rows[:, None] * 320 + k0 + i[None, :])
        product = tl.dot(left, tl.load(b + cols[None, :] * 320 + k0 + i[:, None]))
        by_row, by_column = tl.load(scales + rows * 5 + k0 // 64), tl.load(scales + k0 + cols)
        if form == "rows and columns":
            acc += product * by_row[:, None] * by_column[None, :]
        elif form == "joined scales":
            acc += product * (by_row * tl.load(scales + k0))[:, None]
        elif form == "largest":
            acc = tl.maximum(acc, product + (by_column + k0)[None, :])
        elif form == "earlier scales":
            acc = acc * 2 + product * previous[:, None]
            previous = by_row
        else:
            acc += product * oldest[:, None]
            previous, older, oldest = by_row * 2, previous, older
    tl.store(out + rows[:, None] * N + cols[None, :], acc)


@on_hopper
@pytest.mark.parametrize("form", ["rows and columns", "joined scales", "largest", "earlier scales", "handed on"])
def test_paired_dots_keep_each_scale_with_its_own_product(form):
    a, b = small_ints(0, (384, 320), np.int8), small_ints(1, (96, 320), np.int8)
    scales = small_ints(2, (384, 5), np.float32)
    for depth in 128, 320:
        out, expected = blank((384, 96), np.float32), blank((384, 96), np.float32)
        scaled_in_other_ways[(3,)](a, b, scales, out, depth, form, num_warps=8)
        with tk.use_device("cpu"):
            scaled_in_other_ways[(3,)](a, b, scales, expected, depth, form)
        same(out, expected)
    remarks = said(scaled_in_other_ways, a, b, scales, out, 320, form, num_warps=8)
    assert "Iterations run in pairs" in remarks and "producer warp" in remarks


@tk.jit
def centre_rows(x, out, rows):
    cols = tl.arange(0, 512)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        values = tl.load(x + row * 512 + cols)
        tl.store(out + row * 512 + cols, values - tl.max(values))


@on_hopper
@pytest.mark.parametrize("in_place", [False, True])
def test_rows_that_are_read_reduced_and_written(in_place):
    x = small_ints(0, (9, 512), np.float32, 1000)
    out, expected = x if in_place else blank(x.shape, np.float32), x - x.max(1, keepdims=True)
    centre_rows[(2,)](x, out, 9)
    same(out, expected)
    assert in_place or "prefetches values (cp.async" in said(centre_rows, x, out, 9)


@tk.jit
def from_a_computed_start(a, b, out, window):
    i, m0 = tl.arange(0, 64), tl.program_id(0) * 64
    acc = tl.zeros((64, 64), tl.float32)
    for k0 in range(tl.maximum(m0 - window, 0) // 64 * 64, m0 + 64, 64):
        at = (k0 + i)[:, None] * 64 + i[None, :]
        acc += tl.dot(tl.load(a + at, mask=(k0 + i)[:, None] < 256), tl.load(b + at, mask=(k0 + i)[:, None] < 256))
    tl.store(out + (m0 + i)[:, None] * 64 + i[None, :], acc)


@pytest.mark.devices("sim:sm_90")
def test_a_loop_whose_start_differs_by_program_keeps_tma_at_the_launch():
    a, b = (small_ints(seed, (4, 64, 64), np.float16) for seed in (0, 1))
    out, products = blank((4, 64, 64), np.float32), a.astype(np.float32) @ b.astype(np.float32)
    ran = from_a_computed_start[(4,)](a, b, out, 64)
    same(out, products + np.concatenate([0 * products[:1], products[:-1]]))
    assert "async_tma_copy_global_to_local" in ran.asm["ttgir"]


@tk.jit
def interleaved_matmul(a, packed, table, out, K, HAS_TABLE: tl.constexpr):
    rows, cols, acc = tl.arange(0, 16), tl.arange(0, 64), tl.zeros((16, 64), tl.float32)
    for k0 in range(0, K, 64):
        pairs = tl.load(packed + cols[:, None] * 64 + (k0 // 2 + tl.arange(0, 32))[None, :])
        levels = tl.interleave(pairs & 15, pairs >> 4)
        weights = tl.load(table + levels.to(tl.int32)) * 2 if HAS_TABLE else levels.to(tl.float16) - 8
        acc += tl.dot(tl.load(a + rows[:, None] * K + (k0 + cols)[None, :]), weights.T)
    tl.store(out + rows[:, None] * 64 + cols[None, :], acc)


@pytest.mark.parametrize("has_table", [False, True])
def test_interleaved_weights_are_unpacked_in_the_dots_own_layout(has_table):
    a, table = small_ints(0, (16, 128), np.float16, 2), small_ints(1, 16, np.float16)
    packed, out = np.random.default_rng(2).integers(0, 256, (64, 64), np.uint8), blank((16, 64), np.float32)
    arguments = a, packed, table, out, 128, has_table
    interleaved_matmul[(1,)](*arguments)
    levels = np.stack([packed & 15, packed >> 4], 2).reshape(64, 128)
    same(out, a.astype(np.float32) @ (table[levels] * 2 if has_table else levels - 8.0).astype(np.float32).T)
    remarks = interleaved_matmul.compile(*arguments, target="sm_90").remarks()
    assert "cost" not in set(remarks.kind[remarks["pass"] == "assign-layouts"])


@tk.jit
def backward_pass(q, k, grad, offsets, dk, dq, steps, COLUMNS: tl.constexpr):
    rows, cols, d = tl.arange(0, 64), tl.arange(0, COLUMNS), tl.arange(0, 32)
    keys, total = tl.load(k + cols[:, None] * 32 + d[None, :]), tl.zeros((COLUMNS, 32), tl.float32)
    for step in range(steps):
        places = (step * 64 + rows)[:, None] * 32 + d[None, :]
        queries, grads = tl.load(q + places), tl.load(grad + places)
        scores = tl.dot(queries, keys.T) - tl.load(offsets + rows)[:, None]
        weights = tl.where(rows[:, None] + step >= cols[None, :], tl.clamp(scores, -3, 3), 0)
        changes = (weights * tl.clamp(tl.dot(grads, keys.T), -2, 2)).to(tl.float16)
        total += tl.dot(weights.to(tl.float16).T, grads) + tl.dot(changes.T, queries)
        tl.store(dq + places, tl.dot(changes, keys) + tl.sum(weights, 1)[:, None])
    tl.store(dk + cols[:, None] * 32 + d[None, :], total)


@pytest.mark.parametrize("columns", [32, 64])
def test_scores_that_later_dots_transpose(columns):
    q, grad = (small_ints(seed, (3, 64, 32), np.float16, 2) for seed in (0, 1))
    k, offsets = small_ints(2, (columns, 32), np.float16, 2), small_ints(3, 64, np.float32)
    dk, dq = blank((columns, 32), np.float32), blank((3, 64, 32), np.float32)
    arguments = q, k, grad, offsets, dk, dq, 3, columns
    backward_pass[(1,)](*arguments)
    is_kept = np.arange(64)[:, None] + np.arange(3)[:, None, None] >= np.arange(columns)
    weights = np.where(is_kept, np.clip(q @ k.T - offsets[:, None], -3, 3), 0)
    changes = weights * np.clip(grad @ k.T, -2, 2)
    same(dk, (weights.swapaxes(1, 2) @ grad + changes.swapaxes(1, 2) @ q).sum(0))
    same(dq, changes @ k + weights.sum(2, keepdims=True))
    assert ("later dots want its result" in said(backward_pass, *arguments)) == (columns == 64)


@tk.jit
def repeated_words(a, words, out, steps):
    i, acc = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for step in range(steps):
        packed = tl.load(words + (step * 64 + i)[:, None] * 16 + tl.arange(0, 16)[None, :])
        packed = tl.interleave(packed, packed)
        levels = tl.interleave(packed, packed) >> (i % 4 * 8)[None, :] & 15
        acc += tl.dot(tl.load(a + i[:, None] * 128 + (step * 64 + i)[None, :]), levels.to(tl.float16))
    tl.store(out + i[:, None] * 64 + i[None, :], acc)


def test_a_tile_that_is_interleaved_with_itself():
    a, out = small_ints(0, (64, 128), np.float16, 2), blank((64, 64), np.float32)
    words = np.random.default_rng(1).integers(0, 2**31, (128, 16), np.int32)
    repeated_words[(1,)](a, words, out, 2)
    same(out, a.astype(np.float32) @ (words.view(np.uint8) & 15))
    remarks = repeated_words.compile(a, words, out, 2, target="sm_90").remarks()
    assert "cost" not in set(remarks.kind[remarks["pass"] == "assign-layouts"])
