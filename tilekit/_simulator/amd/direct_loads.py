"""Loads that go straight to LDS, and the wait for them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilekit._memory import Array
from tilekit._simulator.amd.memory import count_lds, in_buffer, read_global, read_some
from tilekit._simulator.amd.table import all_zero, instruction, need_generation, need_whole_waves
from tilekit._simulator.parser import Op
from tilekit._simulator.queues import WorkQueue
from tilekit._simulator.thread_steps import Listing
from tilekit._simulator.threads import Threads
from tilekit._simulator.values import Value

_SIZES = (4, 16)


class _DirectLoads(WorkQueue):
    """Each instruction is a group. The real counter has other accesses in it too, so a real wait ends no sooner."""


def _start(threads: Threads, base: Array, data: Array) -> None:
    need_generation(threads, "direct load to LDS", "CDNA4")
    need_whole_waves(threads, "a direct load to LDS")
    if (bad := base != base[np.arange(len(threads)) - threads.lane]).any():
        raise threads.fault(
            "a direct load takes one address in LDS for the whole wave, but these lanes differ", bad=bad
        )
    size, shared, queue = data.shape[1], threads.batch.shared, threads.batch.unit(_DirectLoads)
    offsets = shared.locate(threads, base + size * threads.lane, size)
    queue.add(shared.begin_write(threads, "direct load", offsets, data, threads.in_cluster))
    queue.commit(threads)
    count_lds(threads, "copy", offsets, size)


@instruction(r"amdgcn\.raw\.ptr\.buffer\.load\.lds")
def _from_buffer(listing: Listing, op: Op, operands: list[str]) -> Sequence[str] | None:
    descriptor, base, width, offset, scalar, *modifiers = operands
    size = int(listing.constants[width])

    def load(threads: Threads, descriptor: Value, base: Array, offsets: Array, scalar: Array) -> None:
        _start(threads, base, read_some(threads, *in_buffer(threads, descriptor, offsets, scalar, size), size))

    is_known = size in _SIZES and all_zero(listing, modifiers)
    return listing.effect(load, [descriptor, base, offset, scalar]) if is_known else None


@instruction(r"amdgcn\.global\.load\.lds")
def _from_pointer(listing: Listing, op: Op, operands: list[str]) -> Sequence[str] | None:
    address, base, width, *modifiers = operands
    size = int(listing.constants[width])

    def load(threads: Threads, addresses: Array, base: Array) -> None:
        _start(threads, base, read_global(threads, addresses, size))

    return listing.effect(load, [address, base]) if size in _SIZES and all_zero(listing, modifiers) else None


@instruction(r"amdgcn\.s\.waitcnt")
def _wait(listing: Listing, op: Op, operands: list[str]) -> Sequence[str]:
    """On CDNA, vmcnt is in bits 0 to 3 and 14 to 15. Every other access is made in program order already."""
    counters = int(listing.constants[operands[0]])
    keep = counters & 0xF | (counters >> 14 & 3) << 4

    def wait(threads: Threads) -> None:
        if threads.launch.target.direct_loads:
            threads.batch.unit(_DirectLoads).wait(threads, keep)

    return listing.effect(wait)
