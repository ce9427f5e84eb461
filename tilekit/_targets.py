"""What the shared passes may know about a GPU, and the options of one compilation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class MmaInstruction(NamedTuple):
    """A matrix instruction. It multiplies a tile of `rows` by `depth` with one of `depth` by `columns`."""

    family: str  # the vendor's name for such instructions
    element: str  # the type of its operands
    rows: int
    columns: int  # the most, where it has a choice
    depth: int
    warps: int = 1  # that issue it together
    rounds_to_tf32: bool = False  # it takes float32, but ignores the low 13 bits


def relative_mma_time(bits: int) -> float:
    """How long the tensor cores take for a dot of operands this wide, if they take 1 for 16 bits."""
    return 16 if bits == 64 else bits / 16


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """All the facts of one chip. Each vendor lists its own in `_backends/<vendor>/chips.py`."""

    name: str
    vendor: str  # "nvidia" or "amd"
    chip: str  # LLVM's name for it
    capability: int  # its version as one number: 90 for sm_90, and 942 for gfx942

    # A block's limits
    shared_bytes: int
    warp_size: int = 32
    max_threads: int = 1024
    thread_registers: int = 255
    max_cluster: int = 1

    # What a multiprocessor shares among its blocks
    registers: int = 65536  # of 32 bits
    resident_warps: int
    resident_blocks: int
    register_granule: int  # a warp gets its registers in multiples of this
    shared_granule: int = 256  # and a block its bytes of shared memory
    reserved_shared_bytes: int = 0  # that the driver takes for each block
    largest_blocks: int = 1  # that fit at once, if each takes all the shared memory that it may

    # Instructions
    mma_instructions: tuple[MmaInstruction, ...]
    mfma_version: int = 0  # of AMD's MFMA layout; none where the matrix instructions are others
    wmma_version: int = 0  # likewise, of its WMMA layout
    tensor_memory_columns: int = 0  # of a multiprocessor, where dots accumulate outside the registers
    matrix_loads: bool = False  # a warp moves 8 by 8 matrices from shared memory in one instruction
    matrix_stores: bool = False
    transposing_reads: bool = False  # 16 lanes each read 8 bytes of shared memory, and get them transposed
    async_copy: bool = False  # cp.async: a thread starts a copy from global to shared memory
    tensor_copy: bool = False  # TMA: one thread copies a block between global and shared memory
    warp_roles: bool = False  # warp groups can hand registers to each other, and so do different jobs
    tdm: bool = False  # TDM: a wave does the like
    direct_loads: bool = False  # a wave's load can go straight to shared memory, 16 bytes a lane
    buffer_accesses: bool = False  # loads and stores may take one base and 32-bit offsets

    # Shared memory
    banks: int = 32  # each 4 bytes wide
    wide_read_lanes: tuple[int, ...] = ()  # the bases of the lanes served at once in a 16-byte read, if not the lowest
    store_run_bytes: int = 32  # a store that puts fewer in each cache line is worth a conversion to avoid
    conversion_bytes: int = 32768  # a larger layout conversion goes through shared memory in rounds
    warp_scratch_bytes: int = 2048  # for a round of a conversion within each warp, or for a box that the warp stores

    # Floating-point operations that a multiprocessor can do in a cycle
    mma_flops: int | None = None  # on 16-bit operands, where that is known
    fp32_flops: int = 256

    @property
    def matrix_types(self) -> frozenset[str]:
        return frozenset(instruction.element for instruction in self.mma_instructions)

    @property
    def warp_group_mma(self) -> bool:
        return any(instruction.warps > 1 for instruction in self.mma_instructions)

    @property
    def copy_engine(self) -> str:
        return "TMA" if self.tensor_copy else "TDM" if self.tdm else ""


MAX_STAGES = 64
DOT_PRECISIONS = ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6")
SCHEDULES = (
    "pipeline",
    "tma",
    "producer",
    "persistent",
    "regroup",
    "multicast",
    "overlap",
    "pingpong",
    "unsigned",
    "swap",
    "repeats",
    "masks",
    "tcgen05",
)


@dataclass(frozen=True, slots=True)
class Options:
    num_warps: int = 4
    num_stages: int = 3
    num_ctas: int = 1
    maxnreg: int | None = None
    matrix_instr_nonkdim: int = 0  # the side of AMD's MFMA instruction, 16 or 32; 0 leaves it to the compiler
    waves_per_eu: int = 0  # on AMD, leave registers for this many waves on each SIMD
    enable_fp_fusion: bool = True
    default_dot_input_precision: str = "tf32"  # of a float32 dot that names none, from DOT_PRECISIONS
    debug: bool = False  # compile tl.device_assert in
    await_asserts: bool = True  # a GPU launch waits for a kernel that asserts, and raises its failure
    overlapping: bool = False  # an array that is written may share memory with another argument
    disable: frozenset[str] = frozenset()  # automatic schedules to leave out, from SCHEDULES
