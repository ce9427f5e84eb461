"""cp.async: copies from global to shared memory that each thread starts."""

from __future__ import annotations

import numpy as np

from tilekit._memory import Array
from tilekit._simulator import global_memory
from tilekit._simulator.counters import count_global
from tilekit._simulator.nvidia.mbarrier import Mbarriers
from tilekit._simulator.nvidia.memory import CACHE_HINTS, SHARED, count_shared
from tilekit._simulator.nvidia.ptx import I32, PRED, Statement, Unknown, instruction
from tilekit._simulator.queues import WorkQueue
from tilekit._simulator.threads import Threads


class _Copies(WorkQueue):
    pass


def _fetch(threads: Threads, sources: Array, size: int, present: Array) -> Array:
    """The first `present` bytes at each source, then zeros."""
    if (bad := (present < 0) | (present > size)).any():
        raise threads.fault(f"a copy of {size} bytes cannot read {present[bad][0]}", bad=bad)
    memory, whole = threads.launch.memory, present == size
    with global_memory.blaming(threads):
        data = memory.load(sources, np.uint8, whole, size)
        if (partial := (present > 0) & ~whole).any():
            memory.check("load", sources, 1, partial, size)
            wanted = partial[:, None] & (np.arange(size) < present[:, None])
            data |= memory.load(sources[:, None] + np.arange(size), np.uint8, wanted)
    count_global(threads, "copy", np.where(present > 0, sources, -1), size)
    return data


@instruction("cp.async")
def _copy(statement: Statement) -> None:
    statement.ignore(CACHE_HINTS)
    statement.need(*SHARED)
    statement.need("global")
    destination, source, size_text, present = (*statement.operands, statement.operands[-1])[:4]
    if (size := int(size_text)) not in (4, 8, 16):
        raise Unknown

    def copy(threads: Threads, destinations: Array, sources: Array, present: Array) -> None:
        shared, data = threads.batch.shared, _fetch(threads, sources, size, present)
        offsets = shared.locate(threads, destinations, size)
        threads.batch.unit(_Copies).add(shared.begin_write(threads, "copy", offsets, data, threads.in_cluster))
        count_shared(threads, "copy", offsets, size)

    if statement.scope.types.get(present) == PRED:  # it says to ignore the source
        ignored = statement.read(present, PRED)
        count = statement.listing.pure(lambda ignores: np.where(ignores, 0, size).astype(I32), ignored)
    else:
        count = statement.read(present, I32)
    statement.effect(copy, [statement.address(destination), statement.address(source), count])


@instruction("cp.async.commit_group")
def _commit(statement: Statement) -> None:
    statement.effect(lambda threads: threads.batch.unit(_Copies).commit(threads))


@instruction("cp.async.wait_group", "cp.async.wait_all")
def _wait(statement: Statement) -> None:
    keep = int(*statement.operands or ["-1"])
    statement.effect(lambda threads: threads.batch.unit(_Copies).wait(threads, keep))


@instruction("cp.async.mbarrier.arrive")
def _arrive_when_done(statement: Statement) -> None:
    counts = bool(statement.take("noinc"))
    statement.need(*SHARED)
    statement.need("b64")

    def arrive(threads: Threads, addresses: Array) -> None:
        batch = threads.batch
        for barrier, these, _ in batch.unit(Mbarriers).find(threads, addresses, threads.block):
            for flight in batch.unit(_Copies).remove(these, -1):
                flight.new_author = barrier.agent * batch.launch.warp_size
                barrier.flights.append(flight)
            barrier.arrive(these, len(these) * counts)

    statement.effect(arrive, [statement.address(*statement.operands)])
