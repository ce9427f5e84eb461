"""Has the operands that no loop prefetches go straight from global to shared memory, and start early.

Through registers, a kernel of several dots would wait for each load in turn. Any other user of the tile reads it from
the buffer too, so that it takes no registers meanwhile. A load becomes an asynchronous copy if:

1. one buffer takes its tile, and any masked elements are zero;
2. each thread can move whole vectors of 16 bytes, which bypass the L1 cache;
3. nothing that may write its memory, or wait for another program, comes before the tile's first reader; and
4. shared memory has room, although the buffer is now in use from the start of the copy.
"""

from __future__ import annotations

from collections.abc import Callable

from tilekit._analysis import InfoMap, access_width, axis_info
from tilekit._analysis.alias import Aliases
from tilekit._analysis.load_order import COMMIT_GROUP, LoadMotion, is_in_pipelined_loop, is_ordered_with
from tilekit._analysis.occupancy import occupancy, shared_bytes_each
from tilekit._analysis.registers import live_registers
from tilekit._analysis.slices import viewed_buffer
from tilekit._context import Context
from tilekit._ir import BUFFER_VIEWS, Builder, Function, Op, Value, users
from tilekit._ir.buffers import is_buffer
from tilekit._ir.rewriter import enclosing, erase
from tilekit._layouts import Blocked, NvmmaShared
from tilekit._passes.shared.allocate_shared import plan_shared, total_bytes

_COPY, _WAIT = "ttg.async_copy_global_to_local", "ttg.async_wait"
_VECTOR_BYTES = 16
_SHARE_BESIDE_CACHE = 0.875


def copy_operands(function: Function, context: Context) -> None:
    has_roles = any(op.name == "ttg.warp_specialize" for op in function.body.ops)
    if has_roles or function.attrs.get("tk.explicit") or not (context.target.async_copy and context.allows("pipeline")):
        return
    fills = _fills_by_load(function)
    if not fills:
        return
    aliases, most_bytes = Aliases(function, context.options), _shared_budget(function, context)

    def fits() -> bool:
        return total_bytes(plan_shared(function, context)) <= most_bytes

    for load, fill in fills.items():
        _serve_other_users(load, fill, fits)
    copied = [fill for load, fill in fills.items() if _copy_early(load, fill, aliases, fits)]
    for allocation in reversed(copied):  # the wait for a later copy may serve earlier ones too
        _wait_for(allocation)
    for allocation in copied:
        message = "This operand goes straight to shared memory, and starts as early as there is room for it."
        context.remark("applied", allocation.location, message, pass_name="pipeline")
        context.applied.add("pipeline")


def _shared_budget(function: Function, context: Context) -> int:
    """What the kernel takes already, or what it can take at no cost in blocks and with room left for the L1 cache."""
    target = context.target
    registers = min(live_registers(function.body), target.thread_registers)
    blocks = occupancy(target, context.options.num_warps * target.warp_size, registers, 0).blocks
    harmless = int(shared_bytes_each(target, max(blocks, 2)) * _SHARE_BESIDE_CACHE)
    return max(total_bytes(plan_shared(function, context)), harmless)


def _fills_by_load(function: Function) -> dict[Op, Op]:
    """The loads that a copy could make, in order, and the allocation that takes each one's tile."""
    used_by, fills = users(function.body), {}
    for load in (op for op in function.body.walk() if op.name == "tt.load"):
        allocations = [user for user in used_by[load.result] if user.name == "ttg.local_alloc"]
        if len(allocations) == 1 and allocations[0].block is load.block and not is_in_pipelined_loop(load):
            fills[load] = allocations[0]
    info = axis_info(function) if fills else {}
    return {load: fill for load, fill in fills.items() if _moves_whole_vectors(load, fill.result, info)}


def _moves_whole_vectors(load: Op, buffer: Value, info: InfoMap) -> bool:
    tile, other = load.result, load.get("other")
    if not isinstance(tile.encoding, Blocked) or not isinstance(buffer.encoding, NvmmaShared):
        return False
    if (other is not None and not other.is_zero) or tile.true_shape != tile.shape:
        return False
    axis = 0 if buffer.encoding.transposed else len(tile.shape) - 1
    vector = min(access_width(info, load["ptr"], load.get("mask"), axis), tile.encoding.size_per_thread[axis])
    return vector * tile.element.bytes >= _VECTOR_BYTES


def _serve_other_users(load: Op, fill: Op, fits: Callable[[], bool]) -> None:
    """Fill the buffer at once, and have the tile's other users read it in the layout that each wants."""
    block, used_by = load.block, users(load.block)
    others = [user for user in dict.fromkeys(used_by[load.result]) if user is not fill]
    if not others or any(user.block is not block or user.definition.terminator for user in others):
        return
    conversions = [user for user in others if user.name == "ttg.convert_layout"]
    readers_of = {conversion.result: used_by[conversion.result] for conversion in conversions}
    readers_of[load.result] = [user for user in others if user not in conversions]

    original = list(block.ops)
    erase(fill)
    Builder.after(load).insert(fill)
    reads: dict[Value, Value] = {}
    for tile, readers in readers_of.items():
        if readers:
            first = min((enclosing(block, reader) for reader in readers), key=block.ops.index)
            reads[tile] = Builder.before(first).value("ttg.local_load", [fill.result], tile.type)
            reads[tile].name = tile.name
    block.ops = [op for op in block.ops if op not in conversions]
    if not fits():
        block.ops = original
        return
    for tile in reads:
        for reader in readers_of[tile]:
            reader.operands = [reads.get(value, value) for value in reader.operands]


def _copy_early(load: Op, fill: Op, aliases: Aliases, fits: Callable[[], bool]) -> bool:
    """Start a copy at the first place where the kernel still fits. With no such place, change nothing."""
    block, original = load.block, list(load.block.ops)
    if users(block)[load.result] != [fill] or not _may_be_in_flight(load, fill, aliases):
        return False
    erase(fill)
    fill.operands = []
    motion, builder = LoadMotion(load, aliases), Builder.before(load)
    pointers, *mask = load.operands[:2]
    copying = [fill, builder.op(_COPY, [pointers, fill.result, *mask]), builder.op(COMMIT_GROUP)]
    for place in _places_to_try(motion):
        block.ops = motion.starting_at(place, copying)
        if fits():
            return True
    block.ops, fill.operands = original, [load.result]
    return False


def _may_be_in_flight(load: Op, fill: Op, aliases: Aliases) -> bool:
    ops, readers = load.block.ops, _readers(fill)
    meanwhile = ops[ops.index(load) : ops.index(readers[0]) + 1] if readers else []
    return bool(readers) and not any(is_ordered_with(load, op, aliases) for op in meanwhile)


def _readers(allocation: Op) -> list[Op]:
    def reads(op: Op) -> bool:
        return any(is_buffer(value) and viewed_buffer(value) is allocation.result for value in op.inputs())

    return [op for op in allocation.block.ops if op.name not in (*BUFFER_VIEWS, _COPY) and reads(op)]


def _places_to_try(motion: LoadMotion) -> list[int]:
    """The earliest, those at which a dot has given up its buffers, and the load's own."""
    after_waits = [number + 1 for number, op in enumerate(motion.before) if op.definition.forwards_operands]
    return sorted({motion.earliest, len(motion.before), *(place for place in after_waits if place > motion.earliest)})


def _wait_for(allocation: Op) -> None:
    """Groups end in order, so the wait lets all that were committed after this one's run on."""
    ops, reader = allocation.block.ops, _readers(allocation)[0]
    later_groups = -1  # the first commit is its own
    for op in ops[ops.index(allocation) : ops.index(reader)]:
        if op.name == _WAIT and op.attrs["num"] <= later_groups:
            return
        later_groups += op.name == COMMIT_GROUP
    Builder.before(reader).op(_WAIT, num=later_groups)
