"""Has a short loop over scalars, or over tiles of one element a thread, load for several iterations at once.

A store in the loop keeps the assembler from starting the next iteration's loads, so each would wait for memory.
"""

from __future__ import annotations

import math

from tilekit._analysis.alias import Aliases
from tilekit._analysis.slices import backward_slice
from tilekit._context import Context
from tilekit._ir import Effect, Function, effects_of
from tilekit._ir.loops import ForOp, loops_in
from tilekit._passes.schedule.graph import LoopGraph
from tilekit._passes.schedule.plain_loops import loads_worth_prefetching
from tilekit._passes.schedule.registers import threads_of
from tilekit._passes.simplify.unroll import unroll_loop

_ITERATIONS = 4
_MOST_OPS = 64


def batch_loads(function: Function, context: Context) -> None:
    if function.attrs.get("tk.explicit") or not context.allows("pipeline"):
        return
    for loop in [loop for loop in loops_in(function.body) if _is_short_and_plain(loop, context)]:
        if _has_independent_loads(LoopGraph(loop, Aliases(function, context.options))):
            _load_first(unroll_loop(function, loop.op, _ITERATIONS))
            message = f"This loop loads for {_ITERATIONS} iterations at once."
            context.remark("applied", loop.op.location, message, pass_name="pipeline")
            context.applied.add("pipeline")


def _is_short_and_plain(loop: ForOp, context: Context) -> bool:
    ops = loop.body.ops
    if len(ops) > _MOST_OPS or "tt.num_stages" in loop.op.attrs or context.stages_of(loop.op) < 2:
        return False
    if any(math.prod(value.shape) > threads_of(context) for op in ops for value in op.results):
        return False
    accesses = [op for op in ops if effects_of(op) is not Effect.NONE or op.regions or op.definition.is_dot]
    is_plain = {op.name for op in accesses} == {"tt.load", "tt.store"} and Effect.UNKNOWN not in map(effects_of, ops)
    return is_plain and not loads_worth_prefetching(loop, context)


def _has_independent_loads(graph: LoopGraph) -> bool:
    """No store may write what they read, and none needs another's value."""
    loads = [op for op in graph.nodes if op.name == "tt.load"]
    sources = graph.slice(value for load in loads for value in load.operands)
    return not any(load in sources or graph.writer_over(load) for load in loads)


def _load_first(loop: ForOp) -> None:
    needed = backward_slice([op.result for op in loop.body.ops if op.name == "tt.load"], loop.body)
    first = {value.op for value in needed}
    loop.body.ops.sort(key=lambda op: op not in first)
