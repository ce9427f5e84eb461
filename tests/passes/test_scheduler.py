"""What the scheduler plans for loops of several kinds. tests/devices/test_scheduled_loops.py checks their results."""

import re

import numpy as np
import pytest
from devices import test_loop_rewrites as rewrites
from devices import test_scheduled_loops as loops
from devices.test_benchmark_kernels import kernels, tiles

import tilekit as tk
import tilekit.language as tl
from tilekit.tools.tensor_descriptor import TensorDescriptor

HALVES, SINGLES, INDICES = np.zeros((256, 256), np.float16), np.zeros(1, np.float32), np.zeros(1, np.int32)


def loads_of(compiled):
    """By name: each load's stage, role and unit."""
    rows = compiled.schedule().query("op in ('tt.load', 'tt.descriptor_load')")
    return {row.name: (row.stage, row.role, row.unit) for row in rows.itertuples()}


def dot_stages(compiled):
    return compiled.schedule().query("unit == 'mma'").stage.tolist()


def said(compiled, schedule):
    rows = compiled.remarks()
    return " ".join(rows.message[rows["pass"] == schedule] + " " + rows.remedy[rows["pass"] == schedule])


@pytest.mark.parametrize(
    "target, disable, load, dot_stage",
    [
        ("sm_90", [], (0, "producer", "tma"), 3),
        ("sm_90", ["tma"], (0, "producer", "cp.async"), 3),
        ("sm_90", ["producer"], (0, "all", "cp.async"), 3),
        ("sm_80", [], (0, "all", "cp.async"), 3),
        ("sm_75", [], (0, "all", "registers"), 1),
        ("gfx942", [], (0, "all", "registers"), 1),
    ],
)
def test_a_matmul(target, disable, load, dot_stage):
    arguments = *[HALVES] * 3, 1024, 1024, 1024
    compiled = kernels.matmul.compile(*arguments, target=target, disable=disable, **tiles(64, 128, 32, 4, 4))
    assert loads_of(compiled) == {"lhs": load, "rhs": load}
    assert dot_stages(compiled) == [dot_stage]


def test_a_kernel_with_no_scheduled_loop_has_no_rows():
    table = kernels.add.compile(SINGLES, SINGLES, SINGLES, 64, 64, target="sm_90").schedule()
    assert table.empty and list(table.columns[:6]) == ["loop", "line", "op", "stage", "role", "unit"]


def test_attention_delays_its_second_dot_and_the_load_for_it():
    blocks = [TensorDescriptor.from_tensor(HALVES, [rows, 64]) for rows in (128, 64, 64, 128)]
    compiled = kernels.attention.compile(*blocks, 256, 0.1, 64, False, 128, 64, target="sm_90", num_warps=8)
    assert dot_stages(compiled) == [2, 3]
    assert compiled.schedule().query("unit == 'tma'").stage.tolist() == [0, 1]


def test_each_load_takes_its_own_transport_and_indices_come_first():
    compiled = loops.gathered_and_scaled.compile(HALVES, HALVES, INDICES, SINGLES, SINGLES, 256, 128, target="sm_90")
    assert loads_of(compiled) == {
        "rows": (0, "producer", "registers"),
        "left": (1, "producer", "tma"),
        "right": (1, "producer", "cp.async"),
        "scale": (1, "producer", "cp.async"),
    }
    assert "not of the form base + row * stride + column" in said(compiled, "infer-descriptors")


def test_a_gather_whose_iterations_are_short_gets_no_producer():
    compiled = loops.gathered_and_scaled.compile(HALVES, HALVES, INDICES, SINGLES, SINGLES, 256, 64, target="sm_90")
    assert "wait for the next indices" in said(compiled, "producer")


def test_a_loop_of_scalars_loads_for_several_iterations_before_it_stores():
    ttgir = loops.scalar_recurrence.compile(INDICES, INDICES.copy(), 3, 100, target="sm_90").asm["ttgir"]
    accesses = re.findall(r"tt\.load|tt\.store|ttg\.barrier", ttgir)
    assert accesses == ["tt.load"] * 4 + ["tt.store"] * 4 + ["tt.load", "tt.store"]


def test_bounds_and_bases_from_memory_get_tma_with_nothing_to_prove():
    compiled = loops.segments.compile(HALVES, HALVES, INDICES, SINGLES, target="sm_90")
    assert {unit for _, _, unit in loads_of(compiled).values()} == {"tma"}


@pytest.mark.parametrize("use, unit", [("masked", "tma"), ("summed", "cp.async"), ("other bound", "cp.async")])
def test_a_wrap_keeps_tma_only_if_its_rows_are_dead(use, unit):
    compiled = loops.wrapped_rows.compile(HALVES, HALVES, SINGLES, 80, 256, use, target="sm_90")
    assert loads_of(compiled)["left"][2] == unit


def test_unpacking_overlaps_the_previous_dot():
    compiled = loops.packed_weights.compile(HALVES, INDICES, SINGLES, 256, target="sm_90")
    unpacking = compiled.schedule().query("op == 'arith.shrsi'")
    assert dot_stages(compiled) == [unpacking.stage.item() + 1]


def test_independent_dots_start_together_and_a_branch_does_not_stop_the_delay():
    compiled = loops.three_dots.compile(HALVES, HALVES, SINGLES, 512, target="sm_90")
    ops = compiled.schedule().query("role == 'consumer' and op in ('tt.dot', 'arith.minnumf', 'scf.if')")
    assert ops.op.tolist()[:3] == ["tt.dot"] * 3 and "scf.if" in ops.op.tolist()
    assert dot_stages(compiled) == [2, 2, 3]


def block_scaled(columns=96, **options):
    operand = np.zeros(16, np.int8)
    arguments = operand, operand, SINGLES, SINGLES, 320, "rows and columns", columns
    return rewrites.scaled_in_other_ways.compile(*arguments, target="sm_90", num_warps=8, **options)


def test_each_dot_of_a_pair_starts_before_the_other_is_scaled():
    compiled = block_scaled()
    ops = compiled.schedule().query("loop == 0 and op in ('tt.dot', 'arith.mulf')")
    assert ops.op.tolist() == ["tt.dot", "arith.mulf", "arith.mulf"] * 2
    assert dot_stages(compiled)[:2] == [2, 1]
    assert "serialized" not in " ".join(compiled.remarks().message)


@pytest.mark.parametrize(
    "disable, who",
    [([], "Three producer warps"), (["overlap"], "Two producer warps"), (["tma"], "A producer warp group")],
)
def test_each_channel_of_scales_has_a_warp_of_its_own_beside_tma(disable, who):
    assert said(block_scaled(disable=disable), "producer").startswith(who)


def test_iterations_are_not_paired_if_scales_for_the_columns_would_spill():
    compiled = block_scaled(columns=128)
    assert "in pairs" not in said(compiled, "overlap") and compiled.spills == 0


def test_mbarriers_are_set_up_behind_one_branch():
    ptx = block_scaled().asm["ptx"]
    set_up = ptx[ptx.index("mbarrier.init") : ptx.rindex("mbarrier.init")]
    assert set_up.count("mbarrier.init") == 11 and "@" not in set_up


def test_a_load_that_the_loop_may_overwrite_stays_alone_and_says_why():
    @tk.jit
    def kernel(a, b, out, K):
        i, acc = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
        for k in range(0, K, 64):
            left, right = tl.load(loops.tile(a, K, i, k + i)), tl.load(loops.tile(b, 64, k + i, i))
            acc = tl.dot(left, right, acc)
            tl.store(a + k, 0)
        tl.store(loops.tile(out, 64, i, i), acc)

    compiled = kernel.compile(HALVES, HALVES.copy(), SINGLES, 256, target="sm_90")
    assert loads_of(compiled) == {"left": (1, "consumer", "registers"), "right": (0, "producer", "tma")}
    assert f"line {kernel.fn.__code__.co_firstlineno + 6} may write the memory" in said(compiled, "pipeline")


def test_a_delay_is_declined_where_it_would_spill():
    blocks = [TensorDescriptor.from_tensor(HALVES, [rows, 128]) for rows in (128, 64, 64, 128)]
    compiled = kernels.attention.compile(*blocks, 256, 0.1, 128, True, 128, 64, target="sm_90", num_warps=4)
    assert "registers a thread" in said(compiled, "overlap") + said(compiled, "producer")
    assert compiled.spills == 0


@pytest.mark.parametrize("result", [np.int32, np.float16])
def test_persistence_does_not_make_a_wide_int8_matmul_spill(result):
    @tk.jit
    def kernel(a, b, out, M, N, K):
        m, n = tl.program_id(0) * 128 + tl.arange(0, 128), tl.program_id(1) * 256 + tl.arange(0, 256)
        acc = tl.zeros((128, 256), tl.int32)
        for start in range(0, K, 128):
            k = start + tl.arange(0, 128)
            acc = tl.dot(tl.load(loops.tile(a, K, m, k)), tl.load(loops.tile(b, K, n, k)).T, acc, out_dtype=tl.int32)
        tl.store(loops.tile(out, N, m, n), acc, (m[:, None] < M) & (n[None, :] < N))

    operand = np.zeros(16, np.int8)
    compiled = kernel.compile(operand, operand, np.zeros(16, result), 4096, 4096, 4096, target="sm_90", num_warps=8)
    assert "tk.cluster_id" in compiled.asm["ttgir"] and compiled.spills == 0


def test_an_epilogue_takes_over_the_buffers_of_a_producer_and_a_sum_runs_beside_the_last_dot():
    arguments = HALVES, HALVES, INDICES, SINGLES, 8
    compiled = loops.shared_keys_and_values.compile(*arguments, target="sm_90", num_warps=8, num_stages=2)
    assert loads_of(compiled)["keys"][1:] == ("producer", "tma")
    ops = compiled.schedule().query("op in ('tt.dot', 'tt.reduce')").op.tolist()
    assert ops == ["tt.dot", "tt.dot", "tt.reduce", "tt.dot", "tt.reduce"]


@pytest.mark.parametrize("target, stages, buffers", [("sm_80", 3, [8, 8]), ("sm_80", 1, []), ("sm_75", 3, [])])
def test_a_recurrence_is_prefetched_far_ahead(target, stages, buffers):
    compiled = loops.recurrence.compile(SINGLES, HALVES, SINGLES.copy(), 64, target=target, num_stages=stages)
    assert compiled.schedule().query("unit == 'cp.async'").buffers.tolist() == buffers


@pytest.mark.parametrize("K, N, role", [(128, 64, "all"), (320, 64, "producer"), (128, 256, "producer")])
def test_a_short_loop_over_small_tiles_gets_no_producer(K, N, role):
    @tk.jit
    def kernel(a, b, out, K: tl.constexpr, N: tl.constexpr):
        i, n, acc = tl.arange(0, 64), tl.arange(0, N), tl.zeros((64, N), tl.float32)
        for k in range(0, K, 64):
            acc = tl.dot(tl.load(loops.tile(a, K, i, k + i)), tl.load(loops.tile(b, N, k + i, n)), acc)
        tl.store(loops.tile(out, N, i, n), acc)

    compiled = kernel.compile(HALVES, HALVES, SINGLES, K, N, target="sm_90")
    assert set(compiled.schedule().query("unit in ('tma', 'cp.async')").role) == {role}


@pytest.mark.parametrize("most, step, role", [(4, 1, "all"), (4, -1, "all"), (9, 1, "producer"), (9, -1, "producer")])
def test_a_loop_is_also_short_if_the_ranges_of_its_bounds_show_it(most, step, role):
    @tk.jit
    def kernel(a, b, out, MOST: tl.constexpr, STEP: tl.constexpr):
        i, acc, steps = tl.arange(0, 64), tl.zeros((64, 64), tl.float32), tl.program_id(0) % MOST
        for k in range(0 if STEP > 0 else steps, steps if STEP > 0 else 0, STEP):
            acc = tl.dot(tl.load(loops.tile(a, 640, i, 64 * k + i)), tl.load(loops.tile(b, 64, 64 * k + i, i)), acc)
        tl.store(loops.tile(out, 64, i, i), acc)

    compiled = kernel.compile(HALVES, HALVES, SINGLES, most, step, target="sm_90")
    assert set(compiled.schedule().query("unit in ('tma', 'cp.async')").role) == {role}


@pytest.mark.parametrize("K, stages, is_prefetched", [(128, None, False), (128, 2, True), (512, None, True)])
def test_a_short_loop_gets_no_large_buffers_that_only_threads_would_read(K, stages, is_prefetched):
    @tk.jit
    def kernel(a, b, out, K: tl.constexpr, STAGES: tl.constexpr):
        i, acc = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
        for k in tl.range(0, K, 64, num_stages=STAGES):
            left, right = tl.load(loops.tile(a, K, i, k + i)), tl.load(loops.tile(b, 64, k + i, i))
            acc = tl.dot(left.to(tl.float16), right.to(tl.float16), acc)
        tl.store(loops.tile(out, 64, i, i), acc)

    compiled = kernel.compile(SINGLES, SINGLES, SINGLES, K, stages, target="sm_90")
    assert compiled.schedule().unit.isin(["tma", "cp.async"]).any() == is_prefetched
    assert compiled.remarks().message.str.contains("room for few blocks").any() != is_prefetched


def test_a_loop_that_only_sums_rows_is_left_as_it_is():
    @tk.jit
    def kernel(x, sums, rows):
        for row in range(rows):
            tl.store(sums + row, tl.sum(tl.load(x + row * 512 + tl.arange(0, 512))))

    assert kernel.compile(SINGLES, SINGLES.copy(), 64, target="sm_90").schedule().empty


@pytest.mark.parametrize("stays_in_flight", [True, False])
def test_buffers_that_a_dot_reads_past_its_loop_are_never_reused(stays_in_flight):
    if stays_in_flight:
        compiled = loops.segments.compile(HALVES, HALVES, INDICES, SINGLES, target="sm_90")
    else:
        compiled = loops.three_dots.compile(HALVES, HALVES, SINGLES, 512, target="sm_90")
    ttgir = compiled.asm["ttgir"]
    assert "ttg.warp_specialize" in ttgir and ("tk.drained" in ttgir) != stays_in_flight


def test_a_scalar_is_prefetched_with_its_row():
    compiled = loops.centered_rows.compile(SINGLES, SINGLES.copy(), SINGLES.copy(), 64, target="sm_80")
    assert loads_of(compiled) == {"values": (0, "all", "cp.async"), "mean": (1, "all", "registers")}


@pytest.mark.parametrize("target, prefetched", [("sm_80", {"values", "scales"}), ("gfx942", set())])
def test_a_small_tile_is_prefetched_with_its_rows(target, prefetched):
    @tk.jit
    def kernel(x, by_row, out, count):
        for first in range(0, count, 32):
            rows = first + tl.arange(0, 32)
            values = tl.load(loops.tile(x, 128, rows, tl.arange(0, 128)))
            scales = tl.load(by_row + rows)
            tl.store(loops.tile(out, 128, rows, tl.arange(0, 128)), values * (scales / tl.sum(values, 1))[:, None])

    compiled = kernel.compile(SINGLES, SINGLES.copy(), SINGLES.copy(), 64, target=target)
    assert {name for name, (stage, _, _) in loads_of(compiled).items() if stage == 0} == prefetched


@pytest.mark.parametrize("warps, waits", [(4, True), (8, False)])
def test_a_dot_waits_for_a_store_only_if_registers_are_short(warps, waits):
    compiled = loops.two_gradients.compile(HALVES, HALVES, SINGLES, SINGLES, target="sm_90", num_warps=warps)
    assert ("starts after the store" in said(compiled, "overlap")) == waits and compiled.spills == 0


@pytest.mark.parametrize("K, buffers", [(128, 2), (512, 4)])
def test_a_loop_gets_no_more_buffers_than_it_has_iterations(K, buffers):
    @tk.jit
    def kernel(a, b, out, K: tl.constexpr):
        i, acc = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
        for k in range(0, K, 64):
            acc = tl.dot(tl.load(loops.tile(a, K, i, k + i)), tl.load(loops.tile(b, 64, k + i, i)), acc)
        tl.store(loops.tile(out, 64, i, i), acc)

    compiled = kernel.compile(HALVES, HALVES, SINGLES, K, target="sm_80", num_stages=4)
    assert compiled.schedule().query("unit == 'cp.async'").buffers.tolist() == [buffers] * 2
    assert compiled.shared_bytes == buffers * 2 * 64 * 64 * 2
