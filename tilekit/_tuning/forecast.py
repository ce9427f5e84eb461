"""One configuration of a kernel, compiled for a named GPU and given to the performance model."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tilekit._analysis.timing_constants import FITTED
from tilekit._backends.registry import find_target
from tilekit._errors import TilekitError
from tilekit._estimate import summary
from tilekit._estimate.timing import time_of
from tilekit._estimate.work import Work
from tilekit._gpus import DataSheet
from tilekit._runtime.estimates import gpu_for, require_values, variant_for_launch, work_of_launch
from tilekit._runtime.grid import Grid, resolve_grid
from tilekit._runtime.jit import KernelInterface, cache_of, resolve_launch, specialize_call
from tilekit._runtime.specialize import Value
from tilekit._runtime.variants import Variant

_LEAST_HOST_SECONDS, _MOST_HOST_SECONDS = 2.0, 30.0


class Forecast:
    needs_binary = True

    def __init__(
        self, kernel: KernelInterface, grid: Any, args: Sequence[Any], keywords: dict[str, Any], gpu: DataSheet
    ) -> None:
        function, keywords = resolve_launch(kernel, None, args, keywords)  # with no grid, a tuner runs no trials
        call = specialize_call(function, args, keywords)
        self.gpu, self.values, self.grid = gpu, call.values, resolve_grid(grid, call.named)
        usual = cache_of(function).variant(call.signature, find_target(gpu.target))
        self.variant = variant_for_launch(usual, self.grid, call.values)

    def compile(self) -> None:
        self.variant.compilation.binary()

    def work(self) -> Work:
        work = work_of_launch(self.variant, self.gpu, self.grid, self.values)
        require_values(work)
        return work

    def row(self) -> dict[str, Any]:
        return row_of(self.work())


def host_figures(variant: Variant, grid: Grid, values: Sequence[Value]) -> dict[str, Any]:
    """For a launch that ran with no GPU. There are none if its target has no model, or cannot compile it."""
    gpu = gpu_for(variant.compilation.context.target)
    try:
        return row_of(work_of_launch(variant_for_launch(variant, grid, values), gpu, grid, values)) if gpu else {}
    except Exception as error:  # the launch itself was fine, so nothing here may fail it
        return {"note": f"There is no estimate: {error.message if isinstance(error, TilekitError) else repr(error)}"}


def is_settled(rows: Sequence[Mapping[str, Any]], seconds: float) -> bool:
    """Whether a tuner with no GPU should keep the best so far. Little can be gained on a launch that is tiny."""
    best = min((row.get("estimated_us", math.inf) for row in rows), default=math.inf)
    can_gain = 2 * FITTED.launch_us < best < math.inf
    return seconds > (_MOST_HOST_SECONDS if can_gain else _LEAST_HOST_SECONDS)


def row_of(work: Work) -> dict[str, Any]:
    timing, build, gpu = time_of(work), work.build, work.gpu
    return {
        "gpu": gpu.name,
        "estimated_us": timing.microseconds,
        "bound": summary.bound(timing),
        "estimated_peak_share": max(summary.peak_shares(work, timing).values()),
        "registers": build.registers,
        "spills": build.spills,
        "shared_bytes": build.shared_bytes,
        "occupancy": build.occupancy.share,
        "waves": timing.waves,
        "dram_bytes": round(summary.dram_bytes(work)),
        "estimated_tflops": summary.flops(work) / timing.microseconds / 1e6,
        "peak_gbps": gpu.gbps,
        "peak_tflops": summary.peak_tflops(work),
        "note": " ".join(summary.caveats(work)) or None,
    }
