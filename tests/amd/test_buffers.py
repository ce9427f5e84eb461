"""Buffer instructions, and the launches that must do without them."""

import re

import numpy as np
import pytest
from devices.test_benchmark_kernels import kernels, tiles
from loading import load_text

import tilekit as tk
import tilekit.language as tl

ROWS = """
import triton
import triton.language as tl

@triton.jit
def copy_rows(source, target, first, stride, columns):
    row, column = tl.arange(0, 2)[:, None], tl.arange(0, 64)[None, :]
    tile = tl.load(source + first + row.to(tl.int64) * stride + column, mask=column < columns, other=7)
    tl.store(target + row * 64 + column, tile, mask=column < 60)
"""
copy_rows = load_text("tilekit", ROWS).copy_rows


def copied(source, first, stride, chip="gfx942", **options):
    target = np.zeros((2, 64), source.dtype)
    with tk.use_device(f"sim:{chip}"):
        compiled = copy_rows[(1,)](source, target, first, stride, 50, **options)
    assert target.tolist() == [[*source[start : start + 50], *[7] * 10, *[0] * 4] for start in (first, first + stride)]
    return compiled


@pytest.mark.parametrize(("chip", "dtype"), [("gfx90a", np.int8), ("gfx942", np.float32), ("gfx1201", np.int64)])
def test_masked_accesses_need_no_branch(chip, dtype):
    assembly = copied(np.arange(200).astype(dtype), 3, 70, chip).asm["amdgcn"]
    assert "buffer_load" in assembly and "buffer_store" in assembly and not re.search("global_|s_cbranch", assembly)


def test_nothing_waits_for_a_prefetch_to_fill_in_its_zeros():
    a = np.zeros((64, 64), np.float16)
    compiled = kernels.linear.compile(a, a, a, 64, 64, 64, target="gfx942", **tiles(64, 64, 32, 4, 2))
    assert "buffer_load" in compiled.asm["amdgcn"] and not re.search(r"v_cndmask\w+ v\d+, 0, v", compiled.asm["amdgcn"])


def test_only_offsets_within_the_tile_are_limited_to_2_gib():
    source = np.zeros(2**29 + 200, np.float32)  # whose untouched pages take no memory
    source[:100], source[-200:] = np.arange(100), np.arange(100, 300)
    assert "buffer_load" in copied(source, 2**29, 70).asm["mlir"].replace(".", "_")
    assert "buffer_load" in copied(source, 3, 2**29 - 72).asm["mlir"].replace(".", "_")
    fallback = copied(source, 3, 2**29 + 3)
    assert "buffer" not in fallback.asm["mlir"].partition("#loc")[0]
    assert "fallback without buffer instructions" in fallback.remarks().message[0] and fallback.remarks().line[0] == 8


def test_a_negative_offset_gets_the_fallback():
    assert "without buffer instructions" in copied(np.arange(200.0), 100, -70).remarks().message[0]


def test_they_can_be_turned_off():
    assert "buffer_load" not in copied(np.arange(200.0), 3, 70, disable=["tma"]).asm["amdgcn"]


def test_a_gather_keeps_its_pointers_and_says_why():
    @tk.jit
    def gather(table, indices, out):
        i = tl.arange(0, 64)
        tl.store(out + i, tl.load(table + 64 + tl.load(indices + i)))

    table, indices, out = np.arange(128.0), np.arange(-32, 32, dtype=np.int32), np.zeros(64)
    with tk.use_device("sim:gfx942"):
        remarks = gather[(1,)](table, indices, out).remarks()
    assert (out == table[32:96]).all() and remarks.message.str.contains("does not use a buffer instruction").sum() == 1


@pytest.mark.needs("triton", version="3.7")
@pytest.mark.parametrize("chip", ["gfx90a", "gfx950", "gfx1100", "gfx1201"])
def test_descriptors_are_tritons(chip):
    import triton

    types = {"source": "*fp32", "target": "*fp32", "first": "i32", "stride": "i32", "columns": "i32"}
    source = triton.compiler.ASTSource(
        load_text("triton", ROWS).copy_rows, types, {}, {(1,): [["tt.pointer_range", 32]]}
    )
    theirs = triton.compile(source, triton.backends.compiler.GPUTarget("hip", chip, 64 if "gfx9" in chip else 32))
    ours = copy_rows.compile(tk.MockTensor(tl.float32), tk.MockTensor(tl.float32), 3, 70, 50, target=chip)
    fields = [
        set(re.findall(r"buffer.rsrc.*, (i16 \d+, i64 \d+, i32 \d+)", each.asm["llir"])) for each in (ours, theirs)
    ]
    assert fields[0] == fields[1] and len(fields[0]) == 1


@tk.jit
def sum_windows(x, out, first, count, stride):
    i, total = tl.arange(0, 64), tl.zeros((64,), tl.float32)
    for step in range(count):
        total += tl.load(x + 100 + (i + (first + step) * 3) * stride, mask=i + step < 60, other=0)
    tl.store(out + i, total)


def summed(first, stride, kernel=sum_windows):
    x, out, i = np.arange(400, dtype=np.float32), np.zeros(64, np.float32), np.arange(64)
    with tk.use_device("sim:gfx942"):
        compiled = kernel[(1,)](x, out, first, 3, stride)
    assert (out == sum((100 + (i + (first + step) * 3) * stride) * (i + step < 60) for step in range(3))).all()
    return compiled


def test_a_loops_uniform_terms_become_the_scalar_offset():
    assert re.search(r"buffer_load_dword v\d+, v\d+, s\S+, s\d+ offen", summed(2, 2).asm["amdgcn"])


@pytest.mark.parametrize(("first", "stride"), [(-5, 2), (-30, -1)])
def test_a_negative_part_gets_the_fallback(first, stride):
    assert "without buffer instructions" in summed(first, stride).remarks().message[0]


def test_the_simulator_sees_a_negative_scalar_offset(monkeypatch):
    monkeypatch.setattr("tilekit._analysis.Precondition.holds", lambda *_: True)
    with pytest.raises(tk.KernelFault, match="scalar offset"):
        summed(-5, 2, tk.jit(sum_windows.fn))


def test_a_uniform_term_that_may_be_negative_moves_the_base():
    @tk.jit
    def shift(x, out):
        i = tl.program_id(0) * 64 + tl.arange(0, 64)
        tl.store(out + i, tl.load(x + (i - 3), mask=i >= 3, other=0))

    x, out = np.arange(1, 129, dtype=np.float32), np.ones(128, np.float32)
    with tk.use_device("sim:gfx942"):
        assert "global_load" not in shift[(2,)](x, out).asm["amdgcn"]
    assert out.tolist() == [0, 0, 0, *x[:-3]]


def test_a_store_takes_no_scalar_offset():
    """On gfx942 and gfx950, the next instruction could then overwrite its data."""

    @tk.jit
    def copy(x, out, count):
        for step in range(count):
            i = step * 1024 + tl.arange(0, 1024)
            tl.store(out + i, tl.load(x + i))

    assembly = copy.compile(tk.MockTensor(tl.float32), tk.MockTensor(tl.float32), 3, target="gfx950").asm["amdgcn"]
    assert set(re.findall(r"buffer_(load|store).*, (s|0)\d* offen", assembly)) == {("load", "s"), ("store", "0")}
