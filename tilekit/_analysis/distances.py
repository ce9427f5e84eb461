"""Guesses how far apart most neighbours in a tile of addresses are, where none are proved to be adjacent.

A convolution's `pixel % width` counts up by one nearly everywhere, but axis info can claim nothing that fails once. The
guess only chooses a layout, so a wrong one costs time and never changes a result.
"""

from __future__ import annotations

from tilekit._analysis.axis import InfoMap
from tilekit._ir import Op, Value
from tilekit._ir.carried import passed_to

# An unknown stride or extent is taken to be this many times its known factor. An outer stride is a multiple of the
# inner ones, so of two strides the one with the smaller factor is the likelier to be short.
_UNKNOWN_NUMBER = 8
_UNKNOWN_DISTANCE = 32  # between indices that come from memory, which are often in order
_MOST_DEPTH = 64

_SUMS = ("arith.addi", "arith.subi", "tt.addptr")
_LIKE_FIRST_OPERAND = (
    "arith.remsi",
    "arith.remui",
    "arith.extsi",
    "arith.extui",
    "arith.trunci",
    "tk.hint",
    "tk.pad",
    "tt.broadcast",
)
_CHOICES = ("arith.select", "arith.minsi", "arith.maxsi", "arith.minui", "arith.maxui", "arith.andi")


class Distances:
    def __init__(self, info: InfoMap) -> None:
        self._info = info
        self._known: dict[tuple[Value, int], float] = {}

    def along(self, tile: Value, axis: int, depth: int = 0) -> float:
        """In elements. It is 0 if most neighbours are equal."""
        if self._info[tile].contiguity[axis] > 1:
            return 1
        if self._info[tile].constancy[axis] > 1 or tile.shape[axis] == 1:
            return 0
        if (tile, axis) not in self._known:
            is_too_deep = depth == _MOST_DEPTH
            self._known[tile, axis] = _UNKNOWN_DISTANCE if is_too_deep else self._of_sources(tile, axis, depth + 1)
        return self._known[tile, axis]

    def _of_sources(self, tile: Value, axis: int, depth: int) -> float:
        if passed := passed_to(tile):  # a loop mostly moves a tile as a whole
            return self.along(passed[0], axis, depth)
        return self._of_op(tile.op, axis, depth) if tile.op else _UNKNOWN_DISTANCE

    def _of_op(self, op: Op, axis: int, depth: int) -> float:
        def distance(operand: Value, its_axis: int = axis) -> float:
            return self.along(operand, its_axis, depth)

        if op.name == "tt.expand_dims":
            return distance(op["src"], axis - (axis > op.attrs["axis"]))
        if op.name == "tt.trans":
            return distance(op["src"], op.attrs["order"][axis])
        if op.name in _LIKE_FIRST_OPERAND:
            return distance(op.operands[0])
        if op.name in _SUMS:
            return sum(map(distance, op.operands))
        if op.name in _CHOICES:
            return max(map(distance, op.operands[-2:]))
        if op.name == "arith.muli":
            lhs, rhs = op.operands
            return distance(lhs) * self._size(rhs) + distance(rhs) * self._size(lhs)
        if op.name == "arith.shli" and not distance(op["rhs"]):
            return distance(op["lhs"]) * 2 ** min(self._size(op["rhs"]), op.result.element.bits)
        if op.name in ("arith.divsi", "arith.divui") and not distance(op["rhs"]):
            quotient = distance(op["lhs"]) / self._size(op["rhs"])
            return quotient if quotient >= 1 else 0
        is_elementwise = op.definition.elementwise or op.name == "tt.load"
        repeats = is_elementwise and not any(distance(operand) for operand in op.operands if operand.shape)
        return 0 if repeats else _UNKNOWN_DISTANCE

    def _size(self, number: Value) -> int:
        known = self._info[number]
        return _UNKNOWN_NUMBER * known.factor if known.value is None else max(abs(known.value), 1)
