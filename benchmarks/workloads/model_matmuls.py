"""The matmuls of model_kernels.py. A linear layer's weights are stored as (N, K), as PyTorch stores them."""

import torch
import torch.nn.functional as F
from harness.workload import Call, Workload, call, cdiv, empty, int32, random, sized, strides, tiled, tune, uniform
from torch import Tensor


def matmul(size: int, *tiles: tuple[int, ...]) -> Workload:
    m, n, k = sized((size,) * 3, (200, 272, 208))
    a, b, out = (random(*shape, dtype=torch.float16) for shape in ((m, k), (k, n), (m, n)))
    return Workload(
        f"{m}x{n}x{k} f16",
        "TFLOP/s",
        2 * m * n * k,
        [out],
        lambda: a.float() @ b.float(),
        tiled("matmul", m, n, (a, b, out, m, n, k, *strides(a, b, out)), *tiles),
        {"cuBLAS": lambda: a @ b},
        tolerance=2e-3,
    )


def split_k() -> Workload:
    m, n, k = sized((16, 8192, 8192), (13, 144, 1200))
    x, w, out = random(m, k), random(n, k), empty(m, n, dtype=torch.float32)

    def calls(**c: int) -> list[Call]:
        grid = (cdiv(n, c["BN"]), c["SPLITS"], cdiv(m, 16))
        return [call("matmul_split_k", grid, x, w, out, m, n, k, *strides(x, w.T, out), BM=16, **c)]

    return Workload(
        f"{m}x{n}x{k}",
        "GB/s",
        x.nbytes + w.nbytes + out.nbytes,
        [out],
        lambda: x.float() @ w.float().T,
        tune(calls, "BN BK SPLITS num_warps num_stages", (64, 128, 4, 4, 4), (128, 128, 8, 4, 3), (64, 256, 2, 4, 3)),
        {"cuBLAS": lambda: F.linear(x, w)},
        tolerance=1e-3,
        accumulates=True,
    )


def swiglu() -> Workload:
    m, n, k = sized((4096, 14336, 4096), (200, 144, 208))  # Llama 3 8B
    x, out = random(m, k), empty(m, n)
    gate, up = (random(n, k, scale=k**-0.5) for _ in range(2))
    return Workload(
        f"{m}x{n}x{k}",
        "TFLOP/s",
        4 * m * n * k,
        [out],
        lambda: F.silu(x.float() @ gate.float().T) * (x.float() @ up.float().T),
        tiled(
            "swiglu",
            m,
            n,
            (x, gate, up, out, m, n, k, *strides(x, gate.T, out)),
            (128, 128, 64, 8, 3),
            (128, 128, 64, 8, 4),
            (128, 64, 64, 4, 3),
        ),
        {"cuBLAS twice, silu, mul": lambda: F.silu(F.linear(x, gate)) * F.linear(x, up)},
    )


def bmm_tf32() -> Workload:
    batch, m, n, k = sized((32, 1024, 1024, 1024), (2, 136, 144, 112))
    a, b, out = (random(batch, *shape, dtype=torch.float32) for shape in ((m, k), (k, n), (m, n)))

    def cublas() -> Tensor:
        torch.backends.cuda.matmul.allow_tf32 = True
        result = a @ b
        torch.backends.cuda.matmul.allow_tf32 = False
        return result

    return Workload(
        f"{batch}x{m}x{n}x{k}",
        "TFLOP/s",
        2 * batch * m * n * k,
        [out],
        lambda: a @ b,
        tiled(
            "batched_matmul",
            m,
            n,
            (a, b, out, m, n, k, *strides(a, b, out)),
            (128, 128, 32, 8, 3),
            (256, 128, 32, 8, 3),
            (256, 128, 32, 8, 4),
            (128, 64, 32, 4, 4),
            batch=batch,
        ),
        {"cuBLAS": cublas},
        tolerance=2e-3,
    )


def fp8_block() -> Workload:
    m, n, k = sized((4096, 4096, 7168), (200, 256, 512))  # DeepSeek V3
    group = 128
    x, w, out = random(m, k, dtype=torch.float8_e4m3fn), random(n, k, dtype=torch.float8_e4m3fn), empty(m, n)
    x_scale, w_scale = uniform(m, k // group, low=0.5, high=2), uniform(n // group, k // group, low=0.01, high=0.04)
    x_scale_by_column = x_scale.T.contiguous().T

    def reference() -> Tensor:
        weights = w.float() * w_scale.repeat_interleave(group, 0).repeat_interleave(group, 1)
        return (x.float() * x_scale.repeat_interleave(group, 1)) @ weights.T

    def cublas() -> Tensor:
        return torch._scaled_mm(x, w.T, x_scale_by_column, w_scale.T, out_dtype=out.dtype)

    args = (x, w, out, x_scale, w_scale, m, n, k, group, group, *strides(x, w.T, out, x_scale, w_scale.T))
    return Workload(
        f"{m}x{n}x{k}",
        "TFLOP/s",
        2 * m * n * k,
        [out],
        reference,
        tiled(
            "fp8_block_matmul",
            m,
            n,
            args,
            (64, 128, 128, 4, 3),
            (128, 128, 128, 8, 3),
            (64, 128, 128, 4, 4),
            (128, 128, 128, 8, 4),
        ),
        sized({"_scaled_mm": cublas}, {}),
    )


def w4a16(rows: int, *tiles: tuple[int, ...]) -> Workload:
    m, n, k = sized((rows, 28672, 4096), (min(rows, 140) - 3, 160, 384))  # Llama 3 8B, gate and up together
    group = 128
    x, out = random(m, k, dtype=torch.float16), empty(m, n, dtype=torch.float16)
    packed, zeros = (torch.randint(-(2**31), 2**31, shape).int() for shape in ((k // 8, n), (k // group, n // 8)))
    scales = uniform(k // group, n, low=0.005, high=0.02).half()

    def reference() -> Tensor:
        shifts = 4 * torch.arange(8, dtype=torch.int32)
        levels = (packed[:, None, :] >> shifts[:, None] & 15).view(k // group, group, n)
        zero_points = (zeros[:, :, None] >> shifts & 15).view(k // group, 1, n)
        return x.float() @ ((levels - zero_points) * scales.float()[:, None]).view(k, n)

    size = sum(t.nbytes for t in (x, out, packed, zeros, scales))
    unit, work = ("GB/s", size) if rows <= 64 else ("TFLOP/s", 2 * m * n * k)
    args = (x, packed, out, scales, zeros, m, n, k, *strides(x, packed, out), *strides(scales, zeros, leading=1))
    return Workload(
        f"{m}x{n}x{k} f16",
        unit,
        work,
        [out],
        reference,
        tiled("w4a16_matmul", m, n, args, *tiles, GROUP_K=group),
        tolerance=2e-3,
    )


def moe() -> Workload:
    tokens, experts, top_k, n, k = sized((8192, 128, 8, 1536, 2048), (150, 3, 2, 144, 208))  # Qwen3 30B-A3B
    slots = tokens * top_k
    x, w, out = random(tokens, k), random(experts, n, k, scale=k**-0.5), empty(slots, n)
    routing = uniform(slots, low=0.05, high=0.3)
    popularity = torch.linspace(1, 3, experts, device="cpu")
    chosen = popularity.expand(tokens, -1).multinomial(top_k).flatten()
    members = [(chosen == expert).nonzero().flatten().tolist() for expert in range(experts)]

    def reference() -> Tensor:
        result = torch.empty(slots, n)
        for expert, ids in enumerate(map(torch.tensor, members)):
            result[ids] = x[ids // top_k].float() @ w[expert].float().T * routing[ids, None]
        return result

    def calls(**c: int) -> list[Call]:
        bm = c["BM"]
        ids = [slot for own in members for slot in own + [slots] * (-len(own) % bm)]
        owners = [expert for expert, own in enumerate(members) for _ in range(cdiv(len(own), bm))]
        blocks = cdiv(slots + experts * (bm - 1), bm)  # enough for any routing, as a server's host cannot know it
        tables = ids + [slots] * (blocks * bm - len(ids)), owners + [0] * (blocks - len(owners)), [len(ids)]
        return [
            call(
                "fused_moe",
                (blocks * cdiv(n, c["BN"]),),
                x,
                w,
                out,
                routing,
                *map(int32, tables),
                blocks * bm,
                slots,
                n,
                k,
                *strides(x, w, out),
                TOP_K=top_k,
                **c,
            )
        ]

    return Workload(
        f"{tokens}x{n}x{k} top {top_k} of {experts}",
        "TFLOP/s",
        2 * slots * n * k,
        [out],
        reference,
        tune(calls, "BM BN BK num_warps num_stages", (128, 256, 64, 8, 4), (128, 128, 64, 8, 3), (64, 128, 64, 4, 4)),
    )
