"""A schedule, as plain data: what runs in which stage, order and role, and the channels between them."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tilekit._backends.channels import Channel, Copy
from tilekit._ir import Op, Value
from tilekit._ir.loops import ForOp
from tilekit._ir.types import BufferType, size_in_bytes
from tilekit._layouts import Blocked, Linear


class Role(enum.Enum):
    CONSUMER = "consumer"  # the kernel's own warps
    PRODUCER = "producer"
    MMA = "mma"  # one warp, which only starts dots


class Load(NamedTuple):
    """How one load travels."""

    op: Op
    copy: Copy
    buffer: BufferType | None  # None if the tile waits in registers
    index_loads: tuple[Op, ...] = ()  # those that its address needs, and that can run a stage before it
    layout: Blocked | Linear | None = None  # of the threads that load through pointers
    vector: int = 1  # the elements that each of them moves at once
    is_side: bool = False  # no dot needs it, and it is small
    l2_prefetch: int = 0  # the bytes round each access that L2 should fetch, for the next iteration's sake

    @property
    def bytes(self) -> int:
        return size_in_bytes(self.buffer or self.op.result.type)


@dataclass(eq=False)
class Transfer:
    """Loads of one block that fill one slot of a channel together. Several may take turns in a channel."""

    loads: list[Load]
    channel: Channel


class Action(enum.Enum):
    RUN = enum.auto()  # the op, or for a load that has a channel, its copy
    ADDRESS = enum.auto()  # the op only serves prefetched loads, and is repeated wherever they need it
    WRITE = enum.auto()  # store a tile that has come through registers in its buffer
    # The rest have no op, and belong to the steady loop alone.
    AWAIT_DOTS = enum.auto()
    TAKE_TURN = enum.auto()
    PASS_TURN = enum.auto()
    RAISE_PRIORITY = enum.auto()
    LOWER_PRIORITY = enum.auto()
    BARRIER = enum.auto()
    FENCE = enum.auto()  # the assembler moves nothing across it


class Step(NamedTuple):
    """An op of stage s runs for iteration i in the loop's pass i + s: a prefetch's is negative, a delayed dot's 1."""

    action: Action
    op: Op | None = None
    stage: int = 0
    role: Role = Role.CONSUMER
    part: int = 0  # of K, for a dot that is cut into slices and for the reads of its operands


def run_steps(ops: Iterable[Op], stage: int = 0) -> list[Step]:
    return [Step(Action.RUN, op, stage) for op in ops]


@dataclass(eq=False)
class LoopSchedule:
    loop: ForOp
    stages: int  # buffers for each prefetched load
    steps: list[Step] = field(default_factory=list)  # in the order of one pass
    loads: list[Load] = field(default_factory=list)  # that the consumer prefetches for itself
    produced: list[Load] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)  # of `loads`
    dots_stay_in_flight: bool = False  # from one iteration into the next
    has_hoisted_dots: bool = False
    has_alternating_dots: bool = False  # each of a pair runs during the work on the other's result
    has_late_reductions: bool = False
    peels_last_iteration: bool = False  # so that the others prefetch with no test
    slices: int = 0  # of K, under AMD's pingpong. With more than one, half the waves run a cluster behind

    def has(self, action: Action) -> bool:
        return any(step.action is action for step in self.steps)

    def stage_of(self, op: Op) -> int:
        return next((step.stage for step in self.steps if step.op is op), 0)


@dataclass(eq=False)
class Producer:
    warps: int
    registers: int
    blocks: int = 1  # that should share a multiprocessor
    transfers: list[Transfer] = field(default_factory=list)
    pointer_warps: int = 0  # more single warps, which take over the loads through pointers, by channel
    residuals: list[Op] = field(default_factory=list)  # its loads, outside the loops, that are no operand of a dot

    @property
    def channels(self) -> list[Channel]:
        return list(dict.fromkeys(transfer.channel for transfer in self.transfers))

    @property
    def shared_bytes(self) -> int:
        return sum(channel.depth * channel.slot_bytes for channel in self.channels)

    @property
    def pointer_channels(self) -> list[Channel]:
        return [channel for channel in self.channels if not all(lane.copy.takes_descriptor for lane in channel.lanes)]


class Accumulation(NamedTuple):
    """Dots of one loop that the MMA warp adds up in a slot of a channel."""

    loop: LoopSchedule
    dots: list[Op]
    result: Value  # the last dot's, or the loop's if they add up over all its iterations
    channel: Channel

    @property
    def spans_loop(self) -> bool:
        return self.result.op is self.loop.loop.op


class Routing(NamedTuple):
    """A table that chooses the weights of each row of programs, and how the kernel finds its row in the grid."""

    entry: Value  # of the table
    loop: Op  # that reads the weights
    # With no axis for the columns, the grid's first axis goes through bands of rows, column by column.
    column_axis: int | None = None
    band_rows: Value | None = None  # None for one
    band_programs: Value | None = None  # None for the whole axis


class Persistence(NamedTuple):
    uneven_axis: int | None = None  # of the grid, along which programs grow or shrink steadily
    sorted_axes: tuple[int, ...] = ()  # or those along which they differ in other ways, and so are sorted by length
    loops: tuple[Op, ...] = ()  # whose iterations make up that length
    evens_rounds: bool = False  # programs are equally long, and some blocks idle so that the last round is as full
    routing: Routing | None = None  # by which the programs are regrouped


@dataclass(eq=False)
class KernelSchedule:
    loops: list[LoopSchedule]  # outer ones first
    producer: Producer | None = None
    persistence: Persistence | None = None
    shared_budget: int | None = None  # what a block must stay within, for a second one to fit beside it
    accumulations: list[Accumulation] = field(default_factory=list)
    requested_dots: list[Op] = field(default_factory=list)  # that an MMA warp starts when the consumers are ready

    @property
    def mma_dots(self) -> set[Op]:
        return {dot for each in self.accumulations for dot in each.dots}
