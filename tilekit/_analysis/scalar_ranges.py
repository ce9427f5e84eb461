"""The exact ranges of a launch's integer scalars, found by computing them for every program.

Axis info bounds each value on its own. So it cannot tell that `pid % group // height` is small wherever `height` is,
nor what a branch round a value rules out.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilekit._analysis.assumptions import Assumption
from tilekit._ir import Block, Function, Op, Value
from tilekit._ir.loops import ForOp, changes_in, controls_of, loops_in
from tilekit._ir.tile_ops import DIVISIONS
from tilekit._ir.types import ScalarType
from tilekit._numerics import exact_result

MAX_EXECUTIONS = 1 << 16  # of one block. A launch waits for this analysis whenever its sizes are new

Numbers = np.ndarray[Any, Any]  # one for each execution of a block, or a single one for all

# What each op that can overflow gives if it does not. Applied to floats.
_UNWRAPPED: dict[str, Callable[..., Numbers]] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.shli": lambda number, places: number * np.exp2(places),
    "arith.trunci": np.positive,
}


def is_integer_scalar(value: Value) -> bool:
    return isinstance(value.type, ScalarType) and not value.type.is_float


def scalar_ranges(function: Function, grid: Sequence[int], arguments: Mapping[Value, int]) -> dict[Value, Assumption]:
    """For the scalars that follow from the grid and these integer arguments alone. For none if the grid is huge.

    One that overflows gets no range, even if it lands on a positive number: a pass may have narrowed it from 64 bits,
    and count on its proof to rule that out.
    """
    extents = (*grid, 1, 1)[:3]
    ops = list(function.body.walk())
    axes = sorted({op.attrs["axis"] for op in ops if op.name == "tt.get_program_id"})
    shape = [extents[axis] for axis in axes]
    if not 0 < math.prod(shape) <= MAX_EXECUTIONS:
        return {}
    programs = _Executions(math.prod(shape), {})
    program_ids = dict(zip(axes, np.indices(shape)))
    for value, number in arguments.items():
        programs.define(value, np.array([number]))
    for op in ops:
        if op.name == "tt.get_program_id":
            programs.define(op.result, program_ids[op.attrs["axis"]].ravel())
        elif op.name == "tt.get_num_programs":
            programs.define(op.result, np.array([extents[op.attrs["axis"]]]))
    with np.errstate(all="ignore"):
        programs.run(function.body)
    return programs.ranges


class _Executions:
    """Those of one block: by each program that reaches it, in each iteration of the loops that are followed."""

    def __init__(
        self, count: int, ranges: dict[Value, Assumption], outer: tuple[_Executions, Numbers] | None = None
    ) -> None:
        self.count = count
        self.ranges = ranges  # shared by all blocks
        self._outer = outer  # those of the enclosing block, and which of them each of these is part of
        self._numbers: dict[Value, Numbers] = {}

    def inner(self, parts_of: Numbers) -> _Executions:
        return _Executions(len(parts_of), self.ranges, (self, parts_of))

    def define(self, value: Value, numbers: Numbers) -> None:
        assert isinstance(value.type, ScalarType)
        numbers = self._numbers[value] = numbers.astype(value.type.numpy, copy=False)
        self.ranges[value] = Assumption(int(numbers.min()), int(numbers.max()))

    def numbers_of(self, value: Value) -> Numbers | None:
        if value in self._numbers or self._outer is None:
            return self._numbers.get(value)
        outer, parts_of = self._outer
        numbers = outer.numbers_of(value)
        return numbers if numbers is None or len(numbers) == 1 else numbers[parts_of]

    def all_of(self, values: Sequence[Value]) -> list[Numbers] | None:
        known = [numbers for numbers in map(self.numbers_of, values) if numbers is not None]
        return known if len(known) == len(values) else None

    def run(self, block: Block) -> None:
        for op in block.ops:
            if op.name == "scf.if":
                self._run_branch(op)
            elif op.name == "scf.for":
                self._run_loop(ForOp(op))
            elif len(op.results) == 1 and is_integer_scalar(op.result) and (numbers := self._result(op)) is not None:
                self.define(op.result, numbers)

    def _result(self, op: Op) -> Numbers | None:
        if op.name == "arith.constant":
            return np.array([op.result.constant])
        operands = self.all_of(op.operands)
        if operands is None or (op.name in DIVISIONS and not operands[1].all()):  # dividing by zero is undefined
            return None
        if op.name in _UNWRAPPED and not _fits(op.result, _UNWRAPPED[op.name](*(x.astype(float) for x in operands))):
            return None
        if op.name == "tk.hint":
            return operands[0]
        return np.where(*operands) if op.name == "arith.select" else exact_result(op, operands)

    def _run_branch(self, branch: Op) -> None:
        condition = self.numbers_of(branch["condition"])
        if condition is None:
            for region in branch.regions:
                self.run(region)
            return
        is_taken = np.broadcast_to(condition, self.count)
        results = {result: np.zeros(self.count, np.int64) for result in branch.results if is_integer_scalar(result)}
        for region, taking in zip(branch.regions, (np.flatnonzero(is_taken), np.flatnonzero(~is_taken))):
            if not len(taking):
                continue
            inside = self.inner(taking)
            inside.run(region)
            for result, yielded in zip(branch.results, region.terminator.operands):
                if result in results and (numbers := inside.numbers_of(yielded)) is not None:
                    results[result][taking] = numbers
                else:
                    results.pop(result, None)
        for result, numbers in results.items():
            self.define(result, numbers)

    def _run_loop(self, loop: ForOp) -> None:
        """A loop that is not followed leaves its variables unknown, but not what its body computes from others."""
        trips = self._trips_to_follow(loop)
        if trips is None:
            self.run(loop.body)
            return
        parts_of = np.repeat(np.arange(self.count), trips)
        iteration = np.arange(len(parts_of)) - (np.cumsum(trips) - trips)[parts_of]
        inside = self.inner(parts_of)
        for variable, start, step in [(loop.induction_var, loop.lower, loop.step), *_counters(loop)]:
            known = inside.all_of([start, step])
            if known and _fits(variable, known[0] + iteration * known[1].astype(float)):
                inside.define(variable, known[0] + iteration * known[1])
        inside.run(loop.body)

    def _trips_to_follow(self, loop: ForOp) -> Numbers | None:
        """Only a loop over tiles is worth the time: it starts at each program's own place, or holds another loop."""
        controls = self.all_of(controls_of(loop.op))
        if controls is None or not (len(controls[0]) > 1 or any(loops_in(loop.body))):
            return None
        lower, upper, step = (np.broadcast_to(numbers, self.count).astype(np.int64) for numbers in controls)
        reach = np.abs(lower.astype(float)) + np.abs(upper.astype(float)) + step
        if step.min() <= 0 or not _fits(loop.induction_var, reach):
            return None
        trips = np.maximum(upper - lower + step - 1, 0) // step
        return trips if 0 < trips.sum(dtype=float) <= MAX_EXECUTIONS else None


def _fits(value: Value, unwrapped: Numbers) -> bool:
    """Floats are exact up to 2**53, so larger numbers count as overflows."""
    return bool(np.abs(unwrapped).max() < 2.0 ** min(value.element.bits - 1, 52))


def _counters(loop: ForOp) -> list[tuple[Value, Value, Value]]:
    """The integers to which each iteration adds the same amount: each with its first value and that amount."""
    found = []
    for initial, argument, yielded, _ in loop.carried:
        addition = yielded.made_by("arith.addi")
        if addition and is_integer_scalar(argument) and argument in addition.operands:
            step = addition["rhs" if addition["lhs"] is argument else "lhs"]
            if not changes_in(loop.op, step):
                found.append((argument, initial, step))
    return found
