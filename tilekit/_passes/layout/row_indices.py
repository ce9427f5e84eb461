"""Whether the lanes that access the same rows should each work out only one row's address and mask.

In a tile with rows of 128 bytes, eight lanes share each row, and every thread has several rows. Each would repeat the
index arithmetic of them all. A kernel with a producer has few warps to hide that, and a convolution's falls behind.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from tilekit._analysis.liveness import role_of
from tilekit._ir import Op, Value
from tilekit._ir.tile_ops import DIVISIONS
from tilekit._layouts import Blocked, Encoding, Linear
from tilekit._layouts.conversion import plan_shuffle

# All in issue slots of one warp.
_SHUFFLE = 2
_DIVISION, _DIVISION_BY_CONSTANT = 12, 3

_FEWEST_ROWS = 4  # of a thread
_FREE = ("tt.expand_dims", "tk.hint")


def layout_for_rows(value: Value, wanted: Encoding, fixed: Container[Value]) -> Encoding | None:
    """One in which each lane computes rows of its own, if that and the shuffles cost less than `wanted` does."""
    if value.op is None or role_of(value.op) is None or not _is_column(value, wanted):
        return None
    layout = wanted.register_layout(value.shape)
    rows, lanes = [basis for basis in layout.register if basis], list(layout.lane)
    repeated = 1 << len(rows)
    while rows and 0 in lanes:
        lanes[lanes.index(0)] = rows.pop(0)
    spread, once = replace(layout, register=tuple(rows), lane=tuple(lanes)), 1 << len(rows)
    if repeated < _FEWEST_ROWS or plan_shuffle(spread, layout) is None:
        return None
    saving = (repeated - once) * sum(map(_cost, _arithmetic_for(value, fixed)))
    shuffles = repeated * (1 if value.element.bits == 32 else 2)  # a mask is also compared with zero
    return Linear.of(spread) if saving > _SHUFFLE * shuffles else None


def _is_column(value: Value, layout: Encoding) -> bool:
    """Along a vector, only the first element's address and mask are ever computed."""
    if len(value.shape) != 2 or 1 not in value.shape:
        return False
    if isinstance(layout, Blocked):
        return value.shape[layout.order[0]] == 1
    return isinstance(layout, Linear) and layout.register_layout(value.shape).lane[0] == 0


def _arithmetic_for(value: Value, fixed: Container[Value]) -> list[Op]:
    """The ops of its block that would run again for each row.

    Only rows that come from a division count. Other arithmetic folds into constant offsets, and gathered rows wait
    for their indices, to which shuffles would only add.
    """
    tiles, ops = [value], []
    for tile in tiles:
        op = tile.op
        if tile in fixed or op is None or op.regions or op.name in ("tt.load", "ttg.local_load"):
            return []
        if op.definition.elementwise or op.name in _FREE:
            ops.append(op)
            tiles += [each for each in op.operands if each.shape and each not in tiles]
    is_divided = any(op.name in DIVISIONS for op in ops)
    return [op for op in ops if op.block is value.block and is_divided]


def _cost(op: Op) -> int:
    if op.name in DIVISIONS:
        return _DIVISION if op["rhs"].constant is None else _DIVISION_BY_CONSTANT
    is_part_of_comparison = op.name == "arith.andi" and op.result.element.bits == 1
    if op.name in _FREE or is_part_of_comparison:
        return 0
    return 2 if op.results[0].element.bits == 64 else 1
