"""Which warps run each partition of a warp_specialize, and how they share the register file."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from tilekit._analysis.occupancy import blocks_by_shared_memory, registers_each
from tilekit._analysis.registers import bytes_each, held_registers, live_registers
from tilekit._context import Context
from tilekit._errors import OutOfResources
from tilekit._ir import Block, Function, Op
from tilekit._ir.buffers import is_buffer
from tilekit._ir.gpu_ops import WGMMA
from tilekit._ir.tensor_memory_ops import TMEM_LOAD
from tilekit._layouts import round_up
from tilekit._reasons import Declined, Reason

GROUP = 4  # warps that multiply together, and that change their register count together
FEWEST_REGISTERS, _MOST_REGISTERS = 24, 256
_REGISTERS_BESIDE_DOTS, _FEWEST_BESIDE_DOTS = 40, 16
_REGISTERS_BESIDE_ONE_DOT = 32
_COLUMN_STEP = 16  # of wgmma, for integers
_MOST_GUESSED = 200  # two blocks of one group still get more than this, nearly all that a thread can have
_MOST_BLOCKS = 4  # on a multiprocessor, that registers are shared among


class NoProducer(Reason):
    TOO_WIDE = (
        "one wgmma needs about {needed} registers a thread, and a block with a producer starts with {available}",
        "Use a narrower tile, or fewer warps.",
    )


class Section(NamedTuple):
    """Whole warp groups: one large partition, or several small ones."""

    first: int
    warps: int
    registers: int
    partitions: tuple[tuple[int, int], ...]  # each one's number and first warp


def sections_of(op: Op, num_warps: int) -> list[Section]:
    counts, requests = op.attrs["partitionNumWarps"], op.attrs["requestedRegisters"]
    sections: list[Section] = []
    first = round_up(num_warps, GROUP)
    for number in sorted(range(len(counts)), key=lambda number: -counts[number]):
        if first % GROUP == 0:
            sections.append(Section(first, max(counts[number], GROUP), FEWEST_REGISTERS, ()))
        last = sections[-1]
        registers = max(last.registers, round_up(requests[number], 8) if requests else 0)
        sections[-1] = last._replace(registers=registers, partitions=(*last.partitions, (number, first)))
        first += counts[number]
    return sections or [Section(first, 0, FEWEST_REGISTERS, ())]


def specializations(function: Function) -> list[Op]:
    return [op for op in function.body.ops if op.name == "ttg.warp_specialize"]


def block_warps(function: Function, num_warps: int) -> int:
    lasts = [sections_of(op, num_warps)[-1] for op in specializations(function)]
    return max([num_warps, *(last.first + last.warps for last in lasts)])


def share_registers(function: Function, context: Context) -> None:
    """Sets the registers of a thread at the launch, and what the kernel's own warps get from the others."""
    target, own, ops = context.target, context.options.num_warps, specializations(function)
    warps = block_warps(function, own)
    if len(ops) != 1 or not ops[0].attrs["requestedRegisters"] or own % GROUP or not target.warp_roles:
        return
    (op,) = ops
    others = sum(section.warps * section.registers for section in sections_of(op, own))
    blocks = 1 if function.attrs.get("tk.explicit") else _resident_blocks(function, op, warps, others, context)
    function.attrs["tk.registers"], op.attrs["ownRegisters"] = _shares(context, warps, others, blocks)
    if op.attrs["ownRegisters"] < FEWEST_REGISTERS:
        message = "The partitions ask for so many registers that none are left for the kernel's own warps."
        raise OutOfResources(message, op.location, "Request fewer registers, or raise maxnreg.")


def _resident_blocks(function: Function, roles: Op, warps: int, others: int, context: Context) -> int:
    """The most blocks that can share a multiprocessor, and still leave their own warps the registers they need."""
    most = blocks_by_shared_memory(context.target, function.attrs["ttg.shared"])
    if columns := function.attrs.get("ttg.tensor_memory_size"):
        most = min(most, context.target.tensor_memory_columns // columns)
    for_dots = _held_by_dots(function, context) + _REGISTERS_BESIDE_DOTS
    needed = max(for_dots, min(live_registers(roles.regions[0]), _MOST_GUESSED))
    if _is_planned_for_two_lone_groups(function, context):  # the plan knew which of the dots' tiles are alive together
        needed = min(needed, _MOST_GUESSED)
    return max(min(most, _blocks_by_registers(function, warps, others, needed, context)), 1)


def _is_planned_for_two_lone_groups(function: Function, context: Context) -> bool:
    return context.options.num_warps == GROUP and "tk.shared_budget" in function.attrs


def blocks_with_producer(function: Function, producer_registers: int, needed: int, context: Context) -> int:
    warps = context.options.num_warps + GROUP
    return _blocks_by_registers(function, warps, GROUP * producer_registers, needed, context)


def _blocks_by_registers(function: Function, warps: int, others: int, needed: int, context: Context) -> int:
    needed_at_launch = _needed_at_launch(function)
    for blocks in range(_MOST_BLOCKS, 1, -1):
        at_launch, own_share = _shares(context, warps, others, blocks)
        if own_share >= needed and at_launch >= needed_at_launch:
            return blocks
    return 1


def _needed_at_launch(function: Function) -> int:
    """The assembler wants one instruction's accumulator to fit in those registers, however many a warp gets later."""
    widths = [
        min(dot.result.true_shape[1], (dot.attrs.get("layout") or dot.result.encoding).instr_shape[1])  # type: ignore[union-attr]
        for dot in function.body.walk()
        if dot.name == WGMMA
    ]
    return round_up(max(widths, default=0), _COLUMN_STEP) // 2 + _REGISTERS_BESIDE_ONE_DOT


def obstacle_to_producer(function: Function, context: Context) -> Declined | None:
    at_launch, _ = _shares(context, context.options.num_warps + GROUP, others=0, blocks=1)
    needed = _needed_at_launch(function)
    return Declined(NoProducer.TOO_WIDE, needed=needed, available=at_launch) if needed > at_launch else None


def _shares(context: Context, warps: int, others: int, blocks: int) -> tuple[int, int]:
    """A thread's registers at the launch, and in the kernel's own warps once the others have kept `others`."""
    at_launch = (
        registers_each(context.target, blocks * warps * context.target.warp_size, context.options.maxnreg) // 8 * 8
    )
    return at_launch, min((at_launch * warps - others) // context.options.num_warps // 8 * 8, _MOST_REGISTERS)


def own_registers(context: Context, of_one_more_group: int, blocks: int = 1) -> int:
    return _shares(context, context.options.num_warps + GROUP, GROUP * of_one_more_group, blocks)[1]


def spare_registers(function: Function, context: Context) -> int:
    roles = next(iter(specializations(function)), None)
    if roles is None:
        return 0
    for_producer, for_dots = max(roles.attrs["requestedRegisters"]), _held_by_dots(function, context)
    spare = own_registers(context, for_producer) - for_dots - _REGISTERS_BESIDE_DOTS - _for_conversions(function)
    if _is_planned_for_two_lone_groups(function, context):
        # A lone group keeps the second block that it was planned with, whatever else it comes to hold.
        # That margin is too narrow for the epilogue's loads as well, such as a bias for each column.
        loaded = sum(held_registers(op.result) for op in roles.regions[0].walk() if op.name == "tt.load")
        return min(spare, own_registers(context, for_producer, blocks=2) - for_dots - _FEWEST_BESIDE_DOTS - loaded)
    return spare


def _held_by_dots(function: Function, context: Context) -> int:
    """The most registers that the dots of one block keep in a thread."""
    held: defaultdict[Block, float] = defaultdict(float)
    threads = context.options.num_warps * context.target.warp_size
    for dot in (op for op in function.body.walk() if op.name == WGMMA):
        tiles = [dot["a"]] if dot["c"].made_by(WGMMA) else [dot["a"], dot.result]
        held[dot.block] += sum(bytes_each(tile, threads) for tile in tiles if not is_buffer(tile))
    for load in (op for op in function.body.walk() if op.name == TMEM_LOAD):
        held[load.block] = max(held[load.block], bytes_each(load.result, threads))
    return int(max(held.values(), default=0)) // 4


def _for_conversions(function: Function) -> int:
    """The assembler converts integer accumulators to floats well ahead of their use, in registers of their own."""
    has_integers = any(op.name == WGMMA and not op.result.element.is_float for op in function.body.walk())
    return _REGISTERS_BESIDE_DOTS if has_integers else 0
