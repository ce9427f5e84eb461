"""Adds a row's offsets to its pointer before that is broadcast, so that each element takes only one addition.

In a convolution's loop, `image[:, None] + channel[None, :] + y[:, None] + x[:, None]` would take three, of 64 bits.
Pointers wrap round only at 64 bits, so the order of their offsets changes nothing.
"""

from __future__ import annotations

from tilekit._context import Context
from tilekit._ir import Builder, Function, Op, Value, users
from tilekit._ir.loops import loops_in
from tilekit._ir.rewriter import replace_op
from tilekit._ir.types import with_element
from tilekit._passes.simplify.dce import dce
from tilekit._passes.simplify.fold_rules import is_uniform, scalar_of
from tilekit._passes.simplify.licm import licm

_GROUPED = "tk.grouped"  # on the last sum for a row, which the lowering hides from LLVM


def group_offsets(function: Function, context: Context | None = None) -> None:
    if function.attrs.get("tk.explicit"):
        return
    shared = {value for value, readers in users(function.body).items() if len(readers) > 1}
    changed = False
    for op in [op for loop in loops_in(function.body) for op in loop.body.ops if op.name == "tt.addptr"]:
        inner = op["ptr"].made_by("tt.addptr")
        # A sum from before the loop costs an iteration nothing, and one that others use is computed anyway.
        if inner and inner.block is op.block and inner.result not in shared:
            changed = _add_before_broadcast(op, inner) or changed
    if changed:
        licm(function)
        dce(function)


def _add_before_broadcast(op: Op, inner: Op) -> bool:
    broadcast = inner["ptr"].made_by("tt.broadcast")
    if broadcast is None:
        return False
    rows, builder = broadcast["src"], Builder.before(op)
    if (offsets := _narrowed(op["offset"], rows, builder)) is None:
        return False
    if earlier := rows.made_by("tt.addptr"):
        earlier.attrs.pop(_GROUPED, None)
    grouped = builder.op("tt.addptr", [rows, offsets], [rows.type], **{_GROUPED: True})
    moved = builder.value("tt.broadcast", [grouped.result], op.result.type)
    total = builder.value("tt.addptr", [moved, inner["offset"]])
    total.name = op.result.name
    replace_op(op, [total])
    return True


def _narrowed(offsets: Value, rows: Value, builder: Builder) -> Value | None:
    """The offsets in the shape of `rows`, if they only repeat along its axes of one element."""
    if is_uniform(offsets):
        return builder.splat(scalar_of(offsets, builder), with_element(rows.type, offsets.element))
    broadcast = offsets.made_by("tt.broadcast")
    return broadcast["src"] if broadcast and broadcast["src"].shape == rows.shape else None
