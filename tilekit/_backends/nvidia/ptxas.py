"""MLIR -> LLVM IR -> PTX -> cubin. The tools can abort, so only workers call these functions and import the tools."""

from __future__ import annotations

import base64
import contextlib
import functools
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from tilekit._backends.nvidia.cuda_12 import for_cuda_12
from tilekit._backends.nvidia.toolkits import read_libdevice
from tilekit._errors import CompilationError
from tilekit._toolchain.llvm import pass_builder, target_machine, translate

_TRIPLE = "nvptx64-nvidia-cuda"
_PTX_VERSION = "+ptx87"
_LATER_PTX_VERSIONS = {"sm_103a": "+ptx88", "sm_121a": "+ptx88"}  # LLVM aborts if a chip is newer than the version
_FILE_DIRECTIVE = re.compile(r"^\s*\.file\s.*(?=\"$)", re.MULTILINE)
_THREADS_DIRECTIVE = re.compile(r"^\.reqntid .*$", re.MULTILINE)
_HARMLESS_SPILLS = 2  # words, which cost less than another block gains
_LEAST_SHARE = 0.75  # of the registers that ptxas took. With fewer it nearly always spills
_SERIALIZED = "instructions are serialized"
_HEAVY_SPILLS = 32
_UNROLL_COUNT = re.compile(r'("llvm.loop.unroll.count", i32 )\d+')
_LIBDEVICE_FUNCTIONS = re.compile(r"^declare .*@(__nv_\w+)\(", re.M)

_SMALLEST_KERNEL = """llvm.func @warm(%p: !llvm.ptr<1>, %v: f32) attributes {nvvm.kernel} {
  llvm.store %v, %p : f32, !llvm.ptr<1>
  llvm.return
}"""


class Job(NamedTuple):
    mlir: str
    chip: str
    fuse: bool  # ptxas may contract a multiplication and an addition
    ptxas: str  # its path
    libdevice: str  # its path, or nothing
    register_steps: tuple[int, ...] = ()  # each the most with which one more block fits, highest first
    most_registers: int = 0  # that a thread may have
    is_cuda_12: bool = False  # of ptxas


def build(job: Job) -> dict[str, Any]:
    began = time.perf_counter()
    translated = translate(job.mlir, "nvvm")
    after_mlir = time.perf_counter()
    llir, ptx = generate_ptx(translated, job.chip, job.libdevice)
    ptx = _FILE_DIRECTIVE.sub(lambda line: line[0].replace(r"\"", r"\042"), ptx)  # ptxas ends a name at any quote
    if job.is_cuda_12:
        ptx = for_cuda_12(ptx)
    after_llvm = time.perf_counter()
    ptx, cubin, log = _with_one_more_block(ptx, *assemble_ptx(ptx, job), job)
    ptx, cubin, log = _with_all_registers(ptx, cubin, log, job)
    seconds = {"mlir": after_mlir - began, "llvm": after_llvm - after_mlir, "ptxas": time.perf_counter() - after_llvm}
    return {"llir": llir, "ptx": ptx, "cubin": base64.b64encode(cubin).decode(), "log": log, "seconds": seconds}


def registers_in(log: str) -> int:
    return max(map(int, re.findall(r"Used (\d+) registers", log)), default=0)


def spills_in(log: str) -> int:
    """The 32-bit words that each thread stores because it is short of registers."""
    return max(map(int, re.findall(r"(\d+) bytes spill stores", log)), default=0) // 4


def _with_one_more_block(ptx: str, cubin: bytes, log: str, job: Job) -> tuple[str, bytes, str]:
    """Left alone, ptxas may take far more registers than it needs. So it tries again, with a lower limit."""
    limit = next((step for step in job.register_steps if step < registers_in(log)), None)
    if limit and limit >= _LEAST_SHARE * registers_in(log) and not spills_in(log):
        limited = _with_limit(ptx, limit)
        with contextlib.suppress(RuntimeError):  # one wgmma alone may need more than the limit
            limited_cubin, limited_log = assemble_ptx(limited, job)
            if spills_in(limited_log) <= _HARMLESS_SPILLS and _SERIALIZED not in limited_log:
                return limited, limited_cubin, limited_log
    return ptx, cubin, log


def _with_all_registers(ptx: str, cubin: bytes, log: str, job: Job) -> tuple[str, bytes, str]:
    """If a kernel needs far more registers than there are, ptxas gives it as few as 32, unless it is given a limit."""
    if spills_in(log) < _HEAVY_SPILLS or registers_in(log) >= job.most_registers or "\n.maxnreg " in ptx:
        return ptx, cubin, log
    limited = _with_limit(ptx, job.most_registers)
    return limited, *assemble_ptx(limited, job)


def _with_limit(ptx: str, registers: int) -> str:
    return _THREADS_DIRECTIVE.sub(rf"\g<0>\n.maxnreg {registers}", ptx)


def warm_up() -> None:
    # A tool that is missing is reported when a job needs it.
    with contextlib.suppress(Exception):
        generate_ptx(translate(_SMALLEST_KERNEL, "nvvm"), "sm_90a", libdevice="")


def _machine(chip: str) -> Any:
    return target_machine(_TRIPLE, chip, _LATER_PTX_VERSIONS.get(chip, _PTX_VERSION))


def _pass_builder(chip: str) -> Any:
    return pass_builder(_machine(chip), speed_level=2)


def generate_ptx(text: str, chip: str, libdevice: str) -> tuple[str, str]:
    """The optimized LLVM IR, and its PTX."""
    import llvmlite.binding as llvm

    machine = _machine(chip)
    header = f'target datalayout = "{machine.target_data}"\ntarget triple = "{_TRIPLE}"\n'
    context = llvm.create_context()
    module = llvm.parse_assembly(header + text, context)
    if names := frozenset(_LIBDEVICE_FUNCTIONS.findall(text)):
        module.link_in(llvm.parse_bitcode(_libdevice_part(libdevice, names, chip), context))
        for name in names:
            module.get_function(name).linkage = "internal"
    manager = llvm.create_new_module_pass_manager()
    manager.add_always_inliner_pass()
    manager.add_instruction_combine_pass()
    manager.add_simplify_cfg_pass()
    manager.add_loop_rotate_pass()
    manager.add_aggressive_dce_pass()
    manager.run(module, _pass_builder(chip))
    return str(module), machine.emit_assembly(module)


@functools.lru_cache(maxsize=64)
def _libdevice_part(path: str, names: frozenset[str], chip: str) -> bytes:
    """Only the named functions, optimized once here and not at each of their many calls."""
    import llvmlite.binding as llvm

    library = llvm.parse_bitcode(read_libdevice(path), llvm.create_context())
    library.triple, library.data_layout = _TRIPLE, str(_machine(chip).target_data)
    defined = {function.name: function for function in library.functions if not function.is_declaration}
    if missing := names - defined.keys():
        raise CompilationError(f"libdevice has no function {min(missing)}.")
    for name in defined.keys() - names:
        defined[name].linkage = "internal"
    builder = _pass_builder(chip)
    manager = llvm.create_new_module_pass_manager()
    manager.add_global_dead_code_eliminate_pass()
    manager.run(library, builder)
    # Unrolled, the loop that sin and cos keep for huge arguments would set the whole kernel's register count.
    library = llvm.parse_assembly(_UNROLL_COUNT.sub(r"\g<1>1", str(library)), llvm.create_context())
    builder = _pass_builder(chip)
    builder.getModulePassManager().run(library, builder)
    return bytes(library.as_bitcode())


def assemble_ptx(ptx: str, job: Job) -> tuple[bytes, str]:
    """The cubin, and ptxas's log. nvJitLink would not do: it compiles relocatable code, which ignores setmaxnreg."""
    command = [job.ptxas, f"-arch={job.chip}", "-v", "-lineinfo", f"--fmad={str(job.fuse).lower()}"]
    with tempfile.TemporaryDirectory(prefix="tilekit-") as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        done = subprocess.run([*command, "kernel.ptx", "-o", "kernel.cubin"], cwd=folder, capture_output=True)
        log = (done.stdout + done.stderr).decode(errors="replace")
        if done.returncode:
            raise RuntimeError(log or f"ptxas stopped with status {done.returncode}")
        return Path(folder, "kernel.cubin").read_bytes(), log
