"""The layout for a tile on its way from one buffer to another of a different order.

wgmma reads a second operand of 8 or 32 bits only along K, so threads must transpose one that lies the other way. If
each holds a small block of it, they can read whole vectors of its rows and write whole vectors of its columns.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tilekit._analysis.resources import axis_bits
from tilekit._ir import Op, Value
from tilekit._ir.carried import passed_to
from tilekit._ir.types import BufferType, is_padded
from tilekit._layouts import Linear, RegisterLayout, gf2, log2
from tilekit._layouts.conversion import Access, coordinates_in, offsets_in, plan_access, units

_VECTOR_BYTES = 16


class _Side(NamedTuple):
    """One of the two buffers."""

    order: Sequence[int]  # the tile's element for each bit of the offset
    size: int  # of an element, in bytes

    def vectors(self) -> list[Sequence[int]]:
        """The element bits of each vector that a thread could move, from the narrowest."""
        return [self.order[:count] for count in range(log2(_VECTOR_BYTES // self.size) + 1)]

    def conflicts(self, vector: Sequence[int], lanes: Sequence[int]) -> int:
        """The log of the number of lanes that would meet in a bank."""
        access = Access("vector", tuple(units(len(vector))), coordinates_in(self.order, lanes), outer=())
        return log2(access.conflicts(self.size))

    def cost(self, layout: RegisterLayout) -> int:
        return plan_access(offsets_in(self.order, layout), self.size).cost(self.size)


def layout_between_buffers(allocation: Op, warps: int, warp_size: int) -> Linear | None:
    """For what a `ttg.local_alloc` stores, if that was read from a buffer whose vectors run another way."""
    tile, source, target = allocation["src"], _source_of(allocation["src"]), _side_of(allocation.result)
    if source is None or target is None or source.order[0] == target.order[0]:
        return None
    registers = len(target.order) - log2(warps * warp_size)
    layouts = [
        _with_vectors(tile.shape, {source: read, target: written}, warps, warp_size)
        for read, written in itertools.product(source.vectors(), target.vectors())
        if len({*read, *written}) <= registers
    ]
    best = min(layouts, key=lambda layout: source.cost(layout) + target.cost(layout), default=None)
    return Linear.of(best) if best else None


def _side_of(buffer: Value) -> _Side | None:
    type_ = buffer.type
    if not isinstance(type_, BufferType) or len(type_.shape) != 2 or type_.parent_shape or is_padded(type_):
        return None
    layout = type_.encoding.shared_layout(type_.shape)
    return _Side(tuple(layout.offset), buffer.element.bytes) if layout.offset and not layout.padding else None


def _source_of(tile: Value) -> _Side | None:
    """The nearest buffer that the tile is read from, with the elements numbered as the tile numbers them."""
    count = sum(map(log2, tile.shape))
    trail, seen = [(tile, units(count))], {tile}
    for value, as_in_tile in trail:  # for each bit of the value's element index, that of the tile's
        op = value.op
        if op and op.name == "ttg.local_load":
            side = _side_of(op["buffer"])
            return side and side._replace(order=tuple(gf2.apply(as_in_tile, element) for element in side.order))
        if op and op.name == "tt.trans":
            as_in_tile = [gf2.apply(as_in_tile, bit) for bit in _after_transpose(op)]
        keeps_elements = op and (op.definition.elementwise or op.name in ("tt.trans", "tt.reshape"))
        for source in op.operands if op and keeps_elements else passed_to(value):
            if source not in seen and source.shape:
                seen.add(source)
                trail.append((source, as_in_tile))
    return None


def _after_transpose(op: Op) -> list[int]:
    """Where each bit of the source's element index goes."""
    order = list(op.attrs["order"])
    return [bit for axis in reversed(range(len(order))) for bit in axis_bits(op.result.shape, order.index(axis))]


def _with_vectors(
    shape: tuple[int, ...], vectors: dict[_Side, Sequence[int]], warps: int, warp_size: int
) -> RegisterLayout:
    """Each lane bit is the first that adds the fewest bank conflicts. It may step along a diagonal to avoid both."""
    block = gf2.extend((), [bit for vector in vectors.values() for bit in vector])
    others = gf2.extend(block, units(sum(map(log2, shape))))
    steps = [*others, *(a ^ b for a, b in itertools.combinations(others, 2))]
    lanes: list[int] = []

    def conflicts_with(step: int) -> int:
        return sum(side.conflicts(vector, [*lanes, step]) for side, vector in vectors.items())

    for _ in range(log2(warp_size)):
        lanes.append(min((step for step in steps if gf2.solve(lanes, step) is None), key=conflicts_with))
    rest = gf2.extend(lanes, others)
    in_registers = len(rest) - log2(warps)
    return RegisterLayout(shape, (*block, *rest[:in_registers]), tuple(lanes), tuple(rest[in_registers:]))
