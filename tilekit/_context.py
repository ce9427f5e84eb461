"""What a pass is given, and how it tells the user what it did."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

from tilekit._analysis import Precondition
from tilekit._errors import Location, explain
from tilekit._ir import Op, Value
from tilekit._ir.types import size_in_bytes
from tilekit._reasons import Declined
from tilekit._targets import Options, Target

if TYPE_CHECKING:
    from tilekit._compiler.fallbacks import Fallbacks

RemarkKind = Literal["applied", "declined", "cost"]
UNROLLED = "tk.unrolled"  # of a loop: how many of the user's iterations each of its own may hold


def is_paired(loop: Op | None) -> bool:
    """Whether `pair_iterations` made this loop: for the pairs, or for the iteration left over."""
    return loop is not None and UNROLLED in loop.attrs


@dataclass(frozen=True, slots=True)
class Remark:
    location: Location
    pass_name: str
    kind: RemarkKind  # "cost" is something slow that the user may be able to remove
    message: str
    remedy: str = ""

    def __str__(self) -> str:
        return explain(self.message, self.location, self.remedy)


class Prefetch(NamedTuple):
    """The shared memory that a loop's prefetched loads take."""

    location: Location
    stages: int
    stage_bytes: int


class ScheduleRow(NamedTuple):
    """One op of a scheduled loop, as `compiled.schedule()` shows it."""

    loop: int
    line: int
    op: str
    stage: int
    role: str
    unit: str
    name: str
    buffers: int
    loop_line: int


def fewer_stages(loop: Location, stages: int, wanted: int, needed_bytes: int, target: Target) -> Remark:
    outcome = f"has {stages} stages, not {wanted}" if stages > 1 else "is not pipelined"
    remedy = "Use smaller tiles to prefetch further ahead."
    return Remark(loop, "fallback", "declined", f"This loop {outcome}. {shortage(needed_bytes, target)}", remedy)


def shortage(needed_bytes: int, target: Target) -> str:
    return (
        f"The kernel would need {needed_bytes:,} bytes of shared memory, and {target.name} has {target.shared_bytes:,}."
    )


@dataclass(slots=True)
class Context:
    target: Target
    options: Options
    # The run-time arguments of the launch that caused this compilation, by position: for messages only.
    example_arguments: dict[int, int] = field(default_factory=dict)
    remarks: list[Remark] = field(default_factory=list)
    schedule: list[ScheduleRow] = field(default_factory=list)
    pass_name: str = ""
    # A launch for which this does not hold needs the kernel compiled with "unsigned" disabled.
    precondition: Precondition | None = None
    copy_precondition: Precondition | None = None  # likewise, with "tma" disabled
    # What a fallback needs to know of an attempt that failed, and what it asks of the next.
    applied: set[str] = field(default_factory=set)  # schedules, by their names in `disable`
    prefetches: list[Prefetch] = field(default_factory=list)
    shared_bytes: int = 0
    largest_operand: int = 0  # in bytes, of those in buffers that could be in registers instead
    stage_limits: dict[Location, int] = field(default_factory=dict)  # by loop
    has_mixed_copies: bool = False  # loops that would share buffers, but for one using TMA and another not
    may_add_buffers: bool = True  # beyond num_stages, in a producer's channels
    limit_for_added_buffers: int = 0  # the shared memory of a block that has some
    operands_in_registers: bool = False  # a dot's operands have no buffer of their own, where that is possible
    has_invariant_operand: bool = False  # one with a buffer, that is loaded before its dot's loop
    invariants_in_registers: bool = False  # those, at least, have none
    fallbacks: Fallbacks | None = None  # once the GPU passes have run

    def copy(self) -> Context:
        lists = {name: list(getattr(self, name)) for name in ("remarks", "schedule", "prefetches")}
        return replace(self, applied=set(self.applied), **lists)  # type: ignore[arg-type]

    def remark(self, kind: RemarkKind, location: Location, message: str, remedy: str = "", pass_name: str = "") -> None:
        remark = Remark(location, pass_name or self.pass_name, kind, message, remedy)
        if remark not in self.remarks:
            self.remarks.append(remark)

    def decline(self, location: Location, outcome: str, declined: Declined, pass_name: str = "") -> None:
        self.remark("declined", location, f"{outcome}: {declined.cause}.", declined.remedy, pass_name)

    def keeps_in_shared(self, operand: Value, is_invariant: bool = False) -> bool:
        """Whether a dot's operand, which registers could hold too, gets a buffer."""
        self.largest_operand = max(self.largest_operand, size_in_bytes(operand.type))
        self.has_invariant_operand |= is_invariant
        return not (self.operands_in_registers or (is_invariant and self.invariants_in_registers))

    def stages_of(self, loop: Op) -> int:
        wanted = int(loop.attrs.get("tt.num_stages", self.options.num_stages))
        if wanted > 1:
            wanted = max(-(-wanted // loop.attrs.get(UNROLLED, 1)), 2)
        return min(wanted, self.stage_limits.get(loop.location, wanted))

    def allows(self, schedule: str) -> bool:
        return schedule not in self.options.disable
