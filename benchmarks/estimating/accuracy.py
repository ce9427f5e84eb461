"""Compares estimates with measurements, and fits the model's constants to half of the kernels."""

import csv
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from estimating.records import Record
from tilekit._analysis.timing_constants import Constants
from tilekit._estimate import summary
from tilekit._estimate.timing import time_of
from tilekit._estimate.work import Work

MICRO, FITTED_HALF, OTHER_HALF = "microbenchmarks", "fitted", "held out"
_ROBUST_ERROR = 0.1  # larger errors count less than their squares
_PRIOR_WEIGHT = 0.3  # holds a constant near its start where the measurements say little
_STEP = 0.03
_STEPS_A_ROUND = 3
_SHORTLIST = 3


class Pair(NamedTuple):
    record: Record
    part: str
    work: Work
    seconds: float  # that its estimate takes


def pairs_of(records: Sequence[Record]) -> list[Pair]:
    """In the order of their names, the kernels go to the two halves by turns."""
    names = sorted({record.kernel for record in records if not record.kernel.startswith("micro_")})
    parts = {name: (FITTED_HALF, OTHER_HALF)[number % 2] for number, name in enumerate(names)}
    pairs = []
    for record in records:
        began = time.process_time()
        time_of(work := record.work())
        pairs.append(Pair(record, parts.get(record.kernel, MICRO), work, time.process_time() - began))
    return pairs


def log_errors(pairs: Sequence[Pair], constants: Constants) -> np.ndarray:
    return np.log([time_of(pair.work, constants).microseconds / pair.record.measured_us for pair in pairs])


def fit(pairs: Sequence[Pair], start: Constants, rounds: int) -> Constants:
    """Gauss-Newton on the constants' logarithms. A kernel with many configurations counts less for each."""
    pairs = [pair for pair in pairs if pair.part != OTHER_HALF]
    kernels = [pair.record.kernel for pair in pairs]
    weights = np.array([min(6 / kernels.count(kernel), 1) ** 0.5 for kernel in kernels])
    origin = logs = np.log(start)

    def errors_at(logs: np.ndarray) -> np.ndarray:
        return log_errors(pairs, Constants(*np.exp(logs).tolist()))

    def loss(logs: np.ndarray, errors: np.ndarray) -> float:
        robust = 2 * _ROBUST_ERROR * np.hypot(errors, _ROBUST_ERROR)
        return weights @ robust + _PRIOR_WEIGHT**2 * ((logs - origin) ** 2).sum()

    errors = errors_at(logs)
    for _ in range(rounds):
        slopes = np.stack([(errors_at(logs + _STEP * unit) - errors) / _STEP for unit in np.eye(len(logs))], 1)
        for _ in range(_STEPS_A_ROUND):  # the slopes take far longer than a step
            scale = np.sqrt(weights * _ROBUST_ERROR / np.hypot(errors, _ROBUST_ERROR))
            system = np.vstack([slopes * scale[:, None], _PRIOR_WEIGHT * np.eye(len(logs))])
            step = np.linalg.lstsq(system, -np.concatenate([errors * scale, _PRIOR_WEIGHT * (logs - origin)]))[0]
            tried = [(each, errors_at(each)) for each in (logs + length * step for length in (0.4, 1))]
            logs, errors = min([(logs, errors), *tried], key=lambda candidate: loss(*candidate))
    return Constants(*(float(f"{value:.3g}") for value in np.exp(logs)))


def problems_of(pairs: Sequence[Pair], more_than: int) -> list[list[Pair]]:
    """The configurations of each problem that has more than so many."""
    problems = defaultdict(list)
    for pair in pairs:
        problems[pair.record.kernel, pair.record.problem].append(pair)
    return [problem for problem in problems.values() if len(problem) > more_than]


def speed_of_best(problem: Sequence[Pair], estimate: Callable[[Pair], float], tried: int) -> float:
    """Of the `tried` configurations with the least estimates, as a share of the best of all."""
    times = [pair.record.measured_us for pair in sorted(problem, key=estimate)]
    return min(times) / min(times[:tried])


def report_shortlists(pairs: Sequence[Pair], constants: Constants) -> None:
    """What a tuner would have lost. It ranks by estimates that guess the registers."""

    def rough_estimate(pair: Pair) -> float:
        record = pair.record._replace(build=pair.record.build.with_guessed_registers())
        return time_of(record.work(), constants).microseconds

    for part in (FITTED_HALF, OTHER_HALF):
        problems = problems_of([pair for pair in pairs if pair.part == part], _SHORTLIST)
        speeds = [speed_of_best(problem, rough_estimate, _SHORTLIST) for problem in problems]
        total = sum(map(len, problems))
        print(
            f"{part}: timing the best {_SHORTLIST} spares {total - _SHORTLIST * len(problems)} of the {total} "
            f"configurations of {len(problems)} problems, and reaches {statistics.mean(speeds):.1%} of the best speed "
            f"on average and {min(speeds):.1%} at worst."
        )


def report(pairs: Sequence[Pair], constants: Constants, table: Path | None) -> None:
    timings = [time_of(pair.work, constants) for pair in pairs]
    by_name = {pair.record[:3]: timing.microseconds for pair, timing in zip(pairs, timings)}

    def estimate(pair: Pair) -> float:
        return by_name[pair.record[:3]]

    print(f"{'':16} kernels  pairs  median error  within 30%  speed of the pick")
    for part in (MICRO, FITTED_HALF, OTHER_HALF):
        own = [pair for pair in pairs if pair.part == part]
        errors = np.abs([estimate(pair) / pair.record.measured_us - 1 for pair in own])
        line = f"{part:16} {len({pair.record.kernel for pair in own}):7} {len(own):6}"
        line += f" {np.median(errors):13.1%} {np.mean(errors <= 0.3):11.1%}"
        if part != MICRO:
            speeds = [speed_of_best(problem, estimate, 1) for problem in problems_of(own, 1)]
            line += f" {statistics.mean(speeds):12.1%} of {len(speeds):2}"
        print(line)
    seconds = [pair.seconds for pair in pairs]
    print(f"An estimate took {statistics.median(seconds):.2f} s at the median, and {max(seconds):.2f} s at most.")
    if table:
        rows = [
            (*pair.record[:3], pair.part, f"{pair.record.measured_us:.1f}", f"{t.microseconds:.1f}", summary.bound(t))
            for pair, t in zip(pairs, timings)
        ]
        header = "kernel", "problem", "configuration", "part", "measured_us", "estimated_us", "bound"
        with table.open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([header, *sorted(rows)])
