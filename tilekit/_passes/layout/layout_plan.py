"""Carries layouts forward, from the ops that choose them to the values that follow. It changes no IR."""

from __future__ import annotations

import math

from tilekit._analysis.derived_layouts import (
    FEW_STORES,
    along_rows,
    coalesced_within_warps,
    default_layout,
    for_scan,
    result_layout,
    square_shares,
    stores_well_enough,
    with_pairs_in_threads,
)
from tilekit._analysis.resources import ATOMICS, warps_of
from tilekit._context import Context
from tilekit._errors import CompilationError
from tilekit._ir import Block, Effect, Function, Op, Value, effects_of, flows
from tilekit._ir.loops import LOOPS
from tilekit._ir.tile_ops import LOOKUP
from tilekit._ir.types import TensorType
from tilekit._layouts import Blocked, DotOperand, Encoding, Linear, Slice, is_power_of_two
from tilekit._layouts.conversion import is_plain
from tilekit._passes.layout.between_buffers import layout_between_buffers
from tilekit._passes.layout.early_conversions import is_packed_assembly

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
_FOLLOWING = ("tt.trans", "tt.reshape", "tt.join", "ttg.local_gather")


def is_tile(value: Value) -> bool:
    return isinstance(value.type, TensorType)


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


class LayoutPlan:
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
