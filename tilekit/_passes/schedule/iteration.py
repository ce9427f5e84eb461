"""The cycles that one iteration of a loop of dots takes, by the pipes and latencies that `tk.estimate` has.

There is no lowered program yet, so an op is taken to need one instruction for each element that a thread holds.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from tilekit._analysis.occupancy import SCHEDULERS
from tilekit._analysis.pipes import Cause, Mix, load_latency, pipe_times, share_of_mma_rate, weight_of_others
from tilekit._analysis.timing_constants import FITTED
from tilekit._context import Context
from tilekit._ir import Op
from tilekit._ir.buffers import is_buffer
from tilekit._ir.loops import ForOp
from tilekit._ir.tile_ops import LOADS
from tilekit._ir.types import size_in_bytes
from tilekit._passes.schedule.graph import is_async_dot
from tilekit._passes.schedule.registers import threads_of
from tilekit._targets import relative_mma_time

_MISSES = 1 / 4  # the share of a dot's tiles that is taken to come from DRAM. Other programs have fetched the rest


class Iteration:
    def __init__(self, loop: ForOp, context: Context) -> None:
        ops, target, warps = loop.body.ops, context.target, context.options.num_warps
        self._groups = max(warps / SCHEDULERS, 1)
        self._async_dots = sum(map(is_async_dot, ops))
        rate = (target.mma_flops or math.inf) * share_of_mma_rate(self._async_dots > 0, target, FITTED)
        demands, self._own = pipe_times(_expected_mix(ops, context), warps, target, rate, FITTED)
        self._sizes = [size_in_bytes(op.result.type) for op in ops if op.name in LOADS and op.result.shape]
        self._busiest_pipe = max([sum(self._sizes) / FITTED.port_bytes, *demands.values(), 1.0])

    def _latency(self, misses: float) -> float:
        return load_latency(max(self._sizes, default=0), misses, True, FITTED)

    @property
    def least_cycles(self) -> float:
        """If it never waits."""
        return self._busiest_pipe

    def stages_to_hide_latency(self) -> int:
        """Even of DRAM. One stage is in use while the others are in flight."""
        return 1 + math.ceil(self._latency(misses=1) / self._busiest_pipe)

    def cycles(self, stages: int, dots_stay_in_flight: bool, blocks: int = 1) -> float:
        """For each of the blocks that share a multiprocessor, and that fill each other's waits."""
        dots = self._own[Cause.MMA]
        threads = FITTED.mbarrier + max(cycles for cause, cycles in self._own.items() if cause is not Cause.MMA)
        warp = max(threads, dots) if dots_stay_in_flight else threads + dots + self._async_dots * FITTED.mma_latency
        block = _with_others(warp, self._busiest_pipe / self._groups, self._groups, FITTED.among_warps)
        block = max(block, self._busiest_pipe, self._latency(_MISSES) / max(stages - 1, 1))
        return _with_others(block, self._busiest_pipe, blocks, FITTED.among_blocks) / blocks


def _with_others(alone: float, demand: float, count: float, power: float) -> float:
    return (alone**power + (demand * weight_of_others(count, power)) ** power) ** (1 / power)


def _expected_mix(ops: Iterable[Op], context: Context) -> Mix:
    mix, threads = Mix(), threads_of(context)
    for op in ops:
        if op.definition.is_dot:
            _add_dot(mix, op, context.options.num_warps)
        elif op.name == "ttg.local_load":
            mix.shared_bytes += size_in_bytes(op.result.type) / threads
        elif op.name == "tt.reduce" or (op.definition.elementwise and op.operands and op.name not in LOADS):
            each = math.prod(op.operands[0].true_shape) / threads
            mix.instructions += each
            mix.integer += each * (not op.operands[0].element.is_float)
            mix.special += each * op.name.startswith("math.")
    return mix


def _add_dot(mix: Mix, dot: Op, warps: int) -> None:
    (*_, rows, depth), columns, element = dot["a"].true_shape, dot["b"].true_shape[-1], dot["a"].element
    mix.mma_flops += 2 * rows * columns * depth * relative_mma_time(element.bits) / warps
    if is_async_dot(dot):
        mix.operand_bytes += sum(size_in_bytes(each.type) for each in (dot["a"], dot["b"]) if is_buffer(each)) / warps
