"""Shortens the time between one tile's last dot and the next tile's first, in which the tensor cores are idle.

- The epilogue's small loads, such as a scale for each row, start before the inner loop.
- The divisions and scalar loads that locate the next tile run while this tile's last dots do.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilekit._analysis.alias import Aliases
from tilekit._analysis.load_order import is_ordered_with, may_explain_faults
from tilekit._analysis.ordering import Ordering
from tilekit._analysis.registers import held_registers
from tilekit._analysis.resources import ATOMICS
from tilekit._analysis.slices import backward_slice
from tilekit._context import Context
from tilekit._ir import Builder, Effect, Function, Op, Value, effects_of, substitute
from tilekit._ir.gpu_ops import BUFFER_ELEMENT
from tilekit._ir.loops import changes_in
from tilekit._ir.rewriter import build_if, enclosing
from tilekit._ir.tile_ops import DIVISIONS, is_volatile
from tilekit._ir.types import I1, ScalarType, is_matrix
from tilekit._passes.schedule.graph import is_async_dot
from tilekit._passes.schedule.tile_loops import TileLoop, find_tile_loop
from tilekit._passes.simplify.dce import dce

_MOST_REGISTERS = 4  # for the loads that wait through the inner loop
_FEW_OPS = 24  # on whole tiles, as in an activation and a store's addresses


def prepare_tiles(function: Function, context: Context) -> None:
    if not (nest := find_tile_loop(function, context)):
        return
    _hoist_small_loads(nest, Aliases(function, context.options), context)
    _locate_next_tile(nest, Ordering(function, context.options))
    _place_zeros(nest)
    dce(function)
    context.applied.add("overlap")


def _place_zeros(nest: TileLoop) -> None:
    """The first dot can ignore its accumulator, so only a loop with no iterations needs zeros.

    But to the assembler, registers that the next tile does not set are alive through the epilogue. A heavy one needs
    them back, and zeroing them costs it far less than its spills would.
    """
    if not _is_heavy([op for each in nest.epilogue for op in each.walk()]):
        without_iterations = nest.guard.regions[1].terminator
        Builder.before(without_iterations).op("tk.schedule_fence")  # or ptxas takes the zeros out of their branch
        return
    for dot in filter(is_async_dot, nest.inner.body.ops):
        if dot.get("useC") and dot["c"] in nest.inner.arguments:
            nest.inner.set_initial(dot["c"], Builder.before(nest.guard).constant(0, dot["c"].type))
            dot.operands.pop()


def _is_heavy(epilogue: Sequence[Op]) -> bool:
    """Whether it holds much beside the accumulator: a scale for each column, a reduction's terms, or long sums."""
    loaded = sum(held_registers(op.result) for op in epilogue if op.name in ("tt.load", "ttg.local_load"))
    arithmetic = sum(op.definition.elementwise and is_matrix(value.type) for op in epilogue for value in op.results)
    combines = any(op.name in ("tt.reduce", "tt.scan", *ATOMICS) for op in epilogue)
    return combines or loaded > _MOST_REGISTERS or arithmetic > _FEW_OPS


def _hoist_small_loads(nest: TileLoop, aliases: Aliases, context: Context) -> None:
    block, spare_registers = nest.guard.block, _MOST_REGISTERS
    for load in [op for op in nest.epilogue if op.name == "tt.load" and not is_volatile(op)]:
        passed = block.ops[block.ops.index(nest.guard) : block.ops.index(load)]
        sources = {value.op for value in backward_slice(load.operands, block)}
        moved = [op for op in passed if op in sources]
        registers = held_registers(load.result)
        if registers > spare_registers or not all(map(_is_cheap, moved)):
            continue
        if any(is_ordered_with(load, op, aliases) or may_explain_faults(op) for op in passed):
            continue
        spare_registers -= registers
        block.ops = [op for op in block.ops if op is not load and op not in moved]
        place = block.ops.index(nest.guard)
        block.ops[place:place] = [*moved, load]
        message = "This load starts before the loop of dots, which hides its latency."
        context.remark("applied", load.location, message, pass_name="overlap")


def _is_cheap(op: Op) -> bool:
    return effects_of(op) is Effect.NONE and not op.regions and op.name != "ttg.convert_layout"


def _locate_next_tile(nest: TileLoop, ordering: Ordering) -> None:
    """The loop over tiles carries the slow results, and whether it has them: a tile that runs no dots has not."""
    tiles, ops = nest.tiles, _scalar_prologue(nest, ordering)
    slow = [value for op in ops if _is_slow(op) for value in op.results if isinstance(value.type, ScalarType)]
    if not slow:
        return
    before = Builder.before(tiles.op)
    no = before.constant(0, I1)
    has_them, *carried = (tiles.carry(zero).argument for zero in [no, *(before.constant(0, v.type) for v in slow)])

    def computed(builder: Builder, tile: Value) -> Sequence[Value]:
        scope = {tiles.induction_var: tile}
        for op in ops:
            builder.insert(op.clone(scope))
        return [scope[value] for value in slow]

    idle = Builder.after(nest.inner.op)  # before the wait for the last dots
    following = idle.arith("addi", tiles.induction_var, tiles.step)
    exists = idle.compare("slt", following, tiles.upper)
    ahead = build_if(idle, exists, lambda inside: computed(inside, following), lambda _: carried)
    tiles.set_yielded(has_them, nest.pass_out(idle.block, exists, otherwise=no))
    for argument, value in zip(carried, ahead.results):
        tiles.set_yielded(argument, nest.pass_out(idle.block, value, otherwise=argument))

    now = build_if(tiles.at_start(), has_them, lambda _: carried, lambda inside: computed(inside, tiles.induction_var))
    substitute(tiles.body, dict(zip(slow, now.results)))


def _scalar_prologue(nest: TileLoop, ordering: Ordering) -> list[Op]:
    """The ops ahead of the inner loop that every tile runs, and that need nothing but its number."""
    tiles = nest.tiles
    known, found = {tiles.induction_var}, []
    for op in tiles.body.ops[: tiles.body.ops.index(enclosing(tiles.body, nest.guard))]:
        if may_explain_faults(op):
            break
        is_pure = effects_of(op) is Effect.NONE or op.name == BUFFER_ELEMENT  # no role writes such a buffer
        is_repeatable = not ordering.obstacle(op) if op.name == "tt.load" else is_pure
        has_operands = all(value in known or not changes_in(tiles.op, value) for value in op.inputs())
        if is_repeatable and has_operands and not any(value.shape for value in op.results):
            known.update(op.results)
            found.append(op)
    return found


def _is_slow(op: Op) -> bool:
    return any(
        inner.name in ("tt.load", BUFFER_ELEMENT) or (inner.name in DIVISIONS and inner["rhs"].constant is None)
        for inner in op.walk()
    )
