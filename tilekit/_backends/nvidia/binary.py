"""The caller's side of NVIDIA's tools: the cubin, and what ptxas reported."""

from __future__ import annotations

import base64
import functools
import re
from dataclasses import dataclass
from pathlib import Path

from tilekit._analysis.occupancy import occupancy, registers_each
from tilekit._backends.nvidia import cuda, cuda_12, ptxas, sass
from tilekit._backends.nvidia.toolkits import NEWEST_CUDA, find_assembler, find_libdevice
from tilekit._program import ThreadProgram
from tilekit._targets import Options, Target
from tilekit._toolchain.installed import require_native_tools
from tilekit._toolchain.jobs import build_once, identity_of

_FEWEST_REGISTERS = 80  # that a kernel is held to. With fewer, enough warps fit as it is


@dataclass(frozen=True)
class Binary:
    llir: str
    ptx: str
    cubin: bytes
    cuda_major: int  # of the ptxas that made it
    log: str  # ptxas's
    seconds: dict[str, float]  # what each tool took when it ran

    @property
    def cubins(self) -> dict[int, bytes]:
        return {self.cuda_major: self.cubin}

    @functools.cached_property
    def sass(self) -> str:
        return sass.disassemble(self.cubin)

    @property
    def registers(self) -> int:
        return ptxas.registers_in(self.log)

    @property
    def spills(self) -> int:
        return ptxas.spills_in(self.log)

    @property
    def warnings(self) -> list[str]:
        """Such as wgmma being serialized, or setmaxnreg ignored."""
        lines = re.findall(r"^.*(?:warning|Performance Loss|\(C\d+\)).*$", self.log, flags=re.M)
        return list(dict.fromkeys(re.sub(r"^ptxas\s*\w*\s*:\s*", "", line.strip()) for line in lines))


@functools.cache
def _identity(*tools: Path | None) -> str:
    return identity_of(ptxas.__file__, [Path(cuda_12.__file__), *filter(None, tools)])


def _register_steps(program: ThreadProgram, target: Target) -> tuple[int, ...]:
    """Only for a kernel that has nothing but other warps to hide its waits for loads.

    One that loops through shared memory is often a recurrence on few blocks, which needs its registers more.
    """
    has_own_overlap = "cp.async" in program.mlir or (program.shared_bytes and "scf.for" in program.mlir)
    if has_own_overlap or "nvvm.maxnreg" in program.mlir:
        return ()
    counts = range(_FEWEST_REGISTERS, target.thread_registers, target.register_granule // target.warp_size)
    most = {
        occupancy(target, program.num_threads, registers, program.shared_bytes).blocks: registers
        for registers in counts
    }
    return tuple(most[blocks] for blocks in sorted(most)[1:])


def assemble(program: ThreadProgram, target: Target, options: Options, cuda_major: int | None = None) -> Binary:
    """For drivers of that major version of CUDA. By default, for this machine's driver if it has one."""
    require_native_tools()
    assembler = find_assembler(cuda_major or cuda.driver_version() // 1000 or NEWEST_CUDA)
    libdevice = find_libdevice()
    tools, steps = (str(assembler.path), str(libdevice or "")), _register_steps(program, target)
    most = registers_each(target, program.num_threads)
    job = ptxas.Job(program.mlir, target.chip, options.enable_fp_fusion, *tools, steps, most, assembler.major == 12)
    made = build_once(ptxas.build, job, program.name, _identity(assembler.path, libdevice))
    cubin = base64.b64decode(made["cubin"])
    return Binary(made["llir"], made["ptx"], cubin, assembler.major, made["log"], made["seconds"])
