"""Loops of dots that stray from the usual matmul, and must be right under whatever schedule they get."""

import numpy as np
import pytest
from devices.support import blank, same, small_ints

import tilekit as tk
import tilekit.language as tl
from tilekit.tools.tensor_descriptor import TensorDescriptor

pytestmark = pytest.mark.usefixtures("device")
A, B = small_ints(0, (64, 512), np.float16, 2), small_ints(1, (512, 64), np.float16, 2)


def exact(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


@tk.jit
def tile(base, stride, rows, columns):
    return base + rows[:, None] * stride + columns[None, :]


@pytest.mark.parametrize(
    "update, shifts",
    [
        ("zero", [16, 0, 0, 0, 0]),
        ("cancel", [16, 0, 0, 0, 0]),
        ("constant", [16, 48, 48, 48, 48]),
        ("double", [16, 32, 64, 128, 256]),
        ("step", [16, 32, 48, 64, 80]),
    ],
)
def test_a_carried_scalar_in_an_address(update, shifts):
    @tk.jit
    def kernel(a, b, out, K, shift, UPDATE: tl.constexpr):
        i, k = tl.arange(0, 64), tl.arange(0, 32)
        acc = tl.zeros((64, 64), tl.float32)
        for start in range(0, K, 32):
            acc = tl.dot(tl.load(tile(a, 512, i, shift + start + k)), tl.load(tile(b, 64, start + k, i)), acc)
            if UPDATE == "zero":
                shift = 0
            elif UPDATE == "cancel":
                shift = 2 * shift - shift - shift
            elif UPDATE == "constant":
                shift = 48
            elif UPDATE == "double":
                shift *= 2
            else:
                shift += 16
        tl.store(tile(out, 64, i, i), acc)

    out = blank((64, 64), np.float32)
    kernel[(1,)](A, B, out, 160, 16, update)
    columns = np.concatenate([shift + 32 * n + np.arange(32) for n, shift in enumerate(shifts)])
    same(out, exact(A[:, columns], B[:160]))


@pytest.mark.parametrize("grouped", [False, True])
def test_an_index_along_k_that_is_divided(grouped):
    @tk.jit
    def kernel(a, b, out, K, period, GROUPED: tl.constexpr):
        i = tl.arange(0, 64)
        acc = tl.zeros((64, 64), tl.float32)
        for start in range(0, K, 32):
            k = start + tl.arange(0, 32)
            columns = k // period * 128 + k % period if GROUPED else k % period
            acc = tl.dot(tl.load(tile(a, 512, i, columns)), tl.load(tile(b, 64, k, i)), acc)
        tl.store(tile(out, 64, i, i), acc)

    out, k = blank((64, 64), np.float32), np.arange(160)
    kernel[(1,)](A, B, out, 160, 48, grouped)
    same(out, exact(A[:, k // 48 * 128 * grouped + k % 48], B[:160]))


@pytest.mark.parametrize("stages", [2, 3])
def test_operands_that_are_read_again_after_their_dot(stages):
    @tk.jit
    def kernel(a, b, out, sums, K):
        i, k = tl.arange(0, 64), tl.arange(0, 32)
        acc, total = tl.zeros((64, 64), tl.float32), tl.zeros((64,), tl.float32)
        for start in range(0, K, 32):
            left, right = tl.load(tile(a, 512, i, start + k)), tl.load(tile(b, 64, start + k, i))
            acc = tl.dot(left, right, acc)
            total += tl.sum(left.to(tl.float32), 1) + tl.sum(right.to(tl.float32), 0)
        tl.store(tile(out, 64, i, i), acc)
        tl.store(sums + i, total)

    out, sums = blank((64, 64), np.float32), blank(64, np.float32)
    kernel[(1,)](A, B, out, sums, 256, num_stages=stages)
    same(out, exact(A[:, :256], B[:256]))
    same(sums, A[:, :256].sum(1) + B[:256].sum(0))


def test_one_descriptor_that_feeds_both_a_dot_and_the_threads():
    @tk.jit
    def kernel(a, b, out, K):
        i = tl.arange(0, 64)
        right = b.load([0, 0])
        acc, side = tl.zeros((64, 64), tl.float32), tl.zeros((64, 64), tl.float32)
        for start in tl.range(0, K, 64):
            side += a.load([0, 448 - start])
            acc = tl.dot(a.load([0, start]), right, acc)
        tl.store(tile(out, 64, i, i), acc + side)

    out, blocks = blank((64, 64), np.float32), np.split(A.astype(np.float32), 8, axis=1)
    kernel[(1,)](*(TensorDescriptor.from_tensor(x, [64, 64]) for x in (A, B)), out, 384)
    same(out, exact(sum(blocks[:6]), B[:64]) + sum(blocks[2:]))


@pytest.mark.parametrize("stages", [1, 3])
def test_blocks_that_threads_read_and_tma_refills(stages):
    @tk.jit
    def kernel(source, out, K, STAGES: tl.constexpr):
        acc = tl.zeros((64, 64), tl.float32)
        for start in tl.range(0, K, 64, num_stages=STAGES):
            acc += source.load([start, 0])
        tl.store(tile(out, 64, tl.arange(0, 64), tl.arange(0, 64)), acc)

    out = blank((64, 64), np.float32)
    kernel[(1,)](TensorDescriptor.from_tensor(B, [64, 64]), out, 512, stages)
    same(out, B.reshape(8, 64, 64).sum(0))


def test_more_stages_than_fit():
    @tk.jit
    def kernel(a, b, out, K):
        i = tl.arange(0, 64)
        acc = tl.zeros((64, 64), tl.float32)
        for start in range(0, K, 64):
            acc = tl.dot(tl.load(tile(a, 512, i, start + i)), tl.load(tile(b, 64, start + i, i)), acc)
        tl.store(tile(out, 64, i, i), acc)

    out = blank((64, 64), np.float32)
    kernel[(1,)](A, B, out, 512, num_stages=40)
    same(out, exact(A, B))


@tk.jit
def gathered_and_scaled(a, b, table, scales, out, K, M: tl.constexpr):
    i, m = tl.arange(0, 64), tl.arange(0, M)
    acc = tl.zeros((M, 64), tl.float32)
    for start in range(0, K, 64):
        rows = tl.load(table + start + i)
        left, right = tl.load(tile(a, 512, m, start + i)), tl.load(tile(b, 64, rows, i))
        scale = tl.load(scales + start + i)
        acc += tl.dot(left, right) * scale[None, :]
    tl.store(tile(out, 64, m, i), acc)


@pytest.mark.parametrize("M, K", [(128, 0), (128, 64), (128, 448), (64, 448)])
def test_a_gathered_operand_beside_a_plain_one_and_scales(M, K):
    table, scales = np.random.default_rng(0).permutation(512).astype(np.int32), small_ints(2, 512, np.float32)
    a, out = small_ints(3, (M, 512), np.float16, 2), blank((M, 64), np.float32)
    gathered_and_scaled[(1,)](a, B, table, scales, out, K, M)
    parts = [exact(a[:, k : k + 64], B[table[k : k + 64]]) * scales[k : k + 64] for k in range(0, K, 64)]
    np.testing.assert_array_equal(out, sum(parts, np.zeros((M, 64))))


@tk.jit
def segments(a, b, bounds, out):
    """a[first:last].T @ b[first:last], where the pointers start in the middle of their arrays."""
    i = tl.arange(0, 64)
    first, last = tl.load(bounds + 2 * tl.program_id(0)), tl.load(bounds + 2 * tl.program_id(0) + 1)
    acc = tl.zeros((64, 64), tl.float32)
    for start in range(first, last, 64):
        inside = (start + i)[:, None] < last
        left = tl.load(tile(a + 256 * 64, 64, start + i, i), inside, 0.0)
        right = tl.load(tile(b + 256 * 64, 64, start + i, i), inside, 0.0)
        acc = tl.dot(left.T, right, acc)
    tl.store(tile(out + tl.program_id(0) * 4096, 64, i, i), acc)


def test_bounds_that_come_from_memory():
    bounds = np.array([[-256, 256], [-251, -250], [7, 7], [9, 3], [-13, 190], [200, 256]], np.int32)
    a, out = A.T.copy(), blank((len(bounds), 64, 64), np.float32)
    segments[(len(bounds),)](a, B, bounds, out)
    same(out, [exact(a[first:last].T, B[first:last]) for first, last in bounds + 256])


@tk.jit
def wrapped_rows(a, b, out, M, K, USE: tl.constexpr):
    i = tl.arange(0, 64)
    rows = tl.program_id(0) * 64 + i
    acc = tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 64):
        left = tl.load(tile(a, K, rows % M, start + i))
        acc = tl.dot(left, tl.load(tile(b, 64, start + i, i)), acc)
    if USE == "summed":
        acc += tl.sum(acc, 0)[None, :]
    tl.store(tile(out, 64, rows, i), acc, rows[:, None] < M + 16 * (USE == "other bound"))


@pytest.mark.parametrize("use", ["masked", "summed", "other bound"])
def test_rows_that_wrap_round(use):
    a, out = A.reshape(-1, 256)[:80], blank((128, 64), np.float32)
    wrapped_rows[(2,)](a, B, out, 80, 256, use)
    want = exact(a[np.arange(128) % 80], B[:256]).reshape(2, 64, 64)
    want = (want + want.sum(1, keepdims=True) * (use == "summed")).reshape(128, 64)
    want[96 if use == "other bound" else 80 :] = -777
    same(out, want)


@tk.jit
def packed_weights(a, packed, out, K):
    i = tl.arange(0, 64)
    acc = tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 64):
        words = tl.load(tile(packed, 64, (start + i) // 8, i))
        weights = (words >> (i % 8 * 4)[:, None]) & 15
        acc = tl.dot(tl.load(tile(a, 512, i, start + i)), weights.to(tl.float16), acc)
    tl.store(tile(out, 64, i, i), acc)


@pytest.mark.parametrize("K", [64, 384])
def test_weights_that_are_unpacked(K):
    packed, out = np.random.default_rng(0).integers(-(2**31), 2**31, (64, 64), np.int32), blank((64, 64), np.float32)
    packed_weights[(1,)](A, packed, out, K)
    weights = (packed[:, None, :] >> 4 * np.arange(8)[:, None] & 15).reshape(512, 64)
    same(out, exact(A[:, :K], weights[:K]))


@tk.jit
def three_dots(a, b, out, K, BM: tl.constexpr = 64):
    m, i = tl.arange(0, BM), tl.arange(0, 64)
    first, second = tl.load(tile(a, 64, m, i)), tl.load(tile(a, 64, BM + m, i))
    acc = tl.zeros((BM, 64), tl.float32)
    for start in range(0, K, 64):
        keys = tl.load(tile(b, 64, start + i, i))
        scores = tl.minimum(tl.dot(first, keys.T), 3.0)
        if start == 128:
            scores = tl.where(m[:, None] >= i[None, :], scores, 0.0)
        scores -= tl.dot(second, keys.T)
        acc = tl.dot(scores.to(tl.float16), keys, acc)
    tl.store(tile(out, 64, m, i), acc)


@pytest.mark.parametrize("rows, stages", [(64, 3), (128, 3), (64, 2)])
def test_three_dots_and_a_branch(rows, stages):
    a, out = A.reshape(-1, 64), blank((rows, 64), np.float32)
    three_dots[(1,)](a, B, out, 384, rows, num_warps=rows // 16, num_stages=stages)
    scores = np.minimum(exact(a[:rows], B[:384].T), 3)
    scores[:, 128:192] *= np.tri(rows, 64)
    same(out, exact(scores - exact(a[rows : 2 * rows], B[:384].T), B[:384]))


def test_a_tile_that_is_only_kept_for_after_the_loop():
    @tk.jit
    def kernel(a, b, out, K):
        i = tl.arange(0, 64)
        acc, last = tl.zeros((64, 64), tl.float32), tl.zeros((64, 64), tl.float16)
        for start in range(0, K, 64):
            last = tl.load(tile(b, 64, start + i, i))
            acc = tl.dot(tl.load(tile(a, 512, i, start + i)), last, acc)
        tl.store(tile(out, 64, i, i), acc + last)

    out = blank((64, 64), np.float32)
    kernel[(1,)](A, B, out, 256)
    same(out, exact(A[:, :256], B[:256]) + B[192:256])


def test_an_operand_that_no_asynchronous_copy_can_load():
    @tk.jit
    def kernel(a, b, out, K):
        i, k = tl.arange(0, 64), tl.arange(0, 32)
        acc = tl.zeros((64, 64), tl.float32)
        for start in range(0, K, 32):
            acc = tl.dot(tl.load(tile(a + 1, 511, i, start + k)), tl.load(tile(b, 64, start + k, i)), acc)
        tl.store(tile(out, 64, i, i), acc)

    out = blank((64, 64), np.float32)
    kernel[(1,)](A, B, out, 160)
    same(out, exact(A.ravel()[1 : 1 + 64 * 511].reshape(64, 511)[:, :160], B[:160]))


def test_a_small_operand_after_the_loop_does_not_hold_back_the_one_before_it():
    @tk.jit
    def kernel(a, b, small, out, K):
        left, acc = a.load([0, 0]), tl.zeros((64, 16), tl.float32)
        for start in range(0, K, 256):
            acc = tl.dot(left, b.load([start, 0]), acc)
        acc = tl.dot(tl.full((64, 16), 1, tl.float16), small.load([0, 0]), acc)
        tl.store(tile(out, 16, tl.arange(0, 64), tl.arange(0, 16)), acc)

    b, out = B.reshape(-1, 16), blank((64, 16), np.float32)
    blocks = (A, [64, 256]), (b, [256, 16]), (b, [16, 16])
    kernel[(1,)](*(TensorDescriptor.from_tensor(*each) for each in blocks), out, 2048, num_stages=2)
    same(out, exact(A[:, :256], b.reshape(8, 256, 16).sum(0)) + b[:16].sum(0))


@tk.jit
def shared_keys_and_values(q, cache, table, out, pages):
    """Its queries and two stages leave no room for the output's way through shared memory."""
    i, wide = tl.arange(0, 64), tl.arange(0, 512)
    queries, more_queries = tl.load(tile(q, 576, i, wide)), tl.load(tile(q + 512, 576, i, i))
    acc, total = tl.zeros((64, 512), tl.float32), tl.zeros((64,), tl.float32)
    for page in range(pages):
        rows = tl.load(table + page) * 64 + i
        keys, more_keys = tl.load(tile(cache, 576, rows, wide)), tl.load(tile(cache + 512, 576, rows, i))
        scores = tl.dot(queries, keys.T) + tl.dot(more_queries, more_keys.T)
        weights = tl.maximum(scores - tl.max(scores, 1)[:, None], -3.0)
        total += tl.sum(weights, 1)
        acc = tl.dot(weights.to(tl.float16), keys, acc)
    tl.store(tile(out, 512, i, wide), acc + total[:, None])


@pytest.mark.devices("sim:sm_90", "cuda:sm_90")
def test_an_epilogue_in_the_buffers_of_a_producer():
    q, cache = small_ints(0, (64, 576), np.float16, 1), small_ints(1, (3, 64, 576), np.float16, 1)
    table, out = np.int32([2, 0, 1]), blank((64, 512), np.float32)
    shared_keys_and_values[(1,)](q, cache, table, out, 3, num_warps=8, num_stages=2)
    scores = np.stack([exact(q, page.T) for page in cache])
    weights = np.maximum(scores - scores.max(2, keepdims=True), -3)
    same(out, exact(weights, cache[..., :512]).sum(0) + weights.sum((0, 2))[:, None])


@tk.jit
def recurrence(x, gates, out, steps):
    i, state = tl.arange(0, 32), tl.zeros((32,), tl.float32)
    for step in range(steps):
        state = state * tl.load(gates + step * 32 + i) + tl.load(x + step * 32 + i)
        tl.store(out + step * 32 + i, state)


@pytest.mark.parametrize("steps, in_place", [(0, False), (3, False), (19, False), (19, True)])
def test_a_recurrence(steps, in_place):
    x, gates = small_ints(0, (21, 32), np.float32), small_ints(1, (21, 32), np.float16, 1)
    expected, given, state = x.copy(), x.copy(), 0
    for step in range(steps):  # in place, each step writes what the next one reads
        state = expected[step + 1] = state * gates[step] + (expected if in_place else x)[step]
    out = given if in_place else x.copy()
    recurrence[(1,)](given, gates, out[1:], steps, num_warps=2)
    same(out, expected)


@tk.jit
def scalar_recurrence(x, out, first, last):
    state = 0
    for step in range(first, last, 2):
        state = 2 * state + tl.load(x + step)
        tl.store(out + step, state)


@pytest.mark.parametrize("last, in_place", [(0, False), (6, False), (9, False), (22, False), (22, True)])
def test_a_recurrence_of_scalars(last, in_place):
    x = small_ints(0, last + 2, np.int32)
    expected, given, state = x.copy(), x.copy(), 0
    for step in range(1, last, 2):  # in place, each step writes what the next one reads
        state = expected[step + 2] = 2 * state + (expected if in_place else x)[step]
    out = given if in_place else x.copy()
    scalar_recurrence[(1,)](given[: max(last, 1)], out[2:] if last else out, 1, last)
    same(out, expected)


@tk.jit
def centered_rows(x, means, out, rows):
    columns = tl.arange(0, 512)
    for row in range(rows):
        values = tl.load(x + row * 512 + columns)
        mean = tl.load(means + row)
        tl.store(out + row * 512 + columns, values - mean * tl.max(values))


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_a_scalar_for_each_row_is_not_read_past_the_last(rows):
    x, means, out = A[:5].astype(np.float32), np.arange(rows, dtype=np.float32), blank((5, 512), np.float32)
    centered_rows[(1,)](x, means, out, rows)
    same(out[:rows], x[:rows] - means[:, None] * x[:rows].max(1, keepdims=True))


@tk.jit
def two_gradients(a, b, first, second):
    """On one warp group, the two results together would take all the registers."""
    i, k, n = tl.arange(0, 64), tl.arange(0, 32), tl.arange(0, 256)
    right = tl.load(tile(b, 256, k, n))
    kept = tl.dot(tl.load(tile(a, 512, i, k)), right)
    tl.store(tile(first, 256, i, n), tl.dot(tl.load(tile(a, 512, i, 32 + k)), right))
    tl.store(tile(second, 256, i, n), kept * 2)


def test_a_dot_whose_result_waits_while_another_is_stored():
    right, first, second = B.reshape(-1, 256)[:32], blank((64, 256), np.float32), blank((64, 256), np.float32)
    two_gradients[(1,)](A, right, first, second)
    same(first, exact(A[:, 32:64], right))
    same(second, 2 * exact(A[:, :32], right))


@tk.jit
def decayed_products(a, gates, b, out, K):
    """The first operand takes an exponential, and several warps need each of its elements."""
    m, k, n = tl.arange(0, 32), tl.arange(0, 64), tl.arange(0, 64)
    acc = tl.zeros((32, 64), tl.float32)
    for start in range(0, K, 64):
        decayed = tl.load(tile(a, K, m, start + k)) * tl.exp2(tl.load(tile(gates, K, m, start + k)))
        acc = tl.dot(decayed.to(tl.float16), tl.load(tile(b, 64, start + k, n)), acc)
    tl.store(tile(out, 64, m, n), acc)


@pytest.mark.parametrize("warps", [2, 8])
def test_an_operand_that_takes_much_work(warps):
    a, b = small_ints(0, (32, 192), np.float16), small_ints(1, (192, 64), np.float16)
    gates, out = small_ints(2, (32, 192), np.float32, 2), blank((32, 64), np.float32)
    decayed_products[(1,)](a, gates, b, out, 192, num_warps=warps)
    same(out, a * 2**gates @ b)
