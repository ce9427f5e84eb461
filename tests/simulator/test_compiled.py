"""The sanitizer on what the compiler makes of real kernels."""

import dataclasses
import re

import numpy as np
import pytest
from loading import load_kernels

import tilekit as tk
import tilekit.language as tl
from tilekit._runtime.compiled import variant_of

kernels = load_kernels("tilekit")
OPTIONS = {"BM": 128, "BN": 64, "BK": 32, "num_warps": 8, "num_stages": 2}


def without(monkeypatch, compiled, instruction):
    compilation = variant_of(compiled).compilation
    broken = dataclasses.replace(compilation.program(), mlir=re.sub(f".*{instruction}.*\n", "", compiled.asm["mlir"]))
    monkeypatch.setattr(compilation, "program", lambda: broken)


@pytest.mark.parametrize(
    "target, dropped, report",
    [
        ("sm_80", r"bar\.sync", "race"),
        ("sm_80", r"cp\.async\.wait_group", "before the wait for the copy"),
        ("sm_90", r"wgmma\.wait_group", "before the wait"),
        ("sm_90", r"fence\.proxy", "missing proxy fence"),
        ("sm_90", r"mbarrier\.arrive\.shared", "deadlock"),
    ],
)
def test_a_matmul_that_lacks_some_synchronization_is_caught(monkeypatch, target, dropped, report):
    a, b, out = np.ones((3, 256, 128), np.float16)  # K has more steps than there are buffers
    with tk.use_device(f"sim:{target}"):
        compiled = kernels.matmul[(2,)](a, b, out, 128, 128, 256, **OPTIONS)
        assert (out[:128] == 256).all()
        without(monkeypatch, compiled, dropped)
        with pytest.raises(tk.KernelFault, match=report):
            kernels.matmul[(2,)](a, b, out, 128, 128, 256, **OPTIONS)


def test_a_persistent_kernel_names_the_program_that_strays():
    a, b, out = np.ones((3, 512, 64), np.float16)
    report = r"out-of-bounds load at index 24576 of a, .*program \(3, 0, 0\)"
    with tk.use_device("sim:sm_90"):
        assert variant_of(kernels.matmul[(4,)](a, b, out, 512, 64, 64, **OPTIONS)).compilation.program().persistent
        with pytest.raises(tk.KernelFault, match=report):
            kernels.matmul[(4,)](a[:384], b, out, 512, 64, 64, **OPTIONS)


def test_a_float32_accumulator_is_staged_for_tma_without_bank_conflicts():
    @tk.jit
    def product(a, b, out, K):
        i, acc = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
        for k in range(0, K, 64):
            acc = tl.dot(tl.load(a + i[:, None] * K + (k + i)), tl.load(b + (k + i)[:, None] * 64 + i), acc)
        tl.store(out + i[:, None] * 64 + i, acc)

    (a, b), out = np.random.default_rng(0).integers(-4, 4, (2, 64, 64)).astype(np.float16), np.zeros((64, 64), "f4")
    with tk.use_device("sim:sm_90"):
        compiled = product[(1,)](a, b, out, 64)
    np.testing.assert_array_equal(out, a.astype("f4") @ b.astype("f4"))
    assert "tk.staged_store" in compiled.asm["ttgir"] and compiled.counters().bank_conflicts.sum() == 0


@tk.jit
def padded_product(a, b, out):
    rows, ks, columns = tl.arange(0, 80)[:, None], tl.arange(0, 48), tl.arange(0, 40)
    product = tl.dot(tl.load(a + rows * 48 + ks), tl.load(b + ks[:, None] * 40 + columns))
    tl.store(out + rows * 40 + columns, product)


@pytest.mark.parametrize(
    "target, dropped, report",
    [
        ("sm_80", r"st\.shared", "load reads byte .* never written"),
        ("sm_90", r"st\.shared", "MMA reads byte .* never written"),
        ("sm_100", r"tcgen05\.mma", "load reads lane .* never written"),
    ],
)
def test_only_padding_may_be_read_before_it_is_written(monkeypatch, target, dropped, report):
    a, b, out = np.ones((80, 48), np.float16), np.ones((48, 40), np.float16), np.zeros((80, 40), np.float32)
    with tk.use_device(f"sim:{target}"):
        compiled = padded_product[(1,)](a, b, out)
        assert (out == 48).all()
        without(monkeypatch, compiled, dropped)
        with pytest.raises(tk.KernelFault, match=report):
            padded_product[(1,)](a, b, out)
