"""The peeled last iteration, the order of a thread's instructions, and the registers of LDS addresses."""

import re

import numpy as np
import pytest
from devices.support import blank, same, small_ints
from devices.test_benchmark_kernels import kernels, tiles

import tilekit as tk
import tilekit.language as tl
from tilekit._backends.amd.lowering.primitives import AmdLowering
from tilekit._backends.amd.lowering.sinking import sunk
from tilekit._backends.registry import find_target
from tilekit._codegen.emitter import Emitter


@tk.jit
def weighted(a, b, out, first, end):
    i, total, last = tl.arange(0, 32), tl.zeros((32, 32), tl.float32), -1
    cells = i[:, None] * 32 + i
    b += cells
    for step in range(first, end, 2):
        total += tl.dot(tl.load(a + step * 1024 + cells), tl.load(b)) * step + last
        b += 1024
        last = step
    tl.store(out + cells, total + last)


@pytest.mark.parametrize("chip", ["gfx942", "gfx950"])
@pytest.mark.parametrize("end", [2, 4, 7, 8])
def test_the_peeled_iteration_gets_its_own_tiles_and_variables(chip, end):
    a, b, out = small_ints(0, (8, 32, 32), np.float16), small_ints(1, (3, 32, 32), np.float16), blank((32, 32), "f4")
    with tk.use_device(f"sim:{chip}"):
        ttgir = weighted[(1,)](a, b, out, 3, end, num_warps=1, num_stages=2).asm["ttgir"]
    steps, want = range(3, end, 2), np.full((32, 32), -1, np.float32)
    for number, step in enumerate(steps):
        want += (a[step] @ b[number]).astype("f4") * step + step
    same(out, want)
    assert ttgir.count("tt.dot") == 2 and "scf.if" not in ttgir.partition("scf.for")[2]


def accesses_in_order(program):
    """The program is given the primitives and two addresses."""
    emit = Emitter()
    program(AmdLowering(emit, find_target("gfx942"), False, False), emit.new("i32"), emit.new("i64"))
    emit.reorder(sunk)
    found = re.findall(r"llvm\.(load|store) .*ptr<(\d)>|s\.(barrier)", emit.body_text(lambda _: "")[0])
    return ["".join(each) for each in found]


def test_reads_sink_but_stay_ahead_of_their_use():
    def program(amd, lds, memory):
        for words in [amd.load_shared(lds, "i32", 1) for _ in range(9)]:
            amd.store_global(memory, words, None, {})

    assert accesses_in_order(program)[:11] == ["load3"] * 7 + ["store1", "load3", "store1", "load3"]


@pytest.mark.parametrize("obstacle", ["store3", "barrier"])
def test_no_read_passes_a_write_or_a_barrier(obstacle):
    def program(amd, lds, memory):
        pointed_to = amd.load_shared(amd.emit.add(amd.load_shared(lds, "i32", 1)[0], lds), "i32", 1)
        amd.barrier(0, 64) if obstacle == "barrier" else amd.store_shared(lds, [lds], None)
        amd.store_global(memory, pointed_to, None, {})

    assert accesses_in_order(program) == ["load3", "load3", obstacle, "store1"]


@pytest.mark.parametrize("kernel", [kernels.matmul, kernels.linear])
@pytest.mark.parametrize(("columns", "depth", "is_padded"), [(128, 64, True), (128, 32, True), (64, 64, False)])
def test_rdna3_pads_operands_unless_that_costs_a_block(kernel, columns, depth, is_padded):
    a, b = small_ints(0, (64, depth), np.float16), small_ints(1, (depth, columns), np.float16)
    stored, out = b.T.copy() if kernel is kernels.linear else b, blank((64, columns), np.float32)
    with tk.use_device("sim:gfx1100"):
        compiled = kernel[(1,)](a, stored, out, 64, columns, depth, **tiles(64, columns, depth, 4, 2))
    same(out, (a @ b).astype(np.float32))
    assert ("padded_shared" in compiled.asm["ttgir"]) == is_padded
    assert compiled.counters().query("not source.str.contains('tl.store')").bank_conflicts.sum() == 0
