"""Hides a tile's store behind the next tile's dots.

The finished tile stays in registers, and iterations of the next inner loop each send a part of it. This runs
after layouts are assigned, since they decide what a part is. A store is deferred if:

1. It is the last store in a loop over tiles, perhaps in a branch, and needs no order with the kernel's other accesses.
2. That loop has one inner loop before it, whose dots stay in flight and so leave the threads idle.
3. There are registers for the finished tile, and for what gives its place, beside the next one's accumulator.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilekit._analysis.alias import is_address
from tilekit._analysis.host_values import host_value
from tilekit._analysis.ordering import Ordering
from tilekit._analysis.registers import held_registers
from tilekit._analysis.resources import axis_bits
from tilekit._backends.registry import backend_of
from tilekit._context import Context
from tilekit._ir import Builder, Effect, Function, Op, Value, effects_of
from tilekit._ir.loops import changes_in
from tilekit._ir.rewriter import build_if, erase
from tilekit._ir.types import I1, I32, ScalarType, TensorType, is_padded, with_element
from tilekit._layouts import Slice
from tilekit._layouts.conversion import is_plain
from tilekit._passes.schedule.reasons import Unscheduled
from tilekit._passes.schedule.tile_loops import TileLoop, find_tile_loop
from tilekit._reasons import Declined

DEFERRED = "tk.deferred"  # marks the stores through pointers that stand for one store of the kernel
_POINTER_PARTS = 4
_VECTOR_BYTES = 16
_STAGING_REGISTERS = 16  # that the count of spare ones leaves for TMA's sake


class _Stripes(NamedTuple):
    """The parts of a store through pointers: runs of `width` along an axis, in turn. Each thread holds some of each."""

    axis: int
    width: int


def defer_stores(function: Function, context: Context) -> None:
    if not (nest := find_tile_loop(function, context)):
        return
    backend = backend_of(context.target)
    stores = [op for op in function.body.walk() if op.name in ("tk.staged_store", backend.block_store)]
    stores = stores or [op for op in function.body.walk() if op.name == "tt.store" and len(op["value"].shape) == 2]
    if not stores or not all(store in nest.epilogue for store in stores):
        return
    store, spare_registers = stores[-1], backend.spare_registers(function, context)
    if store.name == "tk.staged_store":
        _Deferral(store, nest, stripes=None).apply(spare_registers, context)
    elif store.name == "tt.store" and "tk.shared_budget" not in function.attrs:  # or a second block hides it
        stripes = _stripes_of(store["value"])
        if stripes and not Ordering(function, context.options).obstacle(store):
            _Deferral(store, nest, stripes).apply(spare_registers + _STAGING_REGISTERS, context)


def _stripes_of(tile: Value) -> _Stripes | None:
    """Wide ones, and whole rows if it can, so that each part writes long runs of memory."""
    if is_padded(tile.type) or not is_plain(layout := tile.encoding.register_layout(tile.shape)):
        return None
    for axis in (0, 1):
        bits = axis_bits(tile.shape, axis)
        for low in reversed(range(len(bits) - 1)):
            splits_vectors = set(bits[:low]) <= set(layout.register) and tile.element.bytes << low < _VECTOR_BYTES
            if set(bits[low : low + 2]) <= set(layout.register) and not splits_vectors:
                return _Stripes(axis, 1 << low)
    return None


class _Deferral:
    def __init__(self, store: Op, nest: TileLoop, stripes: _Stripes | None) -> None:
        self.store, self.nest, self.stripes = store, nest, stripes
        self.parts = _POINTER_PARTS if stripes else store.attrs["parts"]
        # Addresses and masks take many registers, so they are computed anew from a few values that are kept.
        self.repeated: list[Op] = []
        needed = {*store.operands} - {store["value"]}
        for op in reversed(list(nest.tiles.body.walk())):
            if not needed.isdisjoint(op.results) and _is_worth_repeating(op):
                self.repeated.insert(0, op)
                needed.update(op.operands)
        inputs = (value for op in [*self.repeated, store] for value in op.operands)
        changing = (value for value in inputs if changes_in(nest.tiles.op, value) and value.op not in self.repeated)
        self.kept = list(dict.fromkeys([store["value"], *changing]))

    def apply(self, spare_registers: int, context: Context) -> None:
        if any(map(is_address, self.kept)):  # later passes could not tell which array it is of
            return
        kept_tiles = [value for value in self.kept if value.shape]
        location = self.store.location
        if sum(map(held_registers, kept_tiles)) > spare_registers:
            declined = Declined(Unscheduled.NO_REGISTERS_FOR_STORE)
            context.decline(location, "This store is not deferred", declined, "overlap")
            return
        self.rewrite()
        context.applied.add("overlap")
        message = "This store is deferred, so that it overlaps the next tile's dots."
        context.remark("applied", location, message, pass_name="overlap")

    def rewrite(self) -> None:
        tiles, guard, inner = self.nest
        before = Builder.before(tiles.op)
        end = before.constant(self.parts)
        # The loop over tiles carries the first part that is still to send, the tile and its place. At first, none is.
        variables = [tiles.carry(end), *(tiles.carry(before.constant(0, value.type)) for value in self.kept)]
        for variable, value in zip(variables, [before.constant(0), *self.kept]):
            # A tile that skips the store leaves the one before it waiting.
            yielded = self.nest.pass_out(self.store.block, value, otherwise=variable.argument)
            tiles.set_yielded(variable.argument, yielded)
        first_part, *waiting = (variable.argument for variable in variables)

        part, builder = inner.carry(first_part, "part"), inner.at_end()
        following = builder.arith("minsi", builder.arith("addi", part.argument, 1), end)
        if self.stripes:
            following = builder.select(self.is_due(builder), following, part.argument)
        self.send(builder, waiting, part.argument, following)
        inner.set_yielded(part.argument, following)
        for region, value in zip(guard.regions, (part.result, first_part)):
            region.terminator.operands.append(value)
        self.send(Builder.after(guard), waiting, guard.add_result(end.type), end)
        last_part, *last = (variable.result for variable in variables)
        self.send(Builder.after(tiles.op), last, last_part, end)
        erase(self.store)

    def is_due(self, builder: Builder) -> Value:
        """All blocks end their tiles together. Sent at once, their stores would crowd the loads out of DRAM.

        So the parts are spread over the loop. TMA's stores gain nothing from that.
        """
        inner, before = self.nest.inner, Builder.before(self.nest.inner.op)
        interval = before.arith("divui", before.arith("subi", inner.upper, inner.lower), self.parts)
        due = inner.carry(inner.lower, "due").argument
        is_due = builder.compare("sge", inner.induction_var, due)
        inner.set_yielded(due, builder.select(is_due, builder.arith("addi", inner.induction_var, interval), due))
        return is_due

    def send(self, builder: Builder, kept: Sequence[Value], begin: Value, stop: Value) -> None:
        def send_parts(inside: Builder) -> list[Value]:
            scope = dict(zip(self.kept, kept))
            for op in self.repeated:
                inside.insert(op.clone(scope))
            store = self.store.clone(scope)
            if self.stripes:
                chosen = _in_parts(inside, store["value"], self.stripes, begin, stop)
                store.operands[2:] = [inside.arith("andi", store["mask"], chosen) if store.get("mask") else chosen]
                store.attrs[DEFERRED] = True
            else:
                positions = store.definition.positions
                store.operands[positions["begin"]], store.operands[positions["end"]] = begin, stop
            return inside.insert(store).results

        builder.location = self.store.location
        build_if(builder, builder.compare("slt", begin, stop), send_parts)


def _is_worth_repeating(op: Op) -> bool:
    """A number is cheaper to keep, unless the launch knows it: a tensor map's fields must stay known."""
    if op.regions or effects_of(op) is not Effect.NONE or op.name == "ttg.convert_layout" or op.definition.is_dot:
        return False
    return all(not isinstance(value.type, ScalarType) or host_value(value) for value in op.results)


def _in_parts(builder: Builder, tile: Value, stripes: _Stripes, begin: Value, stop: Value) -> Value:
    """The mask of the elements in the parts from `begin` up to `stop`."""
    other_axis, extent = 1 - stripes.axis, tile.shape[stripes.axis]
    line = TensorType((extent,), I32, Slice(other_axis, tile.encoding))
    index = builder.value("tt.make_range", [], line, start=0, end=extent)
    part = builder.arith("remui", builder.arith("divui", index, stripes.width), _POINTER_PARTS)
    has_begun = builder.compare("sge", part, builder.splat(begin, line))
    is_chosen = builder.arith("andi", has_begun, builder.compare("slt", part, builder.splat(stop, line)))
    shape = (extent, 1) if stripes.axis == 0 else (1, extent)
    upright = builder.value("tt.expand_dims", [is_chosen], TensorType(shape, I1, tile.encoding), axis=other_axis)
    return builder.value("tt.broadcast", [upright], with_element(tile.type, I1))
