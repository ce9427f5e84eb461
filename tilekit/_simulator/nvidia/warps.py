"""What threads do together: shuffles, votes, barriers and fences."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilekit._memory import Array
from tilekit._simulator.barriers import Barriers
from tilekit._simulator.launch_state import Batch
from tilekit._simulator.nvidia.ptx import I32, PRED, TYPES, U32, WARP, Statement, Unknown, instruction
from tilekit._simulator.threads import Threads

_BLOCK_BARRIERS = 16


def _whole_warp(statement: Statement, members: str) -> None:
    if int(members, 0) not in (-1, 0xFFFFFFFF):
        raise Unknown
    statement.converge()


@instruction("shfl.sync")
def _shuffle(statement: Statement) -> None:
    mode = statement.need("up", "down", "bfly", "idx")
    statement.need("b32")
    destination, value, other, packed, members = statement.operands
    _whole_warp(statement, members)
    clamp, segment = int(packed, 0) & 31, int(packed, 0) >> 8 & 31

    def shuffle(threads: Threads, values: Array, others: Array) -> Sequence[Array]:
        lane, others = threads.lane, others & 31
        first = lane & segment
        limit = first | clamp & ~segment
        if mode == "bfly":
            source = lane ^ others
        elif mode == "idx":
            source = first | others & ~segment
        else:
            source = lane - others if mode == "up" else lane + others
        valid = source >= limit if mode == "up" else source <= limit
        return values[np.arange(len(lane)) + (source - lane) * valid], valid

    statement.effect(shuffle, [*statement.read_bits(value, U32), statement.read(other, I32)], destination)


@instruction("elect.sync")
def _elect(statement: Statement) -> None:
    destination, members = statement.operands
    _whole_warp(statement, members)
    statement.effect(lambda threads: (np.zeros(len(threads), I32), threads.lane == 0), [], destination)


_VOTES = {
    "all": lambda rows: rows.all(axis=1),
    "any": lambda rows: rows.any(axis=1),
    "ballot": lambda rows: np.packbits(rows, axis=1, bitorder="little").view(U32)[:, 0],
}
_REDUCTIONS = {"add": np.add, "min": np.minimum, "max": np.maximum}
_REDUCTIONS |= {name: getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor")}


@instruction("vote.sync", "redux.sync")
def _across_lanes(statement: Statement) -> None:
    mode, dtype = statement.need(*_VOTES, *_REDUCTIONS), TYPES[statement.need("pred", "b32", "u32", "s32")]
    destination, value, members = statement.operands
    _whole_warp(statement, members)

    def combine(threads: Threads, values: Array) -> Sequence[Array]:
        rows = values.reshape(-1, WARP)
        return [(_VOTES[mode](rows) if mode in _VOTES else _REDUCTIONS[mode].reduce(rows, 1, dtype)).repeat(WARP)]

    statement.effect(combine, [statement.read(value, PRED if mode in _VOTES else dtype)], destination)


@instruction("bar.warp.sync")
def _warp_barrier(statement: Statement) -> None:
    _whole_warp(statement, *statement.operands)
    statement.effect(lambda threads: threads.batch.clocks.advance(threads.warps))


@instruction("bar", "barrier")
def _barrier(statement: Statement) -> None:
    statement.ignore("cta|aligned")
    waits = statement.need("sync", "arrive") == "sync"

    def arrive(threads: Threads, numbers: Array, counts: Array | None = None) -> None:
        if (bad := numbers >= _BLOCK_BARRIERS).any():
            raise threads.fault(f"there is no barrier {numbers[bad][0]}: a block has {_BLOCK_BARRIERS}", bad=bad)
        counts = np.full(len(threads), threads.launch.block_threads) if counts is None else counts
        threads.batch.unit(Barriers).arrive(threads, threads.block * _BLOCK_BARRIERS + numbers, counts)

    statement.converge()
    statement.effect(arrive, [statement.read(operand, U32) for operand in statement.operands])
    if waits:
        statement.gate(lambda threads: threads.batch.unit(Barriers).wait(threads))


class _ClusterBarriers(Barriers):
    """Separate from the blocks' own barriers, because a thread may use those between its arrival and its wait."""

    def arrive(self, threads: Threads, keys: Array, counts: Array) -> None:
        if any(self.tickets[threads.warps]):
            raise threads.fault("this arrives at the cluster's barrier again, with no wait since the last arrival")
        super().arrive(threads, keys, counts)

    def wait(self, threads: Threads) -> Array:
        passed = super().wait(threads)
        self.tickets[threads.warp[passed]] = None
        return passed


@instruction("barrier.cluster.arrive")
def _arrive_in_cluster(statement: Statement) -> None:
    def arrive(threads: Threads) -> None:
        size = threads.launch.cluster_threads
        threads.batch.unit(_ClusterBarriers).arrive(threads, threads.ids // size, np.full(len(threads), size))

    statement.ignore("aligned|release|relaxed")
    statement.converge()
    statement.effect(arrive)


@instruction("barrier.cluster.wait")
def _wait_in_cluster(statement: Statement) -> None:
    statement.ignore("aligned|acquire")
    statement.converge()
    statement.gate(lambda threads: threads.batch.unit(_ClusterBarriers).wait(threads))


@instruction("fence.proxy.async")
def _proxy_fence(statement: Statement) -> None:
    if statement.take("shared::cta", "shared::cluster", "global") != "global":
        statement.effect(lambda threads: threads.batch.clocks.fence_proxy(threads.warps))


@instruction("fence", "membar", "nanosleep", "pmevent", "griddepcontrol.wait", "griddepcontrol.launch_dependents")
def _nothing(statement: Statement) -> None:
    """Accesses are made in program order, and take no time. Launches never overlap."""
    statement.ignore("sc|acq_rel|acquire|release|mbarrier_init|cta|cluster|gpu|gl|sys|u32")


@instruction("prefetch", "cp.async.bulk.prefetch")
def _prefetch(statement: Statement) -> None:
    """There are no caches to fill."""
    statement.ignore(r"global|param|tensormap|L1|L2(::\w+)?")


class _RegisterPool:
    """What each warp may use. A block starts with an even share of the multiprocessor's registers."""

    def __init__(self, batch: Batch) -> None:
        launch = batch.launch
        share = min(launch.target.registers // launch.block_threads, 255) // 8 * 8
        self.total = share * launch.block_warps
        self.held = np.full((batch.blocks, launch.block_warps), share)

    def claim(self, threads: Threads, count: int) -> Array:
        granted = np.zeros(self.held.size, bool)
        for warp in threads.warps:
            block, index = divmod(warp, self.held.shape[1])
            if self.held[block].sum() - self.held[block, index] + count <= self.total:
                self.held[block, index], granted[warp] = count, True
        return granted[threads.warp]


@instruction("setmaxnreg")
def _set_registers(statement: Statement) -> None:
    statement.ignore("inc|dec|sync|aligned|u32")
    count = int(*statement.operands)
    if count % 8 or not 24 <= count <= 256:
        raise Unknown
    statement.converge(4 * WARP)
    statement.gate(lambda threads: threads.batch.unit(_RegisterPool).claim(threads, count))
