"""Orders a loop whose iterations are paired, so that each dot runs while the threads scale the other's result.

ptxas lets no dot stay in flight into a pass that reads its result. So everything but the first dot is delayed by a
stage. A pass starts the second dot, scales the first's result, starts the next pair's first dot, and scales the
second's result. The dots alternate if:

1. both dots read only tiles that a producer fetched; and
2. no carried variable is only handed on to another, which would need its value in both stages.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from tilekit._ir import Op, Value
from tilekit._passes.schedule.data import Load, Step, run_steps
from tilekit._passes.schedule.graph import LoopGraph
from tilekit._passes.schedule.overlap import reads_only_slots


def can_alternate(graph: LoopGraph, produced: Sequence[Load]) -> bool:
    loop = graph.loop
    hands_on = any(each.yielded in loop.arguments and each.yielded is not each.argument for each in loop.carried)
    return len(graph.async_dots) == 2 and reads_only_slots(graph, produced) and not hands_on


def alternate_dots(graph: LoopGraph, produced: Sequence[Load]) -> list[Step]:
    first, second = graph.async_dots
    fetched = {load.op for load in produced}
    first_dot, second_dot = _with_operands(first, graph, fetched), _with_operands(second, graph, fetched)

    scales = [load.op.result for load in produced if load.is_side]
    users = [op for op in graph.nodes if any(scale in op.operands for scale in scales)]
    late = _dependents_in_any_pass([first.result, second.result, *_results(users)], graph)
    # A scale travels with its own dot's operands. It is read in that dot's stage, so that their slot is not held.
    reads = [op for op in users if op not in late]
    before_second = graph.nodes[: graph.nodes.index(second)]
    for_first = set(graph.dependents(first.result)).intersection(before_second)
    first_reads = [op for op in reads if not for_first.isdisjoint(graph.dependents(*op.results))]
    second_reads = [op for op in reads if op not in first_reads]

    second_scaling = graph.dependents(second.result, *_results(second_reads))
    first_scaling = [op for op in late if op not in second_scaling]
    placed = {*first_dot, *second_dot, *reads, *late}
    return [
        *run_steps([op for op in graph.nodes if op not in placed], stage=0),
        *run_steps([*second_dot, *first_scaling, *second_reads], stage=1),
        *run_steps(first_dot, stage=0),
        *run_steps(second_scaling, stage=1),
        *run_steps(first_reads, stage=0),
    ]


def _results(ops: Iterable[Op]) -> list[Value]:
    return [result for op in ops for result in op.results]


def _with_operands(dot: Op, graph: LoopGraph, fetched: Collection[Op]) -> list[Op]:
    """The dot, after the ops that make its operands of the tiles that were fetched."""
    ops = [dot]
    for op in ops:
        ops += [source for source in graph.sources(op) if source not in fetched]
    return [op for op in graph.nodes if op in ops]


def _dependents_in_any_pass(values: Sequence[Value], graph: LoopGraph) -> list[Op]:
    """Also through carried variables."""
    found = graph.dependents(*values)
    reached = {*values, *_results(found)}
    carried = [each.argument for each in graph.loop.carried if each.yielded in reached and each.argument not in reached]
    return _dependents_in_any_pass([*values, *carried], graph) if carried else found
