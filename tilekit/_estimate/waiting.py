"""Findings on loops that wait: for loads that start too late, or in iterations that do too little."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tilekit._errors import Location
from tilekit._estimate import changes
from tilekit._estimate.search import Finding, Search, cost, is_dot
from tilekit._estimate.timeline import is_async_load, slots_of
from tilekit._estimate.work import Work
from tilekit._ir import Op
from tilekit._ir.loops import loop_around
from tilekit._ir.types import size_in_bytes

_RING_BYTES, _MOST_STAGES = 32 * 1024, 8  # that are advised for a loop with no dot
_SHORT_STEP_BYTES, _FEWEST_TRIPS = 12 * 1024, 8  # of a loop that is advised to take larger steps


def exposed_latency(search: Search, explained: Iterable[Location]) -> Iterator[Finding]:
    """`explained` are the places where a remark already says why a load is not prefetched."""
    known = {op for location in explained for op in search.loads_under(location)}
    by_loop = defaultdict[Op, list[Op]](list)
    for op in search.loads_under(search.build.ttir.location):
        if op not in known and (loop := loop_around(op)) and _trips(search.work, loop) >= 2:
            by_loop[loop].append(op)
    for loop, loads in by_loop.items():
        worst = max(loads, key=lambda op: search.stalls.get(op, 0))
        if found := _why_exposed(search, loop, loads, worst):
            cause, remedy, changed = found
            message = f"Each iteration waits for {search.work.transfers[worst].access.array}, because {cause}."
            yield Finding(cost("latency", worst.location, message, remedy), search.saving(changed))


def _trips(work: Work, loop: Op) -> float:
    return float(work.counts[loop.regions[0]].sum() / work.counts[loop.block].sum())


def _why_exposed(search: Search, loop: Op, loads: Sequence[Op], worst: Op) -> tuple[str, str, Work] | None:
    """The cause, the remedy, and the work after it. None if more stages would not fit."""
    work, context, as_written = search.work, search.build.context, search.as_written(worst)
    has_dots, has_own_stages = any(map(is_dot, as_written.walk())), "tt.num_stages" in as_written.attrs
    stages = context.stages_of(as_written)
    is_while = loop.name == "scf.while"  # one that only counts has become a for loop
    is_scheduled = (has_dots or has_own_stages) and stages > 1 and not is_while

    def with_stages(count: int) -> str:
        """The launch's num_stages reaches only loops of dots that do not set their own."""
        if has_dots and not has_own_stages and not is_while:
            return f"Use num_stages={count}."
        if as_written.name == "scf.while":
            return f"Write it as a for loop over tl.range(..., num_stages={count})."
        return f"Loop over tl.range(..., num_stages={count})."

    if is_scheduled and work.transfers[worst].access.op.block is not as_written.regions[0]:
        missing = max(stages - slots_of(worst), 0) if is_async_load(worst) else 0
        changed = (
            changes.with_more_stages(work, [worst], missing)
            if missing
            else changes.with_prefetching(work, [worst], stages)
        )
        remedy = "Move the load out of the branch, and give it the condition as a mask."
        return ("a load in a branch is not prefetched as far as others", remedy, changed) if changed else None
    if is_async_load(worst) and (slots := slots_of(worst)) > 1:
        rings = [op for op in loads if is_async_load(op)]
        # A ring with fewer slots than were asked for has been cut to fit, and would be again.
        for more in (2, 1) if slots >= stages else ():
            if changed := changes.with_more_stages(work, rings, more):
                return f"{slots} stages do not cover the latency of memory", with_stages(slots + more), changed
        return None
    is_prefetched = any(row.line == worst.location.line and row.buffers for row in context.schedule)
    if (is_prefetched and not is_async_load(worst)) or is_scheduled:
        changed = changes.with_longer_steps(work, [loop], 2)
        return ("it is loaded at most one iteration ahead", "Take a step twice as large.", changed) if changed else None
    # A loop that loads for several iterations at once has a copy of each load for each. With stages, it would not.
    accesses = {work.transfers[op].access.op: work.transfers[op].access for op in loads}.values()
    batch = len(loads) // len(accesses)
    step_bytes = sum(access.elements * access.element_bytes for access in accesses)
    if has_dots:
        count = min(context.target.shared_bytes // step_bytes, 3 if context.target.async_copy else 2)
        cause = f"{'a while loop' if is_while else 'a loop with one stage'} does not prefetch"
        return (cause, with_stages(count), changes.with_first_stages(work, loads, count)) if count > 1 else None
    # The assembler overlaps a few iterations' loads by itself, so only many stages gain on that.
    count = min(max(_RING_BYTES // step_bytes, 3), _MOST_STAGES) if context.target.async_copy else 2
    remedy = f"{with_stages(count)} If the loop allows it, a larger step may gain more."
    prefetched = changes.with_prefetching(work, loads, 1 + max((count - 1) / batch, 1))
    longer = changes.with_longer_steps(work, [loop], 2)
    if longer and search.saving(longer) > 4 * search.saving(prefetched):
        return "it loads little at a time", "Take a step twice as large.", longer
    return f"{'a while' if is_while else 'this'} loop does not prefetch", remedy, prefetched


def short_steps(search: Search) -> Iterator[Finding]:
    """However little an iteration of a loop of dots loads, it waits for its tiles and for its dots."""
    work, by_loop = search.work, defaultdict[Op, list[Op]](list)
    for op in filter(is_async_load, search.loads_under(search.build.ttir.location)):
        by_loop[search.as_written(op)].append(op)
    for as_written, copies in by_loop.items():
        step_bytes = sum(size_in_bytes(op["buffer"].type) for op in copies)
        # A producer has its own copy of the loop.
        inner = [*copies, *filter(is_dot, search.ops)]
        loops = [
            loop for loop in dict.fromkeys(map(loop_around, inner)) if loop and loop.location == as_written.location
        ]
        trips = (_trips(work, loop) for loop in loops)
        has_one_dot = sum(map(is_dot, as_written.walk())) == 1
        if not has_one_dot or step_bytes > _SHORT_STEP_BYTES or min(trips, default=0) < _FEWEST_TRIPS:
            continue
        factor = 4 if 2 * step_bytes <= _SHORT_STEP_BYTES else 2
        if changed := changes.with_longer_steps(work, loops, factor):
            message = f"An iteration loads only {step_bytes:,} bytes, so its waits take much of its time."
            remedy = f"Take a step {factor} times as large, if the rest of the loop allows it."
            yield Finding(cost("short steps", as_written.location, message, remedy), search.saving(changed))
