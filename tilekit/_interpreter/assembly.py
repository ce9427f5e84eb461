"""Inline assembly, with the simulator's definitions of the instructions."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from tilekit._errors import CompilationError
from tilekit._forking import no_fork
from tilekit._interpreter.handlers import Handler
from tilekit._interpreter.programs import Group
from tilekit._interpreter.tiles import Tile, dense, dtype_of, spread
from tilekit._ir import Op, Value
from tilekit._memory import Array

_REGISTER_BYTES = 4


def _register_types(value: Value, pack: int) -> list[np.dtype[Any]]:
    """The registers that hold `pack` elements of `value`. Narrow elements share one."""
    element = dtype_of(value)
    if pack == 1 or element.itemsize >= _REGISTER_BYTES:
        return [element] * pack
    size = min(pack * element.itemsize, _REGISTER_BYTES)
    return [np.dtype(f"u{size}")] * (pack * element.itemsize // size)


def _to_registers(rows: Array, pack: int, types: list[np.dtype[Any]]) -> list[Array]:
    """`rows` has each program's elements. A register gets an item for each pack; a short last pack repeats elements."""
    whole_packs = np.pad(rows, [(0, 0), (0, -rows.shape[1] % pack)], mode="wrap")
    return list(np.ascontiguousarray(whole_packs).reshape(-1, pack).view(types[0]).T)


def _from_registers(registers: list[Array], result: Value, programs: int, packs: int) -> Array:
    side_by_side = np.stack([np.broadcast_to(register, programs * packs) for register in registers], axis=1)
    element = dtype_of(result)
    elements = side_by_side.view(np.uint8) != 0 if element.kind == "b" else side_by_side.view(element)
    return elements.reshape(programs, -1)[:, : math.prod(result.shape)].reshape(programs, *result.shape)


def assembly_handler(op: Op) -> Handler:
    with no_fork:  # the simulator is slow to import, and few kernels need it
        from tilekit._simulator.nvidia.ptx import UnknownInstruction
        from tilekit._simulator.nvidia.pure_code import function_of_code

    pack, shape = op.attrs["packed_element"], op.results[0].shape
    given, taken = ([_register_types(value, pack) for value in values] for values in (op.results, op.operands))
    try:
        function = function_of_code(op.attrs["asm_string"], op.attrs["constraints"], sum(given, []), sum(taken, []))
    except UnknownInstruction as unknown:
        remedy = "It runs arithmetic, logic and conversions. Try a simulator, such as sim:sm_90, or a GPU."
        raise CompilationError(f"the cpu device cannot run {unknown}.", op.location, remedy) from None

    def run(group: Group, op: Op, *operands: Tile) -> tuple[Array, ...]:
        tiles = [dense(operand) for operand in operands]
        programs, packs = max(map(len, tiles), default=1), math.ceil(math.prod(shape) / pack)
        inputs: list[Array] = []
        for tile, types in zip(tiles, taken):
            inputs += _to_registers(spread(tile, shape, programs).reshape(programs, -1), pack, types)
        outputs = iter(function(inputs))
        registers = [list(itertools.islice(outputs, len(types))) for types in given]
        return tuple(_from_registers(held, result, programs, packs) for held, result in zip(registers, op.results))

    return run
