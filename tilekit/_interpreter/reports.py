"""Printing, and the checks of the user's assertions and hints."""

from __future__ import annotations

import warnings

import numpy as np

from tilekit._analysis.hints import clamping_condition, hinted_value
from tilekit._errors import explain
from tilekit._interpreter.debugging import print_as_python
from tilekit._interpreter.handlers import handles
from tilekit._interpreter.programs import Group, first_true
from tilekit._interpreter.tiles import Tile, dense, spread
from tilekit._ir import Op, Value
from tilekit._ir.debug_ops import SHOWN
from tilekit._ir.types import PointerType
from tilekit._memory import Array
from tilekit._numerics import unsigned

_FALSE_HINT_REMEDY = (
    "The compiler relies on it, so on a GPU the result could be silently wrong. Correct it or remove it."
)


def _texts(value: Value, tile: Array, is_signed: bool, as_hex: bool) -> list[str]:
    flat = tile.ravel()
    if as_hex or isinstance(value.element, PointerType):
        return [f"0x{bits:0{2 * flat.itemsize}x}" for bits in unsigned(flat).tolist()]
    if value.element.is_float:
        return [f"{number:f}" for number in flat.astype(np.float64).tolist()]
    integers = flat if is_signed and flat.dtype.kind == "i" else unsigned(flat)
    return [str(number) for number in integers.tolist()]


@handles("tt.print")
def _print(group: Group, op: Op, *tiles: Array) -> None:
    if group.launch.is_quiet:
        return
    if SHOWN in op.attrs:
        print_as_python(group, op, tiles)
        return
    prefix = op.attrs["prefix"].lstrip(" ")
    for row in range(len(group)):
        program = f"pid {group.program(row)}"
        lines = [] if tiles else [f"{program} {prefix}"]
        for position, (value, tile, is_signed) in enumerate(zip(op.operands, tiles, op.attrs["isSigned"])):
            label = f"{prefix}(operand {position}) " if len(tiles) > 1 else prefix
            texts = _texts(value, spread(tile, value.shape, len(group))[row], is_signed, op.attrs["hex"])
            widths = [len(str(extent - 1)) for extent in value.shape]
            for index, text in zip(np.ndindex(value.shape), texts):
                place = ", ".join(f"{at:{width}}" for at, width in zip(index, widths))
                lines.append(f"{program} idx ({place}) {label}{text}")
        print("\n".join(lines))


@handles("tt.assert")
def _assert(group: Group, op: Op, condition: Array) -> None:
    if not condition.all():
        raise group.fault(op, ": ".join(filter(None, ["assertion failed", op.attrs["message"]])), ~condition)


@handles("llvm.intr.assume")
def _assume(group: Group, op: Op, condition: Array) -> None:
    if not condition.all():
        raise group.fault(op, "the condition of tl.assume is false", ~condition, _FALSE_HINT_REMEDY)


def _breaks(numbers: Array, axis: int, step: int) -> Array:
    """Where an element is not its predecessor along `axis` plus `step`. The first has none."""
    return np.insert(np.diff(numbers, axis=axis) != step, 0, True, axis=axis)


def _without_clamped_runs(group: Group, op: Op, broken: Array, numbers: Array, axis: int, run: int) -> Array:
    """Whole runs of zeros from `tl.where(i < n, i, 0)` get only a warning: they stay inside the array on a GPU too."""
    starts = np.arange(0, numbers.shape[axis], run)
    is_clamped = np.logical_and.reduceat(numbers == 0, starts, axis).take(np.arange(numbers.shape[axis]) // run, axis)
    if (broken & is_clamped).any() and not group.launch.is_quiet:
        problem = f"tl.max_contiguous is false where tl.where gives 0, so a GPU may use indices up to {run - 1} there."
        remedy = "That is harmless if a mask keeps those elements out of every store. Otherwise remove the hint."
        warnings.warn(explain(problem, op.location, remedy), stacklevel=2)
    return broken & ~is_clamped


@handles("tk.hint", affine=True)
def _hint(group: Group, op: Op, source: Tile) -> Tile:
    element, shape = op.result.element, op.result.shape
    is_pointer = isinstance(element, PointerType)
    unit = element.pointee.bytes if isinstance(element, PointerType) else 1
    numbers = spread(dense(source), shape)
    numbers = unsigned(numbers) if element.is_float or numbers.dtype.kind == "b" else numbers

    for fact, function, step, verb in (
        ("contiguity", "tl.max_contiguous", unit, "count up by one"),
        ("constancy", "tl.max_constancy", 0, "be equal"),
    ):
        for axis, (extent, run) in enumerate(zip(shape, op.attrs.get(fact, ()))):
            within_run = (np.arange(extent) % run != 0).reshape(-1, *[1] * (len(shape) - axis - 1))
            broken = _breaks(numbers, axis + 1, step) & within_run
            if fact == "contiguity" and broken.any() and clamping_condition(hinted_value(op)[0]):
                broken = _without_clamped_runs(group, op, broken, numbers, axis + 1, run)
            if broken.any():
                problem = f"{function} is false: each run of {run} elements along axis {axis} should {verb}"
                raise group.fault(op, problem, broken, _FALSE_HINT_REMEDY)

    divisor = max(op.attrs.get("divisibility", (1,)))
    remainders = numbers.astype(np.int64) % divisor
    broken = remainders != 0
    for axis in range(len(shape)):  # the hint covers the first of each run that counts up by one
        broken &= _breaks(numbers, axis + 1, unit)
    if broken.any():
        position = first_true(broken)
        culprit = f"an address is {remainders[position]} bytes past" if is_pointer else f"{numbers[position]} is not"
        raise group.fault(op, f"tl.multiple_of is false: {culprit} a multiple of {divisor}", broken, _FALSE_HINT_REMEDY)
    return source
