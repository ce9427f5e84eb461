"""A view of scf.for that names its parts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tilekit._ir.builder import Builder
from tilekit._ir.core import Block, Op, Value

OVER_PROGRAMS = "tk.over_programs"  # marks the loops of a persistent kernel, which the user did not write
LOOPS = ("scf.for", "scf.while")
_BOUNDS = 3  # lower, upper and step come before the initial values


class Carried(NamedTuple):
    """One variable of a loop: before it, in an iteration, for the next iteration, and after it."""

    initial: Value
    argument: Value
    yielded: Value
    result: Value


class ForOp:
    """It holds no state of its own, so any number may look at one op."""

    def __init__(self, op: Op) -> None:
        assert op.name == "scf.for"
        self.op = op

    @classmethod
    def build(cls, builder: Builder, bounds: Sequence[Value], initial: Sequence[Value] = (), **attrs: Any) -> ForOp:
        """A loop that passes its values on unchanged. `bounds` are its lower bound, upper bound and step."""
        types = [value.type for value in initial]
        body = Block([bounds[0].type, *types])
        body.append(Op("scf.yield", body.arguments[1:], location=builder.location))
        return cls(builder.op("scf.for", [*bounds, *initial], types, [body], **attrs))

    @property
    def body(self) -> Block:
        return self.op.regions[0]

    @property
    def lower(self) -> Value:
        return self.op["lower"]

    @property
    def upper(self) -> Value:
        return self.op["upper"]

    @property
    def step(self) -> Value:
        return self.op["step"]

    @property
    def constant_trips(self) -> int | None:
        lower, upper, step = (value.constant for value in controls_of(self.op))
        if not (isinstance(lower, int) and isinstance(upper, int) and isinstance(step, int) and step):
            return None
        return max(-((lower - upper) // step), 0)

    @property
    def induction_var(self) -> Value:
        return self.body.arguments[0]

    @property
    def initial_values(self) -> list[Value]:
        return self.op.rest

    @property
    def arguments(self) -> list[Value]:
        """The carried values, as an iteration sees them."""
        return self.body.arguments[1:]

    @property
    def yielded(self) -> list[Value]:
        return self.body.terminator.operands

    @property
    def carried(self) -> list[Carried]:
        return list(map(Carried, self.initial_values, self.arguments, self.yielded, self.op.results))

    def variable(self, argument: Value) -> Carried:
        return self.carried[self.arguments.index(argument)]

    def carry(self, initial: Value, name: str = "") -> Carried:
        """Add a variable, which stays as it is until `set_yielded` gives its next value."""
        self.op.operands.append(initial)
        argument = self.body.add_argument(initial.type, name)
        self.yielded.append(argument)
        return Carried(initial, argument, argument, self.op.add_result(initial.type, name))

    def set_initial(self, argument: Value, value: Value) -> None:
        self.op.operands[_BOUNDS + self.arguments.index(argument)] = value

    def set_yielded(self, argument: Value, value: Value) -> None:
        self.yielded[self.arguments.index(argument)] = value

    def at_start(self) -> Builder:
        return Builder(self.body, self.op.location, self.body.ops[0])

    def at_end(self) -> Builder:
        return Builder(self.body, self.op.location, self.body.terminator)


def loops_in(block: Block) -> Iterator[ForOp]:
    """Outer loops come before inner ones."""
    return (ForOp(op) for op in block.walk() if op.name == "scf.for")


def is_invariant_at(value: Value, user: Op) -> bool:
    """Whether the user is in a loop that the value comes from outside of."""
    return not changes_in(loop_around(user), value)


def loop_around(op: Op) -> Op | None:
    """The innermost one, of either kind."""
    return next((outer for outer in op.ancestors() if outer.name in LOOPS), None)


def for_loop_around(op: Op) -> Op | None:
    return next((outer for outer in op.ancestors() if outer.name == "scf.for"), None)


def changes_in(loop: Op | None, value: Value) -> bool:
    """Whether the value is defined inside the loop. With no loop, nothing is defined ahead of it."""
    parent = value.block.parent
    return loop is None or (parent is not None and loop in (parent, *parent.ancestors()))


def deciders_of(op: Op) -> list[Value]:
    """Its controls, or for a while loop the condition that it computes itself."""
    return [op.regions[0].terminator["condition"]] if op.name == "scf.while" else controls_of(op)


def controls_of(op: Op) -> list[Value]:
    """The operands that decide whether, and how often, the op's regions run."""
    return op.operands[:_BOUNDS] if op.name == "scf.for" else op.operands[:1] if op.name == "scf.if" else []
