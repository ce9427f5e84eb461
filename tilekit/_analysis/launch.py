"""What the grid and the integer arguments of one launch add to axis info."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilekit._analysis.assumptions import Assumption
from tilekit._analysis.axis import InfoMap, axis_info
from tilekit._analysis.scalar_ranges import is_integer_scalar, scalar_ranges
from tilekit._ir import Function, Op, users
from tilekit._ir.types import wrap

_REMEMBERED_LAUNCHES = 4096


def axis_info_at_launch(
    function: Function, grid: Sequence[int], numbers: dict[int, int], *, by_program: bool = False
) -> InfoMap:
    """`numbers` holds the values of integer arguments, by position. `by_program` is slower, and finds more."""
    arguments = {
        argument: wrap(int(numbers[position]), argument.element.bits)
        for position, argument in enumerate(function.body.arguments)
        if position in numbers and is_integer_scalar(argument)
    }
    facts = {argument: Assumption(number, number) for argument, number in arguments.items()}
    for op in function.body.walk():
        if op.name in ("tt.get_program_id", "tt.get_num_programs"):
            extent = (*grid, 1, 1)[op.attrs["axis"]]
            facts[op.result] = Assumption(0, extent - 1) if op.name.endswith("id") else Assumption(extent, extent)
    if by_program:
        facts |= scalar_ranges(function, grid, arguments)
    return axis_info(function, facts)


class Precondition:
    """What a launch must satisfy for a compiled kernel to be right: all the assertions in `functions`."""

    def __init__(self, *functions: Function) -> None:
        self.functions = functions
        used = {value for function in functions for value in users(function.body)}
        arguments = [pair for function in functions for pair in enumerate(function.body.arguments)]
        self.positions = sorted({at for at, value in arguments if is_integer_scalar(value) and value in used})
        self.verdicts: dict[tuple[int, ...], bool] = {}

    def holds(self, grid: Sequence[int], arguments: Sequence[Any]) -> bool:
        """Whether it is proved for every program. `arguments` are the kernel's run-time arguments."""
        key = (*grid, *[arguments[position] for position in self.positions])
        verdict = self.verdicts.get(key)
        if verdict is None:
            if len(self.verdicts) >= _REMEMBERED_LAUNCHES:
                self.verdicts.clear()
            numbers = {at: arguments[at] for at in self.positions}
            verdict = self.verdicts[key] = all(is_proved(function, grid, numbers) for function in self.functions)
        return verdict


def unproved_assertions(function: Function, grid: Sequence[int], numbers: dict[int, int]) -> list[Op]:
    unproved = [op for op in function.body.walk() if op.name == "tt.assert"]
    for by_program in False, True:
        if unproved:
            info = axis_info_at_launch(function, grid, numbers, by_program=by_program)
            unproved = [op for op in unproved if info[op["condition"]].value != 1]
    return unproved


def is_proved(function: Function, grid: Sequence[int], numbers: dict[int, int]) -> bool:
    return not unproved_assertions(function, grid, numbers)
