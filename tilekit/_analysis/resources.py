"""The shared memory that buffers take, and that ops borrow while they run."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilekit._ir import Effect, Op, Value, effects_of
from tilekit._ir.buffers import ALLOCATIONS
from tilekit._ir.types import BufferType, TensorType, Type, size_in_bytes
from tilekit._layouts import NvmmaShared, RegisterLayout, log2, round_up, unflatten
from tilekit._layouts.conversion import (
    SharedConversion,
    combinations,
    is_plain,
    plan_shared_conversion,
    plan_shuffle,
    units,
)
from tilekit._targets import Target

ATOMICS = ("tt.atomic_rmw", "tt.atomic_cas")
_CHEAP_COMBINATION = 3  # ops, with the terminator


def register_layout_of(type_: Type, warps: int, warp_size: int) -> RegisterLayout:
    """No two of its registers hold the same element. Every thread holds a scalar."""
    if not isinstance(type_, TensorType):
        return RegisterLayout((), (), (0,) * log2(warp_size), (0,) * log2(warps))
    assert type_.encoding is not None, "layouts must be assigned first"
    layout = type_.encoding.register_layout(type_.shape)
    return layout if all(layout.register) else replace(layout, register=tuple(filter(None, layout.register)))


def warps_of(op: Op, num_warps: int) -> int:
    """How many warps run the op."""
    for inner in [op, *op.ancestors()]:
        parent = inner.block.parent
        if parent is not None and parent.name == "ttg.warp_specialize":
            return int([num_warps, *parent.attrs["partitionNumWarps"]][parent.regions.index(inner.block)])
    return num_warps


def axis_bits(shape: Sequence[int], axis: int) -> list[int]:
    """The bits of an element's index that hold its coordinate along `axis`, lowest first."""
    return [unit * math.prod(shape[axis + 1 :]) for unit in units(log2(shape[axis]))]


@functools.lru_cache(maxsize=1024)
def padding_registers(layout: RegisterLayout, true_shape: tuple[int, ...]) -> frozenset[int]:
    """The numbers of the registers that hold padding in every thread."""
    if true_shape == layout.shape or not is_plain(layout):
        return frozenset()
    places = (unflatten(index, layout.shape) for index in combinations(layout.register))
    return frozenset(number for number, place in enumerate(places) if is_padding(place, true_shape))


def is_padding(place: Sequence[int], true_shape: Sequence[int]) -> bool:
    return any(at >= extent for at, extent in zip(place, true_shape))


def alignment_of(type_: BufferType) -> int:
    if isinstance(type_.encoding, NvmmaShared):
        return max(8 * type_.encoding.swizzle_bytes, 128)  # the hardware swizzles by address
    return min(math.prod(type_.shape[-type_.encoding.rank :]) * type_.element.bytes, 16)


def buffer_bytes(type_: BufferType) -> int:
    shape, rank = type_.parent_shape or type_.shape, type_.encoding.rank
    if rank == 1 and len(shape) == 1 and shape[0].bit_count() > 1:
        return size_in_bytes(type_)
    slots = math.prod(shape[:-rank])
    if type_.unpadded and not type_.parent_shape:
        return slots * round_up(size_in_bytes(type_) // slots, alignment_of(type_))
    count = math.prod(shape[-rank:])
    count += sum(count // interval * pad for interval, pad in type_.encoding.shared_layout(shape[-rank:]).padding)
    return slots * round_up(count * type_.element.bytes, alignment_of(type_))


def _vector_bits(op: Op) -> int:
    """The log of how many partial results a thread combines by itself."""
    return 3 if len(op.regions[0].ops) <= _CHEAP_COMBINATION else 1


def across_warps(
    op: Op, layout: RegisterLayout, bits: Sequence[int], run: Sequence[int] = ()
) -> tuple[RegisterLayout, RegisterLayout]:
    """Once the element `bits` are combined within warps: each warp's partial results, and a layout that gives it all.

    A scan names a `run` of the bits that warps hold, and has so far combined only those ahead of it.
    """
    done = bits[: bits.index(run[0])] if run else bits
    partials = run or [basis for basis in layout.warp if basis in bits]
    register = tuple(basis for basis in layout.register if basis not in done)
    lane = tuple(0 if basis in done else basis for basis in layout.lane)
    own = tuple(0 if basis in done and basis not in partials else basis for basis in layout.warp)
    # A few partial results are read as one vector, if combining them is cheap. The others are spread over idle lanes.
    spread = list(partials[max(_vector_bits(op) - len(register), bool(run)) :])
    lanes = tuple(spread.pop() if spread and not basis else basis for basis in lane)
    gathered = tuple(basis for basis in partials if basis not in lanes)
    warp = tuple(0 if basis in partials else basis for basis in own)
    return RegisterLayout(layout.shape, register, lane, own), RegisterLayout(
        layout.shape, gathered + register, lanes, warp
    )


def warp_runs(op: Op, layout: RegisterLayout, bits: Sequence[int]) -> list[list[int]]:
    """For a scan over the element `bits`: those that warps hold, grouped by the conversion that shares their totals."""
    runs: list[list[int]] = []
    room = 0
    for position, bit in enumerate(bits):
        if bit not in layout.warp:
            continue
        if runs and runs[-1][-1] == bits[position - 1] and len(runs[-1]) < room:
            runs[-1].append(bit)
        else:
            runs.append([bit])
            # A longer run saves barriers, but what idle lanes cannot take, each thread must combine.
            register_bits = sum(basis not in bits[:position] for basis in layout.register)
            room = max(_vector_bits(op) - register_bits, 1) + sum(
                basis in (0, *bits[:position]) for basis in layout.lane
            )
    return runs


def shared_conversions_of(op: Op, warps: int, target: Target) -> Iterator[list[SharedConversion]]:
    """The op's layout conversions through shared memory, in order, each with a plan for every tile that goes."""
    if op.name not in ("ttg.convert_layout", "tt.reduce", "tt.scan", *ATOMICS):
        return
    layout = register_layout_of(op.operands[0].type, warps, target.warp_size)
    moves = []
    if op.name == "ttg.convert_layout":
        result = register_layout_of(op.result.type, warps, target.warp_size)
        moves = [] if plan_shuffle(layout, result) else [(layout, result)]
    elif op.name in ATOMICS:
        moves = [] if all(layout.lane + layout.warp) else [(layout, layout)]
    else:
        bits = axis_bits(layout.shape, op.attrs["axis"])
        if op.name == "tt.scan":
            moves = [across_warps(op, layout, bits, run) for run in warp_runs(op, layout, bits)]
        elif set(bits) & set(layout.warp):
            moves = [across_warps(op, layout, bits)]
    for source, result in moves:
        yield [plan_shared_conversion(source, result, value.element.bytes, target) for value in op.results]


def gather_rounds(source: RegisterLayout, size: int, target: Target) -> list[int]:
    """The element bits that split a gather's source into rounds. Each round may read again, so they start late."""
    excess = log2(math.prod(source.shape) * size) - log2(4 * target.conversion_bytes)
    return sorted(source.register, reverse=True)[: max(excess, 0)] if is_plain(source) else []


def is_recomputable(value: Value) -> bool:
    """Whether other warps can work this scalar or buffer out for themselves."""
    pending, seen = [value], set()
    while pending:
        value = pending.pop()
        if value in seen or value.op is None or value.op.name in ALLOCATIONS:
            continue
        seen.add(value)
        if value.op.regions or isinstance(value.type, TensorType) or effects_of(value.op) is not Effect.NONE:
            return False
        pending += value.op.operands
    return True


def handed_over(op: Op) -> list[Value]:
    """The values that the partitions of a warp_specialize need, directly or not, and must be sent."""
    inside = {region for inner in op.walk() for region in inner.regions}
    pending = [v for region in op.regions[1:] for inner in region.walk() for v in inner.operands]
    sent = []
    for value in (values := list(dict.fromkeys(v for v in pending if v.block not in inside))):
        if not is_recomputable(value):
            maker = value.made_by("tt.make_tensor_descriptor", "ttg.memdesc_index", "ttg.memdesc_subslice")
            values += [operand for operand in maker.operands if operand not in values] if maker else []
            sent += [] if maker else [value]
    return sent


def scratch_bytes(op: Op, warps: int, target: Target) -> int:
    if op.name == "tt.gather":
        layout = register_layout_of(op["src"].type, warps, target.warp_size)
        size = op["src"].element.bytes
        return math.prod(layout.shape) * size >> len(gather_rounds(layout, size, target))
    if op.name == "tt.histogram":
        return op.result.shape[0] * op.result.element.bytes
    if op.name == "tk.argsort":
        return op["keys"].shape[0] * op["keys"].element.bytes
    if op.name == "ttg.warp_specialize":
        return 8 * len(handed_over(op))
    return max(
        (sum(round_up(plan.bytes, 16) for plan in plans) for plans in shared_conversions_of(op, warps, target)),
        default=0,
    )
