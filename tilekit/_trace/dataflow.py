"""What can be said, without running a kernel, of where its values go."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from tilekit._ir import Effect, Function, Op, Value, flows, users
from tilekit._ir.loops import deciders_of

_ONLY_LOOKS = ("tk.probe", "tk.breakpoint", "tt.print")


def has_effect(op: Op) -> bool:
    """Whether the op's operands matter even if its results do not. Looking at a value does not make it matter."""
    return op.name not in _ONLY_LOOKS and op.definition.effects not in (Effect.NONE, Effect.READ)


def _closure(start: Iterable[Value], edges: Mapping[Value, list[Value]]) -> set[Value]:
    found, pending = set[Value](), list(start)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += edges.get(value, ())
    return found


class Dataflow:
    """Three sets of a kernel's values.

    Attributes:
        from_floats: Floats, and all that is computed from them. Only these can carry a NaN's consequences.
        useful: Those that may influence memory or control flow.
        wholly_needed: Those that no mask can discard any more. They decide a branch or a loop, or else are the end of
            a computation that is never used. That still counts, since a trace shows the source as it is written.
    """

    def __init__(self, function: Function) -> None:
        sources: defaultdict[Value, list[Value]] = defaultdict(list)
        sources.update({argument: [] for argument in function.body.arguments})
        controls, affecting = set[Value](), set[Value]()
        for op in function.body.walk():
            for passed, targets in flows(op):
                for source, target in zip(passed, targets):
                    sources[target].append(source)
            if not flows(op):
                sources.update({result: op.inputs() for result in op.results})
                controls.update(set(op.inputs()) - set(op.operands))  # what a reduction's function captures
            controls.update(deciders_of(op))
            affecting.update(op.operands if has_effect(op) else ())

        consumers: defaultdict[Value, list[Value]] = defaultdict(list)
        for target, inputs in sources.items():
            for source in inputs:
                consumers[source].append(target)
        self.from_floats = _closure((value for value in sources if value.element.is_float), consumers)
        self.useful = _closure(controls | affecting, sources)
        ends = {value for value in sources if value not in self.useful and value not in consumers}
        self.wholly_needed = controls | ends
        self.users = users(function.body)
