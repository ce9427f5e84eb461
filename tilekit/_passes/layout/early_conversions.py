"""Finds the elementwise work that is better done in the layout that its results are wanted in.

Work follows the layout of its operands, and each result is converted for the ops that want another. An epilogue may
so compute several float32 tiles from one loaded float16 tile, and convert them all to meet an accumulator. Converting
the loaded tile moves far fewer bytes.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from tilekit._analysis.derived_layouts import source_layout
from tilekit._ir import Effect, Function, Op, Value, effects_of, flows, users
from tilekit._ir.types import TensorType
from tilekit._layouts import Encoding

_WIDENINGS = ("arith.extf", "arith.extsi", "arith.extui", "arith.sitofp", "arith.uitofp", "tt.fp_to_fp")
_BARRIER_BYTES = 4096  # that shared memory could move during the wait for one more conversion

Conversion = tuple[Value, Encoding]


def widens(op: Op) -> bool:
    return op.name in _WIDENINGS and op["src"].element.bits < op.result.element.bits


def is_packed_assembly(op: Op) -> bool:
    return op.name == "tt.elementwise_inline_asm" and op.attrs["packed_element"] > 1


def work_to_move(
    function: Function, fixed: Mapping[Value, Encoding], wanted: Mapping[Op, Sequence[Encoding | None]]
) -> dict[Op, Encoding]:
    """`fixed` has the layout of each value that is not free, and `wanted` those that an op asks of its operands."""
    costs, moves = _Costs(function, fixed, wanted), {}
    for group in costs.groups():
        own = costs.fixed[group[0].result]
        asked = dict.fromkeys(layout for op in group for layout in costs.asked_of(op.result))
        options = [
            (costs.saving(group, ops, layout), ops, layout)
            for layout in asked
            if layout != own and _registers(group[0].result, layout) <= _registers(group[0].result, own)
            for ops in (costs.needed_for(group, layout), group)
        ]
        saving, ops, layout = max(options, key=lambda option: option[0], default=(0, group, own))
        if saving > 0:
            costs.move(ops, layout)
            moves.update(dict.fromkeys(ops, layout))
    return moves


def _registers(tile: Value, layout: Encoding) -> int:
    return 1 << len(layout.register_layout(tile.shape).register)


def _changes_threads(tile: Value, source: Encoding, target: Encoding) -> bool:
    before, after = source.register_layout(tile.shape), target.register_layout(tile.shape)
    return (before.lane, before.warp) != (after.lane, after.warp)


def _tiles(op: Op) -> list[Value]:
    return [value for value in op.operands if isinstance(value.type, TensorType)]


def _bytes(conversions: Collection[Conversion]) -> int:
    return sum(math.prod(tile.true_shape) * max(tile.element.bits // 8, 1) for tile, _ in conversions)


class _Costs:
    def __init__(
        self, function: Function, fixed: Mapping[Value, Encoding], wanted: Mapping[Op, Sequence[Encoding | None]]
    ) -> None:
        self.fixed, self.wanted = dict(fixed), dict(wanted)
        self.users = users(function.body)
        self.movable = dict.fromkeys(filter(_can_move, wanted))
        self.passed_as: defaultdict[Value, list[Encoding]] = defaultdict(list)  # by loops and branches
        for op in function.body.walk():
            for sources, targets in flows(op):
                for source, target in zip(sources, targets):
                    self.passed_as[source] += [fixed[target]] if target in fixed else []

    def groups(self) -> Iterator[list[Op]]:
        """Movable ops of one block and one layout, joined by the values that they share."""
        waiting = dict(self.movable)
        for first in self.movable:
            if first not in waiting:
                continue
            group, layout = [first], self.fixed[first.result]
            del waiting[first]
            for op in group:
                shared = [value for value in (*op.operands, op.result) if self.fixed.get(value) == layout]
                for other in (other for value in shared for other in (value.op, *self.users[value])):
                    if other in waiting and other.block is first.block and self.fixed[other.result] == layout:
                        group.append(other)
                        del waiting[other]
            yield group

    def move(self, ops: Sequence[Op], layout: Encoding) -> None:
        """Later groups must see it, or two neighbours could each take the other's layout."""
        for op in ops:
            self.fixed[op.result] = layout
            self.wanted[op] = [asked and layout for asked in self.wanted[op]]

    def asked_of(self, value: Value, ignored: Collection[Op] = ()) -> list[Encoding]:
        asked = list(self.passed_as[value])
        for user in (user for user in self.users[value] if user not in ignored):
            if user in self.wanted:
                pairs = zip(user.operands, self.wanted[user])
                asked += [layout for operand, layout in pairs if operand is value and layout]
            elif not (flows(user) or user.definition.terminator):  # a broadcast, which may take it as it is
                asked.append(self.fixed[value])
        return asked

    def needed_for(self, group: Sequence[Op], layout: Encoding) -> list[Op]:
        """The ops of the group that lead to a result that is wanted in this layout."""
        members = set(group)
        needed = [op for op in group if layout in self.asked_of(op.result)]
        members.difference_update(needed)
        for op in needed:
            sources = [value.op for value in dict.fromkeys(op.operands) if value.op and value.op in members]
            members.difference_update(sources)
            needed += sources
        return needed

    def saving(self, group: Sequence[Op], moved: Sequence[Op], layout: Encoding) -> int:
        """In bytes."""
        before, after = self.conversions(group, {}), self.conversions(group, dict.fromkeys(moved, layout))
        return _bytes(before) - _bytes(after) - _BARRIER_BYTES * max(len(after) - len(before), 0)

    def conversions(self, group: Sequence[Op], moves: Mapping[Op, Encoding]) -> set[Conversion]:
        """Those of the group's operands and results."""

        def layout_of(value: Value) -> Encoding:
            return moves[value.op] if value.op and value.op in moves else self.fixed[value]

        members = set(group)
        requests = [(value, layout_of(op.result)) for op in group for value in _tiles(op)]
        touched = [value for op in group for value in (*op.operands, op.result) if value in self.fixed]
        requests += [(value, layout) for value in touched for layout in self.asked_of(value, ignored=members)]
        found: set[Conversion] = set()
        seen: set[Conversion] = set()
        while requests:
            value, layout = request = requests.pop()
            if request in seen or (value in self.fixed and layout_of(value) == layout):
                continue
            seen.add(request)
            if value.op and not flows(value.op) and (value not in self.fixed or widens(value.op)):
                requests += [(source, source_layout(value.op, layout)) for source in _tiles(value.op)]  # made anew
            elif value in self.fixed and _changes_threads(value, layout_of(value), layout):
                found.add(request)
        return found


def _can_move(op: Op) -> bool:
    is_pure = op.definition.elementwise and effects_of(op) is Effect.NONE and not is_packed_assembly(op)
    return is_pure and len(op.results) == 1 and op.attrs.keys().isdisjoint(("pin", "layout"))
