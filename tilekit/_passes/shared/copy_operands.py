"""Has the operands that no loop prefetches go straight from global to shared memory, and start early.

Through registers, a kernel of several dots would wait for each load in turn. A load becomes an asynchronous copy if:

1. only one buffer takes its tile, and any masked elements are zero;
2. each thread can move whole vectors of 16 bytes, which bypass the L1 cache;
3. nothing that may write its memory, or wait for another program, comes before the buffer's first reader; and
4. the kernel needs no more shared memory, although the buffer is now in use from the start of the copy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilekit._analysis import InfoMap, access_width, axis_info
from tilekit._analysis.alias import Aliases
from tilekit._analysis.occupancy import occupancy, shared_bytes_each
from tilekit._analysis.resources import ATOMICS
from tilekit._analysis.slices import backward_slice, viewed_buffer
from tilekit._context import Context
from tilekit._ir import BUFFER_VIEWS, Builder, Effect, Function, Op, effects_of, users
from tilekit._ir.buffers import is_buffer
from tilekit._ir.loops import LOOPS
from tilekit._ir.tile_ops import is_volatile
from tilekit._layouts import Blocked, NvmmaShared
from tilekit._passes.shared.allocate_shared import plan_shared, total_bytes

_COPY, _COMMIT, _WAIT = "ttg.async_copy_global_to_local", "ttg.async_commit_group", "ttg.async_wait"
_VECTOR_BYTES = 16
# Copies keep their order. An assertion or a print may be there to explain why the load after it faults.
_NEVER_PASSED = (_COMMIT, *LOOPS, "tt.assert", "tt.print")


def copy_operands(function: Function, context: Context) -> None:
    has_roles = any(op.name == "ttg.warp_specialize" for op in function.body.ops)
    if has_roles or function.attrs.get("tk.explicit") or not (context.target.async_copy and context.allows("pipeline")):
        return
    aliases = Aliases(function, context.options)
    fills = _fills_to_replace(function, aliases)
    if not fills:
        return
    most_bytes = _shared_budget(function, context)

    def fits() -> bool:
        return total_bytes(plan_shared(function, context)) <= most_bytes

    copied = [fill for fill in fills if _copy_early(fill, aliases, fits)]
    for allocation in reversed(copied):  # the wait for a later copy may serve earlier ones too
        _wait_for(allocation)
        message = "This operand goes straight to shared memory, and starts as early as there is room for it."
        context.remark("applied", allocation.location, message, pass_name="pipeline")
        context.applied.add("pipeline")


def _shared_budget(function: Function, context: Context) -> int:
    """What the kernel takes already, unless that is too little to matter. More would cost it blocks, or L1 cache."""
    target = context.target
    most_blocks = occupancy(target, context.options.num_warps * target.warp_size, 1, 0).blocks
    return max(total_bytes(plan_shared(function, context)), shared_bytes_each(target, most_blocks))


def _fills_to_replace(function: Function, aliases: Aliases) -> list[Op]:
    """The allocations that take a loaded tile, in the order of their loads."""
    used_by = users(function.body)
    loads = [op for op in function.body.walk() if op.name == "tt.load" and len(used_by[op.result]) == 1]
    fills = [user for load in loads for user in used_by[load.result] if user.name == "ttg.local_alloc"]
    fills = [fill for fill in fills if _may_be_in_flight(fill, aliases) and not _is_in_pipelined_loop(fill)]
    info = axis_info(function) if fills else {}
    return [fill for fill in fills if _moves_whole_vectors(fill, info)]


def _load_of(fill: Op) -> Op:
    load = fill["src"].op
    assert load is not None
    return load


def _may_be_in_flight(fill: Op, aliases: Aliases) -> bool:
    ops, load, readers = fill.block.ops, _load_of(fill), _readers(fill)
    if load.block is not fill.block or not readers:
        return False
    return not any(_orders(op, load, aliases) for op in ops[ops.index(load) : ops.index(readers[0]) + 1])


def _orders(op: Op, load: Op, aliases: Aliases) -> bool:
    """Whether the load must stay wholly on its own side of the op."""
    return any(
        inner.name in (*ATOMICS, "ttg.barrier")
        or is_volatile(inner)
        or (Effect.WRITE in inner.definition.effects and aliases.overlap(load, inner))
        for inner in op.walk()
    )


def _readers(allocation: Op) -> list[Op]:
    def reads(op: Op) -> bool:
        return any(is_buffer(value) and viewed_buffer(value) is allocation.result for value in op.inputs())

    return [op for op in allocation.block.ops if op.name not in (*BUFFER_VIEWS, _COPY) and reads(op)]


def _is_in_pipelined_loop(op: Op) -> bool:
    """A wait for a later group would be a wait for the loop's prefetches too."""
    return any(inner.name == _COMMIT for outer in op.ancestors() if outer.name in LOOPS for inner in outer.walk())


def _moves_whole_vectors(fill: Op, info: InfoMap) -> bool:
    load, tile, buffer = _load_of(fill), fill["src"], fill.result
    if not isinstance(tile.encoding, Blocked) or not isinstance(buffer.encoding, NvmmaShared):
        return False
    other = load.get("other")
    if (other is not None and not other.is_zero) or tile.true_shape != tile.shape:
        return False
    axis = 0 if buffer.encoding.transposed else len(tile.shape) - 1
    vector = min(access_width(info, load["ptr"], load.get("mask"), axis), tile.encoding.size_per_thread[axis])
    return vector * tile.element.bytes >= _VECTOR_BYTES


def _copy_early(fill: Op, aliases: Aliases, fits: Callable[[], bool]) -> bool:
    """Start a copy at the first place where the kernel still fits. With no such place, change nothing."""
    block, load = fill.block, _load_of(fill)
    original = list(block.ops)
    builder = Builder.before(load)
    pointers, *mask = load.operands[:2]
    copying = [fill, builder.op(_COPY, [pointers, fill.result, *mask]), builder.op(_COMMIT)]
    fill.operands = []
    address = {value.op for value in backward_slice([pointers, *mask], block) if value.op}
    before = original[: original.index(load)]
    after = [op for op in original[len(before) + 1 :] if op is not fill]
    for start in _places_to_start(before, load, address, aliases):
        needed = [op for op in before[start:] if op in address]
        passed = [op for op in before[start:] if op not in address]
        block.ops = [*before[:start], *needed, *copying, *passed, *after]
        if fits():
            return True
    block.ops, fill.operands = original, [load.result]
    return False


def _places_to_start(before: Sequence[Op], load: Op, address: set[Op], aliases: Aliases) -> list[int]:
    """The earliest, those at which a dot has given up its buffers, and the load's own."""

    def holds_back(op: Op) -> bool:
        is_fixed_address = op in address and effects_of(op) is not Effect.NONE
        return is_fixed_address or any(inner.name in _NEVER_PASSED for inner in op.walk()) or _orders(op, load, aliases)

    earliest = max((number + 1 for number, op in enumerate(before) if holds_back(op)), default=0)
    after_waits = [number + 1 for number, op in enumerate(before) if op.definition.forwards_operands]
    return sorted({earliest, len(before), *(place for place in after_waits if place > earliest)})


def _wait_for(allocation: Op) -> None:
    """Groups end in order, so the wait lets all that were committed after this one's run on."""
    ops, reader = allocation.block.ops, _readers(allocation)[0]
    later_groups = -1  # the first commit is its own
    for op in ops[ops.index(allocation) : ops.index(reader)]:
        if op.name == _WAIT and op.attrs["num"] <= later_groups:
            return
        later_groups += op.name == _COMMIT
    Builder.before(reader).op(_WAIT, num=later_groups)
