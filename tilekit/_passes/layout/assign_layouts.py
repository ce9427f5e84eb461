"""Gives every tile a layout.

Accesses and dots fix the layouts of their results, and what is computed from those follows them. All else is
free: index arithmetic, broadcasts, small loads. A free value is made anew in each layout that is asked of it, unless
many threads would then repeat costly work. Values are converted where they are defined, and so outside any loop that
merely uses them.
"""

from __future__ import annotations

import math
from collections import defaultdict

from tilekit._analysis.derived_layouts import (
    FEW_STORES,
    along_rows,
    coalesced_within_warps,
    default_layout,
    for_scan,
    result_layout,
    source_layout,
    square_shares,
    stores_well_enough,
    with_pairs_in_threads,
)
from tilekit._analysis.resources import ATOMICS, is_padding, register_layout_of, shared_conversions_of, warps_of
from tilekit._context import Context
from tilekit._errors import CompilationError
from tilekit._ir import Block, Effect, Function, Op, Value, effects_of, flows
from tilekit._ir.carried import Variable, variables_of
from tilekit._ir.loops import LOOPS, loop_around
from tilekit._ir.tile_ops import LOOKUP
from tilekit._ir.types import TensorType, with_encoding
from tilekit._layouts import Blocked, DotOperand, Encoding, Linear, Slice, is_power_of_two, unflatten
from tilekit._layouts.conversion import combinations, is_plain, plan_shuffle
from tilekit._passes.layout.between_buffers import layout_between_buffers
from tilekit._passes.layout.early_conversions import is_packed_assembly, widens, work_to_move
from tilekit._passes.layout.loads_by_warps import loads_by_warps
from tilekit._passes.layout.repeated_work import RepeatedWork

_ALWAYS_FREE = (
    "arith.constant",
    "tk.undefined",
    "tk.pad",
    "tt.make_range",
    "tt.splat",
    "tt.broadcast",
    "tt.expand_dims",
    "ttg.local_load",
)
_LONGEST_CARRIED_TWICE = 512
_FOLLOWING = ("tt.trans", "tt.reshape", "tt.join", "ttg.local_gather")


def is_tile(value: Value) -> bool:
    return isinstance(value.type, TensorType)


def _is_small(value: Value) -> bool:
    return is_tile(value) and math.prod(value.shape) == max(value.shape, default=1) <= _LONGEST_CARRIED_TWICE


def _strength(encoding: Encoding) -> int:
    """A dot's layout wins over others: its accumulator is large, and usually goes round a loop."""
    if isinstance(encoding, Slice):
        return _strength(encoding.parent)
    return int(type(encoding) not in (Blocked, Linear))


def _matrix_size(value: Value) -> int:
    """Before any broadcast, or 0 for a vector. Of two that meet, the smaller is the cheaper to convert."""
    broadcast = value.made_by("tt.broadcast")
    shape = broadcast["src"].shape if broadcast else value.shape
    return math.prod(shape) if len(shape) > 2 and math.prod(shape) > max(shape) else 0


def assign_layouts(function: Function, context: Context) -> None:
    if not any(is_tile(value) and value.type.encoding for op in function.body.walk() for value in op.results):  # type: ignore[union-attr]
        plan = _Plan(function, context, moved={})
        if moved := work_to_move(function, plan.fixed, plan.operands):
            plan = _Plan(function, context, moved)
        if loads := loads_by_warps(function, plan.fixed, plan.operands):
            for load, layout in loads.items():
                load.attrs["layout"] = layout
            plan = _Plan(function, context, moved)
        _Rewrite(plan, RepeatedWork(function, plan.fixed, plan.preferred)).run(function)
    for op in function.body.walk():
        if op.name == "ttg.convert_layout":
            _remark_on_conversion(op, context)


class _Plan:
    """Carries layouts forward from the ops that choose them."""

    def __init__(self, function: Function, context: Context, moved: dict[Op, Encoding]) -> None:
        self.context = context
        self.moved = moved  # elementwise ops that take the layout of their users, and not that of their operands
        self.fixed: dict[Value, Encoding] = {}
        self.preferred: dict[Value, Encoding] = {}  # of free values, should nothing ask for another
        self.operands: dict[Op, list[Encoding | None]] = {}  # of the ops that are not free
        self.last_reduced: dict[tuple[tuple[int, ...], int], Encoding] = {}  # by shape and number of warps
        self.follow(function.body)

    def warps(self, op: Op) -> int:
        return warps_of(op, self.context.options.num_warps)

    def natural(self, op: Op, values: list[Value]) -> Encoding:
        """The layout that these operands best meet in."""
        default: Encoding = default_layout(values[0].shape, self.warps(op), self.context.target.warp_size)
        if op.name == "tt.reduce":  # indices that are reduced beside their values, as in a sort, soon meet them again
            default = self.last_reduced.get((values[0].shape, self.warps(op)), default)
        return self.best(self.fixed, values) or self.best(self.preferred, values) or default

    @staticmethod
    def best(layouts: dict[Value, Encoding], values: list[Value]) -> Encoding | None:
        known = [value for value in values if value in layouts]

        def merit(value: Value) -> tuple[int, int, int]:
            return _strength(layouts[value]), value.element.bits, _matrix_size(value)

        return layouts[max(known, key=merit)] if known else None

    def follow(self, block: Block) -> None:
        for op in block.ops:
            if edges := flows(op):
                self.merge(edges)
                for _ in range(8):
                    for region in op.regions:
                        self.follow(region)
                    if not self.merge(edges) or op.name not in LOOPS:
                        break
            elif not op.definition.terminator and any(map(is_tile, [*op.operands, *op.results])):
                self.decide(op)

    def merge(self, edges: list[tuple]) -> bool:
        """Fix what control flow passes on, and say whether a block argument changed. Later edges win ties."""
        chosen: dict[Value, Encoding] = {}
        for sources, targets in edges:
            for source, target in zip(sources, targets):
                layout = self.fixed.get(source)
                if layout and (target not in chosen or _strength(layout) >= _strength(chosen[target])):
                    chosen[target] = layout
                elif source in self.preferred:
                    self.preferred.setdefault(target, self.preferred[source])
        changed = any(target.op is None and self.fixed.get(target) != layout for target, layout in chosen.items())
        self.fixed.update(chosen)
        return changed

    def decide(self, op: Op) -> None:
        tiles = list(filter(is_tile, op.operands))
        if op.results and not all(map(is_power_of_two, op.results[0].shape)) and is_tile(op.results[0]):
            raise CompilationError("Layouts need extents that are powers of two.", op.location, "Run pad-tiles first.")
        if self.is_free(op, tiles):
            self.operands.pop(op, None)
            given = self.best(self.fixed, tiles) or self.best(self.preferred, tiles)
            if op.name == "ttg.local_load" and op["buffer"].encoding.rank == len(op.result.shape):
                self.preferred[op.result] = along_rows(op["buffer"], self.warps(op), self.context.target.warp_size)
            if op.name == "tt.broadcast" and given and not self.suits_broadcast(given, op):
                given = square_shares(op.result.shape, self.warps(op), self.context.target.warp_size)
            if layout := op.attrs.get("layout") or (given and result_layout(op, given)):
                self.preferred.update(dict.fromkeys(op.results, layout))
            return
        wanted, results = self.layouts_of(op, tiles)
        remaining = iter(wanted)
        self.operands[op] = [next(remaining) if is_tile(value) else None for value in op.operands]
        self.fixed.update(zip(filter(is_tile, op.results), results))

    def suits_broadcast(self, layout: Encoding, op: Op) -> bool:
        """A column's layout may have no threads along the rows, so that many would each hold the same whole row."""
        if isinstance(layout, Linear) and self.is_small(op):
            return False
        shape, threads = op.result.shape, self.warps(op) * self.context.target.warp_size
        fair_share = max(math.prod(shape) // threads, 1)
        return bool(_strength(layout)) or 1 << len(layout.register_layout(shape).register) <= fair_share

    def is_small(self, op: Op) -> bool:
        return math.prod(op.operands[0].shape) <= self.warps(op) * self.context.target.warp_size

    def is_free(self, op: Op, tiles: list[Value]) -> bool:
        if "pin" in op.attrs:
            return False
        if op.name in _ALWAYS_FREE:
            return True
        if op.name == "tt.load":
            is_lookup = LOOKUP in op.attrs and not any(value in self.fixed for value in tiles)
            return (self.is_small(op) or is_lookup) and not op.attrs["isVolatile"]
        can_repeat = op.name in _FOLLOWING or (op.definition.elementwise and effects_of(op) is Effect.NONE)
        return can_repeat and not any(value in self.fixed for value in tiles)

    def layouts_of(self, op: Op, tiles: list[Value]) -> tuple[list[Encoding], list[Encoding]]:
        """Those of the op's tile operands, and of its tile results."""
        chosen, count = op.attrs.get("pin") or op.attrs.get("layout"), len(op.results)
        warps, warp_size = self.warps(op), self.context.target.warp_size
        if op.definition.is_dot:
            chosen = chosen or self.natural(op, [op["c"]])
            k_width = 0 if isinstance(chosen, Blocked) else op.attrs.get("kWidth", 32 // op["a"].element.bits)
            sides = [DotOperand(side, chosen, k_width) for side in (0, 1) if is_tile(op.operands[side])]
            return [*sides, chosen], [chosen]
        if op.name == "tt.print" or op.definition.forwards_operands:
            return ([self.natural(op, [value]) for value in tiles],) * 2
        if op.name == "tt.gather":
            return [self.natural(op, [value]) for value in tiles], [self.natural(op, [op["indices"]])]
        if LOOKUP in op.attrs:
            chosen = self.best(self.fixed, tiles) or chosen
        if op.name == "tt.store" or op.name in ATOMICS:
            chosen = self.for_writing(op, chosen)
        layout = chosen or self.moved.get(op) or self.natural(op, tiles or op.results)
        needs_plain = op.name in ("tt.reduce", "tt.scan", "tt.histogram", "tt.split", *ATOMICS)
        if needs_plain and not is_plain(layout.register_layout(tiles[0].shape)):
            layout = default_layout(tiles[0].shape, warps, warp_size)
        if op.name == "ttg.local_alloc" and not chosen and tiles[0] not in self.fixed:
            layout = self.for_filling(op, layout)
        if op.name == "tt.scan" and not chosen:
            layout = for_scan(layout, tiles[0].shape, op.attrs["axis"], warps, warp_size)
        if op.name == "tt.reduce":
            self.last_reduced[tiles[0].shape, warps] = layout
        if op.name == "tt.split":
            layout = with_pairs_in_threads(layout, tiles[0].shape)
        if op.name == "tt.histogram":
            return [layout] * len(tiles), [default_layout(op.result.shape, warps, warp_size)]
        results = [result_layout(op, layout) if tiles else layout] * count if any(map(is_tile, op.results)) else []
        return [layout] * len(tiles), results

    def nearest_possible(self, op: Op, wanted: Encoding) -> Encoding:
        """Most free ops can be done in any layout."""
        if op.name == "tt.join":
            return self.for_joining(op, wanted)
        return self.for_packing(op, wanted) if is_packed_assembly(op) else wanted

    def for_packing(self, op: Op, wanted: Encoding) -> Encoding:
        """Kernels count on a pack being the neighbours that were loaded together, as when they share one scale."""
        natural, shape = self.natural(op, op.results), op.results[0].shape
        bits = (op.attrs["packed_element"] - 1).bit_length()
        as_loaded, as_wanted = (layout.register_layout(shape).register[:bits] for layout in (natural, wanted))
        return wanted if as_wanted == as_loaded else natural

    def for_joining(self, op: Op, wanted: Encoding) -> Encoding:
        """A join moves no data, so each pair is in one thread."""
        shape = op.result.shape
        if is_plain(wanted.register_layout(shape)) and with_pairs_in_threads(wanted, shape) == wanted:
            return wanted
        # What follows from its operands suits any earlier joins too, so that only this one is converted.
        natural = self.natural(op, op.results)
        if not is_plain(natural.register_layout(shape)):
            natural = default_layout(shape, self.warps(op), self.context.target.warp_size)
        return with_pairs_in_threads(natural, shape)

    def for_filling(self, allocation: Op, natural: Encoding) -> Encoding:
        """Vectors that lie across the buffer's rows would be stored an element at a time, all in one bank."""
        warps, warp_size = self.warps(allocation), self.context.target.warp_size
        if layout := layout_between_buffers(allocation, warps, warp_size):
            return layout
        rows_axis = along_rows(allocation.result, warps, warp_size).order[0]
        lies_across = isinstance(natural, Blocked) and natural.order[0] != rows_axis
        return default_layout(allocation.result.shape, warps, warp_size) if lies_across else natural

    def for_writing(self, op: Op, coalesced: Blocked | None) -> Encoding | None:
        value = op["value"]
        held = self.fixed.get(value)
        if held is None or coalesced is None or held == coalesced:
            return coalesced or held
        layout, size = held.register_layout(value.shape), value.element.bytes
        # A reduction can leave a few threads with many elements each. Their atomics would go out one after another.
        is_crowded = op.name in ATOMICS and 1 << len(layout.register) > FEW_STORES
        if self.is_small(op) and not is_crowded:
            return held
        if stores_well_enough(layout, coalesced, size, self.context.target.store_run_bytes):
            return held
        return coalesced_within_warps(layout, coalesced, size) or coalesced


class _Rewrite:
    """Carries layouts backward from the ops that ask for them, making copies and conversions."""

    def __init__(self, plan: _Plan, repeated_work: RepeatedWork) -> None:
        self.plan, self.repeated_work = plan, repeated_work
        self.made: dict[tuple[Value, Encoding], Value] = {}
        self.added: defaultdict[Op | Block, list[Op]] = defaultdict(list)  # after an op, or at the start of a block
        self.requests: list[tuple[list[Value], int, Encoding]] = []
        self.carried: dict[Value, Variable] = {}
        self.settled: set[Value] = set()
        self.original: dict[Op, list[Value]] = {}
        self.small_sources: dict[Value, list[Value]] = {}  # of the small carried values that are free

    def run(self, function: Function) -> None:
        plan, ops = self.plan, list(function.body.walk())
        for op in ops:
            self.original[op] = list(op.operands)
            for variable in variables_of(op):
                self.carried.update(dict.fromkeys(filter(is_tile, variable.values), variable))
                if _is_small(variable.values[0]) and plan.fixed.keys().isdisjoint(variable.values):
                    sources = [operands[position] for operands, position in variable.sources]
                    self.small_sources.update(dict.fromkeys(variable.values, sources))
        for value in self.carried:
            if value in plan.fixed:
                self.settle(value, plan.fixed[value])
        for value in self.carried:
            if value in plan.preferred and self.adds_up_whole_tiles(value):
                self.settle(value, plan.preferred[value])
        # The deepest ops ask first, and so choose the layouts of the carried values that are still open.
        for op in sorted(plan.operands, key=lambda op: -len(list(op.ancestors()))):
            self.requests += [(op.operands, n, layout) for n, layout in enumerate(plan.operands[op]) if layout]
            self.serve()
        for value in self.carried:
            self.settle(value, plan.natural(value.op or value.block.terminator, [value]))
            self.serve()
        for value, layout in plan.fixed.items():
            value.type = with_encoding(value.type, layout)
        self.rebuild(function.body)

    def adds_up_whole_tiles(self, carried: Value) -> bool:
        """Whether a free variable is computed from as large a tile of data, as in `total += row[None, :]`.

        In any other layout than that tile's, each iteration would convert it.
        """
        size, pending = math.prod(carried.shape), [values[at] for values, at in self.carried[carried].sources]
        if size <= _LONGEST_CARRIED_TWICE:
            return False
        for value in pending:
            if value in self.plan.fixed:
                return True
            sources = value.op.operands if value.op and not value.op.regions else []
            pending += [source for source in sources if math.prod(source.shape) == size and source not in pending]
        return False

    def settle(self, value: Value, layout: Encoding) -> None:
        if value not in self.settled:
            values, slots = self.carried[value]
            self.settled.update(values)
            self.plan.fixed.update(dict.fromkeys(values, layout))
            self.requests += [(operands, position, layout) for operands, position in slots]

    def serve(self) -> None:
        while self.requests:
            operands, position, layout = self.requests.pop()
            operands[position] = self.in_layout(operands[position], layout)

    def in_layout(self, value: Value, layout: Encoding) -> Value:
        if (value, layout) not in self.made:
            self.made[value, layout] = self.make(value, layout)
        return self.made[value, layout]

    def make(self, value: Value, layout: Encoding) -> Value:
        if value in self.carried:
            self.settle(value, layout)
        op, held = value.op, self.plan.fixed.get(value)
        if held == layout:
            return value
        if value in self.small_sources:
            return self.carry_again(value, layout)
        # It is cheaper to convert a tile before it is widened.
        if op is None or (held is not None and not widens(op)):
            return self.convert(value, value, layout)
        if (possible := self.plan.nearest_possible(op, layout)) != layout:
            return self.convert(value, self.in_layout(value, possible), layout)
        if not widens(op) and (cheaper := self.repeated_work.cheaper_layout(value, layout)):
            return self.convert(value, self.in_layout(value, cheaper), layout)
        types = [with_encoding(result.type, layout) for result in op.results]
        copy = Op(op.name, self.original[op], types, op.attrs, location=op.location)
        copy.attrs.pop("layout", None)
        for result, new in zip(op.results, copy.results):
            self.made[result, layout], new.name = new, result.name
        self.requests += [
            (copy.operands, n, source_layout(op, layout)) for n, v in enumerate(copy.operands) if is_tile(v)
        ]
        copy.block = op.block
        self.added[op].append(copy)
        return self.made[value, layout]

    def convert(self, value: Value, source: Value, layout: Encoding) -> Value:
        """`source` is the value itself, or a copy of it in some layout."""
        location = (value.op or value.block.parent or value.block.terminator).location
        conversion = Op("ttg.convert_layout", [source], [with_encoding(value.type, layout)], location=location)
        conversion.result.name, conversion.block = value.name, value.block
        self.added[value.op or value.block].append(conversion)
        return conversion.result

    def carry_again(self, value: Value, layout: Encoding) -> Value:
        """A prefetched vector of indices is carried once for each layout that wants it, and never converted."""
        values, slots = self.carried[value]
        for old in values:
            self.made[old, layout] = old.add_sibling(with_encoding(old.type, layout), old.name)
        for (operands, _), source in zip(slots, self.small_sources[value]):
            operands.append(source)
            self.requests.append((operands, len(operands) - 1, layout))
        return self.made[value, layout]

    def rebuild(self, block: Block) -> None:
        ops = list(self.added[block])
        for op in block.ops:
            for region in op.regions:
                self.rebuild(region)
            if op in self.plan.operands or flows(op) or not any(map(is_tile, op.results)):
                op.attrs.pop("layout", None)
                ops.append(op)
            ops += self.added[op]
        free = {copy for op in block.ops if op not in self.plan.operands for copy in self.added[op]}
        late = {op for op in ops if (_expands(op) if op.name == "ttg.convert_layout" else op in free)}
        late |= {op for op in ops if widens(op) and op["src"].made_by("tt.load")}
        block.set_ops(_sunk(ops, late))


def _expands(conversion: Op) -> bool:
    before, after = (value.encoding.register_layout(value.shape) for value in (conversion["src"], conversion.result))
    return len(after.register) > len(before.register) and "pin" not in conversion.attrs


def _sunk(ops: list[Op], copies: set[Op]) -> list[Op]:
    """The ops, with each pure copy deferred until it is needed, so that it holds no registers over a loop."""
    waiting = {op for op in copies if effects_of(op) is Effect.NONE}
    ordered = []
    for op in ops:
        pending = [] if op in waiting else [op]
        while pending:
            needed = next((value.op for value in pending[-1].inputs() if value.op in waiting), None)
            if needed is None:
                ordered.append(pending.pop())
            else:
                waiting.remove(needed)
                pending.append(needed)
    return ordered


def _remark_on_conversion(op: Op, context: Context) -> None:
    warps, target = warps_of(op, context.options.num_warps), context.target
    source, result = (register_layout_of(value.type, warps, target.warp_size) for value in (op["src"], op.result))
    size = "x".join(map(str, op.result.true_shape))
    name = op["src"].name or (f"A {size} tile" if "x" in size else f"A tile of {size} elements")
    if shuffle := plan_shuffle(source, result):
        if shuffle.moves:
            context.remark("applied", op.location, f"{name} changes layout by {1 << len(result.register)} shuffles.")
        return
    ((plan,),) = shared_conversions_of(op, warps, target)
    firsts = (unflatten(first, result.shape) for first in combinations(plan.rounds))
    rounds = sum(not is_padding(first, op.result.true_shape) for first in firsts)
    barriers = 0 if plan.within_warps else 2 * rounds - 1
    route = f"{name} changes layout through {plan.bytes} bytes of shared memory"
    price = f"with {barriers} block {'barrier' if barriers == 1 else 'barriers'}"
    if loop_around(op):
        remedy = (
            "Its uses want it spread over the threads in different ways. Where both are accesses, give them the same "
            "contiguous dimension."
        )
        context.remark("cost", op.location, f"{route}, on every iteration of its loop, {price}.", remedy)
    else:
        context.remark("applied", op.location, f"{route}, {price}.")
