"""Recognizes accesses that cover a block of a strided matrix: `base + row * stride + column`, within bounds."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

from tilekit._analysis.affine import Atom, Index, Polynomial, Polynomials, is_pointer, moved_axes
from tilekit._analysis.axis import InfoMap
from tilekit._analysis.host_values import host_value
from tilekit._ir import Op, Value
from tilekit._ir.buffers import divides_into_boxes, with_whole_swizzles
from tilekit._ir.tile_ops import is_volatile
from tilekit._reasons import Reason

ALIGNMENT = 16  # bytes

# By axis, the p for which a mask says `index + p < 0`.
Bounds = dict[int, Polynomial]


class NotStrided(Reason):
    VOLATILE = "it must go past the caches", ""
    NOT_AFFINE = (
        "its address is not of the form base + row * stride + column",
        "Rows that are gathered, repeated or wrapped cannot be one TMA copy.",
    )
    NO_UNIT_STRIDE = (
        "neither its rows nor its columns are known to be contiguous",
        "Pass an array whose last or second to last stride is 1.",
    )
    STRIDE_UNKNOWN = (
        "its array or its stride is not known at the launch",
        "Compute the stride from the kernel's arguments alone.",
    )
    MASK = (
        "its mask is more than one upper bound for the rows and one for the columns",
        "Load the whole block, and apply the rest of the mask with tl.where.",
    )
    LOWER_BOUND = (
        "its mask has a lower bound, and the launch cannot prove that the tile starts above it",
        "If the bound always holds, leave it out. In place of a block pointer, use pointers with a mask.",
    )
    OTHER = "TMA fills masked elements with zeros, and `other` is not zero", "Use other=0, and tl.where after the load."
    UNEVEN = "its tile does not divide into TMA's boxes", "Make the tile's rows a multiple of 16 bytes."
    WRAPS = (
        "its indices may wrap round or be clamped, which TMA cannot do",
        "Mask the stores of those rows, or mask the load instead.",
    )
    MISALIGNED = (
        "its rows are not known to start and end on multiples of 16 bytes",
        "Keep strides and offsets multiples of 16, and say so with tl.multiple_of where they are loaded.",
    )


class StridedAccess(NamedTuple):
    """In elements."""

    root: Value
    offset: Polynomial  # of the tile's first element
    stride: Polynomial
    axes: tuple[int, int]  # the tile's strided axis, then its contiguous one
    bounds: Bounds
    margins: list[Polynomial]  # how far the tile starts above each lower bound of its mask


def is_known_at_launch(atom: Atom) -> bool:
    return isinstance(atom, Value) and host_value(atom) is not None


def tile_of(access: Op) -> Value:
    return access.result if access.name == "tt.load" else access["value"]


def factor_of(polynomial: Polynomial, info: InfoMap) -> int:
    """A power of two that divides it."""
    factors = [
        (number & -number) * math.prod(info[atom].factor for atom, _ in term if isinstance(atom, Value))
        for term, number in polynomial.items()
    ]
    return min(factors, default=ALIGNMENT)


def strided_access(
    access: Op, address: Polynomial | None, polynomials: Polynomials, info: InfoMap
) -> StridedAccess | NotStrided:
    tile = tile_of(access)
    if is_volatile(access):
        return NotStrided.VOLATILE
    if address is None or len(tile.shape) != 2:
        return NotStrided.NOT_AFFINE
    strides = [address.quotient(Polynomial.of(Index(axis))) for axis in (0, 1)]
    if any(stride.is_zero or any(isinstance(atom, Index) for atom in stride.atoms()) for stride in strides):
        return NotStrided.NOT_AFFINE
    axes = (1, 0) if strides[0].constant == 1 else (0, 1)
    stride, (root,) = strides[axes[0]], filter(is_pointer, address.atoms())
    assert isinstance(root, Value)
    if strides[axes[1]].constant != 1:
        return NotStrided.NO_UNIT_STRIDE
    if not all(map(is_known_at_launch, [*stride.atoms(), root])):
        return NotStrided.STRIDE_UNKNOWN
    bounds_and_margins = _only_bounds(access.get("mask"), polynomials)
    if bounds_and_margins is None:
        return NotStrided.MASK
    if access.name == "tt.load" and (other := access.get("other")) is not None and not other.is_zero:
        return NotStrided.OTHER
    offset = address.where(lambda atom: not isinstance(atom, Index) and atom is not root)
    elements = min(tile.shape[axes[1]], factor_of(offset, info), factor_of(stride, info))
    if min(info[root].factor, elements * tile.element.bytes) < ALIGNMENT:
        return NotStrided.MISALIGNED
    block = with_whole_swizzles([tile.shape[axis] for axis in axes], tile.element.bytes)
    if not divides_into_boxes(block, tile.element.bytes):
        return NotStrided.UNEVEN
    return StridedAccess(root, offset, stride, axes, *bounds_and_margins)


def _excesses(mask: Value, polynomials: Polynomials, negated: bool = False) -> list[Polynomial | None]:
    """For each condition that the mask ANDs together, the p for which it says `p < 0`; None where there is none."""
    if op := mask.made_by("tt.broadcast", "tt.expand_dims", "tt.trans"):
        excesses = _excesses(op["src"], polynomials, negated)
        return [None if excess is None else excess.reindexed(moved_axes(op)) for excess in excesses]
    if (op := mask.made_by("arith.xori")) and op["rhs"].constant:
        return _excesses(op["lhs"], polynomials, not negated)
    if op := mask.made_by("arith.ori") if negated else mask.made_by("arith.andi", "arith.muli"):
        return [excess for operand in op.operands for excess in _excesses(operand, polynomials, negated)]
    op = mask.made_by("arith.cmpi")
    if op is None or op.attrs["predicate"] not in ("slt", "sle", "sgt", "sge"):
        return [None]
    lhs, rhs = map(polynomials, op.operands)
    if lhs is None or rhs is None:
        return [None]
    _, order, strictness = op.attrs["predicate"]
    excess = (lhs - rhs if order == "l" else rhs - lhs) - Polynomial.of(int(strictness == "e"))
    return [_opposite(excess) if negated else excess]


def _opposite(excess: Polynomial) -> Polynomial:
    """It is negative where the other is not."""
    return Polynomial.of(-1) - excess


def conjuncts(mask: Value, polynomials: Polynomials) -> list[tuple[int, Polynomial] | None]:
    """For each condition that the mask ANDs together, its axis and bound; None for one that is no upper bound."""
    axes = range(len(mask.shape))
    return [None if excess is None else bound_of(excess, axes) for excess in _excesses(mask, polynomials)]


def bound_of(excess: Polynomial, axes: Collection[int]) -> tuple[int, Polynomial] | None:
    """The axis and p, if the polynomial is `index + p` along one of these axes."""
    rest = excess.where(lambda atom: not isinstance(atom, Index))
    return next(((axis, rest) for axis in axes if excess - rest == Polynomial.of(Index(axis))), None)


def _only_bounds(mask: Value | None, polynomials: Polynomials) -> tuple[Bounds, list[Polynomial]] | None:
    """The upper bounds, and the margins of the lower ones."""
    bounds: Bounds = {}
    margins = []
    for excess in _excesses(mask, polynomials) if mask else ():
        if excess is None:
            return None
        if lower := bound_of(_opposite(excess), (0, 1)):
            margins.append(lower[1])
        elif not (upper := bound_of(excess, (0, 1))) or bounds.setdefault(*upper) != upper[1]:
            return None
    return bounds, margins
