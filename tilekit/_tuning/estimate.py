"""`tk.estimate` and `tk.explain`: what the performance model says of a sweep, and of one launch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tilekit._estimate.assessment import assess
from tilekit._gpus import DataSheet
from tilekit._runtime.compiled import public_kernel
from tilekit._runtime.device import as_number
from tilekit._runtime.devices import default_target, find_device
from tilekit._runtime.estimates import find_gpu, gpu_for
from tilekit._runtime.explanation import Explanation
from tilekit._runtime.jit import Launch, cache_of, innermost, without_traceback
from tilekit._runtime.launch_remarks import all_remarks
from tilekit._runtime.observers import announce
from tilekit._tuning.autotune import Autotuner, Config
from tilekit._tuning.forecast import Forecast
from tilekit._tuning.profile import as_table, check_names, collect, kernel_and_grid
from tilekit._tuning.sweep import Point, Row, Sweep, points_of
from tilekit._tuning.trial import compiled_ahead, error_text

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("estimated_us", "bound", "registers", "spills", "occupancy", "waves", "error")


@without_traceback
def estimate(
    launch: Launch,
    /,
    *args: Any,
    gpu: str | None = None,
    sweep: Mapping[str, Any] | Sequence[Any] | None = None,
    inputs: Callable[..., Any] | None = None,
    progress: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Estimate the time of `kernel[grid]` on a GPU: a row for each configuration, failed ones too.

    It runs no kernel and needs no GPU. A `MockTensor` or a meta tensor may stand for any array, except one that holds
    the kernel's indices or loop bounds. An autotuned kernel gets a row for each of its configurations.

    Args:
        gpu: such as "H100", "RTX 4090" or "MI300X". By default, the GPU that kernels are compiled for.
        sweep: a dict of lists, for every combination, or a list of dicts. It may name constexprs, options, other
            arguments, and the parameters of `inputs`.
        inputs: makes the kernel's arguments, as a tuple or a dict, from the swept names that it takes.
    """
    kernel, grid = kernel_and_grid(launch, "tk.estimate")
    sheet = _data_sheet(gpu)
    points = points_of(sweep)
    check_names(kernel, args, options, inputs, points)
    tuner = _tuner_in(kernel)
    trials = [(point, config) for point in points for config in (tuner.configs if tuner else [None])]
    rows = _rows(Sweep(kernel, grid, args, options, inputs), trials, sheet)
    done, interrupted = collect(enumerate(rows), len(trials), progress)
    swept = list(dict.fromkeys(name for trial in trials for name in _labels(*trial)))
    table = as_table([row for _, row in done], swept, _COLUMNS).drop(columns="name", errors="ignore")
    table.attrs |= {"kernel": innermost(kernel).name, "interrupted": interrupted}
    return table


@without_traceback
def explain(launch: Launch, /, *args: Any, gpu: str | None = None, **options: Any) -> Explanation:
    """Estimate one launch on a GPU, and say where its time goes and what to change. It takes what `estimate` does.

    Of an autotuned kernel's configurations, it explains the one with the least estimated time.
    """
    kernel, grid = kernel_and_grid(launch, "tk.explain")
    sheet, tuner, notes = _data_sheet(gpu), _tuner_in(kernel), []
    if tuner:
        times = estimate(launch, *args, gpu=gpu, progress=False, **options)["estimated_us"]
        best = tuner.configs[int(times.fillna(math.inf).argmin())]
        kernel, notes = _held_to(kernel, best), [f"This is the configuration with the least estimate: {best}."]
    forecast = Forecast(kernel, grid, args, options, sheet)
    work, latest = forecast.work(), forecast.variant.latest
    # As after `compile`, this is now the kernel's latest call, which is the one that the inspector shows.
    latest.call = forecast.grid, [as_number(value) for value in forecast.values]
    latest.device, latest.counters, latest.gpu = None, None, sheet
    latest.remember_arrays(forecast.values)
    compiled = cache_of(innermost(kernel)).latest = public_kernel(forecast.variant)
    announce(compiled)
    assessment = assess(work, all_remarks(forecast.variant))
    return Explanation(compiled.name, replace(assessment, notes=[*notes, *assessment.notes]))


def _data_sheet(name: str | None) -> DataSheet:
    if name is not None:
        return find_gpu(name)
    target = default_target()
    return gpu_for(target, find_device().gpu) or find_gpu(target.name)


def _tuner_in(kernel: Any) -> Autotuner | None:
    while kernel is not innermost(kernel) and not isinstance(kernel, Autotuner):
        kernel = kernel.fn
    return kernel if isinstance(kernel, Autotuner) else None


def _held_to(kernel: Any, config: Config | None) -> Any:
    """A copy of the kernel whose tuner has only this configuration."""
    if config is None:
        return kernel
    held = object.__new__(type(kernel))
    vars(held).update(vars(kernel))
    if isinstance(kernel, Autotuner):
        held.configs = [config]
    else:
        held.fn = _held_to(kernel.fn, config)
    return held


def _labels(point: Point, config: Config | None) -> Point:
    return point | (config.all_kwargs() if config else {})


def _rows(plan: Sweep, trials: Sequence[tuple[Point, Config | None]], gpu: DataSheet) -> Iterator[Row]:
    def start(trial: tuple[Point, Config | None]) -> Forecast:
        point, config = trial
        call = plan.call_for(point, *plan.arguments_for(plan.problem_of(point)))
        return Forecast(_held_to(plan.kernel, config), *call, gpu)

    for trial, forecast in compiled_ahead(trials, start):
        try:
            if isinstance(forecast, Exception):
                raise forecast
            row = forecast.row()
        except Exception as error:
            row = {"gpu": gpu.name, "error": error_text(error)}
        yield _labels(*trial) | row
