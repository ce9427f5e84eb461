"""Times work on a GPU by its own events, and knows what the GPU could do at best."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

from tilekit._backends.driver import Gpu
from tilekit._errors import KernelFault
from tilekit._targets import Target, relative_mma_time

# Several times any L2. Clearing it also keeps the GPU busy while the host queues the work that is timed.
_FLUSH_BYTES = 256 << 20


@contextlib.contextmanager
def event_timer(gpu: Gpu, stream: int) -> Iterator[Callable[..., list[float]]]:
    """Gives a function that calls `work` a number of times with L2 flushed, and returns the seconds of each."""

    def timed(work: Callable[[], Any], count: int, before: Callable[[], Any]) -> list[float]:
        pairs = [[gpu.call("EventCreate", 0) for _ in range(2)] for _ in range(count)]
        try:
            for start, end in pairs:
                before()
                gpu.call("MemsetD32Async", flush, 0, _FLUSH_BYTES // 4, stream)
                gpu.call("EventRecord", start, stream)
                work()
                gpu.call("EventRecord", end, stream)
            gpu.call("StreamSynchronize", stream)
            return [gpu.call("EventElapsedTime", start, end) / 1e3 for start, end in pairs]
        finally:
            with contextlib.suppress(KernelFault):  # the fault that is being raised matters more
                for event in (event for pair in pairs for event in pair):
                    gpu.call("EventDestroy", event)

    with gpu, gpu.allocated(_FLUSH_BYTES) as flush:
        yield timed


def peak_gbps(gpu: Gpu) -> float:
    transfers = 4 if gpu.platform == "hip" else 2  # in each cycle of the clock that is reported; AMD's is HBM3's
    return transfers * gpu.attribute("MEMORY_CLOCK_RATE") * gpu.attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8 / 1e6


def flops_per_cycle(target: Target, dot_bits: int | None) -> float:
    """Of one multiprocessor: of its tensor cores for operands of `dot_bits`, or of plain fp32 for None."""
    return target.fp32_flops if dot_bits is None else (target.mma_flops or math.nan) / relative_mma_time(dot_bits)


def peak_tflops(gpu: Gpu, dot_bits: int | None) -> float:
    """At the top clock."""
    return flops_per_cycle(gpu.target, dot_bits) * gpu.multiprocessors * gpu.attribute("CLOCK_RATE") / 1e9
