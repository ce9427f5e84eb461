"""Copies that each thread starts (cp.async), and the mbarriers that asynchronous work completes on."""

from __future__ import annotations

from tilekit._analysis.resources import padding_registers
from tilekit._backends.nvidia.lowering.primitives import At, ptx
from tilekit._codegen.buffers import instructions, view_of
from tilekit._codegen.emitter import Reg
from tilekit._codegen.memory import addresses, vector_of
from tilekit._codegen.state import Lowering, rule
from tilekit._errors import CompilationError
from tilekit._ir import Op
from tilekit._layouts import gf2
from tilekit._layouts.conversion import units

_L2_PREFETCH_SIZES = 64, 128, 256  # bytes


def needs(state: Lowering, op: Op, capable: bool, feature: str) -> None:
    if not capable:
        remedy = "Compile for a later target, or use plain loads and stores."
        raise CompilationError(f"{state.target.name} has no {feature}.", op.location, remedy)


def elected(state: Lowering) -> Reg:
    """True in one lane of each warp. The assembler knows that, and keeps the operands in uniform registers."""
    return ptx(state.emit, "elect.sync _|#, 0xffffffff;", results=["i1"])[0]


def one_thread(state: Lowering, op: Op) -> Reg | None:
    """True in the one thread of the team that acts for it, if the op's predicate holds."""
    emit = state.emit
    wanted = state.scalar(op["pred"]) if "pred" in op.definition.positions else None
    if not state.target.tensor_copy:
        return emit.both(wanted, state.leader())
    in_first_warp = emit.compare("eq", state.warp(), 0) if state.team.warps > 1 else None
    return emit.both(emit.both(wanted, in_first_warp), elected(state))


@rule("ttg.async_copy_global_to_local", "nvidia")
def _copy(state: Lowering, op: Op) -> None:
    needs(state, op, state.target.async_copy, "asynchronous copies")
    emit, mask = state.emit, op.get("mask")
    layout, view = state.register_layout(op["ptr"]), view_of(state, op["buffer"])
    # Elements that are side by side in global memory go in one copy only if they are in the buffer too.
    vector = vector_of(state, op)
    while [gf2.apply(view.offsets, basis) for basis in vector] != units(len(vector)):
        vector.pop()
    access = view.plan(layout, widest=view.size << len(vector))
    size, sources, owner = access.width(view.size), addresses(state, op["ptr"]), state.owner(layout.lane + layout.warp)
    if size < 4:
        raise CompilationError(
            f"An asynchronous copy moves 4 bytes or more at a time, but these pointers allow only {size}.",
            op.location,
            "Make the pointers, the mask and both layouts contiguous and aligned along one dimension.",
        )
    opcode = f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global"
    if prefetched := op.attrs.get("tk.l2_prefetch"):
        if prefetched not in _L2_PREFETCH_SIZES:
            raise CompilationError(f"tk.l2_prefetch is {prefetched}, but must be 64, 128 or 256.", op.location)
        opcode += f".L2::{prefetched}B"
    # A load that was extended for a dot fills its buffer further than its pointers reach, with zeros.
    for (first, *_), offset in instructions(access, padding_registers(layout, op["buffer"].true_shape)):
        guard = emit.both(owner, view.exists(state, access, offset))
        places = At(view.locate(state, access, offset)), At(sources[first])
        if mask is None:
            ptx(emit, f"{opcode} %, %, {size};", *places, guard=guard)
        else:
            ignores_source = emit.binary("xor", state[mask][first], emit.constant(1, "i1"))
            ptx(emit, f"{opcode} %, %, {size}, %;", *places, ignores_source, guard=guard)


@rule("ttg.async_commit_group", "nvidia")
def _commit(state: Lowering, op: Op) -> None:
    ptx(state.emit, "cp.async.commit_group;")


@rule("ttg.async_wait", "nvidia")
def _wait(state: Lowering, op: Op) -> None:
    ptx(state.emit, "cp.async.wait_group %;", op.attrs["num"])


def _barrier(state: Lowering, op: Op) -> At:
    needs(state, op, state.target.tensor_copy, "mbarriers that can be waited on by phase")
    return At(state.scalar(op["barrier"]))


@rule("ttng.init_barrier", "nvidia")
def _init(state: Lowering, op: Op) -> None:
    def initialize() -> None:
        ptx(state.emit, "mbarrier.init.shared::cta.b64 %, %;", _barrier(state, op), op.attrs["count"])

    # LLVM joins neighbouring branches. With a predicate on each, ptxas would give each a branch and a fence.
    state.emit.when(state.leader(), initialize)


@rule("ttng.inval_barrier", "nvidia")
def _invalidate(state: Lowering, op: Op) -> None:
    ptx(state.emit, "mbarrier.inval.shared::cta.b64 %;", _barrier(state, op), guard=state.leader())


@rule("ttng.barrier_expect", "nvidia")
def _expect(state: Lowering, op: Op) -> None:
    template = "mbarrier.arrive.expect_tx.shared::cta.b64 _, %, %;"
    ptx(state.emit, template, _barrier(state, op), op.attrs["size"], guard=one_thread(state, op))


@rule("ttng.arrive_barrier", "nvidia")
def _arrive(state: Lowering, op: Op) -> None:
    emit, barrier, blocks = state.emit, _barrier(state, op), op.attrs.get("cluster", 1)
    if op.attrs.get("perWarp"):
        lane = emit.binary("and", state.team.thread, 31)
        guard = emit.both(state.scalar(op["pred"]), emit.compare("ult", lane, blocks))
        if op.attrs.get("afterReads"):
            state.primitives.warp_barrier()
    else:
        guard = one_thread(state, op)
    if blocks == 1:
        ptx(emit, "mbarrier.arrive.shared::cta.b64 _, %, %;", barrier, op.attrs["count"], guard=guard)
    else:
        rank = emit.binary("and", state.team.thread, blocks - 1)
        (remote,) = ptx(emit, "mapa.shared::cluster.u32 #, %, %;", barrier.address, rank, results=["i32"], pure=True)
        ptx(emit, "mbarrier.arrive.shared::cluster.b64 _, %;", At(remote), guard=guard)


@rule("ttng.async_copy_mbarrier_arrive", "nvidia")
def _arrive_after_copies(state: Lowering, op: Op) -> None:
    ptx(state.emit, "cp.async.mbarrier.arrive.noinc.shared::cta.b64 %;", _barrier(state, op))


@rule("ttng.wait_barrier", "nvidia")
def _wait_for_phase(state: Lowering, op: Op) -> None:
    template = "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, %, %; @!p bra again; }"

    def wait() -> None:
        ptx(state.emit, template, _barrier(state, op), state.emit.binary("and", state.scalar(op["phase"]), 1))

    state.emit.when(state.scalar(op["pred"]), wait)


@rule("ttng.fence_async_shared", "nvidia")
def fence(state: Lowering, op: Op) -> None:
    needs(state, op, state.target.tensor_copy, "asynchronous view of shared memory")
    ptx(state.emit, "fence.proxy.async.shared::cta;")
