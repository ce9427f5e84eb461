"""The constants of the estimates, which the scheduler also decides by. So a new fit can change generated code.

They are those of the chip in the H100 and H200, and other GPUs borrow them.
"""

from __future__ import annotations

from typing import NamedTuple


class Constants(NamedTuple):
    """Times are in cycles unless their names say otherwise. The defaults are where the fit starts."""

    launch_us: float = 3.2  # what a kernel that does nothing takes between two events
    block_interval: float = 150  # between two blocks' starts on one multiprocessor
    block_start: float = 400  # before a block's first instruction

    # Shares of the data sheet's figures that are sustained
    clock: float = 0.9
    dram: float = 0.92
    tensor: float = 0.82  # by the whole chip, which power limits
    mma_sync: float = 0.62  # by one warp's matrix instructions, on a chip that also has those of a warp group

    l2_bytes: float = 32  # a cycle for each multiprocessor, when all are loading
    partial_lines: float = 0.4  # what the sectors of a line that are not asked for cost, beside those that are
    merged_requests: float = 0.35  # what a request costs if another multiprocessor makes it at the same time
    port_bytes: float = 80  # a cycle, for one multiprocessor alone
    dirty_cache: float = 0.3  # the share of the cache that earlier kernels left to be written back
    kept_writes: float = 0.2  # and the share that this one leaves

    dram_latency: float = 800
    l2_latency: float = 350
    copy_latency: float = 250  # what an asynchronous copy adds
    mma_latency: float = 80  # from the end of an asynchronous dot to its result
    unrolled_loads: float = 3  # the iterations whose loads wait together, in a loop that the assembler unrolls
    barrier: float = 30
    mbarrier: float = 45  # to find that a tile has arrived: a round trip to shared memory, and a branch
    atomic: float = 3.5  # for each sector that is updated in one cache line

    # Factors on what the thread program shows
    issue: float = 1.1  # of a scheduler's cycles for each instruction
    lone_issue: float = 1.6  # likewise, for a warp that has its scheduler to itself
    lone_pipe: float = 0.8  # of its time in the slower pipes, which partly overlap
    dependency: float = 1.0  # of the latencies of dependent instructions
    integer: float = 1.0
    special: float = 1.0
    shared: float = 1.1
    l1: float = 1.0
    spill_latency: float = 10  # for each store and load of a spilled word

    # Two times that may overlap take (a**p + b**p) ** (1/p) together. These are the powers p.
    among_pipes: float = 4.0
    among_roles: float = 8.0
    among_warps: float = 2.0
    among_blocks: float = 2.5
    with_memory: float = 4.0
    idle_memory: float = 2.0  # how much that last power falls where blocks wait for memory


# As `benchmarks/estimates.py fit` prints them. They make up for each other's errors, so none is a measurement.
FITTED = Constants(
    launch_us=3.32,
    block_interval=121,
    block_start=378,
    clock=0.822,
    dram=0.95,
    tensor=0.82,
    mma_sync=0.905,
    l2_bytes=42.9,
    partial_lines=0.447,
    merged_requests=0.357,
    port_bytes=67.9,
    dirty_cache=0.459,
    kept_writes=0.203,
    dram_latency=712,
    l2_latency=266,
    copy_latency=243,
    mma_latency=78.7,
    unrolled_loads=1.96,
    barrier=24.4,
    mbarrier=46.7,
    atomic=3.36,
    issue=0.873,
    lone_issue=1.52,
    lone_pipe=0.925,
    dependency=0.681,
    integer=0.891,
    special=0.921,
    shared=0.774,
    l1=1.2,
    spill_latency=8.77,
    among_pipes=4.23,
    among_roles=7.9,
    among_warps=1.34,
    among_blocks=3.01,
    with_memory=3.02,
    idle_memory=2.67,
)
