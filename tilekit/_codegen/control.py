"""Loops, branches, program numbers, prints and assertions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tilekit._analysis.liveness import role_of
from tilekit._codegen.emitter import Reg
from tilekit._codegen.shapes import are_real, coordinates
from tilekit._codegen.state import Lowering, Tile, rule
from tilekit._ir import Block, Op, Value
from tilekit._ir.loops import controls_of
from tilekit._program import GridParameter


def run_flat(state: Lowering, block: Block, regs: Sequence[Reg] = ()) -> list[Reg]:
    return state.flatten(block.terminator.operands, state.run(block, state.regroup(block.arguments, regs)))


def _run_iteration(state: Lowering, block: Block, regs: Sequence[Reg]) -> list[Reg]:
    passed = run_flat(state, block, regs)
    state.primitives.end_iteration()
    return passed


def _is_copying_producer(loop: Op) -> bool:
    _, role = role_of(loop) or (None, 0)
    return role > 0 and any(op.name == "ttg.async_copy_global_to_local" for op in loop.regions[0].ops)


@rule("scf.for")
def _for(state: Lowering, op: Op) -> list[Tile]:
    bounds = [state.scalar(value) for value in controls_of(op)]
    emit, inits = state.emit, state.flatten(op.rest)

    def iterate(induction_var: Reg, carried: list[Reg]) -> list[Reg]:
        regs = [induction_var, *carried]
        # Left to itself, LLVM would carry a pointer for each copy in place of the one offset that they all share.
        if _is_copying_producer(op):
            regs = list(map(state.primitives.opaque, regs))
        return _run_iteration(state, op.regions[0], regs)

    def iterate_then_test(regs: list[Reg]) -> tuple[Reg, list[Reg]]:
        passed, induction_var = iterate(regs[0], regs[1:]), emit.binary("add", regs[0], bounds[2])
        return emit.compare("slt", induction_var, bounds[1]), [induction_var, *passed]

    if op.attrs.get("tk.not_empty"):
        results = emit.repeat([bounds[0], *inits], iterate_then_test, lambda regs: regs)[1:]
    else:
        results = emit.loop(bounds, inits, iterate)
    return state.regroup(op.results, results)


@rule("scf.while")
def _while(state: Lowering, op: Op) -> list[Tile]:
    before, after = op.regions

    def test(carried: list[Reg]) -> tuple[Reg, list[Reg]]:
        condition, *passed = run_flat(state, before, carried)
        return condition, passed

    results = state.emit.repeat(state.flatten(op.operands), test, partial(_run_iteration, state, after))
    return state.regroup(op.results, results)


@rule("scf.if")
def _if(state: Lowering, op: Op) -> list[Tile]:
    # To pack the narrow elements that it has prefetched one by one, a branch would have to wait for them.
    given = op.regions[0].terminator.operands
    loose = [result for result, tile in zip(op.results, given) if _is_prefetched_by_element(tile)]
    has_dots = any(inner.definition.is_dot for inner in op.walk())

    def run_branch(region: Block) -> list[Reg]:
        tiles = state.run(region)
        if has_dots:
            tiles = [_hide_constant(state, *pair) for pair in zip(region.terminator.operands, tiles)]
        return state.flatten(op.results, tiles, loose)

    then, otherwise = (partial(run_branch, region) for region in op.regions)
    return state.regroup(op.results, state.emit.branch(state.scalar(op["condition"]), then, otherwise), loose)


def _hide_constant(state: Lowering, value: Value, tile: Tile) -> Tile:
    """For a branch that gives zeros in place of an accumulator.

    LLVM would fold a later op, such as a ReLU, into the zeros, and move it into the other branch. Its results would
    then be alive there beside the whole accumulator.
    """
    if not value.shape or value.constant is None or tile[0].bits != 32:
        return tile
    word = state.primitives.opaque(state.emit.pack(tile[:1]))
    return [state.emit.cast("bitcast", word, tile[0].type)] * len(tile)


def _is_prefetched_by_element(tile: Value) -> bool:
    load = tile.made_by("tt.load")
    return load is not None and "tk.vector" in load.attrs and load.attrs["tk.vector"][1] == 1


@rule("ttg.barrier")
def _barrier(state: Lowering, op: Op) -> None:
    state.barrier()


@rule("llvm.intr.assume ttg.local_dealloc")
def _nothing(state: Lowering, op: Op) -> None:
    """These have done their work in the analyses."""


def _in_programs(state: Lowering, blocks: Reg, axis: int) -> Reg:
    cluster = state.function.attrs.get("tk.cluster", 1)
    return state.emit.binary("lshr", blocks, cluster.bit_length() - 1 if axis == 0 else 0)


@rule("tt.get_program_id tk.cluster_id")
def _program_id(state: Lowering, op: Op) -> list[Tile]:
    axis = op.attrs.get("axis", 0)
    return [[_in_programs(state, state.primitives.block_index(axis), axis)]]


@rule("tt.get_num_programs tk.num_clusters")
def _num_programs(state: Lowering, op: Op) -> list[Tile]:
    axis = op.attrs.get("axis", 0)
    if op.name == "tt.get_num_programs" and state.function.attrs.get("tk.persistent"):
        return [[state.parameter(GridParameter(axis), "i32")]]
    return [[_in_programs(state, state.primitives.block_count(axis), axis)]]


@rule("tk.cluster_rank")
def _cluster_rank(state: Lowering, op: Op) -> list[Tile]:
    return [[state.emit.binary("and", state.primitives.block_index(0), state.function.attrs["tk.cluster"] - 1)]]


def _printable(state: Lowering, reg: Reg, signed: bool, in_hex: bool) -> tuple[str, Reg]:
    emit = state.emit
    if reg.type[0] != "i" and not in_hex:
        return "%f", emit.cast("fpext", reg, "f64")
    wide = emit.resize(emit.pack([reg]), "i64", signed and not in_hex and reg.type != "i1")
    return f"0x%0{max(reg.bits // 4, 1)}llx" if in_hex else "%lld" if signed else "%llu", wide


@rule("tt.print")
def _print(state: Lowering, op: Op) -> None:
    emit, primitives = state.emit, state.primitives
    program = [_in_programs(state, primitives.block_index(axis), axis) for axis in range(3)]
    prefix = " " + op.attrs["prefix"].lstrip(" ").replace("%", "%%")
    if not op.operands:
        emit.when(state.leader(), partial(primitives.print, f"pid (%u, %u, %u){prefix}\n", program))
    for number, (value, signed) in enumerate(zip(op.operands, op.attrs["isSigned"])):
        layout = state.register_layout(value)
        places = [coordinates(state, layout, axis) for axis in range(len(value.shape))]
        label = f"(operand {number}) " if len(op.operands) > 1 else ""
        for register, (reg, is_real) in enumerate(zip(state[value], are_real(state, value))):
            if is_real.constant == 0:
                continue
            code, shown = _printable(state, reg, bool(signed), op.attrs["hex"])
            template = f"pid (%u, %u, %u) idx ({', '.join(['%u'] * len(places))}){prefix}{label}{code}\n"
            values = [*program, *(place[register] for place in places), shown]
            emit.when(
                emit.both(state.owner(layout.lane + layout.warp), is_real), partial(primitives.print, template, values)
            )


@rule("tt.assert")
def _assert(state: Lowering, op: Op) -> None:
    emit = state.emit
    holds = emit.constant(1, "i1")
    for reg in dict.fromkeys(state[op["condition"]]):
        holds = emit.binary("and", holds, reg)
    emit.when(emit.binary("xor", holds, 1), partial(state.primitives.fail, op.attrs["message"], op.location))
