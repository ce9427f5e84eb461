"""What matmuls do with their results before they store them. None of it may cost the loop its schedule."""

import numpy as np
import pytest
from devices.support import blank, same, small_ints

import tilekit as tk
import tilekit.language as tl

M, N, K = 656, 400, 192


@tk.jit
def fused_matmul(a, b, out, vector, matrix, M, N, K, EPILOGUE: tl.constexpr, BN: tl.constexpr):
    m, n = tl.program_id(0) * 128 + tl.arange(0, 128), tl.program_id(1) * BN + tl.arange(0, BN)
    acc = tl.zeros((128, BN), tl.float32)
    for start in range(0, K, 64):
        k = start + tl.arange(0, 64)
        left = tl.load(a + m[:, None] * K + k, (m[:, None] < M) & (k < K), 0)
        acc = tl.dot(left, tl.load(b + n * K + k[:, None], (n < N) & (k[:, None] < K), 0), acc)
    cells, inside = m[:, None] * N + n, (m[:, None] < M) & (n < N)
    if EPILOGUE == "relu":
        acc = tl.maximum(acc, 0.0)
    elif EPILOGUE == "halve":
        acc *= 0.5
    elif EPILOGUE == "scales":
        acc = acc * tl.load(vector + m, m < M)[:, None] * tl.load(vector + n, n < N)
    tl.store(out + cells, acc.to(tl.float16), inside)


def arguments(K=K):
    a, b = small_ints(0, (M, K), np.float16, 1), small_ints(1, (N, K), np.float16, 1)
    return a, b, blank((M, N), np.float16), small_ints(2, M, np.float32, 2), small_ints(3, (M, N), np.float16), M, N, K


def compiled_with(epilogue, columns=256, target="sm_90"):
    return fused_matmul.compile(*arguments(), epilogue, columns, num_warps=8, num_stages=4, target=target)


@pytest.mark.usefixtures("device")
@pytest.mark.devices("sim:sm_90", "cuda:sm_90")
@pytest.mark.parametrize("epilogue", ["relu", "scales"])
def test_each_tile_starts_from_zero(epilogue):
    a, b, out, vector, *_ = given = arguments()
    fused_matmul[6, 2](*given, epilogue, 256, num_warps=8, num_stages=4)
    product = a.astype(np.float32) @ b.T
    same(out, np.maximum(product, 0) if epilogue == "relu" else product * vector[:, None] * vector[:N])


@pytest.mark.parametrize("epilogue", ["relu", "halve", "scales"])
def test_an_epilogue_has_registers_beside_a_deferred_store(epilogue):
    compiled = compiled_with(epilogue)
    assert compiled.spills == 0 and "This store is deferred" in " ".join(compiled.remarks().message)
