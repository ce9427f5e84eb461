"""Layouts of AMD's shared memory (LDS) under which a tile's writers and readers keep to different banks."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import replace

from tilekit._analysis.resources import axis_bits
from tilekit._layouts import Encoding, LinearShared, PaddedShared, RegisterLayout, SwizzledShared, gf2, log2, unflatten
from tilekit._layouts.conversion import Access, offsets_in, plan_access, swizzled_order, units
from tilekit._targets import Target

_WIDEST = 16  # bytes
TRANSPOSED_BYTES = 8  # that a lane moves in a transposing read


def as_fetched(layout: RegisterLayout, size: int, target: Target) -> RegisterLayout | None:
    """The elements that each lane must fetch, for transposing reads to leave them in `layout`. None with no such read.

    What 16 lanes fetch, 8 bytes each and in their order, is rows of 16 elements. Each of them gets one column.
    """
    register, lane, run = layout.register, layout.lane, log2(TRANSPOSED_BYTES // size)
    if not target.transposing_reads or size > 2 or len(register) < run:
        return None
    return replace(layout, register=lane[:run] + register[run:], lane=lane[run:4] + register[:run] + lane[4:])


def _access(layout: RegisterLayout, order: tuple[int, ...], size: int) -> Access:
    return plan_access(offsets_in(order, layout), size)


def _at_once(access: Access, size: int, is_read: bool, target: Target) -> list[int]:
    """The bases of the offsets that one pass over the banks tries to serve."""
    width = max(access.width(size), 4)
    lanes = units(log2(min(4 * target.banks // width, target.warp_size)))
    special = target.wide_read_lanes if is_read and width == _WIDEST else ()
    return [gf2.apply(access.thread, lane) for lane in special or lanes]


def _passes(access: Access, size: int, is_read: bool, target: Target) -> int:
    """How many passes over the banks a wave's whole share takes."""
    width = max(access.width(size), 4)
    words = [offset * size // width for offset in _at_once(access, size, is_read, target)]
    banks = [word % (4 * target.banks // width) for word in words]
    conflicts = 1 << (gf2.rank(words) - gf2.rank(banks))
    groups_of_lanes, instructions = target.warp_size >> len(words), 1 << len(access.outer)
    return conflicts * groups_of_lanes * instructions


@functools.lru_cache(maxsize=256)
def conflict_free(
    writer: RegisterLayout, reader: RegisterLayout, fast: int, size: int, target: Target, least_run: int
) -> Encoding:
    """A matrix that runs along the axis `fast`: a plain swizzle if one is as good as the derived layout.

    Runs of `least_run` bytes stay together. Lanes that ask for parts of one word do not conflict.
    """
    shape = writer.shape
    writer = replace(writer, register=tuple(filter(None, writer.register)))
    along = axis_bits(shape, fast)
    low = list(itertools.takewhile(lambda bit: bit in reader.register, along[: log2(_WIDEST // size)]))
    low = max(low, along[: log2(max(least_run // size, 1))], key=len)
    plain = (*along, *axis_bits(shape, 1 - fast))
    sides = (writer, False), (reader, True)
    clashing = [
        [gf2.apply(plain, offset) for offset in _at_once(_access(layout, plain, size), size, is_read, target)]
        for layout, is_read in sides
    ]
    order = swizzled_order(low, clashing, plain, log2(4 * target.banks // size) - len(low))

    vector, slots = 1 << len(low), 4 * target.banks // size >> len(low)
    rows_in_banks = max(slots * vector // shape[fast], 1)
    phases = max(min(slots // rows_in_banks, shape[1 - fast]), 1)
    choices: list[Encoding] = [SwizzledShared(vector, rows_in_banks, phases, (fast, 1 - fast))]
    if math.prod(shape) > 1:
        choices.append(LinearShared(tuple(unflatten(basis, shape) for basis in order)))

    def cost(encoding: Encoding) -> int:
        order = encoding.shared_layout(shape).offset
        return sum(_passes(_access(layout, order, size), size, is_read, target) for layout, is_read in sides)

    return min(choices, key=cost)


def padded(writer: RegisterLayout, reader: RegisterLayout, fast: int, size: int) -> PaddedShared | None:
    """A layout for 32 banks in which all of a thread's addresses differ by constants. Under a swizzle they do not.

    Eight lanes move 16 bytes each at once. Such readers find theirs side by side. Such writers each write to another
    part of the buffer, and each part is followed by 16 bytes of padding.
    """
    shape, lanes = writer.shape, log2(8)
    along = axis_bits(shape, fast)
    vector, readers, writers = along[: log2(_WIDEST // size)], reader.lane[:lanes], writer.lane[:lanes]
    parts = [bit for bit in writers if bit not in readers]
    are_wide = size << len(vector) == _WIDEST and all(
        bit in writer.register and bit in reader.register for bit in vector
    )
    if not are_wide or not parts or any(bit.bit_count() != 1 for bit in readers + writers):
        return None
    low = [*vector, *sorted(readers, key=lambda bit: bit in writers)]
    others = [bit for bit in (*along, *axis_bits(shape, 1 - fast)) if bit not in low + parts]
    padding = (math.prod(shape) >> len(parts), _WIDEST // size)
    return PaddedShared.permuted((padding,), tuple(unflatten(bit, shape) for bit in low + others + parts))


def transposed(encoding: Encoding) -> Encoding:
    """The same memory, as the layout of the transposed matrix."""
    if isinstance(encoding, LinearShared):
        return replace(encoding, offset=tuple(basis[::-1] for basis in encoding.offset))
    if isinstance(encoding, PaddedShared):
        offset = tuple(basis[::-1] for basis in encoding.offset)
        return replace(encoding, order=encoding.order[::-1], shape=encoding.shape[::-1], offset=offset)
    assert isinstance(encoding, SwizzledShared)
    return replace(encoding, order=encoding.order[::-1])
