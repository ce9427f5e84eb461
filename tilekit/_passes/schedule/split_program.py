"""With `num_ctas`, gives each block of a cluster its share of the rows of every tile that is stored.

Work goes backward from the stores: a value is copied with one axis cut where that is asked of it, and otherwise
stays whole. A descriptor load that stays whole is the same in every block, so one multicast serves them all.

The split is legal if:

1. the kernel's only effects are loads and plain stores;
2. no store may touch an array that another access does, since the blocks do not wait for each other;
3. every op between a store and the loads can give a part of its result from parts of its operands; and
4. each axis that is cut divides evenly among the blocks, and a descriptor's rows stay aligned.
"""

from __future__ import annotations

from dataclasses import replace

from tilekit._analysis.alias import Aliases
from tilekit._context import Context
from tilekit._ir import Builder, Effect, Function, Op, Value, flows
from tilekit._ir.carried import variables_of
from tilekit._ir.tile_ops import tile_axes
from tilekit._ir.types import I32, DescriptorType, TensorType, Type
from tilekit._layouts import is_power_of_two
from tilekit._passes.memory.descriptors import ALIGNMENT
from tilekit._passes.simplify.cse import cse
from tilekit._passes.simplify.dce import dce
from tilekit._passes.simplify.licm import licm
from tilekit._targets import Options

_STORES = ("tt.store", "tt.descriptor_store")
_FEWEST_ROWS = 8  # of a block's part of a multicast, so that it starts a swizzle pattern


class _Indivisible(Exception):
    def __init__(self, op: Op) -> None:
        self.op = op


def split_program(function: Function, context: Context) -> None:
    blocks = context.options.num_ctas
    if blocks == 1:
        return
    if blocks > context.target.max_cluster or function.attrs.get("tk.explicit"):
        message = f"num_ctas is left at 1: this kernel cannot have clusters of {blocks} on {context.target.name}."
        context.remark("declined", function.location, message)
        return
    trial = function.clone()
    try:
        _Split(trial, blocks).run(context.options)
    except _Indivisible as declined:
        context.remark("declined", declined.op.location, "num_ctas is left at 1: this cannot be divided by rows.")
        return
    function.body, function.attrs["tk.cluster"] = trial.body, blocks
    for clean_up in dce, licm, cse:
        clean_up(function)
    context.remark(
        "applied", function.location, f"Each of {blocks} blocks of a cluster computes its share of the rows."
    )
    for load in (op for op in function.body.walk() if op.name == "tt.descriptor_load"):
        shape = load.result.shape
        if (
            not load.attrs.pop("divided", False)
            and context.allows("multicast")
            and len(shape) == 2
            and shape[0] >= blocks * _FEWEST_ROWS
            and all(map(is_power_of_two, shape))
        ):
            load.attrs["multicast"] = blocks
            context.applied.add("multicast")
            context.remark("applied", load.location, "The blocks share this load by multicast, if it has a producer.")


class _Split:
    def __init__(self, function: Function, blocks: int) -> None:
        self.function = function
        self.blocks = blocks
        self.parts: dict[tuple[Value, int], Value] = {}
        self.requests: list[tuple[list[Value], int, int]] = []

    def run(self, options: Options) -> None:
        ops, aliases = list(self.function.body.walk()), Aliases(self.function, options)
        accesses = [op for op in ops if op.definition.effects is not Effect.NONE and op.name != "llvm.intr.assume"]
        for op in (op for op in accesses if op.definition.effects is not Effect.READ):
            if op.name not in _STORES or any(other is not op and aliases.overlap(op, other) for other in accesses):
                raise _Indivisible(op)
            self.cut(op["value"].type, 0, op)
            self.divide(op, 0)
        while self.requests:
            operands, position, axis = self.requests.pop()
            key = operands[position], axis
            if key not in self.parts:
                self.make(*key)
            operands[position] = self.parts[key]

    def cut(self, type_: Type, axis: int, op: Op) -> Type:
        if not isinstance(type_, TensorType | DescriptorType) or type_.shape[axis] % self.blocks:
            raise _Indivisible(op)
        is_row = isinstance(type_, DescriptorType) and axis == len(type_.shape) - 1
        if is_row and type_.shape[axis] * type_.element.bytes % (ALIGNMENT * self.blocks):
            raise _Indivisible(op)
        return replace(type_, shape=tuple(n // self.blocks if at == axis else n for at, n in enumerate(type_.shape)))

    def start(self, builder: Builder, extent: int) -> Value:
        return builder.arith("muli", builder.value("tk.cluster_rank", [], I32), extent // self.blocks)

    def make(self, value: Value, axis: int) -> None:
        op = value.op or value.block.parent
        if op is None or op.name == "scf.while":
            raise _Indivisible(op or value.block.terminator)
        part = self.cut(value.type, axis, op)
        if flows(op):
            variable = next(variable for variable in variables_of(op) if value in variable.values)
            for whole in variable.values:  # its result, and its block argument if the op is a loop
                self.parts[whole, axis] = whole.add_sibling(part, value.name)
            for operands, at in variable.sources:
                operands.append(operands[at])
                self.requests.append((operands, len(operands) - 1, axis))
            return
        builder, copy = Builder.after(op), op.clone({})
        for whole, result in zip(op.results, builder.insert(copy).results):
            result.type, self.parts[whole, axis] = self.cut(whole.type, axis, op), result
        if op.name == "tt.make_range":
            copy.attrs["end"] = copy.attrs["start"] + copy.result.shape[0]
            start = builder.splat(self.start(builder, value.shape[0]), part)
            self.parts[value, axis] = builder.arith("addi", copy.result, start)
        elif op.name not in ("arith.constant", "tt.splat", "tt.make_tensor_descriptor"):
            self.divide(copy, axis)

    def divide(self, op: Op, axis: int) -> None:
        """Ask for the parts of the operands that give this part of the op."""
        axes: dict[int, int] = {}
        if op.name in ("tt.descriptor_load", "tt.descriptor_store"):
            block, block_axis = op["desc"].shape, tile_axes(op)[axis]
            builder, at = Builder.before(op), len(op.operands) - len(op.rest) + block_axis
            op.operands[at] = builder.arith("addi", op.operands[at], self.start(builder, block[block_axis]))
            axes = {0: block_axis} if op.results else {0: block_axis, 1: axis}
            op.attrs.update({"divided": True} if op.results else {})
        elif op.definition.elementwise and op.name != "tk.hint":
            axes = {position: axis for position, value in enumerate(op.operands) if value.shape}
        elif op.name == "tt.broadcast":
            axes = {0: axis} if op["src"].shape[axis] > 1 else {}
        elif op.name == "tt.expand_dims":
            axes = {0: axis - (axis > op.attrs["axis"])}
        elif op.name == "tt.trans":
            axes = {0: op.attrs["order"][axis]}
        elif op.name == "tt.reduce":
            axes = dict.fromkeys(range(len(op.operands)), axis + (axis >= op.attrs["axis"]))
        elif op.name == "tt.dot" and len(op.result.shape) == 2:
            axes = {axis: axis, 2: axis}
        else:
            raise _Indivisible(op)
        self.requests += [(op.operands, position, cut) for position, cut in axes.items()]
