"""Loads, stores and atomics on global memory and LDS, and the conflicts on LDS's banks."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

import numpy as np

from tilekit._memory import Array
from tilekit._numerics import apply_atomic
from tilekit._simulator import global_memory
from tilekit._simulator.amd.table import all_zero, generation_of, instruction, need_generation, need_whole_waves
from tilekit._simulator.counters import count_global, count_wavefronts
from tilekit._simulator.parser import Op
from tilekit._simulator.scalars import dtype_of
from tilekit._simulator.thread_steps import Listing
from tilekit._simulator.threads import Threads
from tilekit._simulator.values import Value, side_by_side

_LDS, _CONSTANT = "!llvm.ptr<3>", "!llvm.ptr<4>"
_BANKS = {"CDNA2": 32, "CDNA3": 32, "CDNA4": 64, "CDNA5": 64, "RDNA3": 32, "RDNA4": 32}
# The runs of four lanes that a 16-byte read serves at once, in the first half of a wave. The second half is alike.
_WIDE_READS = {
    "CDNA3": ((0, 20), (4, 16), (8, 28), (12, 24)),
    "CDNA4": ((0, 12, 20, 24), (4, 8, 16, 28)),
}


@functools.cache
def _phases(generation: str, lanes: int, size: int, is_read: bool) -> Array:
    """A row of lanes for each pass over the banks."""
    if is_read and size == 16 and generation in _WIDE_READS:
        runs = np.array(_WIDE_READS[generation])
        half = (runs[:, :, None] + np.arange(4)).reshape(len(runs), -1)
        return np.concatenate([half, half + 32])
    return np.arange(lanes).reshape(-1, min(_BANKS[generation] * 4 // max(size, 4), lanes))


def count_lds(threads: Threads, action: str, offsets: Array, size: int) -> None:
    generation = generation_of(threads)
    phases = _phases(generation, threads.launch.warp_size, size, action == "load")
    table = threads.by_lane(offsets, -1)[:, phases].reshape(-1, phases.shape[1])
    count_wavefronts(threads, action, table, size, _BANKS[generation])


def _count_of(type_: str) -> int:
    return int(type_[len("vector<") : type_.index("x")]) if type_.startswith("vector<") else 1


def _as_register(rows: Array, type_: str) -> Value:
    parts = tuple(np.ascontiguousarray(rows.view(dtype_of(type_)).T))
    return parts if type_.startswith("vector<") else parts[0]


def _as_parts(value: Value) -> tuple[Array, ...]:
    return value if type(value) is tuple else (value,)


def _read_lds(threads: Threads, addresses: Array, size: int) -> Array:
    offsets = threads.batch.shared.locate(threads, addresses, size)
    count_lds(threads, "load", offsets, size)
    return threads.batch.shared.load(threads, offsets, size)


def read_global(threads: Threads, addresses: Array, size: int) -> Array:
    reads_zeros = (addresses >= global_memory.ZEROS.start) & (addresses + size <= global_memory.ZEROS.stop)
    if reads_zeros.any():
        readers = np.flatnonzero(~reads_zeros)
        return read_some(threads, readers, addresses[readers], size)
    data = global_memory.load(threads, addresses, size)
    count_global(threads, "load", addresses, size)
    return data


def read_some(threads: Threads, readers: Array, addresses: Array, size: int) -> Array:
    """`readers` are the positions of the threads that read `addresses`. The others get zeros."""
    data = np.zeros((len(threads), size), np.uint8)
    if len(readers):
        data[readers] = read_global(threads[readers], addresses, size)
    return data


def _write_global(threads: Threads, addresses: Array, data: Array) -> None:
    global_memory.store(threads, addresses, data)
    count_global(threads, "store", addresses, data.shape[1])


@instruction("load")
def _load(listing: Listing, op: Op, operands: list[str]) -> Sequence[str]:
    type_ = op.last_type
    size = dtype_of(type_).itemsize * _count_of(type_)

    def load(threads: Threads, addresses: Array) -> Sequence[Value]:
        data = _read_lds(threads, addresses, size) if _LDS in op.text else read_global(threads, addresses, size)
        return [_as_register(data, type_)]

    def block_count(threads: Threads, axes: Array) -> Sequence[Value]:
        return [np.int32(threads.launch.clusters[axes[0]])]

    return listing.effect(block_count if _CONSTANT in op.text else load, operands, 1)


@instruction(r"amdgcn\.ds\.read\.tr(8|16)\.b64\.\w+")
def _transposing_read(listing: Listing, op: Op, operands: list[str], bits: str) -> Sequence[str]:
    """What 16 lanes read, in their order, is 4 rows of 16 halves or 8 rows of 16 bytes. Each lane gets one column."""
    count = 64 // int(bits)

    def read(threads: Threads, addresses: Array) -> Sequence[Value]:
        need_generation(threads, "transposing read", "CDNA4")
        need_whole_waves(threads, "a transposing read")
        rows = _read_lds(threads, addresses, 8).view(f"uint{bits}").reshape(-1, count, 16)
        return [_as_register(rows.swapaxes(1, 2).reshape(-1, count).copy(), op.last_type)]

    return listing.effect(read, operands, 1)


@instruction("getelementptr")
def _element_address(listing: Listing, op: Op, operands: list[str]) -> Sequence[str] | None:
    if step := re.search(rf"\[(-?\d+)\] .* {_LDS}, i8$", op.text):
        return [listing.pure(np.add, *operands, listing.constant(np.int32(step[1])))]
    return _hidden_argument(listing, op, operands)


@instruction(r"amdgcn\.implicitarg\.ptr")
def _hidden_argument(listing: Listing, op: Op, operands: list[str]) -> Sequence[str] | None:
    """A pointer into the hidden arguments is the number of its word. The first three count the blocks."""
    word = re.search(r"\[([0-2])\] .* i32$", op.text)
    return None if operands and not word else [listing.constant(np.int64(word[1] if word else 0))]


@instruction("store")
def _store(listing: Listing, op: Op, operands: list[str]) -> Sequence[str]:
    def store(threads: Threads, value: Value, addresses: Array) -> None:
        data = side_by_side(_as_parts(value)).view(np.uint8)
        size = data.shape[1]
        if _LDS in op.text:
            offsets = threads.batch.shared.locate(threads, addresses, size)
            threads.batch.shared.store(threads, offsets, data)
            count_lds(threads, "store", offsets, size)
        else:
            _write_global(threads, addresses, data)

    return listing.effect(store, operands)


@instruction(r"amdgcn\.make\.buffer\.rsrc")
def _buffer_descriptor(listing: Listing, op: Op, operands: list[str]) -> Sequence[str] | None:
    """It is held as its base and its size in bytes. Only a raw buffer is known: one with no stride and no swizzle."""

    def describe(threads: Threads, base: Array, stride: Array, size: Array, flags: Array) -> Sequence[Value]:
        checks_bytes = generation_of(threads).startswith("CDNA") or (flags >> 28 & 3 == 3).all()
        if stride.any() or not checks_bytes:
            raise threads.fault("this buffer descriptor does not compare offsets with a size in bytes")
        return [(base, size)]

    return listing.effect(describe, operands, 1)


def in_buffer(threads: Threads, descriptor: Value, offsets: Array, scalar: Array, size: int) -> tuple[Array, Array]:
    """The positions of the threads whose access lies inside the buffer, and their addresses.

    Chips differ on whether the scalar offset counts towards the buffer's end, so it must make no difference.
    """
    base, buffer_bytes = descriptor
    own, shared = (each.view(np.uint32).astype(np.int64) for each in (offsets, scalar))
    is_inside = own + size <= buffer_bytes
    if (bad := is_inside != ((own + shared) % 2**32 + size <= buffer_bytes)).any():
        raise threads.fault("the scalar offset takes this access across an end of its buffer", bad=bad)
    inside = np.flatnonzero(is_inside)
    return inside, (base + own + shared)[inside]


@instruction(r"amdgcn\.raw\.ptr\.buffer\.load")
def _buffer_load(listing: Listing, op: Op, operands: list[str]) -> Sequence[str] | None:
    type_ = op.last_type
    size = dtype_of(type_).itemsize * _count_of(type_)

    def load(threads: Threads, descriptor: Value, offsets: Array, scalar: Array) -> Sequence[Value]:
        return [_as_register(read_some(threads, *in_buffer(threads, descriptor, offsets, scalar, size), size), type_)]

    return listing.effect(load, operands[:3], 1) if all_zero(listing, operands[3:]) else None


@instruction(r"amdgcn\.raw\.ptr\.buffer\.store")
def _buffer_store(listing: Listing, op: Op, operands: list[str]) -> Sequence[str] | None:
    def store(threads: Threads, value: Value, descriptor: Value, offsets: Array, scalar: Array) -> None:
        data = side_by_side(_as_parts(value)).view(np.uint8)
        inside, addresses = in_buffer(threads, descriptor, offsets, scalar, data.shape[1])
        if len(inside):
            _write_global(threads[inside], addresses, data[inside])

    return listing.effect(store, operands[:4]) if all_zero(listing, operands[4:]) else None


def _update(threads: Threads, operation: str, addresses: Array, *operands: Value) -> Value:
    parts = list(zip(*map(_as_parts, operands)))
    size = parts[0][0].dtype.itemsize
    found = [global_memory.update(threads, operation, addresses + at * size, *part) for at, part in enumerate(parts)]
    count_global(threads, "atomic", addresses, size * len(parts))
    return tuple(found) if len(found) > 1 else found[0]


@instruction("atomicrmw")
def _atomic(listing: Listing, op: Op, operands: list[str]) -> Sequence[str]:
    operation = op.text.split()[0].removeprefix("_").replace("xchg", "exch")

    def in_lds(threads: Threads, addresses: Array, values: Array) -> Sequence[Value]:
        shared, size = threads.batch.shared, values.itemsize
        offsets = shared.locate(threads, addresses, size)
        shared.note_atomic(threads, offsets, size)
        count_lds(threads, "atomic", offsets, size)
        return [apply_atomic(operation, shared.bytes.view(values.dtype), offsets // size, values)]

    def in_global(threads: Threads, addresses: Array, value: Value) -> Sequence[Value]:
        return [_update(threads, operation, addresses, value)]

    return listing.effect(in_lds if _LDS in op.text else in_global, operands, 1)


@instruction("cmpxchg")
def _compare_and_swap(listing: Listing, op: Op, operands: list[str]) -> Sequence[str]:
    def swap(threads: Threads, addresses: Array, expected: Array, new: Array) -> Sequence[Value]:
        found = _update(threads, "cas", addresses, new, expected)
        return found, found == expected

    return listing.effect(swap, operands, 2)
