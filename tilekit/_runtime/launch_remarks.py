"""Remarks on what a launch decides: why a fallback ran in a kernel's place, and what a kernel not yet run assumes.

They are made when they are asked for, from the grid and the values of the latest call.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tilekit._analysis import InfoMap, Precondition, axis_info_at_launch
from tilekit._analysis.launch import unproved_assertions
from tilekit._context import Remark
from tilekit._errors import Location
from tilekit._ir import Function, Op, Value
from tilekit._runtime.grid import Grid
from tilekit._runtime.launch_record import Numbers
from tilekit._runtime.tma_rules import tensor_map_errors
from tilekit._runtime.variants import Cause, Variant

SMALLEST_GRID = (1, 1, 1)
_REMAINDERS = ("arith.remsi", "arith.remui")
_DIVISIONS = ("arith.divui", "arith.remui")
_PASSES_THAT_NEED_TMA = ("expand-descriptors", "producer", "stage-stores")
_WITHOUT_TMA = "a fallback without TMA"


def _cost(location: Location, message: str, remedy: str) -> Remark:
    return Remark(location, "launch", "cost", message, remedy)


def _assertions(precondition: Precondition) -> list[Op]:
    return [op for function in precondition.functions for op in function.body.walk() if op.name == "tt.assert"]


def _unproved(precondition: Precondition, grid: Grid, numbers: Numbers) -> list[Location]:
    """Where the parts of the precondition stand that this launch cannot prove."""
    unproved = (op for function in precondition.functions for op in unproved_assertions(function, grid, dict(numbers)))
    return list(dict.fromkeys(op.location for op in unproved))


def _ops_at(places: Sequence[Location], names: Sequence[str], function: Function) -> list[Op]:
    found = {op.location: op for op in function.body.walk() if op.name in names and op.location in places}
    return list(found.values())


def _dropped_wraps(variant: Variant) -> list[Op]:
    """The `%` operations that the TMA copies leave out, on condition that they change nothing."""
    precondition = variant.compilation.tma_precondition()
    places = [op.location for op in _assertions(precondition)] if precondition else []
    return _ops_at(places, _REMAINDERS, variant.compilation.function())


def _quoted(operand: Value, info: InfoMap, unnamed: str) -> str:
    """Such as "M is 112", or "the index may be from 0 to 127"."""
    source = operand
    while spread := source.made_by("tt.splat", "tt.broadcast", "tt.expand_dims"):
        source = spread.operands[0]
    known = info[operand]
    amount = f"may be from {known.low} to {known.high}" if known.value is None else f"is {known.value}"
    return f"{source.name or unnamed} {amount}"


def _operands(op: Op, info: InfoMap) -> str:
    return f"{_quoted(op['lhs'], info, 'the index')}, and {_quoted(op['rhs'], info, 'the divisor')}"


def _wrap_remedy(wrap: Op) -> str:
    tile = math.prod(wrap.result.shape)
    return f"Replace the `%` with a mask on the load, or keep the divisor a multiple of the tile's {tile} elements."


def ragged_wraps(variant: Variant, numbers: Numbers) -> list[Remark]:
    """With no grid to go by: the `%` operations that wrap round on any grid that covers their divisor."""
    wraps = _dropped_wraps(variant)
    info = axis_info_at_launch(variant.compilation.function(), SMALLEST_GRID, dict(numbers)) if wraps else {}
    remarks = []
    for wrap in wraps:
        divisor, tile = info[wrap["rhs"]].value, math.prod(wrap.result.shape)
        if divisor is not None and divisor % tile:
            cause = f"{_quoted(wrap['rhs'], info, 'the divisor')}, which is no multiple of {tile}"
            message = f"This is {_WITHOUT_TMA}: {cause}, so this `%` wraps round in the last tile, and TMA cannot."
            remarks.append(_cost(wrap.location, message, _wrap_remedy(wrap)))
    return remarks


def _why_not_tma(replaced: Variant, grid: Grid | None, numbers: Numbers) -> Iterator[Remark]:
    if grid is None and (ragged := ragged_wraps(replaced, numbers)):
        yield from ragged
        return
    grid, function = grid or SMALLEST_GRID, replaced.compilation.function()
    lead = f"These arguments get {_WITHOUT_TMA}"
    precondition = replaced.compilation.tma_precondition()
    if precondition and (places := _unproved(precondition, grid, numbers)):
        info = axis_info_at_launch(function, grid, dict(numbers), by_program=True)
        wraps = _ops_at(places, _REMAINDERS, function)
        for wrap in wraps:
            message = f"{lead}: this `%` may wrap round, and TMA cannot. On the grid {grid}, {_operands(wrap, info)}."
            yield _cost(wrap.location, message, _wrap_remedy(wrap))
        if not wraps:
            arguments = function.body.arguments
            given = "".join(f", {arguments[at].name}={numbers[at]}" for at in precondition.positions)
            message = f"{lead}: an index of this access may be negative or pass 2**31, with grid={grid}{given}."
            yield _cost(places[0], message, "Keep its row and column indices from 0 to 2**31 - 1, in masked lanes too.")
        return
    for error in tensor_map_errors(replaced.compilation.program(), numbers)[:1]:
        remedy = error.remedy or "TMA needs positive extents, and strides from 0 to 2**40 bytes."
        yield _cost(error.location or function.location, f"{lead}: {error.message}", remedy)
    for location, row_bytes in replaced.descriptor_rules().overruns(numbers)[:1]:
        message = f"{lead}: TMA stores 16 bytes at a time, and this store's rows have {row_bytes} bytes."
        yield _cost(location, message, "Make the descriptor's last extent a multiple of 16 bytes.")


def _why_no_buffers(replaced: Variant, grid: Grid | None, numbers: Numbers) -> Iterator[Remark]:
    precondition = replaced.compilation.tma_precondition()
    assert precondition is not None
    for place in _unproved(precondition, grid or SMALLEST_GRID, numbers)[:1]:
        message = (
            "These arguments get a fallback without buffer instructions: this offset may be negative or pass 2 GiB."
        )
        yield _cost(place, message, "Add the large part of the offset to the pointer first, as a scalar.")


def _why_signed(replaced: Variant, grid: Grid | None, numbers: Numbers) -> Iterator[Remark]:
    grid, function = grid or SMALLEST_GRID, replaced.compilation.function()
    precondition = replaced.compilation.sign_precondition()
    assert precondition is not None
    info = axis_info_at_launch(function, grid, dict(numbers), by_program=True)
    # Only the first, since the ranges after it were found as if it were unsigned.
    for op in _ops_at(_unproved(precondition, grid, numbers), _DIVISIONS, function)[:1]:
        sign = "%" if op.name in _REMAINDERS else "//"
        message = (
            "These arguments get a fallback with signed division, whose pointer loads do not use TMA: an operand of "
            f"this `{sign}` may be negative. On the grid {grid}, {_operands(op, info)}."
        )
        yield _cost(op.location, message, "Keep both operands from 0 to 2**31 - 1, in masked lanes too.")


def _why_in_order(replaced: Variant, overlapping: tuple[int, int], numbers: Numbers) -> Iterator[Remark]:
    function = replaced.compilation.function()
    arguments = function.body.arguments
    # A repeated launch on a GPU, of arrays with equal addresses, does not renew `overlapping`.
    traffic = replaced.compilation.traffic()
    pairs = itertools.product(sorted(traffic.written), sorted({*traffic.read, *traffic.written}))
    written, other = next(((a, b) for a, b in pairs if a != b and numbers[a] == numbers[b]), overlapping)
    message = (
        "These arguments get a fallback that keeps its accesses in order and does not prefetch past a store: "
        f"{arguments[written].name} is written, and shares memory with {arguments[other].name}."
    )
    yield _cost(function.location, message, "Pass arrays that do not overlap, unless the kernel works in place.")


def fallback_remarks(variant: Variant) -> list[Remark]:
    """Why its latest call got this variant in place of the one that was asked for; nothing if it is that one."""
    grid, numbers = variant.latest.grid, variant.latest.numbers
    remarks: list[Remark] = []
    while replaced := variant.replaces:
        remarks[:0] = _why_replaced(replaced, variant, grid, numbers)
        variant = replaced
    return remarks


def _why_replaced(replaced: Variant, fallback: Variant, grid: Grid | None, numbers: Numbers) -> Iterable[Remark]:
    if fallback.cause is Cause.TMA_UNPROVED:
        why = _why_no_buffers if replaced.compilation.context.target.buffer_accesses else _why_not_tma
        return why(replaced, grid, numbers)
    if fallback.cause is Cause.SIGN_UNPROVED:
        return _why_signed(replaced, grid, numbers)
    if fallback.cause is Cause.ARRAYS_OVERLAP:
        return _why_in_order(replaced, fallback.overlapping, numbers)
    if fallback.cause is Cause.SELF_TEST_FAILED:
        message = "This GPU's matrix instructions failed their self-test, so this fallback does without them."
        return [_cost(replaced.compilation.function().location, message, "Please report the warning that said so.")]
    message = "This launch was checked, so it ran a fallback with bounds tests and no automatic schedule."
    remedy = "Launch outside tk.check_launches(), or without --check, to see the fast kernel."
    return [_cost(replaced.compilation.function().location, message, remedy)]


def _as_conditional(variant: Variant, remarks: Sequence[Remark]) -> list[Remark]:
    """The remarks of a kernel that has no grid yet, where those that a launch may overturn say so."""
    if not variant.compilation.tma_precondition() or variant.compilation.context.target.buffer_accesses:
        return list(remarks)
    condition = "no index is negative"
    if lines := sorted({wrap.location.line for wrap in _dropped_wraps(variant)}):
        condition += f" and no `%` wraps round (line {', '.join(map(str, lines))})"

    def qualified(remark: Remark) -> Remark:
        if remark.kind != "applied" or remark.pass_name not in _PASSES_THAT_NEED_TMA:
            return remark
        return replace(remark, message=f"{remark.message} That holds if the launch proves that {condition}.")

    return [qualified(remark) for remark in remarks]


def all_remarks(variant: Variant) -> list[Remark]:
    """Why a fallback was chosen, if this is one, and then what the passes said. They quote the latest call."""
    of_passes = variant.compilation.remarks(variant.latest.numbers)
    if variant.latest.grid is None:
        of_passes = _as_conditional(variant, of_passes)
    return [*fallback_remarks(variant), *of_passes]
