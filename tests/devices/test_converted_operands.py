"""Dots whose operands are widened first, or are of 8 or 32 bits and come from another dot."""

import numpy as np
import pytest
from devices.support import bfloat16, blank, check, float8_e4m3, float8_e5m2, normal, same, small_ints
from devices.test_scheduled_loops import exact, tile

import tilekit as tk
import tilekit.language as tl

pytestmark = pytest.mark.usefixtures("device")


@tk.jit
def widened(a, b, PRECISION: tl.constexpr):
    return (tl.dot(a.to(tl.float32), b.to(tl.float32).T, input_precision=PRECISION),)


@pytest.mark.parametrize(
    "first, second",
    [
        (np.float16, np.float16),
        (bfloat16, float8_e4m3),
        (np.float16, bfloat16),
        (np.uint8, bfloat16),
        (np.int8, float8_e5m2),
    ],
)
def test_widened_operands_keep_every_bit(first, second):
    a = (abs(normal(0, (64, 32), np.float32)) * 30).astype(first)
    b = np.diag(normal(1, 32, np.float32) * 30).astype(second)  # one term in each sum, so that the order is no matter
    check(widened, [a, b], [exact(a, b.T).astype(np.float32) + 0], "tf32", tolerance=1e-9)


@tk.jit
def chained(
    q, k, v, scales, out, steps, row_stride, column_stride, ROWS: tl.constexpr, KEYS: tl.constexpr, TYPE: tl.constexpr
):
    i, j, d = tl.arange(0, ROWS), tl.arange(0, KEYS), tl.arange(0, 64)
    queries, acc = tl.load(tile(q, 64, i, d)), tl.zeros((ROWS, 64), out.dtype.element_ty)
    for step in range(steps):
        keys = step * KEYS + j
        weights = tl.clamp(tl.dot(queries, tl.load(tile(k, 64, keys, d)).T), -7, 7).to(TYPE)
        values = tl.load(v + keys[:, None] * row_stride + d[None, :] * column_stride)
        if scales is not None:
            values *= tl.load(scales + keys)[:, None]
        acc += tl.dot(weights, values.to(TYPE))
    tl.store(tile(out, 64, i, d), acc)


@pytest.mark.parametrize(
    "stored, multiplied, order, is_scaled, rows, keys, stages",
    [
        (np.float32, tl.float32, "C", False, 128, 32, 3),
        (np.float32, tl.float32, "C", False, 64, 16, 1),
        (np.float16, tl.float32, "C", True, 64, 64, 2),
        (np.float16, tl.float32, "F", False, 64, 32, 3),
        (float8_e4m3, tl.float8e4nv, "C", False, 128, 64, 3),
        (np.int8, tl.int8, "C", True, 64, 32, 2),
        (np.int8, tl.int8, "F", False, 64, 64, 3),
    ],
)
def test_a_result_is_the_next_dots_operand(stored, multiplied, order, is_scaled, rows, keys, stages):
    length = 3 * keys
    q, k = small_ints(0, (rows, 64), np.float16, 1), small_ints(1, (length, 64), np.float16, 1)
    v, scales = small_ints(2, (length, 64), stored).copy(order), small_ints(3, length, stored, 2) if is_scaled else None
    out = blank((rows, 64), np.int32 if multiplied is tl.int8 else np.float32)
    strides = (64, 1) if order == "C" else (1, length)
    chained[(1,)](q, k, v, scales, out, 3, *strides, rows, keys, multiplied, num_warps=rows // 16, num_stages=stages)
    same(out, exact(exact(q, k.T).clip(-7, 7), v * scales[:, None] if is_scaled else v))
