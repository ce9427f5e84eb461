"""Ops that combine elements across threads: reductions, scans, gathers and histograms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilekit._analysis.resources import across_warps, axis_bits, warp_runs
from tilekit._codegen.buffers import View, read, store_tile
from tilekit._codegen.convert import convert_through_shared
from tilekit._codegen.emitter import Reg
from tilekit._codegen.state import Lowering, Tile, rule
from tilekit._ir import Op
from tilekit._ir.combining import EXTREMA, IDENTITIES, LAST_INDEX, commutative_op, extremum_with_index
from tilekit._layouts import RegisterLayout, log2
from tilekit._layouts.conversion import combinations, units

# One register of each operand, and a thread's rows by the part of their element's index that registers give.
Row = Sequence[Reg]
Rows = dict[int, Row]
Combine = Callable[[Row, Row], Row]

_LEAST_STEPS = 4  # of a butterfly, for which scattering and gathering take half as many shuffles


def _rows(layout: RegisterLayout, tiles: Sequence[Tile]) -> Rows:
    return dict(zip(combinations(layout.register), zip(*tiles)))


def _tiles(rows: Rows, elements: Sequence[int]) -> list[Tile]:
    return [list(tile) for tile in zip(*(rows[index] for index in elements))]


def _converted(state: Lowering, op: Op, rows: Rows, source: RegisterLayout, result: RegisterLayout) -> Rows:
    tiles = convert_through_shared(state, op, _tiles(rows, combinations(source.register)), source, result)
    return _rows(result, tiles)


def _combine(state: Lowering, op: Op, left: Row, right: Row) -> Row:
    return [tile[0] for tile in state.run(op.regions[0], [[reg] for reg in (*left, *right)])]


def _choose(state: Lowering, condition: Reg, true: Row, false: Row) -> Row:
    return [state.emit.select(condition, a, b) for a, b in zip(true, false)]


def _has_bit(state: Lowering, thread_bit: int) -> Reg:
    return state.emit.compare("ne", state.emit.binary("and", state.team.thread, 1 << thread_bit), 0)


def _reduce_in_warps(state: Lowering, op: Op, layout: RegisterLayout, rows: Rows, bits: Sequence[int]) -> Rows:
    """Only the first of the lanes that share a result combines its parts in their order."""
    if extremum := extremum_with_index(op):
        return _find_extrema(state, extremum, layout, rows, bits)
    return _fold(state, layout, rows, bits, functools.partial(_combine, state, op), commutative_op(op))


def _fold(
    state: Lowering, layout: RegisterLayout, rows: Rows, bits: Sequence[int], combine: Combine, name: str
) -> Rows:
    """`name` is that of the one commutative op which `combine` applies, or else empty."""
    in_registers = [bit for bit in bits if bit in layout.register]
    partner = next(filter(None, layout.register), 0)
    if name == "arith.addf" and set(in_registers) - {partner} and state.primitives.computes_pairs(rows[0][0].type):
        rows = _added_in_pairs(state, rows, partner, [bit for bit in in_registers if bit != partner])
        in_registers = [bit for bit in in_registers if bit == partner]
    if name in EXTREMA and state.primitives.has_three_way_extrema:
        parts, mask, in_registers = combinations(in_registers), sum(in_registers), []
        rows = {at: _in_threes(combine, [rows[at | part] for part in parts]) for at in rows if not at & mask}
    for bit in in_registers:
        rows = {at: combine(row, rows[at | bit]) for at, row in rows.items() if not at & bit}
    if set(layout.lane) <= set(bits) and name:
        whole: Rows = {
            at: [total] for at, row in rows.items() if (total := state.primitives.reduce_lanes(name, row[0]))
        }
        if whole:
            return whole
    lane_bits = [layout.lane.index(bit) for bit in bits if bit in layout.lane]
    result_bits = [bit for bit in layout.register if bit and bit not in bits]
    if name and state.primitives.has_slow_shuffles and len(lane_bits) >= _LEAST_STEPS and len(result_bits) >= 2:
        return _scatter_and_gather(state, rows, result_bits, lane_bits, combine)
    return _butterfly(state, rows, lane_bits, combine)


def _butterfly(state: Lowering, rows: Rows, lane_bits: Sequence[int], combine: Combine) -> Rows:
    for lane_bit in lane_bits:
        rows = {at: combine(row, [state.shuffle(reg, 1 << lane_bit) for reg in row]) for at, row in rows.items()}
    return rows


def _scatter_and_gather(
    state: Lowering, rows: Rows, result_bits: Sequence[int], lane_bits: Sequence[int], combine: Combine
) -> Rows:
    """At each step a lane hands half of its results to its partner. In the end, all fetch each from where it is."""
    emit, steps, own = state.emit, list(zip(result_bits, lane_bits)), rows
    for bit, lane_bit in steps:
        is_upper, halves = _has_bit(state, lane_bit), [at for at in own if not at & bit]
        kept = {at: _choose(state, is_upper, own[at | bit], own[at]) for at in halves}
        sent = {at: _choose(state, is_upper, own[at], own[at | bit]) for at in halves}
        own = {at: combine(kept[at], [state.shuffle(reg, 1 << lane_bit) for reg in sent[at]]) for at in halves}
    own = _butterfly(state, own, lane_bits[len(steps) :], combine)

    scattered = sum(bit for bit, _ in steps)
    other_lane_bits = state.target.warp_size - 1 - sum(1 << lane_bit for lane_bit in lane_bits)
    first_lane = emit.binary("and", state.team.thread, other_lane_bits)

    def fetched(at: int) -> Row:
        holder = emit.add(first_lane, sum(1 << lane_bit for bit, lane_bit in steps if at & bit))
        return [state.shuffle(reg, holder) for reg in own[at & ~scattered]]

    return {at: fetched(at) for at in rows}


def _in_threes(combine: Combine, rows: list[Row]) -> Row:
    """A tree in which each two steps can become one instruction."""
    while len(rows) > 1:
        rows = [*rows[3:], functools.reduce(combine, rows[:3])]
    return rows[0]


def _added_in_pairs(state: Lowering, rows: Rows, partner: int, bits: Sequence[int]) -> Rows:
    """Sums over `bits`, two at a time: those of the elements that differ in the bit `partner`."""
    emit = state.emit
    pairs = {at: emit.vector([*row, *rows[at | partner]]) for at, row in rows.items() if not at & partner}
    for bit in bits:
        pairs = {at: emit.binary("fadd", pair, pairs[at | bit]) for at, pair in pairs.items() if not at & bit}
    return {at | side: [reg] for at, pair in pairs.items() for side, reg in zip((0, partner), emit.elements(pair))}


def _find_extrema(state: Lowering, extremum: Op, layout: RegisterLayout, rows: Rows, bits: Sequence[int]) -> Rows:
    """First the best value, and then the least index that has it. That is half the work of combining pairs."""
    emit, is_float = state.emit, extremum.result.element.is_float

    def best_of(name: str, regs: dict[int, Reg]) -> Rows:
        def combine(left: Row, right: Row) -> Row:
            return [emit.intrinsic(EXTREMA[name], [*left, *right], left[0].type)]

        return _fold(state, layout, {at: [reg] for at, reg in regs.items()}, bits, combine, name)

    bests, candidates = best_of(extremum.name, {at: value for at, (value, _) in rows.items()}), {}
    for at, (value, index) in rows.items():
        (best,) = bests[at & ~sum(bits)]
        loses = emit.compare("une" if is_float else "ne", value, best)
        if is_float:  # if the best is NaN then all are, and they tie
            loses = emit.binary("and", loses, emit.compare("ord", best, best))
        candidates[at] = emit.select(loses, emit.constant(LAST_INDEX), index)
    indices = best_of("arith.minsi", candidates)
    return {at: [*bests[at], *indices[at]] for at in bests}


def _from_first_lanes(state: Lowering, op: Op, layout: RegisterLayout, rows: Rows, bits: Sequence[int]) -> Rows:
    kept = sum(1 << position for position, basis in enumerate(layout.lane) if basis not in bits)
    if commutative_op(op) or extremum_with_index(op) or kept == state.target.warp_size - 1:
        return rows
    lane = state.emit.binary("and", state.team.thread, kept)
    return {at: [state.shuffle(reg, lane) for reg in row] for at, row in rows.items()}


@rule("tt.reduce")
def _reduce(state: Lowering, op: Op) -> list[Tile]:
    layout, axis = state.register_layout(op.operands[0]), op.attrs["axis"]
    bits = axis_bits(layout.shape, axis)
    rows = _reduce_in_warps(state, op, layout, _rows(layout, [state[value] for value in op.operands]), bits)
    if set(bits) & set(layout.warp):
        partial, gathered = across_warps(op, layout, bits)
        rows = _reduce_in_warps(state, op, gathered, _converted(state, op, rows, partial, gathered), bits)
        layout = gathered
    rows = _from_first_lanes(state, op, layout, rows, bits)
    stride, extent = math.prod(layout.shape[axis + 1 :]), layout.shape[axis]
    kept = combinations(state.register_layout(op.results[0]).register)
    return _tiles(rows, [index // stride * stride * extent + index % stride for index in kept])


class _Level(NamedTuple):
    """One bit of a scan's axis, which parts each block of elements into two."""

    bit: int
    earlier: Rows  # the total of the part that comes first; only the later part's threads need it
    thread_bit: int | None  # the one that tells the parts apart, unless a thread holds both
    source_lane: Reg | None  # the lane that works out this warp's prefix, where its lanes stand for several warps


def _halves(op: Op, at: int, bit: int) -> tuple[int, int]:
    """The two parts of the block `at`, in the order of the scan."""
    return (at | bit, at) if op.attrs["reverse"] else (at, at | bit)


def _pair_lanes(state: Lowering, op: Op, totals: Rows, lane_bit: int) -> tuple[Rows, dict[int, tuple[Row, Row]]]:
    """The totals of the other lane's part, and the totals of both parts in the order to combine them in."""
    is_later = _is_later(state, op, lane_bit)
    others: Rows = {at: [state.shuffle(reg, 1 << lane_bit) for reg in row] for at, row in totals.items()}
    if commutative_op(op):
        return others, {at: (others[at], own) for at, own in totals.items()}
    return others, {
        at: (_choose(state, is_later, others[at], own), _choose(state, is_later, own, others[at]))
        for at, own in totals.items()
    }


def _pair_registers(op: Op, totals: Rows, bit: int) -> tuple[Rows, dict[int, tuple[Row, Row]]]:
    """The same, where a thread holds both parts."""
    halves = {at: _halves(op, at, bit) for at in totals if not at & bit}
    pairs = {at: (totals[first], totals[second]) for at, (first, second) in halves.items()}
    return {at: first for at, (first, _) in pairs.items()}, pairs


def _block_totals(state: Lowering, op: Op, totals: Rows) -> tuple[list[_Level], Rows]:
    """Total ever larger blocks, one bit of the coordinate at a time."""
    layout = state.register_layout(op.operands[0])
    bits, threads = axis_bits(layout.shape, op.attrs["axis"]), layout.lane + layout.warp
    levels, runs, lanes = [], warp_runs(op, layout, bits), layout.lane
    for bit in bits:
        run, source_lane = next((run for run in runs if bit in run), []), None
        if run and bit == run[0]:
            # Warps hold the bits of this run. Each warp gets all their totals, in its lanes and registers.
            own, shared = across_warps(op, layout, bits, run)
            if run is not runs[0]:
                state.barrier()
            totals, lanes = _converted(state, op, totals, own, shared), shared.lane
            if set(run) & set(lanes):
                source_lane = state.linear([1 << lanes.index(b) if b and b in lanes else 0 for b in threads])
        holders = lanes + layout.warp if run else threads
        if bit in holders[: state.lane_bits]:
            earlier, pairs = _pair_lanes(state, op, totals, holders.index(bit))
        else:
            earlier, pairs = _pair_registers(op, totals, bit)
        # Of all the sibling warps' blocks in its registers, a thread keeps the one that it lies in.
        for above in (above for above in run if above > bit and above not in lanes):
            is_upper = _has_bit(state, threads.index(above))
            earlier = {
                at: _choose(state, is_upper, earlier[at | above], row) for at, row in earlier.items() if not at & above
            }
        levels.append(_Level(bit, earlier, holders.index(bit) if bit in holders else None, source_lane))
        totals = {at: _combine(state, op, *pair) for at, pair in pairs.items()}
    return levels, totals


def _is_later(state: Lowering, op: Op, thread_bit: int) -> Reg:
    return state.emit.binary("xor", _has_bit(state, thread_bit), int(op.attrs["reverse"]))


@rule("tt.scan")
def _scan(state: Lowering, op: Op) -> list[Tile]:
    """From the largest blocks down to single elements, hand each what precedes it, if anything does."""
    emit, layout = state.emit, state.register_layout(op.operands[0])
    values = _rows(layout, [state[value] for value in op.operands])
    levels, totals = _block_totals(state, op, values)

    def extended(prefix: tuple[Reg, Row], row: Row) -> Row:
        exists, before = prefix
        return row if exists.constant == 0 else _choose(state, exists, _combine(state, op, before, row), row)

    always, identity = emit.constant(1, "i1"), IDENTITIES.get(commutative_op(op))
    prefixes = {
        at: (emit.constant(0, "i1"), row) if identity is None else (always, [emit.constant(identity, row[0].type)])
        for at, row in totals.items()
    }
    for bit, earlier, thread_bit, source_lane in reversed(levels):
        for at, prefix in list(prefixes.items()):
            longer = extended(prefix, earlier[at])
            if thread_bit is None:
                first, second = _halves(op, at, bit)
                prefixes[first], prefixes[second] = prefix, (always, longer)
                continue
            is_later = _is_later(state, op, thread_bit)
            regs = _choose(state, is_later, [always, *longer], [prefix[0], *prefix[1]])
            if source_lane:
                regs = [reg if reg is always else state.shuffle(reg, source_lane) for reg in regs]
            prefixes[at] = regs[0], regs[1:]
    return _tiles({at: extended(prefixes[at], row) for at, row in values.items()}, combinations(layout.register))


def _row_major(state: Lowering, op: Op, shape: Sequence[int], size: int) -> View:
    return View(state.scratch(op), size, tuple(units(log2(math.prod(shape)))))


@rule("tt.histogram")
def _histogram(state: Lowering, op: Op) -> list[Tile]:
    emit, layout, bins = state.emit, state.register_layout(op["src"]), state.register_layout(op.result)
    view, mask = _row_major(state, op, bins.shape, 4), op.get("mask")
    store_tile(state, view, bins, [emit.constant(0)] * (1 << len(bins.register)))
    state.barrier()
    owner = state.owner(layout.lane + layout.warp)
    for register, value in enumerate(state[op["src"]]):
        value = value if value.bits == 64 else emit.resize(value, "i32")
        guard = emit.both(emit.compare("ult", value, bins.shape[0]), state[mask][register] if mask else None)
        address = emit.add(view.address, emit.scale(emit.resize(value, "i32"), 4))
        state.primitives.increment_shared(address, emit.both(guard, owner))
    state.barrier()
    return [read(state, view, view.plan(bins), "i32")]
