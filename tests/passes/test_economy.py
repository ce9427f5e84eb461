"""Work that the code for elementwise ops, reductions and scans must not do."""

import ml_dtypes
import numpy as np
import pytest
from devices.test_scheduled_loops import decayed_products
from devices.test_shapes import outer_products

import tilekit as tk
import tilekit.language as tl

HALVES, SINGLES = np.zeros(16, np.float16), np.zeros(16, np.float32)


@pytest.mark.parametrize("n, comparisons", [(1024, 2), (1001, 8)])
def test_a_mask_is_worked_out_once_for_each_run(n, comparisons):
    @tk.jit
    def kernel(x, n):
        i = tl.arange(0, 1024)
        tl.store(x + i, tl.where(i < n, tl.load(x + i), 1.0))

    assert kernel.compile(SINGLES, n, target="sm_90").asm["mlir"].count("llvm.icmp") == comparisons


def test_the_upper_bfloat16_of_a_word_widens_by_a_mask():
    @tk.jit
    def kernel(x, out):
        i = tl.arange(0, 1024)
        tl.store(out + i, tl.load(x + i))

    assert kernel.compile(np.zeros(16, ml_dtypes.bfloat16), SINGLES, target="sm_90").asm["mlir"].count("fpext") == 4


@pytest.mark.parametrize("warps", [2, 8, 32])
def test_all_warps_share_a_scan_in_one_round(warps):
    @tk.jit
    def kernel(x, N: tl.constexpr):
        cells = x + tl.arange(0, N)
        tl.store(cells, tl.cumsum(tl.load(cells), 0))

    assert kernel.compile(SINGLES, 128 * warps, num_warps=warps, target="sm_90").asm["ptx"].count("bar.sync") == 1


@tk.jit
def centre_twice(x):
    cells = x + tl.arange(0, 1024)
    row = tl.load(cells)
    row -= tl.max(row)
    tl.store(cells, row - tl.sum(row))


def test_no_barrier_stands_between_two_small_reductions():
    assert "ttg.barrier" not in centre_twice.compile(SINGLES, target="sm_90").asm["ttgir"]


@pytest.mark.parametrize("target, instructions", [("sm_75", 0), ("sm_80", 2)])
def test_a_warp_reduces_integers_in_one_instruction(target, instructions):
    assert centre_twice.compile(np.zeros(16, np.int32), target=target).asm["ptx"].count("redux.sync") == instructions


def test_the_rare_path_of_sine_stays_a_loop():
    @tk.jit
    def kernel(x):
        tl.store(x, tl.sin(tl.load(x)))

    assert "nounroll" in kernel.compile(SINGLES, target="sm_90").asm["ptx"]


@pytest.mark.parametrize("rows", [1, 8])
def test_a_tile_that_is_broadcast_from_a_column_is_spread_over_the_threads(rows):
    @tk.jit
    def kernel(labels, out, n, ROWS: tl.constexpr):
        i, total = tl.arange(0, ROWS)[:, None], tl.zeros((ROWS, 1024), tl.float32)
        label = tl.load(labels + i)
        for start in range(0, n, 1024):
            total += tl.where(label == start + tl.arange(0, 1024)[None, :], 1.0, 0.0)
        tl.store(out + i, tl.sum(total, 1)[:, None])

    compiled = kernel.compile(np.zeros(16, np.int32), SINGLES, 4096, rows, target="sm_90", num_warps=8)
    assert compiled.asm["mlir"].count("llvm.select") <= 2 * rows * 1024 // 256 + 8


def test_a_loaded_tile_is_widened_only_when_it_is_needed():
    @tk.jit
    def kernel(x, weights):
        i = tl.arange(0, 1024)
        wide, row = tl.load(weights + i).to(tl.float32), tl.load(x + i)
        tl.store(x + i, (row - tl.sum(row)) * wide)

    text = kernel.compile(SINGLES, np.zeros(16, np.float16), target="sm_90").asm["ttgir"]
    assert text.index("tt.reduce") < text.index("arith.extf")


def test_lanes_share_out_the_sums_of_many_columns():
    @tk.jit
    def kernel(x, out):
        rows, columns = tl.arange(0, 32), tl.arange(0, 8)
        tl.store(out + columns, tl.sum(tl.load(x + rows[:, None] * 8 + columns[None, :]).to(tl.float32), 0))

    x, out = np.arange(256, dtype=np.float16).reshape(32, 8), np.zeros(8, np.float32)
    with tk.use_device("sim:sm_80"):
        compiled = kernel[(1,)](x, out, num_warps=1)
    assert out.tolist() == x.sum(0, np.float32).tolist()
    assert compiled.asm["ptx"].count("shfl.sync") <= (4 + 2 + 1) + 2 + 8  # five butterflies of eight would take 40


def test_bfloat16_is_rounded_in_pairs_even_if_it_is_widened_again():
    @tk.jit
    def kernel(x):
        cells = x + tl.arange(0, 1024)
        tl.store(cells, tl.load(cells).to(tl.bfloat16))

    ptx = kernel.compile(SINGLES, target="sm_90").asm["ptx"]
    assert (ptx.count("cvt.rn.bf16x2.f32"), ptx.count("cvt.rn.bf16.f32")) == (4, 0)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_warps_that_share_a_costly_operand_share_the_work(target):
    compiled = decayed_products.compile(HALVES, SINGLES, HALVES, SINGLES, 256, target=target, num_warps=8)
    assert compiled.asm["mlir"].count("ex2") == 32 * 64 // (8 * 32)


@tk.jit
def scaled_columns(a, gates, out, IS_COSTLY: tl.constexpr):
    i = tl.arange(0, 64)
    square, scales = i[:, None] * 64 + i[None, :], tl.load(gates + i)
    product = tl.dot(tl.load(a + square), tl.load(a + square))
    tl.store(out + square, product * (tl.exp2(scales) if IS_COSTLY else scales)[None, :])


@pytest.mark.parametrize("is_costly", [False, True])
def test_a_vector_is_converted_only_if_it_is_costly_to_repeat(is_costly):
    compiled = scaled_columns.compile(HALVES, SINGLES, SINGLES, is_costly, target="sm_90")
    conversions = [line for line in compiled.asm["ttgir"].splitlines() if "convert_layout" in line]
    assert sum("tensor<64xf32" in line for line in conversions) == is_costly


def test_a_loop_that_gathers_from_one_tile_stores_it_once():
    @tk.jit
    def kernel(x, steps):
        cells = x + tl.arange(0, 16)[:, None] * 64 + tl.arange(0, 64)
        tl.store(cells, outer_products(tl.load(cells), steps)[0])

    ttgir = kernel.compile(SINGLES, 9, target="sm_90").asm["ttgir"]
    assert "column" in " ".join(tk.load_ir(ttgir).axis_info().value)  # the gather's result
    before, loop = ttgir.split("scf.for")
    assert (before.count("ttg.local_alloc"), loop.count("ttg.local_gather")) == (1, 2)
    assert "barrier" not in loop and "convert_layout" not in loop.split("scf.yield")[0]


@pytest.mark.parametrize("columns, is_converted", [(16, False), (32, True)])
def test_a_dots_result_is_stored_in_whole_lines_if_its_rows_have_them(columns, is_converted):
    @tk.jit
    def kernel(a, out, N: tl.constexpr):
        m, n = tl.arange(0, 32), tl.arange(0, N)
        product = tl.dot(tl.load(a + m[:, None] * 32 + m), tl.load(a + m[:, None] * N + n))
        tl.store(out + m[:, None] * 1024 + n, product)

    assert ("convert_layout" in kernel.compile(HALVES, SINGLES, columns, target="sm_80").asm["ttgir"]) == is_converted


def test_the_sums_of_rows_are_spread_over_threads_before_they_are_added_to_memory():
    @tk.jit
    def kernel(x, sums):
        rows = tl.arange(0, 128)
        tl.atomic_add(sums + 5 * rows, tl.sum(tl.load(x + rows[:, None] * 256 + tl.arange(0, 256)), 1))

    assert kernel.compile(SINGLES, SINGLES, target="sm_90").asm["ptx"].count("atom.") == 1


def test_both_words_of_a_product_come_from_one_instruction():
    @tk.jit
    def kernel(x):
        i = tl.arange(0, 128)
        a, b = tl.load(x + i), tl.load(x + 128 + i)
        tl.store(x + i, (b * a) ^ tl.umulhi(a, b))

    x = np.random.default_rng(0).integers(0, 2**32, 256, np.uint32)
    product = x[:128].astype(np.uint64) * x[128:]
    with tk.use_device("sim:sm_90"):
        text = kernel[(1,)](x).asm["mlir"]
    np.testing.assert_array_equal(x[:128], (product ^ product >> 32).astype(np.uint32))
    assert text.count("mul.wide.u32") == 1 and "mul.hi" not in text


@tk.jit
def copy_backwards(x, out, back, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + BLOCK + (i - back)))


@pytest.mark.parametrize("block, fused", [(512, 1), (2048, 0)])
def test_only_a_thread_with_one_access_to_an_array_multiplies_and_adds_its_address(block, fused):
    x, out = np.arange(2 * block, dtype=np.float32), np.zeros(block, np.float32)
    with tk.use_device("sim:sm_90"):
        text = copy_backwards[(1,)](x, out, 64, block).asm["mlir"]
    np.testing.assert_array_equal(out, x[block - 64 : -64])
    assert min(text.count("mad.wide.s32"), 1) == fused
