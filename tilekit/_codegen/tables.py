"""The small tables in shared memory that tell a persistent kernel's blocks which programs to run."""

from __future__ import annotations

from functools import partial

from tilekit._codegen.emitter import Reg
from tilekit._codegen.state import Lowering, Tile, register_type, rule
from tilekit._ir import Op
from tilekit._ir.gpu_ops import ARGSORT, BUFFER_ELEMENT, KEYS_AT_ONCE, SCATTER

_KEY_BYTES, _KEYS_IN_LOAD = 4, 4


@rule(ARGSORT)
def _argsort(state: Lowering, op: Op) -> None:
    """Each thread counts the keys above its own, which needs no barriers."""
    emit, threads = state.emit, state.team.warps * state.target.warp_size
    for first in range(0, op["keys"].shape[0], threads):
        number = emit.add(state.team.thread, first)
        emit.when(emit.compare("ult", number, state.scalar(op["count"])), partial(_place, state, op, number))


def _place(state: Lowering, op: Op, number: Reg) -> None:
    emit, keys, index = state.emit, state.scalar(op["keys"]), op["order"].element
    (own,) = state.primitives.load_shared(_address(state, keys, number, _KEY_BYTES), "i32", 1)

    def count_higher(first: Reg, carried: list[Reg]) -> list[Reg]:
        (rank,), start = carried, _address(state, keys, first, _KEY_BYTES)
        for offset in range(0, KEYS_AT_ONCE, _KEYS_IN_LOAD):
            for key in state.primitives.load_shared(emit.add(start, offset * _KEY_BYTES), "i32", _KEYS_IN_LOAD):
                rank = emit.add(rank, emit.resize(emit.compare("sgt", key, own), "i32"))
        return [rank]

    zero, step = emit.constant(0, "i32"), emit.constant(KEYS_AT_ONCE, "i32")
    (rank,) = emit.loop([zero, state.scalar(op["count"]), step], [zero], count_higher)
    place = _address(state, state.scalar(op["order"]), rank, index.bytes)
    state.primitives.store_shared(place, [emit.resize(number, register_type(index))], None)


@rule(SCATTER)
def _scatter(state: Lowering, op: Op) -> None:
    layout, buffer = state.register_layout(op["indices"]), state.scalar(op["buffer"])
    is_owner = state.owner(layout.lane + layout.warp)
    for index, value, is_kept in zip(*(state[op[name]] for name in ("indices", "values", "mask"))):
        address = _address(state, buffer, index, op["buffer"].element.bytes)
        state.primitives.store_shared(address, [value], state.emit.both(is_owner, is_kept))


@rule(BUFFER_ELEMENT)
def _element(state: Lowering, op: Op) -> list[Tile]:
    address = _address(state, state.scalar(op["buffer"]), state.scalar(op["index"]), op.result.element.bytes)
    return [state.primitives.load_shared(address, register_type(op.result.element), 1)]


def _address(state: Lowering, buffer: Reg, index: Reg, size: int) -> Reg:
    return state.emit.add(buffer, state.emit.binary("mul", index, size))
