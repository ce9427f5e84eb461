"""Multiplies in 16 bits where both operands of a tf32 dot were widened from 16 bits or fewer.

Kernels often convert whatever they load to float32. tf32 holds those values exactly, so the products are the same.
But 16-bit dots are twice as fast, and read the loaded tiles where they lie, in either order.
"""

from __future__ import annotations

from typing import NamedTuple

from tilekit._context import Context
from tilekit._ir import Builder, Function, Op, Value
from tilekit._ir.types import BF16, F16, F32, ScalarType, with_element
from tilekit._passes.simplify.dce import dce

_LEAST_DEPTH = 16  # of a 16-bit dot on the tensor cores


class _Widened(NamedTuple):
    widening: Op
    moves: list[Op]  # the transposes and reshapes between that and the dot


def narrow_dots(function: Function, context: Context) -> None:
    if function.attrs.get("tk.explicit"):
        return
    narrowed = False
    for dot in filter(_may_round_to_tf32, list(function.body.walk())):
        a, b = _as_widened(dot["a"]), _as_widened(dot["b"])
        if a and b and (element := _common_element(a, b)):
            dot.operands[:2] = _narrowed(a, element), _narrowed(b, element)
            context.remark("applied", dot.location, f"This dot multiplies in {element}, which holds both operands.")
            narrowed = True
    if narrowed:
        dce(function)


def _may_round_to_tf32(op: Op) -> bool:
    """An "ieee" dot also rounds each addition to nearest, which the tensor cores do not."""
    if op.name != "tt.dot" or op["a"].element is not F32 or op.attrs["inputPrecision"] == "ieee":
        return False
    has_layouts = "layout" in op.attrs or getattr(op["a"].type, "encoding", None) is not None
    return not has_layouts and op["a"].true_shape[-1] % _LEAST_DEPTH == 0


def _as_widened(tile: Value) -> _Widened | None:
    moves: list[Op] = []
    while move := tile.made_by("tt.trans", "tt.reshape"):
        moves.insert(0, move)
        tile = move["src"]
    widening = tile.made_by("arith.extf", "tt.fp_to_fp", "arith.sitofp", "arith.uitofp")
    if widening is None:
        return None
    source = widening["src"].element
    return _Widened(widening, moves) if source.bits <= (16 if source.is_float else 8) else None


def _common_element(a: _Widened, b: _Widened) -> ScalarType | None:
    """Either 16-bit type holds all the 8-bit ones, but not the other."""
    sources = {a.widening["src"].element, b.widening["src"].element}
    if BF16 not in sources:
        return F16
    return None if F16 in sources else BF16


def _narrowed(operand: _Widened, element: ScalarType) -> Value:
    """Each new op stands beside the one that it repeats, and so outside any loop that does not change it."""
    tile = operand.widening["src"]
    for op in operand.moves if tile.element is element else [operand.widening, *operand.moves]:
        tile = Builder.before(op).value(op.name, [tile], with_element(op.result.type, element), **op.attrs)
    return tile
