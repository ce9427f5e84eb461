"""The process that builds one workload, checks its contenders and times them."""

import argparse
import itertools
import math
import statistics
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from multiprocessing.connection import Connection
from typing import Any

import torch
from loading import load_kernels
from torch import Tensor
from workloads import ROWS

from harness import compilers, cubins
from harness.results import CUBINS, VENDOR, Entry, Report
from harness.workload import SETTING, Launch

ROUNDS = 5
SHARED_BYTES = 227 * 1024  # of a block on sm_90
Barred = dict[tuple[str, str], str]  # errors, by contender and configuration, or "*" for all of its configurations


def listed(result: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [result] if isinstance(result, Tensor) else list(result)


def summarize(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text if len(text) < 400 else f'{text[:200]} ... {text[-200:]}'}"


def seconds(launch: Launch, flush: Tensor, repeats: int = 8) -> float:
    """Median device time. Clearing `flush` empties L2 and keeps the queue ahead of the host."""
    marks = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(repeats)]
    for _ in range(8):  # a head start, for launches of several short kernels
        flush.zero_()
    for start, end in marks:
        flush.zero_()
        start.record()
        launch()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in marks) / 1e3


class Worker:
    """It names each step to the parent first, which blames that step for a crash."""

    def __init__(self, name: str, options: argparse.Namespace, pipe: Connection, barred: Barred) -> None:
        self.name, self.options, self.pipe = name, options, pipe
        self.load = load = ROWS[name].build()
        self.expected = [] if options.compile else listed(load.reference())
        self.kernels = partial(load_kernels, file=ROWS[name].kernels)
        self.launcher = cache(self._launcher)
        pairs = [(VENDOR, label) for label in load.vendor if not options.compile]
        pairs += itertools.product(options.compilers, load.configurations)
        if options.cubins and not options.compile:
            for label, calls in load.configurations.items():
                paths = [cubins.path_of(options.cubins, name, label, call) for call in calls]
                if cubins.can_travel(calls) and not any(map(cubins.needs_scratch, paths)):
                    pairs.append((CUBINS, label))
        entries = [Entry(who, label, barred.get((who, label)) or barred.get((who, "*"), "")) for who, label in pairs]
        self.report = Report(name, load.shape, load.unit, entries)

    def each(self, step: Callable[[Entry], None], entries: Sequence[Entry]) -> None:
        for entry in entries:
            if entry.error:
                continue
            self.pipe.send(("step", (entry.contender, entry.label)))
            try:
                step(entry)
            except Exception as error:
                entry.error = summarize(error)
                if SETTING.device == "cuda":
                    torch.cuda.synchronize()  # raises again if the context is lost, which ends the process

    def _launcher(self, contender: str, label: str) -> Launch:
        if contender == VENDOR:
            return self.load.vendor[label]
        calls, zeroed = self.load.configurations[label], self.load.outputs if self.load.accumulates else []
        if contender == CUBINS:
            launches = [cubins.launcher(c, cubins.path_of(self.options.cubins, self.name, label, c)) for c in calls]
        else:
            launches = [compilers.launcher(c, self.kernels(contender)) for c in calls]

        def launch_all() -> list[Any]:
            for output in zeroed:
                output.zero_()
            return [launch() for launch in launches]

        return launch_all

    def check(self, entry: Entry) -> None:
        for output in self.load.outputs:
            output.fill_(math.nan if output.is_floating_point() else -1)
        returned = self.launcher(entry.contender, entry.label)()
        results = listed(returned) if entry.contender == VENDOR else self.load.outputs
        entry.deviation = 0.0
        for result, expected in zip(results, self.expected, strict=True):
            deviation = ((result.float() - expected).norm() / expected.float().norm()).item()
            allowed = self.load.tolerance if result.is_floating_point() else 0
            if entry.contender == VENDOR and result.is_floating_point():  # its output may be narrower than ours
                allowed = max(allowed, torch.finfo(result.dtype).eps)
            if result.shape != expected.shape or not deviation <= allowed:
                raise ArithmeticError(f"WRONG RESULT, relative error {deviation:.3g}")
            entry.deviation = max(entry.deviation, deviation)
        if entry.contender != VENDOR and SETTING.device == "cuda":
            entry.registers = "/".join(str(kernel.n_regs) for kernel in returned)
            entry.spills = "/".join(str(kernel.n_spills) for kernel in returned)
            entry.disabled = " ".join(name for kernel in returned for name in getattr(kernel.metadata, "disable", ()))

    def compile(self, entry: Entry) -> None:
        kernels, calls = self.kernels(entry.contender), self.load.configurations[entry.label]
        for call in calls:
            if entry.contender == "tilekit":
                used = compilers.tilekit_resources(compilers.compile_tilekit(call, kernels))
            else:
                used = compilers.triton_resources(compiled := compilers.compile_triton(call, kernels))
                if self.options.cubins and cubins.can_travel(calls):
                    cubins.save(compiled, cubins.path_of(self.options.cubins, self.name, entry.label, call))
            counts = f"{used.registers} registers, {used.spills} spills, {used.shared_bytes / 1024:.0f} KB shared"
            entry.notes += [f"{call.kernel}: {counts}", *(f"    {remark}" for remark in used.remarks)]
            if used.shared_bytes > SHARED_BYTES:
                raise MemoryError(f"{call.kernel} needs {used.shared_bytes} bytes of shared memory")

    def time(self) -> None:
        flush = torch.empty(1 << 29, dtype=torch.uint8, device="cuda")
        rounds: defaultdict[str, list[float]] = defaultdict(list)

        def timed(entry: Entry) -> float:
            return seconds(self.launcher(entry.contender, entry.label), flush)

        def trial(entry: Entry) -> None:
            entry.seconds = min(entry.seconds or math.inf, timed(entry))
            entry.rate = self.load.rate(entry.seconds)

        def finish(entry: Entry) -> None:
            self.check(entry)
            entry.final_rate = self.load.rate(statistics.median(rounds[entry.contender]))

        self.each(trial, self.report.entries * 2)  # twice, as the first also wakes an idle GPU
        ranked = sorted((entry for entry in self.report.entries if not entry.error), key=lambda entry: entry.rate or 0)
        finalists = list({entry.contender: entry for entry in ranked}.values())
        self.each(lambda entry: rounds[entry.contender].append(timed(entry)), finalists * ROUNDS)
        self.each(finish, finalists)


def serve(name: str, options: argparse.Namespace, pipe: Connection, barred: Barred) -> None:
    """Check or compile every configuration and report. Then, if the parent asks, time them and report again."""
    try:
        SETTING.small, SETTING.device = options.small, "cpu" if options.small else "meta" if options.compile else "cuda"
        if options.small and "triton" in options.compilers:
            SETTING.half = torch.float16  # its interpreter cannot compute in bfloat16
        torch.set_num_threads(1)
        torch.manual_seed(0)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        with torch.device(SETTING.device):
            worker = Worker(name, options, pipe, barred)
        worker.each(worker.compile if options.compile else worker.check, worker.report.entries)
        if SETTING.device == "cuda":
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        pipe.send(("report", worker.report))
        if pipe.recv() == "time":
            worker.time()
            pipe.send(("report", worker.report))
    except Exception as error:
        traceback.print_exc()
        pipe.send(("failure", summarize(error)))
