"""The scheduler's decisions that rest on the time of an iteration."""

import numpy as np
import pytest
from devices.test_benchmark_kernels import kernels, tiles

import tilekit as tk
import tilekit.language as tl

HALVES = np.zeros(64, np.float16)


def remarks_on_matmul(*sizes):
    compiled = kernels.matmul.compile(*[HALVES] * 3, 1024, 1024, 1024, target="sm_90", **tiles(*sizes))
    return " ".join(compiled.remarks()[["message", "remedy"]].values.ravel())


@pytest.mark.parametrize("stages, words", [(2, "waiting for memory"), (6, "A producer warp starts")])
def test_a_block_that_would_wait_for_memory_keeps_a_second_one_in_place_of_a_producer(stages, words):
    assert words in remarks_on_matmul(128, 128, 32, 8, stages)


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
