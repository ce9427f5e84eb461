"""Which views of one allocation overlap, found fast enough for a repeated launch."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tilekit._runtime.arrays import view_of

Pairs = tuple[tuple[int, int], ...]

_MAX_ARRANGEMENTS = 4096
_pairs_by_arrangement: dict[tuple[Any, ...], Pairs] = {}


def overlapping_pairs(arrays: Sequence[Any], addresses: Sequence[int], allocations: Sequence[int]) -> Pairs:
    """The positions of the arrays that may have a byte in common. The arrays are PyTorch's or CuPy's.

    Each is placed by its distance from the first array of its allocation. So a launch on other memory, or one that has
    moved on to the next rows, has the same arrangement, and its answer is known.
    """
    placed = []
    for at, allocation in enumerate(allocations):
        if allocations.count(allocation) > 1:
            array, first = arrays[at], allocations.index(allocation)
            strides = array.stride() if hasattr(array, "stride") else array.strides
            placed.append((at, first, addresses[at] - addresses[first], array.dtype, array.shape, strides))
    arrangement = tuple(placed)
    pairs = _pairs_by_arrangement.get(arrangement)
    if pairs is None:
        if len(_pairs_by_arrangement) >= _MAX_ARRANGEMENTS:
            _pairs_by_arrangement.clear()
        pairs = _pairs_by_arrangement[arrangement] = _compare(arrays, allocations)
    return pairs


def _compare(arrays: Sequence[Any], allocations: Sequence[int]) -> Pairs:
    views: list[Any] = [view_of("An argument", array) for array in arrays]
    pairs = itertools.combinations(range(len(arrays)), 2)
    return tuple((a, b) for a, b in pairs if allocations[a] == allocations[b] and views[a].overlaps(views[b]))
