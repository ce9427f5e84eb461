"""What a back end offers the scheduler for moving tiles: its kinds of copy, and rings of buffers to copy into."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from tilekit._ir import Builder, Op, Value
from tilekit._ir.buffers import allocate, allocate_ring, slot_of
from tilekit._ir.types import BufferType, size_in_bytes


class Completion(enum.Enum):
    """How a reader learns that a copy has landed."""

    BARRIER = enum.auto()  # it completes a barrier in shared memory, on which any warp can wait
    GROUP = enum.auto()  # the threads that started it wait for their committed groups, or pass that on to a barrier
    COUNTER = enum.auto()  # the warps that started it wait until few enough copies are in flight
    IMMEDIATE = enum.auto()  # threads store the tile themselves


class Copy(NamedTuple):
    """One way for a tile to get from global memory to a buffer."""

    unit: str  # its name in `compiled.schedule()`
    completion: Completion
    takes_descriptor: bool = False  # otherwise, a tile of pointers
    least_bytes: int = 0  # that each thread must be able to move at once
    # The bytes that a thread may move at once, widest first, if a warp fills one run of the buffer, lane after lane.
    widths_in_lane_order: tuple[int, ...] = ()

    @property
    def is_async(self) -> bool:
        return self.completion is not Completion.IMMEDIATE

    @property
    def crosses_roles(self) -> bool:
        """Whether other warps than those that start it can wait for it."""
        return self.completion in (Completion.BARRIER, Completion.GROUP)


THROUGH_REGISTERS = Copy("registers", Completion.IMMEDIATE)
FROM_DOTS = Copy("mma", Completion.BARRIER)  # no copy at all: the MMA warp's dots fill the buffer


class Lane(NamedTuple):
    """One of the tiles that travel together in a channel's slot."""

    copy: Copy
    buffer: BufferType
    name: str
    read_by_dot: bool  # asynchronously, straight from the buffer
    tile_bytes: int  # without any padding that the buffer has
    instructions: int = 1  # with which a warp fills it, where a wait counts them


@dataclass(eq=False)
class Channel:
    """A first-in, first-out queue of tiles, from an earlier stage or from another role."""

    lanes: tuple[Lane, ...]
    depth: int = 1
    space: str = "shared"
    writer_warps: int = 0  # of another role. With none, the readers write it themselves
    reader_warps: int = 0
    blocks: int = 1  # of a cluster, that share its slots by multicast
    read_by_mma_warp: bool = False  # beside any `reader_warps`
    waits_ahead: bool = False  # a wait is for the following slot too, since other warps will reach that one first
    most_fills: int | None = None  # if its loop's length is known

    @property
    def slots(self) -> int:
        """Those that need memory: a short loop ends before it reaches the others."""
        return min(self.depth, self.most_fills or self.depth)

    @property
    def slot_bytes(self) -> int:
        return sum(size_in_bytes(lane.buffer) for lane in self.lanes)

    def completes_by(self, completion: Completion) -> bool:
        return any(lane.copy.completion is completion for lane in self.lanes)

    @property
    def later_slots(self) -> int:
        """Those committed after the one that a pipelined loop waits for: it waits first, and then fills one more."""
        return max(self.depth - 2 - self.waits_ahead, 0)


class Position(NamedTuple):
    """A slot of a ring, and which of two alternating laps it is on."""

    slot: Value
    phase: Value


class Ring(ABC):
    """A channel's buffers, allocated where this is made, and the instructions for each op on the channel."""

    def __init__(self, channel: Channel, builder: Builder) -> None:
        self.channel = channel
        self.buffers = [self._allocate(builder, lane) for lane in channel.lanes]

    def _allocate(self, builder: Builder, lane: Lane) -> Value:
        if self.channel.depth > 1:
            return allocate_ring(builder, lane.buffer, self.channel.slots, lane.name)
        return allocate(builder, lane.buffer, lane.name)

    def buffer(self, builder: Builder, lane: int, slot: Value) -> Value:
        return slot_of(builder, self.buffers[lane], slot) if self.channel.depth > 1 else self.buffers[lane]

    def following(self, builder: Builder, at: Position) -> Position:
        flipped = builder.arith("xori", at.phase, 1)
        if self.channel.depth == 1:
            return Position(at.slot, flipped)
        if self.channel.depth == 2:  # in two instructions, not five
            return Position(builder.arith("xori", at.slot, 1), builder.arith("xori", at.phase, at.slot))
        slot = builder.arith("addi", at.slot, 1)
        wraps = builder.compare("eq", slot, self.channel.depth)
        return Position(builder.select(wraps, builder.constant(0), slot), builder.select(wraps, flipped, at.phase))

    def fetch(self, builder: Builder, at: Position, op: Op) -> None:
        """Fill one buffer of the slot. `op` has the load's operands and attributes, or the tile that was loaded."""
        lane = op.attrs["lane"]
        buffer, copy = self.buffer(builder, lane, at.slot), self.channel.lanes[lane].copy
        if copy.takes_descriptor:
            self.start_block_copy(builder, at, op, buffer)
        elif copy.is_async:
            pointers, *mask = op.operands[:2]
            attrs = {name: op.attrs[name] for name in ("layout", "tk.vector", "tk.l2_prefetch") if name in op.attrs}
            builder.op("ttg.async_copy_global_to_local", [pointers, buffer, *mask], **attrs)
        else:
            builder.op("ttg.local_store", [*op.operands, buffer])

    @abstractmethod
    def start_block_copy(self, builder: Builder, at: Position, op: Op, buffer: Value) -> None:
        """For a load through a descriptor."""

    @abstractmethod
    def wait(self, builder: Builder, at: Position, writing: Position) -> None:
        """For the slot `at` to be full. `writing` is the next that this role would fill."""

    def wait_for_all(self, builder: Builder) -> None:
        """For all the copies that this warp has started. Only a channel that `waits_ahead` needs it."""
        raise NotImplementedError

    def part(self, takes_descriptor: bool) -> Ring:
        """This ring, for a warp that starts only its copies of one kind. Another warp starts the rest."""
        raise NotImplementedError

    # Within one role, the barriers that order a slot's readers and writers follow from the ops' declared effects.

    def acquire(self, builder: Builder, at: Position) -> None:  # noqa: B027
        """Wait for the slot to be free."""

    def commit(self, builder: Builder, at: Position) -> None:  # noqa: B027
        """Say that the slot's copies have all been started."""

    def release(self, builder: Builder, slot: Value, when: Value, read_by_threads: bool) -> None:  # noqa: B027
        """Give the slot back to its writers."""

    def release_after_dots(self, builder: Builder, slot: Value, when: Value) -> None:
        """For the MMA warp: have the slot given back once the dots that it has started have ended."""
        raise NotImplementedError

    def close(self, builder: Builder) -> None:  # noqa: B027
        """Done by the writers, after their last copy. Within one role, the memory may then hold other things."""
