"""What values are computed from, and what they are used for."""

from __future__ import annotations

from collections.abc import Iterable

from tilekit._ir import BUFFER_VIEWS, Block, Effect, Op, Value, flows
from tilekit._ir.loops import deciders_of
from tilekit._ir.tile_ops import LOOKUP


def backward_slice(values: Iterable[Value], body: Block | None = None) -> dict[Value, None]:
    """The values, and all that they are computed from: inside the loop `body`, or else anywhere."""
    found = dict.fromkeys(values)
    pending = list(found)
    while pending:
        value = pending.pop()
        if body is not None and value.block is not body:
            continue
        sources = value.op.inputs() if body is not None and value.op else sources_of(value)
        pending += [source for source in dict.fromkeys(sources) if source not in found]
        found.update(dict.fromkeys(sources))
    return found


def sources_of(value: Value) -> list[Value]:
    """What one value is made from. Of a loop or a branch, that is what controls it and what it passes to this value."""
    holder = value.op or value.block.parent
    if holder is None:
        return []
    if edges := flows(holder):
        passed = [source for given, taken in edges for source, target in zip(given, taken) if target is value]
        return [*passed, *deciders_of(holder)]
    return list(holder.operands)


def feeds_dot(load: Op) -> bool:
    """Whether the tile, or something computed from it alone or with others, is an operand of a dot in its block."""
    reached = {load.result}
    for op in load.block.ops:
        if op.definition.is_dot:
            if not reached.isdisjoint([op["a"], op["b"]]):
                return True
        elif _only_computes(op) and not reached.isdisjoint(op.operands):
            reached.update(op.results)
    return False


def _only_computes(op: Op) -> bool:
    return not op.regions and (Effect.READ not in op.definition.effects or LOOKUP in op.attrs)


def viewed_buffer(buffer: Value) -> Value:
    """The buffer that this one is a view of, or else itself."""
    while view := buffer.made_by(*BUFFER_VIEWS):
        buffer = view["buffer"]
    return buffer
