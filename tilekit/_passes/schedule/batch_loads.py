"""Has a short loop of small loads start those of several iterations at once.

The assembler starts no load before its iteration, so each iteration would wait for memory. Two kinds of loop gain:

- One that loads and stores only scalars, or tiles of one element a thread.
- On NVIDIA's GPUs, one in which a small block walks along a row, as softmax does over a vocabulary. Larger blocks
  mostly keep memory busy already, and the registers for a batch would leave room for fewer of them.

A loop over a window, such as a filter's 5 or 25 taps, would have iterations left over. It is unrolled whole instead.
"""

from __future__ import annotations

import math

from tilekit._analysis.alias import Aliases
from tilekit._analysis.registers import bytes_each
from tilekit._analysis.slices import backward_slice
from tilekit._context import Context
from tilekit._ir import Builder, Effect, Function, Op, effects_of
from tilekit._ir.loops import ForOp, loops_in
from tilekit._ir.tile_ops import is_volatile
from tilekit._passes.schedule.graph import LoopGraph
from tilekit._passes.schedule.plain_loops import BATCHED, has_few_iterations, loads_worth_prefetching
from tilekit._passes.schedule.registers import threads_of
from tilekit._passes.simplify.fold import fold
from tilekit._passes.simplify.unroll import unroll_loop

_MOST_ITERATIONS = 4
_MOST_WHOLE = 32  # iterations, of a loop that is unrolled whole
_MOST_OPS = 64
_MOST_WARPS = 4
_BATCH_REGISTERS, _WORD = 16, 4


def batch_loads(function: Function, context: Context) -> None:
    if function.attrs.get("tk.explicit") or not context.allows("pipeline"):
        return
    has_whole_loops = False
    for loop in [loop for loop in loops_in(function.body) if _is_short_and_plain(loop, context)]:
        is_tiny = _is_of_scalars(loop, context)
        iterations = _MOST_ITERATIONS if is_tiny else _batch_along_row(loop, context)
        if iterations < 2 or not _has_independent_loads(LoopGraph(loop, Aliases(function, context.options))):
            continue
        loop.op.attrs[BATCHED] = True
        context.applied.add("pipeline")
        if not is_tiny and (trips := loop.constant_trips) and trips % iterations and trips <= _MOST_WHOLE:
            unroll_loop(function, loop.op, trips)
            has_whole_loops = True
            message = f"This loop's {trips} iterations are unrolled, so that their loads start together."
            context.remark("applied", loop.op.location, message, pass_name="pipeline")
            continue
        last_load = _load_first(unroll_loop(function, loop.op, iterations))
        if not is_tiny:  # the assembler would put each load back beside its uses, to save registers
            Builder.after(last_load).op("tk.schedule_fence")
        message = f"This loop loads for {iterations} iterations at once."
        context.remark("applied", loop.op.location, message, pass_name="pipeline")
    if has_whole_loops:
        fold(function)


def _is_short_and_plain(loop: ForOp, context: Context) -> bool:
    ops = loop.body.ops
    if len(ops) > _MOST_OPS or "tt.num_stages" in loop.op.attrs or context.stages_of(loop.op) < 2:
        return False
    if any(is_volatile(op) or effects_of(op) is Effect.UNKNOWN for op in ops):
        return False
    kinds = _kinds_of_work(loop)
    return (
        "tt.load" in kinds
        and kinds <= {"tt.load", "tt.store", "tt.reduce"}
        and not loads_worth_prefetching(loop, context)
    )


def _kinds_of_work(loop: ForOp) -> set[str]:
    """The names of its ops, other than plain arithmetic."""
    return {op.name for op in loop.body.ops if effects_of(op) is not Effect.NONE or op.regions or op.definition.is_dot}


def _is_of_scalars(loop: ForOp, context: Context) -> bool:
    is_small = all(math.prod(value.shape) <= threads_of(context) for op in loop.body.ops for value in op.results)
    return is_small and _kinds_of_work(loop) == {"tt.load", "tt.store"}


def _batch_along_row(loop: ForOp, context: Context) -> int:
    """As many iterations as a few registers hold the loads of."""
    if context.target.vendor != "nvidia" or context.options.num_warps > _MOST_WARPS:
        return 0
    if has_few_iterations(loop, _MOST_ITERATIONS):
        return 0
    tiles = [op.result for op in loop.body.ops if op.name == "tt.load"]
    registers = sum(math.ceil(bytes_each(tile, threads_of(context)) / _WORD) if tile.shape else 1 for tile in tiles)
    return min(_BATCH_REGISTERS // registers, _MOST_ITERATIONS)


def _has_independent_loads(graph: LoopGraph) -> bool:
    """No store may write what they read, and none needs another's value."""
    loads = [op for op in graph.nodes if op.name == "tt.load"]
    sources = graph.slice(value for load in loads for value in load.operands)
    return not any(load in sources or graph.writer_over(load) for load in loads)


def _load_first(loop: ForOp) -> Op:
    """Gives the last of the loads."""
    loads = [op for op in loop.body.ops if op.name == "tt.load"]
    first = {value.op for value in backward_slice([load.result for load in loads], loop.body)}
    loop.body.ops.sort(key=lambda op: op not in first)
    return loads[-1]
