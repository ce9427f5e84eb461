"""Kernels go to other processes: in pickles, and through a fork."""

import copy
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading

import cloudpickle
import numpy as np
import pytest
from runtime.kernels import put

import tilekit as tk
import tilekit.language as tl
from tilekit import gluon
from tilekit.gluon import language as gl
from tilekit.language import constexpr as only_in_an_annotation


@tk.autotune([tk.Config({"N": n}, pre_hook=lambda named: None) for n in (1, 2)], [])
@tk.heuristics({"STEP": lambda named: 6 // named["N"]})
@tk.jit
def tuned(out, N: tl.constexpr, STEP: tl.constexpr):
    tl.store(out, N * STEP)


def nested_kernels():
    factor = tk.constexpr_function(lambda: 2)

    @tk.jit
    def countdown(n):
        return 0 if n == 0 else 1 + countdown(n - 1)

    @tk.jit
    def plain(out):
        three: only_in_an_annotation = 3
        tl.store(out, factor() * countdown(three))

    @gluon.jit
    def explicit(out):
        gl.store(out, 6)

    return [plain, explicit, tk.autotune(tuned.configs, [])(tuned.fn)]


def result_of(kernel):
    out = np.zeros(1, np.int32)
    with tk.use_device("cpu"):
        kernel[(1,)](out)
    return int(out[0])


@pytest.mark.parametrize("module", [pickle, cloudpickle])
def test_a_modules_kernels_are_pickled_by_name(module):
    for kernel in (put, tuned, tuned.fn, tuned.fn.fn):
        assert pickle.loads(module.dumps(kernel)) is kernel


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: pickle.loads(cloudpickle.dumps(x))],
)
def test_other_kernels_are_copied_whole_before_and_after_a_launch(duplicate):
    for kernel in nested_kernels():
        before = duplicate(kernel)
        assert type(before) is type(kernel)
        assert before is not kernel
        assert [result_of(before), result_of(kernel), result_of(duplicate(kernel))] == [6, 6, 6]


def test_kernels_run_in_a_process_that_never_defined_them():
    script = (
        f"import sys; sys.path[:] = {sys.path}\n"
        "import pickle, numpy as np\n"
        "for kernel in pickle.load(sys.stdin.buffer):\n"
        "    kernel[(1,)](out := np.zeros(1, np.int32)); print(out[0])\n"
    )
    environment = {**os.environ, "TILEKIT_DEVICE": "cpu"}
    pickled = pickle.dumps(nested_kernels()[:2])
    done = subprocess.run([sys.executable, "-c", script], input=pickled, capture_output=True, env=environment)
    assert done.stdout.split() == [b"6", b"6"], done.stderr.decode()


def test_a_compiled_kernel_and_a_fault_survive_pickling():
    out = np.zeros(1, np.int32)
    with tk.use_device("sim:sm_90"):
        compiled = put[(1,)](out, 2)
        restored = pickle.loads(pickle.dumps(compiled))
        assert restored.asm["ttgir"] == compiled.asm["ttgir"]
        restored[(1,)](out, 3)
        assert out[0] == 3
        with pytest.raises(tk.KernelFault) as raised:
            put[(1,)](out[:0], 2)
    fault = pickle.loads(pickle.dumps(raised.value))
    assert (type(fault), str(fault), fault.location) == (tk.KernelFault, str(raised.value), raised.value.location)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_while_a_thread_tunes_can_tune_and_assemble():
    parent, compiling, forked = os.getpid(), threading.Event(), threading.Event()

    @tk.constexpr_function
    def six():
        if os.getpid() == parent:
            compiling.set()
            forked.wait()
        return 6

    @tk.autotune([tk.Config({}, num_warps=warps) for warps in (1, 2)], [])
    @tk.jit
    def kernel(out):
        tl.store(out, six())

    def in_child():
        assert result_of(kernel) == 6
        assert kernel.compile(np.zeros(1, np.int32), target="sm_90").registers

    thread = threading.Thread(target=result_of, args=(kernel,))
    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    thread.start()
    compiling.wait()
    child.start()
    forked.set()
    thread.join()
    child.join(300)  # only so that a hang ends
    assert child.exitcode == 0


@pytest.mark.parametrize("place", ["~nobody-of-this-name/cache", "file", "file/below", "x" * 5000])
def test_a_cache_with_no_place_is_a_miss(place, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    monkeypatch.setenv("TILEKIT_CACHE_DIR", place)
    assert result_of(tk.autotune(tuned.configs, [], cache_results=True)(tuned.fn)) == 6
    assert tk.jit(put.fn).compile(np.zeros(1), 2, target="sm_90").registers
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_every_process_compiles_a_kernel_to_the_same_ir():
    """Otherwise the disk cache would miss. Python orders a set of names anew in each process."""

    @tk.jit
    def two_loops(out, n):
        for i in range(n):
            a = b = c = d = e = i
        a, b, c, d, e = 1, 2, 3, 4, 5
        for _ in range(n):
            a, b, c, d, e = b + 1, c + 1, d + 1, e + 1, a + 1
        tl.store(out, a)

    program = (
        "import pickle, sys, numpy as np; kernel = pickle.load(sys.stdin.buffer);"
        "print(kernel.compile(np.zeros(1, np.int32), 5, target='sm_90').asm['ttgir'])"
    )
    texts = {
        subprocess.check_output(
            [sys.executable, "-c", program],
            input=cloudpickle.dumps(two_loops),
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        for seed in "123"
    }
    assert len(texts) == 1
