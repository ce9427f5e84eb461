"""PTX that only computes, as a function of arrays. It needs no threads, so the `cpu` device can run it too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tilekit._simulator.nvidia.ptx import Unknown, translate_code
from tilekit._simulator.thread_steps import Kind, Listing, Step
from tilekit._simulator.values import DType, Value


class _PureListing(Listing):
    def add(self, kind: Kind, *details: Any, **named: Any) -> Step:
        if kind is not Kind.PURE:
            raise Unknown
        return super().add(kind, *details, **named)


def function_of_code(
    code: str, constraints: str, result_types: Sequence[DType], operand_types: Sequence[DType]
) -> Callable[[Sequence[Value]], list[Value]]:
    """Raises UnknownInstruction, also for one that touches memory or depends on the thread."""
    listing = _PureListing()
    parameters = [listing.fresh() for _ in operand_types]
    results = translate_code(listing, code, constraints, [*result_types, *operand_types], parameters)
    listing.find_last_uses()

    def run(operands: Sequence[Value]) -> list[Value]:
        values = listing.constants | dict(zip(parameters, operands))
        for step in listing.steps:
            values[step.outputs[0]] = step.run(*(values[name] for name in step.inputs))
            for name in set(step.dead).difference(results):
                values.pop(name, None)
        return [values[name] for name in results]

    return run
