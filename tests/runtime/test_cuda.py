"""Arrays that are on the GPU already. With no GPU, the last test runs these against a mock of the driver."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from devices.test_small_factors import product
from runtime.kernels import blocks, copy_block, put, scale
from runtime.mocked import installed_mock

import tilekit as tk
import tilekit.language as tl
from tilekit._runtime.jit import cache_of
from tilekit._runtime.platforms import present_platform
from tilekit.tools.tensor_descriptor import TensorDescriptor

mock = installed_mock()
on_a_gpu = pytest.mark.skipif(bool(mock), reason="needs PyTorch's own CUDA")
with_torch = pytest.mark.needs("torch")
with_and_without_torch = pytest.mark.parametrize("selection", ["not needs", pytest.param("needs", marks=with_torch)])
SHIFT = tl.constexpr(1)


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture
def gpu(torch):
    return lambda data: (mock.pretend if mock else torch.Tensor.cuda)(torch.as_tensor(data))


def warmed(kernel, launch):
    """Repeat a launch until it takes the generated path, and check that it does."""
    launch(), launch()
    kernel.pre_run_hooks = None  # which only the ordinary path reads
    try:
        return launch()
    finally:
        kernel.pre_run_hooks = []


@pytest.mark.gpu("cuda")
@with_torch
def test_a_launch_that_is_kept_from_before_the_first_call_takes_the_generated_path(torch, gpu):
    kernel, x, out = tk.jit(scale.fn), gpu(torch.arange(64.0)), gpu(torch.zeros(64))
    launch = kernel[blocks]
    warmed(kernel, lambda: launch(x, out, 64, 2.0))
    warmed(kernel, lambda: launch(x, out, n=64, factor=3.0))
    assert out.tolist() == [3.0 * i for i in range(64)]


@pytest.mark.gpu("cuda")
@with_torch
def test_the_generated_launcher_specializes_as_the_ordinary_path_does(torch, gpu):
    kernel, x = tk.jit(scale.fn), gpu(torch.arange(200.0))
    cases = [
        (0, 64, 2.0),
        (1, 64, 2.0),
        (0, 65, 2.0),
        (0, 1, 2.0),
        (0, 64, 3),
        (0, 64, 1),
        (0, 64, 2**40),
        (0, 64, -(2**40)),
        (0, 64, 2**63),
        (0, 64, True),
    ]
    for start, n, factor in cases * 2:
        out = gpu(torch.zeros(200))
        compiled = warmed(kernel, lambda: kernel[blocks](x[start:], out, n, factor=factor, num_warps=1))  # noqa: B023
        assert compiled is kernel.compile(x[start:], out, n, factor, num_warps=1)
        assert out.tolist() == [factor * (start + i) for i in range(n)] + [0] * (200 - n)


@pytest.mark.gpu("cuda")
@with_torch
def test_the_generated_launcher_tells_small_factors_apart(torch, gpu):
    kernel, seen = tk.jit(product.fn), set()
    for n in 24, 20, 18, 21, 32:
        a, b, out = (gpu(torch.ones(shape, dtype=torch.float16)) for shape in ((4, 32), (32, n), (4, n)))
        seen.add(warmed(kernel, lambda: kernel[1, 1](a, b, out, 4, (n, 32))))  # noqa: B023
        assert out.tolist() == [[32] * n] * 4
    assert len(seen) == 5


@pytest.mark.gpu("cuda")
@with_torch
def test_the_generated_launcher_sees_globals_devices_and_bad_arguments(torch, gpu, monkeypatch):
    @tk.jit
    def kernel(pair, value: tl.int8):
        tl.store(pair[0], value + pair[1] + SHIFT)

    out = gpu([0])
    for value in 1, 3, 1:  # it is compiled in if it is 1, and passed all the same
        warmed(kernel, lambda: kernel[(1,)]((out, 10), value))  # noqa: B023
        assert out.item() == 11 + value
    warmed(kernel, lambda: kernel[(1,)]((out, 10), 100))
    monkeypatch.setitem(globals(), "SHIFT", tl.constexpr(2))
    kernel[(1,)]((out, 10), 100)
    assert out.item() == 112
    with tk.use_device("cpu"):
        assert kernel[(1,)]((out, 20), 100).device == "cpu"
    assert out.item() == 122
    for grid, value, message in [((1,), 300, "does not fit"), ((-1,), 1, "negative"), (1, 1, "must be a tuple")]:
        with pytest.raises(tk.CompilationError, match=message):
            kernel[grid]((out, 10), value)


@pytest.mark.gpu("cuda")
@with_torch
def test_the_generated_launcher_sees_one_array_passed_twice(torch, gpu):
    kernel, x, out = tk.jit(scale.fn), gpu(torch.ones(64)), gpu(torch.ones(64))
    for target in (out, x, out):
        assert warmed(kernel, lambda: kernel[(1,)](x, target, 64)).metadata.overlapping == (target is x)  # noqa: B023


@pytest.mark.gpu("cuda")
@with_torch
def test_the_generated_launcher_sees_views_that_overlap(torch, gpu):
    kernel, rows, apart = tk.jit(scale.fn), gpu(torch.ones(4, 64)), gpu(torch.ones(64))
    flat = rows.view(-1)
    disjoint = [
        (apart, rows[1]),
        (rows[0], rows[1]),
        (rows[2], rows[3]),
        (rows[:, :16], rows[:, 16:32]),
        (flat[:16], flat[16:]),
    ]
    overlapping = [
        (flat[:32], flat[16:]),  # the same addresses as the last
        (rows[1:], rows[:-1]),
        (rows[:, :32], rows[:, 16:48]),
        (rows[1].detach(), flat[48:].view(torch.int32).view(torch.float32)),
    ]
    for x, out in disjoint:
        assert not warmed(kernel, lambda: kernel[(1,)](x, out, 16)).metadata.overlapping  # noqa: B023
    for x, out in overlapping:
        assert kernel[(1,)](x, out, 16).metadata.overlapping


@pytest.mark.gpu("cuda")
@pytest.mark.skipif(not mock, reason="its stand-in for CuPy needs the mock's memory")
def test_the_generated_launcher_sees_cupy_views_that_overlap(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", mock.cupy)
    kernel, x, apart = tk.jit(scale.fn), mock.cupy.ones(128), mock.cupy.ones(64)
    for source, out in [(x[:64], apart), (x[:64], x[64:]), (x[:0], x[:0])]:
        kernel[(1,)](source, out, 0), kernel[(1,)](source, out, 0)
    assert not warmed(kernel, lambda: kernel[(1,)](x[:64], x[64:], 64)).metadata.overlapping
    for source, out in [(x[:80], x[64:]), (x, x)]:
        assert kernel[(1,)](source, out, 64).metadata.overlapping


@pytest.mark.gpu("cuda")
@with_torch
def test_empty_arrays_do_not_teach_the_launcher_that_equal_addresses_are_disjoint(torch, gpu):
    kernel, x = tk.jit(scale.fn), gpu(torch.ones(64))
    warmed(kernel, lambda: kernel[(1,)](x[:0], x[:0], 0))
    assert kernel[(1,)](x, x, 64).metadata.overlapping


@pytest.mark.gpu("cuda")
@with_torch
def test_a_launch_need_not_wait_for_assertions(torch, gpu, monkeypatch):
    @tk.jit(debug=True)
    def kernel(x):
        tl.device_assert(tl.load(x) > 0)

    waits = []
    monkeypatch.setattr("tilekit._runtime.gpu.launcher_cache.relayed_output", lambda: waits.append(1) or nullcontext())
    kernel[(1,)](gpu([1]), await_asserts=False)
    assert not waits
    kernel[(1,)](gpu([1]))
    assert waits


@pytest.mark.gpu("cuda")
@with_torch
def test_tensor_maps_follow_the_descriptors(torch, gpu):
    source = gpu(torch.arange(512.0).view(16, 32))
    for first_row, columns in [(0, 16), (8, 16), (8, 13), (0, 16)]:
        target = gpu(torch.zeros(8, 16))
        windows = [TensorDescriptor.from_tensor(part, [8, 16]) for part in (source[first_row:], target[:, :columns])]
        warmed(copy_block, lambda: copy_block[(1,)](*windows))  # noqa: B023
        assert target[:, :columns].tolist() == source[first_row:][:8, :columns].tolist()
        assert not target[:, columns:].any()
    windows[0].strides = [33, 1]
    with pytest.raises(tk.CompilationError, match="132 bytes"):
        copy_block[(1,)](*windows)


@pytest.mark.gpu("cuda")
@with_torch
def test_arrays_on_different_devices_are_named(torch, gpu):
    with pytest.raises(tk.CompilationError, match="out is on the host, but x is on GPU 0"):
        scale[(1,)](gpu([1.0]), torch.zeros(1), 1)


@pytest.mark.gpu("cuda")
@with_torch
def test_the_cuda_array_interface(gpu):
    tensor = gpu([0.0, 0.0])

    class Foreign:
        __cuda_array_interface__ = {"shape": (1,), "typestr": "<f4", "data": (tensor[1:].data_ptr(), False)}

    put[(1,)](Foreign(), 4.0)
    assert tensor.tolist() == [0, 4]


@pytest.mark.gpu("cuda")
@with_torch
def test_threads_share_a_launcher(torch, gpu):
    outs = gpu(torch.zeros(4, 50, 4))
    warmed(put, lambda: put[(1,)](outs, 0.0))

    def work(row):
        for column in range(50):
            put[(1,)](outs[row, column], 100.0 * row + column)

    threads = [threading.Thread(target=work, args=(row,)) for row in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert outs[..., 0].tolist() == [[100 * row + column for column in range(50)] for row in range(4)]


@pytest.mark.gpu("cuda")
@with_torch
def test_profile_and_autotune_leave_gpu_arrays_alone(torch, gpu):
    x = gpu(torch.ones(100))
    table = tk.profile(scale[blocks], x, x, 100, sweep={"BLOCK": [64, 128]}, reference=np.full(100, 2), rep_ms=1)
    assert table.error.isna().all() and (table.registers > 0).all() and table.peak_share.between(0, 1).all()
    configs = [tk.Config({"BLOCK": size}) for size in (64, 128)]
    tk.autotune(configs, [], rep=1)(scale)[blocks](x, x, 100)
    assert x.tolist() == [2] * 100


@on_a_gpu
@pytest.mark.gpu("cuda")
@with_torch
def test_streams_graphs_and_dlpack(torch, gpu):
    x = gpu(torch.ones(64))
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(50_000_000)
        x.fill_(3)
        scale[(1,)](x, x, 64)
    torch.cuda.synchronize()
    graph, kernel = torch.cuda.CUDAGraph(), tk.jit(scale.fn)
    with torch.cuda.graph(graph):
        for _ in range(3):  # compiling and loading too
            kernel[(1,)](x, x, 64)
    graph.replay(), graph.replay()

    class Foreign:
        __dlpack__, __dlpack_device__ = x.__dlpack__, x.__dlpack_device__

    scale[(1,)](Foreign(), x, 64)
    assert x.tolist() == [3 * 2**8] * 64
    assert 0 < tk.testing.do_bench_cudagraph(lambda: put[(1,)](x, 1.0), rep=1) < 1


@pytest.mark.gpu("cuda")
@with_torch
def test_the_generated_launcher_returns_a_fallback_that_quotes_its_values(torch, gpu):
    @tk.jit
    def remainders(out, start, n):
        i = tl.arange(0, 64)
        tl.store(out + i, (start + i) % n)

    out, starts = gpu(torch.zeros(64, dtype=torch.int32)), iter((16, 32, -48))
    ran = warmed(remainders, lambda: remainders[(1,)](out, next(starts), 32))
    assert ran is cache_of(remainders).latest
    assert "from -48 to 15" in ran.remarks().message[0]


def python(*arguments):
    paths = [str(Path(__file__).parents[1]), *filter(None, sys.path)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "TILEKIT_DEVICE": ""}
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)


@pytest.mark.gpu("cuda")
@with_torch
def test_a_fault_says_that_the_context_is_lost(torch):
    script = "from runtime.kernels import gather; import numpy as np; x = np.zeros(4); gather[(1,)](x, x, 2**42, 4)"
    failed = python("-c", "from runtime.mock_driver import install; install();" * bool(mock) + script)
    assert "KernelFault" in failed.stderr and "context is lost" in failed.stderr


def test_importing_the_mock_does_not_make_the_tests_use_it():
    """They would hand a real GPU the mock's addresses."""
    script = "import runtime.mock_driver, runtime.test_cuda as tests; print(tests.mock)"
    assert python("-c", script).stdout.strip() == "None"


@with_and_without_torch
def test_against_a_mock_of_the_driver(selection):
    if present_platform() or not shutil.which("cc"):
        pytest.skip("only with a C compiler and no GPU")
    names = ("cuda", "jit", "profile", "autotune", "launch_remarks", "untried")
    files = [str(Path(__file__).with_name(f"test_{name}.py")) for name in names]
    files.append(str(Path(__file__).parents[1] / "export/test_on_gpu.py"))
    chosen = ["--devices=cuda", "-k", "cuda and not mock", "-m", selection]
    done = python("-m", "pytest", "-p", "runtime.mock_driver", *chosen, "-qx", *files)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout[-3000:] + done.stderr[-3000:]
