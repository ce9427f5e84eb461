"""Rewrites addresses as one base and a tile of 32-bit offsets, which is what AMD's buffer instructions take.

That halves the registers of the addresses, and a masked lane needs no branch: its offset is put out of range.

A load or a store is rewritten if:

1. its pointers come from one scalar pointer by nothing but additions and changes of shape;
2. it has no cache modifier and is not volatile; and
3. an ordinary launch proves that the offsets which differ within the tile sum to between 0 and 2 GiB.

Offsets that are the same throughout the tile move the base, in 64 bits. Each launch proves rule 3 again for itself.

The sum may have uniform terms too, as `k` in `rows * K + (k + columns)`. They are taken out of the tile if that leaves
a loop with the same tile on every iteration, and then become a load's scalar offset. If they may be negative, they move
the base instead, and rule 3 is about the rest of the sum.
"""

from __future__ import annotations

from typing import NamedTuple

from tilekit._analysis import InfoMap, axis_info
from tilekit._context import Context
from tilekit._ir import Builder, Function, Op, Value
from tilekit._ir.loops import ForOp, changes_in, for_loop_around
from tilekit._ir.tile_ops import RESHAPES
from tilekit._ir.types import I32, I64, PointerType, ScalarType, with_element
from tilekit._passes.memory.uniform_terms import split_uniform_terms
from tilekit._passes.simplify.dce import dce
from tilekit._passes.simplify.drop_signs import ordinary_launch_info, require_at_launch
from tilekit._passes.simplify.fold_rules import is_uniform, scalar_of
from tilekit._passes.simplify.licm import licm

_LAST_BYTE = 2**31 - 32  # at which an access may start: the widest then ends inside the buffer
_IN_BUFFER = {"tk.in_buffer": True}


class _Addressing(NamedTuple):
    """One way to give an access its offsets, in elements. It is right if none of the `margins` is negative."""

    margins: list[Value]
    offsets: Value
    scalar_offset: Value | None = None
    base_offset: Value | None = None


def use_buffers(function: Function, context: Context) -> None:
    """Marks each new tt.addptr with `tk.in_buffer`, and sets `context.copy_precondition`."""
    if not context.target.buffer_accesses or not all(map(context.allows, ("tma", "unsigned"))):
        return
    accesses = [op for op in function.body.walk() if _is_plain_access(op)]
    steps = {op: found for op in accesses if (found := _steps_to(op["ptr"]))}
    if not steps:
        return
    offered = {op: _addressings(op, steps[op]) for op in steps}
    ordinarily = ordinary_launch_info(function)
    proved = {op: [each for each in offered[op] if _none_negative(each.margins, ordinarily)] for op in steps}
    chosen = {op: addressings[0] for op, addressings in proved.items() if addressings}
    always = axis_info(function) if chosen else {}
    if claims := [(op, each.margins) for op, each in chosen.items() if not _none_negative(each.margins, always)]:
        require_at_launch(function, claims, context)
    for op, addressing in chosen.items():
        _rewrite(op, steps[op], addressing)
        context.applied.add("unsigned")
    for op in (op for op in steps if op not in chosen):
        message = "This access does not use a buffer instruction: its offsets may be negative or pass 2 GiB."
        context.remark("declined", op.location, message)
    dce(function)
    licm(function)


def _is_plain_access(op: Op) -> bool:
    return op.name in ("tt.load", "tt.store") and not op.attrs.get("cache") and not op.attrs.get("isVolatile")


def _steps_to(pointers: Value) -> list[Op]:
    """The ops from the splat of a scalar pointer to this tile. None, if it has another source or is all one pointer."""
    steps = []
    while pointers.shape and (op := pointers.made_by("tt.splat", "tt.addptr", *RESHAPES)):
        steps.append(op)
        pointers = op.operands[0]
    return steps[::-1] if not pointers.shape and any(map(_spreads, steps)) else []


def _spreads(step: Op) -> bool:
    return step.name == "tt.addptr" and not is_uniform(step.operands[1])


def _offsets(steps: list[Op], width: ScalarType) -> Value:
    """The sum, in elements, of the offsets that differ within the tile. Each is added where it was before."""
    total = None
    for step in steps:
        builder, type_ = Builder.before(step), with_element(step.result.type, width)
        if _spreads(step):
            term = step.operands[1]
            if term.element.bits != width.bits:
                term = builder.value("arith.extsi" if term.element.bits < width.bits else "arith.trunci", [term], type_)
            total = builder.arith("addi", total, term) if total else term
        elif total and step.name in RESHAPES:
            total = builder.value(step.name, [total], type_, **step.attrs)
    assert total is not None
    return total


def _addressings(access: Op, steps: list[Op]) -> list[_Addressing]:
    """The best comes first. The two parts of the offsets are right modulo 2^32, and the margins make them exact."""
    builder, pointer = Builder.before(access), access["ptr"].element
    assert isinstance(pointer, PointerType)
    last = _LAST_BYTE // pointer.pointee.bytes

    def within(value: Value, low: int, high: int) -> list[Value]:
        least, most = (builder.constant(bound, value.type) for bound in (low, high))
        return [builder.arith("subi", value, least), builder.arith("subi", most, value)]

    exact, offsets = _offsets(steps, I64), _offsets(steps, I32)
    whole = _Addressing(within(exact, 0, last), offsets)
    scalar, tile, tile_changes = split_uniform_terms(offsets, for_loop_around(access), builder)
    if not scalar or not tile:
        return [whole]
    wide_tile = builder.value("arith.extsi", [tile], exact.type)
    margins = within(wide_tile, 0, last) + within(builder.arith("subi", exact, wide_tile), -(2**31), 2**31 - 1)
    from_moved_base = _Addressing(margins, tile, base_offset=scalar)
    # With a scalar offset, LLVM leaves out the wait that keeps a wide store's data from being overwritten too soon.
    if tile_changes or access.name == "tt.store":
        return [whole, from_moved_base]
    return [_Addressing([*whole.margins, scalar, tile], tile, scalar_offset=scalar), whole, from_moved_base]


def _none_negative(values: list[Value], info: InfoMap) -> bool:
    return all(info[value].low >= 0 for value in values)


def _rewrite(access: Op, steps: list[Op], addressing: _Addressing) -> None:
    base = steps[0]["src"]
    for step in (step for step in steps if step.name == "tt.addptr" and not _spreads(step)):
        builder = Builder.before(step)
        offset = scalar_of(step.operands[1], builder)
        base = _carried_pointer(base, offset) or builder.value("tt.addptr", [base, offset])
    builder, old = Builder.before(access), access["ptr"]
    if addressing.base_offset:
        base = builder.value("tt.addptr", [base, addressing.base_offset])
    if addressing.scalar_offset:
        base = builder.value("tt.addptr", [base, addressing.scalar_offset], **_IN_BUFFER)
    access.operands[0] = builder.value("tt.addptr", [builder.splat(base, old.type), addressing.offsets], **_IN_BUFFER)
    access.operands[0].name = old.name


def _carried_pointer(base: Value, offset: Value) -> Value | None:
    """Where a loop steps a 64-bit offset, have it step their sum. That saves a shift and an addition of 64 bits."""
    parent = offset.block.parent
    if offset.op or offset.type is not I64 or not parent or parent.name != "scf.for" or changes_in(parent, base):
        return None
    loop = ForOp(parent)
    addition = offset in loop.arguments and loop.variable(offset).yielded.made_by("arith.addi")
    if not addition or addition["lhs"] is not offset:
        return None
    first = Builder.before(parent).value("tt.addptr", [base, loop.variable(offset).initial])
    pointer = loop.carry(first, base.name).argument
    loop.set_yielded(pointer, loop.at_end().value("tt.addptr", [pointer, addition["rhs"]]))
    return pointer
