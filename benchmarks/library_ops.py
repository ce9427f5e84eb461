"""Operations of liger-kernel, fla-core and torch.compile, each beside a reference in plain PyTorch.

The libraries are imported when an operation is built, so they get whichever `triton` is installed by then.
"""

import functools
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F


@dataclass(frozen=True)
class Setting:
    device: str
    dtype: torch.dtype
    rows: int
    width: int
    vocabulary: int
    sequence: tuple[int, int, int, int]  # batch, time, heads, head size

    def random(self, *shape: int, dtype: torch.dtype | None = None) -> torch.Tensor:
        return torch.randn(shape, device=self.device).to(dtype or self.dtype)

    def matrix(self) -> torch.Tensor:
        return self.random(self.rows, self.width)

    def vector(self) -> torch.Tensor:
        return self.random(self.width)

    def labels(self, classes: int) -> torch.Tensor:
        return torch.randint(classes, (self.rows,), device=self.device)

    def log_probabilities(self) -> torch.Tensor:
        return self.random(self.rows, self.width, dtype=torch.float32).log_softmax(-1)


SMALL = Setting("cpu", torch.float32, 6, 96, 200, (1, 80, 1, 32))
LARGE = Setting("cuda", torch.bfloat16, 8192, 4096, 32000, (4, 1024, 16, 128))


@dataclass(frozen=True)
class Operation:
    function: Callable[..., Any]
    reference: Callable[..., Any]
    inputs: Sequence[torch.Tensor]  # those that get gradients

    def errors(self) -> list[float]:
        """The relative error of each result and each gradient, against the reference in float32."""
        got, want = run(self.function, self.inputs), run(self.reference, [x.float() for x in self.inputs])
        return [((a.float() - b).norm() / b.norm()).item() for a, b in zip(got, want, strict=True)]


def run(function: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Forward and backward. The function gets copies, because many kernels work in place."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    results = function(*(x.clone() for x in leaves))
    results = [x for x in (results if isinstance(results, tuple) else [results]) if x is not None]
    kept = [x.detach().clone() for x in results]
    # The same on every call, and exact in bfloat16.
    seeded = torch.Generator(leaves[0].device).manual_seed(0)
    weights = [torch.randn(x.shape, device=x.device, generator=seeded).bfloat16().to(x.dtype) for x in results]
    return [*kept, *torch.autograd.grad(results, leaves, weights)]


OPERATIONS: dict[str, Callable[[Setting], Operation]] = {}


def operation(build: Callable[[Setting], Operation]) -> Callable[[Setting], Operation]:
    OPERATIONS[build.__name__] = build
    return build


def liger(name: str, *options: Any) -> Callable[..., Any]:
    function = getattr(importlib.import_module("liger_kernel.ops"), f"Liger{name}Function")
    return lambda *inputs: function.apply(*inputs, *options)


def rms_norm(x: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * scale


def layer_norm(x: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
    return F.layer_norm(x, scale.shape, scale, shift, 1e-6)


@operation
def liger_rms_norm(s: Setting) -> Operation:
    return Operation(liger("RMSNorm", 1e-6), rms_norm, [s.matrix(), s.vector()])


@operation
def liger_add_rms_norm(s: Setting) -> Operation:
    inputs = [s.matrix(), s.matrix(), s.vector()]
    return Operation(liger("FusedAddRMSNorm", 1e-6), lambda x, y, scale: (rms_norm(x + y, scale), x + y), inputs)


@operation
def liger_layer_norm(s: Setting) -> Operation:
    return Operation(liger("LayerNorm", 1e-6), layer_norm, [s.matrix(), s.vector(), s.vector()])


@operation
def liger_group_norm(s: Setting) -> Operation:
    # The library sums the gradients with atomics of the inputs' type, which in bfloat16 loses them.
    inputs = [x.float() for x in (s.random(s.rows // 6, 6, s.width), s.random(6), s.random(6))]
    return Operation(liger("GroupNorm", 6, 3, 1e-6), lambda x, *affine: F.group_norm(x, 3, *affine, 1e-6), inputs)


@operation
def liger_dyt(s: Setting) -> Operation:
    inputs = [s.matrix(), s.random(1), s.vector(), s.vector()]
    return Operation(liger("DyT"), lambda x, alpha, scale, shift: (alpha * x).tanh() * scale + shift, inputs)


@operation
def liger_swiglu(s: Setting) -> Operation:
    return Operation(liger("SiLUMul"), lambda a, b: F.silu(a) * b, [s.matrix(), s.matrix()])


@operation
def liger_geglu(s: Setting) -> Operation:
    return Operation(liger("GELUMul"), lambda a, b: F.gelu(a, approximate="tanh") * b, [s.matrix(), s.matrix()])


@operation
def liger_rope(s: Setting) -> Operation:
    size = s.sequence[-1]
    angles = s.random(1, s.rows, size // 2).repeat(1, 1, 2)
    cos, sin = angles.cos(), angles.sin()

    def rotate(x: torch.Tensor) -> torch.Tensor:
        return x * cos + torch.cat([-x[..., size // 2 :], x[..., : size // 2]], -1) * sin

    inputs = [s.random(1, s.rows, s.width // size, size).transpose(1, 2) for _ in range(2)]
    return Operation(liger("Rope", cos, sin), lambda q, k: (rotate(q), rotate(k)), inputs)


@operation
def liger_softmax(s: Setting) -> Operation:
    return Operation(liger("Softmax"), lambda x: x.softmax(-1), [s.matrix()])


@operation
def liger_cross_entropy(s: Setting) -> Operation:
    labels = s.labels(s.vocabulary)
    labels[1] = -100
    inputs = [s.random(s.rows, s.vocabulary)]
    return Operation(liger("CrossEntropy", labels, None), lambda x: F.cross_entropy(x, labels), inputs)


@operation
def liger_kl_div(s: Setting) -> Operation:
    target = s.log_probabilities().exp()
    reference = functools.partial(F.kl_div, target=target, reduction="batchmean")
    return Operation(liger("KLDivLoss", target), reference, [s.log_probabilities()])


@operation
def liger_tvd(s: Setting) -> Operation:
    q = s.log_probabilities().exp()
    return Operation(liger("TVDLoss", q), lambda p: (p - q).abs().sum() / (2 * s.rows), [s.log_probabilities().exp()])


@operation
def liger_jsd(s: Setting) -> Operation:
    log_p = s.log_probabilities()

    def reference(log_q: torch.Tensor) -> torch.Tensor:
        log_mean = ((log_p.exp() + log_q.exp()) / 2).log()
        return (log_p.exp() * (log_p - log_mean) + log_q.exp() * (log_q - log_mean)).sum() / (2 * s.rows)

    return Operation(liger("JSD", log_p), reference, [s.log_probabilities()])


def fla(module: str, name: str, **options: Any) -> Callable[..., Any]:
    return functools.partial(getattr(importlib.import_module(f"fla.ops.{module}"), name), **options)


def queries_keys_values(s: Setting) -> list[torch.Tensor]:
    return [s.random(*s.sequence), F.normalize(s.random(*s.sequence), dim=-1), s.random(*s.sequence)]


@operation
def fla_chunk_linear_attn(s: Setting) -> Operation:
    reference = fla("linear_attn.naive", "naive_recurrent_linear_attn")
    return Operation(fla("linear_attn", "chunk_linear_attn", normalize=False), reference, queries_keys_values(s))


@operation
def fla_chunk_gla(s: Setting) -> Operation:
    inputs = [*queries_keys_values(s), F.logsigmoid(s.random(*s.sequence)) / 8]
    return Operation(fla("gla", "chunk_gla"), fla("gla.naive", "naive_recurrent_gla"), inputs)


@operation
def fla_recurrent_gla(s: Setting) -> Operation:
    inputs = [*queries_keys_values(s), F.logsigmoid(s.random(*s.sequence)) / 8]
    return Operation(fla("gla", "fused_recurrent_gla"), fla("gla.naive", "naive_recurrent_gla"), inputs)


@operation
def fla_chunk_delta_rule(s: Setting) -> Operation:
    def reference(*inputs: torch.Tensor) -> torch.Tensor:
        return fla("delta_rule.naive", "delta_rule_recurrence")(*(x.transpose(1, 2) for x in inputs))[0].transpose(1, 2)

    inputs = [x.bfloat16() for x in (*queries_keys_values(s), s.random(*s.sequence[:3]).sigmoid())]
    return Operation(fla("delta_rule", "chunk_delta_rule"), reference, inputs)


@operation
def fla_hgrn(s: Setting) -> Operation:
    shape = (*s.sequence[:2], s.width)
    inputs = [s.random(*shape), F.logsigmoid(s.random(*shape))]
    return Operation(fla("hgrn", "fused_recurrent_hgrn"), fla("hgrn.naive", "naive_recurrent_hgrn"), inputs)


def compiled(function: Callable[..., Any], *inputs: torch.Tensor) -> Operation:
    return Operation(torch.compile(function, fullgraph=True, options={"cpu_backend": "triton"}), function, inputs)


@operation
def compile_bias_gelu(s: Setting) -> Operation:
    return compiled(lambda x, bias: F.gelu(x + bias), s.matrix(), s.vector())


@operation
def compile_layer_norm(s: Setting) -> Operation:
    return compiled(layer_norm, s.matrix(), s.vector(), s.vector())


@operation
def compile_cross_entropy(s: Setting) -> Operation:
    labels = s.labels(s.vocabulary)
    return compiled(lambda x: F.cross_entropy(x, labels), s.random(s.rows, s.vocabulary))


@operation
def compile_transposed_sum(s: Setting) -> Operation:
    return compiled(lambda x, y: (x + y.T).tanh(), s.matrix(), s.random(s.width, s.rows))


@operation
def compile_embedding(s: Setting) -> Operation:
    labels = s.labels(s.rows)
    return compiled(lambda table: table[labels].sigmoid(), s.matrix())


@operation
def compile_cumsum(s: Setting) -> Operation:
    return compiled(lambda x: x.sin().cumsum(-1), s.matrix())


@operation
def compile_flex_attention(s: Setting) -> Operation:
    """Causal, with a bias that falls with the distance."""
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    batch, time, heads, size = s.sequence
    blocks = create_block_mask(lambda _, head, query, key: query >= key, None, None, time, time, s.device)

    def biased(score: torch.Tensor, _: torch.Tensor, head: torch.Tensor, query: torch.Tensor, key: torch.Tensor) -> Any:
        return score - 0.01 * (query - key)

    def reference(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        places = torch.arange(time, device=s.device)
        distance = places[:, None] - places
        return F.scaled_dot_product_attention(q, k, v, torch.where(distance >= 0, -0.01 * distance, -torch.inf))

    attend = torch.compile(lambda q, k, v: flex_attention(q, k, v, biased, blocks), fullgraph=True)
    return Operation(attend, reference, [s.random(batch, heads, time, size) for _ in "qkv"])
