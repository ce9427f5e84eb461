"""Each mistake gets a CompilationError that points at it."""

import runpy
import textwrap

import numpy as np
import pytest

import tilekit as tk

TEMPLATE = """\
import numpy as np, tilekit as tk, tilekit.language as tl
TABLE = np.zeros(4)
def plain(x): return x
@tk.jit
def endless(x): return endless(x)
@tk.jit
def kernel(p, n):
    i = tl.arange(0, 16)
{}
"""

# The statements, the text above the caret, and a part of the message.
MISTAKES = [
    ("x = tl.zeros((4, 0), tl.int8)", "tl.zeros((4, 0), tl.int8)", "must be positive"),
    ("x = tl.arange(0, n)", "tl.arange(0, n)", "compile-time.*tl.constexpr"),
    ("x = tl.zeros((2048, 1024), tl.int8)", "tl.zeros((2048, 1024), tl.int8)", "limit is 1,048,576"),
    ("x = 2 * (i + tl.arange(0, 32))", "i + tl.arange(0, 32)", r"\[16\] and \[32\]"),
    ("x = i.to(tl.uint8) + 300", "i.to(tl.uint8) + 300", "out of range for uint8"),
    ("x = i.to(tl.uint32) // i", "i.to(tl.uint32) // i", "other is unsigned"),
    ("x = i.to(np.float32)", "i.to(np.float32)", "such as tl.float32"),
    ("x = p * 2", "p * 2", "cannot be a pointer"),
    ("x = p + 0.5", "p + 0.5", "only by integers"),
    ("x = i[0]", "i[0]", "tl.gather"),
    ("i[0] = 1", "i[0]", "tl.store"),
    ("x = tl.laod(p)", "tl.laod", "Did you mean load"),
    ("x = tl.math.tanh(i)", "tl.math.tanh", "libdevice.tanh"),
    ("x = tl.load(i)", "tl.load(i)", "needs pointers"),
    ("x = tl.load(p + i, mask=i)", "tl.load(p + i, mask=i)", "must be boolean"),
    ("x = tl.load(p, masks=n)", "tl.load(p, masks=n)", "masks"),
    ("tl.store(p, i)", "tl.store(p, i)", "own address"),
    ("x = tl.dot(i[:, None] * 1.0, i[:, None] * 1.0)", "tl.dot(i[:, None] * 1.0, i[:, None] * 1.0)", "multiplied"),
    ("x = tl.sum(i, 1)", "tl.sum(i, 1)", "no axis 1"),
    ("x = tl.exp(i)", "tl.exp(i)", "fp32 or fp64, not int32"),
    ("x = plain(i)", "plain(i)", "@jit"),
    ("x = TABLE[0]", "TABLE", "as an argument"),
    ("x = 1 // 0", "1 // 0", "ZeroDivisionError"),
    ("x = y", "y", "not defined"),
    ("x, y, z = 1, 2", "x, y, z", "unpack 2 values into 3 names"),
    ("exit()", "exit", "return"),
    ("if i > 0: pass", "i > 0", "tl.where"),
    ("if n > 0: i = i * 0.5", "n > 0", "one path"),
    ("if n > 0: x = 1\ny = x", "x", "only one branch"),
    ("for k in range(n): x = 1\ny = x", "x", "only inside a loop"),
    ("x = 0.0\nfor k in range(n): x += i", "range(n)", "before the loop, but"),
    ("for k in range(n / 2): pass", "range(n / 2)", "integer scalars"),
    ("for k in range(n): break", "break", "while"),
    ("for k in range(n): return", "return", "inside a loop"),
    ("for k in tl.static_range(10**9): pass", "tl.static_range(10**9)", "limit is 32,768"),
    (
        "for k in tl.static_range(999):\n  for j in tl.static_range(99): pass",
        "tl.static_range(99)",
        "98,901 iterations",
    ),
    ("x = endless(i)", "endless(x)", "more than 64 deep"),
    ("tl.static_assert(i.numel == 8, 'too long')", "tl.static_assert(i.numel == 8, 'too long')", "too long"),
    ("b = tl.make_block_ptr(p, [n], [1], [0], [8], [0])\nb.advance([8])", "b.advance([8])", "Assign the result"),
    ("d = tl.make_tensor_descriptor(p, [n, n], [6, 1], [8, 8])", None, "stride 0 is 24 bytes"),
    ("d = tl.make_tensor_descriptor(p, [n], [1], [8])\nd.store([0], i)", "d.store([0], i)", r"\[8\].*\[16\]"),
    ("d = tl.make_tensor_descriptor(p, [n], [1], [8])\nd.load([3])", "d.load([3])", "offset is 3"),
]


@pytest.mark.parametrize(("statements", "culprit", "message"), MISTAKES)
def test_mistake(tmp_path, statements, culprit, message):
    path = tmp_path / "mistake.py"
    path.write_text(TEMPLATE.format(textwrap.indent(statements, "    ")))
    kernel = runpy.run_path(str(path))["kernel"]
    with pytest.raises(tk.CompilationError, match=f"(?s){message}") as caught, tk.use_device("cpu"):
        kernel[(1,)](np.zeros(16, np.float32), 5)
    place = caught.value.location
    assert place.text[place.column : place.end_column] == (culprit or statements[4:])
    assert not any("_frontend" in str(entry.path) for entry in caught.traceback)


def test_an_error_in_a_helper_names_the_call():
    @tk.jit
    def helper(x):
        return x[1:]

    @tk.jit
    def kernel(p):
        helper(p)

    with pytest.raises(tk.CompilationError, match=r"(?s)return x\[1:\].*called from line \d+, in kernel"):
        kernel.compile(np.zeros(1), target="sm_90").asm["ttir"]


def test_the_language_outside_a_kernel():
    with pytest.raises(tk.CompilationError, match="inside a @jit function"):
        tk.language.arange(0, 4)
