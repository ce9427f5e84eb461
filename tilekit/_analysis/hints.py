"""How far a hint is believed.

Many kernels keep a ragged tile inside its array by `i % n` or `tl.where(i < n, i, 0)`, and then hint that the result
counts up through the whole tile. That is false unless the tile's size divides `n`. Such a hint is cut to the runs that
`n` cannot break.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tilekit._analysis.info import AxisInfo
from tilekit._ir import Op, Value

Facts = dict[str, Sequence[int]]


def hinted_value(hint: Op) -> tuple[Value, Facts]:
    """What a chain of hints is about, and their facts taken together: multiple_of speaks of max_contiguous's runs."""
    facts: Facts = dict(hint.attrs)
    while inner := hint["src"].made_by("tk.hint"):
        hint, facts = inner, {**inner.attrs, **facts}
    return hint["src"], facts


def clamping_condition(value: Value) -> Value | None:
    """The mask of `tl.where(mask, i, 0)`."""
    select = value.made_by("arith.select")
    if select is None or not select["condition"].shape:
        return None
    otherwise = select["false"]
    while repeated := otherwise.made_by("tt.splat", "tt.broadcast", "arith.extsi"):
        otherwise = repeated["src"]
    return select["condition"] if otherwise.is_zero else None


def run_breaker(value: Value) -> Value | None:
    """The divisor or the mask that decides where a tile's runs end, if it has one."""
    if value.shape and (remainder := value.made_by("arith.remsi", "arith.remui")):
        return remainder["rhs"]
    return clamping_condition(value)


def believed_facts(value: Value, facts: Facts, info: Mapping[Value, AxisInfo]) -> Facts:
    breaker = run_breaker(value)
    if breaker is None:
        return facts
    if value.made_by("arith.select"):
        runs = zip(facts.get("contiguity", ()), info[breaker].constancy, value.shape)
        limits = [steady for run, steady, extent in runs if steady < min(run, extent)]
    else:
        limits = [info[breaker].factor]
    limited = facts.keys() & {"contiguity", "divisibility"}
    return facts | {name: tuple(min([number, *limits]) for number in facts[name]) for name in limited}
