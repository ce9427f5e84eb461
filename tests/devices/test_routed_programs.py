"""Programs whose weights a table chooses. However they are reordered, each must run exactly once."""

import numpy as np
import pytest
from devices.support import same, small_ints

import tilekit as tk
import tilekit.language as tl

pytestmark = pytest.mark.usefixtures("device")
X, WEIGHTS = small_ints(0, (64, 32), np.float16, 2), small_ints(1, (3, 5, 32, 64), np.float16, 2)
ORDERS = ("rows first", "columns first", "quotient", "remainder", "grouped")


@tk.jit
def locate(rows, columns, ORDER: tl.constexpr):
    x, y = tl.program_id(0), tl.program_id(1)
    if ORDER == "rows first":
        return x, y
    if ORDER == "columns first":
        return y, x
    if ORDER == "quotient":
        return x // columns, x % columns
    if ORDER == "remainder":
        return x % rows, x // rows
    first = x // (4 * columns) * 4
    height = min(rows - first, 4)
    return first + x % (4 * columns) % height, x % (4 * columns) // height


@tk.jit
def expert_product(x, weights, expert, column, K):
    i, k = tl.arange(0, 64), tl.arange(0, 16)
    weights += (expert.to(tl.int64) * 5 + column) * 2048
    acc = tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 16):
        left = tl.load(x + i[:, None] * 32 + (start + k)[None, :])
        acc = tl.dot(left, tl.load(weights + (start + k)[:, None] * 64 + i[None, :]), acc)
    return acc


@tk.jit
def routed(x, weights, out, experts, used_rows, rows, columns, K, ORDER: tl.constexpr):
    """Adds to its output, so that a second run of a program would show. The table ends with the used rows."""
    row, column = locate(rows, columns, ORDER)
    if row >= used_rows:
        return
    batch = tl.program_id(2)
    expert = tl.load(experts + batch * used_rows + row)
    out += ((batch * rows + row) * columns + column) * 64 + tl.arange(0, 64)
    if expert < 0:
        tl.atomic_add(out, 0.5, sem="relaxed")
        return
    tl.atomic_add(out, 1 + tl.sum(expert_product(x, weights, expert, column, K), 1), sem="relaxed")


def grid_of(order, rows, columns, batches=1):
    return {"rows first": (rows, columns), "columns first": (columns, rows)}.get(order, (rows * columns, 1)) + (
        batches,
    )


def check(order, experts, rows, columns, programs=None):
    batches, used_rows = experts.shape
    out, expected = (np.zeros((batches, rows, columns, 64), np.float32) for _ in range(2))
    grid = (programs,) if programs else grid_of(order, rows, columns, batches)
    routed[grid](X, WEIGHTS, out, experts, used_rows, rows, columns, 32, order)
    sums = 1 + (X.astype(np.float32) @ WEIGHTS[:, :columns].astype(np.float32)).sum(-1)
    expected[:, :used_rows] = np.where(experts[..., None, None] < 0, 0.5, sums[experts])
    expected.reshape(-1, 64)[programs or expected.size :] = 0
    same(out, expected)


def in_runs(shape, dtype=np.int32):
    random, count = np.random.default_rng(0), np.prod(shape)
    return random.integers(-1, 3, count).repeat(random.integers(1, 6, count))[:count].reshape(shape).astype(dtype)


@pytest.mark.parametrize("order", ORDERS)
def test_each_way_of_numbering_the_programs(order, device):
    rows = 703 if "cuda" in device else 7  # a GPU reorders only if there are more programs than it runs at once
    check(order, in_runs((2, rows - 1)), rows, columns=5)


def test_more_rows_than_threads(device):
    experts = np.full((1, 4000 if "cuda" in device else 140), -1, np.int8)
    experts[0, 3:5], experts[0, 123:131] = 2, 1
    check("grouped", experts, experts.size, columns=2)


def test_a_grid_that_ends_inside_a_row(device):
    rows = 900 if "cuda" in device else 4
    check("quotient", in_runs((1, rows), np.int64), rows, columns=3, programs=3 * rows - 1)
