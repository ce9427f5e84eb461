"""Which variant a call gets: the one that was compiled for it, or a fallback that assumes less."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

from tilekit._errors import TilekitError
from tilekit._runtime.arrays import ArrayView
from tilekit._runtime.grid import Grid
from tilekit._runtime.launch_record import Numbers
from tilekit._runtime.launch_remarks import SMALLEST_GRID, ragged_wraps
from tilekit._runtime.tma_rules import tensor_map_errors, tensor_maps_of
from tilekit._runtime.variants import Cause, Variant


def for_arrays(variant: Variant, values: Sequence[Any]) -> Variant:
    """The variant, or its fallback that keeps the accesses to different arguments in order."""
    arrays = {at: value for at, value in enumerate(values) if isinstance(value, ArrayView)}
    written = [at for at in variant.compilation.traffic().written if at in arrays]
    if variant.signature.options.overlapping:
        return variant
    for first, second in itertools.product(written, arrays):
        if first != second and arrays[first].overlaps(arrays[second]):
            fallback = variant.fallbacks.for_overlapping_arrays()
            fallback.overlapping = first, second
            return fallback
    return variant


def for_signs(variant: Variant, grid: Sequence[int], values: Any) -> Variant:
    """The variant, or its fallback that does not count on indices being non-negative."""
    precondition = variant.compilation.sign_precondition()
    if precondition is None or precondition.holds(grid, values):
        return variant
    return variant.fallbacks.with_signed_division()


def for_launch(variant: Variant, grid: Grid, values: Sequence[Any] | Numbers) -> Variant:
    """The variant, or the fallback that leaves out whatever does not hold for this launch on its target."""
    arguments: Any = values  # only integers and addresses are read, by position
    if (signed := for_signs(variant, grid, arguments)) is not variant:
        return for_launch(signed, grid, values)
    variant.descriptor_rules().check(arguments)
    if _must_drop_tma(variant, grid, arguments):
        return for_launch(variant.fallbacks.without_tma(), grid, values)
    return variant


def _must_drop_tma(variant: Variant, grid: Grid, values: Any) -> bool:
    compilation = variant.compilation
    program = compilation.program()
    precondition = compilation.tma_precondition()
    if precondition and not precondition.holds(grid, values):
        return True
    errors = tensor_map_errors(program, values)
    if compilation.context.allows("tma"):
        return bool(errors or (tensor_maps_of(program) and variant.descriptor_rules().overruns(values)))
    if errors:  # of copies that the kernel itself asks for, so that no fallback is left
        raise errors[0]
    return False


def possible_fallbacks(variant: Variant) -> dict[Cause, Variant]:
    """All that `for_arrays` and `for_launch` could choose in its place, whatever the launch."""
    compilation, fallbacks = variant.compilation, variant.fallbacks
    pointers = [at for at, type_ in enumerate(variant.signature.types()) if type_.is_ptr()]
    may_overlap = len(pointers) > 1 and not compilation.traffic().written.isdisjoint(pointers)
    has_maps = compilation.context.allows("tma") and tensor_maps_of(compilation.program())
    found = {}
    if may_overlap and variant.replaces is None and not variant.signature.options.overlapping:
        found[Cause.ARRAYS_OVERLAP] = fallbacks.for_overlapping_arrays()
    if compilation.sign_precondition() and variant.cause is not Cause.TMA_UNPROVED:  # signs are checked before TMA
        found[Cause.SIGN_UNPROVED] = fallbacks.with_signed_division()
    if compilation.tma_precondition() or has_maps:
        found[Cause.TMA_UNPROVED] = fallbacks.without_tma()
    return found


def can_repeat(usual: Variant, variant: Variant, values: Sequence[Any]) -> bool:
    """Whether the fast launch path may learn what `for_arrays` chose.

    It takes arrays at one address to overlap, which an empty view does not. And it cannot see the overlap of arrays
    that their library takes for separate allocations, so disjoint ones would get a fallback that it learned from those.
    """
    arrays = [value for value in values if isinstance(value, ArrayView) and value.address]
    at_one_address = [(a, b) for a, b in itertools.combinations(arrays, 2) if a.address == b.address]
    if not all(a.overlaps(b) for a, b in at_one_address):
        return False
    return variant is usual or bool(at_one_address)


def for_compile(variant: Variant, numbers: Numbers, grid: Grid | None = None) -> Variant:
    """What a launch with these arguments would get, by default whatever its grid. It notes them as its latest."""
    expected = _expected(variant, grid, numbers)
    expected.latest.call = grid, numbers
    return expected


def on_target(variant: Variant) -> Variant:
    """The variant, except after a launch on cpu, which has no schedules: then what the target would have run."""
    latest = variant.latest
    if latest.device != "cpu" or latest.grid is None:
        return variant
    expected = _expected(variant, latest.grid, latest.numbers)
    expected.latest.device, expected.latest.call = latest.device, latest.call
    expected.latest.gpu, expected.latest.arrays = latest.gpu, latest.arrays
    return expected


def _expected(variant: Variant, grid: Grid | None, numbers: Numbers) -> Variant:
    """What the target would run, for a call that has not run there. With no grid, what the arguments alone decide."""
    if not numbers:
        return variant
    # A kernel that the target refuses is left as it is. The stage at fault raises when it is asked for.
    with contextlib.suppress(TilekitError):
        variant = for_signs(variant, grid or SMALLEST_GRID, numbers)
        if _may_lose_tma(variant, numbers):
            is_ragged = grid is None and ragged_wraps(variant, numbers)
            start = variant.fallbacks.without_tma() if is_ragged else variant
            variant = for_launch(start, grid or SMALLEST_GRID, numbers)
    return variant


def _may_lose_tma(variant: Variant, numbers: Numbers) -> bool:
    """Spares the other kernels a lowering that nobody has asked for."""
    return bool(variant.compilation.tma_precondition() or variant.descriptor_rules().overruns(numbers))
