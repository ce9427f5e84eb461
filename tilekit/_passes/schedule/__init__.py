"""The loop scheduler: software pipelining, warp specialization, persistence and overlap, from one plan."""

from __future__ import annotations

from tilekit._context import Context
from tilekit._ir import Function
from tilekit._passes.schedule.accumulators import place_accumulators
from tilekit._passes.schedule.batch_loads import batch_loads
from tilekit._passes.schedule.expand import expand
from tilekit._passes.schedule.pair_iterations import pair_iterations
from tilekit._passes.schedule.plan import plan_kernel
from tilekit._passes.schedule.report import report
from tilekit._passes.schedule.sink_dots import sink_dots


def schedule_loops(function: Function, context: Context) -> None:
    if function.attrs.get("tk.scheduled"):
        return
    sink_dots(function, context)
    pair_iterations(function, context)
    batch_loads(function, context)
    schedule = plan_kernel(function, context)
    report(schedule, context)
    expand(function, schedule, context)
    place_accumulators(function, context.options.num_warps if schedule.requested_dots else 0)
    function.attrs["tk.scheduled"] = True
