"""Integer arguments that are specialized on being 1.

While the kernel is built, each is an ordinary argument, so it has the arithmetic, the types and the errors of any
other value. It is replaced by a constant afterwards, which tells the passes that a stride is 1.
"""

from __future__ import annotations

from tilekit._frontend import dtypes
from tilekit._frontend.build_state import current
from tilekit._frontend.values import tensor
from tilekit._ir import Builder, Function, Value, substitute


def add_argument(function: Function) -> tensor:
    argument = function.body.add_argument(dtypes.int32.ir)
    current().ones.append(argument)
    current().omitted.append(argument)
    return tensor(argument, dtypes.int32)


def make_constant(function: Function) -> None:
    """Replace the arguments of 1 in a finished function, and take those that are not passed out of its signature."""
    ones, body = current().ones, function.body
    if not ones:
        return
    builder = Builder.before(body.ops[0])
    builder.location = function.location
    substitute(body, {argument: builder.constant(1, argument.type) for argument in ones})
    body.arguments = [argument for argument in body.arguments if argument not in current().omitted]


def is_one(value: Value) -> bool:
    if widening := value.made_by("arith.extsi"):
        return is_one(widening["src"])
    return value.constant == 1 or value in current().ones


def holds_by_specialization(condition: Value) -> bool:
    """Whether a condition such as `stride == 1 and other == 1` is true of every launch of this compilation."""
    if both := condition.made_by("arith.andi"):
        return all(map(holds_by_specialization, both.operands))
    if either := condition.made_by("arith.ori"):
        return any(map(holds_by_specialization, either.operands))
    if comparison := condition.made_by("arith.cmpi"):
        return comparison.attrs["predicate"] == "eq" and all(map(is_one, comparison.operands))
    return False
