"""Traces a weak fact of axis info back to the argument or expression that weakened it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tilekit._analysis.axis import InfoMap
from tilekit._analysis.distances import Distances
from tilekit._errors import UNKNOWN, Location
from tilekit._ir import Function, Op, Value
from tilekit._ir.carried import passed_to
from tilekit._ir.loops import ForOp
from tilekit._ir.types import PointerType

Axis = int | None  # None: the value is the same along the dimension in question
Lacks = Callable[[Value, Axis], bool]

_MOVES = (
    *("tt.splat", "tt.unsplat", "tt.broadcast", "tt.expand_dims", "tt.trans", "ttg.convert_layout", "tk.hint"),
    *("arith.extsi", "arith.extui", "arith.trunci", "tt.bitcast"),
)
_SUMS = ("tt.addptr", "arith.addi", "arith.subi")
_CHOICES = ("arith.select", "arith.minsi", "arith.maxsi", "arith.minui", "arith.maxui")
_LOADS = ("tt.load", "tt.atomic_rmw", "tt.atomic_cas", "tt.descriptor_load")
_QUOTIENTS = ("arith.divsi", "arith.divui", "arith.shrsi", "arith.shrui")
_SPECIALISED_ON = 16
HINT_RUNS = "If it counts up in runs, promise so with tl.max_contiguous and tl.multiple_of."
_FOR_PAIRS = " For pairs, access both at once: part them with tl.reshape and tl.split, or join them with tl.interleave."
LOAD_ONCE = "Load a tile of the distinct elements, and repeat them with tl.broadcast_to and tl.reshape."


class Cause(NamedTuple):
    text: str  # a clause that follows "because"
    remedy: str
    location: Location = UNKNOWN


def _passed_to(value: Value) -> list[Value]:
    """What control flow may pass to this value, or count it from."""
    holder = value.block.parent
    if holder and holder.name == "scf.for" and value is ForOp(holder).induction_var:
        return [holder["lower"], holder["step"]]
    return passed_to(value)


def _axis_in(operand: Value, op: Op, axis: Axis) -> Axis:
    """The dimension of `operand` that becomes `axis` of the op's result."""
    if axis is None or not operand.shape:
        return None
    if op.name == "tt.expand_dims":
        return None if axis == op.attrs["axis"] else axis - (axis > op.attrs["axis"])
    axis = op.attrs["order"][axis] if op.name == "tt.trans" else axis
    return axis if operand.shape[axis] > 1 else None


def _source_text(op: Op) -> str:
    return op.location.text[op.location.column : op.location.end_column]


class Causes:
    def __init__(self, function: Function, info: InfoMap, examples: Mapping[int, int]) -> None:
        self.function = function
        self.info, self.distances = info, Distances(info)
        self.arguments = {value: examples.get(at) for at, value in enumerate(function.body.arguments)}
        self.followed: set[Op] = set()  # a loop may lead back to an op

    def trace(self, value: Value, axis: Axis, through: tuple[str, ...], lacks: Lacks) -> tuple[Value, Axis]:
        """The earliest value that has the lack too, going back through these ops and through control flow."""
        pending, seen = [(value, axis)], {value}
        while pending:
            value, axis = pending.pop()
            op = value.made_by(*through)
            sources = (
                [(v, _axis_in(v, op, axis)) for v in op.operands] if op else [(v, axis) for v in _passed_to(value)]
            )
            culprits = [source for source in sources if lacks(*source)]
            if not culprits:
                break
            pending += [source for source in reversed(culprits) if source[0] not in seen]
            seen.update(source for source, _ in culprits)
        return value, axis

    def plain(self, value: Value) -> Value:
        while op := value.made_by(*_MOVES):
            value = op.operands[0]
        return value

    def describe(self, value: Value) -> str:
        """A value as the user wrote it, with its number where that is known."""
        value = self.plain(value)
        if value.constant is not None:
            return str(value.constant)
        if (example := self.arguments.get(value)) is not None:
            return f"{value.name} = {example}"
        text = _source_text(value.op) if value.op else ""
        return value.name or (f"`{text}`" if text else f"the result of {value.op.name}" if value.op else "a value")

    def blame(self, value: Value, text: str, remedy: str) -> Cause:
        known = value.op is not None and value.constant is None
        return Cause(f"{self.describe(value)} {text}", remedy, value.op.location if known and value.op else UNKNOWN)

    def is_fixed(self, value: Value, axis: Axis, run: int) -> bool:
        return axis is None or self.info[value].constancy[axis] >= run

    def of_misalignment(self, value: Value, axis: Axis, run: int, factor: int, remedy: str = "") -> Cause:
        """Why runs of this length may not start at a multiple of `factor` (bytes, for a pointer)."""
        elements = factor // self.info[value].unit or 1

        def lacks(source: Value, along: Axis) -> bool:
            info = self.info[source]
            known = info.factor if along is None else info.start_factor(along, run)
            return known < (factor if isinstance(source.element, PointerType) else elements)

        through = (*_MOVES, *_SUMS, *_CHOICES[1:], "arith.remsi", "arith.remui")
        value, axis = self.trace(value, axis, through, lacks)
        while (product := value.made_by("arith.muli")) and product not in self.followed:
            if (stride := self.stride_in(product)) is None:
                break
            self.followed.add(product)
            value, axis = self.trace(stride, None, through, lacks)
        if isinstance(value.element, PointerType):
            return self.of_unaligned_pointer(value)
        remedy = remedy or f"Pad the rows, or round the offset, to a multiple of {_SPECIALISED_ON} elements."
        example = self.arguments.get(value)
        if example is not None and example % elements == 0:
            text = f"is not a multiple of {_SPECIALISED_ON}, the only factor that arguments are checked for"
            return self.blame(value, text, f"If it always divides by {elements}, say {_hint(value, elements)}.")
        if example is not None or value.constant is not None:
            return self.blame(value, f"is not a multiple of {elements}", remedy)
        if start := value.made_by("tt.make_range"):
            return self.blame(value, f"starts at {start.attrs['start']}, which is not a multiple of {elements}", remedy)
        origin = "comes from memory, and " if value.made_by(*_LOADS) else ""
        text = f"{origin}is not known to be a multiple of {elements}"
        return self.blame(value, text, f"If it always is, say {_hint(value, elements)}.")

    def of_unaligned_pointer(self, pointer: Value) -> Cause:
        name, address = pointer.name or self.describe(pointer), self.arguments.get(pointer)
        if address is None:
            return Cause(
                f"{name} is not known to start on a 16-byte boundary", f"If it does, say {_hint(pointer, 16)}."
            )
        text = f"{name} starts {address % 16} bytes past a 16-byte boundary"
        return Cause(text, "Pass the start of an allocation, or a slice that begins a multiple of 16 bytes into one.")

    def stride_in(self, product: Op) -> Value | None:
        """The factor of a product that the user chooses: an argument, a constant, or else a scalar made of them."""
        factors = [self.plain(value) for value in product.operands]
        preferences: list[Callable[[Value], object]] = [
            lambda value: value in self.arguments,
            lambda value: value.constant is not None,
            lambda value: not value.shape and value.made_by("arith.muli", *_SUMS, *_LOADS),
        ]
        return next((value for prefers in preferences for value in reversed(factors) if prefers(value)), None)

    def is_mostly_adjacent(self, value: Value, axis: int) -> bool:
        return self.info[value].contiguity[axis] == 1 and self.distances.along(value, axis) == 1

    def of_gaps(self, value: Value, axis: int, run: int) -> Cause:
        """Why the value may not count up by one over runs of this length."""

        # Then a term that most neighbours share, as pixels do their image's offset, is not the one to blame.
        is_mostly_adjacent = self.is_mostly_adjacent(value, axis)

        def lacks(source: Value, along: Axis) -> bool:
            if along is None or (is_mostly_adjacent and not self.distances.along(source, along)):
                return False
            return max(self.info[source].contiguity[along], self.info[source].constancy[along]) < run

        value, along = self.trace(value, axis, (*_MOVES, *_SUMS), lacks)
        op = value.op
        if along is not None and (repeats := self.of_repeats(value, along)):
            return repeats
        if op is None or along is None or not op.definition.elementwise:
            return self.blame(value, "is not known to count up by one", HINT_RUNS)
        varying = [
            operand for operand in op.operands if not self.is_fixed(operand, along if operand.shape else None, run)
        ]
        if op.name in _LOADS:
            return self.blame(value, "comes from memory", HINT_RUNS)
        if op.name == "arith.muli" and len(varying) == 1:
            stride = op["rhs"] if varying[0] is op["lhs"] else op["lhs"]
            remedy = "Let one dimension of the tile run along the array's stride of 1, or pass a contiguous copy."
            remedy += _FOR_PAIRS * (self.plain(stride).constant == 2)
            return Cause(f"neighbours are {self.describe(stride)} elements apart", remedy, op.location)
        if op.name == "arith.subi" and varying == [op["rhs"]]:
            return self.blame(value, "counts down", "Access in rising order, and reverse the tile with tl.flip.")
        if op.name in _CHOICES:
            return self.blame(
                value, "chooses element by element", "Use a mask in place of clamping or choosing the index."
            )
        if op.name in ("arith.remsi", "arith.remui") and varying == [op["lhs"]]:
            return self.of_broken_remainder(op, along, run)
        return self.blame(value, "is not known to count up by one", HINT_RUNS)

    def of_repeats(self, value: Value, axis: int) -> Cause | None:
        """If neighbours are equal, as after a division. No hint can make such indices count up."""

        def repeats(source: Value, along: Axis) -> bool:
            return along is not None and 1 < self.info[source].constancy[along] < source.shape[along]

        quotient = value.made_by(*_QUOTIENTS)
        if repeats(value, axis):
            value, _ = self.trace(value, axis, (*_MOVES, *_SUMS), repeats)
        elif not (quotient and self.is_fixed(quotient["rhs"], axis, 2)):
            return None
        return self.blame(value, "is the same for several neighbours", LOAD_ONCE)

    def of_broken_remainder(self, op: Op, axis: int, run: int) -> Cause:
        dividend = self.info[op["lhs"]]
        remedy = "Use a mask in place of %."
        if dividend.contiguity[axis] < run and op not in self.followed:
            self.followed.add(op)
            return self.of_gaps(op["lhs"], axis, run)
        if self.info[op["rhs"]].factor < run:
            cause = self.of_misalignment(op["rhs"], None, run, run, remedy)
        elif dividend.aligned_run(axis) < run:
            cause = self.of_misalignment(op["lhs"], axis, run, run, remedy)
        else:
            text = f"{self.describe(op['lhs'])} may be negative, where % does not count up"
            return Cause(text, f"If it never is, say so with tl.assume. Otherwise u{remedy[1:]}", op.location)
        return Cause(f"% can wrap round at any element: {cause.text}", cause.remedy, op.location)

    def of_change(self, mask: Value, axis: int, run: int) -> Cause:
        """Why a mask may change within runs of this length."""

        def lacks(source: Value, along: Axis) -> bool:
            return source.element.bits == 1 and not self.is_fixed(source, along, run)

        through = (*_MOVES, "arith.andi", "arith.ori", "arith.xori", "arith.select", "tk.pad")
        value, along = self.trace(mask, axis, through, lacks)
        compare = value.made_by("arith.cmpi")
        if compare and along is not None and compare.attrs["predicate"] not in ("eq", "ne"):
            for index, bound in compare.operands, compare.operands[::-1]:
                if self.info[index].contiguity[along] >= run and self.is_fixed(bound, along, run):
                    return self.of_ragged_edge(compare, index, bound, along, run)._replace(location=compare.location)
        return self.blame(
            value, "is decided element by element", "Access without this mask, and apply it with tl.where."
        )

    def of_ragged_edge(self, compare: Op, index: Value, bound: Value, axis: int, run: int) -> Cause:
        remedy = "Pad the array, or handle the last block apart from the full ones."
        inclusive = (compare.attrs["predicate"][1:] in ("le", "gt")) == (index is compare["lhs"])
        if inclusive:
            text = f"the edge lies just after {self.describe(bound)}, which need not end a run of {run}"
            return Cause(text, f"Compare by < or >= with a multiple of {_SPECIALISED_ON}.")
        if self.info[bound].factor < run:
            return self.of_misalignment(bound, None, run, run, remedy)
        return self.of_misalignment(index, axis, run, run, remedy)


def _hint(value: Value, factor: int) -> str:
    name = value.name or "x"
    return f"`{name} = tl.multiple_of({name}, {factor})`"
