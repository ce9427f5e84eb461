"""Timing and plotting helpers, with the names and parameters of `triton.testing`."""

from __future__ import annotations

import subprocess
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tilekit._errors import TilekitError
from tilekit._frontend.dtypes import parse_dtype
from tilekit._gpus import gpu_of_target
from tilekit._runtime.arrays import dtype_name
from tilekit._runtime.devices import find_device
from tilekit._runtime.gpu.timing import flops_per_cycle, peak_gbps
from tilekit._runtime.host_devices import Simulator
from tilekit._runtime.observers import unobserved
from tilekit._runtime.platforms import PLATFORMS, present_platform
from tilekit._tuning.checking import on_host
from tilekit._tuning.timing import repeat

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "Benchmark",
    "Mark",
    "assert_close",
    "do_bench",
    "do_bench_cudagraph",
    "get_dram_gbps",
    "get_max_simd_tflops",
    "get_max_tensorcore_tflops",
    "nvsmi",
    "perf_report",
]

_SUMMARIES: dict[str, Callable[..., Any]] = {"min": np.min, "max": np.max, "mean": np.mean, "median": np.median}
_GRAPH_REPLAYS = 10


# Helion imports it by this name.
def _summarize_statistics(milliseconds: Sequence[float], quantiles: Sequence[float] | None, mode: str) -> Any:
    if quantiles is not None:
        found = np.quantile(milliseconds, quantiles).tolist()
        return found[0] if len(found) == 1 else found
    if mode != "all" and mode not in _SUMMARIES:
        raise TilekitError(f"return_mode is {mode!r}, but must be all, {', '.join(_SUMMARIES)}.")
    return list(milliseconds) if mode == "all" else float(_SUMMARIES[mode](milliseconds))


def _clear_gradients(tensors: Sequence[Any] | None) -> None:
    for tensor in tensors or ():
        tensor.grad = None


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """The milliseconds that `fn` takes: on a GPU by its events with L2 flushed, elsewhere by the host's clock.

    `warmup` and `rep` are durations in milliseconds.
    """
    device = find_device()
    if isinstance(device, Simulator):
        warnings.warn("This is the simulator's own running time, not a GPU's. tk.profile counts traffic.", stacklevel=2)
    fn()
    with unobserved():
        stream = device.gpu.current_stream() if device.gpu else device.stream
        seconds = repeat(fn, device.gpu, stream, warmup, rep, lambda: _clear_gradients(grad_to_none))
    return _summarize_statistics([1e3 * each for each in seconds], quantiles, return_mode)


def do_bench_cudagraph(
    fn: Callable[[], Any],
    rep: float = 20,
    grad_to_none: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """As `do_bench`, but replayed from a CUDA graph, so without the host's share and with L2 warm. Needs PyTorch."""
    gpu = find_device().gpu
    if gpu is None:
        return do_bench(fn, 0, rep, grad_to_none, quantiles, return_mode)
    import torch

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side), unobserved():
        count = min(max(int(rep / max(do_bench(fn, 0, 1, grad_to_none), 1e-3)), 1), 1000)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(count):
                _clear_gradients(grad_to_none)
                fn()
        seconds = repeat(graph.replay, gpu, side.cuda_stream, 0, _GRAPH_REPLAYS * rep)
    return _summarize_statistics([1e3 * each / count for each in seconds], quantiles, return_mode)


def assert_close(x: Any, y: Any, atol: Any = None, rtol: Any = None, err_msg: str = "") -> None:
    """Compare arrays of any library. A tolerance may be a function of the dtype; the defaults are 1e-2 and 0."""
    atol, rtol = (tolerance(x.dtype) if callable(tolerance) else tolerance for tolerance in (atol, rtol))
    found, expected = (on_host(array).astype(np.float64) for array in (x, y))
    np.testing.assert_allclose(found, expected, rtol or 0.0, 1e-2 if atol is None else atol, err_msg=err_msg)


def get_dram_gbps(device: int | None = None) -> float:
    """The GPU's peak memory bandwidth."""
    return peak_gbps(PLATFORMS[present_platform() or "cuda"].numbered(device))


def _operand_bits(dtype: Any, widths: tuple[int, ...]) -> int:
    bits: int = getattr(parse_dtype(dtype_name(dtype)), "primitive_bitwidth", 0)
    if bits not in widths:
        raise TilekitError(f"No peak rate is known for {dtype}. Give a type of {' or '.join(map(str, widths))} bits.")
    return bits


def _tflops(dot_bits: int | None, clock_khz: float, device: int | None) -> float:
    chosen = find_device()
    gpu = chosen.gpu.numbered(device) if chosen.gpu and device is not None else chosen.gpu
    target = (gpu or chosen).target
    described = gpu or gpu_of_target(target.name)
    if described is None:
        raise TilekitError(f"There is no data sheet for {target.name}. Choose a GPU as the device.")
    return flops_per_cycle(target, dot_bits) * described.multiprocessors * clock_khz / 1e9


def get_max_tensorcore_tflops(dtype: Any, clock_rate: float, device: int | None = None) -> float:
    """The peak rate of dots on `dtype` at `clock_rate` kHz. Without a GPU, it is that of the target's usual GPU."""
    return _tflops(_operand_bits(dtype, (8, 16, 32)), clock_rate, device)


def get_max_simd_tflops(dtype: Any, clock_rate: float, device: int | None = None) -> float:
    """As `get_max_tensorcore_tflops`, for plain arithmetic. It counts 16-bit types as twice as fast as float32."""
    return _tflops(None, clock_rate, device) * 32 / _operand_bits(dtype, (16, 32))


def nvsmi(attrs: Sequence[str]) -> list[int]:
    """What `nvidia-smi` says of the first GPU, such as "clocks.max.sm". Raises FileNotFoundError without that tool."""
    query = ["nvidia-smi", "--id=0", f"--query-gpu={','.join(attrs)}", "--format=csv,noheader,nounits"]
    return [int(figure) for figure in subprocess.check_output(query, text=True).split(",")]


@dataclass
class Benchmark:
    """One plot: a line for each of `line_vals`, over `x_vals`."""

    x_names: Sequence[str]
    x_vals: Sequence[Any]
    line_arg: str
    line_vals: Sequence[Any]
    line_names: Sequence[str]
    plot_name: str
    args: dict[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Sequence[tuple[str, str]] | None = None


@dataclass
class Mark:
    """A function that gives one figure, or a figure with its low and high, for each point of some benchmarks."""

    fn: Callable[..., Any]
    benchmarks: Benchmark | Sequence[Benchmark]

    def run(
        self,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str | Path | None = "",
        return_df: bool = False,
        diff_col: bool = False,
        save_precision: int = 6,
        **keywords: Any,
    ) -> Any:
        folder = Path(save_path) if save_path else None
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        tables = []
        for benchmark in [self.benchmarks] if isinstance(self.benchmarks, Benchmark) else self.benchmarks:
            table, bands = self._measure(benchmark, keywords)
            if benchmark.plot_name and (show_plots or folder):
                _plot(benchmark, table, bands, show_plots, folder)
            if diff_col and len(benchmark.line_vals) == 2:
                table["Diff"] = table.iloc[:, -1] - table.iloc[:, -2]
            if print_data:
                print(f"{benchmark.plot_name}:\n{table.to_string()}")
            if folder:
                table.to_csv(folder / f"{benchmark.plot_name}.csv", float_format=f"%.{save_precision}f", index=False)
            tables.append(table)
        return (tables[0] if isinstance(self.benchmarks, Benchmark) else tables) if return_df else None

    def _measure(self, benchmark: Benchmark, keywords: dict[str, Any]) -> tuple[pd.DataFrame, Any]:
        """The table, and the low and high of each point of each line."""
        import pandas as pd

        names, rows, bands = benchmark.x_names, [], []
        for x in benchmark.x_vals:
            sizes = dict(zip(names, x if isinstance(x, list | tuple) else [x] * len(names), strict=True))
            given = {**sizes, **benchmark.args, **keywords}
            results = [self.fn(**given, **{benchmark.line_arg: line}) for line in benchmark.line_vals]
            triples = [result if isinstance(result, list | tuple) else [result] * 3 for result in results]
            rows.append([*sizes.values(), *(triple[0] for triple in triples)])
            bands.append([triple[1:] for triple in triples])
        labels = [f"{name} ({benchmark.ylabel})" if benchmark.ylabel else name for name in benchmark.line_names]
        return pd.DataFrame(rows, columns=[*names, *labels]), np.array(bands, float)


def _plot(benchmark: Benchmark, table: pd.DataFrame, bands: Any, show: bool, folder: Path | None) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots()
    x = table.iloc[:, 0]
    for at, name in enumerate(benchmark.line_names):
        colour, dashes = benchmark.styles[at] if benchmark.styles else (None, None)
        (line,) = axes.plot(x, table.iloc[:, len(benchmark.x_names) + at], label=name, color=colour, linestyle=dashes)
        axes.fill_between(x, bands[:, at, 0], bands[:, at, 1], color=line.get_color(), alpha=0.15)
    axes.set(xlabel=benchmark.xlabel or benchmark.x_names[0], ylabel=benchmark.ylabel)
    if benchmark.x_log:
        axes.set_xscale("log")
    if benchmark.y_log:
        axes.set_yscale("log")
    axes.legend()
    if folder:
        figure.savefig(folder / f"{benchmark.plot_name}.png")
    if show:
        pyplot.show()
    pyplot.close(figure)


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[[Callable[..., Any]], Mark]:
    """Decorate a function that measures one point. The result's `run` measures, prints and plots them all."""
    return lambda fn: Mark(fn, benchmarks)
