"""The tiles that a kernel loads outside its loops, to combine with their dots' results, as it does a residual."""

from __future__ import annotations

from tilekit._analysis.occupancy import SPARE_BYTES
from tilekit._analysis.slices import backward_slice
from tilekit._backends.registry import backend_of
from tilekit._context import Context
from tilekit._ir import Function, Op
from tilekit._ir.loops import ForOp, loop_around
from tilekit._ir.tile_ops import LOADS
from tilekit._ir.types import is_matrix, size_in_bytes

FEWEST_TO_OVERLAP = 3  # buffers. With two and a dot in flight, a load starts only when the one before has arrived


def residual_loads(function: Function, last_loop: ForOp) -> list[Op]:
    """Those that the loop's accumulators start from, and those that follow the loop."""
    ops = list(function.body.walk())
    dots = [op for op in ops if op.definition.is_dot]
    initial = [variable.initial for variable in last_loop.carried if variable.yielded.op in dots]
    earlier = [value.op for value in backward_slice(initial, last_loop.op.block) if value.op]
    nearby = {*earlier, *ops[ops.index(last_loop.body.terminator) :]}
    loads = [op for op in ops if op in nearby and op.name in LOADS and is_matrix(op.result.type)]
    operands = backward_slice(dot[side] for dot in dots for side in "ab") if loads else {}
    return [op for op in loads if op.result not in operands]


def residuals_to_buffer(
    function: Function, last_loop: ForOp, stage_bytes: int, resident_bytes: int, context: Context
) -> list[Op]:
    """Those that a producer should fetch: all, if they fit beside the loop's buffers, or else none.

    To wait for DRAM between two tiles costs more than the loop's fourth buffer gains, but less than its third.
    """
    loads = [op for op in residual_loads(function, last_loop) if loop_around(op) is loop_around(last_loop.op)]
    needed = FEWEST_TO_OVERLAP * stage_bytes + resident_bytes + sum(size_in_bytes(op.result.type) for op in loads)
    needed += backend_of(context.target).staging_bytes(function, context) + SPARE_BYTES
    return loads if needed <= context.target.shared_bytes else []
