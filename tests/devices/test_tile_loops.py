"""Blocks that run one tile after another, and overlap each tile's start and end with its neighbours' dots."""

import re

import numpy as np
import pytest
from devices.support import blank, same, small_ints

import tilekit as tk
import tilekit.language as tl

ROWS, ROW_TILES, COLUMN_TILES = 128, 9, 2


@tk.jit
def routed_matmul(a, b, out, rows_at, scales, is_active, row_tiles, K, SCATTERS: tl.constexpr, LOOPS: tl.constexpr):
    if LOOPS:
        for tile in range(tl.program_id(0), 2 * row_tiles, tl.num_programs(0)):
            routed_tile(a, b, out, rows_at, scales, is_active, row_tiles, K, tile, SCATTERS)
    else:
        routed_tile(a, b, out, rows_at, scales, is_active, row_tiles, K, tl.program_id(0), SCATTERS)


@tk.jit
def routed_tile(a, b, out, rows_at, scales, is_active, row_tiles, K, tile, SCATTERS: tl.constexpr):
    m, n = tile % row_tiles * 128 + tl.arange(0, 128), tile // row_tiles * 256 + tl.arange(0, 256)
    if tl.load(is_active + tile % row_tiles) != 0:
        rows, k = tl.load(rows_at + m), tl.arange(0, 64)
        acc = tl.zeros((128, 256), tl.float32)
        for start in range(0, K, 64):
            left, right = tl.load(a + m[:, None] * 384 + start + k), tl.load(b + n * 384 + start + k[:, None])
            acc = tl.dot(left, right, acc)
        result = (acc * tl.load(scales + m)[:, None]).to(tl.float16)
        if SCATTERS:
            tl.store(out + rows[:, None] * 512 + n, result, rows[:, None] >= 0)
        else:
            tl.store(out + m[:, None] * 512 + n, result)


def arguments(K):
    rows = ROW_TILES * ROWS
    a, b = small_ints(0, (rows, 384), np.float16, 1), small_ints(1, (512, 384), np.float16, 1)
    rows_at = np.random.default_rng(2).permutation(rows).astype(np.int32)
    rows_at[::7] = -1
    is_active = np.int32([1, 1, 0, 1, 0, 0, 1, 1, 0])
    return a, b, blank((rows, 512), np.float16), rows_at, small_ints(3, rows, np.float32), is_active, ROW_TILES, K


@pytest.mark.usefixtures("device")
@pytest.mark.devices("sim:sm_90", "sim:sm_100", "cuda:sm_90")
@pytest.mark.parametrize(
    "K, scatters, loops",
    [(0, True, True), (128, True, True), (384, True, True), (384, True, False), (128, False, True)],
)
def test_tiles_that_are_skipped_or_end_before_the_last_one_is_stored(K, scatters, loops):
    a, b, out, rows_at, scales, is_active, *_ = given = arguments(K)
    expected = out.copy()
    routed_matmul[(2 if loops else ROW_TILES * COLUMN_TILES,)](*given, scatters, loops, num_warps=8)
    targets = rows_at if scatters else np.arange(len(a))
    is_stored = np.repeat(is_active, ROWS).astype(bool) & (targets >= 0)
    expected[targets[is_stored]] = (a[:, :K].astype(np.float32) @ b[:, :K].T * scales[:, None])[is_stored]
    same(out, expected)


@pytest.mark.parametrize("scatters", [False, True])
def test_little_is_left_between_one_tiles_dots_and_the_next(scatters):
    compiled = routed_matmul.compile(*arguments(384), scatters, True, num_warps=8, target="sm_90")
    remarks = " ".join(compiled.remarks().message)
    assert "This store is deferred" in remarks and "starts before the loop of dots" in remarks
    consumer = compiled.asm["ttgir"].split("}, {")[0]
    during_last_dots = re.search(r"\} \{tk.not_empty.*?warp_group_dot_wait", consumer, re.S)[0]
    assert "arith.rem" in during_last_dots and "tt.load" in during_last_dots
    assert "ttg.barrier" not in consumer and "st.global.b" not in compiled.asm["mlir"]


def test_a_descriptor_whose_fields_are_computed_in_the_branch_is_still_known_at_the_launch():
    @tk.jit
    def kernel(a, b, out, is_active, tiles, N, K):
        for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
            if tl.load(is_active + tile) != 0:
                i, k, acc = tl.arange(0, 128), tl.arange(0, 64), tl.zeros((128, 128), tl.float32)
                for start in range(0, K, 64):
                    left = tl.load(a + (tile * 128 + i[:, None]) * K + start + k)
                    acc = tl.dot(left, tl.load(b + i * K + start + k[:, None]), acc)
                target = tl.make_tensor_descriptor(out + tile * 128, [128, 128], [2 * N + 128, 1], [128, 128])
                target.store([0, 0], acc.to(tl.float16))

    a, b, out, rows_at, *_ = arguments(384)
    compiled = kernel.compile(a, b, out, rows_at, 9, 512, 384, num_warps=8, target="sm_90")
    assert "tk.staged_store" in compiled.asm["ttgir"] and "cp.async.bulk.tensor" in compiled.asm["mlir"]
    assert "This store is deferred" in " ".join(compiled.remarks().message)


def test_a_store_that_a_load_may_see_is_not_deferred():
    @tk.jit
    def scales_in_out(a, b, out, rows_at, _, is_active, row_tiles, K):
        routed_matmul(a, b, out, rows_at, out, is_active, row_tiles, K, True, True)

    remarks = " ".join(scales_in_out.compile(*arguments(384), num_warps=8, target="sm_90").remarks().message)
    assert "A producer" in remarks and "This store is deferred" not in remarks
