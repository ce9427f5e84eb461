"""What the compiler makes of the kernels in tests/devices/test_converted_operands.py, which checks their results."""

import re

import numpy as np
import pytest
from devices.support import bfloat16, cells, float8_e4m3, on_tiles, small_ints
from devices.test_converted_operands import chained, widened
from language.test_inline_assembly import unpacking_matmul

import tilekit as tk
import tilekit.language as tl
from tilekit._runtime.compiled import variant_of

HALVES, SINGLES = map(tk.MockTensor, (np.float16, np.float32))


@pytest.mark.parametrize(
    "first, second, depth, precision, instruction",
    [
        (np.float16, np.float16, 32, "tf32", ["f16"]),
        (np.int8, bfloat16, 32, "tf32x3", ["bf16"]),
        (np.float16, bfloat16, 32, "tf32", ["tf32"]),
        (np.int16, np.float16, 32, "tf32", ["tf32"]),
        (np.float16, np.float16, 8, "tf32", ["tf32"]),
        (np.float16, np.float16, 32, "ieee", []),
    ],
)
def test_widened_operands_are_multiplied_in_a_narrower_type_that_holds_both(
    first, second, depth, precision, instruction
):
    inputs, shapes = (tk.MockTensor(first), tk.MockTensor(second)), ((64, depth), (64, depth))
    compiled = on_tiles.compile(inputs, (SINGLES,), widened, shapes, (precision,), 0, target="sm_90")
    assert list(set(re.findall(r"wgmma.mma_async\S*\.(\w+) ", compiled.asm["ptx"]))) == instruction


def attention(stored, multiplied):
    values = tk.MockTensor(stored)
    return chained.compile(HALVES, HALVES, values, None, SINGLES, 64, 64, 1, 64, 64, multiplied, target="sm_90")


@pytest.mark.parametrize("stored, multiplied", [(np.float16, tl.float32), (float8_e4m3, tl.float8e4nv)])
def test_weights_stay_in_their_lanes_and_values_are_transposed_in_vectors(stored, multiplied):
    compiled = attention(stored, multiplied)
    remarks = " ".join(compiled.remarks().message)
    assert "is delayed" in remarks and "changes layout" not in remarks and "serialized" not in remarks
    assert not re.search(r"(ld|st)\.shared\S*\.[bu](8|16)\s", compiled.asm["ptx"])
    assert compiled.asm["sass"].count("WARPGROUP.DEPBAR") < compiled.asm["sass"].count("GMMA") // 2


@pytest.mark.parametrize("stored", [np.float32, np.float16])
def test_a_transpose_between_buffers_has_no_bank_conflicts(stored):
    q, v, out = small_ints(0, (128, 64), np.float16), small_ints(1, (128, 64), stored), np.zeros((64, 64), np.float32)
    with tk.use_device("sim:sm_90"):
        counters = variant_of(chained[(1,)](q, q, v, None, out, 2, 64, 1, 64, 64, tl.float32)).latest.counters
    totals = counters.totals()
    assert totals["shared_wavefronts"] > 0 and totals["bank_conflicts"] == 0


def test_a_result_stays_in_registers_though_its_own_operand_was_unpacked():
    @tk.jit
    def kernel(q, words, out):
        square = tl.load(q + cells((64, 64)))
        packed = tl.load(words + cells((64, 64)))
        keys = tl.inline_asm_elementwise("not.b32 $0, $1;", "=r,r", [packed], tl.int8, is_pure=True, pack=4)
        weights = tl.dot(square, keys.to(tl.float16)).to(tl.float16)
        tl.store(out + cells((64, 64)), tl.dot(weights, square))

    text = kernel.compile(HALVES, tk.MockTensor(np.int8), SINGLES, target="sm_90").asm["ttgir"]
    assert re.search(r"warp_group_dot %.* : tensor<64x64xf16, #ttg.dot_op", text)


def test_weights_that_assembly_unpacks_in_packs_go_straight_to_a_buffer():
    compiled = unpacking_matmul.compile(HALVES, tk.MockTensor(np.int8), SINGLES, 64, target="sm_90")
    assert "on every iteration" not in " ".join(compiled.remarks().message)
