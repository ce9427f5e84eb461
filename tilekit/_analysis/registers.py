"""The registers that a thread needs, before the assembler has run."""

from __future__ import annotations

import itertools

from tilekit._analysis.resources import padding_registers
from tilekit._ir import Block, Value, users
from tilekit._ir.gpu_ops import WGMMA
from tilekit._ir.rewriter import enclosing
from tilekit._ir.tensor_memory_ops import TMEM_LOAD
from tilekit._ir.types import TensorType, size_in_bytes
from tilekit._layouts import Encoding

_REGISTERS_BESIDE_DATA = 24
_WEIGHTLESS = ("arith.constant", "tt.splat", "tt.broadcast", "tk.undefined")


def bytes_each(tile: Value, threads: int) -> float:
    """A thread's part of a tile. That of a padded one is often more than an even share, since all run the same code."""
    layout = _expected_layout(tile) if tile.shape != tile.true_shape else None
    return _bytes_in(layout, tile) if layout else size_in_bytes(tile.type) / threads


def _expected_layout(tile: Value) -> Encoding | None:
    """Until layouts are assigned, only dots have one. A tile of the same shape as a dot's result mostly follows it."""
    if isinstance(tile.type, TensorType) and tile.type.encoding:
        return tile.type.encoding
    dots = (op for op in tile.block.walk() if op.definition.is_dot and "layout" in op.attrs)
    return next((dot.attrs["layout"] for dot in dots if dot.result.true_shape == tile.true_shape), None)


def _bytes_in(encoding: Encoding, tile: Value) -> int:
    layout = encoding.register_layout(tile.shape)
    return tile.element.bytes * ((1 << len(layout.register)) - len(padding_registers(layout, tile.true_shape)))


def held_registers(value: Value) -> int:
    """Once layouts are assigned. Many threads may hold the same element, as they do of a row of biases."""
    return -(-_bytes_in(value.encoding, value) // 4) if value.shape else 1


def live_registers(block: Block) -> int:
    """Once layouts are assigned: a guess, from the most tiles of data that are alive between two ops.

    Indices are mostly worked out anew.
    """
    ops = list(block.walk())
    first = {op: number for number, op in enumerate(ops)}
    last = {op: first[op] + len(list(op.walk())) - 1 for op in ops}
    changes = [0] * len(ops)
    for value, readers in users(block).items():
        is_data = isinstance(value.type, TensorType) and (
            value.element.is_float or value.made_by("ttg.local_load", TMEM_LOAD)
        )
        if not is_data or value.made_by(*_WEIGHTLESS) or value.block.ops[0] not in first:
            continue
        if any(reader.name == WGMMA and reader["a"] is value for reader in readers):  # it reads until it is waited for
            readers = [*readers, value.block.terminator]
        holders = [enclosing(value.block, reader) for reader in readers]
        size = _bytes_in(value.encoding, value)
        changes[last[value.op] if value.op else first[value.block.ops[0]]] += size
        # A loop needs an outer value to its end, but its initial values only at its start.
        changes[
            max(first[holder] if holder is reader else last[holder] for holder, reader in zip(holders, readers))
        ] -= size
    return max(itertools.accumulate(changes)) // 4 + _REGISTERS_BESIDE_DATA
