"""The work as it would be after a change to the kernel. A finding's cost is the time that its change would save."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import astuple, replace

from tilekit._analysis.occupancy import SCHEDULERS
from tilekit._analysis.pipes import Mix
from tilekit._analysis.slices import backward_slice
from tilekit._estimate.timeline import is_async_load, load_of, slots_of
from tilekit._estimate.work import DotWaits, Work
from tilekit._ir import Op
from tilekit._ir.loops import loop_around
from tilekit._ir.types import TensorType, size_in_bytes
from tilekit._passes.schedule.overlap import LEAST_COLUMNS_TO_DELAY
from tilekit._targets import MAX_STAGES


def with_fewer_instructions(work: Work, ops: Iterable[Op], share: float) -> Work:
    """Only `share` of the ops' instructions are left."""
    scaled = {op: Mix(*(share * figure for figure in astuple(work.mixes[op]))) for op in ops if op in work.mixes}
    return replace(work, mixes=work.mixes | scaled)


def with_less_traffic(work: Work, ops: Iterable[Op], l1: float = 1, l2: float = 1, dram: float = 1) -> Work:
    """These shares of the ops' traffic are left."""
    scaled = {
        op: replace(each, l1_cycles=l1 * each.l1_cycles, l2_bytes=l2 * each.l2_bytes, dram_bytes=dram * each.dram_bytes)
        for op in ops
        if (each := work.transfers.get(op))
    }
    return replace(work, transfers=work.transfers | scaled)


def with_prefetching(work: Work, ops: Iterable[Op], stages: float = 3) -> Work:
    """The loads run `stages - 1` iterations ahead. Where the GPU can, their tiles bypass the registers."""
    target = work.build.context.target
    late = [op for op in ops if op in work.transfers and not (is_async_load(op) and slots_of(op) > 1)]
    ahead = stages - 1 if target.async_copy else 1  # registers hold only one more tile
    work = replace(
        work, transfers=work.transfers | {op: replace(work.transfers[op], added_stages=ahead) for op in late}
    )
    if not target.async_copy:
        return work
    staging = [op for op in work.mixes if op.name in ("ttg.local_alloc", "ttg.local_store") and op.operands]
    staged = {op: load for op in staging if (load := load_of(op["src"])) and load in late}
    work = with_fewer_instructions(work, staged, 0)
    if any(op.definition.multiplies and op.definition.awaited_by for op in work.mixes):  # TMA copies their operands
        work = with_less_traffic(work, staged.values(), l1=0)
    return work


def with_producer(work: Work, loads: Sequence[Op], stages: int = 3) -> Work:
    """Another warp starts the loads. Their loops need no addresses and no barriers, and dots overlap the other work."""
    loops = set(filter(None, map(loop_around, loads)))
    barriers = [op for op in work.mixes if op.name == "ttg.barrier" and loop_around(op) in loops]
    addresses = [op for loop in loops for op in _address_arithmetic(loop, loads)]
    # It is the producer that waits for a free slot, so a third stage leaves the consumers no latency to wait for.
    work = with_prefetching(work, loads, MAX_STAGES if stages > 2 else stages)
    work = with_fewer_instructions(work, [*loads, *barriers, *addresses], 0)
    takes_turns = work.num_warps > SCHEDULERS
    return replace(
        with_less_traffic(work, loads, l1=0), dot_waits=DotWaits.NOT_IN_LOOPS if takes_turns else DotWaits.NOT_FOR_LAST
    )


def _address_arithmetic(loop: Op, loads: Sequence[Op]) -> list[Op]:
    body = loop.regions[0]
    needed = backward_slice((value for load in loads if loop_around(load) is loop for value in load.operands), body)
    return [value.op for value in needed if value.op and value.block is body and not value.op.definition.effects]


def with_first_stages(work: Work, loads: Sequence[Op], stages: int = 3) -> Work:
    """Once a loop of asynchronous dots has stages, it gets a producer too. That does little for narrow dots."""
    dots = [op for op in work.mixes if op.definition.multiplies and op.definition.awaited_by]
    dots = [op for op in dots if op["b"].shape[-1] >= LEAST_COLUMNS_TO_DELAY]
    gets_producer = work.build.context.allows("producer") and set(map(loop_around, dots)) & set(map(loop_around, loads))
    return (with_producer if gets_producer else with_prefetching)(work, loads, stages)


def with_shared_bytes(work: Work, more: float) -> Work | None:
    """None if they do not fit, or if a persistent kernel would lose blocks, whose shares of the grid are fixed."""
    build = replace(work.build, shared_bytes=work.build.shared_bytes + round(more))
    resident = build.occupancy.blocks
    if build.shared_bytes > build.context.target.shared_bytes or (build.persistent and resident < work.resident):
        return None
    return replace(work, build=build, resident=work.resident if build.persistent else resident)


def with_more_stages(work: Work, copies: Sequence[Op], more: int) -> Work | None:
    """Each ring has that many more slots. The first tile takes as long as before, and fewer blocks may fit."""
    deeper = {op: replace(work.transfers[op], added_stages=more) for op in copies}
    stage_bytes = sum(size_in_bytes(op["buffer"].type) for op in copies)
    return with_shared_bytes(replace(work, transfers=work.transfers | deeper), more * stage_bytes)


def with_longer_steps(work: Work, loops: Sequence[Op], factor: int) -> Work | None:
    """The same work in fewer iterations. Each has as many waits and scalar instructions as before."""
    inside = [op for loop in loops for body in loop.regions for op in body.walk() if op.block in work.counts]
    on_tiles = [op for op in inside if op in work.mixes and _works_on_tiles(op)]
    work = with_less_traffic(with_scaled_tiles(work, on_tiles, factor), inside, factor, factor, factor)
    work = replace(work, counts=work.counts | {op.block: work.counts[op.block] / factor for op in inside})
    # A ring may have more slots than the loop has stages, but only where there is room for them.
    stages = max(map(work.build.context.stages_of, loops))
    rings = [(slots_of(op), size_in_bytes(op["buffer"].type)) for op in filter(is_async_load, inside)]
    return with_shared_bytes(work, sum((factor * min(slots, stages) - slots) * size for slots, size in rings))


def _works_on_tiles(op: Op) -> bool:
    takes_tile = any(isinstance(value.type, TensorType) for value in (*op.operands, *op.results))
    return takes_tile or op.definition.multiplies


def with_scaled_tiles(work: Work, ops: Sequence[Op], factor: float) -> Work:
    """The ops have `factor` times the instructions, but the same barriers and chains of dependences."""
    scaled = with_fewer_instructions(work, ops, factor).mixes
    waits = {
        op: replace(scaled[op], barriers=mix.barriers, latency=mix.latency) for op in ops if (mix := work.mixes.get(op))
    }
    return replace(work, mixes=work.mixes | waits)


def with_wide_accesses(work: Work, ops: Iterable[Op]) -> Work:
    """Each thread moves 16 bytes at a time, and each sector that is fetched is used whole."""
    warp_size = work.build.context.target.warp_size
    for op in filter(work.transfers.__contains__, ops):
        transfer, access = work.transfers[op], work.transfers[op].access
        useful = max(access.elements * access.element_bytes * access.active * access.distinct, 32)
        requests = max(work.mixes[op].accesses, 1) * work.warps(op) if op in work.mixes else 1
        work = with_fewer_instructions(work, [op], min(max(useful / (16 * warp_size), work.warps(op)) / requests, 1))
        work = with_less_traffic(
            work,
            [op],
            l1=min(useful / 128 / max(transfer.l1_cycles, 1), 1),
            l2=min(useful / max(transfer.l2_bytes, 1), 1),
            dram=min(useful / max(access.burst_bytes, 1), 1),
        )
    return work


def with_smaller_programs(work: Work, factor: float) -> Work:
    """The same work, in `factor` times as many blocks."""
    everything = list(work.build.ttgir.body.walk())
    smaller = with_less_traffic(with_scaled_tiles(work, everything, 1 / factor), everything, *[1 / factor] * 3)
    return replace(smaller, blocks=max(round(work.blocks * factor), 1))


def with_larger_dots(work: Work, loads: Iterable[Op], factor: float) -> Work:
    """The same dots, in tiles of `factor` times the area. Each byte that is loaded serves more of them."""
    share = factor**-0.5
    mixes = {
        op: replace(mix, shared_bytes=share * mix.shared_bytes, operand_bytes=share * mix.operand_bytes)
        for op, mix in work.mixes.items()
    }
    return with_less_traffic(replace(work, mixes=mixes), loads, l1=share, l2=share)
