"""Starts loads into registers earlier than ptxas would, so that several wait for memory at once."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tilekit._analysis import InfoMap, access_width, axis_info
from tilekit._analysis.alias import Aliases
from tilekit._analysis.load_order import LoadMotion, is_in_pipelined_loop
from tilekit._analysis.occupancy import registers_each
from tilekit._analysis.registers import bytes_each, held_registers, live_registers
from tilekit._analysis.resources import scratch_bytes
from tilekit._analysis.slices import backward_slice
from tilekit._context import Context
from tilekit._ir import Block, Builder, Effect, Function, Op
from tilekit._ir.loops import LOOPS, loop_around
from tilekit._ir.tile_ops import is_volatile
from tilekit._layouts import Blocked

_SMALL_BYTES = 32  # of a tile, in each thread
_LONG_RUN = range(32, 97)  # loads of one element each. More would not fit in the registers together
_MANY_LOADS = 8  # instructions. ptxas mostly starts fewer together by itself
_REGISTER_MARGIN = 48
_FENCE = "tk.schedule_fence"


def hoist_loads(function: Function, context: Context) -> None:
    has_roles = any(op.name == "ttg.warp_specialize" for op in function.body.ops)
    is_wanted = context.target.vendor == "nvidia" and context.allows("pipeline")
    if has_roles or function.attrs.get("tk.explicit") or not is_wanted:
        return
    loads = [op for op in function.body.walk() if op.name == "tt.load" and not is_in_pipelined_loop(op)]
    aliases = Aliases(function, context.options)
    for load in loads:
        if not is_volatile(load) and _hoist(load, function, aliases, context):
            message = "This load starts early, so that the work before it hides its latency."
            context.remark("applied", load.location, message, pass_name="pipeline")
            context.applied.add("pipeline")
    info = axis_info(function) if not function.has_dots() and any(map(loop_around, loads)) else {}
    for run in [run for block in dict.fromkeys(load.block for load in loads) for run in _runs_in(block, context)]:
        if info and loop_around(run[0]) and _fits_at_once(run, info, context):
            _start_together(run, aliases)
        else:
            _fence_masked_elements(run, context)


def _hoist(load: Op, function: Function, aliases: Aliases, context: Context) -> bool:
    """Past the barriers and stores at which ptxas stops, unless the kernel would then need more registers."""
    is_small = _thread_bytes(load, context) <= _SMALL_BYTES
    if not is_small and not load.result.element.is_float:  # the estimate of registers would leave it out
        return False
    motion = LoadMotion(load, aliases)

    def holds_back(op: Op) -> bool:
        if op in motion.needed:
            return _stops_assembler(op, context)
        return op.name in ("tt.load", "scf.if") or (op.definition.is_dot and not is_small)

    place = len(motion.before)
    while place > motion.earliest and not holds_back(motion.before[place - 1]):
        place -= 1
    if not any(_stops_assembler(op, context) for op in motion.before[place:]):
        return False
    original, registers = load.block.ops, live_registers(function.body)
    load.block.ops = motion.starting_at(place, [load])
    if live_registers(function.body) > registers:
        load.block.ops = original
        return False
    return True


def _stops_assembler(op: Op, context: Context) -> bool:
    return op.definition.effects is not Effect.NONE or scratch_bytes(op, context.options.num_warps, context.target) > 0


def _thread_bytes(load: Op, context: Context) -> float:
    return bytes_each(load.result, context.options.num_warps * context.target.warp_size) if load.result.shape else 0


def _runs_in(block: Block, context: Context) -> list[list[Op]]:
    """The loads of tiles that ptxas is free to reorder among the arithmetic, unless they already have a fence."""
    runs, run = [], list[Op]()
    for op in block.ops:
        if op.name == "tt.load":
            run += [op] if op.result.shape else []
        elif op.regions or op.definition.terminator or op.definition.is_dot or _stops_assembler(op, context):
            runs += [run] if run and op.name != _FENCE else []
            run = []
    return runs


def _fits_at_once(run: Sequence[Op], info: InfoMap, context: Context) -> bool:
    """Whether a loop's loads are many, need none of each other, and have registers beside what the loop carries."""
    block = run[0].block
    sources = backward_slice([value for load in run for value in load.operands], block)
    if any(load.result in sources or is_volatile(load) for load in run):
        return False
    instructions = [_instructions_of(load, info) for load in run]
    in_flight = sum(max(count, held_registers(load.result)) for count, load in zip(instructions, run))
    carried = sum(map(held_registers, next(op for op in run[0].ancestors() if op.name in LOOPS).results))
    threads = context.options.num_warps * context.target.warp_size
    has_room = carried + in_flight + _REGISTER_MARGIN <= registers_each(
        context.target, threads, context.options.maxnreg
    )
    return sum(instructions) >= _MANY_LOADS and in_flight < _LONG_RUN.stop and has_room


def _instructions_of(load: Op, info: InfoMap) -> int:
    tile = load.result
    elements = 1 << sum(map(bool, tile.encoding.register_layout(tile.shape).register))
    width = max(access_width(info, load["ptr"], load.get("mask"), axis) for axis in range(len(tile.shape)))
    return max(elements // width, 1)


def _start_together(run: Sequence[Op], aliases: Aliases) -> None:
    """To save registers, ptxas would start each load only as an earlier one is used. Each then waits in its turn."""
    for previous, load in itertools.pairwise(run):
        motion = LoadMotion(load, aliases)
        load.block.ops = motion.starting_at(max(motion.earliest, load.block.ops.index(previous) + 1), [load])
    Builder.after(run[-1]).op(_FENCE)


def _fence_masked_elements(run: Sequence[Op], context: Context) -> None:
    """Short of predicate registers, ptxas would put each of many masked loads off until its element is needed."""
    masked = list(filter(_loads_masked_elements, run))
    if sum(int(_thread_bytes(load, context)) // load.result.element.bytes for load in masked) in _LONG_RUN:
        Builder.after(masked[-1]).op(_FENCE)


def _loads_masked_elements(load: Op) -> bool:
    layout = load.result.encoding if load.result.shape else None
    return isinstance(layout, Blocked) and max(layout.size_per_thread) == 1 and load.get("mask") is not None
