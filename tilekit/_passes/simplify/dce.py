"""Removes whatever cannot influence the kernel's effects."""

from __future__ import annotations

from collections import defaultdict

from tilekit._context import Context
from tilekit._ir import Block, Effect, Function, Op, Value, effects_of, flows
from tilekit._ir.buffers import ALLOCATIONS
from tilekit._ir.carried import CONTROL_FLOW, drop_carried
from tilekit._ir.loops import deciders_of

REPEATED = "tk.repeated"  # marks another role's copy of a while loop, which need not run for its own sake
_MATTER_ONLY_IF_USED = (*ALLOCATIONS, "ttg.local_load", "ttg.local_gather", "ttng.tmem_load", "scf.for", "scf.if")


def dce(function: Function, context: Context | None = None) -> None:
    """Liveness spreads from the effects, so values that only feed themselves round a loop go too."""
    sources: defaultdict[Value, list[Value]] = defaultdict(list)
    pending: list[Op | Value] = []
    for op in function.body.walk():
        if op.name in CONTROL_FLOW:
            for passed, targets in flows(op):
                for source, target in zip(passed, targets):
                    sources[target].append(source)
        if _is_needed(op):
            pending.append(op)
    live: set[Op | Value] = set()
    while pending:
        item = pending.pop()
        if item in live:
            continue
        live.add(item)
        if isinstance(item, Value):
            pending += sources.get(item, ())
        else:
            pending += _needs(item)
        holder = item.op if isinstance(item, Value) else item.block.parent
        if holder is not None:
            pending.append(holder)
    _sweep(function.body, live)


def _is_needed(op: Op) -> bool:
    if op.name == "ttg.local_dealloc":
        return not op["buffer"].made_by(*ALLOCATIONS)
    if op.name == "scf.while":  # it may be waiting for another program
        return REPEATED not in op.attrs
    has_effects = op.name not in _MATTER_ONLY_IF_USED and effects_of(op) not in (Effect.NONE, Effect.READ)
    return has_effects or op.name == "tt.return"


def _needs(op: Op) -> list[Value]:
    """The values that a live op uses whichever of its results are live."""
    if op.name in CONTROL_FLOW:
        return deciders_of(op)
    return [*op.operands, *(value for region in op.regions if region.ops for value in region.terminator.operands)]


def _sweep(block: Block, live: set[Op | Value]) -> None:
    block.ops = [
        op
        for op in block.ops
        if op in live or op.definition.terminator or (op.name == "ttg.local_dealloc" and op["buffer"] in live)
    ]
    for op in block.ops:
        if op.name in CONTROL_FLOW:
            drop_carried(op, {value for _, targets in flows(op) for value in targets} - live)
        for region in op.regions:
            _sweep(region, live)
