"""Count what runs right in unmodified FlagGems, vLLM, SGLang and Helion, with tilekit standing in for Triton.

    python benchmarks/ecosystem.py [--only flag_gems,vllm] [--cases softmax,mm] [--device sim:sm_90]

It needs no GPU: unless the device is cuda, the libraries get host tensors. A case passes if it launches a kernel and
agrees with PyTorch. Each tuner tries two of its configurations. docs/triton.md says what to install.
"""

import argparse
import importlib
import importlib.metadata
import multiprocessing
import os
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor

from libraries import choose_compiler

LIBRARIES = ("flag_gems", "vllm", "sglang", "helion")


def why_it_fails(case) -> str | None:
    """None if it passes. Raises LookupError if it ends well without having launched a kernel."""
    import torch
    import triton

    launches = []
    torch.manual_seed(0)
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.launch_exit_hook = launches.append
        try:
            case()
        except Exception as error:
            return f"{type(error).__name__}: {' '.join(str(error).split())[:240]}"
    if not launches:
        raise LookupError
    return None


def count(library: str, device: str, beginnings: tuple[str, ...], scratch: str) -> str:
    warnings.simplefilter("ignore")
    os.environ["FLAGGEMS_CACHE_DIR"] = scratch
    choose_compiler("tilekit", scratch, configurations=2)
    import tilekit as tk

    tk.use_device(device)
    sys.modules["kernels"] = None  # or transformers would take this folder's kernels.py for the package of that name
    cases = importlib.import_module(f"ecosystem_cases.of_{library}").CASES
    passed, failed, without_kernel = 0, 0, 0
    for name in [name for name in cases if name.startswith(beginnings)]:
        try:
            problem = why_it_fails(cases[name])
        except LookupError:
            without_kernel += 1
            continue
        passed, failed = passed + (not problem), failed + bool(problem)
        print(f"    {name}: {problem or 'ok'}", flush=True)
    version = importlib.metadata.version(library)
    return f"{library} {version}: {passed} of {passed + failed} pass; {without_kernel} more launch no kernel"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default=",".join(LIBRARIES), help="the libraries")
    parser.add_argument("--cases", default="", help="beginnings of the cases' names")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    for library in options.only.split(","):
        if library not in LIBRARIES:
            sys.exit(f"--only names {library}, but takes {', '.join(LIBRARIES)}.")
        # The libraries patch PyTorch and Triton as they are imported, so each gets a process.
        spawn = multiprocessing.get_context("spawn")
        with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, spawn) as process:
            beginnings = tuple(options.cases.split(","))
            print(process.submit(count, library, options.device, beginnings, scratch).result(), flush=True)


if __name__ == "__main__":
    main()
