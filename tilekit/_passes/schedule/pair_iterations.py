"""Unrolls by two a loop that scales each dot's result, so that one dot runs while the other's result is scaled.

Block-scaled fp8 and int8 matmuls have such loops. Left alone, a warp group would wait for each dot, and the tensor
cores for each scaling. A loop is unrolled if:

1. it has one dot, which is asynchronous, starts from zero and reads two tiles that come straight from memory;
2. it writes nothing, and has no loops or branches; and
3. there are registers for two results beside the rest, and shared memory for enough pairs to hide the latency
   of loads.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilekit._analysis.slices import viewed_buffer
from tilekit._backends.registry import backend_of
from tilekit._context import UNROLLED, Context
from tilekit._ir import Effect, Function, Op
from tilekit._ir.loops import ForOp, loops_in
from tilekit._ir.tensor_memory_ops import TMEM_DOT
from tilekit._ir.tile_ops import LOADS
from tilekit._ir.types import size_in_bytes
from tilekit._passes.schedule.graph import is_async_dot
from tilekit._passes.schedule.iteration import Iteration
from tilekit._passes.schedule.registers import LEAST_FOR_PRODUCER, is_float_tile, tile_registers
from tilekit._passes.simplify.unroll import unroll_loop

_BESIDE_RESULTS = 40  # registers for scales, addresses and counters


def pair_iterations(function: Function, context: Context) -> None:
    group = backend_of(context.target).role_warps(context.target)
    # With one warp group, a second block on the multiprocessor does the same for nothing.
    if not group or context.options.num_warps <= group or function.attrs.keys() & {"tk.explicit", "tk.scheduled"}:
        return
    for loop in list(loops_in(function.body)):
        if all(map(context.allows, ("pipeline", "producer", "overlap"))) and _gains(loop, context):
            message = "Iterations run in pairs, so that one's dot overlaps the work on the other's result."
            context.remark("applied", loop.op.location, message, pass_name="overlap")
            context.applied.add("overlap")
            loop.op.attrs[UNROLLED] = 2
            unroll_loop(function, loop.op, 2)


def _gains(loop: ForOp, context: Context) -> bool:
    ops = loop.body.ops
    dots = [op for op in ops if op.definition.is_dot]
    if len(dots) != 1 or any(op.regions or Effect.WRITE in op.definition.effects for op in ops):
        return False
    (dot,) = dots
    if dot.name == TMEM_DOT:  # an MMA warp runs ahead with no unrolling
        return False
    if not is_async_dot(dot) or dot["c"].constant != 0 or context.stages_of(loop.op) < 2 or not _reads_loads(dot):
        return False
    carried = sum(tile_registers(value, context) for value in loop.arguments if value.shape)
    needed = carried + 2 * tile_registers(dot.result, context) + _for_column_scales(ops) + _BESIDE_RESULTS
    loaded_bytes = sum(size_in_bytes(op.result.type) for op in ops if op.name in LOADS and op.result.shape)
    # A pair holds one stage more than a single iteration would.
    pairs = -(-(Iteration(loop, context).stages_to_hide_latency() + 1) // 2)
    return (
        needed <= backend_of(context.target).consumer_registers(context, LEAST_FOR_PRODUCER)
        and 2 * pairs * loaded_bytes < context.target.shared_bytes
    )


def _for_column_scales(ops: Sequence[Op]) -> int:
    """A thread holds a quarter of a vector that lies along the columns, unless it only repeats a few elements."""
    vectors = [op["src"] for op in ops if op.name == "tt.expand_dims" and op.attrs["axis"] == 0]
    scales = [vector for vector in vectors if is_float_tile(vector) and not vector.made_by("tt.reshape")]
    return sum(scale.true_shape[0] // 4 for scale in scales)


def _reads_loads(dot: Op) -> bool:
    buffers = [viewed_buffer(dot[name]).made_by("ttg.local_alloc") for name in "ab"]
    return all(op and op.block is dot.block and op["src"].made_by("tt.descriptor_load") for op in buffers)
