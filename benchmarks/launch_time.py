"""Time the host's share of a launch on an NVIDIA GPU, beside Triton. Needs PyTorch.

    python benchmarks/launch_time.py [--compilers triton,tilekit]

The kernels are small, so the queue never fills. Contenders are timed in turn, and a figure is the median of rounds.
"""

import argparse
import importlib
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from loading import load_kernels

Launch = Callable[[], Any]
ROUNDS, LAUNCHES = 15, 300
TILE = {"BM": 64, "BN": 64, "BK": 64}


def launches(kernels: Any, x: torch.Tensor, a: torch.Tensor, out: torch.Tensor) -> dict[str, Launch]:
    triton, add, matmul, matmul_tma = kernels.triton, kernels.add, kernels.matmul, kernels.matmul_tma
    describe = importlib.import_module(f"{triton.__name__}.tools.tensor_descriptor").TensorDescriptor.from_tensor
    kept = [describe(tensor, [64, 64]) for tensor in (a, a, out)]
    tuned = triton.autotune([triton.Config({"BLOCK": size}) for size in (1024, 2048)], ["n"])(add)
    thirds = x.repeat(3).chunk(3)

    def blocks(meta: dict[str, Any]) -> tuple[int]:
        return (triton.cdiv(1024, meta["BLOCK"]),)

    def describe_and_launch() -> Any:
        return matmul_tma[(1,)](*[describe(tensor, [64, 64]) for tensor in (a, a, out)], 64, 64, 64, **TILE)

    return {
        "add": lambda: add[(1,)](x, x, x, 1024, BLOCK=2048),
        "add, views of one array": lambda: add[(1,)](*thirds, 1024, BLOCK=2048),
        "add, a function as grid": lambda: add[blocks](x, x, x, 1024, BLOCK=2048),
        "add, autotuned": lambda: tuned[blocks](x, x, x, 1024),
        "matmul": lambda: matmul[(1,)](a, a, out, 64, 64, 64, **TILE, num_warps=4, num_stages=3),
        "three descriptors": lambda: matmul_tma[(1,)](*kept, 64, 64, 64, **TILE),
        "three new descriptors": describe_and_launch,
    }


def microseconds(launch: Launch) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(LAUNCHES):
        launch()
    return (time.perf_counter() - began) / LAUNCHES * 1e6


def in_turn(contenders: dict[str, Launch]) -> dict[str, float]:
    rounds = [{name: microseconds(launch) for name, launch in contenders.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in contenders}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--compilers", default="triton,tilekit")
    names = parser.parse_args().compilers.split(",")
    x = torch.zeros(1024, device="cuda")
    a, out = (torch.zeros(64, 64, dtype=torch.float16, device="cuda") for _ in range(2))
    cases = {name: launches(load_kernels(name), x, a, out) for name in names}
    print(f"{torch.cuda.get_device_name()}, microseconds")
    for label in cases[names[0]]:
        times = in_turn({name: cases[name][label] for name in names})
        ratio = f" | {times['tilekit'] / times['triton']:.2f} of Triton" if len(times) == 2 else ""
        print(f"{label:26}" + "".join(f" | {name} {each:5.1f}" for name, each in times.items()) + ratio)
    print(f"{'torch.add':26} | {in_turn({'': lambda: torch.add(x, x, out=x)})['']:.1f}")


if __name__ == "__main__":
    main()
