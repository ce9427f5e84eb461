"""Softmax's and sigmoid's exponentials, which get shorter code on NVIDIA's GPUs, over float32's whole range."""

import ml_dtypes
import numpy as np
import pytest

import tilekit as tk
import tilekit.language as tl

pytestmark = pytest.mark.usefixtures("device")

EDGES = [0, -0.0, 1e-40, 88.7, 88.8, -87.4, -88.7, -88.8, -103.9, -200, 200, 3e38, -3e38, np.inf, -np.inf, np.nan]
X = np.concatenate([EDGES, np.linspace(-105, 90, 256 - len(EDGES))]).astype(np.float32)


@tk.jit
def formula(x, out, FORM: tl.constexpr, WITH_DOT: tl.constexpr = False):
    i = tl.arange(0, 256)
    x = tl.load(x + i)
    if FORM == "exp":
        y = tl.exp(x)
    elif FORM == "difference":
        y = tl.exp(x) - tl.exp(x * 0.5)
    elif FORM == "sigmoid":
        y = tl.sigmoid(x)
    elif FORM == "silu":
        y = x / (1 + tl.exp(-x))
    elif FORM == "softsign":
        y = x / (tl.abs(x) + 2)
    elif FORM == "tiny term":
        y = 1e-38 / (1e-40 + tl.exp(x))
    else:
        y = 1e-30 / (1 + x)
    tl.store(out + i, y)
    if WITH_DOT:
        ones = tl.full((16, 16), 1, tl.float16)
        tl.store(out + 256 + i, tl.dot(ones, tl.load(out + 256 + i).reshape(16, 16).to(tl.float16)).reshape(256))


def expected(form):
    x = X.astype(np.float64)

    def exp(power):
        return np.exp(power).astype(np.float32).astype(np.float64)

    formulas = {
        "exp": lambda: exp(x),
        "sigmoid": lambda: 1 / (1 + exp(-x)),
        "silu": lambda: x / (1 + exp(-x)),
        "softsign": lambda: x / (abs(x) + 2),
    }
    with np.errstate(all="ignore"):
        return formulas[form]()


@pytest.mark.parametrize("form", ["sigmoid", "silu", "softsign"])
def test_a_divisor_of_one_or_more(form):
    out = np.zeros(256, np.float32)
    formula[(1,)](X, out, form)
    np.testing.assert_allclose(out, expected(form), rtol=1e-5, atol=2.0**-147)


def test_an_exponential_that_is_rounded_keeps_its_subnormals():
    out = np.zeros(512, ml_dtypes.bfloat16)
    formula[(1,)](X, out, "exp", WITH_DOT=True)
    wanted = expected("exp").astype(ml_dtypes.bfloat16).astype(np.float64)
    assert out[0] == 1 and 0 < out[EDGES.index(-88.8)] < np.finfo(np.float32).smallest_normal
    np.testing.assert_allclose(out[:256].astype(np.float64), wanted, rtol=2.0**-7)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize(
    "form, dtype, slow_instructions",
    [
        ("exp", np.float16, set()),
        ("exp", np.float32, {"ex2.approx.f32"}),
        ("difference", np.float16, {"ex2.approx.f32"}),
        ("sigmoid", np.float32, set()),
        ("silu", np.float32, set()),
        ("softsign", np.float32, set()),
        ("tiny term", np.float32, {"ex2.approx.f32", "div.full"}),
        ("any sign", np.float32, {"div.full"}),
    ],
)
def test_only_code_that_cannot_tell_is_shortened(form, dtype, slow_instructions):
    code = formula.compile(X, tk.MockTensor(dtype), form, WITH_DOT=True, target="sm_90").asm["mlir"]
    assert {name for name in ("ex2.approx.f32", "div.full") if name in code} == slow_instructions
