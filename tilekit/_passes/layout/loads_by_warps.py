"""Has each warp load its own part of a tile that meets a dot's result, as a gathered residual does.

The tile then changes layout with no block barrier, and through a little shared memory. That matters beside a producer,
whose buffers the conversion cannot borrow.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tilekit._analysis.derived_layouts import coalesced_within_warps
from tilekit._analysis.liveness import role_of
from tilekit._ir import Function, Op, Value, users
from tilekit._ir.types import is_matrix
from tilekit._layouts import Blocked, Encoding, NvidiaMma
from tilekit._passes.layout.early_conversions import widens


def loads_by_warps(function: Function, operands: Mapping[Op, Sequence[Encoding | None]]) -> dict[Op, Encoding]:
    """New layouts for such loads. `operands` has the layouts in which ops take theirs."""
    loads = [op for op in operands if op.name == "tt.load" and role_of(op) and is_matrix(op.result.type)]
    used_by, layouts = users(function.body) if loads else {}, {}

    def wanted(value: Value) -> Iterator[Encoding | None]:
        for user in used_by[value]:
            if widens(user):
                yield from wanted(user.result)
            else:
                yield operands[user][user.operands.index(value)] if user in operands else None

    for load in loads:
        tile, coalesced, is_settled = load.result, load.attrs.get("layout"), {"pin", "tk.vector"} & load.attrs.keys()
        match list(set(wanted(tile))):
            case [NvidiaMma() as of_dot] if isinstance(coalesced, Blocked) and not is_settled:
                if layout := coalesced_within_warps(of_dot.register_layout(tile.shape), coalesced, tile.element.bytes):
                    layouts[load] = layout
    return layouts
