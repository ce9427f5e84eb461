"""Has a descriptor whose block is a matrix with extra axes of one, such as [1, M, 1, K], load and store that matrix.

Kernels reshape such a block before a dot and after it. The reshape would take each tile through registers, though the
bytes in shared memory are the same.
"""

from __future__ import annotations

from tilekit._context import Context
from tilekit._ir import Builder, Function, Op, Value, users
from tilekit._ir.rewriter import replace_op
from tilekit._ir.tile_ops import kept_axes
from tilekit._ir.types import TensorType
from tilekit._passes.memory.descriptors import ACCESSES
from tilekit._passes.simplify.dce import dce
from tilekit._passes.simplify.fold import fold


def squeeze_blocks(function: Function, context: Context) -> None:
    if context.target.tdm:  # its descriptors fix the layout of their buffers, and so the rank
        return
    accesses = [op for op in function.body.walk() if op.name in ACCESSES]
    matrices = {op: matrix for op in accesses if (matrix := _matrix_in(op["desc"].shape))}
    for op, matrix in matrices.items():
        if op.name == "tt.descriptor_store":
            op.operands[1] = _reshaped(Builder.before(op), op["value"], matrix)
        else:
            _squeeze_load(op, matrix)
    if matrices:
        fold(function, context)
        dce(function)


def _matrix_in(block: tuple[int, ...]) -> tuple[int, ...] | None:
    axes = kept_axes(block, rank=2)
    return tuple(block[axis] for axis in axes) if len(block) > len(axes) == 2 else None


def _squeeze_load(load: Op, matrix: tuple[int, ...]) -> None:
    """Unless the kernel goes on to use the block as it is, as a batched dot does."""
    readers = users(load.block)[load.result]
    if all(reader.name == "tt.reshape" for reader in readers):
        builder, block = Builder.before(load), load.result
        tile = builder.value(load.name, load.operands, TensorType(matrix, block.element), **load.attrs)
        tile.name = block.name
        replace_op(load, [_reshaped(builder, tile, block.shape)])


def _reshaped(builder: Builder, tile: Value, shape: tuple[int, ...]) -> Value:
    """Below any casts, so that the reshape meets and undoes the kernel's own."""
    op = tile.op
    if op and op.definition.elementwise and op.definition.operands == ("src",):
        source = _reshaped(builder, op["src"], shape)
        return builder.value(op.name, [source], TensorType(shape, tile.element), **op.attrs)
    if op and op.name == "tt.expand_dims":
        return _reshaped(builder, op["src"], shape)
    return builder.value("tt.reshape", [tile], TensorType(shape, tile.element))
