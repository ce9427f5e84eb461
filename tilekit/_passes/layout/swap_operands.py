"""Computes a dot as the transpose of `trans(b) @ trans(a)`, where the back end says that suits its instructions.

Transposes move no data: they only rename a tile's axes. A dot is swapped if:

1. it is in a loop, where its speed matters;
2. it neither feeds another dot nor is fed by one, since the other would want the tile the old way round; and
3. its tiles have no layouts yet.
"""

from __future__ import annotations

from dataclasses import replace

from tilekit._analysis import InfoMap, axis_info
from tilekit._analysis.resources import warps_of
from tilekit._analysis.slices import backward_slice
from tilekit._backends.registry import backend_of
from tilekit._context import Context
from tilekit._ir import Builder, Function, Op, Value, substitute
from tilekit._ir.carried import drop_carried
from tilekit._ir.loops import ForOp, for_loop_around, loops_in
from tilekit._ir.rewriter import replace_op
from tilekit._ir.types import TensorType
from tilekit._passes.simplify.dce import dce
from tilekit._passes.simplify.fold import fold


def swap_operands(function: Function, context: Context) -> None:
    dots = [op for op in function.body.walk() if op.name == "tt.dot"]
    in_loops = [dot for dot in dots if for_loop_around(dot) and is_plain_matrix(dot)]
    if not in_loops or not context.allows("swap") or function.attrs.get("tk.explicit"):
        return
    chained = _chained(dots)
    candidates = [dot for dot in in_loops if dot not in chained]
    selector, info = backend_of(context.target).mma_selector(context), axis_info(function) if candidates else {}
    axes = {dot: (_contiguous_axis(dot["a"], info), _contiguous_axis(dot["b"], info)) for dot in candidates}
    results = set()
    for dot in candidates:
        if reason := selector.reason_to_swap(dot, warps_of(dot, context.options.num_warps), *axes[dot]):
            context.remark("applied", dot.location, f"This dot is computed as its transpose, because {reason}.")
            results.add(swap(dot))
    if results:
        context.applied.add("swap")
        for loop in reversed(list(loops_in(function.body))):
            _carry_transposed(loop, results)
        fold(function)
        dce(function)


def is_plain_matrix(dot: Op) -> bool:
    type_ = dot.result.type
    return isinstance(type_, TensorType) and len(type_.shape) == 2 and type_.encoding is None


def _chained(dots: list[Op]) -> set[Op]:
    found: set[Op] = set()
    for dot in dots:
        if feeding := [value.op for value in backward_slice([dot["a"], dot["b"]]) if value.op in dots]:
            found.update([dot, *filter(None, feeding)])
    return found


def _contiguous_axis(tile: Value, info: InfoMap) -> int | None:
    """The one that is contiguous in memory; None for a tile that threads compute."""
    if transpose := tile.made_by("tt.trans"):
        axis = _contiguous_axis(transpose["src"], info)
        return None if axis is None else list(transpose.attrs["order"]).index(axis)
    if load := tile.made_by("tt.load"):
        down, across = info[load["ptr"]].contiguity
        return int(across >= down)
    return 1 if tile.made_by("tt.descriptor_load") else None


def transposed_type(tile: Value) -> TensorType:
    assert isinstance(tile.type, TensorType)
    return replace(tile.type, shape=tile.shape[::-1])


def transposed(builder: Builder, tile: Value) -> Value:
    return builder.value("tt.trans", [tile], transposed_type(tile), order=(1, 0))


def swap(dot: Op) -> Value:
    """Gives the transposed result, which takes the old one's place."""
    builder = Builder.before(dot)
    operands = [transposed(builder, dot[name]) for name in "bac"]
    swapped = builder.value("tt.dot", operands, operands[-1].type, **dot.attrs)
    swapped.name, result = dot.result.name, transposed(builder, swapped)
    replace_op(dot, [result])
    return result


def _carry_transposed(loop: ForOp, results: set[Value]) -> None:
    """Carry each accumulator as its dot gives it, so that nothing stands between one iteration's dot and the next."""
    replaced: dict[Value, Value] = {}
    for old in loop.carried:
        if old.yielded in results and old.yielded.op:
            new = loop.carry(transposed(Builder.before(loop.op), old.initial), old.argument.name)
            loop.set_yielded(new.argument, old.yielded.op["src"])
            replaced[old.argument] = transposed(loop.at_start(), new.argument)
            replaced[old.result] = transposed(Builder.after(loop.op), new.result)
            results.add(replaced[old.result])
    drop_carried(loop.op, replaced)
    substitute(loop.op.block, replaced)
