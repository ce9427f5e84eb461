"""Finds the loops that gain from prefetching although they have no dot, and the user has not asked for it."""

from __future__ import annotations

from tilekit._context import Context
from tilekit._ir import Op, Value
from tilekit._ir.loops import LOOPS, ForOp
from tilekit._ir.types import size_in_bytes
from tilekit._passes.schedule.registers import threads_of

BATCHED = "tk.batched"  # marks the loops that batch-loads has made, which need no prefetch
_VECTOR_BYTES = 16
_FEWEST_STAGES, _MOST_STAGES = 3, 8  # of a recurrence
_RING_BYTES_PER_THREAD = 64  # so little that shared memory does not limit the blocks on a multiprocessor


def loads_worth_prefetching(loop: ForOp, context: Context) -> list[Op]:
    if BATCHED in loop.op.attrs or any(op.name in LOOPS or op.definition.is_dot for op in loop.body.walk()):
        return []
    return _row_loads(loop, context) or (_tile_loads(loop) if recurrence_stages(loop, context) else [])


def has_few_iterations(loop: ForOp, few: int) -> bool:
    """As its text shows: `range(n)` or `range(min(n, x))`, for a constant n."""
    least = loop.upper.made_by("arith.minsi")
    ends = [bound.constant for bound in (least.operands if least else [loop.upper]) if bound.constant is not None]
    first, step = loop.lower.constant, loop.step.constant
    return bool(ends) and first is not None and step is not None and min(ends) - first <= few * step


def _tile_loads(loop: ForOp) -> list[Op]:
    return [op for op in loop.body.ops if op.name == "tt.load" and op.result.shape]


def _is_large(tile: Value, context: Context) -> bool:
    return size_in_bytes(tile.type) >= _VECTOR_BYTES * threads_of(context)


def _row_loads(loop: ForOp, context: Context) -> list[Op]:
    """The large loads of a loop that reads a row, reduces it and writes one, as a normalization's backward pass does.

    Such kernels often run one program on a multiprocessor, which leaves memory idle during each reduction.
    """
    ops = list(loop.body.walk())
    writes_row = any(op.name == "tt.store" and _is_large(op["value"], context) for op in ops)
    if not writes_row or not any(op.name == "tt.reduce" for op in ops):
        return []
    loads = [op for op in _tile_loads(loop) if _is_large(op.result, context)]
    ring_bytes = context.stages_of(loop.op) * sum(size_in_bytes(op.result.type) for op in loads)
    return loads if ring_bytes <= context.target.shared_bytes // 2 else []


def recurrence_stages(loop: ForOp, context: Context) -> int:
    """For a loop that updates a state from small loads and stores each step, as a linear RNN does. Otherwise 0.

    The store keeps the assembler from starting the next step's loads, so every step would wait for memory. A step is
    far shorter than that wait, so it takes more stages than a dot does.
    """
    ops, loads = list(loop.body.walk()), _tile_loads(loop)
    has_state = any(state.shape and state.element.is_float for state in loop.arguments)
    if not has_state or not loads or not any(op.name == "tt.store" for op in ops):
        return 0
    if "tt.num_stages" in loop.op.attrs or context.stages_of(loop.op) < 2 or any(op.definition.is_dot for op in ops):
        return 0
    if has_few_iterations(loop, _MOST_STAGES):  # filling the buffers would take as many instructions as the loop
        return 0
    # A load in a branch cannot be prefetched, and one wait in each step costs as much as several.
    has_load_in_branch = any(op.name == "tt.load" and op.block is not loop.body for op in ops)
    if has_load_in_branch or any(_is_large(load.result, context) for load in loads):
        return 0
    fitting = _RING_BYTES_PER_THREAD * threads_of(context) // sum(size_in_bytes(op.result.type) for op in loads)
    stages = min(fitting, context.stage_limits.get(loop.op.location, _MOST_STAGES))
    return stages if stages >= _FEWEST_STAGES else 0
