"""All that the model says of one launch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilekit._analysis.timing_constants import FITTED
from tilekit._context import Remark
from tilekit._estimate import changes, summary
from tilekit._estimate.findings import findings_of, what_went_well
from tilekit._estimate.search import Finding
from tilekit._estimate.summary import LineCost
from tilekit._estimate.timing import time_of
from tilekit._estimate.work import Work

_FULL_WAVES = 8
_SHARED_AMONG = 8  # programs, that are taken to read each of a dot's tiles


@dataclass(frozen=True)
class Assessment:
    gpu: str
    microseconds: float | None  # None for a kernel that has no grid yet, and so are the next two
    bound: str | None
    verdict: str | None
    notes: list[str]
    lines: list[LineCost]
    findings: list[Finding]
    went_well: str


def assess(work: Work, remarks: Sequence[Remark], has_grid: bool = True) -> Assessment:
    timing, notes = time_of(work), summary.caveats(work)
    microseconds, bound, verdict = timing.microseconds, summary.bound(timing), summary.verdict(work, timing)
    if _is_tiny(work, microseconds) or not has_grid:
        work = _filling_the_gpu(work)
        timing = time_of(work)
        notes.append("The shares are those of a launch with enough such programs to fill the GPU.")
    return Assessment(
        work.gpu.name,
        microseconds if has_grid else None,
        bound if has_grid else None,
        verdict if has_grid else None,
        notes,
        summary.line_costs(timing),
        findings_of(work, timing, remarks),
        what_went_well(work, remarks),
    )


def _is_tiny(work: Work, microseconds: float) -> bool:
    """Little can be gained at such a size, and it is seldom the size that the kernel is meant for."""
    used, launches = work.blocks / work.gpu.multiprocessors, microseconds / FITTED.launch_us
    return (used < 1 and launches < 2) or (used < 1 / 16 and launches < 5)


def _filling_the_gpu(work: Work) -> Work:
    ops = list(work.build.ttgir.body.walk())
    transfers = {
        op: replace(each, l2_bytes=each.l2_bytes or each.access.sector_bytes, in_l1=False)
        for op, each in work.transfers.items()
    }
    work = replace(work, blocks=_FULL_WAVES * work.resident * work.gpu.multiprocessors, transfers=transfers)
    return changes.with_less_traffic(work, ops, dram=1 / _SHARED_AMONG if summary.dot_flops(work) else 1)
