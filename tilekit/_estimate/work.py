"""What one launch of a compiled kernel has to do: its ops, how often they run, and the bytes that they move."""

from __future__ import annotations

import enum
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilekit._analysis.occupancy import Occupancy, occupancy, registers_each
from tilekit._analysis.pipes import Mix
from tilekit._analysis.registers import live_registers
from tilekit._analysis.resources import register_layout_of, warps_of
from tilekit._analysis.timing_constants import Constants
from tilekit._compiler.collector import collector_paused
from tilekit._compiler.compilation import Compilation
from tilekit._context import Context
from tilekit._errors import Location, OutOfResources
from tilekit._estimate.control import executions, spread_over
from tilekit._estimate.hand_padding import HandPadding, hand_padding
from tilekit._estimate.instructions import instruction_mixes
from tilekit._estimate.points import Argument, Guess, Launch, Points
from tilekit._estimate.traffic import LINE, SECTOR, Access, accesses_of, is_access
from tilekit._gpus import DataSheet
from tilekit._interpreter.tiles import padded
from tilekit._ir import Block, Function, Op
from tilekit._layouts.conversion import combinations
from tilekit._memory import Array
from tilekit._passes.schedule.defer_stores import DEFERRED
from tilekit._program import ThreadProgram

_FOLLOWED_BLOCKS = 8192
_USABLE_CACHE = 0.6  # a large L2 is in two halves, and each keeps copies of the other's lines
_FITS_IN_L1 = 32 * 1024


def _roles(ttgir: Function) -> Op | None:
    return next((op for op in ttgir.body.ops if "ownRegisters" in op.attrs), None)


def needed_registers(ttgir: Function) -> int:
    """A guess, for a thread of the kernel's own warps."""
    roles = _roles(ttgir)
    return live_registers(roles.regions[0] if roles else ttgir.body)


@dataclass(frozen=True)
class Build:
    """All that the model reads of a compilation."""

    ttir: Function
    ttgir: Function
    program: ThreadProgram
    context: Context
    threads: int
    shared_bytes: int
    cluster: int
    persistent: bool
    registers: int
    spills: int
    warnings: tuple[str, ...]  # the assembler's

    @classmethod
    def of(cls, compilation: Compilation) -> Build:
        binary = compilation.binary()
        return cls._with(compilation, binary.registers, binary.spills, tuple(binary.warnings))

    @classmethod
    def unassembled(cls, compilation: Compilation) -> Build:
        """It spares the native tools."""
        return cls._with(compilation, 0, 0).with_guessed_registers()

    def with_guessed_registers(self) -> Build:
        target, needed = self.context.target, needed_registers(self.ttgir)
        most = registers_each(target, self.threads, self.context.options.maxnreg)
        registers = min(needed, most)
        if roles := _roles(self.ttgir):  # the launch's registers are fixed, and the producer hands some of its own over
            registers, most = self.ttgir.attrs["tk.registers"], roles.attrs["ownRegisters"]
        return replace(self, registers=registers, spills=max(needed - most, 0), warnings=())

    @classmethod
    def _with(cls, compilation: Compilation, registers: int, spills: int, warnings: tuple[str, ...] = ()) -> Build:
        program = compilation.program()
        return cls(
            compilation.function(),
            compilation.ttgir().functions[0],
            program,
            compilation.context,
            program.num_threads,
            program.shared_bytes,
            program.cluster,
            program.persistent,
            registers,
            spills,
            warnings,
        )

    @property
    def own_registers(self) -> int:
        """Of a thread of the kernel's own warps, once any other roles have handed theirs over."""
        roles = _roles(self.ttgir)
        return min(roles.attrs["ownRegisters"], self.context.target.thread_registers) if roles else self.registers

    @property
    def occupancy(self) -> Occupancy:
        return occupancy(self.context.target, self.threads, self.registers, self.shared_bytes)


@dataclass(frozen=True)
class Transfer:
    """What one block moves in one execution of an op that accesses global memory."""

    access: Access
    l2_bytes: float
    dram_bytes: float
    l1_cycles: float  # a warp's access takes one for each cache line
    in_l1: bool
    collisions: float  # of an atomic: the sectors that are updated in each cache line in the whole launch
    added_stages: float = 0  # asks what the kernel would take if the op ran this many more iterations ahead

    def port_cost(self, constants: Constants) -> float:
        """In bytes. A request for a part of a cache line costs more than its sectors do."""
        unused = self.access.line_bytes / max(self.access.sector_bytes, 1) - 1
        return self.l2_bytes * (1 + constants.partial_lines * max(unused, 0))

    def l2_cost(self, constants: Constants) -> float:
        """Likewise. Requests that multiprocessors make for one line at one time are partly merged on the way."""
        return self.port_cost(constants) * (1 - (1 - constants.merged_requests) * self.access.simultaneous)


class DotWaits(enum.Enum):
    """When warps wait for their asynchronous dots."""

    AS_SCHEDULED = enum.auto()
    AFTER_EACH = enum.auto()  # the assembler has serialized them
    NOT_FOR_LAST = enum.auto()  # asks what the kernel would take if other work overlapped each iteration's last dot
    NOT_IN_LOOPS = enum.auto()  # or all its dots, as when warp groups take turns


@dataclass(frozen=True)
class Work:
    build: Build
    gpu: DataSheet
    grid: tuple[int, ...]
    blocks: int  # that are launched
    num_warps: int
    resident: int  # on each multiprocessor, at most
    counts: dict[Block, Array]  # how often each of a sample of the launched blocks runs each block of the TTGIR
    mixes: dict[Op, Mix]
    transfers: dict[Op, Transfer]
    spills: int
    dot_waits: DotWaits
    guesses: tuple[Guess, ...]
    hand_padding: list[HandPadding]

    def warps(self, op: Op) -> int:
        return warps_of(op, self.num_warps)


@collector_paused()
def work_of(build: Build, gpu: DataSheet, grid: Sequence[int], arguments: Sequence[Argument]) -> Work:
    resident, launch = build.occupancy.blocks, Launch(tuple(grid), arguments)
    if not resident:
        message = f"A block of this kernel needs more {build.occupancy.limit} than a multiprocessor has."
        raise OutOfResources(message, build.ttir.location, "Use fewer warps or smaller tiles.")
    at_once = max(resident * gpu.multiprocessors // build.cluster, 1)
    clusters = math.prod(build.program.launched_clusters(grid, at_once))
    # Masked lanes and branches not taken are evaluated too, and may divide by zero.
    with np.errstate(all="ignore"):
        accesses = accesses_of(build.ttir, launch, at_once, _USABLE_CACHE * gpu.cache_mib * 2**20)
        counts = executions(Points.of_programs(build.ttgir, launch, spread_over(clusters, _FOLLOWED_BLOCKS), clusters))
    mixes, blocks = instruction_mixes(build.ttgir, build.program, build.context), clusters * build.cluster
    transfers = _transfers(build, accesses, {block: blocks * each.mean() for block, each in counts.items()}, mixes)
    is_serialized = any("serialized" in warning for warning in build.warnings)
    dot_waits = DotWaits.AFTER_EACH if is_serialized else DotWaits.AS_SCHEDULED
    guesses = tuple(launch.guesses.values())
    padding = hand_padding(build.ttir, arguments)
    shape = launch.grid, blocks, build.context.options.num_warps, resident
    return Work(build, gpu, *shape, counts, mixes, transfers, build.spills, dot_waits, guesses, padding)


def _transfers(
    build: Build, accesses: Sequence[Access], totals: dict[Block, float], mixes: dict[Op, Mix]
) -> dict[Op, Transfer]:
    """The passes copy, split and move accesses, but keep their locations. So each location's bytes are shared out."""
    sources, copies = defaultdict[Location, list[Access]](list), defaultdict[Location, list[Op]](list)
    for access in accesses:
        sources[access.op.location].append(access)
    for op in build.ttgir.body.walk():
        if is_access(op) and op.block in totals:
            copies[op.location].append(op)
    transfers = {}
    for location in filter(sources.__contains__, copies):
        runs = sum(totals[op.block] for op in copies[location])
        through_l2 = sum(access.executions * access.sector_bytes for access in sources[location]) / runs
        from_dram = sum(access.executions * access.dram_bytes for access in sources[location]) / runs
        for op in copies[location]:
            access, instructions = sources[location][0], mixes.get(op, Mix()).accesses
            if DEFERRED in op.attrs:  # each run is masked to a part of the tile
                instructions *= access.executions / runs
            transfers[op] = _transfer(build, op, access, through_l2, from_dram, instructions)
    return transfers


def _transfer(
    build: Build, op: Op, access: Access, l2_bytes: float, dram_bytes: float, instructions: float
) -> Transfer:
    l1_cycles, in_l1 = 0.0, False
    if "ptr" in op.definition.positions:
        requests = instructions * warps_of(op, build.context.options.num_warps) * access.active
        lines, sectors = _one_request(build, op, access)
        l1_cycles = requests * lines
        if op.name == "tt.load":
            in_l1 = access.footprint <= _FITS_IN_L1 and op.attrs["cache"] in ("", "ca")
        else:  # no cache merges its requests
            l2_bytes = max(l2_bytes, requests * sectors * SECTOR)
    elif build.context.options.num_ctas == 1:
        l2_bytes /= op.attrs.get("multicast", 1)
    is_atomic = access.reads and access.writes
    updates = access.executions * access.sector_bytes / SECTOR / access.distinct  # one address takes them in turn
    collisions = updates / max(access.footprint / LINE, 1) * is_atomic
    return Transfer(access, 0.0 if in_l1 else l2_bytes * (1 + is_atomic), dram_bytes, l1_cycles, in_l1, collisions)


def _one_request(build: Build, op: Op, access: Access) -> tuple[float, float]:
    """The cache lines and the sectors that the lanes of a warp touch in one instruction."""
    pointer, warp_size = op["ptr"], build.context.target.warp_size
    if access.addresses is None or pointer.true_shape != access.op.operands[0].shape:
        return 1, 1
    layout = register_layout_of(pointer.type, warps_of(op, build.context.options.num_warps), warp_size)
    tile = padded(access.addresses.reshape(1, *pointer.true_shape), pointer.true_shape, pointer.shape, fill=-1)
    addresses = tile.ravel()[combinations(layout.lane)]
    touched = addresses[addresses >= 0]
    if not len(touched):
        return 1, 1
    unmasked = len(addresses) / len(touched)  # the caller allows for the mask
    return unmasked * len(np.unique(touched // LINE)), unmasked * len(np.unique(touched // SECTOR))
