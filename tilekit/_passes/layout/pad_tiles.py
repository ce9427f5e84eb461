"""Pads every tile to extents that are powers of two, which is all that layouts can describe.

A padded type remembers its true shape, and later steps spend nothing on what lies beyond it. Padding holds anything.
That is harmless to most ops, whose results have their padding in the same places. This pass rewrites the others:

- Accesses to memory and histograms are masked, and assertions pass.
- A divisor is padded with one, and a gather's indices with zero.
- A reduction or a scan is padded with its identity. If that is unknown, each element says whether it is real.
- A dot's operands are padded with zeros, up to the end of the last instruction that has real terms.
- A reshape that would put padding among the real elements becomes a gather.

Descriptors keep their true shapes, since TMA moves those. Only an inferred one may grow, to fill a swizzle.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tilekit._backends.registry import backend_of
from tilekit._context import Context
from tilekit._errors import CompilationError
from tilekit._ir import Block, Builder, Effect, Function, Op, Value, effects_of, users
from tilekit._ir.buffers import moved_block
from tilekit._ir.combining import identities_of
from tilekit._ir.loops import LOOPS
from tilekit._ir.rewriter import build_if, replace_op
from tilekit._ir.tile_ops import DIVISIONS, LOADS, block_as_tile
from tilekit._ir.types import I1, I32, DescriptorType, PointerType, TensorType, is_padded, with_element, with_true_shape
from tilekit._layouts import is_power_of_two, round_up, unpadded_runs
from tilekit._passes.layout.resize_in_place import resize_in_place
from tilekit._passes.simplify.fold_rules import is_uniform

_KEEP_ZEROS = ("tt.trans", "arith.extf", "arith.truncf", "tt.fp_to_fp", "arith.sitofp", "arith.uitofp")


def pad_tiles(function: Function, context: Context) -> None:
    ops = list(function.body.walk())
    values = [value for op in ops for value in (*op.results, *(v for region in op.regions for v in region.arguments))]
    values += function.body.arguments
    uneven = [v for v in values if isinstance(v.type, TensorType) and not all(map(is_power_of_two, v.shape))]
    if not uneven:
        return
    for value in uneven:
        value.type = with_true_shape(value.type, value.shape)
    for maker in (op for op in ops if op.name == "tt.make_tensor_descriptor"):
        assert isinstance(maker.result.type, DescriptorType)
        maker.result.type = replace(maker.result.type, shape=moved_block(maker))
    resize_in_place(function)
    # Dots come first, while each of their operands still has only the users that the kernel gave it.
    for op in sorted(function.body.walk(), key=lambda op: op.name != "tt.dot"):
        if any(is_padded(value.type) for value in (*op.operands, *op.results)):
            _hide_padding(op, context)


def _hide_padding(op: Op, context: Context) -> None:
    if "mask" in op.definition.positions:
        _mask(op)
    elif op.name in DIVISIONS and not is_uniform(op["rhs"]):
        op.operands[1] = _filled(op, op["rhs"], 1)
    elif op.name == "tt.gather":
        op.operands[1] = _filled(op, op["indices"], 0)
    elif op.name == "tt.assert":
        op.operands[0] = _filled(op, op["condition"], 1, op["condition"].shape)
    elif op.name in ("tt.reduce", "tt.scan"):
        _pad_combination(op)
    elif op.name == "tt.dot":
        _pad_depth(op, backend_of(context.target).mma_selector(context).depth_step(op))
    elif op.name == "tt.reshape" and unpadded_runs(op["src"].true_shape) != unpadded_runs(op.result.true_shape):
        _reshape_by_gather(op, context)
    elif op.name == "tt.elementwise_inline_asm":
        _check_assembly(op)


def _filled(user: Op, tile: Value, number: float, extents: Sequence[int] | None = None) -> Value:
    """The tile with `number` in its padding. Up to `extents`, that then counts as part of the tile."""
    builder, type_ = Builder.before(user), with_true_shape(tile.type, extents or tile.true_shape)
    if not is_padded(tile.type):
        return tile
    return builder.value("tk.pad", [tile, builder.constant(number, tile.element)], type_)


def _with_extent(shape: Sequence[int], axis: int, extent: int) -> tuple[int, ...]:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _mask(op: Op) -> None:
    position = op.definition.positions["mask"]
    mask = op.get("mask") or Builder.before(op).constant(1, with_element(op.operands[0].type, I1))
    extents = op.result.true_shape if op.name == "tt.load" else None  # a dot may have extended it
    op.operands[position : position + 1] = [_filled(op, mask, 0, extents)]


def _check_assembly(op: Op) -> None:
    if not op.attrs["pure"] or any(isinstance(value.element, PointerType) for value in op.operands):
        raise CompilationError(
            f"Inline assembly that has effects or takes pointers needs extents that are powers of two, "
            f"but this tile's shape is {list(op.results[0].true_shape)}.",
            op.location,
            f"Use the shape {list(op.results[0].shape)}, and give the assembly a mask for the extra elements.",
        )


# Reductions and scans


def _pad_combination(op: Op) -> None:
    tile, axis = op.operands[0], op.attrs["axis"]
    # In a forward scan, the padding comes after all that is real.
    meets_padding = tile.true_shape[axis] < tile.shape[axis] and (op.name == "tt.reduce" or op.attrs["reverse"])
    identities = identities_of(op)
    if meets_padding and identities:
        extents = _with_extent(tile.true_shape, axis, tile.shape[axis])
        op.operands = [_filled(op, value, identity, extents) for value, identity in zip(op.operands, identities)]
    elif meets_padding or not _is_harmless(op):
        _combine_real_elements(op)


def _is_harmless(op: Op) -> bool:
    """Whether the combining function may be run on anything."""
    names = {inner.name for inner in op.regions[0].walk()}
    return effects_of(op) is Effect.NONE and names.isdisjoint((*DIVISIONS, *LOOPS))


def _combine_real_elements(op: Op) -> None:
    """Adds an operand that is true where the others are real, and combines two sides only if both are."""
    tile, (old,), count, is_harmless = op.operands[0], op.regions, len(op.operands), _is_harmless(op)
    everywhere = Builder.before(op).constant(1, with_element(tile.type, I1))
    op.operands.append(_filled(op, everywhere, 0, tile.shape))
    op.add_result(with_element(op.results[0].type, I1))
    body = Block([value.element for value in op.operands] * 2)
    op.regions, body.parent = [body], op
    (*left, left_is_real), (*right, right_is_real) = body.arguments[: count + 1], body.arguments[count + 1 :]
    builder = Builder(body, op.location)

    def combined(inside: Builder) -> list[Value]:
        copies = dict(zip(old.arguments, [*left, *right]))
        for inner in old.ops[:-1]:
            inside.insert(inner.clone(copies))
        return [copies.get(value, value) for value in old.terminator.operands]

    both_are_real = builder.arith("andi", left_is_real, right_is_real)
    real_side = [builder.select(left_is_real, a, b) for a, b in zip(left, right)]
    if is_harmless:
        results = [builder.select(both_are_real, a, b) for a, b in zip(combined(builder), real_side)]
    else:
        results = build_if(builder, both_are_real, combined, lambda _: real_side).results
    builder.op(old.terminator.name, [*results, builder.arith("ori", left_is_real, right_is_real)])


# Dots


def _pad_depth(dot: Op, step: int) -> None:
    """Both operands need zeros, since the other's padding may be infinite."""
    rank = len(dot.result.shape)
    depth = min(round_up(dot["a"].true_shape[-1], step), dot["a"].shape[-1])
    for position, axis in enumerate((rank - 1, rank - 2)):
        operand = dot.operands[position]
        if operand.true_shape[axis] < depth and not _extend_load(operand, axis, depth):
            dot.operands[position] = _filled(dot, operand, 0, _with_extent(operand.true_shape, axis, depth))


def _extend_load(operand: Value, axis: int, extent: int) -> bool:
    """If the operand is only loaded for this dot, and its masked elements are zeros, count those as part of it.

    It can then still go straight to shared memory.
    """
    path = [(operand, axis)]
    while step := path[-1][0].made_by(*_KEEP_ZEROS):
        axis = step.attrs["order"][axis] if step.name == "tt.trans" else axis
        path.append((step["src"], axis))
    load = path[-1][0].made_by(*LOADS)
    if load is None or not _gives_zeros(load, axis, extent):
        return False
    used_by = users(load.block)
    if any(sum(user.operands.count(value) for user in used_by[value]) > 1 for value, _ in path):
        return False
    for value, along in path:
        value.type = with_true_shape(value.type, _with_extent(value.true_shape, along, extent))
    return True


def _gives_zeros(load: Op, axis: int, extent: int) -> bool:
    """From the end of its tile to `extent`. A descriptor's block that is larger than the tile ends out of bounds."""
    if load.name == "tt.descriptor_load":
        return extent <= block_as_tile(load)[axis]
    other = load.get("other")
    return other is None or other.is_zero


# Reshapes


def _reshape_by_gather(op: Op, context: Context) -> None:
    builder, source, result = Builder.before(op), op["src"], op.result
    count = math.prod(result.shape)
    places = builder.value("tt.make_range", [], TensorType((count,), I32), start=0, end=count)
    indices = _reindexed(builder, places, result.shape, result.true_shape)
    indices = _reindexed(builder, indices, source.true_shape, source.shape)
    row = builder.value("tt.reshape", [source], TensorType((math.prod(source.shape),), source.element))
    gathered = builder.value("tt.gather", [row, indices], TensorType((count,), source.element), axis=0)
    replace_op(op, [builder.value("tt.reshape", [gathered], result.type)])
    message = f"This reshape from {list(source.true_shape)} to {list(result.true_shape)} goes through shared memory."
    remedy = "Split or merge axes so that the inner part is a power of two, or load the tile in its new shape."
    context.remark("cost", op.location, message, remedy)


def _reindexed(builder: Builder, indices: Value, old: Sequence[int], new: Sequence[int]) -> Value:
    """Row-major indices into the shape `old`, as those of the same coordinates in the shape `new`."""
    total = builder.constant(0, indices.type)
    for axis, extent in enumerate(old):
        coordinate = builder.arith("remui", builder.arith("divui", indices, math.prod(old[axis + 1 :])), extent)
        total = builder.arith("addi", total, builder.arith("muli", coordinate, math.prod(new[axis + 1 :])))
    return total
