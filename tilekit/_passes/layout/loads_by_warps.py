"""Has each warp load its own part of a tile that meets a dot's result, as a gathered residual does.

The tile then changes layout with no block barrier, and through a little shared memory. That matters beside a producer,
whose buffers the conversion cannot borrow.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tilekit._analysis.derived_layouts import coalesced_within_warps
from tilekit._analysis.liveness import role_of
from tilekit._ir import Function, Op, Value, flows, users
from tilekit._ir.types import is_matrix
from tilekit._layouts import Blocked, Encoding, NvidiaMma


def _targets(user: Op, value: Value) -> list[Value]:
    holder = user.block.parent if user.definition.terminator else user
    edges = flows(holder) if holder else []
    return [target for sources, targets in edges for source, target in zip(sources, targets) if source is value]


def loads_by_warps(
    function: Function, fixed: Mapping[Value, Encoding], operands: Mapping[Op, Sequence[Encoding | None]]
) -> dict[Op, Encoding]:
    """New layouts for such loads, given those of the values and those in which ops take their operands."""
    loads = [op for op in operands if op.name == "tt.load" and role_of(op) and is_matrix(op.result.type)]
    used_by, layouts = users(function.body) if loads else {}, {}

    def wanted(value: Value, held: Encoding | None) -> Iterator[Encoding | None]:
        """By the ops that the tile reaches, past those that merely follow its layout."""
        for user in used_by[value]:
            taken = operands[user][user.operands.index(value)] if user in operands else None
            if user.definition.elementwise and len(user.results) == 1 and taken == held:
                yield from wanted(user.result, held)
            elif taken is None:  # control flow passes it on, as the start of an accumulator
                yield from (fixed.get(target) for target in _targets(user, value))
            else:
                yield taken

    for load in loads:
        tile, coalesced, is_settled = load.result, load.attrs.get("layout"), {"pin", "tk.vector"} & load.attrs.keys()
        match list(set(wanted(tile, coalesced))):
            case [NvidiaMma() as of_dot] if isinstance(coalesced, Blocked) and not is_settled:
                if layout := coalesced_within_warps(of_dot.register_layout(tile.shape), coalesced, tile.element.bytes):
                    layouts[load] = layout
    return layouts
