"""The figures and the sentence that sum up a timing."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from tilekit._analysis.pipes import Cause
from tilekit._errors import Location
from tilekit._estimate.timing import Timing
from tilekit._estimate.work import Work
from tilekit._ir import Op
from tilekit._targets import relative_mma_time

# To a user, each of these pairs is one thing.
_NAMED_AS = {Cause.INTEGER: Cause.ISSUE}


class LineCost(NamedTuple):
    location: Location  # its column is that of the line's costliest op
    share: float  # of the whole time
    bound: str  # what most of that is spent on


def _total(work: Work, amounts: dict[Op, float]) -> float:
    counted = (amount * work.counts[op.block].mean() for op, amount in amounts.items() if op.block in work.counts)
    return float(sum(counted)) * work.blocks


def dram_bytes(work: Work) -> float:
    return _total(work, {op: transfer.dram_bytes for op, transfer in work.transfers.items()})


def l2_bytes(work: Work) -> float:
    return _total(work, {op: transfer.l2_bytes for op, transfer in work.transfers.items()})


def dot_flops(work: Work) -> float:
    """Of its dots, with the parts of their tiles that are masked."""
    dots = (op for op in work.build.ttgir.body.walk() if op.definition.multiplies)
    return _total(work, {op: 2 * math.prod(op["a"].true_shape) * op["b"].true_shape[-1] for op in dots})


def flops(work: Work) -> float:
    """Those of its dots, and one for each element of its other floating-point arithmetic."""
    counts = {}
    for op in work.build.ttgir.body.walk():
        if op.name.startswith(("arith.", "math.", "tt.reduce", "tt.scan")) and op.operands and op.results:
            first, result = op.operands[0].element, op.results[0].element
            if first == result and getattr(first, "is_float", False):
                counts[op] = math.prod(op.operands[0].true_shape)
    return dot_flops(work) + _total(work, {op: float(count) for op, count in counts.items()})


def peak_tflops(work: Work) -> float:
    """Of the tensor cores for the type of its dots, or of plain float32 if it has none there."""
    gpu, dots = work.gpu, [op for op, mix in work.mixes.items() if mix.mma_flops]
    if dots:
        return gpu.tflops / relative_mma_time(max(op["a"].element.bits for op in dots))
    return work.build.context.target.fp32_flops * gpu.multiprocessors * gpu.clock_ghz / 1e3


def peak_shares(work: Work, timing: Timing) -> dict[str, float]:
    """What it reaches of the data sheet's figures."""
    as_16_bit = _total(work, {op: mix.mma_flops * work.warps(op) for op, mix in work.mixes.items()})
    return {
        "the tensor peak": as_16_bit / timing.microseconds / 1e6 / work.gpu.tflops,
        "the DRAM bandwidth": dram_bytes(work) / timing.microseconds / 1e3 / work.gpu.gbps,
    }


def cause_shares(timing: Timing) -> dict[str, float]:
    """The largest comes first."""
    shares: Counter[str] = Counter()
    for (_, cause), share in timing.shares().items():
        shares[_NAMED_AS.get(cause, cause).value] += share  # type: ignore[assignment]
    return {cause: float(share) for cause, share in shares.most_common()}


def bound(timing: Timing) -> str:
    """The launch counts only if it takes longer than the kernel, whose own time is split among many causes."""
    shares, launch = cause_shares(timing), Cause.LAUNCH.value
    return launch if shares.pop(launch) > 0.5 else next(iter(shares))


def line_costs(timing: Timing) -> list[LineCost]:
    """In the order of the source. The launch belongs to no line, so the shares add up to less than 1."""
    lines: dict[tuple[str, int], dict[tuple[Location, Cause], float]] = {}
    for (op, cause), share in timing.shares().items():
        if op is not None and op.location.line:
            parts, key = lines.setdefault(op.location[:2], {}), (op.location, _NAMED_AS.get(cause, cause))
            parts[key] = parts.get(key, 0.0) + share
    costs = []
    for _, parts in sorted(lines.items()):
        by_cause = {cause: sum(share for key, share in parts.items() if key[1] is cause) for _, cause in parts}
        location, _ = max(parts, key=parts.__getitem__)
        costs.append(LineCost(location, float(sum(parts.values())), max(by_cause, key=by_cause.__getitem__).value))
    return costs


def duration(microseconds: float) -> str:
    """With two digits, since an estimate is good for no more."""
    rounded = float(f"{microseconds:.2g}")
    scale, unit = (1e6, "s") if rounded >= 1e6 else (1e3, "ms") if rounded >= 1e3 else (1, "µs")
    return f"{rounded / scale:g} {unit}"


def verdict(work: Work, timing: Timing) -> str:
    """Such as "about 180 µs on an H100, 78% of the tensor peak, bound by MMA"."""
    peak, share = max(peak_shares(work, timing).items(), key=lambda item: item[1])
    reached = f"{share:.0%} of {peak}, " if share >= 0.005 else ""
    cause = "the launch" if bound(timing) == Cause.LAUNCH.value else bound(timing)
    return f"about {duration(timing.microseconds)} on {work.gpu.with_article}, {reached}bound by {cause}"


def caveats(work: Work) -> list[str]:
    """Why this estimate deserves less trust than others."""
    unchecked = [] if work.gpu.checked else [f"The model of the {work.gpu.name} has never been checked on hardware."]
    guesses = [
        f"Line {guess.location.line}: without {f'the values of {guess.array}' if guess.array else 'running it'}, "
        f"the estimate cannot tell {guess.subject}, and assumes that {guess.outcome}."
        for guess in work.guesses
    ]
    return [*unchecked, *guesses]
