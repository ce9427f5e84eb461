"""Keeps the descriptor accesses that TMA or TDM can make, and turns the others into accesses through pointers."""

from __future__ import annotations

from tilekit._analysis import InfoMap, axis_info
from tilekit._analysis.host_values import host_value
from tilekit._analysis.ordering import Ordering
from tilekit._analysis.strided import ALIGNMENT
from tilekit._backends.registry import backend_of
from tilekit._context import Context
from tilekit._errors import CompilationError
from tilekit._ir import Builder, Function, Op, Value, flows, substitute
from tilekit._ir.loops import LOOPS
from tilekit._ir.tile_ops import block_as_tile, tile_axes
from tilekit._ir.types import I1, I32, I64, DescriptorType, PointerType, TensorType, Type, with_element
from tilekit._passes.simplify.cse import cse
from tilekit._passes.simplify.dce import dce
from tilekit._passes.simplify.fold import fold
from tilekit._passes.simplify.licm import licm
from tilekit._reasons import Declined, Reason

ACCESSES = ("tt.descriptor_load", "tt.descriptor_store")


class _NoEngine(Reason):
    ABSENT = "{target} has none", ""
    DISABLED = "it is turned off", ""


def expand_descriptors(function: Function, context: Context) -> None:
    accesses = [op for op in function.body.walk() if op.name in ACCESSES]
    if not accesses:
        return
    target, expanded = context.target, []
    info, ordering = axis_info(function), Ordering(function, context.options)
    for op in accesses:
        if declined := _obstacle(op, context, info) or ordering.obstacle(op):
            context.decline(
                op.location, f"This goes through pointers and not by {target.copy_engine or 'TMA'}", declined
            )
            expanded.append(op)
        else:
            context.applied.add("tma")
            context.remark("applied", op.location, f"This block moves by {target.copy_engine}.")
    backend_of(target).lay_out_descriptors([op for op in accesses if op not in expanded], target)
    if expanded:
        fields = _fields(function)
        replaced = {result: new for op in expanded for result, new in zip(op.results, _expand(op, fields[op["desc"]]))}
        substitute(function.body, replaced)
        for clean_up in fold, licm, cse, dce:
            clean_up(function)


def _obstacle(op: Op, context: Context, info: InfoMap) -> Declined | None:
    if not context.target.copy_engine:
        return Declined(_NoEngine.ABSENT, target=context.target.name)
    if not context.allows("tma"):
        return Declined(_NoEngine.DISABLED)
    return backend_of(context.target).descriptor_obstacle(op, info)


def _fields(function: Function) -> dict[Value, list[Value]]:
    """Each descriptor's padding with NaN, base, shape and strides, passed on beside it wherever it goes."""
    fields: dict[Value, list[Value]] = {}

    def pass_on(operands: list[Value], start: int) -> None:
        operands += [field for value in operands[start:] if value in fields for field in fields[value]]

    def receive(models: list[Value]) -> None:
        for value in [value for value in models if isinstance(value.type, DescriptorType)]:
            rank = len(value.shape)
            types: list[Type] = [I1, PointerType(value.element), *[I32] * rank, *[I64] * rank]
            fields[value] = [value.add_sibling(type_) for type_ in types]

    ops = list(function.body.walk())
    for op in ops:
        if flows(op):
            receive(op.results)
            for region in op.regions:
                receive(region.arguments)
        elif op.name == "tt.make_tensor_descriptor":
            fields[op.result] = _promised(op)
        elif op.name == "arith.select" and op["true"] in fields:
            pairs = zip(fields[op["true"]], fields[op["false"]])
            fields[op.result] = [Builder.before(op).select(op["condition"], a, b) for a, b in pairs]
        elif op.name in ACCESSES and op["desc"] not in fields:
            raise CompilationError("This descriptor was not made by make_tensor_descriptor.", op.location)
    for op in ops:
        if op.name in (*LOOPS, "scf.yield", "scf.condition"):
            pass_on(op.operands, 0)
    return fields


def _promised(maker: Op) -> list[Value]:
    """A launch is refused unless the base and strides that it can work out are aligned."""
    builder, rank, size = Builder.before(maker), len(maker.result.shape), maker.result.element.bytes

    def aligned(value: Value, multiple: int) -> Value:
        is_checked = value.constant is None and host_value(value)
        return builder.value("tk.hint", [value], divisibility=(multiple,)) if is_checked else value

    strides = [*(aligned(stride, ALIGNMENT // size) for stride in maker.rest[rank:-1]), builder.constant(1, I64)]
    pads_with_nan = builder.constant(maker.attrs["padding"] == "nan", I1)
    return [pads_with_nan, aligned(maker["base"], ALIGNMENT), *maker.rest[:rank], *strides]


def _expand(op: Op, fields: list[Value]) -> list[Value]:
    builder, shape, element = Builder.before(op), op["desc"].shape, op["desc"].element
    pads_with_nan, base, *extents = fields
    axes, tile = tile_axes(op), TensorType(block_as_tile(op), element)
    pointers, inside = builder.splat(base, tile), builder.constant(1, with_element(tile, I1))
    for axis, (offset, extent, stride) in enumerate(zip(op.rest, extents, extents[len(shape) :])):
        index = builder.value("tt.make_range", [], TensorType((shape[axis],), I32), start=0, end=shape[axis])
        # An axis that the tile lacks has one index, which fits anywhere.
        place = axes.index(axis) if axis in axes else 0
        for other in (other for other in range(len(axes)) if other != place):
            index = builder.value(
                "tt.expand_dims", [index], TensorType((*index.shape[:other], 1, *index.shape[other:]), I32), axis=other
            )
        index = builder.arith("addi", index, builder.splat(offset, index.type))
        within = builder.arith(
            "andi", builder.compare("sge", index, 0), builder.compare("slt", index, builder.splat(extent, index.type))
        )
        wide = builder.value("arith.extsi", [index], with_element(index.type, I64))
        if axis < len(shape) - 1:
            wide = builder.arith("muli", wide, builder.splat(stride, index.type))
        pointers = builder.value(
            "tt.addptr", [pointers, builder.value("tt.broadcast", [wide], with_element(tile, I64))]
        )
        inside = builder.arith("andi", inside, builder.value("tt.broadcast", [within], inside.type))
    if op.name == "tt.descriptor_store":
        results = builder.op("tt.store", [pointers, op["value"], inside]).results
    else:
        fill = builder.constant(0, tile)
        if element.is_float:
            fill = builder.select(pads_with_nan, builder.constant(float("nan"), tile), fill)
        results = builder.op("tt.load", [pointers, inside, fill], [tile]).results
        results[0].name = op.result.name
    op.block.ops.remove(op)
    return results
