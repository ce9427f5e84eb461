"""The small tables in shared memory that tell a persistent kernel's blocks which programs to run."""

from __future__ import annotations

from collections.abc import Callable

from tilekit._codegen.emitter import Reg
from tilekit._codegen.state import Lowering, Tile, register_type, rule
from tilekit._ir import Op
from tilekit._ir.gpu_ops import ARGSORT, BUFFER_ELEMENT, KEYS_AT_ONCE, SCATTER
from tilekit._layouts import log2

_KEY_BYTES, _KEYS_IN_LOAD = 4, 4
_RUN = 32  # keys: one for each bank, so that searches never conflict


@rule(ARGSORT)
def _argsort(state: Lowering, op: Op) -> None:
    """A key's rank is the number of higher ones. Short runs are sorted first, so that a search can count those."""
    emit, count = state.emit, state.scalar(op["count"])
    searched = emit.binary("and", emit.add(count, KEYS_AT_ONCE - 1), -KEYS_AT_ONCE)
    _for_keys(state, op, searched, _place_in_run)
    state.barrier()
    _for_keys(state, op, count, _place_in_order)


def _for_keys(state: Lowering, op: Op, count: Reg, work: Callable[[Lowering, Op, Reg], None]) -> None:
    threads = state.emit.constant(state.team.warps * state.target.warp_size, "i32")

    def iteration(number: Reg, _: list[Reg]) -> list[Reg]:
        work(state, op, number)
        return []

    state.emit.loop([state.team.thread, count, threads], [], iteration)


def _key(state: Lowering, address: Reg) -> Reg:
    return state.primitives.load_shared(address, "i32", 1)[0]


def _place_in_run(state: Lowering, op: Op, number: Reg) -> None:
    emit, keys = state.emit, state.scalar(op["keys"])
    own, place = _key(state, _address(state, keys, number, _KEY_BYTES)), emit.binary("and", number, -_RUN)
    run = _address(state, keys, place, _KEY_BYTES)
    for offset in range(0, _RUN, _KEYS_IN_LOAD):
        for key in state.primitives.load_shared(emit.add(run, offset * _KEY_BYTES), "i32", _KEYS_IN_LOAD):
            place = emit.add(place, emit.resize(emit.compare("sgt", key, own), "i32"))
    state.primitives.store_shared(_address(state, state.scratch(op), place, _KEY_BYTES), [own], None)


def _place_in_order(state: Lowering, op: Op, number: Reg) -> None:
    emit, index = state.emit, op["order"].element
    own = _key(state, _address(state, state.scalar(op["keys"]), number, _KEY_BYTES))

    def search_runs(first: Reg, carried: list[Reg]) -> list[Reg]:
        (higher_bytes,), start = carried, _address(state, state.scratch(op), first, _KEY_BYTES)
        for offset in range(0, KEYS_AT_ONCE, _RUN):  # several at once, since each step waits for a load
            run = emit.add(start, offset * _KEY_BYTES)
            higher_bytes = emit.add(higher_bytes, emit.binary("sub", _past_higher(state, run, own), run))
        return [higher_bytes]

    zero, step = emit.constant(0, "i32"), emit.constant(KEYS_AT_ONCE, "i32")
    (higher_bytes,) = emit.loop([zero, state.scalar(op["count"]), step], [zero], search_runs)
    rank = emit.binary("lshr", higher_bytes, log2(_KEY_BYTES))
    place = _address(state, state.scalar(op["order"]), rank, index.bytes)
    state.primitives.store_shared(place, [emit.resize(number, register_type(index))], None)


def _past_higher(state: Lowering, run: Reg, own: Reg) -> Reg:
    """The address after the keys of a sorted run that are higher than this one, by bisection."""
    emit, address = state.emit, run
    for step in [*(_RUN >> level for level in range(1, log2(_RUN) + 1)), 1]:
        is_higher = emit.compare("sgt", _key(state, emit.add(address, (step - 1) * _KEY_BYTES)), own)
        address = emit.select(is_higher, emit.add(address, step * _KEY_BYTES), address)
    return address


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
