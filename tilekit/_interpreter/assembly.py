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

_WORD = np.dtype(np.uint32)


def _register_types(value: Value, pack: int) -> list[np.dtype[Any]]:
    """The registers that hold `pack` elements of `value`. Narrow elements share one, and may not fill the last."""
    element = dtype_of(value)
    if pack == 1 or element.itemsize >= _WORD.itemsize:
        return [element] * pack
    return [_WORD] * math.ceil(pack * element.itemsize / _WORD.itemsize)


def _to_registers(rows: Array, pack: int, types: list[np.dtype[Any]]) -> list[Array]:
    """`rows` has each program's elements. A register gets an item for each pack; a short last pack repeats elements."""
    packs = np.pad(rows, [(0, 0), (0, -rows.shape[1] % pack)], mode="wrap").reshape(-1, pack)
    filled = np.zeros((len(packs), len(types)), types[0])
    filled.view(packs.dtype)[:, :pack] = packs
    return list(filled.T)


def _from_registers(registers: list[Array], result: Value, pack: int, programs: int) -> Array:
    count, element = math.prod(result.shape), dtype_of(result)
    filled = np.stack([np.broadcast_to(each, programs * math.ceil(count / pack)) for each in registers], axis=1)
    elements = filled.view(np.uint8) != 0 if element.kind == "b" else filled.view(element)
    return elements[:, :pack].reshape(programs, -1)[:, :count].reshape(programs, *result.shape)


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
        programs = max(map(len, tiles), default=1)
        inputs: list[Array] = []
        for tile, types in zip(tiles, taken):
            inputs += _to_registers(spread(tile, shape, programs).reshape(programs, -1), pack, types)
        outputs = iter(function(inputs))
        registers = [list(itertools.islice(outputs, len(types))) for types in given]
        return tuple(_from_registers(held, result, pack, programs) for held, result in zip(registers, op.results))

    return run
