"""What a compilation gives up, one step at a time, when its schedules do not fit the GPU or fail."""

from __future__ import annotations

from dataclasses import replace

from tilekit._context import Context, Prefetch, Remark, fewer_stages, shortage
from tilekit._errors import Location, OutOfResources, TilekitError
from tilekit._passes.schedule.lockstep import LockstepNeeded
from tilekit._passes.shared.allocate_tensor_memory import OutOfTensorMemory

# Those that later ones build on come last.
_SCHEDULES_TO_DROP = (
    "unsigned",
    "masks",
    "swap",
    "repeats",
    "pingpong",
    "overlap",
    "regroup",
    "persistent",
    "multicast",
    "producer",
    "tma",
    "pipeline",
    "tcgen05",
)
_SMALLEST_CONVERSION = 2048  # bytes


class Fallbacks:
    """The steps taken so far. They start each attempt at the GPU passes, and explain the one that succeeds."""

    def __init__(self, context: Context, kernel: Location) -> None:
        self._first = context.copy()
        self._kernel = kernel
        self._disabled: dict[str, Remark] = {}
        self._stage_limits: dict[Location, int] = {}
        self._stages_wanted: dict[Location, int] = {}
        self._conversion_bytes = context.target.conversion_bytes
        self._invariants_in_registers = self._operands_in_registers = False
        self._may_add_buffers = True
        self._shared_wanted = 0  # by the first attempt that did not fit
        self.faults: list[str] = []  # tilekit's own, which a step got round

    def next_attempt(self) -> Context:
        attempt = self._first.copy()
        attempt.options = replace(attempt.options, disable=attempt.options.disable | self._disabled.keys())
        attempt.target = replace(attempt.target, conversion_bytes=self._conversion_bytes)
        attempt.stage_limits, attempt.operands_in_registers = self._stage_limits, self._operands_in_registers
        attempt.invariants_in_registers, attempt.may_add_buffers = self._invariants_in_registers, self._may_add_buffers
        return attempt

    def step_down(self, failed: Context, error: Exception) -> bool:
        """Give up one more thing, and say whether there was any."""
        if isinstance(error, LockstepNeeded) and error.location and "pingpong" not in self._disabled:
            message = f"This loop gets no pingpong: {error.message}"
            self._disabled["pingpong"] = Remark(error.location, "pingpong", "declined", message, error.remedy)
            return True
        if not isinstance(error, OutOfResources):
            cause = error.message if isinstance(error, TilekitError) else repr(error)
            self.faults.append(cause)
            why = f"because compiling with it failed: {cause}"
            return self._drop(failed, _SCHEDULES_TO_DROP, why, "That is a fault in tilekit: please report it.")
        if isinstance(error, OutOfTensorMemory):
            return self._drop(failed, ("overlap", "tcgen05"), f"to save tensor memory. {error.message}", error.remedy)
        if 0 < failed.limit_for_added_buffers < failed.shared_bytes:
            self._may_add_buffers = False
            return True
        excess = failed.shared_bytes - failed.target.shared_bytes
        if excess <= 0:
            return self._drop(failed, ("producer",), "because there are no registers or threads for its warps.")
        self._shared_wanted = self._shared_wanted or failed.shared_bytes
        return self._save_shared_memory(failed, excess)

    def _save_shared_memory(self, failed: Context, excess: int) -> bool:
        available = failed.target.shared_bytes
        largest = max(failed.prefetches, key=lambda loop: loop.stages * loop.stage_bytes, default=None)
        # A producer's buffers, and those that TMA stores go through, live longer than a pipelined loop's.
        # Without persistence, an epilogue can at least take over the producer's.
        long_lived: tuple[str, ...] = "regroup", "persistent", "producer", "tma"
        if failed.has_mixed_copies:
            long_lived = "tma", *long_lived
        if self._drop(failed, long_lived, "to save shared memory.", "Use smaller tiles or fewer stages."):
            return True
        if largest:
            self._limit_stages(largest, largest.stages + excess // -largest.stage_bytes)
            return True
        if failed.largest_operand > available:  # registers could not hold such a tile either
            return False
        if self._conversion_bytes > _SMALLEST_CONVERSION:
            self._conversion_bytes //= 4
            return True
        if failed.has_invariant_operand and not self._invariants_in_registers:
            self._invariants_in_registers, self._conversion_bytes = True, self._first.target.conversion_bytes
            return True
        if failed.largest_operand and not self._operands_in_registers:
            self._operands_in_registers, self._conversion_bytes = True, self._first.target.conversion_bytes
            return True
        return False

    def _drop(self, failed: Context, schedules: tuple[str, ...], why: str, remedy: str = "") -> bool:
        schedule = next((name for name in schedules if name in failed.applied and name not in self._disabled), None)
        if schedule is not None:
            self.turn_off(schedule, why, remedy)
        return schedule is not None

    def turn_off(self, schedule: str, why: str, remedy: str) -> None:
        message = f'"{schedule}" is turned off {why}'
        self._disabled[schedule] = Remark(self._kernel, "fallback", "declined", message, remedy)

    def _limit_stages(self, loop: Prefetch, stages: int) -> None:
        self._stages_wanted.setdefault(loop.location, loop.stages)
        self._stage_limits[loop.location] = max(stages, 1)

    def remarks(self) -> list[Remark]:
        target = self._first.target
        remarks, short = list(self._disabled.values()), shortage(self._shared_wanted, target)
        for loop, stages in self._stage_limits.items():
            remarks.append(fewer_stages(loop, stages, self._stages_wanted[loop], self._shared_wanted, target))
        if self._conversion_bytes < target.conversion_bytes:
            message = f"Layout conversions and gathers go through shared memory in smaller rounds. {short}"
            remarks.append(Remark(self._kernel, "fallback", "declined", message, "Use smaller tiles."))
        if self._operands_in_registers or self._invariants_in_registers:
            which = "" if self._operands_in_registers else " that are loaded before its loop"
            message = f"The operands of tl.dot{which} wait in registers, which may spill. {short}"
            remarks.append(Remark(self._kernel, "fallback", "declined", message, "Use smaller tiles."))
        return remarks
