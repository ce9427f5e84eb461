"""The layout of one side of a shape op, given the other's, such that no data moves."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from tilekit._analysis.resources import axis_bits
from tilekit._ir import Op, Value
from tilekit._ir.types import BufferType
from tilekit._layouts import Blocked, Encoding, Linear, RegisterLayout, Slice, blocked_for, flatten, log2, unflatten
from tilekit._layouts.conversion import is_plain

_LINE_BYTES, _SECTOR_BYTES, _VECTOR_BYTES = 128, 32, 16
FEW_STORES = 4
_SHUFFLES_OF_CONVERSION = 4  # for each element, there and back


def default_layout(shape: Sequence[int], warps: int, warp_size: int, pairs: bool = False) -> Blocked:
    sizes = [1] * (len(shape) - 1) + [2 if pairs else 1]
    return blocked_for(shape, sizes, range(len(shape))[::-1], warps, warp_size)


def along_rows(buffer: Value, warps: int, warp_size: int) -> Blocked:
    """For reading a buffer in whole vectors."""
    shape, offsets = buffer.shape, buffer.encoding.shared_layout(buffer.type.parent_shape or buffer.shape).offset  # type: ignore[union-attr]
    fast = len(shape) - 1 if not offsets or offsets[0] == 1 else 0
    width = min(_VECTOR_BYTES // buffer.element.bytes, 8, shape[fast], math.prod(shape) // (warps * warp_size) or 1)
    order = [fast, *(axis for axis in range(len(shape))[::-1] if axis != fast)]
    return blocked_for(shape, [width if axis == fast else 1 for axis in range(len(shape))], order, warps, warp_size)


def in_buffer_order(buffer: BufferType, vector: int, warps: int, warp_size: int) -> Linear:
    """Each thread has `vector` neighbours in the buffer, and each lane has those after the previous lane's."""
    elements = buffer.encoding.shared_layout(buffer.shape).offset
    lanes_from = log2(vector)
    warps_from = lanes_from + log2(warp_size)
    warps_end = warps_from + log2(warps)
    register = (*elements[:lanes_from], *elements[warps_end:])
    return Linear.of(
        RegisterLayout(buffer.shape, register, elements[lanes_from:warps_from], elements[warps_from:warps_end])
    )


def square_shares(shape: Sequence[int], warps: int, warp_size: int) -> Blocked:
    """For a tile made of a column and a row: each thread then needs the fewest elements of both."""
    sizes = [1] * len(shape)
    for _ in range(log2(max(math.prod(shape) // (warps * warp_size), 1))):
        sizes[min((axis for axis in range(len(shape)) if sizes[axis] < shape[axis]), key=sizes.__getitem__)] *= 2
    return blocked_for(shape, sizes, range(len(shape))[::-1], warps, warp_size)


def _bits_in_registers(layout: RegisterLayout, bits: Sequence[int]) -> int:
    """How many of the element `bits`, from the first on, a thread's registers hold: the log of its run along them."""
    return len(list(itertools.takewhile(lambda bit: bit in layout.register, bits)))


def for_scan(encoding: Encoding, shape: tuple[int, ...], axis: int, warps: int, warp_size: int) -> Encoding:
    """Each thread's run along the axis is totalled first, so one long run is far cheaper than many short ones."""
    layout, along = encoding.register_layout(shape), axis_bits(shape, axis)
    registers = 1 << len(layout.register)
    runs = registers >> _bits_in_registers(layout, along)
    shuffles = runs * sum(bit not in layout.register for bit in along)
    has_few_rows = math.prod(shape) < shape[axis] * warp_size  # so that the lanes must still share each
    if shuffles <= registers * (_SHUFFLES_OF_CONVERSION if has_few_rows else 1):
        return encoding
    sizes = [min(registers, extent) if at == axis else 1 for at, extent in enumerate(shape)]
    return blocked_for(shape, sizes, [*(at for at in range(len(shape))[::-1] if at != axis), axis], warps, warp_size)


def _mapped(layout: RegisterLayout, shape: tuple[int, ...], image: Callable[[int], int], *first: int) -> Encoding:
    register = (*first, *filter(None, map(image, layout.register)))
    return Linear.of(RegisterLayout(shape, register, tuple(map(image, layout.lane)), tuple(map(image, layout.warp))))


def _permuted(encoding: Encoding, shape: tuple[int, ...], order: Sequence[int]) -> Encoding:
    def permute(numbers: Sequence[int]) -> tuple[int, ...]:
        return tuple(numbers[axis] for axis in order)

    if isinstance(encoding, Blocked):
        sizes = map(permute, (encoding.size_per_thread, encoding.threads_per_warp, encoding.warps_per_cta))
        return Blocked(*sizes, order=tuple(order.index(axis) for axis in encoding.order))  # type: ignore[misc]
    result = permute(shape)
    return _mapped(
        encoding.register_layout(shape), result, lambda index: flatten(permute(unflatten(index, shape)), result)
    )


def result_layout(op: Op, encoding: Encoding) -> Encoding:
    source, result = op.operands[0].shape, op.results[0].shape
    if op.name == "tt.reduce":
        return Slice(op.attrs["axis"], encoding)
    if op.name == "tt.trans":
        return _permuted(encoding, source, op.attrs["order"])
    if op.name == "tt.expand_dims" and isinstance(encoding, Slice) and encoding.dim == op.attrs["axis"]:
        return encoding.parent
    if op.name in ("tt.reshape", "tt.expand_dims"):
        return _mapped(encoding.register_layout(source), result, lambda index: index)
    if op.name == "tt.join":
        return _mapped(encoding.register_layout(source), result, lambda index: index << 1, 1)
    if op.name == "tt.split":
        return _mapped(encoding.register_layout(source), result, lambda index: index >> 1)
    return encoding


def source_layout(op: Op, encoding: Encoding) -> Encoding:
    source, result = op.operands[0].shape, op.results[0].shape
    if op.name == "tt.expand_dims":
        return Slice(op.attrs["axis"], encoding)
    if op.name == "tt.trans":
        return _permuted(encoding, result, [op.attrs["order"].index(axis) for axis in range(len(result))])
    if op.name == "tt.reshape":
        return _mapped(encoding.register_layout(result), source, lambda index: index)
    if op.name == "tt.join":
        return _mapped(encoding.register_layout(result), source, lambda index: index >> 1)
    return encoding


def with_pairs_in_threads(encoding: Encoding, shape: tuple[int, ...]) -> Encoding:
    """A nearby layout in which neighbours along the last dimension share a thread."""
    layout = encoding.register_layout(shape)
    if 1 in layout.register:
        return encoding
    other = next(filter(None, layout.register), 0)
    return _mapped(layout, shape, lambda index: other if index == 1 else 0 if index == other else index, 1)


def coalesced_within_warps(source: RegisterLayout, wanted: Blocked, size: int) -> Encoding | None:
    """A layout that accesses whole lines as `wanted` does, but leaves every element in its warp."""
    shape, axis = source.shape, wanted.order[0]
    line = axis_bits(shape, axis)[: log2(_LINE_BYTES // size)]
    if not is_plain(source) or not all(source.warp) or set(line) & set(source.warp):
        return None
    # A float32 tile's rows often have two lines. One store for both is a little faster than a store for each.
    second_line = [bit for bit in axis_bits(shape, axis)[len(line) :][:1] if size == 4]
    everything = [1 << bit for bit in range(log2(math.prod(shape)))]
    order = [
        bit for bit in dict.fromkeys([*line, *second_line, *source.lane, *everything]) if bit and bit not in source.warp
    ]
    vector, lanes = log2(wanted.size_per_thread[axis]), len(source.lane)
    if len(order) < vector + lanes or vector > len(line):
        return None
    register = (*order[:vector], *order[vector + lanes :])
    return Linear.of(RegisterLayout(shape, register, tuple(order[vector : vector + lanes]), source.warp))


def stores_well_enough(held: RegisterLayout, wanted: Blocked, size: int, run_bytes: int) -> bool:
    """Whether a few stores fill whole sectors, so that a conversion would cost more than it saves.

    Where a row has whole lines, each store must also put `run_bytes` in every line that it touches.
    """
    along = axis_bits(held.shape, wanted.order[0])
    if not is_plain(held):
        return False
    vector_bits = _bits_in_registers(held, along[: log2(wanted.size_per_thread[wanted.order[0]])])
    run_bytes = run_bytes if size << len(along) >= _LINE_BYTES else _SECTOR_BYTES
    fills_sectors = all(bit in held.lane for bit in along[vector_bits : log2(run_bytes // size)])
    stores = 1 << (len(held.register) - vector_bits)
    return fills_sectors and stores <= FEW_STORES
