"""Has each block run one program after another, so that a producer fetches the next one's tiles during an epilogue."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilekit._analysis.slices import backward_slice
from tilekit._errors import Location
from tilekit._ir import Block, Builder, Function, Op, Value, substitute
from tilekit._ir.loops import OVER_PROGRAMS, ForOp, deciders_of
from tilekit._ir.rewriter import build_if
from tilekit._ir.types import I32
from tilekit._passes.schedule.data import Persistence, Routing
from tilekit._passes.schedule.grid import grid_extents, product, unravel
from tilekit._passes.schedule.longest_first import deal_programs, sort_programs
from tilekit._passes.schedule.program_lengths import can_foresee
from tilekit._passes.schedule.reasons import Unscheduled
from tilekit._passes.schedule.regroup import deal_regrouped, regroup_programs
from tilekit._reasons import Declined


def plan_persistence(dot_loops: Sequence[Op], routing: Routing | None) -> Persistence | Declined | None:
    """None if the kernel already loops over its tiles. Blocks get fixed shares, so programs' lengths must be known."""
    controls = {op for loop in dot_loops for op in [loop, *loop.ancestors()]}
    deciding = _sources(value for op in controls for value in deciders_of(op))
    if any(_is_over_tiles(outer) for loop in dot_loops for outer in loop.ancestors()):
        return None
    if routing:
        return Persistence(routing=routing)
    # A number that all programs load from one place is as good as an argument.
    has_own_number = any(op.name == "tt.load" and _grid_axes(_sources(op.operands)) for op in deciding)
    bounding = _sources(value for op in controls if op.name == "scf.for" for value in deciders_of(op))
    # Programs that take turns along K, stepping by their own number, are as good as equally long.
    steps = _sources(loop["step"] for loop in dot_loops)
    uneven = _grid_axes(bounding) - {op.attrs["axis"] for op in steps if op.name == "tt.get_num_programs"}
    if uneven and any(op.name in ("tt.reduce", "scf.while") for op in bounding):  # a search for its own entry
        return Declined(Unscheduled.LENGTHS_UNKNOWN)
    # A test of each axis alone only leaves out the grid's edges. One of two axes, as for a triangle, may skip half.
    compares_axes = any(op.name == "arith.cmpi" and len(_grid_axes(_sources(op.operands))) > 1 for op in deciding)
    if has_own_number or compares_axes or (uneven and len(_grid_axes(deciding)) > 1):
        return _sorted_by_length(dot_loops, controls)
    return Persistence(uneven.pop() if uneven else None, evens_rounds=not _grid_axes(deciding))


def _is_over_tiles(op: Op) -> bool:
    """For an op round a loop of dots. That loop itself may step by the number of programs too, but only to split K."""
    steps_by_grid = any(source.name == "tt.get_num_programs" for source in _sources(deciders_of(op)))
    return op.name == "scf.while" or bool(op.attrs.get("tt.flatten")) or (op.name == "scf.for" and steps_by_grid)


def _sorted_by_length(dot_loops: Sequence[Op], controls: Iterable[Op]) -> Persistence | Declined:
    """The producer repeats these values too, so no load among them reads what the kernel writes."""
    deciding = backward_slice(value for op in controls for value in deciders_of(op))
    if not can_foresee(deciding):
        return Declined(Unscheduled.LENGTHS_UNKNOWN)
    axes = _grid_axes(value.op for value in deciding if value.op)
    return Persistence(sorted_axes=tuple(sorted(axes)), loops=tuple(dot_loops))


def _sources(values: Iterable[Value]) -> list[Op]:
    return [value.op for value in backward_slice(values) if value.op]


def _grid_axes(ops: Iterable[Op]) -> set[int]:
    return {op.attrs["axis"] for op in ops if op.name == "tt.get_program_id"}


def loop_over_programs(function: Function, persistence: Persistence, threads: int, location: Location) -> list[Op]:
    """Gives the ops that these threads must run once, ahead of all roles. They are not yet in the function."""
    body, prelude, axes = function.body, Block(), persistence.sorted_axes
    order = sort_programs(Builder(prelude, location), axes, persistence.loops) if axes else None
    routing = persistence.routing
    distances = regroup_programs(Builder(prelude, location), routing, threads) if routing else None
    *ops, end = body.ops
    body.ops = []
    builder = Builder(body, location)
    if order:
        builder, program = deal_programs(builder, axes, order)
    elif distances:
        extents = grid_extents(builder)
        builder, number = deal_regrouped(builder, distances)
        program = _unravel_if_needed(builder, number, extents)
    else:
        builder, program = _in_turn(builder, persistence.uneven_axis, persistence.evens_rounds)
    for op in ops:
        builder.insert(op)
    for loop in ops[0].ancestors():
        loop.attrs[OVER_PROGRAMS] = True
    body.append(end)
    asking = [op for op in body.walk() if op.name == "tt.get_program_id"]
    substitute(body, {op.result: program[op.attrs["axis"]] for op in asking})
    function.attrs["tk.persistent"] = True
    if axes:
        function.attrs["tk.sorted_axes"] = axes
    return prelude.ops


def _in_turn(builder: Builder, uneven: int | None, evens_rounds: bool) -> tuple[Builder, list[Value]]:
    """Along an uneven axis a block takes programs in pairs, one from each end, so that all get as much work."""
    extents = grid_extents(builder)
    blocks, shares = builder.value("tk.num_clusters", [], I32), list(extents)
    if uneven is not None:
        is_paired = builder.compare("sgt", product(builder, extents), blocks)
        half = builder.arith("shrui", builder.arith("addi", extents[uneven], 1), 1)
        shares[uneven] = builder.select(is_paired, half, extents[uneven])

    first, count = builder.value("tk.cluster_id", [], I32), product(builder, shares)
    if evens_rounds:
        blocks = _fewest_blocks(builder, count, blocks)
        first = builder.select(builder.compare("slt", first, blocks), first, count)
    programs = ForOp.build(builder, [first, count, blocks])
    builder = programs.at_end()
    program = _unravel_if_needed(builder, programs.induction_var, shares)
    if uneven is not None:
        near, one = program[uneven], builder.constant(1)
        far = builder.arith("subi", builder.arith("subi", extents[uneven], 1), near)
        has_both = builder.arith("andi", is_paired, builder.compare("ne", near, far))
        pair = ForOp.build(builder, [builder.constant(0), builder.select(has_both, builder.constant(2), one), one])
        builder = pair.at_end()
        program[uneven] = builder.select(builder.compare("eq", pair.induction_var, 0), far, near)
    return builder, program


def _fewest_blocks(builder: Builder, programs: Value, blocks: Value) -> Value:
    """The fewest that need no more rounds than all would. Each round then draws less from L2, DRAM and the power."""

    def fewest(inside: Builder) -> list[Value]:
        last = inside.arith("subi", programs, 1)
        rounds = inside.arith("addi", inside.arith("divui", last, blocks), 1)
        return [inside.arith("addi", inside.arith("divui", last, rounds), 1)]

    return build_if(builder, builder.compare("sgt", programs, blocks), fewest, lambda _: [blocks]).result


def _unravel_if_needed(builder: Builder, number: Value, extents: Sequence[Value]) -> list[Value]:
    """Most grids have one axis, and a program's dots cannot start until the divisions have ended."""
    zero, is_on_first_axis = builder.constant(0), builder.compare("slt", number, extents[0])
    branch = build_if(
        builder, is_on_first_axis, lambda _: [number, zero, zero], lambda inside: unravel(inside, number, extents)
    )
    return list(branch.results)
