"""Turns a `while` loop that only counts into a `for` loop, which the scheduler can pipeline and give to a producer.

A loop is turned if:

1. its test has no effects, and is `counter < end`, perhaps with `counter >= start` or tests that never change;
2. each iteration adds the same positive step to the counter; and
3. neither `start` nor `end` changes in the loop.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from tilekit._context import Context
from tilekit._ir import Builder, Effect, Function, Op, Value, effects_of, substitute
from tilekit._ir.loops import ForOp, changes_in
from tilekit._ir.rewriter import replace_op
from tilekit._ir.types import I32, I64
from tilekit._passes.simplify.dce import dce

_MIRRORED = {"slt": "sgt", "sle": "sge", "sgt": "slt", "sge": "sle"}


class _Count(NamedTuple):
    counter: Value  # as the test sees it
    end: Value
    step: Value
    guards: list[Value]  # the other parts of the test. Once true, they stay true


def while_to_for(function: Function, context: Context) -> None:
    if function.attrs.get("tk.explicit") or not context.allows("pipeline"):
        return
    counted = [op for op in function.body.walk() if op.name == "scf.while" and _count_of(op)]
    for loop in counted:
        count = _count_of(loop)  # anew, since a loop round this one may have replaced its bounds
        assert count is not None
        _rewrite(loop, count)
        context.remark("applied", loop.location, "This while loop only counts, so it is treated as a for loop.")
        context.applied.add("pipeline")
    if counted:
        dce(function)


def _count_of(loop: Op) -> _Count | None:
    test, body = loop.regions
    condition, *passed = test.terminator.operands
    if any(effects_of(op) is not Effect.NONE or op.regions for op in test.ops[:-1]):
        return None
    if any(value not in test.arguments for value in passed):
        return None
    parts = _conjuncts(condition)
    for counter, in_body in zip(passed, body.arguments):
        step = _step_of(in_body, body.terminator.operands[test.arguments.index(counter)], loop)
        bounds = {part: _bound_on(counter, part, loop) for part in parts if changes_in(loop, part)}
        ends = {part: bound[1] for part, bound in bounds.items() if bound and bound[0] == "slt"}
        starts = [part for part, bound in bounds.items() if bound and bound[0] in ("sge", "sgt")]
        if step and len(ends) == 1 and len(starts) == len(bounds) - 1:
            (end,) = ends.values()
            return _Count(counter, end, step, [part for part in parts if part not in ends])
    return None


def _conjuncts(condition: Value) -> list[Value]:
    both = condition.made_by("arith.andi")
    return [part for operand in both.operands for part in _conjuncts(operand)] if both else [condition]


def _bound_on(counter: Value, part: Value, loop: Op) -> tuple[str, Value] | None:
    """The predicate and the bound, if this part of the test is `counter <predicate> bound`, and the bound is fixed."""
    comparison = part.made_by("arith.cmpi")
    if comparison is None or (predicate := comparison.attrs["predicate"]) not in _MIRRORED:
        return None
    lhs, rhs = comparison.operands
    if rhs is counter:
        lhs, rhs, predicate = rhs, lhs, _MIRRORED[predicate]
    return (predicate, rhs) if lhs is counter and not changes_in(loop, rhs) else None


def _step_of(counter: Value, following: Value, loop: Op) -> Value | None:
    addition = following.made_by("arith.addi")
    if addition is None or counter.type not in (I32, I64) or counter not in addition.operands:
        return None
    step = addition["rhs"] if addition["lhs"] is counter else addition["lhs"]
    return step if not changes_in(loop, step) and _is_positive(step) else None


def _is_positive(step: Value) -> bool:
    if op := step.made_by("arith.muli", "arith.extsi"):
        return all(map(_is_positive, op.operands))
    return step.made_by("tt.get_num_programs") is not None or (step.constant or 0) > 0


def _rewrite(loop: Op, count: _Count) -> None:
    """The counter is still carried, for any use after the loop."""
    test, body = loop.regions
    builder, passed = Builder.before(loop), test.terminator.operands[1:]
    at_first = dict(zip(test.arguments, loop.operands))
    for op in test.ops[:-1]:
        builder.insert(op.clone(at_first))
    first, end = at_first[count.counter], count.end
    if guards := [at_first.get(guard, guard) for guard in count.guards]:
        end = builder.select(functools.reduce(functools.partial(builder.arith, "andi"), guards), end, first)

    counted = ForOp.build(builder, [first, end, count.step], loop.operands, **loop.attrs)
    variables = dict(zip(test.arguments, counted.carried))
    inside = {
        argument: counted.induction_var if value is count.counter else variables[value].argument
        for argument, value in zip(body.arguments, passed)
    }
    for old, new in inside.items():
        new.name = old.name
    counted.body.set_ops(body.ops)
    substitute(counted.body, inside)
    replace_op(loop, [variables[value].result for value in passed])
