"""Orders the programs of a routed matmul so that those that read the same weights run at the same time.

A round of programs reads more than L2 holds, so weights that two rounds read come from DRAM twice. The kernel's own
order cannot avoid that, since only the table tells where one expert's rows end. Before its roles part, each block reads
the table, and notes which program it will run in each round. All blocks find the same order, so they need not talk.

The order is made of two permutations, so each program runs once whatever the table holds:

1. Rows that run the loop come first, and those that skip it last, which gives each block about as much work.
2. Neighbouring rows with the same entry form a *group*, which is walked column by column.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from tilekit._analysis.slices import backward_slice
from tilekit._ir import Block, Builder, Value
from tilekit._ir.buffers import UNSWIZZLED
from tilekit._ir.gpu_ops import BUFFER_ELEMENT, SCATTER
from tilekit._ir.loops import ForOp
from tilekit._ir.types import I32, BufferType, TensorType
from tilekit._passes.schedule.data import Routing
from tilekit._passes.schedule.grid import grid_extents, product, unravel
from tilekit._passes.schedule.program_lengths import ProgramLengths

MOST_ROUNDS = 256  # a launch with more keeps the grid's order
# For each of a block's rounds, how far its program is from the one that the grid's order would give it.
DISTANCES = BufferType((MOST_ROUNDS,), I32, UNSWIZZLED)
_MOST_GROUP_ROWS = 16  # a round then covers a patch of the result that is about square
_SKIPS, _ABSENT = 0, 2  # the keys of rows that do not run the loop. The other keys are odd


class _Matrix(NamedTuple):
    """The grid, as rows and columns. Its programs go down the rows of a band, then across, then to the next band.

    The bands start anew in each slab, which is one point of the grid's later axes, such as a batch.
    """

    columns: Value
    band_rows: Value
    slab_rows: Value
    rows: Value

    def program_at(self, builder: Builder, row: Value, column: Value) -> Value:
        columns, band_rows, slab_rows = (builder.splat(value, row.type) for value in self[:3])
        in_slab = builder.arith("remui", row, slab_rows)
        in_band = builder.arith("remui", in_slab, band_rows)
        rows_left = builder.arith("subi", slab_rows, builder.arith("subi", in_slab, in_band))
        height = builder.arith("minui", band_rows, rows_left)  # a slab's last band may have fewer
        band_start = builder.arith("muli", builder.arith("subi", row, in_band), columns)
        return builder.arith("addi", band_start, builder.arith("addi", builder.arith("muli", column, height), in_band))


def regroup_programs(builder: Builder, routing: Routing, threads: int) -> Value:
    """Gives the buffer of distances. Each thread takes a row, and a loop takes as many sets of those as there are."""
    zeros = builder.constant(0, TensorType(DISTANCES.shape, I32))
    distances = builder.value("ttg.local_alloc", [zeros], DISTANCES)
    distances.name = "regrouping"
    matrix, zero = _matrix_of(builder, routing), builder.constant(0)
    programs, blocks = product(builder, grid_extents(builder)), builder.value("tk.num_clusters", [], I32)
    is_one_round = builder.compare("ule", programs, blocks)
    is_too_long = builder.compare("ugt", programs, builder.arith("muli", blocks, MOST_ROUNDS))
    end = builder.select(builder.arith("ori", is_one_round, is_too_long), zero, matrix.rows)

    integers = TensorType((threads,), I32)
    loop = ForOp.build(builder, [zero, end, builder.constant(threads)], [builder.constant(0, integers)])
    rows = _Rows(loop.at_end(), matrix, loop.induction_var, integers)
    keys = rows.keys(routing)
    rank, loop.yielded[0] = rows.ranks(keys, running_before=loop.arguments[0])
    rows.note_programs(distances, rank, *rows.groups(keys))
    return distances


def deal_regrouped(builder: Builder, distances: Value) -> tuple[Builder, Value]:
    """Loops over this block's programs. Gives the place for a program's ops, and its number."""
    block, blocks = (builder.value(name, [], I32) for name in ("tk.cluster_id", "tk.num_clusters"))
    count = _rounds_before(builder, product(builder, grid_extents(builder)), block, blocks)
    rounds = ForOp.build(builder, [builder.constant(0), count, builder.constant(1)])
    builder = rounds.at_end()
    position = builder.arith("addi", builder.arith("muli", rounds.induction_var, blocks), block)
    slot = builder.arith("remui", rounds.induction_var, MOST_ROUNDS)  # with more rounds, all hold zero
    return builder, builder.arith("addi", position, builder.value(BUFFER_ELEMENT, [distances, slot], I32))


def _rounds_before(builder: Builder, position: Value, block: Value, blocks: Value) -> Value:
    """How many of the block's positions in the order lie ahead of this one."""
    later_blocks = builder.arith("subi", builder.arith("subi", blocks, block), 1)
    return builder.arith("divui", builder.arith("addi", position, later_blocks), blocks)


def _matrix_of(builder: Builder, routing: Routing) -> _Matrix:
    """Whatever the kernel's divisors are, its programs are in the grid. Any that are left over keep their places."""
    extents = grid_extents(builder)

    def quotient(dividend: Value, divisor: Value) -> Value:
        return builder.arith("maxui", builder.arith("divui", dividend, divisor), 1)

    def copy_of(divisor: Value) -> Value:
        needed, scope = {value.op for value in backward_slice([divisor])}, dict[Value, Value]()
        for op in (op for op in divisor.block.ops if op in needed):
            builder.insert(op.clone(scope))
        return builder.arith("maxui", scope.get(divisor, divisor), 1)

    if routing.column_axis is not None:
        columns = extents[routing.column_axis]
        band_rows = slab_rows = product(builder, extents[: routing.column_axis])
    else:
        band_rows = copy_of(routing.band_rows) if routing.band_rows else builder.constant(1)
        columns = quotient(copy_of(routing.band_programs) if routing.band_programs else extents[0], band_rows)
        slab_rows = quotient(extents[0], columns)
    slabs = builder.arith("divui", product(builder, extents), builder.arith("muli", slab_rows, columns))
    return _Matrix(columns, band_rows, slab_rows, builder.arith("muli", slabs, slab_rows))


class _Rows:
    """One row for each thread, from `first` on."""

    def __init__(self, builder: Builder, matrix: _Matrix, first: Value, integers: TensorType) -> None:
        self.builder, self.matrix, self.last_place = builder, matrix, integers.shape[0] - 1
        self.constant, self.splat = partial(builder.constant, type_=integers), partial(builder.splat, like=integers)
        self.place = builder.value("tt.make_range", [], integers, start=0, end=integers.shape[0])
        self.row = builder.arith("addi", self.splat(first), self.place)
        self.exists = builder.compare("ult", self.row, self.splat(matrix.rows))

    def keys(self, routing: Routing) -> Value:
        """Equal for rows that may share a group. They are worked out as the row's first program would."""
        builder, zero = self.builder, self.constant(0)
        program = self.matrix.program_at(builder, builder.select(self.exists, self.row, zero), zero)
        program_ids = unravel(builder, program, list(map(self.splat, grid_extents(builder))))
        lengths = ProgramLengths(builder, dict(enumerate(program_ids)))
        runs, entry = builder.compare("ne", lengths.iterations_of([routing.loop]), 0), lengths.tile_of(routing.entry)
        if entry.element is not I32:
            cast = "arith.trunci" if entry.element.bits > I32.bits else "arith.extui"
            entry = builder.value(cast, [entry], zero.type)
        odd = builder.arith("ori", builder.arith("shli", entry, 1), 1)
        return builder.select(self.exists, builder.select(runs, odd, self.constant(_SKIPS)), self.constant(_ABSENT))

    def ranks(self, keys: Value, running_before: Value) -> tuple[Value, Value]:
        """Each row's place in the new order, and how many rows have run the loop up to the last of these."""
        builder = self.builder
        runs = builder.arith("andi", keys, 1)
        running = builder.arith("addi", running_before, self.scan("addi", runs))
        skipping = builder.arith("subi", builder.arith("addi", self.row, 1), running)
        from_front = builder.arith("subi", running, 1)
        from_back = builder.arith("subi", self.splat(self.matrix.rows), skipping)
        rank = builder.select(builder.compare("ne", runs, 0), from_front, from_back)
        return rank, self.gather(running, self.constant(self.last_place))

    def groups(self, keys: Value) -> tuple[Value, Value]:
        """Each row's place in its group, and the number of rows in that group."""
        builder, place, last = self.builder, self.place, self.constant(self.last_place)
        before = self.gather(keys, builder.arith("maxsi", builder.arith("subi", place, 1), 0))
        after = self.gather(keys, builder.arith("minsi", builder.arith("addi", place, 1), last))
        start = self.scan("maxsi", builder.select(builder.compare("ne", keys, before), place, self.constant(0)))
        end = self.scan("minsi", builder.select(builder.compare("ne", keys, after), place, last), reverse=True)
        in_group = builder.arith("remui", builder.arith("subi", place, start), _MOST_GROUP_ROWS)
        later_rows = builder.arith("subi", end, place)
        height = builder.arith("addi", builder.arith("addi", in_group, later_rows), 1)
        return in_group, builder.arith("minui", height, _MOST_GROUP_ROWS)

    def note_programs(self, distances: Value, rank: Value, in_group: Value, height: Value) -> None:
        """A row takes one position in the order for each column, and the blocks take the positions in turn."""
        builder, columns = self.builder, self.splat(self.matrix.columns)
        block, blocks = (builder.value(name, [], I32) for name in ("tk.cluster_id", "tk.num_clusters"))
        first_position = builder.arith("muli", rank, columns)
        first_round = _rounds_before(builder, first_position, self.splat(block), self.splat(blocks))

        loop = ForOp.build(builder, [builder.constant(0), self.matrix.columns, blocks], [first_round])
        (round_,), builder = loop.arguments, loop.at_end()
        loop.yielded[0] = builder.arith("addi", round_, 1)
        position = builder.arith("muli", round_, builder.splat(blocks, round_.type))
        position = builder.arith("addi", position, builder.splat(block, round_.type))
        in_row = builder.arith("subi", position, first_position)
        is_due = builder.arith("andi", self.exists, builder.compare("ult", in_row, columns))
        step = builder.arith("addi", builder.arith("muli", in_group, columns), in_row)  # of the walk over the group
        down, across = unravel(builder, step, [height, columns])
        row = builder.arith("addi", builder.arith("subi", self.row, in_group), down)
        distance = builder.arith("subi", self.matrix.program_at(builder, row, across), position)
        builder.op(SCATTER, [distances, round_, distance, is_due])

    def scan(self, name: str, tile: Value, reverse: bool = False) -> Value:
        body = Block([I32, I32])
        inside = Builder(body, self.builder.location)
        inside.op("tt.scan.return", [inside.arith(name, *body.arguments)])
        return self.builder.op("tt.scan", [tile], [tile.type], [body], axis=0, reverse=reverse).result

    def gather(self, tile: Value, places: Value) -> Value:
        return self.builder.value("tt.gather", [tile, places], axis=0)
