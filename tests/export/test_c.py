"""The C that `tilekit export` writes, built with cc. With no GPU, it calls the mock of the driver.

The mock is told what a launch from Python would run, and checks that C passed the same binary, sizes and bytes.
"""

import ctypes
import re
import shutil
import subprocess
import sys
from ctypes import c_float, c_int32, c_int64, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import pytest
from devices import test_uneven_programs as uneven
from devices.test_library_idioms import strided_copy
from hypothesis import example, given, settings
from hypothesis import strategies as st
from runtime import mock_driver as mock
from runtime.kernels import copy_block, scale

import tilekit as tk
import tilekit.language as tl
from tilekit._analysis.launch import is_proved
from tilekit._cli import main
from tilekit._exported import c
from tilekit._exported.c import spelling
from tilekit._exported.c.preconditions import precondition_test
from tilekit._passes.simplify.drop_signs import none_negative
from tilekit._runtime import dispatch
from tilekit._runtime.compiled import variant_of
from tilekit._toolchain.installed import folders_of
from tilekit.tools.tensor_descriptor import TensorDescriptor

INCLUDES = [*(folder / "cu13/include" for folder in folders_of("nvidia")), Path("/usr/local/cuda/include")]
INCLUDE = next((folder for folder in INCLUDES if (folder / "cuda.h").is_file()), None)
pytestmark = pytest.mark.skipif(
    not (shutil.which("cc") and INCLUDE), reason="needs cc, and cuda.h (nvidia-cuda-runtime)"
)


def built(folder, *sources):
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
    command = ["cc", *flags, "-shared", "-fPIC", "-Wl,-Bsymbolic", f"-I{INCLUDE}", *sources, "-o", "built.so"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:3000]
    return ctypes.CDLL(str(folder / "built.so"))


class Descriptor(ctypes.Structure):
    _fields_ = [("base", c_uint64), ("shape", c_int32 * 5), ("strides", c_int64 * 5)]


class Program:
    """The C of one file, with each function of the driver that it calls jumping to the mock's."""

    def __init__(self, file, folder):
        assert main(["export", str(file), "-o", str(folder / "k")]) == 0
        self.header = (folder / "k.h").read_text()
        used = set(re.findall(r"\bcu[A-Z]\w+", (folder / "k.c").read_text()))
        words = ", ".join(f"long a{n}" for n in range(12))
        jump = f"int (*to_NAME)({words}); int NAME({words}) {{ return to_NAME({words.replace('long ', '')}); }}\n"
        (folder / "driver.c").write_text("".join(jump.replace("NAME", name) for name in used))
        self.library = built(folder, "k.c", "driver.c")
        self.library.k_error.restype = ctypes.c_char_p
        for name in used:
            c_void_p.in_dll(self.library, f"to_{name}").value = ctypes.cast(mock.functions[name], c_void_p).value
        self.variants = [variant_of(binary) for binary in tk.load_kernel(file).specializations]
        mock.state.contexts, mock.state.loading = [mock.CONTEXT], list(with_fallbacks(self.variants))
        self.kernel = c_void_p()
        assert self.library.k_load(ctypes.byref(self.kernel)) == 0, (self.library.k_error(), mock.problems)

    def refusal(self, grid, arguments, function="k_launch"):
        status = getattr(self.library, function)(self.kernel, c_void_p(7), *grid, *arguments)
        assert not mock.problems, mock.problems.pop()
        return self.library.k_error().decode() if status else None

    def launch(self, variant, grid, values, arguments, function="k_launch"):
        """Gives the variant that Python would have run, and that C therefore did."""
        expected, before = dispatch.for_launch(variant, grid, values), len(mock.launches)
        mock.state.launching = expected, grid, values
        assert self.refusal(grid, arguments, function) is None
        assert [launch["stream"] for launch in mock.launches[before:]] == [7]
        return expected


def with_fallbacks(variants):
    for variant in variants:
        yield variant
        yield from with_fallbacks(variant.stored_fallbacks.values())


def on_gpu(data):
    array = mock.allocations[mock.allocate(data.nbytes)].view(data.dtype).reshape(data.shape)
    array[...] = data
    return array, array.ctypes.data


def test_the_matmul_gets_what_python_would_launch(matmul_file, tmp_path):
    program = Program(matmul_file, tmp_path)
    (usual,), data = program.variants, np.random.default_rng(0).integers(-2, 3, (80, 80)).astype(np.float16)
    (a, at_a), (b, at_b), (out, at_out) = map(on_gpu, (data, data.T, 0 * data))

    def launch(variant, *values, function="k_launch"):
        return program.launch(variant, (4, 1, 1), values, [*map(c_uint64, values[:3]), *values[3:]], function)

    assert launch(usual, at_a, at_b, at_out, 80, 80, 80) is usual and (out == a @ b).all()
    assert launch(usual, at_a, at_b, at_out, 80, 80, 0) is usual.stored_fallbacks["tma"] and not out.any()
    launch(usual.stored_fallbacks["overlap"], at_a, at_b, at_a, 80, 80, 16)
    launch(usual.stored_fallbacks["overlap"], at_a, at_b, at_out, 80, 80, 16, function="k_launch_overlapping")
    assert "#define K_BM (64)" in program.header

    pointers = [c_uint64(at) for at in (at_a, at_b, at_out)]
    assert "K is an integer (int32) that is a multiple of 16" in program.refusal((4, 1, 1), [*pointers, 80, 80, 81])
    assert "larger than a GPU allows" in program.refusal((1, 65536, 1), [*pointers, 80, 80, 80])
    before = len(mock.launches)
    assert program.refusal((4, 0, 1), [*pointers, 80, 80, 80]) is None and len(mock.launches) == before


@pytest.mark.parametrize("programs, blocks", [(140, 132), (513, 513)])
def test_programs_that_are_too_many_to_sort_get_a_block_each(programs, blocks, tmp_path):
    slots = np.full(programs, -1, np.int32)
    arrays = uneven.A, uneven.B, np.zeros(16, np.float32), slots, slots, slots
    program = Program(uneven.guarded.compile(*arrays, target="sm_90").export(tmp_path / "guarded.tilekit"), tmp_path)
    (variant,), addresses = program.variants, [on_gpu(array)[1] for array in arrays]
    program.launch(variant, (programs, 1, 1), addresses, list(map(c_uint64, addresses)))
    assert mock.launches[-1]["blocks"] == [blocks, 1, 1]


def test_descriptors_and_rows_that_tma_would_overrun(tmp_path):
    (source, at_source), (target, at_target) = map(on_gpu, np.arange(256, dtype=np.float32).reshape(2, 8, 16))
    described = [TensorDescriptor.from_tensor(array, [8, 16]) for array in (source, target[:, :13])]
    program = Program(copy_block.compile(*described, target="sm_90").export(tmp_path / "copy.tilekit"), tmp_path)
    (usual,) = program.variants

    def descriptors(columns, stride=16):
        return [Descriptor(at_source, (8, 16), (16, 1)), Descriptor(at_target, (8, columns), (stride, 1))]

    for columns, expected in [(13, usual.stored_fallbacks["tma"]), (16, usual)]:
        values = [at_source, 8, 16, 16, 1, at_target, 8, columns, 16, 1]
        assert program.launch(usual, (1, 1, 1), values, descriptors(columns)) is expected
        assert (target == source).all(axis=0).tolist() == [True] * columns + [False] * (16 - columns)
    assert "The descriptor target needs" in program.refusal((1, 1, 1), descriptors(13, stride=17))


def test_types_get_functions_and_integer_constants_get_arguments(tmp_path):
    (x, at_x), (out, at_out) = map(on_gpu, np.ones((2, 64), np.float32))
    half = tk.MockTensor(np.float16)
    cases = [(x, 17, 64), (x, 1, 32), (half, 17, 64)]
    first, *others = (scale.compile(array, array, n, BLOCK=block, target="sm_90") for array, n, block in cases)
    program = Program(first.export(tmp_path / "scale.tilekit", *others), tmp_path)
    assert "k_fp16_launch(" in program.header and "#define K_FP16_BLOCK (64)" in program.header
    for variant, values, n, block in [(0, [1, 3.0], 1, 64), (1, [3.0], 1, 32), (0, [50, 3.0], 50, 64)]:
        arguments = [c_uint64(at_x), c_uint64(at_out), n, c_float(3), c_int64(block)]
        program.launch(program.variants[variant], (1, 1, 1), [at_x, at_out, *values], arguments, "k_fp32_launch")
    assert out.tolist() == [3] * 50 + [1] * 14
    assert "not exported" in program.refusal((1, 1, 1), [*arguments[:-1], c_int64(32)], "k_fp32_launch")


def test_an_annotated_integer_of_one_is_tested_and_passed(tmp_path):
    (_, at_x), (_, at_out) = map(on_gpu, np.zeros((2, 1024), np.int64))
    wide = tk.MockTensor(np.int64)
    program = Program(strided_copy.compile(wide, wide, 1, target="sm_90").export(tmp_path / "copy.tilekit"), tmp_path)
    pointers = [c_uint64(at_x), c_uint64(at_out)]
    program.launch(program.variants[0], (1, 1, 1), [at_x, at_out, 1], [*pointers, c_int64(1)])
    assert "stride is 1 (int64)" in program.refusal((1, 1, 1), [*pointers, c_int64(3)])


@tk.jit
def indices(out, a, b, wide: tl.int64):
    """Each stored value is claimed not to be negative."""
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(out + i, a * i + b)
    tl.store(out + i, b - 1 - (i + a) % b)
    tl.store(out + i, tl.minimum(tl.num_programs(0) - i // b, a) * b)
    tl.store(out + i, tl.where(i < a, b, a - i) + ((a << 3) >> 2) - (i & b))
    tl.store(out + i, (wide * a - i.to(tl.uint32)).to(tl.int32))
    for k in range(a, b, 16):
        tl.store(out + i, tl.maximum(b - k - 1, k) + i - 70)


def test_c_proves_only_what_is_true(tmp_path):
    compiled = indices.compile(tk.MockTensor(np.int32), 17, 17, 17, target="sm_90", disable=["unsigned"])
    function = variant_of(compiled).compilation.function()
    claims = [none_negative(function, [(op, [op["value"]])]) for op in function.body.walk() if op.name == "tt.store"]
    source = [
        "#include <stdbool.h>\n#include <stdint.h>\ntypedef struct { int32_t grid[3]; int64_t *values; } launch_call;",
        Path(c.__file__).with_name("ranges.c").read_text(),
        *(precondition_test(f"holds_{at}", [claim]).removeprefix("static ") for at, claim in enumerate(claims)),
    ]
    (tmp_path / "ranges.c").write_text("\n".join(source))
    library, verdicts = built(tmp_path, "ranges.c"), set()

    class Call(ctypes.Structure):
        _fields_ = [("grid", c_int32 * 3), ("values", ctypes.POINTER(c_int64))]

    numbers = st.integers(-70, 700) | st.integers(-(2**31), 2**31 - 1)

    @settings(max_examples=100, derandomize=True, deadline=None, database=None)
    @given(st.sampled_from([1, 3, 2**24, 2**26]), numbers, numbers, numbers | st.integers(-(2**63), 2**63 - 1))
    @example(1, 100, 200, 5)
    @example(1, 1, 1, 100)
    @example(3, -70, -70, 5)
    def compare(programs, a, b, wide):
        call = Call((programs, 1, 1), (c_int64 * 4)(0, a, b, wide))
        for at, claim in enumerate(claims):
            holds = bool(getattr(library, f"holds_{at}")(ctypes.byref(call)) & 1)
            assert not holds or is_proved(claim, (programs, 1, 1), {1: a, 2: b, 3: wide}), at
            verdicts.add((at, holds))

    compare()
    assert len(verdicts) == 2 * len(claims) == 12


def test_users_text_stays_text(tmp_path):
    text = 'a "*/ #error ??/\n\\ /* é %s'
    (tmp_path / "text.c").write_text(
        f"{spelling.comment(text)}\nconst char *{spelling.identifier(text)} = {spelling.string(text)};"
    )
    assert ctypes.c_char_p.in_dll(built(tmp_path, "text.c"), spelling.identifier(text)).value.decode() == text


def test_the_command_compiles_a_script(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import triton, triton.language as tl\n"
        "@triton.jit\n"
        "def fill(out, int: tl.int64, TYPE: tl.constexpr):\n"
        "    tl.store(out, int.to(TYPE))\n"
        "assert __name__ != '__main__'\n"
    )
    arguments = ["export", "mine.py:fill", "out=*fp32", "TYPE=int8", "num_warps=1", "--target", "sm_80"]
    done = subprocess.run([sys.executable, "-m", "tilekit", *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["fill.tilekit", "fill.h", "fill.c"], done.stderr
    out = np.zeros(1, np.float32)
    with tk.use_device("sim:sm_80"):
        tk.load_kernel(tmp_path / "fill.tilekit")[(1,)](out, 259)
    assert out[0] == 3 and "int64_t arg_int" in (tmp_path / "fill.h").read_text()
