"""Dots outside prefetching loops, whose operands go straight to shared memory where that is safe."""

import re

import numpy as np
import pytest
from devices.support import blank, same, small_ints
from differential.global_races import reporting_global_races

import tilekit as tk
import tilekit.language as tl

on_nvidia = pytest.mark.devices("sim:sm_80", "sim:sm_90", "sim:sm_100", "cuda")


@tk.jit
def three_dots(q, k, v, state, out, rows, FILL: tl.constexpr, BETWEEN: tl.constexpr, SIZE: tl.constexpr = 64):
    i = tl.arange(0, SIZE)
    cells, exists = i[:, None] * SIZE + i[None, :], i[:, None] < rows
    queries = tl.load(q + cells, exists, FILL)
    scores = tl.dot(queries, tl.trans(tl.load(k + cells)))
    if BETWEEN == "store":
        tl.store(state + tl.trans(cells), tl.load(v + cells))
    elif BETWEEN == "assert":
        tl.device_assert(rows > 0)
    elif BETWEEN == "assembly":
        tl.inline_asm_elementwise("fence.acq_rel.gpu; mov.b32 $0, 0;", "=r", (), tl.int32, is_pure=False, pack=1)
    memory = tl.load(state + cells)
    if BETWEEN == "overwrite":
        tl.store(state + tl.trans(cells), 9)
    acc = tl.dot(queries, memory)
    tl.store(out + cells, tl.dot(scores.to(tl.float16), tl.load(v + cells), acc))


def arrays():
    return [*(small_ints(seed, (64, 64), np.float16, 2) for seed in range(4)), blank((64, 64), np.float32)]


@on_nvidia
@pytest.mark.parametrize("fill, between", [(0, ""), (1, ""), (0, "store"), (0, "overwrite")])
def test_results(device, fill, between):
    q, k, v, state, out = arrays()
    queries = np.where(np.arange(64)[:, None] < 50, q, fill).astype(np.float32)
    expected = queries @ k.T @ v + queries @ (v.T if between == "store" else state)
    three_dots[(1,)](q, k, v, state, out, 50, fill, between)
    same(out, expected)


def steps(fill=0, between="", size=64, **options):
    """The kernel's copies by array, its waits and its dots, in order."""
    compiled = three_dots.compile(*arrays(), 50, fill, between, size, target="sm_90", **options)
    words = {"async_copy_global_to_local": "copy", "async_wait": "wait", "warp_group_dot": "dot", "load": "load"}
    names = re.findall(rf"\.({'|'.join(words)}) ", compiled.asm["ttgir"])
    return " ".join(words[name] for name in names), compiled


def test_copies_start_together():
    assert steps()[0] == "copy copy copy copy wait dot wait dot wait dot"


def test_no_copy_starts_so_early_that_it_costs_a_block():
    _, compiled = steps(size=128)
    assert compiled.shared_bytes == steps(size=128, disable=["pipeline"])[1].shared_bytes == 96 * 1024
    assert compiled.asm["ttgir"].count("async_copy") == 4


def test_a_load_that_fills_with_other_than_zero_stays_a_load():
    assert steps(fill=1)[0].count("load") == 1


@pytest.mark.parametrize("between", ["assert", "assembly"])
def test_no_copy_starts_before(between):
    assert steps(between=between, debug=True)[0].startswith("copy copy wait dot copy")


def test_without_pipeline_nothing_is_copied():
    assert "copy" not in steps(disable=["pipeline"])[0]


@tk.jit
def unpipelined(a, b, out, K):
    i = tl.arange(0, 64)
    acc = tl.zeros((64, 64), tl.float32)
    for k in tl.range(0, K, 64, num_stages=1):
        acc = tl.dot(tl.load(a + i[:, None] * K + k + i[None, :]), tl.load(b + (k + i[:, None]) * 64 + i[None, :]), acc)
    tl.store(out + i[:, None] * 64 + i[None, :], acc)


@on_nvidia
def test_a_loop_of_one_stage_refills_its_buffers_only_after_their_dot(device):
    a, b = small_ints(0, (64, 192), np.float16), small_ints(1, (192, 64), np.float16)
    out = blank((64, 64), np.float32)
    unpipelined[(1,)](a, b, out, 192)
    same(out, a.astype(np.float32) @ b)
    assert "cp.async" in unpipelined.compile(a, b, out, 192, target="sm_90").asm["ptx"]


def test_operands_that_are_stored_in_a_row_share_one_fence():
    ttgir = steps(disable=["pipeline"])[1].asm["ttgir"]
    assert ttgir[: ttgir.index("warp_group_dot ")].count("fence_async_shared") == 1


@tk.jit
def operand_used_again(a, b, out, sums):
    i = tl.arange(0, 64)
    cells = i[:, None] * 64 + i[None, :]
    left, right = tl.load(a + cells), tl.load(b + cells)
    tl.store(out + cells, tl.dot(left, right) * right)
    tl.store(sums + i, tl.sum(left.to(tl.float32), 1))


@on_nvidia
def test_other_users_read_an_operand_from_its_buffer(device):
    a, b, _, _, out = arrays()
    sums = blank(64, np.float32)
    operand_used_again[(1,)](a, b, out, sums)
    same(out, (a.astype(np.float32) @ b) * b)
    same(sums, a.sum(1))
    assert "tt.load" not in operand_used_again.compile(a, b, out, sums, target="sm_90").asm["ttgir"]


@tk.jit
def store_then_load(x, written, read, out):
    i = tl.arange(0, 64)
    cells = i[:, None] * 64 + i[None, :]
    tile = tl.load(x + cells)
    tl.store(written + tl.trans(cells), tile)
    tl.store(out + cells, tl.dot(tile, tl.load(read + cells)) + tl.load(read + 1))


@on_nvidia
def test_no_load_passes_a_store_to_an_argument_that_overlaps_its_own(device):
    x, both, _, _, out = arrays()
    store_then_load[(1,)](x, both, both, out)
    same(out, x.astype(np.float32) @ x.T + x[1, 0])


@tk.jit
def overwrite_after_a_branch(a, b, out, extra_dots):
    i = tl.arange(0, 64)
    cells = i[:, None] * 64 + i[None, :]
    left, right = tl.load(a + cells), tl.load(b + cells)
    acc = tl.zeros((64, 64), tl.float32)
    if extra_dots > 0:
        acc = tl.dot(left, right)
    tl.store(a + (63 - i[:, None]) * 64 + i[None, :], 9)  # each warp overwrites rows that another one copies
    tl.store(out + cells, tl.dot(left, right, acc))


@on_nvidia
def test_no_store_overtakes_a_copy_whose_first_reader_is_skipped(device):
    a, b, _, _, out = arrays()
    expected = a.astype(np.float32) @ b
    with reporting_global_races():
        overwrite_after_a_branch[(1,)](a, b, out, 0)
    same(out, expected)
    same(a, np.full_like(a, 9))


@tk.jit
def products(a, b, out):
    i, k = tl.arange(0, 128), tl.arange(0, 64)
    acc = tl.zeros((128,), tl.float32)
    for dot in tl.static_range(3):
        cells = dot * 128 * 64 + i[:, None] * 64 + k
        acc += tl.max(tl.dot(tl.load(a + cells), tl.load(b + cells).T), 1)
    tl.store(out + i, acc)


def test_early_copies_take_most_of_a_blocks_share_of_memory():
    """The registers allow three blocks, so each has 75 KiB, and a tile takes 16."""
    q, k, _, _, out = arrays()
    ttgir = products.compile(q, k, out, target="sm_90").asm["ttgir"]
    assert ttgir[: ttgir.index("warp_group_dot ")].count("async_copy") == 4
