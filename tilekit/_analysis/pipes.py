"""How long a multiprocessor's pipes take over some instructions, and memory over a load.

The estimates ask with the instructions of a lowered program, and the scheduler with those that it expects of a loop.
"""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from typing import NamedTuple

from tilekit._analysis.occupancy import SCHEDULERS
from tilekit._analysis.timing_constants import Constants
from tilekit._targets import Target

SHARED_BYTES_A_CYCLE = 128
_SPECIAL_LANES, _INTEGER_LANES = 4, 16  # of one scheduler


class Cause(enum.Enum):
    """What time is spent on. The values are those of the `bound` column."""

    MMA = "MMA"
    DRAM = "DRAM"
    L2 = "L2"
    SHARED = "shared memory"
    L1 = "L1"
    ISSUE = "ALU"
    INTEGER = "integer ALU"
    SPECIAL = "special functions"
    FLOAT64 = "float64"
    SPILLS = "spills"
    ATOMICS = "atomics"
    MEMORY_LATENCY = "memory latency"
    DEPENDENCY = "instruction latency"
    BARRIER = "barriers"
    STARTING = "starting blocks"
    LAUNCH = "launch"


@dataclass(slots=True)
class Mix:
    """What one warp does for one execution of an op."""

    instructions: float = 0.0
    integer: float = 0.0  # those of the half-rate pipe: integers, logic, comparisons and selections
    special: float = 0.0  # those of the special-function pipe
    float64: float = 0.0
    shared_bytes: float = 0.0  # for each lane, with shuffles
    accesses: float = 0.0  # instructions that go to global memory
    mma_flops: float = 0.0  # of the whole warp, counted as if on 16-bit operands
    operand_bytes: float = 0.0  # that the tensor cores read from shared memory for it
    barriers: float = 0.0
    latency: float = 0.0  # in cycles, of its longest chain of dependent instructions


class PipeTimes(NamedTuple):
    """In cycles."""

    demands: dict[Cause, float]  # on the multiprocessor, by all the warps
    own: dict[Cause, float]  # for one warp that has its scheduler to itself


def pipe_times(
    mix: Mix, warps: int, target: Target, mma_flops_a_cycle: float, constants: Constants, l1_cycles: float = 0.0
) -> PipeTimes:
    """Each of the warps runs the mix. `l1_cycles` are those of all their accesses to global memory."""
    operand_cycles = SCHEDULERS * mix.operand_bytes / SHARED_BYTES_A_CYCLE
    tensor = max(SCHEDULERS * mix.mma_flops / mma_flops_a_cycle, operand_cycles)
    shared = SCHEDULERS * mix.shared_bytes * target.warp_size / SHARED_BYTES_A_CYCLE * constants.shared
    l1 = SCHEDULERS * l1_cycles / warps * constants.l1
    issue_lanes = min(target.fp32_flops / 2 / SCHEDULERS, 32)
    # Each is the cycles that it takes when every scheduler runs one warp.
    pipes = {
        Cause.ISSUE: mix.instructions * constants.issue * target.warp_size / issue_lanes,
        Cause.INTEGER: mix.integer * constants.integer * target.warp_size / _INTEGER_LANES,
        Cause.SPECIAL: mix.special * constants.special * target.warp_size / _SPECIAL_LANES,
        Cause.SHARED: shared + operand_cycles,
        Cause.L1: l1,
        Cause.MMA: tensor,
    }
    alone = min(warps / SCHEDULERS, 1)  # fewer warps leave each a larger part of what the schedulers share
    own = {
        Cause.ISSUE: mix.instructions * constants.lone_issue,
        Cause.INTEGER: pipes[Cause.INTEGER] * constants.lone_pipe,
        Cause.SPECIAL: pipes[Cause.SPECIAL] * constants.lone_pipe,
        Cause.SHARED: shared * alone * constants.lone_pipe,
        Cause.L1: l1 * alone * constants.lone_pipe,
        Cause.MMA: tensor,
    }
    return PipeTimes({cause: cycles * warps / SCHEDULERS for cause, cycles in pipes.items() if cycles}, own)


def share_of_mma_rate(is_async_dot: bool, target: Target, constants: Constants) -> float:
    return 1.0 if is_async_dot or not target.warp_group_mma else constants.mma_sync


def load_latency(size: float, misses: float, is_copy: bool, constants: Constants) -> float:
    """Until a tile of `size` bytes has arrived. `misses` is the share of it that L2 does not have."""
    # Programs that share a tile often ask for it together, and all wait for the first.
    latency = constants.l2_latency + math.sqrt(misses) * (constants.dram_latency - constants.l2_latency)
    return latency + size / constants.port_bytes + constants.copy_latency * is_copy


def weight_of_others(count: float, power: float) -> float:
    """Of `count` like things that share a pipe, one's time overlaps this many times its own demand."""
    return (count**power - 1) ** (1 / power)
