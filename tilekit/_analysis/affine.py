"""Integers and addresses as polynomials in the scalars that they are made from and in a tile's own indices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tilekit._ir import Op, Value
from tilekit._ir.loops import ForOp, changes_in
from tilekit._ir.types import PointerType

_MOST_TERMS = 64
_UNIFORM = ("tt.splat", "arith.constant")


class Index(NamedTuple):
    """An element's coordinate in its tile."""

    axis: int
    wrap: Op | None = None  # with one, it stands for zero, and only marks the axis along which that wrap was left out


class Iteration(NamedTuple):
    """How many iterations the loop has finished."""

    loop: Op


class Wrap(NamedTuple):
    """An op that keeps indices inside an array, and changes none of those from 0 up to its limit."""

    index_tile: Value
    limit: Value
    includes_limit: bool


def wrap_of(op: Op) -> Wrap | None:
    """`i % n`, `tl.where(i < n, i, 0)` or `tl.minimum(i, n - 1)`, on a tile."""
    if not op.results or not op.results[0].shape:
        return None
    if op.name in ("arith.remsi", "arith.remui"):
        return Wrap(op["lhs"], op["rhs"], includes_limit=False)
    if op.name == "arith.minsi":
        index, limit = op.operands[::-1] if op["lhs"].made_by(*_UNIFORM) else op.operands
        return Wrap(index, limit, includes_limit=True) if limit.made_by(*_UNIFORM) else None
    test = op["condition"].made_by("arith.cmpi") if op.name == "arith.select" else None
    if test and test.attrs["predicate"] == "slt" and test["lhs"] is op["true"] and op["false"].made_by(*_UNIFORM):
        return Wrap(op["true"], test["rhs"], includes_limit=False)
    return None


Atom = Value | Index | Iteration
Term = frozenset[tuple[Atom, int]]  # atoms and their powers


class Polynomial(dict[Term, int]):
    """Coefficients by term. It knows nothing of wrapping."""

    def __bool__(self) -> bool:
        raise TypeError("Zero is a polynomial too: test `is None` for an unknown value, or `is_zero`.")

    @property
    def is_zero(self) -> bool:
        return len(self) == 0

    @classmethod
    def of(cls, item: Atom | int) -> Polynomial:
        return cls.sum([(frozenset(), item) if isinstance(item, int) else (frozenset({(item, 1)}), 1)])

    @classmethod
    def sum(cls, terms: Iterable[tuple[Term, int]]) -> Polynomial:
        total: Counter[Term] = Counter()
        for term, coefficient in terms:
            total[term] += coefficient
        return cls({term: coefficient for term, coefficient in total.items() if coefficient})

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial.sum([*self.items(), *other.items()])

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other * Polynomial.of(-1)

    def __mul__(self, other: Polynomial) -> Polynomial:
        return Polynomial.sum(
            (frozenset((Counter(dict(a)) + Counter(dict(b))).items()), x * y)
            for a, x in self.items()
            for b, y in other.items()
        )

    @property
    def constant(self) -> int | None:
        return None if any(self) else self.get(frozenset(), 0)

    def atoms(self) -> set[Atom]:
        return {atom for term in self for atom, _ in term}

    def where(self, test: Callable[[Atom], bool]) -> Polynomial:
        """The terms whose atoms all pass."""
        return Polynomial({term: number for term, number in self.items() if all(test(atom) for atom, _ in term)})

    def wraps(self) -> dict[Op, set[int]]:
        """The wraps that were left out of it, each with the axes along which it varies."""
        found: dict[Op, set[int]] = {}
        for atom in self.atoms():
            if isinstance(atom, Index) and atom.wrap:
                found.setdefault(atom.wrap, set()).add(atom.axis)
        return found

    def unwrapped(self) -> Polynomial:
        return self.where(lambda atom: not (isinstance(atom, Index) and atom.wrap))

    def quotient(self, divisor: Polynomial) -> Polynomial:
        """Of the terms that a divisor of one term divides."""
        if len(divisor) != 1:
            return Polynomial()
        ((factors, scale),) = divisor.items()
        pairs = [(Counter(dict(term)), number) for term, number in self.items() if number % scale == 0]
        needed = Counter(dict(factors))
        return Polynomial(
            {frozenset((has - needed).items()): number // scale for has, number in pairs if has >= needed}
        )

    def reindexed(self, axes: Callable[[int], int]) -> Polynomial:
        def moved(atom: Atom) -> Atom:
            return atom._replace(axis=axes(atom.axis)) if isinstance(atom, Index) else atom

        return Polynomial({frozenset((moved(atom), n) for atom, n in term): number for term, number in self.items()})


def moved_axes(op: Op) -> Callable[[int], int]:
    """Where a shape op puts each of its operand's axes."""
    if op.name == "tt.trans":
        return list(op.attrs["order"]).index
    return lambda axis: axis + (op.name == "tt.expand_dims" and axis >= op.attrs["axis"])


class Polynomials:
    """Pointers count elements. Any other scalar is an atom; any other tile has no polynomial."""

    def __init__(self, ignores_wraps: bool = False) -> None:
        self._ignores_wraps = ignores_wraps
        self._known: dict[Value, Polynomial | None] = {}

    def __call__(self, value: Value, depth: int = 0) -> Polynomial | None:
        if value not in self._known:
            self._known[value] = None if value.shape else Polynomial.of(value)
            found = self._expand(value, depth + 1) if depth < _MOST_TERMS else None
            if found is not None and len(found) <= _MOST_TERMS:
                self._known[value] = found
        return self._known[value]

    def _expand(self, value: Value, depth: int) -> Polynomial | None:
        op = value.op
        if op is None:
            return self._stepped(value, depth)
        if isinstance(value.constant, int):
            return Polynomial.of(value.constant)
        if op.name == "tt.make_range":
            return Polynomial.of(op.attrs["start"]) + Polynomial.of(Index(0) if value.shape[0] > 1 else 0)
        if op.name in ("tt.splat", "tt.broadcast", "tt.expand_dims", "tt.trans", "tk.hint", "arith.extsi"):
            source = self(op["src"], depth) if op["src"].element.bits >= 32 else None
            return None if source is None else source.reindexed(moved_axes(op))
        if self._ignores_wraps and (wrap := wrap_of(op)):
            index = self(wrap.index_tile, depth) if value.element.bits >= 32 else None
            marks = [Polynomial.of(Index(axis, op)) for axis, extent in enumerate(value.shape) if extent > 1]
            return None if index is None or not marks else sum(marks, index)
        if op.name in ("arith.addi", "arith.subi", "arith.muli", "tt.addptr") and op.operands[1].element.bits >= 32:
            lhs, rhs = (self(operand, depth) for operand in op.operands)
            if lhs is not None and rhs is not None:
                return lhs * rhs if op.name == "arith.muli" else lhs - rhs if op.name == "arith.subi" else lhs + rhs
        return None

    def _stepped(self, value: Value, depth: int) -> Polynomial | None:
        """A loop's induction variable, or a scalar that grows by the same amount on each iteration."""
        loop, body = value.block.parent, value.block
        if loop is None or loop.name != "scf.for" or value.shape or value.element.is_float:
            return None
        if value is not ForOp(loop).induction_var:
            variable = ForOp(loop).variable(value)
            # The next value is in terms of this one, which is still an atom: keep that out of the shared record.
            scratch = Polynomials()
            scratch._known = {argument: Polynomial.of(argument) for argument in body.arguments if not argument.shape}
            following = scratch(variable.yielded, depth)
            first = self(variable.initial, depth)
            step = None if following is None else following - Polynomial.of(value)
        else:
            first, step = self(loop["lower"], depth), self(loop["step"], depth)
        if first is None or step is None or any(varies_in(atom, loop) for atom in step.atoms()):
            return None
        return first + step * Polynomial.of(Iteration(loop))


def varies_in(atom: Atom, loop: Op) -> bool:
    return changes_in(loop, atom) if isinstance(atom, Value) else atom == Iteration(loop)


def is_pointer(atom: Atom) -> bool:
    return isinstance(atom, Value) and isinstance(atom.type, PointerType)
