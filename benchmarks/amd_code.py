"""Compare the AMD code of tilekit and of Triton's wheel, for the race's kernels. Needs PyTorch, and no GPU.

    python benchmarks/amd_code.py [--target gfx942] [--only matmul_4096 attention]

Each row takes the first of its configurations that fits the chip's LDS under both compilers, with num_stages=2.
Instructions are counted in the innermost loop that has the most matrix instructions, or else in the whole kernel.
Triton gives pingpong to none of the rows. A second table has a matmul with no mask, to which both compilers give it.
"""

import argparse
import re
from collections.abc import Iterator
from statistics import geometric_mean
from types import ModuleType, SimpleNamespace

import pandas as pd
import torch
import triton
from harness.compilers import arguments_of, on_host
from harness.workload import SETTING, Call
from loading import load_kernels, load_text
from triton.backends.compiler import GPUTarget
from workloads import ROWS

import tilekit as tk
from tilekit._analysis.occupancy import occupancy
from tilekit._backends.registry import find_target
from tilekit._targets import Target

OTHER_SIZES = re.compile("_(1024|2048|8192|ragged|shallow)$")  # these rows compile the same code as another
KINDS = {
    "instructions": r"(?!s_nop|s_wait|s_delay)[a-z]+_",
    "matrix": r"v_(mfma|wmma)",
    "lds reads": r"ds_(read|load)",
    "lds writes": r"ds_(write|store)",
    "loads": r"(global|buffer)_load",
    "branches": r"s_c?branch",
    "priorities": r"s_setprio",
}
UNMASKED = """
import triton
import triton.language as tl

@triton.jit
def matmul(a, b, out, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    a_tile = a + m * K + tl.arange(0, BK)[None, :]
    b_tile = b + tl.arange(0, BK)[:, None] * N + n
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for _ in range(0, K, BK):
        acc = tl.dot(tl.load(a_tile), tl.load(b_tile), acc)
        a_tile += BK
        b_tile += BK * N
    tl.store(out + m * N + n, acc.to(tl.float16))
"""
PINGPONG_TILES = (16, 64, 128, 4), (128, 256, 64, 8), (256, 256, 64, 8)  # BM, BN, BK and the warps, for each form

Figures = dict[str, int]


def pretend_to_have(target: Target) -> None:
    """Then Triton specializes the arguments as a launch does: for one thing, on an array being under 2 GB."""
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("hip", target.chip, target.warp_size),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)


def compare_call(call: Call, ours: ModuleType, theirs: ModuleType, target: Target, disable: list[str]) -> list[Figures]:
    """Tilekit's figures and Triton's, if both compile and fit."""
    call, options = on_host(call), call.options | {"num_stages": 2}
    try:
        kernel = getattr(ours, call.kernel)
        own = kernel.compile(*arguments_of(call, ours), target=target.name, disable=disable, **options)
        assembly = own.asm["amdgcn"]
    except tk.OutOfResources:
        return []
    try:
        peer = getattr(theirs, call.kernel).warmup(*arguments_of(call, theirs), grid=call.grid, **options)
    except triton.CompilationError:  # such as for tf32, which it has only on gfx942
        return []
    if peer.metadata.shared > target.shared_bytes:
        return []
    return [figures(assembly, own.shared_bytes, target), figures(peer.asm["amdgcn"], peer.metadata.shared, target)]


def count(kind: str, assembly: str) -> int:
    return len(re.findall(rf"^\s+{KINDS[kind]}", assembly, re.M))


def successors_of(blocks: list[str]) -> list[set[int]]:
    numbers = {block.partition(":")[0]: number for number, block in enumerate(blocks)}
    successors = [{numbers[label] for label in re.findall(r"s_c?branch\w* (\S+)", block)} for block in blocks]
    for number, block in enumerate(blocks[:-1]):
        if not re.search(r"s_branch|s_endpgm", block):
            successors[number].add(number + 1)
    return successors


def reached_from(start: int, successors: list[set[int]], among: set[int]) -> set[int]:
    found = list(successors[start] & among)
    for block in found:
        found += successors[block] & among - set(found)
    return set(found)


def main_loop(assembly: str) -> str:
    blocks = re.split(r"^(?=\.LBB)", re.sub(r"(s_cbranch.*\n)", r"\1.LBB:\n", assembly), flags=re.M)
    successors = successors_of(blocks)

    def innermost_loops(among: set[int]) -> Iterator[set[int]]:
        """Those with matrix instructions. Without the blocks at which a loop is entered, its inner loops remain."""
        reached = {block: reached_from(block, successors, among) for block in among}
        for loop in {frozenset(other for other in reached[block] if block in reached[other]) for block in among}:
            if any(count("matrix", blocks[block]) for block in loop):
                entries = {to for block, each in enumerate(successors) if block not in loop for to in each}
                yield from list(innermost_loops(set(loop - entries))) or [set(loop)]

    loops = sorted(map(sorted, innermost_loops(set(range(len(blocks))))))
    texts = ("".join(blocks[block] for block in loop) for loop in loops)
    return max(texts, key=lambda text: count("matrix", text), default=assembly)


def figures(assembly: str, shared_bytes: int, target: Target) -> Figures:
    """`blocks` is how many fit on a compute unit at once, by their registers and their LDS."""
    loop, stated = main_loop(assembly), dict(re.findall(r"\.(vgpr_\w+|max_flat_\w+): +(\d+)", assembly))
    registers, spills = int(stated["vgpr_count"]), int(stated["vgpr_spill_count"])
    blocks = occupancy(target, int(stated["max_flat_workgroup_size"]), registers, shared_bytes).blocks
    return {"registers": registers, "blocks": blocks, "spills": spills, **{kind: count(kind, loop) for kind in KINDS}}


def compare(name: str, target: Target, disable: list[str]) -> dict[str, list[Figures]]:
    """Tilekit's and Triton's figures, for each of the row's kernels."""
    with torch.device("meta"):
        configurations = ROWS[name].build().configurations
    ours, theirs = (load_kernels(compiler, ROWS[name].kernels) for compiler in ("tilekit", "triton"))
    for label, calls in configurations.items():
        pairs = {call.kernel: compare_call(call, ours, theirs, target, disable) for call in calls}
        if all(pairs.values()):
            sizes = "×".join(re.findall(r"(?<!stages)=(\d+)", label))
            return {f"{name} {kernel * (len(calls) > 1)} {sizes}": pair for kernel, pair in pairs.items()}
    print(f"{name}: no configuration serves both")
    return {}


def compare_unmasked(target: Target, disable: list[str]) -> dict[str, list[Figures]]:
    ours, theirs = load_text("tilekit", UNMASKED), load_text("triton", UNMASKED)
    matrix, lines = torch.empty(4096, 4096, dtype=torch.float16, device="meta"), {}
    for rows, columns, depth, warps in PINGPONG_TILES:
        options = {"BM": rows, "BN": columns, "BK": depth, "num_warps": warps}
        call = Call("matmul", (4096 // rows, 4096 // columns), (matrix, matrix, matrix, 4096, 4096), options)
        if pair := compare_call(call, ours, theirs, target, disable):
            lines[f"unmasked matmul {rows}×{columns}×{depth}×{warps}"] = pair
    return lines


def print_table(lines: dict[str, list[Figures]]) -> list[pd.DataFrame]:
    ours, theirs = (pd.DataFrame({title: pair[side] for title, pair in lines.items()}).T for side in (0, 1))
    print((ours.astype(str) + " / " + theirs.astype(str)).to_string())
    return [ours, theirs]


def summary(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    ratios = (ours / theirs)[["registers", "instructions"]]
    no_more = (ours <= theirs)[["spills", *ratios]].sum()
    return pd.DataFrame(
        {f"no more, of {len(ours)}": no_more, "mean ratio": ratios.apply(geometric_mean), "worst": ratios.max()}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", default="gfx942")
    parser.add_argument("--only", nargs="+", default=[""], help="the rows whose names end so")
    parser.add_argument("--disable", nargs="+", default=[], help="tilekit's schedules to leave out, such as pingpong")
    options = parser.parse_args()
    target, SETTING.device = find_target(options.target), "meta"
    pretend_to_have(target)
    lines = {}
    for name in (name for name in ROWS if name.endswith(tuple(options.only)) and not OTHER_SIZES.search(name)):
        lines |= compare(name, target, options.disable)
    print(f"{target.name}: tilekit / Triton {triton.__version__}")
    ours, theirs = print_table(lines)
    print(summary(ours, theirs).round(2).to_string(na_rep=""))
    print(f"No fewer blocks: {(ours.blocks >= theirs.blocks).sum()}")
    if target.mfma_version:
        print_table(compare_unmasked(target, options.disable))


if __name__ == "__main__":
    main()
