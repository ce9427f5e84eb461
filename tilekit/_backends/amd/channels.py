"""Channels on AMD's GPUs: TDM or direct loads to LDS where the chip has them, and otherwise registers."""

from __future__ import annotations

from tilekit._backends.channels import THROUGH_REGISTERS, Channel, Completion, Copy, Position, Ring
from tilekit._ir import Builder, Op, Value
from tilekit._ir.gpu_ops import TDM_IN, TDM_WAIT
from tilekit._ir.rewriter import build_if
from tilekit._ir.types import I1
from tilekit._targets import Target

TDM = Copy("tdm", Completion.COUNTER, takes_descriptor=True)
DIRECT = Copy("direct", Completion.COUNTER, widths_in_lane_order=(16, 4))


def copies_of(target: Target) -> tuple[Copy, ...]:
    offered = {TDM: target.tdm, DIRECT: target.direct_loads, THROUGH_REGISTERS: True}
    return tuple(copy for copy, is_there in offered.items() if is_there)


class AmdRing(Ring):
    def __init__(self, channel: Channel, builder: Builder) -> None:
        super().__init__(channel, builder)
        self.wait_op = TDM_WAIT if channel.lanes[0].copy is TDM else "ttg.async_wait"

    def following(self, builder: Builder, at: Position) -> Position:
        if self.channel.depth != 2:
            return super().following(builder, at)
        return Position(builder.arith("xori", at.slot, 1), at.phase)  # no wait here asks for the lap

    def acquire(self, builder: Builder, at: Position) -> None:
        # LLVM would start to transpose the prefetched tile early, and so wait for it ahead of the dots.
        if self.channel.completes_by(Completion.IMMEDIATE):
            builder.op("tk.schedule_fence")

    def start_block_copy(self, builder: Builder, at: Position, op: Op, buffer: Value) -> None:
        source, *rest = op.operands
        builder.op(TDM_IN, [source, buffer, builder.constant(1, I1), *rest])

    def wait(self, builder: Builder, at: Position, writing: Position) -> None:
        self._wait_for_own_copies(builder, at, writing)
        # Left to the barrier pass, there would be one before the next copies and another after the branch round them.
        if self.channel.lanes[0].copy is DIRECT and not self.channel.waits_ahead:
            builder.op("ttg.barrier")

    def _wait_for_own_copies(self, builder: Builder, at: Position, writing: Position) -> None:
        later_copies = sum(lane.instructions for lane in self.channel.lanes) * self.channel.later_slots
        if not later_copies:
            self.wait_for_all(builder)
            return
        # Near the loop's end no more slots are filled, and fewer copies follow this one's.
        is_filled_ahead = builder.compare("eq", self.following(builder, writing).slot, at.slot)
        build_if(
            builder,
            is_filled_ahead,
            lambda inside: inside.op(self.wait_op, num=later_copies).results,
            lambda inside: inside.op(self.wait_op).results,
        )

    def wait_for_all(self, builder: Builder) -> None:
        if self.channel.completes_by(Completion.COUNTER):
            builder.op(self.wait_op)
