"""What the model finds that a launch does, against counts that can be worked out by hand."""

import numpy as np
import pytest
from devices import test_tile_loops as tile_loops
from hypothesis import given, settings
from hypothesis import strategies as st

import tilekit as tk
import tilekit.language as tl
from tilekit._estimate.control import executions
from tilekit._estimate.points import Launch, Points
from tilekit._estimate.traffic import accesses_of
from tilekit._runtime.compiled import variant_of
from tilekit._runtime.estimates import arguments_of, find_gpu, work_of_launch
from tilekit._runtime.jit import specialize_call

FLOATS, MIB = tk.MockTensor(np.float32), 1 << 20


def ttir_and_launch(kernel, grid, *args, **constants):
    function = variant_of(kernel.warmup(*args, **constants)).compilation.function()
    return function, Launch((*grid, 1, 1)[:3], arguments_of(specialize_call(kernel, args, constants).values))


@tk.jit(do_not_specialize=["step", "limit"])
def counted(counts, lengths, step, limit):
    p = tl.program_id(0)
    longest = tl.max(tl.load(lengths + p + tl.arange(0, 2)), 0)
    phase, at = 0, p
    for i in range(p, longest, step):
        phase = tl.where(phase == 2, 0, phase + 1)
        at += 3
        if phase == 0:
            for _ in range(i % 4):
                tl.atomic_add(counts + 2 * p, 1)
    while at < limit:
        at += step
        tl.atomic_add(counts + 2 * p + 1, 1)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 40), min_size=2, max_size=6), st.integers(1, 5), st.integers(0, 90))
def test_loops_and_branches_run_as_often_as_on_cpu(lengths, step, limit):
    programs = len(lengths) - 1
    arguments = np.zeros((programs, 2), np.int32), np.array(lengths, np.int32), step, limit
    with tk.use_device("cpu"):
        counted[(programs,)](*arguments)
    function, launch = ttir_and_launch(counted, (programs,), *arguments)
    counts = executions(Points.of_programs(function, launch, np.arange(programs)))
    found = [counts.get(op.block, np.zeros(programs)) for op in function.body.walk() if op.name == "tt.atomic_rmw"]
    assert not launch.guesses
    np.testing.assert_array_equal(np.stack(found, 1), arguments[0])


@tk.jit
def sweeps(x, out, span, stride, n):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + i, tl.load(x + i % span * stride, mask=i < n))


@pytest.mark.parametrize(
    ("span", "stride", "n", "l2_mib", "dram_mib"),
    [
        pytest.param(32 * MIB, 1, 32 * MIB, 128, 128, id="streamed"),
        pytest.param(MIB, 1, 32 * MIB, 128, 4, id="reused-from-the-cache"),
        pytest.param(16 * MIB, 1, 32 * MIB, 128, 128, id="evicted-before-its-reuse"),
        pytest.param(32 * MIB, 1, 8 * MIB, 32, 32, id="masked"),
        pytest.param(32 * MIB, 16, 32 * MIB, 1024, 2048, id="a-sector-for-each-element"),
    ],
)
def test_the_bytes_of_a_load(span, stride, n, l2_mib, dram_mib):
    function, launch = ttir_and_launch(sweeps, (32 * 1024,), FLOATS, FLOATS, span, stride, n)
    load, store = accesses_of(function, launch, resident=512, cache_bytes=30 * MIB)
    assert load.executions * load.sector_bytes / MIB == pytest.approx(l2_mib, rel=0.07)
    assert load.executions * load.dram_bytes / MIB == pytest.approx(dram_mib, rel=0.07)
    assert store.executions * store.dram_bytes / MIB == pytest.approx(128, rel=0.01)


def test_a_counter_is_followed_through_a_branch_that_also_holds_a_dot():
    @tk.jit
    def kernel(x, counts, n):
        i = tl.arange(0, 16)
        tile, phase = tl.load(x + i[:, None] * 16 + i), 0
        for step in range(n):
            if step % 2 == 0:
                tile, phase = tl.dot(tile, tile), (phase + 1) % 3
            if phase == 0:
                tl.atomic_add(counts, 1)
        tl.store(x + i[:, None] * 16 + i, tile)

    function, launch = ttir_and_launch(kernel, (1,), FLOATS, tk.MockTensor(np.int32), 12)
    counts = executions(Points.of_programs(function, launch, np.arange(1)))
    (atomic,) = (op for op in function.body.walk() if op.name == "tt.atomic_rmw")
    assert not launch.guesses and counts[atomic.block] == [4]


def test_the_parts_of_a_deferred_store_add_up_to_its_tile():
    a, b, _, _, scales, is_active, row_tiles, K = tile_loops.arguments(384)
    aligned_out, every_row = tk.MockTensor(np.float16), np.arange(len(a), dtype=np.int32)
    passed = (a, b, aligned_out, every_row, scales, is_active, row_tiles, K, True, True)
    variant = variant_of(tile_loops.routed_matmul.compile(*passed, num_warps=8, target="sm_90"))
    values = specialize_call(tile_loops.routed_matmul, passed, {}).values
    work = work_of_launch(variant, find_gpu("H100"), (2, 1, 1), values)
    stores = {op: transfer for op, transfer in work.transfers.items() if "tk.deferred" in op.attrs}
    stored_bytes = sum(work.counts[op.block].sum() * transfer.l2_bytes for op, transfer in stores.items())
    assert not work.guesses and stored_bytes == pytest.approx(is_active.sum() * 128 * 512 * 2, rel=0.01)
