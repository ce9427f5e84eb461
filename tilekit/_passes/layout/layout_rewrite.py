"""Carries layouts backward from the ops that ask for them, making copies and conversions."""

from __future__ import annotations

import math
from collections import defaultdict

from tilekit._analysis.derived_layouts import (
    source_layout,
)
from tilekit._ir import Block, Effect, Function, Op, Value, effects_of, flows
from tilekit._ir.carried import Variable, variables_of
from tilekit._ir.types import with_encoding
from tilekit._layouts import Encoding
from tilekit._passes.layout.early_conversions import widens
from tilekit._passes.layout.layout_plan import LayoutPlan, is_tile
from tilekit._passes.layout.repeated_work import RepeatedWork

_LONGEST_CARRIED_TWICE = 512


def _is_small(value: Value) -> bool:
    return is_tile(value) and math.prod(value.shape) == max(value.shape, default=1) <= _LONGEST_CARRIED_TWICE


class LayoutRewrite:
    def __init__(self, plan: LayoutPlan, repeated_work: RepeatedWork) -> None:
        self.plan, self.repeated_work = plan, repeated_work
        self.made: dict[tuple[Value, Encoding], Value] = {}
        self.added: defaultdict[Op | Block, list[Op]] = defaultdict(list)  # after an op, or at the start of a block
        self.requests: list[tuple[list[Value], int, Encoding]] = []
        self.carried: dict[Value, Variable] = {}
        self.settled: set[Value] = set()
        self.original: dict[Op, list[Value]] = {}
        self.small_sources: dict[Value, list[Value]] = {}  # of the small carried values that are free

    def run(self, function: Function) -> None:
        plan, ops = self.plan, list(function.body.walk())
        for op in ops:
            self.original[op] = list(op.operands)
            for variable in variables_of(op):
                self.carried.update(dict.fromkeys(filter(is_tile, variable.values), variable))
                if _is_small(variable.values[0]) and plan.fixed.keys().isdisjoint(variable.values):
                    sources = [operands[position] for operands, position in variable.sources]
                    self.small_sources.update(dict.fromkeys(variable.values, sources))
        for value in self.carried:
            if value in plan.fixed:
                self.settle(value, plan.fixed[value])
        for value in self.carried:
            if value in plan.preferred and self.adds_up_whole_tiles(value):
                self.settle(value, plan.preferred[value])
        # The deepest ops ask first, and so choose the layouts of the carried values that are still open.
        for op in sorted(plan.operands, key=lambda op: -len(list(op.ancestors()))):
            self.requests += [(op.operands, n, layout) for n, layout in enumerate(plan.operands[op]) if layout]
            self.serve()
        for value in self.carried:
            self.settle(value, plan.natural(value.op or value.block.terminator, [value]))
            self.serve()
        for value, layout in plan.fixed.items():
            value.type = with_encoding(value.type, layout)
        self.rebuild(function.body)

    def adds_up_whole_tiles(self, carried: Value) -> bool:
        """Whether a free variable is computed from as large a tile of data, as in `total += row[None, :]`.

        In any other layout than that tile's, each iteration would convert it.
        """
        size, pending = math.prod(carried.shape), [values[at] for values, at in self.carried[carried].sources]
        if size <= _LONGEST_CARRIED_TWICE:
            return False
        for value in pending:
            if value in self.plan.fixed:
                return True
            sources = value.op.operands if value.op and not value.op.regions else []
            pending += [source for source in sources if math.prod(source.shape) == size and source not in pending]
        return False

    def settle(self, value: Value, layout: Encoding) -> None:
        if value not in self.settled:
            values, slots = self.carried[value]
            self.settled.update(values)
            self.plan.fixed.update(dict.fromkeys(values, layout))
            self.requests += [(operands, position, layout) for operands, position in slots]

    def serve(self) -> None:
        while self.requests:
            operands, position, layout = self.requests.pop()
            operands[position] = self.in_layout(operands[position], layout)

    def in_layout(self, value: Value, layout: Encoding) -> Value:
        if (value, layout) not in self.made:
            self.made[value, layout] = self.make(value, layout)
        return self.made[value, layout]

    def make(self, value: Value, layout: Encoding) -> Value:
        if value in self.carried:
            self.settle(value, layout)
        op, held = value.op, self.plan.fixed.get(value)
        if held == layout:
            return value
        if value in self.small_sources:
            return self.carry_again(value, layout)
        # It is cheaper to convert a tile before it is widened.
        if op is None or (held is not None and not widens(op)):
            return self.convert(value, value, layout)
        if (possible := self.plan.nearest_possible(op, layout)) != layout:
            return self.convert(value, self.in_layout(value, possible), layout)
        if not widens(op) and (cheaper := self.repeated_work.cheaper_layout(value, layout)):
            return self.convert(value, self.in_layout(value, cheaper), layout)
        types = [with_encoding(result.type, layout) for result in op.results]
        copy = Op(op.name, self.original[op], types, op.attrs, location=op.location)
        copy.attrs.pop("layout", None)
        for result, new in zip(op.results, copy.results):
            self.made[result, layout], new.name = new, result.name
        self.requests += [
            (copy.operands, n, source_layout(op, layout)) for n, v in enumerate(copy.operands) if is_tile(v)
        ]
        copy.block = op.block
        self.added[op].append(copy)
        return self.made[value, layout]

    def convert(self, value: Value, source: Value, layout: Encoding) -> Value:
        """`source` is the value itself, or a copy of it in some layout."""
        location = (value.op or value.block.parent or value.block.terminator).location
        conversion = Op("ttg.convert_layout", [source], [with_encoding(value.type, layout)], location=location)
        conversion.result.name, conversion.block = value.name, value.block
        self.added[value.op or value.block].append(conversion)
        return conversion.result

    def carry_again(self, value: Value, layout: Encoding) -> Value:
        """A prefetched vector of indices is carried once for each layout that wants it, and never converted."""
        values, slots = self.carried[value]
        for old in values:
            self.made[old, layout] = old.add_sibling(with_encoding(old.type, layout), old.name)
        for (operands, _), source in zip(slots, self.small_sources[value]):
            operands.append(source)
            self.requests.append((operands, len(operands) - 1, layout))
        return self.made[value, layout]

    def rebuild(self, block: Block) -> None:
        ops = list(self.added[block])
        for op in block.ops:
            for region in op.regions:
                self.rebuild(region)
            if op in self.plan.operands or flows(op) or not any(map(is_tile, op.results)):
                op.attrs.pop("layout", None)
                ops.append(op)
            ops += self.added[op]
        free = {copy for op in block.ops if op not in self.plan.operands for copy in self.added[op]}
        late = {op for op in ops if (_expands(op) if op.name == "ttg.convert_layout" else op in free)}
        late |= {op for op in ops if widens(op) and op["src"].made_by("tt.load")}
        block.set_ops(_sunk(ops, late))


def _expands(conversion: Op) -> bool:
    before, after = (value.encoding.register_layout(value.shape) for value in (conversion["src"], conversion.result))
    return len(after.register) > len(before.register) and "pin" not in conversion.attrs


def _sunk(ops: list[Op], copies: set[Op]) -> list[Op]:
    """The ops, with each pure copy deferred until it is needed, so that it holds no registers over a loop."""
    waiting = {op for op in copies if effects_of(op) is Effect.NONE}
    ordered = []
    for op in ops:
        pending = [] if op in waiting else [op]
        while pending:
            needed = next((value.op for value in pending[-1].inputs() if value.op in waiting), None)
            if needed is None:
                ordered.append(pending.pop())
            else:
                waiting.remove(needed)
                pending.append(needed)
    return ordered
