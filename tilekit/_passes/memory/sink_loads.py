"""Moves the loads of a dot's operand to the dot's own iteration, where the scheduler can prefetch them.

Kernels load an operand in a branch, to mask only the last tile, or an iteration early, to prefetch it by hand. The
branch or the loop is made to pass on the pointers and the mask instead of the tile. That is done if:

1. the dot is in a loop with stages, on a GPU with asynchronous copies;
2. whichever way control goes, the operand is a tile that was loaded in whole vectors, with zeros for `other`;
3. those loads have no other use; and
4. nothing on the way may write what they read, or waits for another program.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilekit._analysis import access_width, axis_info
from tilekit._analysis.alias import Aliases
from tilekit._analysis.load_order import is_ordered_with
from tilekit._context import Context
from tilekit._ir import Builder, Effect, Function, Op, Value, effects_of, substitute, users
from tilekit._ir.carried import Variable, passed_to, variables_of
from tilekit._ir.loops import ForOp, loops_in
from tilekit._ir.rewriter import enclosing
from tilekit._ir.types import I1, with_element
from tilekit._passes.simplify.cse import cse
from tilekit._passes.simplify.dce import dce
from tilekit._passes.simplify.fold import fold
from tilekit._passes.simplify.licm import licm

_VECTOR_BYTES = 16


class _Route(NamedTuple):
    """Loads, and all the variables of loops and branches that their tiles pass through."""

    loads: list[Op]
    variables: list[Variable]


def sink_loads(function: Function, context: Context) -> None:
    if not context.target.async_copy or not context.allows("pipeline") or function.attrs.get("tk.explicit"):
        return
    changed = False
    for loop in [loop for loop in loops_in(function.body) if context.stages_of(loop.op) > 1]:
        for operand in _passed_operands(loop):
            route = _route_of(operand, function)
            if route and _can_sink(route, function, context):
                _pass_addresses(route, function)
                message = "This load is moved to the iteration of its dot, so that it can be prefetched."
                for load in route.loads:
                    context.remark("applied", load.location, message)
                changed = True
    if changed:
        context.applied.add("pipeline")
        for clean_up in cse, _merge_variables, fold, licm, dce:
            clean_up(function)


def _passed_operands(loop: ForOp) -> list[Value]:
    """The loop's variables, and its branches' results, that its dots' operands are made from element by element."""
    tiles = [operand for op in loop.body.ops if op.name == "tt.dot" for operand in op.operands[:2]]
    for tile in tiles:
        op = tile.op
        if op and (op.definition.elementwise or op.name == "tt.trans") and effects_of(op) is Effect.NONE:
            tiles += [source for source in op.operands if source.shape and source not in tiles]
    return [tile for tile in tiles if tile.block is loop.body and (tile.op is None or tile.op.name == "scf.if")]


def _route_of(operand: Value, function: Function) -> _Route | None:
    """None unless every source is a load. An operand that shares its route with an earlier one has none any more."""
    variables = [each for op in function.body.walk() if op.name in ("scf.for", "scf.if") for each in variables_of(op)]
    route, tiles = _Route([], []), [operand]
    for tile in tiles:
        if variable := next((each for each in variables if tile in each.values), None):
            if not any(variable is known for known in route.variables):
                route.variables.append(variable)
                tiles += [source for source in passed_to(tile) if source not in tiles]
        elif load := tile.made_by("tt.load"):
            route.loads.append(load)
        else:
            return None
    return route if route.loads else None


def _can_sink(route: _Route, function: Function, context: Context) -> bool:
    loads, used_by = route.loads, users(function.body)
    passing = [operands for variable in route.variables for operands, _ in variable.sources]
    for load in loads:
        other = load.get("other")
        if load.attrs != loads[0].attrs or load["ptr"].type != loads[0]["ptr"].type or (other and not other.is_zero):
            return False
        if not all(any(user.operands is operands for operands in passing) for user in used_by[load.result]):
            return False
    return _are_vectorized(loads, function) and _read_unchanged_memory(route, function, context)


def _are_vectorized(loads: Sequence[Op], function: Function) -> bool:
    """Otherwise their pointers would take far more registers than their tiles."""
    info, tile = axis_info(function), loads[0].result
    widths = (
        min(access_width(info, load["ptr"], load.get("mask"), axis) for load in loads)
        for axis in range(len(tile.shape))
    )
    return max(widths) * tile.element.bytes >= _VECTOR_BYTES


def _read_unchanged_memory(route: _Route, function: Function, context: Context) -> bool:
    body, aliases = function.body, Aliases(function, context.options)
    holders = [variable.values[-1].op for variable in route.variables]
    places = [body.ops.index(enclosing(body, op)) for op in [*route.loads, *holders] if op]
    on_the_way = body.ops[min(places) : max(places) + 1]
    return not any(is_ordered_with(load, op, aliases) for load in route.loads for op in on_the_way)


def _pass_addresses(route: _Route, function: Function) -> None:
    model = route.loads[-1]
    types = [model["ptr"].type, with_element(model["ptr"].type, I1)]
    addresses = {
        load.result: [load["ptr"], load.get("mask") or Builder.before(load).constant(1, types[1])]
        for load in route.loads
    }
    tiles = [tile for variable in route.variables for tile in variable.values]
    addresses |= {tile: [tile.add_sibling(type_) for type_ in types] for tile in tiles}
    for variable in route.variables:
        for operands, position in variable.sources:
            operands += addresses[operands[position]]
    loaded = {}
    for tile in tiles:
        builder = Builder.after(tile.op) if tile.op else Builder.before(tile.block.ops[0])
        builder.location = model.location
        loaded[tile] = builder.value("tt.load", addresses[tile], tile.type, **model.attrs)
        loaded[tile].name = tile.name
    substitute(function.body, loaded)
    dce(function)


def _merge_variables(function: Function) -> None:
    """Mostly the loop carried those pointers already. Only as that variable are they seen to advance as a whole."""
    for loop in loops_in(function.body):
        firsts, replaced = dict[tuple[Value, Value], tuple[Value, Value]](), dict[Value, Value]()
        for initial, argument, yielded, result in loop.carried:
            first = firsts.setdefault((initial, yielded), (argument, result))
            if first[0] is not argument:
                replaced[argument], replaced[result] = first
        substitute(function.body, replaced)
