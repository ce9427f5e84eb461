"""Values, ops, blocks and modules.

Control flow is structured, so a definition always precedes its uses in a walk. There are no use lists: a pass
collects its replacements in a dict and applies them with `substitute`, or asks `users` for a snapshot.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tilekit._errors import UNKNOWN, Location
from tilekit._ir.definition import OpDefinition, definition_of
from tilekit._ir.types import ElementType, Type, element_of, shape_of, true_shape_of

if TYPE_CHECKING:
    from tilekit._layouts import Encoding


class Value:
    __slots__ = ("type", "owner", "name")

    def __init__(self, type_: Type, owner: Op | Block, name: str = "") -> None:
        self.type = type_
        self.owner = owner
        self.name = name  # the user's variable, where there is one

    @property
    def op(self) -> Op | None:
        """The op that computes this value; None for a block's argument."""
        return self.owner if isinstance(self.owner, Op) else None

    @property
    def block(self) -> Block:
        return self.owner.block if isinstance(self.owner, Op) else self.owner

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.type)

    @property
    def true_shape(self) -> tuple[int, ...]:
        return true_shape_of(self.type)

    @property
    def element(self) -> ElementType:
        return element_of(self.type)

    @property
    def encoding(self) -> Encoding:
        encoding = getattr(self.type, "encoding", None)
        assert encoding is not None, f"{self.type} has no layout"
        return encoding

    def add_sibling(self, type_: Type, name: str = "") -> Value:
        """One more result of this value's op, or one more argument of its block."""
        add = self.owner.add_result if isinstance(self.owner, Op) else self.owner.add_argument
        return add(type_, name)

    def made_by(self, *names: str) -> Op | None:
        return self.owner if isinstance(self.owner, Op) and self.owner.name in names else None

    @property
    def constant(self) -> int | float | None:
        """The number in every element, if this is a constant."""
        op = self.made_by("arith.constant")
        return op.attrs["value"] if op else None

    @property
    def is_zero(self) -> bool:
        """Whether every bit is known to be clear, as it is not in -0.0."""
        return self.constant == 0 and math.copysign(1, self.constant) > 0

    def __repr__(self) -> str:
        return f"<%{self.name} : {self.type}>"


class Op:
    __slots__ = ("name", "operands", "results", "attrs", "regions", "location", "block")
    block: Block

    def __init__(
        self,
        name: str,
        operands: Iterable[Value] = (),
        result_types: Iterable[Type] = (),
        attrs: Mapping[str, Any] | None = None,
        regions: Iterable[Block] = (),
        location: Location = UNKNOWN,
    ) -> None:
        self.name = name
        self.operands = list(operands)
        self.results = [Value(type_, self) for type_ in result_types]
        self.attrs = {**definition_of(name).defaults, **(attrs or {})}
        self.regions = list(regions)
        self.location = location
        for region in self.regions:
            region.parent = self

    @property
    def definition(self) -> OpDefinition:
        return definition_of(self.name)

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    def __getitem__(self, name: str) -> Value:
        """An operand, by its name in the op's definition."""
        return self.operands[self.definition.positions[name]]

    def get(self, name: str) -> Value | None:
        """An optional operand."""
        position = self.definition.positions[name]
        return self.operands[position] if position < len(self.operands) else None

    @property
    def rest(self) -> list[Value]:
        """The variadic operands."""
        return self.operands[len(self.definition.operands) - 1 :]

    def add_result(self, type_: Type, name: str = "") -> Value:
        self.results.append(Value(type_, self, name))
        return self.results[-1]

    def walk(self) -> Iterator[Op]:
        """This op, then everything inside it."""
        yield self
        for region in self.regions:
            yield from region.walk()

    def ancestors(self) -> Iterator[Op]:
        parent = self.block.parent
        while parent is not None:
            yield parent
            parent = parent.block.parent

    def inputs(self) -> list[Value]:
        """The operands, and the outer values that the regions use."""
        if not self.regions:
            return self.operands
        inside = {region for op in self.walk() for region in op.regions}
        return [value for op in self.walk() for value in op.operands if value.block not in inside]

    def clone(self, mapping: dict[Value, Value]) -> Op:
        """A copy that reads its operands through `mapping`, and adds its own values to it."""
        operands = [mapping.get(value, value) for value in self.operands]
        regions = [region.clone(mapping) for region in self.regions]
        copy = Op(self.name, operands, (), self.attrs, regions, self.location)
        for result in self.results:
            mapping[result] = copy.add_result(result.type, result.name)
        return copy

    def __repr__(self) -> str:
        return f"<{self.name} at line {self.location.line}>"


class Block:
    """A region's one block. Its last op is the terminator."""

    __slots__ = ("arguments", "ops", "parent")

    def __init__(self, argument_types: Iterable[Type] = ()) -> None:
        self.arguments = [Value(type_, self) for type_ in argument_types]
        self.ops: list[Op] = []
        self.parent: Op | None = None

    @property
    def terminator(self) -> Op:
        return self.ops[-1]

    def add_argument(self, type_: Type, name: str = "") -> Value:
        self.arguments.append(Value(type_, self, name))
        return self.arguments[-1]

    def append(self, op: Op) -> Op:
        op.block = self
        self.ops.append(op)
        return op

    def set_ops(self, ops: Iterable[Op]) -> None:
        self.ops = list(ops)
        for op in self.ops:
            op.block = self

    def walk(self) -> Iterator[Op]:
        """Every op, outer before inner. Ops may be added and removed meanwhile."""
        for op in list(self.ops):
            yield op
            for region in op.regions:
                yield from region.walk()

    def clone(self, mapping: dict[Value, Value]) -> Block:
        copy = Block()
        for argument in self.arguments:
            mapping[argument] = copy.add_argument(argument.type, argument.name)
        for op in self.ops:
            copy.append(op.clone(mapping))
        return copy


@dataclass(slots=True, eq=False)
class Function:
    name: str
    body: Block
    # By position: {"tt.divisibility": 16} for a multiple of 16 (bytes, for a pointer).
    argument_attrs: list[dict[str, Any]]
    location: Location = UNKNOWN
    attrs: dict[str, Any] = field(default_factory=dict)

    def has_dots(self) -> bool:
        return any(op.definition.is_dot for op in self.body.walk())

    def clone(self) -> Function:
        argument_attrs = [dict(attrs) for attrs in self.argument_attrs]
        return Function(self.name, self.body.clone({}), argument_attrs, self.location, dict(self.attrs))


@dataclass(slots=True, eq=False)
class Module:
    functions: list[Function]
    attrs: dict[str, Any] = field(default_factory=dict)

    def clone(self) -> Module:
        return Module([function.clone() for function in self.functions], dict(self.attrs))


def substitute(block: Block, replacements: Mapping[Value, Value]) -> None:
    """Make every op under `block` use the replacements, following chains of them."""
    if not replacements:
        return
    for op in block.walk():
        for position, value in enumerate(op.operands):
            while value in replacements:
                value = op.operands[position] = replacements[value]


def users(block: Block) -> defaultdict[Value, list[Op]]:
    """The ops under `block` that use each value, in program order."""
    found: defaultdict[Value, list[Op]] = defaultdict(list)
    for op in block.walk():
        for value in dict.fromkeys(op.operands):
            found[value].append(op)
    return found


def flows(op: Op) -> list[tuple[Sequence[Value], Sequence[Value]]]:
    """How control flow passes values on: pairs of (sources, the block arguments or results that they become)."""
    if op.name == "scf.for":
        (body,) = op.regions
        return [(s, t) for s in (op.rest, body.terminator.operands) for t in (body.arguments[1:], op.results)]
    if op.name == "scf.while":
        before, after = op.regions
        passed = before.terminator.rest
        entries = [(op.operands, before.arguments), (after.terminator.operands, before.arguments)]
        return [*entries, (passed, after.arguments), (passed, op.results)]
    if op.name == "scf.if":
        return [(region.terminator.operands, op.results) for region in op.regions]
    if op.name == "ttg.warp_specialize":
        return [(op.regions[0].terminator.operands, op.results)]
    return []
