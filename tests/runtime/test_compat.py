import subprocess
import sys

import matplotlib
import numpy as np
import pytest

import tilekit as tk

KERNEL = """
import numpy as np
import triton
import triton.language as tl
from triton.language import maximum
from triton.runtime.jit import JITFunction

FLOOR = tl.constexpr(3.0)

@triton.jit
def clamp(x):
    return maximum(x, FLOOR)

@triton.heuristics({"N": lambda named: triton.next_power_of_2(len(named["x"]))})
@triton.jit
def kernel(x, N: tl.constexpr, TYPE: tl.constexpr):
    tl.store(x, tl.sum(clamp(tl.load(x + tl.arange(0, N))).to(TYPE), 0) + triton.cdiv(N, 3))

x = np.arange(4, dtype=np.float32) * 2.5
"""


def run(tmp_path, text):
    (tmp_path / "script.py").write_text(text)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_install_makes_triton_tilekit(tmp_path):
    checks = """
kernel[(1,)](x, TYPE=tl.int32)
print(x[0], triton.__version__, tk.__version__ != triton.__version__, JITFunction is tk.JITFunction, tl is tk.language)
try:
    import triton.nothing
except ImportError as error:
    print(error.name, "torch" in sys.modules, "pandas" in sys.modules)
"""
    printed = run(tmp_path, "import sys, tilekit as tk\ntk.compat.install()\n" + KERNEL + checks)
    assert printed == ["20.0", "3.9.0", "True", "True", "True", "triton.nothing", "False", "False"]


def test_modules_loaded_by_hand_or_reloaded(tmp_path):
    script = """
import importlib.util, tilekit as tk
tk.compat.install()
for _ in range(2):
    spec = importlib.util.find_spec("triton.language.extra.libdevice")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    print(module.rsqrt.__name__)
import triton
print(importlib.reload(triton).jit is tk.jit)
"""
    assert run(tmp_path, script) == ["rsqrt", "rsqrt", "True"]


def test_peak_rates_are_those_of_the_a100s_data_sheet():
    with tk.use_device("sim:sm_80"):
        dots = [tk.testing.get_max_tensorcore_tflops(dtype, 1410e3) for dtype in (np.int8, "bfloat16", np.float32)]
        assert dots == pytest.approx([624, 312, 156], 0.01)
        assert tk.testing.get_max_simd_tflops(tk.language.float32, 1410e3) == pytest.approx(19.5, 0.01)
        with pytest.raises(tk.TilekitError, match="16 or 32 bits"):
            tk.testing.get_max_simd_tflops(np.float64, 1410e3)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell")
def test_nvsmi_reads_the_tools_figures(tmp_path, monkeypatch):
    tool = tmp_path / "nvidia-smi"
    tool.write_text('#!/bin/sh\n[ "$2" = --query-gpu=clocks.max.sm,clocks.max.memory ] && echo "1980, 2619"\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert tk.testing.nvsmi(["clocks.max.sm", "clocks.max.memory"]) == [1980, 2619]


def test_tritons_settings_and_its_profiler(tmp_path):
    script = """
import os, tilekit as tk
from tilekit._runtime.devices import chosen_name
tk.compat.install()
import triton, triton.profiler as proton
triton.knobs.runtime.jit_post_compile_hook = lambda fn, compile, **_: print(fn.name, compile["signature"]["x"])
os.environ["TRITON_INTERPRET"] = "1"
"""
    launch = """
import triton.profiler.language as pl

@triton.jit
def marked(x):
    pl.enter_scope("store")
    tl.store(x, tl.load(x) + 1)
    pl.exit_scope("store")

proton.start("profile")
with proton.scope("region", {"bytes": 16}):
    kernel[(1,)](x, TYPE=tl.int32)
    marked[(1,)](x)
proton.finalize()
print(x[0], chosen_name(), triton.compiler.errors.CompileTimeAssertionFailure.__name__)
"""
    printed = run(tmp_path, script + KERNEL + launch)
    assert printed == ["kernel", "*fp32", "marked", "*fp32", "21.0", "cpu", "CompileTimeAssertionFailure"]


def test_a_spawned_process_gets_tilekit_too(tmp_path):
    script = """
import multiprocessing
if __name__ == "__main__":
    import tilekit
    tilekit.compat.install()
import triton.language as tl
if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process().start()
else:
    print(tl.__name__)
"""
    assert run(tmp_path, script) == ["tilekit.language"]


def test_each_vendors_path_gives_the_same_library(tmp_path):
    script = """
import tilekit as tk
tk.compat.install()
from triton.language.extra.cuda.libdevice import tanh as nvidia
from triton.language.extra.hip.libdevice import tanh as amd
print(nvidia is amd is tk.language.extra.libdevice.tanh)
"""
    assert run(tmp_path, script) == ["True"]


@pytest.mark.needs("triton")
def test_a_kernel_of_the_real_triton_is_taken_over(tmp_path):
    launch = "import tilekit as tk\ntk.jit(kernel)[(1,)](x, TYPE=tl.int32)\nprint(x[0])"
    assert run(tmp_path, KERNEL + launch) == ["20.0"]


HELPERS = """
import numpy as np
import triton
import triton.language as tl
import tilekit as tk

WIDER = tl.constexpr({tl.float16: tl.float64})

@triton.constexpr_function
def size_of(type_):
    return 2 if tl.float16 == type_ else 4

@tl.constexpr
def accumulators(tile_type):
    return tl.float32 if tile_type.scalar in (tl.float16, tl.bfloat16) else tile_type.scalar, tl.int8

@triton.jit
def has_type(tile, TYPE: tl.constexpr = tl.float16):
    return tile.dtype == TYPE

@tl.core.extern
def extension(x, _semantic=None):
    return _semantic.minus(x)

@triton.jit
def kernel(x, out, TYPES: tl.constexpr, IS_HALF: tl.constexpr, NAN: tl.constexpr, EXTENDS: tl.constexpr = False):
    tile = tl.load(x + tl.arange(0, 2))
    tl.store(out, size_of(x.dtype.element_ty))
    tl.store(out + 1, tl.sum(tile.to(accumulators(tile.type)[0])))
    tl.store(out + 2, TYPES[1] == tile.dtype)
    tl.store(out + 3, WIDER[tile.dtype].primitive_bitwidth)
    tl.store(out + 4, has_type(tile))
    tl.store(out + 5, IS_HALF(tile.dtype))
    tl.store(out + 6, NAN == tl.PropagateNan.ALL)
    if EXTENDS:
        extension(tile)

out = np.zeros(7, np.int32)
arguments = np.float16([2048, 1]), out, [tl.int8, tl.float16], lambda type_: type_ == tl.float16, tl.PropagateNan.ALL
"""


@pytest.mark.needs("triton")
@pytest.mark.parametrize("later", ["", "tk.compat.install()"])
def test_real_tritons_types_keep_their_meaning_in_helpers_and_containers(tmp_path, later):
    launch = f"{later}\ntk.jit(kernel)[(1,)](*arguments)\nprint(*out)"
    assert run(tmp_path, HELPERS + launch) == ["2", "2049", "1", "64", "1", "1", "1"]


@pytest.mark.needs("triton")
def test_an_extension_of_the_real_triton_is_refused_with_a_remedy(tmp_path):
    launch = """
try:
    tk.jit(kernel)[(1,)](*arguments, EXTENDS=True)
except tk.CompilationError as error:
    print(error)
"""
    assert {"extension(tile)", "tk.compat.install()"} <= set(run(tmp_path, HELPERS + launch))


def test_the_driver_answers_with_no_gpu():
    with tk.use_device("sim:sm_80"):
        active = tk.runtime.driver.active
        assert active.get_current_target() == ("cpu", 80, 32)
        assert active.utils.get_device_properties(0)["max_shared_mem"] == 163 * 1024
        with pytest.warns(UserWarning, match="simulator's own running time"):
            tk.testing.do_bench(lambda: None, 0, 1)


@pytest.mark.needs("torch")
def test_a_library_times_with_the_drivers_events_on_the_host():
    with tk.use_device("cpu"):
        active = tk.runtime.driver.active
        start, end = (active.get_device_interface().Event(enable_timing=True) for _ in range(2))
        start.record()
        active.clear_cache(active.get_empty_cache_for_benchmark())
        end.record()
        active.get_device_interface().synchronize()
    assert start.elapsed_time(end) > 0


def test_do_bench_and_perf_report(tmp_path):
    matplotlib.use("agg")
    median, low, high = tk.testing.do_bench(lambda: None, 1, 2, quantiles=[0.5, 0.2, 0.8])
    assert 0 < low <= median <= high

    @tk.testing.perf_report(tk.testing.Benchmark(["m", "n"], [2, (3, 4)], "k", [1, 10], ["a", "b"], "plot", {"c": 1}))
    def benchmark(m, n, k, c):
        return m * n * k + c if k == 1 else (k, 0, 20)

    table = benchmark.run(save_path=tmp_path, return_df=True)
    assert table.to_dict("list") == {"m": [2, 3], "n": [2, 4], "a": [5, 13], "b": [10, 10]}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["plot.csv", "plot.png"]


def test_assert_close():
    tk.testing.assert_close(np.float16([1]), [1.005])
    with pytest.raises(AssertionError):
        tk.testing.assert_close(np.float16([1]), [1.05])
