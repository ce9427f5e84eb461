"""Takes a tile of offsets apart, into a scalar and the terms that differ within the tile."""

from __future__ import annotations

import functools
from typing import NamedTuple

from tilekit._ir import Builder, Op, Value
from tilekit._ir.loops import changes_in
from tilekit._ir.tile_ops import RESHAPES
from tilekit._ir.types import I32, with_element
from tilekit._passes.simplify.fold_rules import is_uniform, scalar_of

_RESIZES = ("arith.extsi", "arith.trunci")


class Terms(NamedTuple):
    """Two 32-bit parts, whose sum is the tile modulo 2^32. None stands for zero."""

    scalar: Value | None
    tile: Value | None
    tile_changes: bool = False  # from one iteration to the next. Outside a loop, any tile does


def split_uniform_terms(offsets: Value, loop: Op | None, builder: Builder) -> Terms:
    """A tile that is computed ahead of `loop` is left whole."""

    def narrow(value: Value) -> Value:
        name = "arith.extsi" if value.element.bits < I32.bits else "arith.trunci"
        return value if value.element is I32 else builder.value(name, [value], with_element(value.type, I32))

    def combine(name: str, lhs: Value | None, rhs: Value | None) -> Value | None:
        if rhs is None or (lhs is None and name == "addi"):
            return lhs or rhs
        return builder.arith(name, lhs or builder.constant(0, rhs.type), rhs)

    def scaled(terms: Terms, factor: Value) -> Terms:
        scalar, tile, tile_changes = terms
        by = narrow(scalar_of(factor, builder))
        return Terms(
            scalar and builder.arith("muli", scalar, by),
            tile and builder.arith("muli", tile, builder.splat(by, tile.type)),
            tile_changes or (tile is not None and changes_in(loop, factor)),
        )

    @functools.cache
    def split(value: Value) -> Terms:
        op = value.op
        if is_uniform(value):
            return Terms(narrow(scalar_of(value, builder)), None)
        if not changes_in(loop, value):
            return Terms(None, narrow(value))
        if op is None or value.element.bits < I32.bits:  # narrower arithmetic wraps round sooner
            return Terms(None, narrow(value), True)
        if op.name in ("arith.addi", "arith.subi"):
            lhs, rhs, name = split(op["lhs"]), split(op["rhs"]), op.name.removeprefix("arith.")
            parts = combine(name, lhs.scalar, rhs.scalar), combine(name, lhs.tile, rhs.tile)
            return Terms(*parts, lhs.tile_changes or rhs.tile_changes)
        if op.name == "arith.muli" and any(map(is_uniform, op.operands)):
            term, factor = sorted(op.operands, key=is_uniform)
            return scaled(split(term), factor)
        if op.name in _RESIZES:
            return split(op["src"])
        if op.name in RESHAPES:
            terms, type_ = split(op["src"]), with_element(value.type, I32)
            return terms._replace(tile=terms.tile and builder.value(op.name, [terms.tile], type_, **op.attrs))
        return Terms(None, narrow(value), True)

    return split(offsets)
