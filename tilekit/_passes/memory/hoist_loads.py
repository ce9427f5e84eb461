"""Starts loads into registers earlier than ptxas would, so that several wait for memory at once."""

from __future__ import annotations

from tilekit._analysis.alias import Aliases
from tilekit._analysis.load_order import LoadMotion, is_in_pipelined_loop
from tilekit._analysis.registers import bytes_each, live_registers
from tilekit._analysis.resources import scratch_bytes
from tilekit._context import Context
from tilekit._ir import Block, Builder, Effect, Function, Op
from tilekit._ir.tile_ops import is_volatile
from tilekit._layouts import Blocked

_SMALL_BYTES = 32  # of a tile, in each thread
_LONG_RUN = range(32, 97)  # loads of one element each. More would not fit in the registers together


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
    for block in dict.fromkeys(load.block for load in loads):
        _fence_long_runs(block, context)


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


def _fence_long_runs(block: Block, context: Context) -> None:
    """Short of predicate registers, ptxas would put each of many masked loads off until its element is needed."""
    run: list[Op] = []
    for op in list(block.ops):
        if op.name == "tt.load":
            run += [op] if _loads_masked_elements(op) else []
        elif op.regions or op.definition.terminator or op.definition.is_dot or _stops_assembler(op, context):
            if sum(int(_thread_bytes(load, context)) // load.result.element.bytes for load in run) in _LONG_RUN:
                Builder.after(run[-1]).op("tk.schedule_fence")
            run = []


def _loads_masked_elements(load: Op) -> bool:
    layout = load.result.encoding if load.result.shape else None
    return isinstance(layout, Blocked) and max(layout.size_per_thread) == 1 and load.get("mask") is not None
