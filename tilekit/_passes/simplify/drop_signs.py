"""Makes // and % on tiles of indices unsigned, on condition that each launch proves that nothing in them is negative.

Below zero, `i % n` does not count up in aligned runs, and the compiler alone can seldom rule that out: even
`pid * BLOCK` wraps round on a large enough grid. With the grid and the arguments in hand, ranges usually can.
"""

from __future__ import annotations

from tilekit._analysis import InfoMap, Precondition, axis_info, axis_info_at_launch
from tilekit._context import Context
from tilekit._ir import Builder, Function, Op, Value
from tilekit._passes.simplify.dce import dce

_UNSIGNED = {"arith.divsi": "arith.divui", "arith.remsi": "arith.remui"}
ORDINARY_SIZE = 1024


def drop_signs(function: Function, context: Context) -> None:
    """Sets `context.precondition`."""
    divisions = [op for op in function.body.walk() if op.name in _UNSIGNED and op.result.shape]
    if not divisions or not context.allows("unsigned"):
        return
    # What cannot be proved of an ordinary launch would only cost each kernel a second compilation.
    always, ordinarily = axis_info(function), ordinary_launch_info(function, by_program=True)
    chosen = [op for op in divisions if _would_gain(op, always, ordinarily)]
    if not chosen:
        return
    context.precondition = Precondition(none_negative(function, [(op, op.operands) for op in chosen]))
    for op in chosen:
        op.name = _UNSIGNED[op.name]
        context.remark("applied", op.location, "Each launch is checked for negative operands, so this is unsigned.")


def _would_gain(op: Op, always: InfoMap, ordinarily: InfoMap) -> bool:
    dividend, divisor = ordinarily[op["lhs"]], ordinarily[op["rhs"]]
    keeps_runs = max(dividend.contiguity) > 1 and always[op["rhs"]].factor > 1
    return keeps_runs and always[op["lhs"]].low < 0 and min(dividend.low, divisor.low) >= 0


def ordinary_launch_info(function: Function, *, by_program: bool = False) -> InfoMap:
    """What a small grid and middling integer arguments would prove."""
    sizes = dict.fromkeys(range(len(function.body.arguments)), ORDINARY_SIZE)
    return axis_info_at_launch(function, (2, 2, 2), sizes, by_program=by_program)


def require_at_launch(function: Function, claims: list[tuple[Op, list[Value]]], context: Context) -> None:
    """Have each launch that uses TMA or buffer instructions prove that these are not negative."""
    context.copy_precondition = Precondition(none_negative(function, claims))


def none_negative(function: Function, claims: list[tuple[Op, list[Value]]]) -> Function:
    """A function that only asserts, where each op stands, that the values given with it are not negative."""
    copies: dict[Value, Value] = {}
    checks = Function(function.name, function.body.clone(copies), function.argument_attrs)
    copy_of = dict(zip(function.body.walk(), list(checks.body.walk())))
    for op, values in claims:
        builder = Builder.before(copy_of[op])
        for value in values:
            builder.op("tt.assert", [builder.compare("sge", copies[value], 0)])
    for op in copy_of.values():
        if not (op.results or op.regions or op.definition.terminator or op.name == "llvm.intr.assume"):
            op.block.ops.remove(op)
    dce(checks)
    return checks
