"""What matmuls do with their results before they store them. None of it may cost the loop its schedule."""

import numpy as np
import pytest
from devices.support import blank, same, small_ints

import tilekit as tk
import tilekit.language as tl

M, N, K = 656, 400, 192


@tk.jit
def fused_matmul(a, b, out, vector, matrix, stride, M, N, K, EPILOGUE: tl.constexpr):
    m, n = tl.program_id(0) * 128 + tl.arange(0, 128), tl.program_id(1) * 256 + tl.arange(0, 256)
    cells, inside = m[:, None] * N + n, (m[:, None] < M) & (n < N)
    acc = tl.zeros((128, 256), tl.float32)
    if EPILOGUE == "initial":
        acc += tl.load(matrix + cells, inside)
    for start in range(0, K, 64):
        k = start + tl.arange(0, 64)
        left = tl.load(a + m[:, None] * K + k, (m[:, None] < M) & (k < K), 0)
        acc = tl.dot(left, tl.load(b + n * K + k[:, None], (n < N) & (k[:, None] < K), 0), acc)
    if EPILOGUE == "relu":
        acc = tl.maximum(acc, 0.0)
    elif EPILOGUE == "halve":
        acc *= 0.5
    elif EPILOGUE == "scales":
        acc = acc * tl.load(vector + m, m < M)[:, None] * tl.load(vector + n, n < N)
    elif EPILOGUE == "softmax":
        weights = tl.exp(tl.where(n < N, acc, float("-inf")) - tl.max(acc, 1)[:, None])
        acc = weights / tl.sum(weights, 1)[:, None]
    elif EPILOGUE == "dropout":
        acc = tl.where(tl.rand(7, cells) > 0.5, acc, 0.0)
    elif EPILOGUE == "residual":
        acc += tl.load(matrix + cells, inside)
    elif EPILOGUE == "in place":
        acc += tl.load(out + cells, inside)
    elif EPILOGUE == "positions":
        acc += tl.load(matrix + m[:, None] % (M // 4) * N + n, n < N)
    elif EPILOGUE == "broadcast":
        acc += 2 * tl.load(matrix + m[:, None] * stride + n, inside)
    elif EPILOGUE == "two stores":
        tl.store(matrix + cells, (-acc).to(tl.float16), inside)
    tl.store(out + cells, acc.to(tl.float16), inside)


def arguments():
    a, b = small_ints(0, (M, K), np.float16, 1), small_ints(1, (N, K), np.float16, 1)
    return (
        a,
        b,
        blank((M, N), np.float16),
        small_ints(2, M, np.float32, 2),
        small_ints(3, (M, N), np.float16),
        0,
        M,
        N,
        K,
    )


def compiled_with(epilogue):
    return fused_matmul.compile(*arguments(), epilogue, num_warps=8, num_stages=4, target="sm_90")


def remarks_of(compiled):
    return " ".join(compiled.remarks().message)


@pytest.mark.usefixtures("device")
@pytest.mark.devices("sim:sm_90", "cuda:sm_90")
@pytest.mark.parametrize("epilogue", ["relu", "scales"])
def test_each_tile_starts_from_zero(epilogue):
    a, b, out, vector, *_ = given = arguments()
    fused_matmul[6, 2](*given, epilogue, num_warps=8, num_stages=4)
    product = a.astype(np.float32) @ b.T
    same(out, np.maximum(product, 0) if epilogue == "relu" else product * vector[:, None] * vector[:N])


@pytest.mark.usefixtures("device")
@pytest.mark.devices("sim:sm_90", "sim:sm_100", "cuda:sm_90")
@pytest.mark.parametrize("epilogue", ["initial", "residual", "in place", "positions"])
def test_each_tile_gets_its_own_residual(epilogue):
    a, b, out, _, matrix, *_ = given = arguments()
    out[:] = -matrix
    added = {"in place": -matrix, "positions": matrix[np.arange(M) % (M // 4)]}.get(epilogue, matrix)
    launched = fused_matmul[6, 2](*given, epilogue, num_warps=8, num_stages=4)
    same(out, a.astype(np.float32) @ b.T + added)
    assert "Each block runs many programs" in remarks_of(launched) and "fallback" not in remarks_of(launched)
    assert ("into a buffer of its own" in remarks_of(launched)) == (epilogue != "positions")


@pytest.mark.usefixtures("device")
@pytest.mark.devices("sim:sm_90", "cuda:sm_90")
def test_the_last_of_two_stores_is_deferred():
    a, b, out, _, matrix, *_ = given = arguments()
    launched = fused_matmul[6, 2](*given, "two stores", num_warps=8, num_stages=4)
    same(out, a.astype(np.float32) @ b.T)
    same(matrix, -out)
    assert remarks_of(launched).count("This store is deferred") == 1


def test_a_residual_that_may_be_broadcast_is_loaded_by_the_warps_that_need_it():
    said = remarks_of(compiled_with("broadcast"))
    assert "into a buffer of its own" not in said and "with 0 block barriers" in said and "many programs" in said


@pytest.mark.parametrize("epilogue", ["relu", "halve", "scales", "softmax", "dropout", "in place", "positions"])
def test_an_epilogue_has_registers_beside_a_deferred_store(epilogue):
    compiled = compiled_with(epilogue)
    assert compiled.spills == 0 and "This store is deferred" in remarks_of(compiled)


def test_a_residual_does_not_get_the_third_buffer_of_the_loop():
    a, b, out, vector, matrix, *sizes = arguments()
    given = a, b, out, vector, matrix.astype(np.float32), *sizes
    said = remarks_of(fused_matmul.compile(*given, "residual", num_warps=8, num_stages=4, target="sm_90"))
    assert "(TMA, 4 buffers)" in said and "into a buffer of its own" not in said and "many programs" in said


@tk.jit
def updated(out, SHIFT: tl.constexpr, USES_IT: tl.constexpr, ROUNDS: tl.constexpr, kept):
    blocks = tl.make_tensor_descriptor(out, [128, 64], [64, 1], [64, 64])
    for row in range(ROUNDS):
        old = blocks.load([row, 0])
        tl.store(kept + tl.arange(0, 64), tl.max(old, 0))
        blocks.store([row + SHIFT, 0], old + 1 if USES_IT else tl.zeros_like(old))


@pytest.mark.parametrize(
    "shift, uses_it, rounds, by_tma",
    [(0, True, 1, True), (8, True, 1, False), (0, False, 1, False), (0, True, 3, False)],
)
def test_tma_reads_and_writes_one_array_only_to_update_a_block_once(shift, uses_it, rounds, by_tma):
    out, kept = np.zeros((128, 64), np.float16), np.zeros(64, np.float16)
    compiled = updated.compile(out, shift, uses_it, rounds, kept, target="sm_90")
    assert ("cp.async.bulk.tensor" in compiled.asm["mlir"]) == by_tma
