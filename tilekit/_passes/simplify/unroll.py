"""Unrolls the loops that have a `loop_unroll_factor`: one loop over groups of iterations, and one over the rest."""

from __future__ import annotations

from collections.abc import Sequence

from tilekit._context import Context
from tilekit._ir import Block, Builder, Function, Op, Value, substitute
from tilekit._ir.loops import ForOp
from tilekit._ir.rewriter import erase
from tilekit._passes.simplify.fold import fold
from tilekit._reasons import Declined, Reason

_FACTOR = "tt.loop_unroll_factor"
_MAX_OPS = 20_000  # in an unrolled body


class _NotUnrolled(Reason):
    HAS_DOT = "a loop with a dot is kept whole, so that it can be pipelined", ""
    TOO_LARGE = f"the loop's body would have more than {_MAX_OPS:,} operations", "Use a smaller factor."


def unroll(function: Function, context: Context) -> None:
    loops = [op for op in function.body.walk() if op.name == "scf.for" and op.attrs.get(_FACTOR, 1) > 1]
    for loop in reversed(loops):  # inner loops first, so that their copies are unrolled too
        factor = loop.attrs.pop(_FACTOR)
        if declined := _reason_to_decline(loop, factor):
            context.decline(loop.location, f"loop_unroll_factor={factor} is not applied", declined)
            continue
        unroll_loop(function, loop, factor)
        context.remark("applied", loop.location, f"This loop is unrolled by its loop_unroll_factor of {factor}.")
    if loops:
        fold(function)


def _reason_to_decline(loop: Op, factor: int) -> Declined | None:
    ops = list(loop.regions[0].walk())
    if any(op.name == "tt.dot" for op in ops):
        return Declined(_NotUnrolled.HAS_DOT)
    return Declined(_NotUnrolled.TOO_LARGE) if len(ops) * factor > _MAX_OPS else None


def unroll_loop(function: Function, loop: Op, factor: int) -> ForOp:
    """Gives the loop over groups. Both loops count iterations, since the step times the factor could overflow."""
    builder = Builder.before(loop)
    iterations = _count_iterations(builder, loop)
    zero, groups = builder.constant(0, iterations.type), builder.arith("divui", iterations, factor)
    unrolled = _repeat(builder, loop, zero, groups, factor, loop.rest)
    rest = _repeat(builder, loop, builder.arith("muli", groups, factor), iterations, 1, unrolled.results)
    erase(loop)
    substitute(function.body, dict(zip(loop.results, rest.results)))
    return ForOp(unrolled)


def _count_iterations(builder: Builder, loop: Op) -> Value:
    lower, upper = loop["lower"], loop["upper"]
    span = builder.arith("subi", builder.arith("subi", upper, lower), 1)
    count = builder.arith("addi", builder.arith("divui", span, loop["step"]), 1)
    return builder.select(builder.compare("slt", lower, upper), count, builder.constant(0, count.type))


def _repeat(builder: Builder, loop: Op, first: Value, end: Value, copies: int, inits: Sequence[Value]) -> Op:
    """A loop over the groups from `first` up to `end`, each of which runs `copies` iterations of `loop`."""
    original, types = loop.regions[0], [value.type for value in inits]
    with builder.inside(Block([first.type, *types])) as body:
        group, *carried = body.arguments
        group_start = builder.arith("muli", group, copies)
        for copy in range(copies):
            iteration = builder.arith("addi", group_start, copy)
            induction_var = builder.arith("addi", loop["lower"], builder.arith("muli", iteration, loop["step"]))
            mapping = dict(zip(original.arguments, [induction_var, *carried]))
            for op in original.ops[:-1]:
                builder.insert(op.clone(mapping))
            carried = [mapping.get(value, value) for value in original.terminator.operands]
        builder.op("scf.yield", carried)
    bounds = [first, end, builder.constant(1, first.type)]
    return builder.op("scf.for", [*bounds, *inits], types, [body], **loop.attrs)
