"""Specializes a kernel with dots on the integers that are multiples of 2, 4 or 8, where that widens an access.

Two 16-bit elements let a matrix go by cp.async, and eight by TMA. Without those, a matmul is several times slower. A
factor that widens nothing is forgotten, since telling it apart would only cost a compilation.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from tilekit._analysis import access_width, axis_info
from tilekit._frontend import ArgumentSpec, TupleSpec, ValueSpec
from tilekit._ir import Function
from tilekit._ir.types import is_matrix
from tilekit._runtime.specialization_rules import ALIGNMENT
from tilekit._runtime.specialize import Signature, leaves_of, types_of


def small_factors(signature: Signature) -> list[int]:
    """The positions of the integers that have one, among the run-time values."""
    found, position = [], 0
    for _, spec in leaves_of(signature.specs):
        if _has_small_factor(spec):
            found.append(position)
        position += len(types_of(spec))
    return found


def keeping(signature: Signature, positions: Collection[int]) -> Signature:
    """The signature, with only these of its small factors known."""
    remaining = iter(small_factors(signature))

    def kept(spec: ArgumentSpec) -> ArgumentSpec:
        if isinstance(spec, TupleSpec):
            return replace(spec, items=tuple(map(kept, spec.items)))
        if isinstance(spec, ValueSpec) and _has_small_factor(spec) and next(remaining) not in positions:
            return replace(spec, divisibility=1)
        return spec

    return replace(signature, specs={name: kept(spec) for name, spec in signature.specs.items()})


def worth_keeping(function: Function, positions: Sequence[int]) -> list[int]:
    """Those without which some access to a matrix would be narrower. The function is compiled for them all."""
    accesses = [op for op in function.body.walk() if op.name in ("tt.load", "tt.store") and is_matrix(op["ptr"].type)]

    def widths(known: Sequence[int]) -> list[int]:
        facts = [{} if at in positions and at not in known else each for at, each in enumerate(function.argument_attrs)]
        info = axis_info(replace(function, argument_attrs=facts))
        along = ((op, axis) for op in accesses for axis in range(len(op["ptr"].shape)))
        return [access_width(info, op["ptr"], op.get("mask"), axis) for op, axis in along]

    kept, widest = list(positions), widths(positions)
    for position in positions:
        if widths(others := [at for at in kept if at != position]) == widest:
            kept = others
    return kept


def _has_small_factor(spec: ArgumentSpec) -> bool:
    return isinstance(spec, ValueSpec) and 1 < spec.divisibility < ALIGNMENT
