"""Warps with different jobs: the branches that they take, their registers, and the barriers between them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tilekit._analysis.resources import handed_over
from tilekit._backends.nvidia.lowering.primitives import ptx
from tilekit._backends.nvidia.lowering.tensor_memory import address_of
from tilekit._backends.nvidia.warp_roles import Section, block_warps, sections_of
from tilekit._codegen.emitter import Reg
from tilekit._codegen.state import Lowering, Team, Tile, register_type, rule
from tilekit._errors import CompilationError
from tilekit._ir import Op, Value
from tilekit._ir.buffers import ALLOCATIONS
from tilekit._ir.tensor_memory_ops import BORROW, LEND, LENT_AS, TMEM_ALLOC

_BLOCK_BARRIER, _OWN_BARRIER, _FIRST_TURN_BARRIER = 0, 1, 12


def run_with_roles(state: Lowering) -> None:
    """The kernel's own warps run its body. The others go from one warp_specialize to the next."""
    body, own = state.function.body, state.team

    def as_own() -> None:
        state.team = Team(own.thread, own.warps, _OWN_BARRIER)
        state.run(body)

    def as_others() -> None:
        state.team = own
        for op in body.ops:
            if op.name == "ttg.warp_specialize":
                _meet(state)
                _enter_sections(state, op, sections_of(op, own.warps))
                _meet_again(state, op)
            elif op.name == "ttng.cluster_barrier":
                state.run_op(op)

    state.emit.branch(state.emit.compare("ult", state.warp(), own.warps), as_own, as_others)


def _meet(state: Lowering) -> None:
    state.primitives.barrier(_BLOCK_BARRIER, 32 * block_warps(state.function, state.context.options.num_warps))


def _meet_again(state: Lowering, op: Op) -> None:
    following = op.block.ops[op.block.ops.index(op) + 1]
    if following.name not in ("tt.return", "ttng.cluster_barrier"):
        _meet(state)


def _set_registers(state: Lowering, count: int | None) -> None:
    at_launch = state.function.attrs.get("tk.registers")
    if count and at_launch and count != at_launch:
        ptx(state.emit, f"setmaxnreg.{'inc' if count > at_launch else 'dec'}.sync.aligned.u32 %;", count)


def _enter_sections(state: Lowering, op: Op, sections: Sequence[Section]) -> None:
    emit, (section, *later) = state.emit, sections

    def enter() -> None:
        _set_registers(state, section.registers)
        for number, first in section.partitions:
            warps = op.attrs["partitionNumWarps"][number]
            inside = emit.compare("ult", emit.add(state.warp(), -first), warps) if warps < section.warps else None
            emit.when(inside, partial(_run_partition, state, op, number, first))

    if later:
        is_here = emit.compare("ult", state.warp(), section.first + section.warps)
        emit.branch(is_here, enter, partial(_enter_sections, state, op, later))
    elif op.attrs["partitionNumWarps"]:
        enter()


def _mailbox(state: Lowering, op: Op) -> dict[Value, Reg]:
    return {value: state.emit.add(state.scratch(op), 8 * n) for n, value in enumerate(handed_over(op))}


def _run_partition(state: Lowering, op: Op, number: int, first: int) -> None:
    whole, region, mailbox = state.team, op.regions[number + 1], _mailbox(state, op)
    thread = state.emit.binary("sub", whole.thread, 32 * first)
    state.team = Team(thread, op.attrs["partitionNumWarps"][number], _OWN_BARRIER + 1 + number)
    needed = {value for inner in region.walk() for value in inner.operands}
    earlier = op.block.ops[: op.block.ops.index(op)]
    for maker in reversed(earlier):
        if maker.name not in ALLOCATIONS and any(v in needed and v not in mailbox for v in maker.results):
            needed.update(maker.operands)
    for maker, value in [(other, result) for other in earlier for result in other.results if result in needed]:
        if value in mailbox:
            word = state.primitives.load_shared(mailbox[value], "i64", 1)[0]
            type_ = register_type(value.element) if not value.shape else "i32"
            bits = state.emit.resize(word, f"i{state.emit.poison(type_).bits}")
            state.tiles[value] = [state.emit.cast("bitcast", bits, type_)]
        elif maker.name in ALLOCATIONS:
            state.tiles[value] = [_address(state, maker)]
        else:
            state.run_op(maker)
    state.run(region)
    state.team = whole


def _address(state: Lowering, allocation: Op) -> Reg:
    return address_of(state, allocation) if allocation.name == TMEM_ALLOC else state.scratch(allocation)


@rule(LEND, "nvidia")
def _lend(state: Lowering, op: Op) -> None:
    """It only tells the passes which buffers are in use."""


@rule(BORROW, "nvidia")
def _borrow(state: Lowering, op: Op) -> list[Tile]:
    for allocation in state.function.body.walk():
        if allocation.name in ALLOCATIONS and allocation.attrs.get(LENT_AS) == op.attrs[LENT_AS]:
            return [[_address(state, allocation)]]
    raise CompilationError(f"No allocation has {LENT_AS} = {op.attrs[LENT_AS]}.", op.location)


@rule("ttg.warp_specialize", "nvidia")
def _warp_specialize(state: Lowering, op: Op) -> list[Tile]:
    for value, address in _mailbox(state, op).items():
        word = state.emit.resize(state.emit.pack([state.scalar(value)]), "i64")
        state.primitives.store_shared(address, [word], state.leader())
    _meet(state)
    _set_registers(state, op.attrs.get("ownRegisters"))
    results = state.run(op.regions[0])
    _meet_again(state, op)
    return results


@rule("tk.take_turn tk.pass_turn", "nvidia")
def _turn(state: Lowering, op: Op) -> None:
    """With `group`, only that warp group acts: this starts and ends the round."""
    emit, groups, passes = state.emit, state.team.warps // 4, op.name == "tk.pass_turn"
    group = emit.binary("lshr", state.warp(), 2)
    number = emit.add(emit.binary("and", emit.add(group, int(passes)), groups - 1), _FIRST_TURN_BARRIER)

    def act() -> None:
        ptx(emit, f"bar.{'arrive' if passes else 'sync'} %, 256;", number)

    emit.when(emit.compare("eq", group, op.attrs["group"] % groups) if "group" in op.attrs else None, act)


@rule("ttng.cluster_barrier", "nvidia")
def _cluster_barrier(state: Lowering, op: Op) -> None:
    ptx(state.emit, "barrier.cluster.arrive;")
    ptx(state.emit, "barrier.cluster.wait;")


@rule("tk.schedule_fence", "nvidia")
def _schedule_fence(state: Lowering, op: Op) -> None:
    """PTX has no such instruction. This one only bumps a profiler's counter, and ptxas moves nothing across it."""
    ptx(state.emit, "pmevent 0;")
