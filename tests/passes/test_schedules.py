"""What the GPU passes make of typical kernels. The device tests check that the results are right."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from devices.test_benchmark_kernels import kernels, tiles

import tilekit as tk
import tilekit.language as tl
from tilekit._backends.nvidia.backend import NvidiaBackend
from tilekit.tools.tensor_descriptor import TensorDescriptor

HALVES, SINGLES = np.zeros((256, 256), np.float16), np.zeros(1, np.float32)


def accesses(compiled, opcode):
    return set(re.findall(rf"{opcode}\.(\S+) ", compiled.asm["mlir"]))


@pytest.mark.parametrize(
    "schedule, sign",
    [
        ("tma", "async_tma_copy"),
        ("producer", "warp_specialize"),
        ("persistent", "tk.cluster_id"),
        ("pipeline", "memdesc_index"),
    ],
)
def test_each_schedule_of_a_plain_matmul_can_be_turned_off(schedule, sign):
    def ttgir(**options):
        arguments = HALVES, HALVES, HALVES, 1024, 1024, 1024
        return kernels.matmul.compile(*arguments, target="sm_90", **tiles(128, 128, 64, 8, 3), **options).asm["ttgir"]

    rest = ["tma"] * (schedule == "pipeline")
    assert sign in ttgir(disable=rest) and sign not in ttgir(disable=[schedule, *rest])


@pytest.mark.parametrize("schedule, words", [("overlap", "delayed by one iteration"), ("pingpong", "take turns")])
def test_each_schedule_of_attention_can_be_turned_off(schedule, words):
    def said(**options):
        blocks = [TensorDescriptor.from_tensor(HALVES, [rows, 64]) for rows in (128, 64, 64, 128)]
        compiled = kernels.attention.compile(
            *blocks, 256, 0.1, 64, False, 128, 64, target="sm_90", num_warps=8, **options
        )
        return " ".join(compiled.remarks().message)

    assert words in said() and words not in said(disable=[schedule])


@pytest.mark.parametrize("target", ["sm_120", "sm_121"])
def test_mma_sync_gets_a_producer_where_there_is_room_for_its_stores(target):
    def compiled(columns):
        arguments = HALVES, HALVES, HALVES, 1024, 1024, 1024
        return kernels.matmul.compile(*arguments, target=target, **tiles(128, columns, 64, 8, 3))

    narrow, wide = compiled(128), compiled(256)
    assert set(narrow.schedule().query("role == 'producer' and unit != 'alu'").unit) == {"tma"}
    assert "tk.cluster_id" in narrow.asm["ttgir"] and "setmaxnreg" in narrow.asm["mlir"]
    assert set(wide.schedule().query("unit == 'tma'").role) == {"all"}
    assert "need 163,840 bytes of shared memory at once, out of 101,376" in " ".join(wide.remarks().message)


@pytest.mark.parametrize("cause, is_dropped", [("cp.async.bulk.tensor", True), ("mma.sync", False)])
def test_tma_is_given_up_if_it_alone_makes_a_kernel_spill(monkeypatch, cause, is_dropped):
    monkeypatch.setattr(
        NvidiaBackend, "assemble", lambda _, program, *rest: SimpleNamespace(spills=8 * (cause in program.mlir))
    )
    arguments, options = (HALVES, HALVES, HALVES, 1024, 1024, 1024), tiles(64, 64, 32, 4, 2)
    compiled = tk.jit(kernels.matmul.fn).compile(*arguments, target="sm_120", maxnreg=48, **options)
    assert ("async_tma_copy" not in compiled.asm["ttgir"]) == is_dropped
    assert ("would spill 8 registers with it" in " ".join(compiled.remarks().message)) == is_dropped


def test_a_cluster_shares_the_operand_that_its_blocks_have_in_common():
    blocks = [TensorDescriptor.from_tensor(HALVES, block) for block in ([256, 64], [64, 128], [256, 128])]
    compiled = kernels.matmul_tma.compile(
        *blocks, 256, 256, 256, target="sm_90", num_ctas=2, **tiles(256, 128, 64, 8, 3)
    )
    copies = re.findall(r"async_tma_copy_global_to_local %(\w).*", compiled.asm["ttgir"])
    assert sorted(copies) == ["a", "b"] and compiled.asm["ttgir"].count("multicast") == 1


@tk.jit
def widened_matmul(a, b, out, K, DOWN: tl.constexpr):
    i = tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 64):
        at = i[:, None] + i * 64 if DOWN else i[:, None] * 64 + i
        total = tl.dot(tl.load(a + i[:, None] * K + start + i), tl.load(b + start * 64 + at).to(tl.float16), total)
    tl.store(out + i[:, None] * 64 + i, total)


@pytest.mark.parametrize("down", [False, True])
@pytest.mark.parametrize("stages", [1, 3])
def test_an_operand_that_is_cast_moves_through_shared_memory_in_vectors(down, stages):
    options = {"num_stages": stages, "disable": ["swap"]}
    compiled = widened_matmul.compile(HALVES, SINGLES, SINGLES, 256, down, target="sm_90", **options)
    assert not {"b16", "b32"} & (accesses(compiled, "ld.shared") | accesses(compiled, "st.shared"))


def test_equal_rows_of_a_dot_are_set_apart_for_ptxas():
    @tk.jit
    def kernel(x):
        cells = x + tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
        tl.store(x, tl.sum(tl.dot(tl.full((128, 32), 1, tl.float16), tl.load(cells))))

    mlir = kernel.compile(HALVES, target="sm_90").asm["mlir"]
    assert mlir.count("wgmma.mma_async") == 4 and "laneid" in mlir  # the hidden zero is used, or it would be dropped


def test_an_outer_product_gets_square_shares():
    @tk.jit
    def kernel(x, y, out):
        i = tl.arange(0, 64)
        tl.store(out + i, tl.sum(tl.load(x + i)[:, None] * tl.load(y + i)[None, :], 0))

    assert "sizePerThread = [8, 4]" in kernel.compile(SINGLES, SINGLES, SINGLES, target="sm_90").asm["ttgir"]


def test_a_scan_down_the_columns_keeps_them_in_registers():
    @tk.jit
    def kernel(x):
        cells = x + tl.arange(0, 64)[:, None] * 32 + tl.arange(0, 32)
        tl.store(cells, tl.cumsum(tl.load(cells), 0))

    assert "shfl" not in kernel.compile(SINGLES, target="sm_90").asm["mlir"]


@pytest.mark.parametrize("rows, warps", [(16, 1), (16, 2), (16, 4), (16, 8), (32, 4), (2, 1)])
def test_no_thread_repeats_the_work_of_another_in_an_ieee_dot(rows, warps):
    @tk.jit
    def kernel(x, ROWS: tl.constexpr):
        cells = x + tl.arange(0, ROWS)[:, None] * 16 + tl.arange(0, 16)
        square = tl.load(x + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16))
        tl.store(cells, tl.dot(tl.load(cells), square, input_precision="ieee"))

    ptx = kernel.compile(SINGLES, rows, num_warps=warps, target="sm_90").asm["ptx"]
    assert ptx.count("fma.rn.f32") * 32 * warps == rows * 16 * 16


def test_an_ieee_dot_does_not_spill():
    @tk.jit
    def kernel(x):
        cells = x + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
        tile = tl.load(cells) + 1
        tl.store(cells, tl.dot(tile, tile, input_precision="ieee"))

    assert kernel.compile(SINGLES, target="sm_90").spills == 0


@pytest.mark.parametrize("name, entry", [("add", "add"), ("WARP_SZ", "WARP_SZ_kernel"), ("größe", "gr__e")])
def test_a_kernel_keeps_its_name_where_ptx_allows(name, entry):
    from loading import load_text

    text = f"import triton\nimport triton.language as tl\n@triton.jit\ndef {name}(x):\n    tl.store(x, 1)\n"
    assert f".entry {entry}(" in getattr(load_text("tilekit", text), name).compile(SINGLES, target="sm_90").asm["ptx"]
