"""Tensor descriptors, checked against the rules of TMA and TDM.

A descriptor is a row of int64: whether it pads with NaN, its base, its shape, then its strides in bytes.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilekit._interpreter.accesses import read, write
from tilekit._interpreter.handlers import handles
from tilekit._interpreter.programs import Group
from tilekit._interpreter.tiles import ADDRESS, Affine, Tile, dense, dtype_of, padded, per_program, unpadded
from tilekit._ir import Op
from tilekit._ir.tile_ops import block_as_tile, tile_axes, tile_of
from tilekit._memory import Array

_ALIGNMENT = 16


def _refuse(group: Group, op: Op, broken: Array, numbers: Array, problem: str, remedy: str) -> None:
    if broken.any():
        raise group.fault(op, problem.format(numbers[broken][0]), broken, remedy)


@handles("tt.make_tensor_descriptor")
def _make(group: Group, op: Op, base: Array, *extents: Array) -> Array:
    rank, size = len(op.result.shape), op.result.element.bytes
    shape, strides = extents[:rank], [stride * size for stride in extents[rank:]]
    past = base % _ALIGNMENT
    problem = "the descriptor's base is {} bytes past a multiple of 16"
    _refuse(group, op, past != 0, past, problem, "Start it on a multiple of 16 bytes, and offset the loads instead.")
    problem = "the descriptor's last stride is {}, but must be 1"
    _refuse(group, op, extents[-1] != 1, extents[-1], problem, "Put the contiguous dimension last.")
    for axis, stride in enumerate(strides[:-1]):
        problem = f"the descriptor's stride {axis} is {{}} bytes, but must be a multiple of 16 and not negative"
        _refuse(group, op, (stride % _ALIGNMENT != 0) | (stride < 0), stride, problem, "Pad the array's rows.")
    pads_with_nan = np.array([op.attrs["padding"] == "nan" and op.result.element.is_float], ADDRESS)
    return np.stack(np.broadcast_arrays(pads_with_nan, base, *shape, *strides), axis=1, dtype=ADDRESS)


def _block_addresses(group: Group, op: Op, descriptor: Array, offsets: Sequence[Array]) -> tuple[Tile, Array | None]:
    """The addresses of the block at `offsets`, and which of them are inside the descriptor's shape."""
    block, size = op["desc"].shape, op["desc"].element.bytes
    rank = len(block)
    past = offsets[-1].astype(ADDRESS) * size % _ALIGNMENT
    problem = "the innermost offset is {}, which is not a multiple of 16 bytes"
    _refuse(group, op, past != 0, offsets[-1], problem, f"Make it a multiple of {_ALIGNMENT // size} elements.")
    base, shape, strides = descriptor[:, 1], descriptor[:, 2 : 2 + rank], descriptor[:, 2 + rank :]
    corner = np.stack(np.broadcast_arrays(*offsets), axis=1, dtype=ADDRESS)
    starts = base + (corner * strides).sum(axis=1)
    steps = [index[None] for index in np.indices(block, sparse=True)]

    pointers: Tile
    if (strides == strides[0]).all():
        pointers = Affine.stepping(starts, block, tuple(strides[0].tolist()), ADDRESS)
    else:
        pointers = per_program(starts, rank) + sum(s * per_program(strides[:, i], rank) for i, s in enumerate(steps))
    inside = None
    for axis in np.flatnonzero(((corner < 0) | (corner + block > shape)).any(axis=0)):
        index = per_program(corner[:, axis], rank) + steps[axis]
        inside = (index >= 0) & (index < per_program(shape[:, axis], rank)) & (inside is None or inside)
    return pointers, inside


@handles("tt.descriptor_load")
def load_block(group: Group, op: Op, descriptor: Array, *offsets: Array) -> Array:
    pointers, inside = _block_addresses(group, op, descriptor, offsets)
    dtype = dtype_of(op["desc"])
    padding = per_program(np.where(descriptor[:, 0], np.nan, 0).astype(dtype), len(offsets))
    values = read(group, op, pointers, dtype, inside, padding).squeeze(_dropped_axes(op))
    return padded(values, block_as_tile(op), tile_of(op).shape, fill=1)


@handles("tt.descriptor_store")
def store_block(group: Group, op: Op, descriptor: Array, values: Array, *offsets: Array) -> None:
    for offset in offsets:
        problem = "a descriptor cannot store at the negative offset {}"
        _refuse(
            group,
            op,
            offset < 0,
            offset,
            problem,
            "A stored block may run past the end of the array, but cannot start before it.",
        )
    pointers, inside = _block_addresses(group, op, descriptor, offsets)
    tile = unpadded(dense(values), block_as_tile(op))
    write(group, op, pointers, np.expand_dims(tile, _dropped_axes(op)), inside)


def _dropped_axes(access: Op) -> tuple[int, ...]:
    """Those of the block that the tile lacks, in an array whose first axis is the programs'."""
    return tuple(1 + axis for axis in range(len(access["desc"].shape)) if axis not in tile_axes(access))
