"""Works out the lengths of many programs at once, as a tile, from the scalar ops that each runs to find its own."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence

from tilekit._ir import Block, Builder, Op, Value
from tilekit._ir.loops import ForOp
from tilekit._ir.tile_ops import DIVISIONS
from tilekit._ir.types import I32, Type, with_element

_LONGEST = (1 << 15) - 1  # iterations. Longer loops count as equally long, so that no product overflows
_THE_SAME_IN_ALL = ("arith.constant", "tt.get_num_programs")
_OPAQUE = ("tt.elementwise_inline_asm", "tt.extern_elementwise")  # they might differ from block to block


def can_foresee(values: Iterable[Value]) -> bool:
    """Whether `ProgramLengths` can compute each of these for another program. Their sources must be among them."""
    return all(not value.shape and _is_foreseeable(value) for value in values)


def _is_foreseeable(value: Value) -> bool:
    if value.op is None:
        return value.block.parent is None
    is_elementwise = value.op.definition.elementwise and value.op.name not in _OPAQUE
    return is_elementwise or value.op.name in (*_THE_SAME_IN_ALL, "tt.get_program_id", "scf.if")


class ProgramLengths:
    """Each element stands for one program. It loads only what that program would, so no access is out of bounds."""

    def __init__(self, builder: Builder, program_ids: Mapping[int, Value]) -> None:
        self._builder = builder
        self._program_ids = program_ids
        self._integers = next(iter(program_ids.values())).type
        self._tiles: dict[Value, Value] = {}
        self._executions: dict[Block, Value] = {}

    def iterations_of(self, loops: Sequence[Op]) -> Value:
        """Of all these loops together."""
        counts = [self._executions_of(loop.regions[0]) for loop in loops]
        return self._builder.arith("minui", functools.reduce(self._add, counts), _LONGEST)

    def _add(self, a: Value, b: Value) -> Value:
        return self._builder.arith("addi", a, b)

    def _executions_of(self, block: Block) -> Value:
        if block not in self._executions:
            self._executions[block] = self._count_executions(block)
        return self._executions[block]

    def _count_executions(self, block: Block) -> Value:
        builder, holder = self._builder, block.parent
        if holder is None:
            return builder.constant(1, self._integers)
        outer, never = self._executions_of(holder.block), builder.constant(0, self._integers)
        if holder.name == "scf.for":
            return builder.arith("minui", builder.arith("muli", outer, self._trips(ForOp(holder))), _LONGEST)
        choices = (outer, never) if block is holder.regions[0] else (never, outer)
        return builder.select(self.tile_of(holder["condition"]), *choices)

    def _trips(self, loop: ForOp) -> Value:
        builder = self._builder
        lower, upper, step = map(self.tile_of, (loop.lower, loop.upper, loop.step))
        last = builder.arith("subi", builder.arith("subi", upper, lower), 1)
        trips = builder.arith("addi", builder.arith("divui", last, builder.arith("maxui", step, 1)), 1)
        trips = builder.select(builder.compare("slt", lower, upper), trips, builder.constant(0, trips.type))
        if trips.element.bits < I32.bits:
            trips = builder.value("arith.extui", [trips], self._integers)
        trips = builder.arith("minui", trips, _LONGEST)
        return trips if trips.type == self._integers else builder.value("arith.trunci", [trips], self._integers)

    def _runs(self, op: Op) -> Value:
        return self._builder.compare("ne", self._executions_of(op.block), 0)

    def tile_of(self, value: Value) -> Value:
        """What each program would find for one of its scalars."""
        if value not in self._tiles:
            self._compute(value)
        return self._tiles[value]

    def _compute(self, value: Value) -> None:
        builder, op = self._builder, value.op
        if op is None:
            self._tiles[value] = builder.splat(value, self._integers)
        elif op.name == "arith.constant":
            self._tiles[value] = builder.value(op.name, [], self._type_of(value), **op.attrs)
        elif op.name == "tt.get_num_programs":
            self._tiles[value] = builder.splat(builder.insert(op.clone({})).result, self._integers)
        elif op.name == "tt.get_program_id":
            self._tiles[value] = self._program_ids[op.attrs["axis"]]
        elif op.name == "tk.hint":
            self._tiles[value] = self.tile_of(op["src"])
        elif op.name == "scf.if":
            choices = (self.tile_of(region.terminator.operands[op.results.index(value)]) for region in op.regions)
            self._tiles[value] = builder.select(self.tile_of(op["condition"]), *choices)
        else:
            self._tiles[value] = builder.value(op.name, self._guarded_operands(op), self._type_of(value), **op.attrs)

    def _guarded_operands(self, op: Op) -> list[Value]:
        """A program that would not reach a load or a division has nothing valid to give it."""
        builder, operands = self._builder, list(map(self.tile_of, op.operands))
        if op.name == "tt.load":
            pointers, mask, other = operands[0], operands[1:2], operands[2:]
            return [pointers, builder.arith("andi", self._runs(op), *mask) if mask else self._runs(op), *other]
        if op.name in DIVISIONS and not op["rhs"].constant:
            operands[1] = builder.select(self._runs(op), operands[1], builder.constant(1, operands[1].type))
        return operands

    def _type_of(self, scalar: Value) -> Type:
        return with_element(self._integers, scalar.element)
