"""Instructions that do the work of several: packed arithmetic, DPP reductions and the deepest MFMA."""

import re

import ml_dtypes
import numpy as np
import pytest
from devices.support import blank, same, small_ints
from loading import load_text

import tilekit as tk
import tilekit.language as tl

MIXED_DOT = """
import triton
import triton.language as tl

@triton.jit
def mixed_dot(a, b, out, SIDE: tl.constexpr):
    side, k = tl.arange(0, SIDE), tl.arange(0, 128)
    left, right = tl.load(a + side[:, None] * 128 + k), tl.load(b + side * 128 + k[:, None])
    tl.store(out + side[:, None] * SIDE + side, tl.dot(left, right))
"""


@tk.jit
def summarize(x, out):
    row = tl.load(x + tl.arange(0, 512))
    tl.store(out, tl.sum(row * row))
    tl.store(out + 1, tl.max(row))
    tl.store(out + 2, tl.min(row.to(tl.int32)))


@pytest.mark.parametrize("chip", ["gfx942", "gfx1201"])
def test_a_wave_reduces_without_lds(chip):
    x, out = np.random.default_rng(0).permutation(512).astype(np.float32) - 255, blank(3, np.float32)
    x = np.where(abs(x) > 254, x, x % 7)
    with tk.use_device(f"sim:{chip}"):
        code = summarize[(1,)](x, out, num_warps=1).asm["amdgcn"]
    same(out, [(x * x).sum(), 256, -255])
    assert not re.search(r"\sds_", code) and ("v_pk_fma_f32" in code) == (chip == "gfx942")


def test_only_an_integer_that_fits_16_bits_becomes_a_half_directly():
    @tk.jit
    def convert(x, out, MASK: tl.constexpr):
        i = tl.arange(0, 128)
        tl.store(out + i, ((tl.load(x + i) & MASK) - 8).to(tl.float16))

    x, out = np.arange(128, dtype=np.int32) * 501, blank(128, np.float16)
    for mask in 0x7FFF, 0xFFFF:
        with tk.use_device("sim:gfx942"):
            compiled = convert[(1,)](x, out, mask, num_warps=1)
        same(out, ((x & mask) - 8).astype(np.float16))
        assert ("v_cvt_f16_i16" in compiled.asm["amdgcn"]) == (mask == 0x7FFF)


def mixed_dot(side):
    a, b = small_ints(0, (side, 128), ml_dtypes.float8_e4m3fn), small_ints(1, (side, 128), ml_dtypes.float8_e5m2)
    out = blank((side, side), np.float32)
    with tk.use_device("sim:gfx950"):
        compiled = load_text("tilekit", MIXED_DOT).mixed_dot[(1,)](a, b, out, side, num_warps=1)
    same(out, a.astype("f4") @ b.astype("f4").T)
    return compiled


def mfma_forms(assembly):
    """Each one's name, and the formats of its operands where they are not e4m3."""
    return set(re.findall(r"(v_mfma\w+).*?((?: (?:cbsz|blgp):\d)*)$", assembly, re.M))


@pytest.mark.parametrize(("side", "shape"), [(16, "16x16x128"), (32, "32x32x64")])
def test_fp8_takes_the_deepest_instruction(side, shape):
    assert mfma_forms(mixed_dot(side).asm["amdgcn"]) == {(f"v_mfma_f32_{shape}_f8f6f4", " cbsz:1")}


@pytest.mark.needs("triton", version="3.9")
def test_it_names_the_formats_as_triton_does():
    import triton

    signature = {"a": "*fp8e4nv", "b": "*fp8e5", "out": "*fp32", "SIDE": "constexpr"}
    source = triton.compiler.ASTSource(load_text("triton", MIXED_DOT).mixed_dot, signature, {"SIDE": 32})
    theirs = triton.compile(source, triton.backends.compiler.GPUTarget("hip", "gfx950", 64), {"num_warps": 1})
    assert mfma_forms(mixed_dot(32).asm["amdgcn"]) == mfma_forms(theirs.asm["amdgcn"])


def test_every_e4m3_code_is_widened_in_pairs():
    @tk.jit
    def widen(x, out):
        i = tl.arange(0, 256)
        tl.store(out + i, tl.load(x + i).to(tl.float16))

    x, out = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn), blank(256, np.float16)
    with tk.use_device("sim:gfx942"):
        assert "v_pk_mul_f16" in widen[(1,)](x, out, num_warps=1).asm["amdgcn"]
    same(out, x.astype(np.float16))
    assert np.signbit(out[128])


@pytest.mark.parametrize("start", [-256, -253])
def test_only_registers_of_one_sign_share_a_divisions_bias(start):
    @tk.jit
    def divide(first, out, ALIGNED: tl.constexpr):
        i = tl.arange(0, 512)
        x = (tl.multiple_of(tl.load(first), 16) if ALIGNED else tl.load(first)) + i
        tl.store(out + i, x // 8 * 100 + x % 8)

    x, out = start + np.arange(512), blank(512, np.int32)
    with tk.use_device("sim:gfx942"):
        compiled = divide[(1,)](np.array([start], np.int32), out, start % 16 == 0, num_warps=1)
    same(out, (np.trunc(x / 8) * 100 + np.fmod(x, 8)).astype(np.int32))
    assert ("llvm.sdiv" in compiled.asm["mlir"]) == bool(start % 16)
