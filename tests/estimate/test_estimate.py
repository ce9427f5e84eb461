import gc
import weakref

import numpy as np
import pytest
from runtime.kernels import blocks, scale

import tilekit as tk
import tilekit.language as tl
from tilekit.language.extra import libdevice

FLOATS, HALVES = tk.MockTensor(np.float32), tk.MockTensor(np.float16)
N = 1 << 27


@tk.jit
def matmul(a, b, out, N, BM: tl.constexpr, BN: tl.constexpr):
    m, n = tl.program_id(0) * BM + tl.arange(0, BM)[:, None], tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    k, acc = tl.arange(0, 32), tl.zeros((BM, BN), tl.float32)
    for k0 in range(0, N, 32):
        acc = tl.dot(tl.load(a + m * N + (k0 + k[None, :])), tl.load(b + (k0 + k[:, None]) * N + n), acc)
    tl.store(out + m * N + n, acc.to(tl.float16))


def tiles(meta):
    return meta["N"] // meta["BM"], meta["N"] // meta["BN"]


@tk.jit
def ragged_sum(x, lengths, out):
    i, total = tl.arange(0, 1024), tl.zeros((1024,), tl.float32)
    for step in range(tl.load(lengths + tl.program_id(0))):
        total += tl.load(x + (tl.program_id(0) * 1024 + step) * 1024 + i)
    tl.store(out + tl.program_id(0) * 1024 + i, total)


def test_a_row_for_each_configuration():
    table = tk.estimate(scale[blocks], FLOATS, FLOATS, N, gpu="H100", sweep={"BLOCK": [1024, 2**21]}, progress=False)
    assert {"BLOCK", "estimated_us", "bound", "registers", "spills", "occupancy", "waves", "error"} <= set(table)
    assert "time_us" not in table and "note" not in table
    good, bad = table.itertuples()
    assert (good.bound, good.spills, good.dram_bytes) == ("DRAM", 0, 8 * N)
    assert good.waves == pytest.approx(N / 1024 / (132 * 16))
    assert "the limit is" in bad.error and np.isnan(bad.estimated_us)


@pytest.mark.parametrize(("gpu", "gbps"), [("H100", 3350), ("h200", 4800), ("Tesla T4", 320), ("MI300X", 5300)])
def test_a_stream_takes_a_little_more_than_its_bytes_at_the_bandwidth(gpu, gbps):
    (row,) = tk.estimate(scale[blocks], FLOATS, FLOATS, N, gpu=gpu, BLOCK=1024).to_dict("records")
    assert 1 < row["estimated_us"] / (8 * N / gbps / 1e3) < 1.3
    assert ("never been checked" in row.get("note", "")) == (gpu not in ("H100", "h200"))


def test_a_matmul_is_bound_by_its_dot():
    told = tk.explain(matmul[tiles], HALVES, HALVES, HALVES, 4096, BM=128, BN=256, num_warps=8, num_stages=6)
    assert 1 < told.estimated_us / (2 * 4096**3 / 989e6) < 1.6
    assert "on an H100" in told.verdict and told.verdict.endswith("of the tensor peak, bound by MMA")
    lines = told.lines()
    assert "tl.dot" in lines.source[lines.share.idxmax()] and 0.9 < lines.share.sum() < 1
    assert "estimated" in repr(told) and repr(told).count("Already good") == 1


def test_bounds_are_read_from_real_arrays_and_missed_in_mock_ones():
    def estimated(lengths):
        return tk.estimate(ragged_sum[(1024,)], FLOATS, lengths, FLOATS, progress=False).iloc[0]

    even, skewed = np.full(1024, 64, np.int32), np.zeros(1024, np.int32)
    skewed[::16] = 1024
    assert estimated(even).dram_bytes == pytest.approx(1024 * 65 * 4096, rel=0.01)
    assert estimated(skewed).estimated_us > 2 * estimated(even).estimated_us
    assert "needs the values of lengths" in estimated(tk.MockTensor(np.int32)).error


def test_a_launch_is_explained_from_its_arrays_without_keeping_them():
    lengths = np.full(1, 3, np.int32)
    with tk.use_device("cpu"):
        compiled = ragged_sum[(1,)](np.zeros(4096, np.float32), lengths, np.zeros(1024, np.float32))
    assert not any("lengths" in note for note in compiled.explain().notes)
    alive = weakref.ref(lengths)
    del lengths
    gc.collect(0)
    assert alive() is None and any("values of lengths" in note for note in compiled.explain().notes)


def test_gpus_are_named_wherever_a_target_is():
    compiled = scale.compile(FLOATS, FLOATS, N, BLOCK=1024, target="H200")
    assert (compiled.target, compiled.explain().gpu, compiled.explain().estimated_us) == ("sm_90", "H200", None)
    with tk.use_device("sim:RTX 4090"):
        assert scale.compile(FLOATS, FLOATS, N, BLOCK=1024).target == "sm_89"
        assert tk.explain(scale[blocks], FLOATS, FLOATS, N, BLOCK=1024).gpu == "RTX 4090"
    with pytest.raises(tk.CompilationError, match="needs sm_80"):
        compiled.explain("A100")
    for name, message in [("H1000", "no known GPU"), ("gfx1250", "no model"), (100, "no known GPU")]:
        with pytest.raises(tk.CompilationError, match=f"{message}(.|\n)*MI300X"):
            tk.estimate(scale[blocks], FLOATS, FLOATS, N, gpu=name)


def test_a_profile_with_no_gpu_has_the_estimate_and_a_roofline():
    from tilekit_viz import plot_roofline

    x = np.ones(2048, np.float32)
    with tk.use_device("cpu"):
        table = tk.profile(scale[blocks], x, x.copy(), 2048, BLOCK=1024, rep_ms=1)
    assert table.estimated_us[0] > 0 and table.registers[0] > 0 and table.occupancy[0] == 1
    assert plot_roofline(table).axes[0].get_title() == "scale, estimated for the H100"


CONFIGS = [tk.Config({"BLOCK": 128}), tk.Config({"BLOCK": 1024})]


def test_a_tuner_with_no_gpu_takes_the_least_estimate():
    x = np.ones(1 << 21, np.float32)
    kernel = tk.autotune(CONFIGS, [])(scale)
    with tk.use_device("cpu"):
        kernel[blocks](x, x.copy(), len(x))
    assert kernel.best_config is CONFIGS[1] and kernel.table.estimated_us.idxmin() == 1


def test_a_tuner_is_estimated_and_pruned_without_trials():
    def never_timed(*args, **keywords):
        pytest.fail("a trial was timed")

    kernel = tk.autotune(CONFIGS, [], {"perf_model": "estimate", "top_k": 1}, do_bench=never_timed)(scale)
    assert tk.estimate(kernel[blocks], FLOATS, FLOATS, N).BLOCK.tolist() == [128, 1024]
    x = np.ones(1 << 21, np.float32)
    with tk.use_device("cpu"):
        kernel[blocks](x, x.copy(), len(x))
    assert kernel.best_config is CONFIGS[1]


def test_a_search_that_is_too_long_to_follow_is_guessed_and_says_so(monkeypatch):
    monkeypatch.setattr("tilekit._estimate.points._FREE_EFFORT", 10_000)

    @tk.jit
    def threshold(x, out, n, wanted):
        i, low, high, count = tl.arange(0, 1024), 0.0, 1.0, 0
        while count != wanted:  # never, for these values
            middle, count = (low + high) / 2, 0
            for start in range(0, n, 1024):
                count += tl.sum((tl.load(x + start + i) > middle).to(tl.int32))
            low, high = tl.where(count > wanted, middle, low), tl.where(count > wanted, high, middle)
        tl.store(out, low)

    told = tk.explain(threshold[(1,)], np.ones(1 << 18, np.float32), FLOATS, 1 << 18, 5)
    assert any("cannot tell the length of this loop" in note for note in told.notes)


def test_library_functions_cost_about_as_much_as_their_machine_code():
    @tk.jit
    def repeated(x, FUNCTION: tl.constexpr):
        at = x + tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tile = tl.load(at)
        for _ in range(1000):
            tile = FUNCTION(tile * 1.5)
        tl.store(at, tile)

    one_instruction, four, twenty = (
        tk.explain(repeated[(8192,)], FLOATS, function).estimated_us
        for function in (libdevice.rint, libdevice.rsqrt, libdevice.erf)
    )
    assert one_instruction <= four < twenty / 2
