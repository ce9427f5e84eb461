"""Reorders long runs of arithmetic, so that each element is finished before the next is begun.

The lowering finishes each tile op before it starts the next, so whole tiles are alive at once. ptxas undoes that in
short code, but not over thousands of instructions, such as those that draw a random number for each element.
"""

from __future__ import annotations

import itertools

from tilekit._codegen.emitter import Line

_LONG = 2048  # lines


def element_by_element(block: list[Line]) -> list[Line]:
    ordered: list[Line] = []
    for is_pure, lines in itertools.groupby(block, lambda line: line.pure):
        run = list(lines)
        ordered += _depth_first(run) if is_pure and len(run) >= _LONG else run
    return ordered


def _depth_first(run: list[Line]) -> list[Line]:
    """Each line whose result only later code uses, straight after those that it needs."""
    waiting = {line.results[0]: line for line in run}
    used = {reg for line in run for reg in line.operands}
    ordered, pending = [], [reg for reg in reversed(waiting) if reg not in used]
    while pending:
        if (line := waiting.get(pending[-1])) is None:
            pending.pop()
        elif missing := [reg for reg in line.operands if reg in waiting]:
            pending += reversed(missing)
        else:
            ordered.append(waiting.pop(pending.pop()))
    return ordered
