"""How many blocks a multiprocessor holds at once, and what each may take. The scheduler and the model both ask."""

from __future__ import annotations

from typing import NamedTuple

from tilekit._layouts import round_up
from tilekit._targets import Target

SCHEDULERS = 4  # in a multiprocessor. Each has a quarter of its registers and of its arithmetic pipes
SPARE_BYTES = 1024  # of shared memory, that a plan leaves for barriers and reductions


class Occupancy(NamedTuple):
    blocks: int
    share: float  # of the warps that a multiprocessor can hold
    limit: str  # "warps", "blocks", "registers" or "shared memory"


def blocks_by_shared_memory(target: Target, shared_bytes: int) -> int:
    """How many blocks that each take so many bytes fit on a multiprocessor."""
    reserved = target.reserved_shared_bytes
    capacity = target.largest_blocks * (target.shared_bytes + reserved)
    return capacity // round_up(max(shared_bytes + reserved, 1), target.shared_granule)


def shared_bytes_each(target: Target, blocks: int) -> int:
    """The most that a block may take, if so many are to fit."""
    reserved = target.reserved_shared_bytes
    return min(target.largest_blocks * (target.shared_bytes + reserved) // blocks - reserved, target.shared_bytes)


def registers_each(target: Target, threads: int, maxnreg: int | None = None) -> int:
    """The most that a thread may take, if so many threads are to fit."""
    return min(target.registers // threads, maxnreg or target.thread_registers)


def occupancy(target: Target, threads: int, registers: int, shared_bytes: int) -> Occupancy:
    warps = -(-threads // target.warp_size)
    warp_registers = round_up(max(registers, 1) * target.warp_size, target.register_granule)
    limits = {
        "warps": target.resident_warps // warps,
        "blocks": target.resident_blocks,
        "registers": target.registers // SCHEDULERS // warp_registers * SCHEDULERS // warps,
        "shared memory": blocks_by_shared_memory(target, shared_bytes),
    }
    limit = min(limits, key=limits.__getitem__)
    return Occupancy(limits[limit], limits[limit] * warps / target.resident_warps, limit)
