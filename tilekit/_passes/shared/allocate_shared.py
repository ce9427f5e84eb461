"""Places buffers and scratch memory in shared memory, reusing the bytes of those that are no longer alive."""

from __future__ import annotations

from collections.abc import Collection

from tilekit._analysis.liveness import lifetimes, role_of
from tilekit._analysis.occupancy import occupancy
from tilekit._analysis.resources import alignment_of, buffer_bytes, scratch_bytes, warps_of
from tilekit._backends.registry import backend_of
from tilekit._context import Context
from tilekit._errors import OutOfResources
from tilekit._ir import Function, Op
from tilekit._ir.buffers import DRAINED
from tilekit._ir.types import BufferType
from tilekit._passes.shared.allocate_tensor_memory import allocate_tensor_memory
from tilekit._passes.shared.packing import coexistence, pack

_SCRATCH_ALIGNMENT = 128  # layout conversions are planned from the first bank
_SMALL_SCRATCH = 512  # bytes


def plan_shared(
    function: Function, context: Context, disjoint: Collection[Op] = (), drained: Collection[Op] = ()
) -> dict[Op, tuple[int, int]]:
    """The offset and size of each op's memory. No two of the ops in `disjoint` share any.

    The kernel's own warps, but no other role, may reuse the buffers in `drained` once they have read them.
    """
    needs: dict[Op, tuple[int, int]] = {}
    for op in function.body.walk():
        if op.name == "ttg.local_alloc" and isinstance(op.result.type, BufferType):
            needs[op] = buffer_bytes(op.result.type), alignment_of(op.result.type)
        elif size := scratch_bytes(op, warps_of(op, context.options.num_warps), context.target):
            needs[op] = size, min(_SCRATCH_ALIGNMENT, 1 << max(size - 1, 15).bit_length())
    coexist = coexistence(needs, lifetimes(function, [op for op in needs if op.name != "ttg.local_alloc"], drained))
    of_consumers = {op for op in needs if (role := role_of(op)) and role[1] == 0}

    def must_be_apart(a: Op, b: Op) -> bool:
        if any(ring in drained and other not in of_consumers for ring, other in ((a, b), (b, a))):
            return True
        return coexist(a, b) or (a in disjoint and b in disjoint)

    return pack(needs, must_be_apart)


def total_bytes(placed: dict[Op, tuple[int, int]]) -> int:
    return max(map(sum, placed.values()), default=0)


def _with_fewest_barriers(function: Function, context: Context) -> dict[Op, tuple[int, int]]:
    """Reusing memory needs a barrier, so small reductions and scans get their own, unless that lowers occupancy.

    For the same reason, an epilogue takes over a producer's buffers only if the kernel does not fit otherwise.
    """
    packed, target, drained = plan_shared(function, context), context.target, list[Op]()
    if total_bytes(packed) > target.shared_bytes:
        drained = [op for op in function.body.ops if op.attrs.get(DRAINED)]
        packed = plan_shared(function, context, drained=drained)
    small = {op for op, (_, size) in packed.items() if op.name in ("tt.reduce", "tt.scan") and size <= _SMALL_SCRATCH}
    loops = {op.block for op in small if op.block.parent and op.block.parent.name == "scf.for"}
    beside_them = {op for op in packed if op.name == "ttg.convert_layout" and op.block in loops}

    def blocks_with(placed: dict[Op, tuple[int, int]]) -> int:
        return occupancy(target, context.options.num_warps * target.warp_size, 1, total_bytes(placed)).blocks

    for disjoint in (small | beside_them, small) if beside_them else (small,):
        if len(disjoint) < 2:
            break
        spread = plan_shared(function, context, disjoint, drained)
        if blocks_with(spread) >= max(blocks_with(packed), 1):
            return spread
    return packed


def allocate_shared(function: Function, context: Context) -> None:
    placed, target = _with_fewest_barriers(function, context), context.target
    for op, (offset, size) in placed.items():
        op.attrs.update({"allocation.offset": offset, "allocation.size": size})
    total = allocate_tensor_memory(function, total_bytes(placed), context)
    function.attrs["ttg.shared"] = context.shared_bytes = total
    if total > (context.limit_for_added_buffers or target.shared_bytes):
        largest = max(placed, key=lambda op: placed[op][1])
        raise OutOfResources(
            f"The kernel needs {total} bytes of shared memory, but {target.name} has {target.shared_bytes}. "
            f"This line takes the most, {placed[largest][1]}.",
            largest.location,
            "Use smaller buffers." if function.attrs.get("tk.explicit") else "Use smaller tiles.",
        )
    _check_warps(function, context)
    backend_of(target).share_registers(function, context)


def _check_warps(function: Function, context: Context) -> None:
    target = context.target
    warps = backend_of(target).block_warps(function, context.options.num_warps)
    most = target.max_threads // target.warp_size
    if warps > most:
        roles = (op.location for op in function.body.ops if op.name == "ttg.warp_specialize")
        message = f"The kernel has {warps} warps in all, but a block holds {most}."
        raise OutOfResources(message, next(roles, function.location), "Lower num_warps.")
