import dataclasses
import json
import pickle
import random
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from devices.test_library_idioms import strided_copy
from loading import load_kernels
from runtime.kernels import blocks, copy_block, put, scale

import tilekit as tk
import tilekit.language as tl
from tilekit._exported.kernel import file_of
from tilekit._program import TensorMapParameter, ThreadProgram
from tilekit._runtime.compiled import variant_of
from tilekit._runtime.exporting import STORED_CAUSES
from tilekit._runtime.variants import Cause
from tilekit.tools.tensor_descriptor import TensorDescriptor


@pytest.fixture(params=["cpu", "sim:sm_90", pytest.param("cuda:sm_90", marks=pytest.mark.gpu("cuda:sm_90"))])
def hopper(request):
    with tk.use_device(request.param):
        yield request.param


def aligned(data, dtype=np.float32):
    data = np.asarray(data, dtype)
    space = np.zeros(data.nbytes + 16, np.uint8)
    array = space[-space.ctypes.data % 16 :][: data.nbytes].view(dtype).reshape(data.shape)
    array[...] = data
    return array


X = aligned(np.arange(128))


@pytest.fixture
def shipped(tmp_path):
    return lambda first, *others: tk.load_kernel(first.export(tmp_path / "kernel.tilekit", *others))


@pytest.fixture(scope="module")
def scale_file(tmp_path_factory):
    """For multiples of 16 and for any n on sm_90, and with another block on sm_80."""
    first, *others = (
        scale.compile(X, X, n, target=target, **constants)
        for n, target, constants in [(17, "sm_90", {}), (128, "sm_90", {}), (17, "sm_80", {"BLOCK": 32})]
    )
    return first.export(tmp_path_factory.mktemp("exported") / "scale.tilekit", *others)


def test_an_annotated_integer_of_one_serves_only_one(hopper, shipped):
    x, out = aligned(np.arange(3072), np.int64), aligned(np.zeros(1024), np.int64)
    for_one, for_any = (strided_copy.compile(x, out, stride, target="sm_90") for stride in (1, 17))
    with pytest.raises(tk.CompilationError, match=r"stride is an integer \(int64\) .* exported as 1 \(int64\)"):
        shipped(for_one)[(1,)](x, out, 3)
    both = shipped(for_any, for_one)
    for stride, expected in zip((3, 1), both.specializations):
        assert both[(1,)](x, out, stride) is expected and out[5] == 5 * stride + (stride << 40)


def test_a_launch_takes_the_best_specialization_that_is_true(hopper, scale_file):
    kernel = tk.load_kernel(scale_file)
    general, for_multiples, _ = kernel.specializations
    for n, expected in [(128, for_multiples), (100, general), (1, general)]:
        out = aligned(np.zeros(128))
        ran = kernel[blocks](X, out, n, factor=3.0)
        assert ran is expected and ran.device == hopper
        assert out.tolist() == [3 * i for i in range(n)] + [0] * (128 - n)


def test_tensor_maps_and_their_fallback_travel_with_the_kernel(hopper, matmul_file):
    kernel = tk.load_kernel(matmul_file)
    a, b = (aligned(np.random.default_rng(seed).integers(-2, 3, (80, 80)), np.float16) for seed in (0, 1))
    out = aligned(np.zeros((80, 80)), np.float16)
    assert kernel[(4,)](a, b, out, 80, 80, 80) is kernel.specializations[0] and (out == a @ b).all()
    ran = kernel[(4,)](a, b, out, 80, 80, 0)  # no tensor map can have an extent of 0
    assert ("tma" in ran.metadata.disable) == (hopper != "cpu") and not out.any()


def test_signs_and_overlaps_are_checked_at_each_launch(hopper, shipped):
    @tk.jit
    def remainders(x, out, start, n):
        i = tl.arange(0, 64)
        tl.store(out + i, tl.load(x + i) + (start + i) % n)

    x, out = aligned(np.zeros(64), np.int32), aligned(np.zeros(64), np.int32)
    kernel = shipped(remainders.compile(x, out, 16, 32, target="sm_90"))
    for start, target, disabled in [(16, out, set()), (-48, out, {"unsigned"}), (-48, x, {"unsigned"})]:
        ran = kernel[(1,)](x, target, start, 32)
        assert (ran.metadata.disable, ran.metadata.overlapping) == (disabled, target is x)
        assert target.tolist() == np.fmod(start + np.arange(64), 32).tolist()
    assert kernel[(1,)](x, out, 16, 32, overlapping=True).metadata.overlapping


def test_descriptors(hopper, shipped):
    source, target = aligned(np.arange(128).reshape(8, 16)), aligned(np.zeros((8, 16)))
    whole, ragged = (TensorDescriptor.from_tensor(part, [8, 16]) for part in (target, target[:, :13]))
    described = TensorDescriptor.from_tensor(source, [8, 16])
    kernel = shipped(copy_block.compile(described, ragged, target="sm_90"))
    kernel[(1,)](described, ragged)
    assert (target[:, :13] == source[:, :13]).all() and not target[:, 13:].any()
    assert kernel[(1,)](described, whole) is kernel.specializations[0] and (target == source).all()
    with pytest.raises(tk.CompilationError, match=r"target is .* blocks of \[4, 16\].* exported as .* \[8, 16\]"):
        kernel[(1,)](described, TensorDescriptor.from_tensor(target, [4, 16]))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((X.astype(np.float16), X, 16), {}, "x is an array of fp16 .* exported as an array of fp32"),
        ((X[1:], X, 16), {}, "x is an array of fp32 that is not aligned to 16 bytes"),
        ((X, X, 2**40), {}, r"n is an integer \(int64\)"),
        ((X, X, 16, 2), {}, r"factor is an integer .* exported as a float"),
        ((X, None, 16), {}, "out is None"),
        ((X, X, 16), {"BLOCK": 128}, "BLOCK is 128, but was exported as 64"),
        ((X, X, 16), {"num_warps": 8}, "num_warps is 8, but was exported as 4"),
        ((X, X), {}, "no value for n"),
        ((X, X, 16), {"BLOK": 64}, "Did you mean BLOCK"),
    ],
)
def test_other_arguments_are_refused(scale_file, arguments, keywords, message):
    with tk.use_device("cpu"), pytest.raises(tk.CompilationError, match=message):
        tk.load_kernel(scale_file)[(1,)](*arguments, **keywords)


def test_each_target_has_its_own_code(scale_file):
    kernel, out = tk.load_kernel(scale_file), aligned(np.zeros(128))
    assert kernel.targets == ("sm_90", "sm_80")
    with tk.use_device("sim:sm_80"):
        assert ".target sm_80" in kernel[blocks](X, out, 128, BLOCK=32).asm["ptx"] and (out == 2 * X).all()
        with pytest.raises(tk.CompilationError, match="BLOCK is 64, but was exported as 32"):
            kernel[blocks](X, out, 128)  # the source's default still holds
    with tk.use_device("sim:gfx942"), pytest.raises(tk.CompilationError, match="for sm_90 and sm_80, which sim:gfx942"):
        kernel[blocks](X, out, 128)


class Span(NamedTuple):
    array: object
    length: int


@tk.jit
def negate(x):
    return -x


def test_constants_may_be_left_out_only_where_there_is_no_doubt(shipped):
    @tk.heuristics({"EVEN": lambda args: args["span"].length % 2 == 0})
    @tk.jit
    def kernel(span, F: tl.constexpr, TYPE: tl.constexpr, EVEN: tl.constexpr, *, ADD: tl.constexpr):
        tl.store(span.array, F(tl.cast(span.length, TYPE)) + ADD + 100 * EVEN)

    out = aligned([0])
    loaded = shipped(*(kernel.compile(Span(out, 2), negate, tl.int8, ADD=add, target="sm_90") for add in (0.0, 0.5)))
    with tk.use_device("cpu"):
        loaded[(1,)](Span(out, 4), EVEN=True, ADD=0.5)
        assert out[0] == 96.5
        loaded[(1,)](Span(out, 6), negate, tl.int8, True, ADD=0.0)
        assert out[0] == 94
        for keywords, message in [
            ({"ADD": 0.5}, "a heuristic chose it"),
            ({"EVEN": True}, "exported as 0.0 and as 0.5"),
            ({"EVEN": True, "ADD": -0.0}, "ADD is -0.0"),
            ({"EVEN": True, "ADD": 0.0, "F": put}, "F is '<put"),
        ]:
            with pytest.raises(tk.CompilationError, match=message):
                loaded[(1,)](Span(out, 4), **keywords)


def test_a_fault_names_the_line_of_the_source(scale_file):
    with tk.use_device("cpu"), pytest.raises(tk.KernelFault, match=r"(?s)line 8: .*tl\.load\(x \+ i"):
        tk.load_kernel(scale_file)[(4,)](X, aligned(np.zeros(256)), 256)


def test_the_file_holds_all_that_a_launch_reads(matmul_file):
    """A field or a fallback that is added to the compiler must be added to the format too."""
    assert set(Cause) - STORED_CAUSES.keys() == {Cause.BOUNDS_CHECKED, Cause.SELF_TEST_FAILED}
    kernel, x = tk.load_kernel(matmul_file), tk.MockTensor(np.float16)
    compiled = load_kernels("tilekit").matmul.compile(x, x, x, 128, 128, 128, 64, 64, 32, target="sm_90", num_stages=2)
    (stored,) = file_of(kernel).specializations
    program = variant_of(compiled).compilation.program()
    assert stored.builds[0].program == program and program.persistent and stored.builds[0].tma_precondition
    assert [len(dataclasses.fields(kind)) for kind in (ThreadProgram, TensorMapParameter)] == [10, 11]
    assert dict(kernel.asm) == dict(compiled.asm) and all(
        build.code.cubins.keys() == {12, 13} for build in stored.builds
    )


def test_loading_runs_no_pass_and_no_native_tool(scale_file, monkeypatch):
    for step in ("_compiler.pass_manager.run_passes", "_toolchain.workers._pool", "_toolchain.cache.load"):
        monkeypatch.setattr(f"tilekit.{step}", None)
    kernel, out = tk.load_kernel(scale_file), aligned(np.zeros(128))
    with tk.use_device("sim:sm_90"):
        assert kernel[blocks](X, out, 128).asm["cubin"] and (out == 2 * X).all()


def test_a_file_from_the_first_version_still_launches():
    kernel, out = tk.load_kernel(Path(__file__).with_name("version_1.tilekit")), aligned(np.zeros(128))
    with tk.use_device("cpu"):
        kernel[blocks](X, out, 96)
    assert out.tolist() == [2 * i for i in range(96)] + [0] * 32


def test_kernels_pickle(scale_file):
    compiled, kernel = scale.compile(X, X, 17, target="sm_90"), tk.load_kernel(scale_file)
    assert pickle.loads(pickle.dumps(compiled)).asm["cubin"] == pickle.loads(pickle.dumps(kernel)).asm["cubin"]


def test_damage_is_found_at_loading(tmp_path):
    path = put.compile(X, 2.0, target="sm_90").export(tmp_path / "put.tilekit")
    whole, forms = path.read_bytes(), dict(tk.load_kernel(path).asm)
    cut = [b"", whole[:100], whole[:-1], whole.replace(b"\n", b"\r\n"), pickle.dumps([1])]
    for content in cut:
        path.write_bytes(content)
        with pytest.raises(tk.TilekitError, match="put.tilekit is damaged"):
            tk.load_kernel(path)
    for at in random.Random(0).sample(range(len(whole)), 200):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        try:
            assert dict(tk.load_kernel(path).asm) == forms  # such as a member's date
        except tk.TilekitError as error:
            assert "is damaged" in error.message


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2, "specializations": None}, "is newer than this tilekit"),
        ({"format": "other"}, "is no kernel file"),
        ({"parameters": [{"name": "a); import os; (b"}]}, "is damaged"),
        ({"specializations": []}, "no specialization"),
    ],
)
def test_another_manifest_is_refused(scale_file, tmp_path, change, message):
    with zipfile.ZipFile(scale_file) as old, zipfile.ZipFile(tmp_path / "new", "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, json.dumps(json.loads(content) | change) if name == "manifest.json" else content)
    with pytest.raises(tk.TilekitError, match=message):
        tk.load_kernel(tmp_path / "new")


def test_a_failed_export_leaves_the_old_file(tmp_path):
    path, compiled = tmp_path / "kept", put.compile(X, 2.0, target="sm_90")
    path.write_text("old")
    with pytest.raises(tk.TilekitError, match="holds one kernel"):
        compiled.export(path, scale.compile(X, X, 17, target="sm_90"))
    with pytest.raises(tk.TilekitError, match="cannot be written"):
        compiled.export(path / "below")
    with pytest.raises(tk.TilekitError, match="cannot be read"):
        tk.load_kernel(tmp_path / "missing")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
