"""Which loads start before their place in the source, and what holds the others back."""

import re

import numpy as np
import pytest

import tilekit as tk
import tilekit.language as tl

HALVES, SINGLES, FLAGS = np.zeros(16, np.float16), np.zeros(16, np.float32), np.zeros(16, np.int32)
SPIN = "{ .reg .pred p; again: ld.acquire.gpu.b32 $0, [$1]; setp.eq.u32 p, $0, 0; @p bra again; }"


@tk.jit
def scaled_after_a_sum(x, weights, out, CASE: tl.constexpr):
    i = tl.arange(0, 1024)
    row = tl.load(x + i)
    exponentials = tl.exp(row)
    total = tl.sum(exponentials * row + exponentials)
    if CASE == "written":
        tl.store(weights, total)
    elif CASE == "barrier":
        tl.debug_barrier()
    scale = tl.load(weights + (i if CASE == "large" else 0))
    tl.store(out + i, row * total * scale * exponentials)


@pytest.mark.parametrize("case, is_hoisted", [("", True), ("written", False), ("barrier", False), ("large", False)])
def test_a_load_passes_a_reduction_if_that_is_safe_and_takes_no_more_registers(case, is_hoisted):
    ttgir = scaled_after_a_sum.compile(SINGLES, SINGLES.copy(), SINGLES.copy(), case, target="sm_90").asm["ttgir"]
    assert (ttgir.rindex("tt.load") < ttgir.index("tt.reduce")) == is_hoisted


@tk.jit
def gated(x, y, z, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.sigmoid(tl.load(x + i, i < n, 0).to(tl.float32))
    tl.store(out + i, gate * tl.load(y + i, i < n, 0) * tl.load(z + i, i < n, 0), i < n)


@pytest.mark.parametrize("n, block, fences", [(1001, 2048, 1), (1001, 256, 0), (1024, 2048, 0)])
def test_only_a_long_run_of_masked_elements_is_kept_ahead_of_its_users(n, block, fences):
    ptx = gated.compile(HALVES, HALVES, HALVES, HALVES, n, block, target="sm_90").asm["ptx"]
    assert ptx.count("pmevent") == ptx[ptx.rindex("ld.global") :].count("pmevent") == fences


def test_threads_take_turns_along_a_row_whose_mask_splits_every_vector():
    def elements_per_thread(n):
        ttgir = gated.compile(HALVES, HALVES, HALVES, HALVES, n, 1024, target="sm_90").asm["ttgir"]
        return re.findall(r"sizePerThread = \[(\d+)\]", ttgir)

    assert elements_per_thread(1001) == ["1"] and elements_per_thread(1024) == ["8"]


@tk.jit
def matmul_after_assembly(a, b, out, flags, K, CODE: tl.constexpr, IN_LOOP: tl.constexpr):
    i, acc = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    if not IN_LOOP:
        tl.inline_asm_elementwise(CODE, "=r,l", [flags], tl.int32, is_pure=False, pack=1)
    for k in range(0, K, 64):
        if IN_LOOP:
            tl.inline_asm_elementwise(CODE, "=r,l", [flags + k], tl.int32, is_pure=False, pack=1)
        acc = tl.dot(tl.load(a + i[:, None] * K + k + i[None, :]), tl.load(b + (k + i[:, None]) * 64 + i[None, :]), acc)
    tl.store(out + i[:, None] * 64 + i[None, :], acc)


@pytest.mark.parametrize(
    "code, in_loop, units",
    [(SPIN, True, set()), (SPIN, False, {"cp.async"}), ("mov.u32 $0, %clock;", True, {"tma"})],
    ids=["a wait in the loop", "a wait before it", "a timer"],
)
def test_no_load_overtakes_assembly_that_may_wait_for_another_program(code, in_loop, units):
    compiled = matmul_after_assembly.compile(HALVES, HALVES, SINGLES, FLAGS, 1024, code, in_loop, target="sm_90")
    assert set(compiled.schedule().query("buffers > 1").unit) == units
    assert ("warp_specialize" in compiled.asm["ttgir"]) == (code != SPIN)
    assert ("synchroniz" in " ".join(compiled.remarks().message)) == (code == SPIN)
