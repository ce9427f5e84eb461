"""How a tile moves between two layouts: by renaming registers, by shuffles, or through shared memory.

These plans give the passes their costs and scratch sizes, and the lowering its instructions.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from tilekit._layouts import RegisterLayout, gf2, log2
from tilekit._targets import Target

_WIDEST = 16  # bytes that a thread moves at once
_ALL_BANKS = 128
_MOST_SHUFFLES = 8


def combinations(bases: Sequence[int]) -> list[int]:
    """The image of every input, in order."""
    images = [0]
    for basis in bases:
        images += [image ^ basis for image in images]
    return images


def coordinates_in(bases: Sequence[int], vectors: Sequence[int]) -> tuple[int, ...]:
    found = tuple(gf2.solve(bases, vector) for vector in vectors)
    assert None not in found, "the bases must span the vectors"
    return tuple(bits or 0 for bits in found)


def offsets_in(order: Sequence[int], layout: RegisterLayout) -> RegisterLayout:
    """The layout with offsets for bases, in shared memory whose offset bits stand for the elements in `order`."""
    return RegisterLayout((), *(coordinates_in(order, bases) for bases in (layout.register, layout.lane, layout.warp)))


def units(count: int) -> list[int]:
    return [1 << bit for bit in range(count)]


def is_plain(layout: RegisterLayout) -> bool:
    """Whether each bit of an element's index comes from one register, lane or warp bit."""
    used = [basis for basis in layout.register + layout.lane + layout.warp if basis]
    return len(set(used)) == len(used) and all(basis.bit_count() == 1 for basis in used)


class Access(NamedTuple):
    """The instructions that move a thread's registers to or from shared memory. Offsets count elements."""

    kind: Literal["vector", "matrices", "transposed"]
    inner: tuple[int, ...]  # the bases of the register numbers in one instruction
    thread: tuple[int, ...]  # the bases of the offset that each thread gives
    outer: tuple[tuple[int, int], ...]  # the bases of each instruction's first register number, and of its offset

    def instructions(self) -> Iterator[tuple[list[int], int]]:
        inner = combinations(self.inner)
        for first, offset in zip(*(combinations([pair[side] for pair in self.outer]) for side in (0, 1))):
            yield [first ^ register for register in inner], offset

    def width(self, size: int) -> int:
        return size << len(self.inner) if self.kind == "vector" else _WIDEST

    def lanes_at_once(self, size: int) -> tuple[int, ...]:
        return self.thread[: log2(_ALL_BANKS // max(self.width(size), 4))]

    def conflicts(self, size: int) -> int:
        """How many different words the busiest bank is asked for at once."""
        unit = max(self.width(size), 4)
        words = [offset * size // unit for offset in self.lanes_at_once(size)]
        banks = [word % (_ALL_BANKS // unit) for word in words]
        return 1 << (gf2.rank(words) - gf2.rank(banks))

    def cost(self, size: int) -> int:
        wavefronts = max((size << len(self.inner)) // 4, 1) * self.conflicts(size)
        return (wavefronts + 1) << len(self.outer)


def plan_access(offsets: RegisterLayout, size: int, matrices: bool = False, widest: int = _WIDEST) -> Access:
    """The cheapest way for a layout whose bases are `offsets` in shared memory, of elements of `size` bytes."""
    register, threads = offsets.register, offsets.lane + offsets.warp

    def run(limit: int, others: Sequence[int]) -> list[int]:
        """The register numbers that step through neighbouring offsets, for up to `limit` bytes."""
        found: list[int] = []
        while size << len(found) < limit and not any(offset >> len(found) & 1 for offset in others):
            if (number := gf2.solve(register, 1 << len(found))) is None:
                break
            found.append(number)
        return found

    def beyond(contiguous: Sequence[int]) -> list[tuple[int, int]]:
        """The other register numbers, each moved to the start of its run, with their offsets."""
        numbers = gf2.extend(contiguous, units(len(register)))
        aligned = [number ^ gf2.apply(contiguous, gf2.apply(register, number)) for number in numbers]
        return [(number, gf2.apply(register, number)) for number in aligned]

    def by_matrices(
        kind: Literal["matrices", "transposed"], word: list[int], rows: Sequence[int], rest: list[tuple[int, int]]
    ) -> Iterator[Access]:
        numbers, starts = [number for number, _ in rest[:2]], [offset for _, offset in rest[:2]]
        thread = (*rows, *(starts + [0, 0])[:2], *offsets.warp)
        if not any(offset * size % _WIDEST for offset in (*thread, *(offset for _, offset in rest))):
            yield Access(kind, (*word, *numbers), thread, tuple(rest[2:]))

    vector = run(widest, threads)
    plans = [Access("vector", tuple(vector), threads, tuple(beyond(vector)))]
    # ldmatrix and stmatrix move rows of 16 bytes. Four neighbouring lanes hold a 4-byte word of a row each, or, in the
    # transposed form, lanes that are four apart hold a 16-bit element each.
    if matrices and size <= 4:
        word, lane = run(4, threads), offsets.lane
        if size << len(word) == 4 and (lane[0] * size, lane[1] * size) == (4, 8):
            plans += by_matrices("matrices", word, lane[2:], beyond(word))
        if size == 2 and lane[2:] == (1, 2, 4) and register:
            plans += by_matrices("transposed", [1], (register[0], *lane[:2]), beyond([])[1:])
    return min(plans, key=lambda plan: plan.cost(size))


class Shuffle(NamedTuple):
    """Where each register of the result comes from. With no lane to change, it is a mere renaming."""

    register: tuple[int, ...]  # source register numbers, by bit of the result's
    lane_by_register: tuple[int, ...]
    lane_by_thread: tuple[int, ...]
    moves: bool


@functools.lru_cache(maxsize=1024)
def plan_shuffle(source: RegisterLayout, result: RegisterLayout) -> Shuffle | None:
    """A plan that stays inside each warp's registers, if there is one and it is short."""
    found = [gf2.solve(source.register + source.lane, basis) for basis in result.register]
    changes = [gf2.solve(source.lane, a ^ b) for a, b in zip(source.lane + source.warp, result.lane + result.warp)]
    if None in found or None in changes:
        return None
    count = len(source.register)
    by_register = tuple((bits or 0) >> count for bits in found)
    own = units(len(source.lane)) + [0] * len(source.warp)
    moves = any(by_register) or any(changes)
    if moves and 1 << sum(map(bool, result.register)) > _MOST_SHUFFLES:
        return None
    by_thread = tuple(bit ^ (change or 0) for bit, change in zip(own, changes))
    return Shuffle(tuple((bits or 0) % (1 << count) for bits in found), by_register, by_thread, moves)


class SharedConversion(NamedTuple):
    """A layout conversion through shared memory. The accesses number the registers of one round."""

    store: Access
    load: Access
    rounds: tuple[int, ...]  # the bases of the elements that each round starts at
    bytes: int
    within_warps: bool


def without(layout: RegisterLayout, registers: Sequence[int]) -> RegisterLayout:
    return replace(layout, register=tuple(basis for basis in layout.register if basis not in registers))


@functools.lru_cache(maxsize=1024)
def plan_shared_conversion(
    source: RegisterLayout, result: RegisterLayout, size: int, target: Target
) -> SharedConversion:
    # Step 1: a tile that is too large goes in rounds, split by registers that both layouts have. Rounds are cheap
    # where they need no barrier, so a conversion within warps has smaller ones.
    within_warps = source.warp == result.warp and all(source.warp) and is_plain(source) and is_plain(result)
    budget = target.warp_scratch_bytes << len(source.warp) if within_warps else target.conversion_bytes
    bits = gf2.rank(source.register + source.lane + source.warp)
    common = [basis for basis in source.register if basis in result.register]
    spare = sorted(common[log2(max(4 // size, 1)) :], reverse=True) if is_plain(source) and is_plain(result) else []
    rounds = spare[: max(bits - log2(budget // size), 0)]
    source, result = without(source, rounds), without(result, rounds)
    # Matrix stores cannot be guarded, so they are no use where some threads hold copies.
    matrices = target.matrix_stores and all(source.lane + source.warp), target.matrix_loads

    def accesses(order: Sequence[int]) -> list[Access]:
        """The store and the load, if the offset bits stand for the elements in `order`."""
        return [plan_access(offsets_in(order, layout), size, can) for layout, can in zip((source, result), matrices)]

    # Step 2: try each choice of the elements that lie side by side. Swizzle the rest, so that neither side's lanes
    # meet in a bank, and keep the cheapest.
    everything = source.lane + source.register + source.warp
    plans = []
    for low in dict.fromkeys(_contiguous_choices(source, result, size)):
        order = [*low, *gf2.extend(low, everything)]
        clashing = [[gf2.apply(order, offset) for offset in plan.lanes_at_once(size)] for plan in accesses(order)]
        plans.append(accesses(swizzled_order(low, clashing, everything, log2(_ALL_BANKS // size) - len(low))))
    store, load = min(plans, key=lambda pair: sum(plan.cost(size) for plan in pair))
    return SharedConversion(store, load, tuple(rounds), size << (bits - len(rounds)), within_warps)


def _contiguous_choices(source: RegisterLayout, result: RegisterLayout, size: int) -> Iterator[tuple[int, ...]]:
    """Candidates for the elements that lie side by side in 16 bytes."""
    most = log2(_WIDEST // size)
    common = [basis for basis in source.register if basis in result.register]
    yield tuple(common[:most])
    for layout in source, result:
        registers = (*common, *gf2.extend(common, layout.register))
        yield registers[:most]
        if size <= 4 and len(registers) >= most - 2:
            yield tuple(gf2.extend((), registers[: most - 2] + layout.lane[:2]))
        if size == 2:
            yield tuple(gf2.extend((), layout.lane[2:5]))


def swizzled_order(
    low: Sequence[int], clashing: Sequence[list[int]], everything: Sequence[int], banks: int
) -> list[int]:
    """The element for each offset bit, such that neither side's lanes differ by whole rows of banks alone."""
    writers, readers = (gf2.extend(low, [*lanes, *everything])[:banks] for lanes in clashing)
    only_readers = gf2.extend([*low, *writers], readers)
    only_writers = gf2.extend([*low, *readers], writers)
    order = [*low, *writers, *(a ^ b for a, b in zip(only_writers, only_readers))]
    return order + gf2.extend(order, everything)
