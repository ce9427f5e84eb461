"""Finds a matmul whose weights a table chooses, as in a mixture of experts, and how its grid is laid out.

The programs of such a kernel form a matrix. Those of a *row* read one entry of the table, and each reads another part,
or *column*, of the weights that it names. A wrong guess at the layout costs speed, but never changes a result.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tilekit._analysis.slices import backward_slice
from tilekit._ir import Op, Value
from tilekit._ir.loops import deciders_of
from tilekit._ir.tile_ops import DIVISIONS, is_integer
from tilekit._ir.types import I32
from tilekit._passes.schedule.data import Load, LoopSchedule, Routing
from tilekit._passes.schedule.program_lengths import can_foresee

_QUOTIENTS = ("arith.divsi", "arith.divui")
_LEAST_EXTENT = 64  # of a dot's result. Smaller tiles are for decoding, where few rows share an expert


def find_routing(loops: Sequence[LoopSchedule]) -> Routing | None:
    """For one loop, which all the programs of a row run or skip, and which is equally long wherever it runs."""
    if len(loops) != 1:
        return None
    (loop,) = loops
    controls = [loop.loop.op, *loop.loop.op.ancestors()]
    dots = [op for op in loop.loop.body.walk() if op.definition.is_dot]
    if any(min(dot["c"].shape) < _LEAST_EXTENT for dot in dots):
        return None
    deciding = backward_slice(value for op in controls for value in deciders_of(op))
    bounds = [value for op in controls if op.name != "scf.if" for value in deciders_of(op)]
    if not can_foresee(deciding) or any(map(_varies, bounds)):
        return None
    routings = (_routing_of(load, loop.loop.op, deciding) for load in loop.produced if not load.is_side)
    return next(filter(None, routings), None)


def _routing_of(weights: Load, loop: Op, deciding: Collection[Value]) -> Routing | None:
    address = backward_slice(weights.op.operands)
    scalars = [value for value in address if not value.shape and is_integer(value)]
    for entry in (value for value in scalars if value.made_by("tt.load") and _varies(value)):
        row = backward_slice([entry])
        columns = [value for value in scalars if value not in row and _takes_grid_apart(value)]
        if columns and can_foresee(row) and not any(value in deciding for value in columns):
            return _with_layout(Routing(entry, loop), [value.op for value in row if value.op], columns)
    return None


def _varies(value: Value) -> bool:
    return any(source.made_by("tt.get_program_id") for source in backward_slice([value]))


def _takes_grid_apart(value: Value) -> bool:
    return bool(value.made_by("tt.get_program_id", *DIVISIONS)) and _varies(value)


def _with_layout(routing: Routing, row: Sequence[Op], columns: Sequence[Value]) -> Routing | None:
    """Columns have an axis of the grid to themselves, or share the first with the rows."""
    divisions = [op for op in row if op.name in DIVISIONS and _varies(op.result)]
    if not divisions:
        axes = [op.attrs["axis"] for value in columns if (op := value.made_by("tt.get_program_id"))]
        return routing._replace(column_axis=min(axes)) if axes else None
    quotients = [op for op in divisions if op.name in _QUOTIENTS]
    splitting, *others = quotients or divisions
    divisor, program = splitting["rhs"], splitting["lhs"].made_by("tt.get_program_id")
    if others or not program or program.attrs["axis"] != 0 or not _is_known_at_start(divisor):
        return None
    if not quotients:  # pid % rows
        return routing._replace(band_rows=divisor)
    # Triton's grouped order: pid // band_programs * band_rows, plus a remainder. With no remainder, a band is one row.
    products = [op for op in row if op.name == "arith.muli" and splitting.result in op.operands and len(divisions) > 1]
    factors = [value for op in products for value in op.operands if value is not divisor and _is_known_at_start(value)]
    return routing._replace(band_programs=divisor, band_rows=next(iter(factors), None))


def _is_known_at_start(value: Value) -> bool:
    """Every program computes it, and alike."""
    ops = [source.op for source in backward_slice([value]) if source.op]
    return value.type is I32 and not _varies(value) and not any(op.regions or op.block.parent for op in ops)
