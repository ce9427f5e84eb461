import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilekit as tk
import tilekit.language as tl

pytestmark = pytest.mark.devices("cpu", "sim:sm_90", "cuda")


@tk.jit
def apply(out, x, code: tl.constexpr, constraints: tl.constexpr, pack: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    result = tl.inline_asm_elementwise(code, constraints, [tl.load(x + at)], out.dtype.element_ty, True, pack)
    tl.store(out + at, result)


@pytest.mark.parametrize("block", [2, 512])
@pytest.mark.parametrize(
    "dtype, pack, code, constraints",
    [
        (np.int8, 4, "not.b32 $0, $1;", "=r,r"),
        (np.int8, 2, "not.b16 $0, $1;", "=h,h"),
        (np.int16, 4, "not.b32 $0, $2; not.b32 $1, $3;", "=&r,=r,r,r"),
        (np.int16, 3, "not.b32 $0, $2; not.b16 $1, $3;", "=&r,=h,r,h"),
        (np.int64, 1, "not.b64 $0, $0;", "=l,0"),
    ],
)
def test_packed_elements(device, block, dtype, pack, code, constraints):
    x = np.random.default_rng(0).integers(-100, 100, 3 * block).astype(dtype)
    out = np.zeros_like(x)
    apply[(3,)](out, x, code, constraints, pack, block)
    assert_array_equal(out, ~x)


def test_an_approximate_function(device):
    x = np.linspace(-4, 4, 256, dtype=np.float32)
    out = np.zeros_like(x)
    apply[(2,)](out, x, "tanh.approx.f32 $0, $1;", "=f,f", 1, 128)
    assert_allclose(out, np.tanh(x), atol=1e-3)


def test_broadcast_operands_and_results_of_two_widths(device):
    @tk.jit
    def kernel(sums, sevens, x):
        rows, columns = tl.arange(0, 8)[:, None], tl.arange(0, 16)[None, :]
        code = """{
            .reg .b32 low, high;
            cvt.s32.s16 low, $3; shr.s32 high, $3, 16;
            add.s32 $0, low, $4; add.s32 $1, high, $5;
            mov.b32 $2, 0x00070007;
        }"""
        operands = [tl.load(x + columns), rows + 100 * tl.program_id(0)]
        total, seven = tl.inline_asm_elementwise(code, "=&r,=&r,=r,r,r,r", operands, (tl.int32, tl.int16), True, 2)
        at = 128 * tl.program_id(0) + 16 * rows + columns
        tl.store(sums + at, total)
        tl.store(sevens + at, seven)

    x = np.arange(-8, 8, dtype=np.int16)
    sums, sevens = np.zeros((2, 8, 16), np.int32), np.zeros((2, 8, 16), np.int16)
    kernel[(2,)](sums, sevens, x)
    assert_array_equal(sums, x + np.arange(8)[:, None] + np.array([0, 100])[:, None, None])
    assert_array_equal(sevens, 7)


def test_a_prefetch_changes_nothing(device):
    @tk.jit
    def kernel(x):
        pointers = x + tl.arange(0, 32)
        one = tl.inline_asm_elementwise(
            "prefetch.global.L2 [$1]; mov.b32 $0, 1;", "=r,l", [pointers], tl.int32, False, 1
        )
        tl.store(pointers, tl.load(pointers) + one)

    x = np.arange(32, dtype=np.int32)
    kernel[(1,)](x)
    assert_array_equal(x, np.arange(1, 33))


@pytest.mark.parametrize("code", ["mov.u32 $0, %tid.x", "shfl.sync.bfly.b32 $0, $1, 1, 31, -1", "v_mov_b32 $0, $1"])
def test_cpu_names_an_instruction_that_it_cannot_run(code):
    x = np.zeros(32, np.int32)
    with tk.use_device("cpu"), pytest.raises(tk.CompilationError) as caught:
        apply[(1,)](x, x, f"{code};", "=r,r", 1, 32)
    assert f"`{code}`" in str(caught.value) and "inline_asm_elementwise" in str(caught.value)


@tk.jit
def unpacking_matmul(a, words, out, steps):
    i, acc = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for step in range(steps):
        packed = tl.load(words + i[:, None] * 64 + (step * 32 + tl.arange(0, 32))[None, :])
        firsts = tl.inline_asm_elementwise("prmt.b32 $0, $1, 0, 0;", "=r,r", [packed], tl.int8, is_pure=True, pack=4)
        weights = tl.interleave(firsts, packed).to(tl.float16)
        acc += tl.dot(tl.load(a + i[:, None] * 128 + (step * 64 + i)[None, :]), weights.T)
    tl.store(out + i[:, None] * 64 + i[None, :], acc)


@pytest.mark.usefixtures("device")
@pytest.mark.devices("cpu", "sim:sm_80", "sim:sm_90", "cuda")
def test_a_pack_holds_neighbours_on_its_way_to_a_dot():
    random, out = np.random.default_rng(0), np.zeros((64, 64), np.float32)
    a, words = random.integers(-3, 4, (64, 128)).astype(np.float16), random.integers(-9, 9, (64, 64), np.int8)
    unpacking_matmul[(1,)](a, words, out, 2)
    weights = np.stack([words[:, ::4].repeat(4, 1), words], 2).reshape(64, 128)
    assert_array_equal(out, a.astype(np.float32) @ weights.T)
