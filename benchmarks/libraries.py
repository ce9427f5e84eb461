"""Check and time unmodified libraries under tilekit and under Triton, on one NVIDIA GPU.

    python benchmarks/libraries.py [--only liger,fla_chunk] [--csv FILE]

Needs PyTorch, Triton, liger-kernel and fla-core. Each operation runs forward and backward, and must agree with its
PyTorch reference. A kernel's time is its device time in one such run, the median of several, from PyTorch's profiler.
Operations are first compiled side by side into the disk caches; they are then tuned and timed one at a time.

--csv writes both compilers' times for each kernel. libraries_h100.csv is such a file, from an H100.
"""

import argparse
import collections
import csv
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

COMPILERS = ("triton", "tilekit")
ROUNDS = 9
TOLERANCE = 2e-2  # the inputs and results are bf16

# The worst relative error, and microseconds by kernel. Or why it failed.
Outcome = tuple[float, dict[str, float]] | str


def choose_compiler(compiler: str, scratch: str, configurations: int = 0) -> None:
    for owner in ("TRITON", "TILEKIT", "TORCHINDUCTOR"):
        os.environ[f"{owner}_CACHE_DIR"] = str(Path(scratch, compiler, owner))
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    if compiler == "tilekit":
        import tilekit as tk

        tk.compat.install()
    from torch._inductor import config

    # Choices made while the GPU is shared must not be kept.
    os.environ["FLA_CACHE_RESULTS"] = "0"
    config.autotune_local_cache = False
    if configurations:
        from triton.runtime.autotuner import Autotuner

        def a_few(tuner, keywords, whole=Autotuner.prune_configs):
            configs = whole(tuner, keywords)
            step = -(-len(configs) // configurations)
            return configs[(len(configs) - 1) % step // 2 :: step]

        Autotuner.prune_configs = a_few


def measure(name: str, timed: bool) -> Outcome:
    import torch
    from library_ops import LARGE, OPERATIONS, run

    try:
        torch.manual_seed(0)
        operation = OPERATIONS[name](LARGE)
        if not timed:
            run(operation.function, operation.inputs)
            return "not timed"
        error = torch.tensor(operation.errors()).max().item()  # unlike Python's max, it keeps a NaN
        rounds = []
        for _ in range(ROUNDS):
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
                run(operation.function, operation.inputs)
                torch.cuda.synchronize()
            rounds.append(collections.Counter())
            for event in profile.events():
                # PyTorch's own kernels have C++ names.
                if event.device_type == torch.autograd.DeviceType.CUDA and event.name.isidentifier():
                    rounds[-1][event.name] += event.device_time
        # Not the least: a first round is sometimes 5% faster than all the others, with either compiler.
        by_kernel = {kernel: [times[kernel] for times in rounds if kernel in times] for kernel in rounds[-1]}
        return error, {kernel: statistics.median(times) for kernel, times in by_kernel.items()}
    except Exception:
        return traceback.format_exc(limit=-3)
    finally:
        torch.cuda.empty_cache()


def workers(count: int, compiler: str, *settings: object) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), choose_compiler, (compiler, *settings))


def operation_names() -> list[str]:
    from library_ops import OPERATIONS

    return list(OPERATIONS)


def report(name: str, outcomes: list[Outcome]) -> tuple[bool, list[tuple[str, str, float, float]]]:
    """Print one operation. Returns whether tilekit was right, and a row for each kernel."""
    verdicts = [f"FAILED\n{outcome}" if isinstance(outcome, str) else f"{outcome[0]:.1e}" for outcome in outcomes]
    print(f"{name}: relative error", ", ".join(map(" ".join, zip(COMPILERS, verdicts))))
    peer, ours = ({} if isinstance(outcome, str) else outcome[1] for outcome in outcomes)
    rows = [
        (name, kernel, round(peer.get(kernel, 0), 2), round(ours.get(kernel, math.nan), 2)) for kernel in peer | ours
    ]
    for _, kernel, theirs, time in rows:
        print(
            f"    {kernel[:60]:60} triton {theirs:8.1f} us | tilekit {time:8.1f} us | {theirs / time:.2f}", flush=True
        )
    return not isinstance(outcomes[1], str) and outcomes[1][0] < TOLERANCE, rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="beginnings of the operations' names")
    parser.add_argument("--configurations", type=int, default=0, help="tune each kernel over this many, evenly spread")
    parser.add_argument("--csv", type=Path)
    options = parser.parse_args()
    names = [name for name in operation_names() if name.startswith(tuple(options.only.split(",")))]
    wrong, table = [], [("operation", "kernel", "triton_us", "tilekit_us")]
    with tempfile.TemporaryDirectory() as scratch:
        settings = scratch, options.configurations
        count = max(min(len(os.sched_getaffinity(0)) // 2, len(names)), 1)
        pools = [workers(count, compiler, *settings) for compiler in COMPILERS]
        for pool in pools:
            for name in sorted(names, key=lambda name: not name.startswith("fla")):  # the slowest first
                pool.submit(measure, name, False)
        for pool in pools:
            pool.shutdown()
        with workers(1, "triton", *settings) as peer, workers(1, "tilekit", *settings) as ours:
            for name in names:
                right, rows = report(name, [pool.submit(measure, name, True).result() for pool in (peer, ours)])
                if not right:
                    wrong.append(name)
                table += rows
                if options.csv:
                    with options.csv.open("w", newline="") as file:
                        csv.writer(file, lineterminator="\n").writerows(table)
    sys.exit(f"WRONG: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
