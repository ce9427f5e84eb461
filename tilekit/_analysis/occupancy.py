"""How many blocks a multiprocessor holds at once."""

from __future__ import annotations

from typing import NamedTuple

from tilekit._layouts import round_up
from tilekit._targets import Target

# The most warps and blocks that are resident, by capability.
_RESIDENT = {75: (32, 16), 80: (64, 32), 86: (48, 16), 87: (48, 16), 89: (48, 24), 120: (48, 24)}
_RESIDENT |= {942: (32, 16), 950: (32, 16), 1250: (64, 16)}
_SCHEDULERS = 4  # each has its own quarter of the registers


class Occupancy(NamedTuple):
    blocks: int
    share: float  # of the warps that a multiprocessor can hold
    limit: str  # "warps", "blocks", "registers" or "shared memory"


def occupancy(target: Target, threads: int, registers: int, shared_bytes: int) -> Occupancy:
    most_warps, most_blocks = _RESIDENT.get(target.capability, (64, 32))
    is_nvidia = target.vendor == "nvidia"
    warps = -(-threads // target.warp_size)
    warp_registers = round_up(max(registers, 1) * target.warp_size, 256 if is_nvidia else 512)
    reserved, grain = (1024, 128) if is_nvidia and target.capability >= 80 else (0, 256)
    limits = {
        "warps": most_warps // warps,
        "blocks": most_blocks,
        "registers": target.registers // _SCHEDULERS // warp_registers * _SCHEDULERS // warps,
        "shared memory": (target.shared_bytes + reserved) // round_up(max(shared_bytes + reserved, 1), grain),
    }
    limit = min(limits, key=limits.__getitem__)
    return Occupancy(limits[limit], limits[limit] * warps / most_warps, limit)
