"""Exact simplifications of one op. A rule gives the value that replaces the op's result, or None."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from tilekit._ir import Builder, Effect, Op, Value, effects_of
from tilekit._ir.types import ScalarType, TensorType, wrap
from tilekit._numerics import exact_result

Rule = Callable[[Op, Builder], Value | None]
_RULES: defaultdict[str, list[Rule]] = defaultdict(list)


def simplified(op: Op, builder: Builder) -> Value | None:
    if "pin" in op.attrs:  # the user's layout, which no type shows yet
        return None
    for attempt in _RULES.get(op.name, ()):
        if (value := attempt(op, builder)) is not None and value.type == op.result.type:
            return value
    if op.definition.elementwise and op.operands and len(op.results) == 1:
        return _evaluated(op, builder) or _on_scalars(op, builder)
    return None


def is_uniform(value: Value) -> bool:
    """Whether this is a scalar, or visibly one scalar repeated."""
    return not value.shape or value.made_by("tt.splat", "arith.constant") is not None


def scalar_of(uniform: Value, builder: Builder) -> Value:
    if not uniform.shape:
        return uniform
    if splat := uniform.made_by("tt.splat"):
        return splat["src"]
    return builder.value("arith.constant", [], uniform.element, value=uniform.constant)


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for name in names.split():
            _RULES[name].append(function)
        return function

    return register


# Arithmetic


def _evaluated(op: Op, builder: Builder) -> Value | None:
    """Only exact ops, since a kernel should not depend on what was folded."""
    numbers: list[Any] = [value.constant for value in op.operands]
    element = op.result.element
    # A constant does not keep the bits of a NaN.
    if None in numbers or not isinstance(element, ScalarType) or any(map(math.isnan, numbers)):
        return None
    with np.errstate(all="ignore"):
        operands = [
            np.array([number]).astype(getattr(v.element, "numpy", int)) for number, v in zip(numbers, op.operands)
        ]
        if (result := exact_result(op, operands)) is None:
            return None
        number = float(result[0]) if element.is_float else int(result[0])
    return None if math.isnan(number) else builder.constant(number, op.result.type)


def _on_scalars(op: Op, builder: Builder) -> Value | None:
    if not op.result.shape or not all(map(is_uniform, op.operands)):
        return None
    if op.name in ("tk.hint", "tt.elementwise_inline_asm") or effects_of(op) is not Effect.NONE:
        return None
    scalars = [scalar_of(value, builder) for value in op.operands]
    return builder.splat(builder.value(op.name, scalars, op.result.element, **op.attrs), op.result.type)


# For each op: the operand that leaves the other as it is, the one that decides the result, and whether order matters.
_IDENTITIES: dict[str, tuple[float, int | None, bool]] = {
    "arith.addi": (0, None, False),
    "arith.subi": (0, None, True),
    "arith.muli": (1, 0, False),
    "arith.divsi": (1, None, True),
    "arith.divui": (1, None, True),
    "arith.andi": (-1, 0, False),
    "arith.ori": (0, -1, False),
    "arith.xori": (0, None, False),
    "arith.shli": (0, None, True),
    "arith.shrsi": (0, None, True),
    "arith.shrui": (0, None, True),
    "tt.addptr": (0, None, True),
    "arith.addf": (-0.0, None, False),  # not 0.0, which turns -0.0 into 0.0
    "arith.subf": (0.0, None, True),
    "arith.mulf": (1.0, None, False),
    "arith.divf": (1.0, None, True),
}


def _equals(value: Value, number: float | None) -> bool:
    if value.constant is None or number is None:
        return False
    if value.element.is_float:
        return repr(value.constant) == repr(number)
    return value.constant == wrap(int(number), value.element.bits)


@_rule(" ".join(_IDENTITIES))
def _identity(op: Op, builder: Builder) -> Value | None:
    neutral, absorbing, ordered = _IDENTITIES[op.name]
    lhs, rhs = op.operands
    for kept, other in [(lhs, rhs)] if ordered else [(lhs, rhs), (rhs, lhs)]:
        if _equals(other, neutral):
            return kept
        if _equals(other, absorbing):
            return other
    return None


@_rule("arith.andi arith.ori arith.minsi arith.maxsi arith.minui arith.maxui")
def _idempotent(op: Op, builder: Builder) -> Value | None:
    return op["lhs"] if op["lhs"] is op["rhs"] else None


@_rule("arith.subi arith.xori")
def _cancelling(op: Op, builder: Builder) -> Value | None:
    return builder.constant(0, op.result.type) if op["lhs"] is op["rhs"] else None


@_rule("arith.remsi arith.remui")
def _no_remainder(op: Op, builder: Builder) -> Value | None:
    return builder.constant(0, op.result.type) if op["rhs"].constant == 1 else None


def _factors(value: Value, depth: int = 4) -> Counter[Value | float]:
    """Those of a product, however it is bracketed. A scalar stands for a tile of it, and a number for a constant."""
    if splat := value.made_by("tt.splat"):
        return _factors(splat["src"], depth)
    if depth and (product := value.made_by("arith.muli")):
        return _factors(product["lhs"], depth - 1) + _factors(product["rhs"], depth - 1)
    return Counter([value if value.constant is None else value.constant])


_REMAINDERS = {"arith.divsi": "arith.remsi", "arith.divui": "arith.remui"}


@_rule("arith.subi")
def _written_out_remainder(op: Op, builder: Builder) -> Value | None:
    """`x - x // n * n` is `x % n`, whose range is known."""
    subtracted = _factors(op["rhs"])
    for factor in subtracted:
        division = factor.made_by(*_REMAINDERS) if isinstance(factor, Value) else None
        if division and division["lhs"] is op["lhs"] and subtracted == _factors(division["rhs"]) + Counter([factor]):
            return builder.value(_REMAINDERS[division.name], division.operands, op.result.type)
    return None


@_rule("arith.select")
def _decided(op: Op, builder: Builder) -> Value | None:
    if op["condition"].constant is not None:
        return op["true" if op["condition"].constant else "false"]
    return op["true"] if op["true"] is op["false"] else None


_UNDOES = {
    "arith.trunci": ("arith.extsi", "arith.extui"),
    "arith.truncf": ("arith.extf",),
    "arith.negf": ("arith.negf",),
    "tt.bitcast": ("tt.bitcast",),
    "tt.int_to_ptr": ("tt.ptr_to_int",),
    "tt.ptr_to_int": ("tt.int_to_ptr",),
    "tt.reshape": ("tt.reshape",),
    "ttg.convert_layout": ("ttg.convert_layout",),
}


@_rule(" ".join(_UNDOES))
def _round_trip(op: Op, builder: Builder) -> Value | None:
    inner = op["src"].made_by(*_UNDOES[op.name])
    return inner["src"] if inner else None


# Shapes


@_rule("tt.broadcast tt.reshape tt.bitcast ttg.convert_layout")
def _same_type(op: Op, builder: Builder) -> Value | None:
    return op["src"]


@_rule("tt.splat")
def _constant_tile(op: Op, builder: Builder) -> Value | None:
    number = op["src"].constant
    return None if number is None else builder.value("arith.constant", [], op.result.type, value=number)


@_rule("tt.broadcast tt.expand_dims tt.reshape tt.trans tt.unsplat ttg.convert_layout")
def _still_uniform(op: Op, builder: Builder) -> Value | None:
    return builder.splat(scalar_of(op["src"], builder), op.result.type) if is_uniform(op["src"]) else None


def _has_layout(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.encoding is not None


@_rule("tt.broadcast tt.reshape")
def _in_one_step(op: Op, builder: Builder) -> Value | None:
    inner = op["src"].made_by(op.name)
    if inner is None or _has_layout(op.result):
        return None
    return builder.value(op.name, inner.operands, op.result.type, **op.attrs)


@_rule("tt.trans")
def _one_permutation(op: Op, builder: Builder) -> Value | None:
    source, order = op["src"], tuple(op.attrs["order"])
    if inner := source.made_by("tt.trans"):
        source, order = inner["src"], tuple(inner.attrs["order"][axis] for axis in order)
    if order == tuple(range(len(order))):
        return source
    return builder.value("tt.trans", [source], op.result.type, order=order) if inner else None


@_rule("tt.reduce")
def _nothing_combined(op: Op, builder: Builder) -> Value | None:
    source, result = op.operands[0], op.results[0]
    only_drops_axis = len(op.results) == 1 and result.shape and source.shape[op.attrs["axis"]] == 1
    return builder.value("tt.reshape", [source], result.type) if only_drops_axis and not _has_layout(source) else None


# Memory


@_rule("tt.load")
def _nothing_loaded(op: Op, builder: Builder) -> Value | None:
    mask = op.get("mask")
    if mask is None or mask.constant != 0 or not isinstance(op.result.element, ScalarType):
        return None
    return op.get("other") or builder.constant(0, op.result.type)


@_rule("tt.join")
def _joined_with_itself(op: Op, builder: Builder) -> Value | None:
    """AWQ kernels repeat each packed word so. Unlike a join, a broadcast suits any layout."""
    tile, type_ = op["lhs"], op.result.type
    if tile is not op["rhs"] or not tile.shape or not isinstance(type_, TensorType) or type_.encoding is not None:
        return None
    column = builder.value("tt.expand_dims", [tile], TensorType((*tile.shape, 1), tile.element), axis=len(tile.shape))
    return builder.value("tt.broadcast", [column], type_)
