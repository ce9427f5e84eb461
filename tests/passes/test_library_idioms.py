"""What the compiler makes of the kernels in tests/devices/test_library_idioms.py, which checks their results."""

import re

import numpy as np
import pytest
from devices import test_library_idioms as idioms
from devices.support import blank, same, small_ints
from devices.test_scheduled_loops import tile
from passes.test_scheduler import loads_of, said

import tilekit as tk
import tilekit.language as tl

HALVES, SINGLES, INDICES = map(tk.MockTensor, (np.float16, np.float32, np.int32))


def ttgir(kernel, *arguments, **options):
    return kernel.compile(*arguments, target="sm_90", **options).asm["ttgir"]


@tk.jit
def two_strides(x, out, table, first, second, OFFSETS: tl.constexpr):
    i, j = tl.arange(0, 64), tl.arange(0, 64)
    if OFFSETS == "pixels":
        i = i // first * 4096 + i % first
    elif OFFSETS == "gathered":
        i = tl.load(table + i)
    elif OFFSETS == "repeated":
        i = i // first
    else:
        i *= first
    tl.store(out, tl.sum(tl.sum(tl.load(x + i[:, None] + j[None, :] * second), 1)))


@pytest.mark.parametrize(
    "offsets, first, second, order",
    [
        ("pixels", 7, 49, "0, 1"),
        ("pixels", 7, 1, "1, 0"),
        ("strided", 9, 1152, "0, 1"),
        ("strided", 1152, 9, "1, 0"),
        ("strided", 9, 27, "1, 0"),
        ("gathered", 7, 3136, "0, 1"),
        ("repeated", 7, 3136, "1, 0"),
    ],
)
def test_lanes_run_along_the_axis_whose_addresses_are_likely_to_be_closest(offsets, first, second, order):
    text = ttgir(two_strides, SINGLES, SINGLES, INDICES, first, second, offsets)
    layout = re.search(r"tt.load .*64x64x!tt.ptr<f32>, (#\w+)>", text)[1]
    assert re.search(rf"{layout} = .*order = \[(.*)\]", text)[1] == order


def test_a_convolution_adds_one_offset_to_each_element_and_is_told_what_breaks_its_runs():
    compiled = idioms.convolution.compile(HALVES, HALVES, SINGLES, 7, 7, 49, 1568, target="sm_90", num_stages=1)
    assert len(re.findall(r"tt.addptr .*64x16x!tt.ptr<f16>", compiled.asm["ttgir"])) == 1
    assert "% can wrap round" in said(compiled, "coalesce") and "image_stride" not in said(compiled, "coalesce")


@pytest.mark.parametrize("use, unit", [("masked store", "tma"), ("masked load", "tma"), ("stored", "cp.async")])
@pytest.mark.parametrize("clamp", ["where", "minimum"])
def test_a_clamp_keeps_tma_only_if_its_rows_do_not_matter(clamp, use, unit):
    compiled = idioms.clamped_rows.compile(HALVES, HALVES, SINGLES, 80, 256, clamp, use, target="sm_90")
    assert loads_of(compiled)["left"][2] == unit and "ttng.async_tma_copy_global_to_local" in compiled.asm["ttgir"]


@pytest.mark.parametrize("lag, unit", [(0, "tma"), (-1, "cp.async")])
def test_a_counter_that_repeats_the_induction_variable_stores_the_rows_that_were_loaded(lag, unit):
    compiled = idioms.tiles_counted_twice.compile(HALVES, HALVES, SINGLES, 180, 256, lag, target="sm_90")
    assert loads_of(compiled)["left"][2] == unit


@pytest.mark.parametrize("test", ["end", "at least", "at most", "moving end"])
def test_a_while_loop_is_scheduled_if_it_only_counts(test):
    compiled = idioms.counted_by_while.compile(HALVES, HALVES, SINGLES, INDICES, 0, 0, 512, test, target="sm_90")
    assert ("left" in loads_of(compiled)) == (test in ("end", "at least"))


def test_a_grouped_matmul_gets_a_producer():
    compiled = idioms.grouped_matmul.compile(HALVES, HALVES, SINGLES, INDICES, 4, target="sm_90")
    assert loads_of(compiled)["left"][1:] == ("producer", "tma")


@pytest.mark.parametrize(
    "target, block, warps, iterations",
    [("sm_90", 256, 4, 4), ("sm_90", 1024, 4, 2), ("sm_90", 2048, 4, 0), ("sm_90", 512, 8, 0), ("gfx942", 512, 4, 0)],
)
def test_a_small_block_loads_for_several_iterations_at_once(target, block, warps, iterations):
    compiled = idioms.along_a_row.compile(SINGLES, SINGLES, 4096, block, target=target, num_warps=warps)
    assert re.findall(r"for (\d) iterations", said(compiled, "pipeline")) == [str(iterations)] * 2 * bool(iterations)


@tk.jit
def row_products(x, y, out, n, BLOCK: tl.constexpr, IS_GATHER: tl.constexpr):
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        first = tl.exp(tl.load(x + i))
        total += first * tl.load(y + (first.to(tl.int32) if IS_GATHER else i))
    tl.store(out, tl.sum(total))


@pytest.mark.parametrize("block, is_gather, fences", [(4096, False, 1), (16384, False, 0), (2048, True, 0)])
def test_the_loads_of_an_iteration_start_together_if_registers_hold_them(block, is_gather, fences):
    text = ttgir(row_products, SINGLES, SINGLES, SINGLES, 1 << 16, block, is_gather)
    assert text.count("tk.schedule_fence") == fences
    assert (text.rindex("tt.load") < text.index("math.exp")) == bool(fences)


def test_indices_are_reduced_in_the_layout_of_their_values():
    assert "ttg.convert_layout" not in ttgir(idioms.pairs_sorted, INDICES, INDICES)


def test_a_sum_of_rows_is_converted_only_after_its_loop():
    compiled = idioms.column_sums.compile(HALVES, SINGLES, 5, target="sm_90")
    conversions = said(compiled, "assign-layouts")
    assert conversions.count("changes layout") == 1 and "on every iteration" not in conversions


def test_an_operand_from_a_branch_keeps_the_order_that_it_was_loaded_in():
    assert "transposed = true" in ttgir(idioms.operand_from_a_branch, HALVES, HALVES, SINGLES, True)


@pytest.mark.parametrize("form", ["carried", 2])
def test_so_does_one_that_is_carried_or_scaled(form):
    text = ttgir(idioms.computed_operand, HALVES, HALVES, SINGLES, 2, form, disable=["pipeline"])
    (column_major,) = re.findall(r"(#shared\d*) = .*transposed = true", text)
    filled_by_threads = re.findall(r"%(?:right|\d+)\w* = ttg.local_alloc %\w+ .*memdesc<64x64xf16, (#shared\d*)", text)
    assert set(filled_by_threads) == {column_major}


def test_each_thread_scans_one_run_of_an_unaligned_row():
    assert idioms.running_sum.compile(INDICES, INDICES, 3, target="sm_90").asm["ptx"].count("shfl.sync") < 16


def test_an_annotated_stride_of_one_gives_whole_vectors():
    wide = tk.MockTensor(np.int64)
    by_stride = {stride: idioms.strided_copy.compile(wide, wide, stride, target="sm_90") for stride in (1, 3)}
    assert "x is loaded 16 bytes" in said(by_stride[1], "coalesce")
    assert "x is loaded 8 bytes" in said(by_stride[3], "coalesce")
    unspecialized = tk.jit(idioms.strided_copy.fn, do_not_specialize=["stride"])
    assert unspecialized.compile(wide, wide, 1) is unspecialized.compile(wide, wide, 3)


@tk.jit
def small_matmul(a, b, out, K, BK: tl.constexpr):
    i, k, acc = tl.arange(0, 32), tl.arange(0, BK), tl.zeros((32, 32), tl.float32)
    for start in range(0, K, BK):
        acc = tl.dot(tl.load(tile(a, K, i, start + k)), tl.load(tile(b, 1024, start + k, i)), acc)
    tl.store(tile(out, 32, i, i), acc)


@pytest.mark.parametrize("depth, share", [(32, 0.5), (64, 0)])
def test_l2_fetches_a_whole_line_only_if_the_next_iteration_reads_the_rest(depth, share):
    ptx = small_matmul.compile(HALVES, HALVES, SINGLES, 512, depth, target="sm_90").asm["ptx"]
    assert ptx.count("global.L2::128B") == share * ptx.count("cp.async.cg")


@tk.jit
def chained(queries, keys, values, sums, count, acc):
    j, d = tl.arange(0, 64), tl.arange(0, 128)
    for start in range(0, count, 64):
        scores = tl.dot(queries, tl.load(tile(keys, 128, start + j, d)).T)
        if sums is not None:
            scores -= tl.load(sums + start + j)[None, :]
        acc = tl.dot(tl.exp2(scores).to(tl.float16), tl.load(tile(values, 128, start + j, d)), acc)
    return acc


@tk.jit
def attention(q, k, v, sums, out, count, ROWS: tl.constexpr):
    """With `sums`, odd programs subtract them, as the two halves of a backward pass differ."""
    i, d = tl.arange(0, ROWS), tl.arange(0, 128)
    queries, acc = tl.load(tile(q, 128, i, d)), tl.zeros((ROWS, 128), tl.float32)
    if sums is not None and tl.program_id(0) % 2:
        acc = chained(queries, k, v, sums, count, acc)
    else:
        acc = chained(queries, v, k, None, count, acc)
    tl.store(tile(out, 128, tl.program_id(0) * ROWS + i, d), acc.to(tl.float16))


def compiled_attention(sums=None, rows=64, **options):
    return attention.compile(HALVES, HALVES, HALVES, sums, HALVES, 4096, rows, target="sm_90", **options)


def test_a_lone_warp_group_gives_up_spare_buffers_for_a_second_block():
    compiled = compiled_attention(num_stages=6)
    assert "A producer warp starts" in said(compiled, "producer")
    assert compiled.shared_bytes <= 113 << 10 and compiled.n_regs <= 128


def test_loops_that_differ_in_small_loads_share_their_large_buffers():
    text = compiled_attention(SINGLES, rows=128, num_warps=8, num_stages=3).asm["ttgir"]
    assert "ttg.warp_specialize" in text and len(re.findall(r"local_alloc .*memdesc<\dx64x128xf16", text)) == 2


def test_a_mask_that_is_used_twice_is_computed_only_in_its_branches():
    @tk.jit
    def kernel(q, k, out, count):
        i, acc = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
        for start in range(0, count, 64):
            visible = i[:, None] + count >= start + i[None, :]
            scores = tl.dot(tl.load(tile(q, 64, i, i)), tl.load(tile(k, 64, start + i, i)))
            acc += tl.where(visible, tl.exp2(tl.where(visible, scores, -1.0)), 0.0)
        tl.store(tile(out, 64, i, i), acc)

    assert len(re.findall(r"arith.cmpi .*64x64xi32", ttgir(kernel, HALVES, HALVES, SINGLES, 4096))) == 2


@pytest.mark.parametrize("is_triangle", [False, True])
def test_programs_are_sorted_only_if_a_test_compares_two_axes_of_the_grid(is_triangle):
    @tk.jit
    def kernel(a, b, out, K, limit, IS_TRIANGLE: tl.constexpr):
        x, y, i = tl.program_id(0), tl.program_id(1), tl.arange(0, 128)
        if x > (y if IS_TRIANGLE else limit) or y > limit:
            return
        acc = tl.zeros((128, 128), tl.float32)
        for start in range(0, K, 128):
            acc = tl.dot(tl.load(tile(a, K, x * 128 + i, start + i)), tl.load(tile(b, 128, start + i, i)), acc)
        tl.store(tile(out + y * 128, K, x * 128 + i, i), acc)

    compiled = kernel.compile(HALVES, HALVES, SINGLES, 1024, 7, is_triangle, target="sm_90", num_warps=8)
    assert "Each block runs many programs" in said(compiled, "persistent")
    assert ("longest start first" in said(compiled, "persistent")) == is_triangle


@tk.jit
def wide_matmul(a, b, rows, out, K, IS_SCATTERED: tl.constexpr):
    i, j, acc = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 512), tl.zeros((64, 512), tl.float32)
    for start in range(0, K, 64):
        k = start + tl.arange(0, 64)
        acc = tl.dot(tl.load(tile(a, K, i, k)), tl.load(tile(b, K, j, k)).T, acc)
    tl.store(tile(out, 512, tl.load(rows + i) if IS_SCATTERED else i, j), acc.to(tl.float16))


@pytest.mark.parametrize("is_scattered", [False, True])
def test_stores_take_less_shared_memory_where_that_keeps_a_third_buffer(is_scattered):
    a, b = small_ints(0, (128, 128), np.float16, 1), small_ints(1, (512, 128), np.float16, 1)
    out, rows = blank((128, 512), np.float16), np.arange(128, dtype=np.int32)
    with tk.use_device("sim:sm_90"):
        compiled = wide_matmul[(2,)](a, b, rows, out, 128, is_scattered, num_warps=8, num_stages=3)
    same(out, a @ b.T)
    assert set(compiled.schedule().query("unit == 'tma'").buffers) == {3} and said(compiled, "persistent")


@pytest.mark.parametrize("depth, has_producer", [(16, True), (256, False)])
def test_the_operands_of_a_dot_before_the_loop_count_against_a_producer(depth, has_producer):
    @tk.jit
    def kernel(a, b, out, K, DEPTH: tl.constexpr):
        i, j, d = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 64), tl.arange(0, DEPTH)
        acc = tl.dot(tl.load(tile(a, K, i, d)), tl.load(tile(b, 64, d, j))) * 0.5
        for start in range(0, K, 64):
            acc = tl.dot(tl.load(tile(a, K, i, start + j)), tl.load(tile(b, 64, start + j, j)), acc)
        tl.store(tile(out, 64, i, j), acc.to(tl.float16))

    compiled = kernel.compile(HALVES, HALVES, HALVES, 1024, depth, target="sm_90", num_stages=4)
    assert ("A producer warp starts" in said(compiled, "producer")) == has_producer
    assert compiled.shared_bytes <= 113 << 10


@pytest.mark.parametrize(
    "search, warps, role",
    [("loop", 8, "producer"), ("sums", 8, "producer"), ("floats", 8, "consumer"), ("sums", 4, "all")],
)
def test_the_producer_of_a_large_block_repeats_an_exact_search(search, warps, role):
    arguments = HALVES, HALVES, SINGLES, INDICES, 1024, 132, search
    compiled = idioms.grouped_by_search.compile(*arguments, target="sm_90", num_warps=warps)
    assert loads_of(compiled)["right"][1] == role


@tk.jit
def two_loops(q, k, v, out, starts, ROWS: tl.constexpr, KEYS: tl.constexpr, DEPTH: tl.constexpr):
    """Only the second loop has a lower bound, as when just the last tiles are read with `boundary_check`."""
    i, j, d = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, KEYS), tl.arange(0, DEPTH)
    queries, acc = tl.load(tile(q, DEPTH, i, d)), tl.zeros((ROWS, DEPTH), tl.float32)
    for part in tl.static_range(2):
        for start in range(tl.load(starts + part), tl.load(starts + part + 1), KEYS):
            mask = (start + j >= 0)[:, None] if part else None
            weights = tl.dot(queries, tl.load(tile(k, DEPTH, start + j, d), mask).T).to(tl.float16)
            acc = tl.dot(weights, tl.load(tile(v, DEPTH, start + j, d), mask), acc)
    tl.store(tile(out, DEPTH, i, d), acc.to(tl.float16))


def test_loops_give_up_tma_before_their_producer_if_only_some_could_use_it():
    compiled = two_loops.compile(*[HALVES] * 4, INDICES, 128, 128, 128, target="sm_90", num_warps=8)
    assert '"tma" is turned off' in said(compiled, "fallback") and said(compiled, "fallback").count("turned off") == 1
    assert "A producer warp group starts" in said(compiled, "producer")


def test_a_conversion_after_a_persistent_kernels_loop_is_not_blamed_on_a_loop():
    compiled = wide_matmul.compile(HALVES, HALVES, INDICES, HALVES, 1024, True, target="sm_90", num_warps=8)
    assert "changes layout" in said(compiled, "assign-layouts") and said(compiled, "persistent")
    assert "every iteration" not in said(compiled, "assign-layouts")


def test_large_operands_are_read_after_the_barriers_of_their_dot():
    lines = ttgir(two_loops, *[HALVES] * 4, INDICES, 16, 16, 512, num_stages=1).splitlines()
    reads = [number for number, line in enumerate(lines) if re.search(r"local_load.*16x512xf16.*opIdx = 0", line)]
    dots = [next(later for later in range(read, len(lines)) if "tt.dot" in lines[later]) for read in reads]
    assert len(reads) == 2 and not any("barrier" in line for span in zip(reads, dots) for line in lines[slice(*span)])
