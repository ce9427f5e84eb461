"""Carries one scalar offset round a loop in place of a tile that only ever advances as a whole.

The tile of pointers in a matmul's loop would otherwise hold two registers an element, and step each on every iteration.

A carried tile is replaced if:

1. its next value comes from its present one by nothing but additions, subtractions and branches; and
2. each amount that is added or subtracted is the same in every element.

A carried scalar that only repeats the loop's induction variable is replaced by that.
"""

from __future__ import annotations

from tilekit._analysis.affine import Polynomials
from tilekit._context import Context
from tilekit._ir import Builder, Function, Op, Value, substitute
from tilekit._ir.carried import drop_carried
from tilekit._ir.loops import ForOp, loops_in
from tilekit._ir.types import I32, I64, PointerType, ScalarType, TensorType
from tilekit._passes.simplify.cse import cse
from tilekit._passes.simplify.dce import dce
from tilekit._passes.simplify.fold_rules import is_uniform, scalar_of
from tilekit._passes.simplify.licm import licm


def scalarize_steps(function: Function, context: Context | None = None) -> None:
    changed = False
    # Inner loops go first: what they leave is one more step for the loop around them.
    for loop in reversed(list(loops_in(function.body))):
        replaced: dict[Value, Value] = {}
        for initial, tile, passed, result in loop.carried:
            if isinstance(tile.type, TensorType) and (path := _path(passed, tile)):
                replaced[tile], replaced[result] = _carry_offset(loop, initial, path)
                if context:
                    name = tile.name or "A tile"
                    context.remark(
                        "applied", loop.op.location, f"{name} advances as a whole, so one offset is carried."
                    )
        drop_carried(loop.op, replaced)
        substitute(loop.op.block, replaced)
        changed = _merge_counters(loop) or changed or bool(replaced)
    if changed:
        for clean_up in licm, cse, dce:
            clean_up(function)


def _merge_counters(loop: ForOp) -> bool:
    """Triton's persistent matmul counts its tiles twice, which hides that it stores the rows that it loaded."""
    counters = [value for each in loop.carried for value in (each.argument, each.yielded) if value.block is loop.body]
    counters = [value for value in counters if value.type is I32 and value is not loop.induction_var]
    if not counters or loop.induction_var.type is not I32:
        return False
    polynomials = Polynomials()
    repeats = [value for value in counters if polynomials(value) == polynomials(loop.induction_var)]
    substitute(loop.body, dict.fromkeys(repeats, loop.induction_var))
    return bool(repeats)


def _last_step(value: Value) -> tuple[Value, Value] | None:
    """The tile and the uniform step whose sum or difference this is."""
    op = value.made_by("tt.addptr", "arith.addi", "arith.subi")
    if op is None:
        return None
    lhs, rhs = op.operands
    if is_uniform(rhs):
        return lhs, rhs
    return (rhs, lhs) if op.name == "arith.addi" and is_uniform(lhs) else None


def _branches(value: Value, branch: Op) -> list[Value]:
    return [region.terminator.operands[branch.results.index(value)] for region in branch.regions]


def _path(value: Value, tile: Value) -> list[Value] | None:
    """The values between `tile` and `value`, sources first, if nothing but steps and branches lies between."""
    path = {tile: None}
    pending = [value]
    while pending:
        if branch := pending[-1].made_by("scf.if"):
            sources = _branches(pending[-1], branch)
        elif step := _last_step(pending[-1]):
            sources = [step[0]]
        else:
            return None
        if missing := [source for source in sources if source not in path]:
            pending.append(missing[0])
        else:
            path[pending.pop()] = None
    return list(path)


def _offset_of(value: Value, offsets: dict[Value, Value], width: ScalarType) -> Value:
    """How far `value` is from the initial tile, given that of its sources."""
    op = value.op
    assert op is not None
    step = _last_step(value)
    if step is None:
        for region, source in zip(op.regions, _branches(value, op)):
            region.terminator.operands.append(offsets[source])
        return op.add_result(width)
    builder = Builder.before(op)
    amount = scalar_of(step[1], builder)
    if amount.type is not width:
        amount = builder.value("arith.extsi", [amount], width)
    return builder.arith("subi" if op.name == "arith.subi" else "addi", offsets[step[0]], amount)


def _carry_offset(loop: ForOp, initial: Value, path: list[Value]) -> tuple[Value, Value]:
    """Add the offset to the loop, and give the tile as it is on each iteration and after the last."""
    tile = path[0]
    # Pointer steps are summed in 64 bits, as addresses are: steps that each fit 32 bits may not fit together.
    width = tile.element if isinstance(tile.element, ScalarType) else I64
    name = f"{tile.name}_offset" if tile.name else ""
    carried = loop.carry(Builder.before(loop.op).constant(0, width), name)
    offsets = {tile: carried.argument}
    for value in path[1:]:
        offsets[value] = _offset_of(value, offsets, width)
    loop.set_yielded(carried.argument, offsets[path[-1]])

    def moved(builder: Builder, offset: Value) -> Value:
        add = "tt.addptr" if isinstance(tile.element, PointerType) else "arith.addi"
        value = builder.value(add, [initial, builder.splat(offset, tile.type)])
        value.name = tile.name
        return value

    return moved(loop.at_start(), carried.argument), moved(Builder.after(loop.op), carried.result)
