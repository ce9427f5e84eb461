"""The finding on low occupancy: what limits the blocks on a multiprocessor, and what would double them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilekit._analysis.occupancy import blocks_by_shared_memory, occupancy, shared_bytes_each
from tilekit._estimate import changes
from tilekit._estimate.search import Finding, Search, cost
from tilekit._estimate.timeline import is_async_load, slots_of
from tilekit._estimate.work import Build
from tilekit._layouts import round_up

_LOW_OCCUPANCY = 0.5
_ENOUGH_FOR_DOTS = 8  # warps. So many fill each other's waits, and smaller tiles would lose more than they gain
_BESIDE_TILES = 32  # registers that a thread needs however small its part of the tiles is


def more_warps(num_warps: int) -> str:
    return f"Use num_warps={2 * num_warps}, which halves each thread's part of a tile, or smaller tiles."


def low_occupancy(search: Search) -> Iterator[Finding]:
    work, build = search.work, search.build
    blocks, share, limit = build.occupancy
    if share >= _LOW_OCCUPANCY or build.persistent or work.blocks <= blocks * work.gpu.multiprocessors:
        return
    if limit == "shared memory":
        cause = f"each block takes {build.shared_bytes / 1024:.0f} KB of shared memory"
    elif limit == "registers":
        cause = f"each thread takes {build.registers} registers"
    else:
        return
    if not (registers := _registers_to_fit(build, 2 * blocks)):
        return
    needs_registers = registers < build.registers
    needs_shared = blocks_by_shared_memory(build.context.target, build.shared_bytes) < 2 * blocks
    shared_kb = shared_bytes_each(build.context.target, 2 * blocks) // 1024
    needs = [f"{registers} registers"] * needs_registers + [f"{shared_kb} KB of shared memory"] * needs_shared
    can_drop_stage = not needs_registers and any(is_async_load(op) and slots_of(op) > 2 for op in search.ops)
    if search.dots and not can_drop_stage and work.num_warps >= _ENOUGH_FOR_DOTS:
        return
    means = "fewer stages or smaller tiles" if can_drop_stage else "smaller tiles"
    remedy = f"Use {means}. At {' and '.join(needs)}, twice as many blocks would fit."
    changed = replace(work, resident=2 * blocks)
    if not can_drop_stage:
        changed = changes.with_smaller_programs(changed, 2)
    with_more_warps = (build.registers + build.spills + _BESIDE_TILES) / 2
    if search.dots and not can_drop_stage:  # smaller tiles reuse less, which takes back some or all of the gain
        changed = changes.with_larger_dots(changed, search.loads_under(build.ttir.location), 1 / 2)
    elif limit == "registers" and work.num_warps < 8 and with_more_warps <= registers:
        remedy = more_warps(work.num_warps)
    fit = "1 block fits" if blocks == 1 else f"{blocks} blocks fit"
    message = f"Occupancy is {share:.0%}: only {fit} on a multiprocessor, because {cause}."
    yield Finding(cost("occupancy", build.ttir.location, message, remedy), search.saving(changed))


def _registers_to_fit(build: Build, blocks: int) -> int:
    """The most that a thread may take, or 0 if so many blocks never fit."""
    target = build.context.target
    counts = range(round_up(target.thread_registers, 8), 0, -8)
    return next((count for count in counts if occupancy(target, build.threads, count, 0).blocks >= blocks), 0)
