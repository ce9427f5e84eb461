"""What a kernel's advice to the compiler becomes in machine code, or in a remark."""

import re

import ml_dtypes
import numpy as np
import pytest
from devices.test_dots import equal_rows_times, sum_with_ones, times_minus_one, times_ones, two_dots_from_one_query

import tilekit as tk
import tilekit.language as tl
from tilekit._backends.nvidia import binary, select_mma
from tilekit._backends.nvidia.cuda_12 import for_cuda_12
from tilekit._backends.nvidia.images import ptx_for
from tilekit.tools.tensor_descriptor import TensorDescriptor


@tk.jit
def copy(x, out, LOAD: tl.constexpr, STORE: tl.constexpr, POLICY: tl.constexpr, VOLATILE: tl.constexpr):
    i = tl.arange(0, 256)
    tile = tl.load(x + i, cache_modifier=LOAD, eviction_policy=POLICY, volatile=VOLATILE)
    tl.store(out + i, tile, cache_modifier=STORE, eviction_policy=POLICY)


X = np.zeros(256, np.float32)
FIRST, LAST = (f".L1::evict_{when}.L2::cache_hint" for when in ("first", "last"))


@pytest.mark.parametrize(
    ("advice", "nvidia", "amd"),
    [
        (("", "", "", False), ("", ""), ("", "")),
        ((".ca", ".wb", "", False), (".ca", ".wb"), ("", "")),
        ((".cg", ".cg", "", False), (".cg", ".cg"), ("nt", "")),
        ((".cs", ".cs", "", False), (".cs", ".cs"), ("nt", "nt")),
        ((".cv", ".wt", "", False), (".cv", ".wt"), ("sc0 sc1", "sc0 sc1")),
        (("", "", "evict_first", False), (FIRST, FIRST), ("", "")),
        (("", "", "evict_last", False), (LAST, LAST), ("", "")),
        ((".cg", ".wt", "evict_last", True), (".volatile", ".wt"), ("sc0 sc1", "sc0 sc1")),
    ],
)
def test_cache_advice(advice, nvidia, amd):
    compiled = copy.compile(X, X.copy(), *advice, target="sm_90")
    assert (
        tuple(x.replace(".global", "") for x in re.findall(r"\b(?:ld|st)(\S*)\.v2\.b32", compiled.asm["ptx"])) == nvidia
    )
    assert compiled.asm["cubin"] and copy.compile(X, X.copy(), *advice, target="sm_75").asm["cubin"]
    amdgcn = copy.compile(X, X.copy(), *advice, target="gfx942").asm["amdgcn"]
    accesses = re.findall(r"(?:global|buffer)_(?:load|store)_dword.*", amdgcn)
    assert tuple(" ".join(re.findall(r"\b(?:sc0|sc1|nt)\b", access)) for access in accesses) == amd


@pytest.mark.parametrize("target", ["sm_90", "sm_100", "sm_120"])
def test_a_tensor_copy_with_no_cluster_calls_no_driver(target):
    @tk.jit
    def kernel(source, out):
        tl.store(out + tl.arange(0, 256), source.load([0]))

    compiled = kernel.compile(TensorDescriptor.from_tensor(X, [256]), X.copy(), target=target)
    assert "cp.async.bulk.tensor.1d.shared::cta.global" in compiled.asm["ptx"]
    assert b"__cuda_syscall" not in compiled.asm["cubin"]


@tk.jit
def repeated_dot(a, out, n, BOUND: tl.constexpr, FACTOR: tl.constexpr):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for k in tl.range(n, loop_unroll_factor=FACTOR):
        tile = tl.load(a + at + k * 4096)
        total = tl.dot(tile, tile.T, total, max_num_imprecise_acc=BOUND)
    tl.store(out + at, total)


@pytest.mark.parametrize(
    ("bound", "operands"), [(None, "e4m3.e4m3"), (0, "f16.f16"), (16, "f16.f16"), (32, "e4m3.e4m3"), (64, "e4m3.e4m3")]
)
def test_a_bound_on_imprecise_terms_below_one_instruction_is_met_in_fp16(bound, operands):
    compiled = repeated_dot.compile(X.astype(ml_dtypes.float8_e4m3fn), X, 3, bound, None, target="sm_90")
    assert set(re.findall(r"wgmma\.mma_async\S*\.f32\.(\S+)", compiled.asm["ptx"])) == {operands}
    assert compiled.remarks()["message"].str.contains("max_num_imprecise_acc").any() == (operands == "f16.f16")


def test_a_loop_with_a_dot_says_why_it_is_not_unrolled():
    compiled = repeated_dot.compile(X.astype(np.float16), X, 3, None, 2, target="sm_90")
    assert compiled.remarks()["message"].str.contains("loop_unroll_factor=2 is not applied").any()


def test_ptxas_does_not_move_a_constants_sign_into_turings_mma():
    """It would negate both halves of the word, having changed the sign of one. No simulator can show that."""
    compiled = times_minus_one.compile(np.zeros(1, np.float16), np.zeros(1, np.float32), target="sm_75")
    if "sass" not in compiled.asm:
        pytest.skip("needs nvdisasm")
    multiplications = re.findall(r"HMMA[^;]*", compiled.asm["sass"])
    assert multiplications and not any("-R" in line for line in multiplications)


def test_ptxas_is_given_no_fp8_constant_to_widen():
    """It would get the upper half of the word wrong. No simulator can show that."""
    compiled = sum_with_ones.compile(X.astype(ml_dtypes.float8_e4m3fn), X, target="sm_90", num_warps=2)
    if "sass" not in compiled.asm:
        pytest.skip("needs nvdisasm")
    sources = re.findall(r"E4M3\.UNPACK_B R\d+, (\S+)", compiled.asm["sass"])
    assert sources and all(source.startswith(("R", "UR")) for source in sources)


@pytest.mark.parametrize(("target", "has_constant"), [("sm_90", False), ("sm_89", True)])
def test_fp8_constants_are_hidden_where_ptxas_widens_the_operands_of_an_mma(target, has_constant):
    ptx = times_ones.compile(X.astype(ml_dtypes.float8_e4m3fn), X, target=target).asm["ptx"]
    operands = " ".join(re.findall(r"mma\.sync\S*e4m3\S* {.*?}, ({.*?}, {.*?})", ptx))
    constants = re.findall(r"mov\.b32\s+(%r\d+), \d+;", ptx)
    assert operands and any(word in constants for word in re.findall(r"%r\d+", operands)) == has_constant


@pytest.mark.parametrize("in_registers", [False, True])
def test_wgmma_reads_no_register_that_the_next_iteration_needs(in_registers, monkeypatch):
    """ptxas may overwrite it. No simulator can show that."""
    if in_registers:
        monkeypatch.setattr(select_mma, "is_invariant_at", lambda value, user: False)
    halves = X.astype(np.float16)
    kernel = tk.jit(two_dots_from_one_query.fn)
    ptx = kernel.compile(halves, halves, halves, X, 3, disable=["pipeline"], target="sm_90").asm["ptx"]
    operands = re.findall(r"%r\d+", " ".join(re.findall(r"wgmma\.mma_async.*}, ({.*}), ", ptx)))
    copies = re.findall(r"xor\.b32\s+(%r\d+),", ptx)
    assert len(set(operands) - set(copies)) == 16  # the second dot's
    assert (len(set(operands) & set(copies)), "%clock" in ptx) == (16 * in_registers, in_registers)


@pytest.mark.parametrize("count, rows, is_constant", [(1, 128, True), (1, 256, False), (2, 128, False)])
def test_ptxas_keeps_every_wgmma_of_equal_rows(count, rows, is_constant, monkeypatch):
    """That of CUDA 12 would drop all but one. No simulator can show that."""
    monkeypatch.setattr(binary, "NEWEST_CUDA", 12)
    operand = X.astype(np.int8)
    arguments = operand, operand, X.astype(np.int32), count, rows, is_constant
    compiled = tk.jit(equal_rows_times.fn).compile(*arguments, target="sm_90")
    if "sass" not in compiled.asm:
        pytest.skip("needs nvdisasm")
    assert compiled.asm["sass"].count("IGMMA") == rows // 64


@tk.jit
def quantize(x, codes, restored):
    i = tl.arange(0, 512)
    code = tl.load(x + i).to(codes.dtype.element_ty)
    tl.store(restored + i, code.to(tl.float32))
    tl.store(codes + i, code)


@pytest.mark.parametrize("target", ["sm_89", "sm_90", "sm_100", "sm_120"])
@pytest.mark.parametrize("fp8", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_cuda_12_merges_no_conversion_to_fp8_with_its_packing(fp8, target, monkeypatch):
    """The pair's other uses would read a register that was never written. No simulator can show that."""
    monkeypatch.setattr(binary, "NEWEST_CUDA", 12)
    compiled = tk.jit(quantize.fn).compile(X, X.astype(fp8), X.copy(), target=target)
    if "sass" not in compiled.asm:
        pytest.skip("needs nvdisasm")
    assert re.findall(r"PACK_AB_MERGE_C .*, (\w+)", compiled.asm["sass"]) == ["RZ", "RZ"]


def test_only_a_cuda_12_driver_is_given_hidden_fp8_pairs_to_assemble(monkeypatch):
    monkeypatch.setattr(binary.cuda, "driver_version", lambda: 13000)
    ptx = tk.jit(quantize.fn).compile(X, X.astype(ml_dtypes.float8_e4m3fn), X.copy(), target="sm_89").asm["ptx"]
    hidden = ptx_for(12090, ptx)
    assert ptx_for(13000, ptx) == ptx and "fp8_pair" not in ptx
    assert hidden.count("x2.f32 fp8_pair") == 2 and ptx_for(12090, hidden) == hidden


@tk.jit
def dots_in_a_branch(a, b, out, n):
    cells = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    left = tl.load(a + cells)
    total = tl.dot(left, left)
    right = tl.load(b + cells, cells < n, 1.0)
    if n > 0:
        total = tl.dot(right, right, total)
    tl.store(out + cells, tl.dot(left, left, total))


def test_cuda_12_survives_a_wait_for_wgmma_after_a_proxy_fence(monkeypatch):
    monkeypatch.setattr(binary, "NEWEST_CUDA", 12)
    halves = X.astype(np.float16)
    compiled = dots_in_a_branch.compile(halves, halves, X, 3, target="sm_90")
    assert compiled.asm["cubin"] and for_cuda_12(compiled.asm["ptx"]) == compiled.asm["ptx"]


@tk.jit
def add_all(out, SIZE: tl.constexpr, SEM: tl.constexpr):
    tl.atomic_add(out + 3 * tl.arange(0, SIZE), 1.0, sem=SEM)


@pytest.mark.parametrize(
    "size, sem, expected",
    [
        (128, "acq_rel", ["acq_rel"]),
        (256, "acq_rel", ["fence", "relaxed", "relaxed", "fence"]),
        (256, "release", ["fence", "relaxed", "relaxed"]),
        (256, "acquire", ["relaxed", "relaxed", "fence"]),
        (256, "relaxed", ["relaxed", "relaxed"]),
    ],
)
def test_a_threads_atomics_share_their_fences(size, sem, expected):
    ptx = add_all.compile(X, size, sem, target="sm_90").asm["ptx"]
    assert [order or "fence" for order in re.findall(r"atom\.(\w+)\.gpu|fence\.acq_rel\.gpu", ptx)] == expected
    llir = add_all.compile(X, 2 * size, sem, target="gfx942").asm["llir"]
    found = re.findall(r'(fence|atomicrmw).* syncscope\("agent"\) (\w+)', llir)
    assert [op if op == "fence" else order.replace("monotonic", "relaxed") for op, order in found] == expected
