"""The benchmark's rows, in four suites. Each suite has one file of kernels."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from harness.workload import Workload

from workloads import any_size, basic, model_attention, model_losses, model_matmuls, others


class Row(NamedTuple):
    suite: str
    kernels: str  # the file
    build: Callable[[], Workload]


_MATMUL_SIZES = {
    "2048": (2048, 2048, 2048),
    "4096": (4096, 4096, 4096),
    "8192": (8192, 8192, 8192),
    "ragged": (4000, 11008, 4112),
    "shallow": (8192, 8192, 512),
}
_BASIC = {
    "add": basic.add,
    "transpose": basic.transpose,
    "softmax": partial(basic.softmax, 32768, 4096),
    "softmax_wide": partial(basic.softmax, 4096, 32768),
    "layer_norm": basic.layer_norm,
    "rms_norm": basic.rms_norm,
    **{f"matmul_{name}": partial(basic.matmul, *sizes) for name, sizes in _MATMUL_SIZES.items()},
    **{f"matmul_tma_{name}": partial(basic.matmul_tma, *sizes) for name, sizes in _MATMUL_SIZES.items()},
    "attention": partial(basic.attention, 128, causal=False),
    "attention_causal": partial(basic.attention, 128, causal=True),
    "attention_d64": partial(basic.attention, 64, causal=False),
    "matmul_bf16": partial(basic.matmul, 4096, 4096, 4096, torch.bfloat16),
    "linear": partial(basic.linear, is_fp8=False),
    "linear_fp8": partial(basic.linear, is_fp8=True),
    "matmul_skinny": partial(basic.matmul, 16, 8192, 8192),
}

# Tiles are BM, BN, BK, num_warps and num_stages.
_LARGE_TILES = (128, 256, 64, 8, 3), (128, 256, 64, 8, 4), (128, 128, 64, 4, 4)
_SMALL_TILES = (
    (64, 128, 64, 4, 4),
    (128, 64, 64, 4, 4),
    (128, 128, 64, 8, 4),
    (128, 64, 128, 4, 4),
    (128, 64, 64, 4, 8),
    (64, 128, 64, 4, 8),
    (128, 64, 64, 8, 8),
)
_DECODE_TILES = (16, 64, 128, 4, 3), (16, 32, 128, 2, 4), (16, 128, 64, 4, 4), (16, 128, 128, 4, 4)
_PREFILL_TILES = (128, 128, 64, 8, 3), (256, 128, 64, 8, 3), (128, 128, 32, 4, 4)
_MODELS = {
    "matmul_4096": partial(model_matmuls.matmul, 4096, *_LARGE_TILES),
    "matmul_ragged": partial(model_matmuls.matmul, 4000, *_LARGE_TILES),
    "matmul_1024": partial(model_matmuls.matmul, 1024, *_SMALL_TILES),
    "split_k": model_matmuls.split_k,
    "swiglu": model_matmuls.swiglu,
    "bmm_tf32": model_matmuls.bmm_tf32,
    "fp8_block": model_matmuls.fp8_block,
    "w4a16_decode": partial(model_matmuls.w4a16, 16, *_DECODE_TILES),
    "w4a16_prefill": partial(model_matmuls.w4a16, 2048, *_PREFILL_TILES),
    "moe": model_matmuls.moe,
    "varlen_attention": model_attention.varlen_attention,
    "attention_backward": model_attention.attention_backward,
    "paged_decode": model_attention.paged_decode,
    "mla_decode": model_attention.mla_decode,
    "cross_entropy": model_losses.cross_entropy,
}
_OTHERS = {
    "window_attention": others.window_attention,
    "convolution": others.convolution,
    "int8_matmul": partial(
        others.quantized_matmul, 4096, True, (128, 128, 128, 8, 3), (256, 128, 128, 8, 3), (128, 256, 64, 8, 3)
    ),
    "w8a16_prefill": partial(others.quantized_matmul, 4096, False, *_PREFILL_TILES),
    "w8a16_decode": partial(
        others.quantized_matmul, 16, False, (16, 64, 128, 4, 4), (16, 64, 256, 4, 4), (16, 32, 256, 4, 4)
    ),
    "linear_attention": others.linear_attention,
    "rms_norm_backward": partial(others.rms_norm_backward, 132),
    "top_k": others.top_k,
}
_ANY_SIZE = {
    "attention_96": partial(
        any_size.attention, 96, (128, 128, 8, 2), (128, 128, 8, 3), (128, 64, 8, 3), (64, 64, 4, 3)
    ),
    "attention_192": partial(any_size.attention, 192, (128, 64, 8, 2), (128, 32, 8, 4), (64, 64, 4, 2), (64, 64, 4, 3)),
    "layer_norm_backward_5120": any_size.layer_norm_backward,
    "matmul_192": any_size.matmul,
}

_SUITES = (
    ("basic", "kernels.py", _BASIC),
    ("models", "model_kernels.py", _MODELS),
    ("others", "other_kernels.py", _OTHERS),
    ("any_size", "any_size_kernels.py", _ANY_SIZE),
)
ROWS = {f"{suite}.{name}": Row(suite, file, build) for suite, file, rows in _SUITES for name, build in rows.items()}
