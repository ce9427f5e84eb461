import numpy as np
import pytest
from devices.support import bfloat16, blank, cells, check, float8_e4m3, float8_e5m2, normal, same, small_ints

import tilekit as tk
import tilekit.language as tl
from tilekit._backends.nvidia import select_mma

pytestmark = pytest.mark.usefixtures("device")

ACCUMULATORS = {
    np.float16: np.float32,
    bfloat16: np.float32,
    np.float32: np.float32,
    np.float64: np.float64,
    np.int8: np.int32,
    float8_e4m3: np.float32,
    float8_e5m2: np.float32,
}


def exact_dot(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


@tk.jit
def dot(a, b, c, PRECISION: tl.constexpr):
    return (tl.dot(a, b, c, input_precision=PRECISION, out_dtype=c.dtype),)


def check_dot(shape, dtype, accumulator, warps):
    *batch, m, n, k = shape
    a, b = small_ints(0, (*batch, m, k), dtype), small_ints(1, (*batch, k, n), dtype)
    c = small_ints(2, (*batch, m, n), accumulator)
    check(dot, [a, b, c], [(exact_dot(a, b) + c).astype(accumulator)], None, tolerance=1e-9, num_warps=warps)


@pytest.mark.parametrize("shape", [(16, 16, 32), (64, 32, 64)])
@pytest.mark.parametrize("dtype, accumulator", [*ACCUMULATORS.items(), (np.float16, np.float16)])
def test_each_type(dtype, accumulator, shape):
    check_dot(shape, dtype, accumulator, 4)


@pytest.mark.parametrize(
    "shape, warps",
    [
        ((1, 8, 16), 1),
        ((4, 2, 16), 4),
        ((16, 128, 16), 8),
        ((128, 8, 16), 4),
        ((64, 256, 16), 8),
        ((256, 64, 32), 4),
        ((128, 128, 128), 16),
        ((2, 16, 32, 16), 4),
        ((8, 16, 16, 32), 2),
    ],
)
def test_each_shape(shape, warps):
    check_dot(shape, np.float16, np.float32, warps)


@pytest.mark.parametrize(
    "shape, warps", [((1, 8, 8), 1), ((4, 2, 16), 4), ((24, 40, 12), 2), ((64, 32, 4), 4), ((2, 16, 32, 16), 4)]
)
def test_float64_keeps_all_its_bits(shape, warps):
    *batch, m, n, k = shape
    a, b, c = (normal(seed, (*batch, *size), np.float64) for seed, size in enumerate([(m, k), (k, n), (m, n)]))
    check(dot, [a, b, c], [a @ b + c], None, tolerance=1e-13, num_warps=warps)


@pytest.mark.parametrize("precision, tolerance", [("ieee", 1e-5), ("tf32x3", 2e-5), ("tf32", 2e-2)])
def test_float32_precision(precision, tolerance):
    a, b, c = (normal(seed, shape, np.float32) for seed, shape in enumerate([(64, 32), (32, 16), (64, 16)]))
    check(dot, [a, b, c], [exact_dot(a, b) + c], precision, tolerance=tolerance)


@tk.jit
def transposed(a, b):
    return tl.dot(a.T, b), tl.dot(a, b.T), tl.dot(a.T, b.T).T


@pytest.mark.parametrize("size", [32, 64])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8])
def test_transposed_operands(dtype, size):
    a, b = (small_ints(seed, (size, size), dtype) for seed in range(2))
    check(transposed, [a, b], [exact_dot(a.T, b), exact_dot(a, b.T), exact_dot(b, a)], tolerance=1e-9)


@tk.jit
def consumed(a, b, c):
    first = tl.dot(a, b)
    shifted = (first - tl.max(first, 1)[:, None]) % 4
    on_the_left, on_the_right = tl.dot(shifted.to(a.dtype), c), tl.dot(c, shifted.to(a.dtype))
    return on_the_left, on_the_right, tl.sum(first, 0), tl.argmax(first, 1), tl.cumsum(first, 0)


@pytest.mark.parametrize(
    "dtype, size, warps", [(np.float16, 64, 4), (bfloat16, 64, 8), (np.float32, 32, 2), (float8_e4m3, 64, 4)]
)
def test_a_dot_feeds_reductions_and_other_dots(dtype, size, warps):
    a, b, c = (small_ints(seed, (size, size), dtype) for seed in range(3))
    first = exact_dot(a, b)
    shifted = np.fmod(first - first.max(1)[:, None], 4)
    want = exact_dot(shifted, c), exact_dot(c, shifted), first.sum(0), first.argmax(1), first.cumsum(0)
    check(consumed, [a, b, c], want, tolerance=1e-9, num_warps=warps)


@tk.jit(do_not_specialize=["iterations"])
def looped(a, b, out, iterations, M: tl.constexpr, K: tl.constexpr, FORM: tl.constexpr):
    total = tl.zeros((M, M), out.dtype.element_ty)
    for iteration in range(iterations):
        x, y = tl.load(a + iteration * M * K + cells((M, K))), tl.load(b + iteration * M * K + cells((K, M)))
        if FORM == "plain":
            total = tl.dot(x, y, total, out_dtype=total.dtype)
        elif FORM == "decayed":
            total = tl.dot(x, y) - total
        elif FORM == "scaled":
            total += tl.dot(x * 2, y)
        elif iteration % 2 == 0:
            total += tl.dot(x, y)
    tl.store(out + cells((M, M)), total)


WEIGHTS = {
    "plain": lambda iteration, iterations: 1,
    "decayed": lambda iteration, iterations: (-1) ** (iterations - 1 - iteration),
    "scaled": lambda iteration, iterations: 2,
    "conditional": lambda iteration, iterations: iteration % 2 == 0,
}


@pytest.mark.parametrize(
    "form, dtype, size, stages",
    [
        *[("plain", np.float16, 64, stages) for stages in (1, 2, 3, 5)],
        *[("plain", dtype, 64, 3) for dtype in (np.float32, np.int8, float8_e5m2)],
        *[(form, np.float16, 64, 3) for form in ("decayed", "scaled", "conditional")],
        ("plain", bfloat16, 16, 3),
    ],
)
def test_loops_of_few_iterations(form, dtype, size, stages):
    for iterations in (0, 1, 2, 6):
        a, b = small_ints(0, (iterations, size, 32), dtype), small_ints(1, (iterations, 32, size), dtype)
        out = blank((size, size), ACCUMULATORS[dtype])
        looped[(1,)](a, b, out, iterations, size, 32, form, num_stages=stages)
        same(
            out,
            sum(
                WEIGHTS[form](iteration, iterations) * exact_dot(a[iteration], b[iteration])
                for iteration in range(iterations)
            ),
        )


@tk.jit
def scaled(a, a_scale, b, b_scale):
    return (tl.dot_scaled(a, a_scale, "e2m1", b, b_scale, "e4m3"),)


def test_dot_scaled():
    codes, b = abs(small_ints(0, (32, 64), np.int8, 15)).astype(np.uint8), small_ints(1, (64, 32), float8_e4m3)
    a_scale, b_scale = ((127 + small_ints(seed, (32, 2), np.int32, 2)).astype(np.uint8) for seed in (2, 3))
    a = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7] * np.where(codes & 8, -1, 1)
    a_factor, b_factor = (np.repeat(2.0 ** (scale - 127.0), 32, 1) for scale in (a_scale, b_scale))
    want = exact_dot(a * a_factor, b.astype(np.float64) * b_factor.T)
    check(scaled, [codes[:, ::2] | codes[:, 1::2] << 4, a_scale, b, b_scale], [want], tolerance=1e-9)


@pytest.mark.devices("cpu", "sim:sm_75", "sim:sm_80", "sim:sm_90", "cuda")
def test_every_fp4_byte_survives_the_least_scale():
    pairs = np.arange(256, dtype=np.uint8).reshape(16, 16)
    codes = np.stack([pairs & 15, pairs >> 4], 2).reshape(16, 32)
    want = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7] * np.where(codes & 8, -1, 1)
    least, greatest = np.zeros((16, 1), np.uint8), np.full((32, 1), 254, np.uint8)
    check(scaled, [pairs, least, np.eye(32).astype(float8_e4m3), greatest], [want], tolerance=1e-9)


@tk.jit
def bounded_dot(a, b, c, BOUND: tl.constexpr):
    return (tl.dot(a, b, c, max_num_imprecise_acc=BOUND),)


@pytest.mark.parametrize("bound", [32, 64, 128])
def test_a_bound_on_imprecise_terms_keeps_the_accumulators_bits(bound):
    a, b = small_ints(0, (64, 64), float8_e4m3), small_ints(1, (64, 64), float8_e4m3)
    c = np.full((64, 64), 2**22 + 1, np.float32)
    check(bounded_dot, [a, b, c], [(exact_dot(a, b) + c).astype(np.float32)], bound)


@tk.jit
def bounded_matmul(a, b, c, K):
    i, k = tl.arange(0, 128), tl.arange(0, 128)
    total = tl.load(c + cells((128, 128)))
    for start in range(0, K, 128):
        rows = i[:, None] * K + start + k
        total = tl.dot(tl.load(a + rows), tl.load(b + rows).T, total, max_num_imprecise_acc=64)
    tl.store(c + cells((128, 128)), total)


def test_a_bound_on_imprecise_terms_holds_in_a_pipelined_loop():
    a, b = (small_ints(seed, (128, 384), float8_e4m3) for seed in (0, 1))
    c = np.full((128, 128), 2**22 + 1, np.float32)
    bounded_matmul[(1,)](a, b, c, 384, num_warps=8)
    same(c, exact_dot(a, b.T) + 2**22 + 1)


@tk.jit
def wrapping_matmul(a, b, out, M, N, K):
    m, n, k = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 64), tl.arange(0, 32)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 32):
        total = tl.dot(
            tl.load(a + (m % M)[:, None] * K + start + k), tl.load(b + (start + k[:, None]) * N + n % N), total
        )
    tl.store(out + m[:, None] * 64 + n, total)


@pytest.mark.parametrize("rows, columns", [(128, 64), (80, 64), (128, 48)])
def test_rows_that_wrap_round_go_by_tma_only_where_they_never_do(rows, columns):
    a, b = small_ints(0, (rows, 64), np.float16), small_ints(1, (64, columns), np.float16)
    out = blank((128, 64), np.float32)
    compiled = wrapping_matmul[(2,)](a, b, out, rows, columns, 64)
    same(out, (a @ b)[np.arange(128) % rows][:, np.arange(64) % columns])
    if compiled.target == "sm_90" and compiled.device != "cpu":
        assert ("cp.async.bulk.tensor" in compiled.asm["mlir"]) == ((rows, columns) == (128, 64))


@tk.jit
def equal_rows_times(row, b, out, count, ROWS: tl.constexpr, IS_CONSTANT: tl.constexpr):
    i, rows = tl.arange(0, 32), tl.arange(0, ROWS)
    for n in range(count):
        left = tl.full((1, 32), 1, tl.int8) if IS_CONSTANT else tl.load(row + n * 32 + i)[None, :]
        product = tl.dot(tl.broadcast_to(left, ROWS, 32), tl.load(b + (n * 32 + i[:, None]) * 32 + i[None, :]))
        tl.store(out + (n * ROWS + rows[:, None]) * 32 + i[None, :], product)


@pytest.mark.parametrize("count, rows, is_constant", [(1, 128, True), (2, 256, False)])
def test_equal_rows_from_registers(count, rows, is_constant):
    row, b = np.ones((count, 32), np.int8), small_ints(0, (count, 32, 32), np.int8)
    out = blank((count, rows, 32), np.int32)
    equal_rows_times[(1,)](row, b, out, count, rows, is_constant)
    same(out, np.ones((rows, 32), np.int32) @ b)


@tk.jit
def times_minus_one(a, out):
    i = tl.arange(0, 32)
    at = i[:, None] * 32 + i[None, :]
    tl.store(out + at, tl.dot(tl.load(a + at), tl.full((32, 32), -1, tl.float16)))


def test_a_second_operand_of_negative_constants():
    a, out = small_ints(0, (32, 32), np.float16), blank((32, 32), np.float32)
    times_minus_one[(1,)](a, out)
    same(out, a @ np.full((32, 32), -1, np.float32))


@tk.jit
def sum_with_ones(x, out):
    """The assembler can tell that most rows are never loaded."""
    rows, columns = tl.arange(0, 32)[:, None], tl.arange(0, 128)
    tile = tl.load(x + rows * 128 + columns[None, :], mask=rows < 8, other=1.0)
    tl.store(out + columns, tl.sum(tile.to(tl.float32), 0))


@tk.jit
def times_ones(a, out):
    rows, k = tl.arange(0, 16)[:, None], tl.arange(0, 32)[None, :]
    tl.store(out + rows * 32 + k, tl.dot(tl.load(a + rows * 32 + k), tl.full((32, 32), 1, tl.float8e4nv)))


def test_fp8_that_is_partly_constant():
    x, sums = small_ints(0, (32, 128), float8_e4m3), blank(128, np.float32)
    sum_with_ones[(1,)](x, sums, num_warps=2)
    same(sums, x[:8].astype(np.float32).sum(0) + 24)
    a, out = small_ints(1, (16, 32), float8_e4m3), blank((16, 32), np.float32)
    times_ones[(1,)](a, out)
    same(out, a.astype(np.float32) @ np.ones((32, 32)))


@tk.jit
def two_dots_from_one_query(q, k, v, out, n):
    """The first dot's operand is computed once, and the second's anew in each iteration."""
    square = cells((64, 64))
    query, acc = tl.load(q + square) * 2, tl.zeros((64, 64), tl.float32)
    for step in range(n):
        scores = tl.dot(query, tl.load(k + step * 4096 + square))
        acc = tl.dot(tl.maximum(scores, 0).to(tl.float16), tl.load(v + step * 4096 + square), acc)
    tl.store(out + square, acc)


@pytest.mark.parametrize("disable, in_registers", [([], False), (["pipeline"], False), (["pipeline"], True)])
def test_an_operand_that_is_computed_before_the_loop(disable, in_registers, monkeypatch):
    """In registers, as when shared memory is short, ptxas 12.9 and 13.0 would let the second dot overwrite it."""
    if in_registers:
        monkeypatch.setattr(select_mma, "is_invariant_at", lambda value, user: False)
    q, k, v = (small_ints(seed, shape, np.float16, 1) for seed, shape in enumerate([(64, 64), *[(3, 64, 64)] * 2]))
    out = blank((64, 64), np.float32)
    tk.jit(two_dots_from_one_query.fn)[(1,)](q, k, v, out, 3, disable=disable)
    same(out, (np.maximum(2 * q.astype(np.float32) @ k, 0) @ v).sum(0))


@tk.jit
def chained_tf32(a, b, out, steps, PRECISION: tl.constexpr):
    i = tl.arange(0, 32)
    cells = i[:, None] * 32 + i[None, :]
    product, factor = tl.load(a + cells), tl.load(b + cells)
    for _ in range(steps):
        product = tl.dot(product % 8, factor, input_precision=PRECISION)
    tl.store(out + cells, product)


@pytest.mark.devices("sim:sm_80", "sim:sm_90", "cuda")
@pytest.mark.parametrize("precision", ["tf32", "tf32x3"])
def test_a_float32_result_becomes_the_next_first_operand_where_it_lies(precision):
    a, b, out = small_ints(0, (32, 32), np.float32), small_ints(1, (32, 32), np.float32), blank((32, 32), np.float32)
    chained_tf32[(1,)](a, b, out, 2, precision, num_warps=2)
    same(out, np.fmod(np.fmod(a, 8) @ b, 8) @ b)
    ptx = chained_tf32.compile(a, b, out, 2, precision, num_warps=2, target="sm_80").asm["ptx"]
    loop = ptx[ptx.rindex("$L__BB", 0, ptx.index("mma.sync")) : ptx.rindex("mma.sync")]
    assert "shfl" not in loop and "st.shared" not in loop
