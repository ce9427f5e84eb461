"""Channels on NVIDIA's GPUs: TMA and cp.async, with mbarriers between roles.

A slot's `full` mbarrier completes when its copies have landed, and its `empty` one when every reading warp has arrived.
"""

from __future__ import annotations

import copy

from tilekit._backends.channels import FROM_DOTS, THROUGH_REGISTERS, Channel, Completion, Copy, Position, Ring
from tilekit._ir import Builder, Op, Value
from tilekit._ir.buffers import ALLOCATIONS, allocate_barriers, retire_barriers, slot_of
from tilekit._ir.rewriter import erase
from tilekit._ir.tensor_memory_ops import TMEM_COMMIT
from tilekit._ir.types import I1
from tilekit._targets import Target

TMA = Copy("tma", Completion.BARRIER, takes_descriptor=True)
CP_ASYNC = Copy("cp.async", Completion.GROUP, least_bytes=4)
_WARP = 32
_FENCE = "ttng.fence_async_shared"
_SET_UP = ("arith.constant", *ALLOCATIONS, "ttg.memdesc_index", "ttng.init_barrier")


def copies_of(target: Target) -> tuple[Copy, ...]:
    offered = {TMA: target.tensor_copy, CP_ASYNC: target.async_copy, THROUGH_REGISTERS: True}
    return tuple(kind for kind, is_there in offered.items() if is_there)


def _fence_after_set_up(builder: Builder) -> None:
    """One fence serves all the mbarriers that are set up in a row."""
    fence = builder.op(_FENCE)
    for op in reversed(fence.block.ops[: fence.block.ops.index(fence)]):
        if op.name == _FENCE:
            erase(op)
        if op.name not in _SET_UP or (op.name == "ttg.local_alloc" and op.operands):
            break


class NvidiaRing(Ring):
    def __init__(self, channel: Channel, builder: Builder) -> None:
        super().__init__(channel, builder)
        self.tma_bytes = sum(lane.tile_bytes for lane in channel.lanes if lane.copy is TMA)
        self.has_cp_async = channel.completes_by(Completion.GROUP)
        self.is_filled_by_dots = channel.lanes[0].copy is FROM_DOTS
        self.full: Value | None = None
        self.empty: Value | None = None
        if self.tma_bytes or channel.writer_warps:
            self.full = allocate_barriers(builder, channel.depth, bool(self.tma_bytes) + self._writer_arrivals())
            if channel.writer_warps:
                readers = channel.reader_warps * channel.blocks + channel.read_by_mma_warp
                self.empty = allocate_barriers(builder, channel.depth, readers)
            _fence_after_set_up(builder)

    def _writer_arrivals(self) -> int:
        """Beside the one that announces TMA's bytes."""
        warps = self.channel.writer_warps
        if self.is_filled_by_dots:
            return 1
        if self.has_cp_async:
            return warps * _WARP
        # One warp starts TMA. The others arrive too, or they could fall a lap behind and wait for the wrong phase.
        return warps if warps > 1 else 0

    def part(self, takes_descriptor: bool) -> Ring:
        """Both warps arrive at each slot's `full` mbarrier, so neither can fall a lap behind."""
        part = copy.copy(self)
        if takes_descriptor:
            part.has_cp_async = False
        else:
            part.tma_bytes = 0
        return part

    def acquire(self, builder: Builder, at: Position) -> None:
        always = builder.constant(1, I1)
        if self.empty:
            # It was released on the previous lap. A fresh mbarrier counts as having ended phase 1.
            previous_lap = builder.arith("xori", at.phase, 1)
            builder.op("ttng.wait_barrier", [slot_of(builder, self.empty, at.slot), previous_lap, always])
        if self.full and self.tma_bytes:
            builder.op("ttng.barrier_expect", [slot_of(builder, self.full, at.slot), always], size=self.tma_bytes)

    def start_block_copy(self, builder: Builder, at: Position, op: Op, buffer: Value) -> None:
        source, *rest = op.operands
        assert self.full
        attrs = {"multicast": op.attrs["multicast"]} if self.channel.blocks > 1 and "multicast" in op.attrs else {}
        barrier, always = slot_of(builder, self.full, at.slot), builder.constant(1, I1)
        builder.op("ttng.async_tma_copy_global_to_local", [source, buffer, barrier, always, *rest], **attrs)

    def commit(self, builder: Builder, at: Position) -> None:
        if self.full and self._writer_arrivals():
            barrier = slot_of(builder, self.full, at.slot)
            if self.is_filled_by_dots:
                builder.op(TMEM_COMMIT, [barrier, builder.constant(1, I1)])
            elif self.has_cp_async:
                builder.op("ttng.async_copy_mbarrier_arrive", [barrier])
            else:
                builder.op("ttng.arrive_barrier", [barrier, builder.constant(1, I1)], perWarp=True)
        elif self.has_cp_async:
            builder.op("ttg.async_commit_group")

    def wait(self, builder: Builder, at: Position, writing: Position) -> None:
        channel = self.channel
        if self.has_cp_async and not channel.writer_warps:
            builder.op("ttg.async_wait", num=channel.later_slots)
        if self.full:
            builder.op("ttng.wait_barrier", [slot_of(builder, self.full, at.slot), at.phase, builder.constant(1, I1)])
        if channel.writer_warps and any(lane.copy is CP_ASYNC and lane.read_by_dot for lane in channel.lanes):
            builder.op(_FENCE)  # cp.async writes as threads do, and wgmma reads through its proxy

    def release(self, builder: Builder, slot: Value, when: Value, read_by_threads: bool) -> None:
        if self.empty:
            attrs = {"perWarp": True, "cluster": self.channel.blocks, "afterReads": read_by_threads}
            builder.op("ttng.arrive_barrier", [slot_of(builder, self.empty, slot), when], **attrs)

    def release_after_dots(self, builder: Builder, slot: Value, when: Value) -> None:
        assert self.empty
        builder.op(TMEM_COMMIT, [slot_of(builder, self.empty, slot), when])

    def close(self, builder: Builder) -> None:
        if self.channel.writer_warps and self.has_cp_async:  # a thread must outlast its copies
            builder.op("ttg.async_commit_group")
            builder.op("ttg.async_wait")
        elif self.full and not self.channel.writer_warps:
            retire_barriers(builder, self.full)
