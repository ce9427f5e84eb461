"""How a persistent kernel spreads its work: programs over blocks, and a deferred store over iterations."""

import numpy as np
import pytest
from devices import test_tile_loops as tile_loops
from devices.test_benchmark_kernels import kernels, tiles
from hypothesis import given, settings
from hypothesis import strategies as st

from tilekit._estimate.control import Explorer
from tilekit._estimate.points import ArrayArgument, Launch, Points
from tilekit._runtime.compiled import variant_of

HALVES = np.zeros(16, np.float16)


def visits(compiled, launch, blocks, op_name):
    function = variant_of(compiled).compilation.ttgir().functions[0]
    block = next(op for op in function.body.walk() if op.name == op_name).block
    found = Explorer(1 << 16).explore(Points.of_programs(function, launch, np.arange(blocks), blocks))
    return next(visit for visit in found if visit.points.block is block)


def programs_of_each_block(programs, blocks, tile=(128, 256, 64, 8, 4)):
    sizes = programs * tile[0], tile[1], 64  # so each program has one iteration
    compiled = kernels.matmul.compile(HALVES, HALVES, HALVES, *sizes, target="sm_90", **tiles(*tile))
    launch = Launch((programs, 1, 1), [*map(ArrayArgument, "abc"), *sizes])
    return np.bincount(visits(compiled, launch, blocks, "ttng.warp_group_dot").owners, minlength=blocks)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 700), st.integers(1, 140))
def test_idle_blocks_cost_no_round(programs, blocks):
    counts = programs_of_each_block(programs, min(blocks, programs))
    assert counts.sum() == programs and counts.max() == -(-programs // len(counts))


def test_the_last_round_is_as_full_as_the_others():
    assert programs_of_each_block(512, 132).tolist() == [4] * 128 + [0] * 4


def test_no_block_idles_if_two_share_a_multiprocessor():
    assert programs_of_each_block(390, 264, tile=(64, 128, 64, 4, 4)).min() == 1


@pytest.mark.parametrize("depth, expected", [(1024, [0, 4, 8, 12]), (256, [0, 1, 2, 3])])
def test_a_store_through_pointers_is_spread_over_the_next_tile(depth, expected):
    given = tile_loops.arguments(depth)
    compiled = tile_loops.routed_matmul.compile(*given, True, True, num_warps=8, target="sm_90")
    arrays = [
        ArrayArgument(str(at), contents=lambda array=array: array.ravel().view(np.uint8))
        for at, array in enumerate(given[:6])
    ]
    points = visits(compiled, Launch((1, 1, 1), [*arrays, *given[6:]]), 1, "tt.store").points
    assert sorted(set(points.parent.iterations[points.rows])) == expected
