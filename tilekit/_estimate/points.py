"""Evaluates a kernel's indices, bounds and conditions at many points of a launch at once, without running it.

A point is one execution of a block of the IR: one program, and one iteration of each loop around that block. A value is
computed only when it is asked for, as an array whose first axis counts points. So a kernel's data is never touched,
except where an index or a bound comes from it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from tilekit._analysis.slices import sources_of
from tilekit._errors import Location
from tilekit._interpreter.handlers import HANDLERS
from tilekit._interpreter.tiles import dense, dtype_of, spread
from tilekit._ir import Block, Effect, Function, Op, Value
from tilekit._ir.gpu_ops import ARGSORT, SCATTER
from tilekit._ir.loops import ForOp, changes_in
from tilekit._ir.types import wrap
from tilekit._memory import Array

WINDOW_BITS = 44  # each array lies in the middle of its own window of addresses
GUESSED_ITERATIONS = 16
_MOST_STEPS = 512  # iterations that are followed one by one, where a variable has no closed form
_MOST_ELEMENTS = 1 << 23
_FREE_EFFORT = 200_000  # in ops evaluated: a second or two
_EFFORT_SHARE = 5_000  # what a variable or a `while` loop still gets once the launch has used that up
_ELEMENTS_PER_OP = 2048  # that take as long to compute as an op takes to start
_NOT_EVALUATED = ("tt.dot", "tt.scan", "tt.gather", "ttg.local_gather", "tt.histogram", "tt.make_tensor_descriptor")


@dataclass(frozen=True)
class ArrayArgument:
    name: str
    address: int = 0  # only its alignment matters
    contents: Callable[[], Array] | None = None  # its bytes from the first element on, if it has any


Argument = ArrayArgument | int | float | None  # None for a number that was not given


def _placed(array: ArrayArgument, position: int) -> int:
    middle_of_window = ((position + 1) << WINDOW_BITS) + (1 << (WINDOW_BITS - 1))
    return middle_of_window + array.address % 4096


class Unknown(Exception):
    """A value that only running the kernel would give, or that is in `array`, whose contents were not given."""

    def __init__(self, array: str = "") -> None:
        self.array = array


@dataclass(frozen=True)
class Guess:
    location: Location
    subject: str  # such as "the bounds of this loop"
    outcome: str  # what was taken instead
    array: str  # whose contents would have told, if any


@dataclass
class Launch:
    grid: tuple[int, ...]
    arguments: Sequence[Argument]
    guesses: dict[tuple[Location, str], Guess] = field(default_factory=dict)
    effort: int = 0
    _spent: Counter[Value | Op] = field(default_factory=Counter)
    _contents: dict[int, Array] = field(default_factory=dict)

    @contextmanager
    def effort_on(self, subject: Value | Op) -> Iterator[None]:
        """Gives up on a subject that has had its share. Nested loops could take longer to follow than to run."""
        if self.effort > _FREE_EFFORT and self._spent[subject] > _EFFORT_SHARE:
            raise Unknown
        before = self.effort
        try:
            yield
        finally:
            self._spent[subject] += self.effort - before

    def guess(self, op: Op, subject: str, outcome: str, unknown: Unknown) -> None:
        self.guesses.setdefault((op.location, subject), Guess(op.location, subject, outcome, unknown.array))

    def number(self, position: int, like: Value) -> Array:
        argument = self.arguments[position]
        if argument is None:
            raise Unknown(like.name)
        if isinstance(argument, ArrayArgument):
            argument = _placed(argument, position)
        number = argument if isinstance(argument, float) else wrap(argument, like.element.bits)
        return np.array([number]).astype(dtype_of(like))

    def read(self, addresses: Array, like: Value) -> Array:
        """Addresses outside the array, which a mask will usually leave out, give its nearest element."""
        position = (int(addresses.flat[0]) >> WINDOW_BITS) - 1
        array = self.arguments[position] if 0 <= position < len(self.arguments) else None
        if not isinstance(array, ArrayArgument):
            raise Unknown
        if array.contents is None:
            raise Unknown(array.name)
        if position not in self._contents:
            self._contents[position] = array.contents()
        dtype, contents = dtype_of(like), self._contents[position]
        cells = contents[: len(contents) // dtype.itemsize * dtype.itemsize].view(dtype)
        if not len(cells):
            raise Unknown(array.name)
        return cells.take((addresses - _placed(array, position)) // dtype.itemsize, mode="clip")


class Points:
    """Executions of one block. Unless `whole` is set, only the first element of each tile is computed."""

    def __init__(
        self, block: Block, parent: Points | None, rows: Array, iterations: Array | None, launch: Launch, whole: bool
    ) -> None:
        self.block = block
        self.parent = parent
        self.rows = rows  # the parent's point that each belongs to; with no parent, the number of its program
        self.iterations = iterations  # in a loop, counted from 0
        self.launch = launch
        self.whole = whole
        self.clusters: int = parent.clusters if parent else 1
        self._values: dict[Value, Array] = {}

    @classmethod
    def of_programs(cls, function: Function, launch: Launch, numbers: Array, clusters: int = 1) -> Points:
        """In a persistent kernel, `numbers` count the `clusters` that are launched."""
        points = cls(function.body, None, numbers, None, launch, False)
        points.clusters = clusters
        return points

    @property
    def count(self) -> int:
        return len(self.rows)

    def inside(self, block: Block, rows: Array | None = None, iterations: Array | None = None) -> Points:
        return Points(block, self, np.arange(self.count) if rows is None else rows, iterations, self.launch, self.whole)

    def with_whole_tiles(self, chosen: Array) -> Points:
        """Some of these points."""
        iterations = None if self.iterations is None else self.iterations[chosen]
        parent = self.parent.with_whole_tiles(self.rows[chosen]) if self.parent else None
        rows = np.arange(len(chosen)) if parent else self.rows[chosen]
        points = Points(self.block, parent, rows, iterations, self.launch, True)
        points.clusters = self.clusters
        return points

    def programs(self) -> Array:
        return self.parent.programs()[self.rows] if self.parent else self.rows

    def each(self, value: Value) -> Array:
        """A scalar, or a tile's first element, at every point."""
        array = self[value]
        return np.broadcast_to(array.reshape(len(array), -1)[:, 0], self.count)

    def __getitem__(self, value: Value) -> Array:
        if value not in self._values:
            if value.block is not self.block:
                assert self.parent is not None
                self._values[value] = self._inherited(self.parent[value])
            elif value.op is None:
                self._values[value] = self._argument(value)
            else:
                self._values[value] = self._result(value.op, value)
            self.launch.effort += 1 + self._values[value].size // _ELEMENTS_PER_OP
        return self._values[value]

    def _inherited(self, array: Array) -> Array:
        return array if len(array) == 1 else array[self.rows]

    # Ops

    def _result(self, op: Op, value: Value) -> Array:
        if self.whole and self.count * math.prod(value.shape) > _MOST_ELEMENTS:
            raise Unknown
        position = op.results.index(value)
        match op.name:
            case "tt.get_program_id":
                axis, grid = op.attrs["axis"], self.launch.grid
                return (self.programs() // math.prod(grid[:axis]) % grid[axis]).astype(np.int32)
            case "tt.get_num_programs":
                return np.array([self.launch.grid[op.attrs["axis"]]], np.int32)
            case "tk.cluster_id" | "tk.num_clusters" if op.attrs.get("axis"):  # they are taken to lie along x
                return np.array([op.name == "tk.num_clusters"], np.int32)
            case "tk.cluster_id":
                return self.programs().astype(np.int32)
            case "tk.num_clusters" | "tk.cluster_rank":
                return np.array([self.clusters if op.name == "tk.num_clusters" else 0], np.int32)
            case "tt.make_range" if not self.whole:
                return np.array([[op.attrs["start"]]], dtype_of(value))
            case "tt.reshape" if not self.whole:
                return self.each(op["src"]).reshape(-1, *[1] * len(value.shape))
            case "tk.hint":
                return self[op["src"]]
            case "tt.load":
                return self._load(op)
            case "tk.buffer_element":
                return self._sorted(op["buffer"]).take(self[op["index"]], mode="clip").astype(dtype_of(value))
            case "tt.reduce":
                return self._reduce(op)[position]
            case "scf.if":
                then, otherwise = (self.inside(region)[region.terminator.operands[position]] for region in op.regions)
                return np.where(self[op["condition"]].reshape(-1, *[1] * (then.ndim - 1)), then, otherwise)
            case "scf.for":
                return self.inside(op.regions[0], None, self.trips(op))[ForOp(op).arguments[position]]
            case "scf.while":
                return self.inside(op.regions[0], None, self.trips(op))[op.regions[0].terminator.rest[position]]
        if op.name not in HANDLERS or op.name in _NOT_EVALUATED or op.definition.effects != Effect.NONE:
            raise Unknown
        results = HANDLERS[op.name](None, op, *(self[operand] for operand in op.operands))
        return dense(results[position] if isinstance(results, tuple) else results)

    def _load(self, op: Op) -> Array:
        if op.attrs["isVolatile"]:
            raise Unknown
        loaded, mask, other = self.launch.read(self[op["ptr"]], op.result), op.get("mask"), op.get("other")
        return loaded if mask is None else np.where(self[mask], loaded, self[other] if other else loaded.dtype.type(0))

    def _sorted(self, order: Value) -> Array:
        """What the kernel's argsort leaves in this buffer, which is the same in every block."""
        if self.parent:
            return self.parent._sorted(order)
        if any(op.name == SCATTER and op["buffer"] is order for op in self.block.walk()):
            return np.zeros(order.shape, np.int32)  # regrouped programs are estimated in the grid's order
        sort = next((op for op in self.block.walk() if op.name == ARGSORT and op["order"] is order), None)
        if not sort or not (filling := sort["keys"].op) or not filling.operands:
            raise Unknown
        one_block = self.with_whole_tiles(np.arange(1)).inside(sort.block)
        try:
            return np.argsort(one_block[filling["src"]][0])[::-1]
        except Unknown:  # the loops' lengths are then guessed alike, so any order will do
            return np.arange(order.shape[0])

    def _reduce(self, op: Op) -> list[Array]:
        """Halves the tile until one element is left. Each step evaluates the region with pairs of halves."""
        points = self if self.whole else self.with_whole_tiles(np.arange(self.count))
        axis, (body,) = op.attrs["axis"] + 1, op.regions
        if any(value.block is not body and value.constant is None for inner in body.ops for value in inner.operands):
            raise Unknown
        tiles = [spread(points[value], value.shape, self.count) for value in op.operands]
        while (length := tiles[0].shape[axis]) > 1:
            tiles, odd_ones = map(list, zip(*(np.split(tile, [length // 2 * 2], axis) for tile in tiles)))
            lower, upper = zip(*(np.split(tile, 2, axis) for tile in tiles))
            pairs = points.inside(body)
            pairs._values.update(zip(body.arguments, (half.reshape(-1) for half in (*lower, *upper))))
            tiles = [pairs[value].reshape(lower[0].shape) for value in body.terminator.operands]
            tiles = [np.concatenate(parts, axis) for parts in zip(tiles, odd_ones)]
        tiles = [tile.squeeze(axis) for tile in tiles]
        return tiles if self.whole else [tile[(slice(None), *[slice(1)] * (tile.ndim - 1))] for tile in tiles]

    # Loops

    def trips(self, loop: Op) -> Array:
        """How many iterations the loop has at each point."""
        if loop.name == "scf.while":
            return self._trips_of_while(loop)
        lower, upper, step = (self.each(loop[name]).astype(np.int64) for name in ("lower", "upper", "step"))
        return np.maximum(-((lower - upper) // np.maximum(step, 1)), 0)

    def _trips_of_while(self, loop: Op) -> Array:
        """The first iteration whose test fails, by doubling and then bisection. A test that fails stays failed."""
        before = loop.regions[0]

        def goes_on(iterations: Array) -> Array:
            with self.launch.effort_on(loop):
                return self.inside(before, None, iterations).each(before.terminator["condition"])

        low, high = np.zeros(self.count, np.int64), np.zeros(self.count, np.int64)
        while (running := goes_on(high)).any():
            if high.max() > 1 << 24:
                raise Unknown
            low, high = np.where(running, high + 1, low), np.where(running, 2 * high + 1, high)
        while (low < high).any():
            middle = (low + high) // 2
            running = goes_on(middle)
            low, high = np.where(running, middle + 1, low), np.where(running, high, middle)
        return low

    def _argument(self, argument: Value) -> Array:
        position, owner, parent = self.block.arguments.index(argument), self.block.parent, self.parent
        if owner is None or parent is None:
            return self.launch.number(position, argument)
        if owner.name == "scf.while" and self.block is owner.regions[1]:  # these points lie inside those of its test
            return self._inherited(parent[owner.regions[0].terminator.rest[position]])
        if self.iterations is None:
            raise Unknown
        if owner.name == "scf.for" and position == 0:
            return (self[owner["lower"]] + self.iterations * self[owner["step"]]).astype(dtype_of(argument))
        variables = _Variables(owner)
        if not variables.steps_evenly(argument):
            return self._followed(variables, argument)
        first = parent[variables.initial[argument]]
        second = variables.after(parent, 0, {argument: first})[argument]
        iterations = self.iterations.reshape(-1, *[1] * (first.ndim - 1))
        return (self._inherited(first) + iterations * self._inherited(second - first)).astype(first.dtype)

    def _followed(self, variables: _Variables, argument: Value) -> Array:
        """A variable's values, found one iteration at a time. Past `_MOST_STEPS`, they are taken to repeat."""
        parent, iterations = self.parent, self.iterations
        assert parent is not None and iterations is not None
        state = {each: parent[variables.initial[each]] for each in variables.needed_by(argument)}
        shape = argument.shape if self.whole else (1,) * len(argument.shape)
        affordable = max(_MOST_ELEMENTS // (parent.count * math.prod(shape)), 1)
        history = [spread(state[argument], shape, parent.count)]
        for iteration in range(min(int(iterations.max(initial=0)), _MOST_STEPS - 1, affordable)):
            with self.launch.effort_on(argument):
                state = variables.after(parent, iteration, state)
            history.append(spread(state[argument], shape, parent.count))
        return np.stack(history)[iterations % len(history), self.rows]


class _Variables:
    """What a `for` or `while` loop carries from one iteration to the next."""

    def __init__(self, loop: Op) -> None:
        self.loop = loop
        is_for = loop.name == "scf.for"
        arguments = loop.regions[0].arguments[is_for:]
        self.initial = dict(zip(arguments, loop.rest if is_for else loop.operands))
        self.yielded = dict(zip(arguments, loop.regions[-1].terminator.operands))
        # A `while` has two blocks, and its test passes values to its body.
        self.passed = {} if is_for else dict(zip(loop.regions[1].arguments, loop.regions[0].terminator.rest))

    def _inputs(self, value: Value) -> set[Value]:
        """The arguments of the loop's first block that the value depends on within one iteration."""
        arguments, found, pending = self.loop.regions[0].arguments, {value}, [value]
        while pending:
            each = pending.pop()
            if each in arguments or not changes_in(self.loop, each):
                continue
            inner_while = each.made_by("scf.while")  # its test, too, decides what it gives
            sources = set(inner_while.inputs() if inner_while else sources_of(each))
            pending += sources - found
            found |= sources
        return found.intersection(arguments)

    def needed_by(self, argument: Value) -> list[Value]:
        needed = [argument]
        for each in needed:
            needed += [other for other in self._inputs(self.yielded[each]) if other in self.initial.keys() - needed]
        return needed

    def steps_evenly(self, argument: Value) -> bool:
        """Whether each iteration adds the same to it."""
        value = self.yielded[argument]
        while op := value.made_by("arith.addi", "arith.subi", "tt.addptr"):
            varying = [operand for operand in op.operands if self._inputs(operand)]
            if len(varying) != 1 or (op.name != "arith.addi" and varying[0] is not op.operands[0]):
                return False
            value = varying[0]
        return self.passed.get(value, value) is argument

    def after(self, outer: Points, iteration: int, state: dict[Value, Array]) -> dict[Value, Array]:
        points = outer.inside(self.loop.regions[0], None, np.full(outer.count, iteration))
        points._values.update(state)
        body = points.inside(self.loop.regions[1]) if self.loop.name == "scf.while" else points
        return {argument: body[self.yielded[argument]] for argument in state}
