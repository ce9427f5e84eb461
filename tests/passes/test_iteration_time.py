"""The scheduler's decisions that rest on the time of an iteration."""

import numpy as np
import pytest
from devices.test_benchmark_kernels import kernels, tiles

import tilekit as tk
import tilekit.language as tl
from tilekit._passes.schedule import added_buffers

HALVES = np.zeros(64, np.float16)


def remarks_on_matmul(*sizes):
    compiled = kernels.matmul.compile(*[HALVES] * 3, 1024, 1024, 1024, target="sm_90", **tiles(*sizes))
    return " ".join(compiled.remarks()[["message", "remedy"]].values.ravel())


@tk.jit
def matmul(a, b, residual, out, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, STAGES: tl.constexpr = None):
    m, n, k = tl.arange(0, BM)[:, None], tl.arange(0, BN)[None, :], tl.arange(0, BK)
    total = tl.zeros((BM, BN), tl.float32)
    for start in tl.range(0, K, BK, num_stages=STAGES):
        total = tl.dot(tl.load(a + m * K + start + k[None, :]), tl.load(b + n * K + start + k[:, None]), total)
    if residual is not None:
        total += tl.load(residual + m * BN + n)
    tl.store(out + m * BN + n, total.to(tl.float16))


def compiled_matmul(*sizes, residual=None, **options):
    return matmul.compile(
        HALVES, HALVES.copy(), residual, HALVES.copy(), 1024, target="sm_90", **tiles(*sizes), **options
    )


@pytest.mark.parametrize("stages, words", [(2, "waiting for memory"), (6, "A producer warp starts")])
def test_a_block_that_would_wait_for_memory_keeps_a_second_one_in_place_of_a_producer(stages, words):
    assert words in " ".join(compiled_matmul(128, 128, 32, 8, 3, STAGES=stages).remarks().message)


@pytest.mark.parametrize(
    "sizes, loop_stages, buffers",
    [
        ((128, 128, 32, 8, 2), None, 6),
        ((128, 256, 64, 8, 2), None, 4),
        ((128, 256, 64, 8, 2), 2, 2),  # the loop's own number is kept
        ((128, 128, 64, 4, 2), None, 3),  # a fourth would leave no room for a second block
    ],
)
def test_a_producer_gets_more_buffers_in_memory_that_would_be_idle(sizes, loop_stages, buffers):
    loads = compiled_matmul(*sizes, STAGES=loop_stages).schedule().query("unit == 'tma'")
    assert loads.buffers.tolist() == [buffers] * 2


def test_added_buffers_are_given_up_if_the_rest_takes_more_than_was_foreseen(monkeypatch):
    monkeypatch.setattr(added_buffers, "epilogue_bytes", lambda *_: 0)
    compiled = compiled_matmul(128, 128, 64, 4, 2, residual=np.zeros(1, np.float32))
    assert compiled.schedule().query("unit == 'tma'").buffers.tolist() == [2, 2]
    assert "fallback" not in set(compiled.remarks()["pass"])


def test_a_producer_does_not_cost_the_block_that_would_hide_an_epilogue():
    roles = [
        set(compiled_matmul(128, 128, 64, 4, 3, residual=residual).schedule().role)
        for residual in (None, HALVES.copy())
    ]
    assert roles == [{"producer", "consumer"}, {"all"}]


@pytest.mark.parametrize("sizes, words", [((128, 256, 64), "Nothing needs to change"), ((32, 128, 256), "smaller")])
def test_lost_stages_matter_only_if_the_rest_do_not_hide_the_latency(sizes, words):
    assert words in remarks_on_matmul(*sizes, 8, 8)


@tk.jit
def scaled_dots(a, b, scales, out, K, BN: tl.constexpr, BK: tl.constexpr):
    m, n, k = tl.arange(0, 128)[:, None], tl.arange(0, BN)[None, :], tl.arange(0, BK)
    total = tl.zeros((128, BN), tl.float32)
    for step in range(K // BK):
        left, right = tl.load(a + m * K + step * BK + k[None, :]), tl.load(b + n * K + step * BK + k[:, None])
        total += tl.dot(left, right) * tl.load(scales + step)
    tl.store(out + m * BN + n, total)


@pytest.mark.parametrize("columns, is_paired", [(64, True), (128, False)])
def test_iterations_run_in_pairs_if_enough_of_them_fit_to_hide_the_latency(columns, is_paired):
    singles = np.zeros(1, np.float32)
    compiled = scaled_dots.compile(HALVES, HALVES, singles, singles, 1024, columns, 128, num_warps=8, target="sm_90")
    assert compiled.remarks().message.str.contains("in pairs").any() == is_paired
