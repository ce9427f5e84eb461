"""Ways of writing that are common in libraries, and that the compiler treats specially."""

import numpy as np
import pytest
from devices.support import blank, same, small_ints
from devices.test_scheduled_loops import A, B, exact, tile

import tilekit as tk
import tilekit.language as tl

pytestmark = pytest.mark.usefixtures("device")


@tk.jit
def convolution(x, weights, out, height, width, channel_stride, image_stride):
    """Channels first, 32 in and 16 out, with a 1×3 filter."""
    pixels, o = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 16)
    image, row, column = pixels // width // height, pixels // width % height, pixels % width
    x += (image * image_stride)[:, None]
    acc = tl.zeros((64, 16), tl.float32)
    for step in range(6):
        tap, c = step // 2, step % 2 * 16 + tl.arange(0, 16)
        shifted = column + tap - 1
        pointers = x + (c * channel_stride)[None, :] + (row * width)[:, None] + shifted[:, None]
        left = tl.load(pointers, ((shifted >= 0) & (shifted < width))[:, None], 0)
        acc = tl.dot(left, tl.load(tile(weights + tap * 512, 16, c, o)), acc)
    tl.store(out + (image * 16 * channel_stride + row * width + column)[:, None] + o[None, :] * channel_stride, acc)


def test_a_convolution_with_channels_first():
    x, weights = small_ints(0, (2, 32, 16, 6), np.float16), small_ints(1, (3, 32, 16), np.float16)
    out, padded = blank((2, 16, 16, 6), np.float32), np.pad(x.astype(np.float32), [(0, 0)] * 3 + [(1, 1)])
    convolution[(3,)](x, weights, out, 16, 6, 96, 32 * 96)
    same(out, sum(np.einsum("nchw,co->nohw", padded[..., tap : tap + 6], weights[tap]) for tap in range(3)))


@tk.jit
def clamped_rows(a, b, out, M, K, CLAMP: tl.constexpr, USE: tl.constexpr):
    i = tl.arange(0, 64)
    rows = tl.program_id(0) * 64 + i
    inside = tl.where(rows < M, rows, 0) if CLAMP == "where" else tl.minimum(rows, M - 1)
    acc = tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 64):
        if USE == "masked load":
            left = tl.load(tile(a, K, inside, start + i), rows[:, None] < M, 0)
        else:
            left = tl.load(tile(a, K, inside, start + i))
        acc = tl.dot(left, tl.load(tile(b, 64, start + i, i)), acc)
    tl.store(tile(out, 64, rows, i), acc, rows[:, None] < M + (USE != "masked store"))


@pytest.mark.parametrize("use", ["masked store", "masked load", "stored"])
@pytest.mark.parametrize("clamp, stand_in", [("where", 0), ("minimum", 79)])
def test_rows_that_are_clamped(clamp, stand_in, use):
    a, out = A.reshape(-1, 256)[:80], blank((128, 64), np.float32)
    clamped_rows[(2,)](a, B, out, 80, 256, clamp, use)
    product = exact(a, B[:256])
    same(out[:80], product)
    same(out[80], {"masked store": -777, "masked load": 0, "stored": product[stand_in]}[use])
    same(out[81:], -777)


@tk.jit
def tiles_counted_twice(a, b, out, M, K, LAG: tl.constexpr):
    i, stored = tl.arange(0, 64), tl.program_id(0) - 2 - LAG
    for loaded in tl.range(tl.program_id(0), tl.cdiv(M, 64), 2, flatten=True):
        rows = loaded % 3 * 64 + i
        rows = tl.where(rows < M, rows, 0)
        acc = tl.zeros((64, 64), tl.float32)
        for start in range(0, K, 64):
            left = tl.load(tile(a, K, rows, start + i))
            acc = tl.dot(left, tl.load(tile(b, 64, start + i, i)), acc)
        stored += 2
        own_rows = stored % 3 * 64 + i
        tl.store(tile(out, 64, own_rows, i), acc, own_rows[:, None] < M)


@pytest.mark.parametrize("lag, order", [(0, [0, 1, 2]), (-1, [2, 0, 1])])
def test_a_second_counter_of_tiles(lag, order):
    a, out = A.reshape(-1, 128)[:192], blank((3, 64, 64), np.float32)
    tiles_counted_twice[(2,)](a, B, out, 192, 128, lag)
    same(out, exact(a, B[:128]).reshape(3, 64, 64)[order])


@tk.jit
def counted_by_while(a, b, out, last, first, start, end, TEST: tl.constexpr):
    i, at, acc = tl.arange(0, 64), first, tl.zeros((64, 64), tl.float32)
    while at < end if TEST == "end" else (end > at and (at >= start if TEST != "at most" else at <= start)):
        left = tl.load(tile(a, 512, i, at + i))
        acc = tl.dot(left, tl.load(tile(b, 64, at + i, i)), acc)
        at += 64
        if TEST == "moving end":
            end -= 64
    tl.store(tile(out, 64, i, i), acc)
    tl.store(last, at)


@pytest.mark.parametrize(
    "test, first, start, end, stops_at",
    [
        ("end", 64, 0, 400, 448),
        ("end", 128, 0, 128, 128),
        ("at least", 64, 64, 256, 256),
        ("at least", 64, 80, 256, 64),
        ("at most", 0, 128, 512, 192),
        ("moving end", 0, 0, 512, 256),
    ],
)
def test_a_while_loop_that_counts(test, first, start, end, stops_at):
    out, last = blank((64, 64), np.float32), blank(1, np.int32)
    counted_by_while[(1,)](A, B, out, last, first, start, end, test)
    same(out, exact(A[:, first:stops_at], B[first:stops_at]))
    assert last[0] == stops_at


@tk.jit
def grouped_matmul(a, b, out, sizes, groups):
    """Each program takes every `num_programs`-th tile, whichever group that is in."""
    i, number, tiles_before, rows_before = tl.arange(0, 64), tl.program_id(0), 0, 0
    for group in range(groups):
        size = tl.load(sizes + group)
        while number >= tiles_before and number < tiles_before + tl.cdiv(size, 64):
            rows, acc = (number - tiles_before) * 64 + i, tl.zeros((64, 64), tl.float32)
            for start in range(0, 128, 64):
                left = tl.load(tile(a, 128, rows_before + rows, start + i), rows[:, None] < size, 0)
                acc = tl.dot(left, tl.load(tile(b, 64, group * 128 + start + i, i)), acc)
            tl.store(tile(out, 64, rows_before + rows, i), acc, rows[:, None] < size)
            number += tl.num_programs(0)
        tiles_before += tl.cdiv(size, 64)
        rows_before += size


def test_a_grouped_matmul():
    sizes, a, out = np.array([70, 0, 6, 180], np.int32), A.reshape(256, 128), blank((256, 64), np.float32)
    grouped_matmul[(2,)](a, B, out, sizes, 4)
    same(out, np.concatenate(list(map(exact, np.split(a, sizes.cumsum()[:-1]), B.reshape(4, 128, 64)))))


@tk.jit
def along_a_row(x, out, n, BLOCK: tl.constexpr):
    largest = -float("inf")
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        largest = tl.maximum(largest, tl.max(tl.load(x + i, i < n, -float("inf"))))
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        tl.store(out + i, tl.load(x + i, i < n) - largest, i < n)


@pytest.mark.parametrize("n, in_place", [(0, False), (300, False), (1024, False), (1700, True), (2304, False)])
def test_loops_along_a_row(n, in_place):
    x = np.random.default_rng(0).permutation(2400).astype(np.float32)
    out = x if in_place else blank(2400, np.float32)
    want = np.concatenate([x[:n] - x[:n].max(initial=0), out[n:]])
    along_a_row[(1,)](x, out, n, 256)
    same(out, want)


@tk.jit
def column_sums(x, out, rows):
    """As Inductor writes the gradient of a normalization's weights."""
    i, total = tl.arange(0, 2048)[None, :], tl.zeros((1, 2048), tl.float32)
    for row in range(rows):
        total += tl.sum(tl.load(x + row * 2048 + i).to(tl.float32), 0)
    tl.store(out + i, total)


def test_rows_that_are_added_to_a_tile_with_one_more_axis():
    x, out = small_ints(0, (5, 2048), np.float16), blank(2048, np.float32)
    column_sums[(1,)](x, out, 5)
    same(out, x.sum(0))


@tk.jit
def partner_of(pairs):
    """Each element's neighbour along the middle axis, as Inductor's sort finds it."""
    return tl.sum(pairs, 1)[:, None, :] - pairs


@tk.jit
def pairs_sorted(x, places):
    at = tl.arange(0, 32)[:, None] * 64 + tl.arange(0, 64)[None, :]
    values, indices = tl.load(x + at), tl.broadcast_to(tl.arange(0, 64)[None, :], (32, 64))
    values, indices = tl.reshape(values, (256, 2, 4)), tl.reshape(indices, (256, 2, 4))
    other_values = partner_of(values)
    other_indices = partner_of(indices)
    swaps = (values > other_values) == (tl.arange(0, 2) == 0)[None, :, None]
    tl.store(places + at, tl.reshape(tl.where(swaps, other_indices, indices), (32, 64)))


def test_indices_that_move_with_their_values():
    x, places = np.random.default_rng(0).permutation(2048).astype(np.int32), blank((256, 2, 4), np.int32)
    pairs_sorted[(1,)](x, places)
    indices = (np.arange(2048) % 64).reshape(256, 2, 4)
    same(places, np.take_along_axis(indices, x.reshape(256, 2, 4).argsort(1), 1))


@tk.jit
def operand_from_a_branch(a, b, out, is_first):
    i = tl.arange(0, 64)
    right = tl.zeros((64, 64), tl.float16) if is_first else tl.load(b + i[:, None] + i[None, :] * 64)
    tl.store(tile(out, 64, i, i), tl.dot(tl.load(tile(a, 512, i, i)), right))


@pytest.mark.parametrize("is_first", [False, True])
def test_a_column_major_operand_from_a_branch(is_first):
    out = blank((64, 64), np.float32)
    operand_from_a_branch[(1,)](A, B, out, is_first)
    same(out, exact(A[:, :64], B[:64].T) * (not is_first))


@tk.jit
def computed_operand(a, b, out, steps, FORM: tl.constexpr):
    i = tl.arange(0, 64)
    pointers = b + i[:, None] + i[None, :] * 64
    acc, right = tl.zeros((64, 64), tl.float32), tl.load(pointers)
    for step in range(steps):
        scores = tl.dot(tl.load(tile(a, 512, i, i)), right if FORM == "carried" else tl.load(pointers) * FORM)
        acc = tl.dot(tl.minimum(tl.abs(scores), 3).to(tl.float16), tl.load(tile(a, 512, i, i)), acc)
        right = tl.load(pointers + step * 4096)
    tl.store(tile(out, 64, i, i), acc)


@pytest.mark.parametrize(("form", "scale"), [("carried", 1), (2, 2)])
def test_a_column_major_operand_that_is_carried_or_scaled(form, scale):
    out = blank((64, 64), np.float32)
    computed_operand[(1,)](A, B, out, 2, form)
    same(out, 2 * exact(np.minimum(abs(exact(A[:, :64], B[:64].T * scale)), 3), A[:, :64]))


@tk.jit
def running_sum(x, out, start):
    i = start + tl.arange(0, 1024)
    tl.store(out + i, tl.cumsum(tl.load(x + i)))


def test_a_scan_of_one_unaligned_row():
    x, out = small_ints(0, 1027, np.int32), blank(1027, np.int32)
    running_sum[(1,)](x, out, 3)
    same(out[3:], x[3:].cumsum())


@tk.jit
def strided_copy(x, out, stride: tl.int64):
    i = tl.arange(0, 1024)
    tl.store(out + i, tl.load(x + i * stride) + (stride << 40))


def test_an_annotated_integer_of_one_keeps_its_type():
    x, out = np.arange(3072), blank(1024, np.int64)
    for stride in 1, 3, 1:
        strided_copy[(1,)](x, out, stride)
        same(out, x[::stride][:1024] + (stride << 40))


@pytest.mark.devices("cpu")
@pytest.mark.usefixtures("device")
def test_values_left_over_from_unpacking_are_dropped():
    @tk.jit
    def two_of_three_axes(out):
        row, column = tl.program_id(0), tl.program_id(1), tl.program_id(2)
        tl.store(out + row * 3 + column, 10 * row + column)

    out = blank((2, 3), np.int32)
    two_of_three_axes[2, 3](out)
    same(out, [[0, 1, 2], [10, 11, 12]])


@tk.jit
def grouped_by_search(a, b, out, counts, K, stride, SEARCH: tl.constexpr):
    """`counts` has each group's tiles. A program takes every `stride`-th tile, and looks for its group."""
    i, j, groups = tl.arange(0, 128), tl.arange(0, 64), tl.arange(0, 4)
    number = tl.program_id(0)
    while number < 5:
        if SEARCH == "loop":
            group, end = 0, tl.load(counts)
            while end <= number:
                group += 1
                end += tl.load(counts + group)
        else:
            ends = tl.cumsum(tl.load(counts + groups).to(tl.float32 if SEARCH == "floats" else tl.int32))
            group = tl.sum((ends <= number).to(tl.int32))
        acc = tl.zeros((128, 64), tl.float32)
        for start in range(0, K, 64):
            left = tl.load(tile(a, K, number * 128 + i, start + j))
            right = tl.load(tile(b + group * K * 64, 64, start + j, j))
            acc = tl.dot(left, right, acc)
        tl.store(tile(out, 64, number * 128 + i, j), acc)
        number += stride


@pytest.mark.parametrize("search", ["loop", "sums"])
def test_a_grouped_matmul_that_searches_for_its_group(search):
    a, b = small_ints(0, (640, 128), np.float16, 2), small_ints(1, (4, 128, 64), np.float16, 2)
    out, counts = blank((640, 64), np.float32), np.array([2, 0, 1, 2], np.int32)
    grouped_by_search[(2,)](a, b, out, counts, 128, 2, search, num_warps=8)
    same(out, np.concatenate([exact(rows, weights) for rows, weights in zip(np.split(a, 5), b.repeat(counts, 0))]))
