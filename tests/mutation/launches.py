"""How to launch each original at a small size. Each function gives a grid, and arguments by name."""

import itertools
from typing import NamedTuple

from mutation.launch import Table, cdiv

ATTENTION_SCALE = 0.125  # keeps scores near 1, so that every key counts in the result


def named(names, *values):
    return dict(zip(names.split(), values, strict=True))


# Matrix multiplication


class Tiling(NamedTuple):
    M: int
    N: int
    K: int
    BM: int
    BN: int
    BK: int

    @property
    def grid(self):
        return cdiv(self.M, self.BM), cdiv(self.N, self.BN)

    @property
    def tiles(self):
        return self.grid[0] * self.grid[1]

    def transposed(self):
        """N gets the larger tile, which a dot needs if its operands are to be swapped."""
        return self._replace(M=self.N, N=self.M, BM=self.BN, BN=self.BM)


def tiling(sizes, whole="", plain=False):
    """`whole` names the extents that the kernel does not mask. A `plain` one has one dot of 16-bit operands."""
    block = sizes.tile_rows(), sizes.extent(16, 32, 32, 32, 64, 64), sizes.extent(16, 32, 32, 32, 64)
    # The simulator has three persistent blocks, so with four tiles one of them runs a second program.
    counts = *sizes.pick((1, 1), (2, 1), (1, 2), (2, 2), (2, 2), (1, 4)), sizes.iterations()
    if sizes.chance(0.1) and plain and sizes.target in ("gfx942", "gfx950"):
        # Pingpong between two groups of waves takes tiles this large.
        block, counts = sizes.pick((256, 128, 64), (128, 256, 64), (256, 256, 64)), (1, 1, 3)
        sizes.options.update(num_warps=8, num_stages=sizes.pick(2, 3, 3) if sizes.target == "gfx950" else 2)
    elif sizes.fills_gpu and plain:
        block, counts = (block[0], 16, 32), (23, 24, counts[2])
    extents = [
        count * side if name in whole else sizes.ragged(count, side) for name, count, side in zip("MNK", counts, block)
    ]
    return Tiling(*extents, *block)


def strided_operands(sizes, t, dtype=None, result_dtype=None):
    stride_cm = sizes.padded(t.N)
    result = sizes.output(t.M, stride_cm, result_dtype or sizes.pick(sizes.dtype, "float32"))
    return {
        **t._asdict(),
        **named("a_ptr stride_am stride_ak", *sizes.matrix(t.M, t.K, dtype)),
        **named("b_ptr stride_bk stride_bn", *sizes.matrix(t.K, t.N, dtype, transposed=0.5)),
        **named("c_ptr stride_cm stride_cn", result, stride_cm, 1),
    }


def strided_matmul(sizes):
    t = tiling(sizes, plain=True)
    return (t.tiles,), strided_operands(sizes, t)


def split_k(sizes):
    t, splits = tiling(sizes), sizes.pick(1, 2, 2, 3)
    t = t._replace(K=t.K * splits, N=min(t.N, t.BN))
    return (1, splits, t.grid[0]), {**strided_operands(sizes, t, result_dtype="float32"), "SPLITS": splits}


def swiglu(sizes):
    t = tiling(sizes)
    operands = strided_operands(sizes, t)
    own_names = named(
        "a_ptr b_ptr c_ptr stride_am stride_ak stride_bk stride_bn stride_cm stride_cn",
        *["x_ptr", "gate_ptr", "out_ptr", "stride_xm", "stride_xk", "stride_wk", "stride_wn", "stride_om", "stride_on"],
    )
    arguments = {own_names.get(name, name): value for name, value in operands.items()}
    return (t.tiles,), {**arguments, "up_ptr": sizes.array(operands["b_ptr"].length)}


def batched_matmul(sizes):
    t = tiling(sizes)
    t = t._replace(N=min(t.N, t.BN), BK=min(t.BK, 32))
    arguments = strided_operands(sizes, t, sizes.pick("float32", sizes.dtype))
    for letter in "abc":
        one = arguments[f"{letter}_ptr"]
        arguments[f"stride_{letter}b"] = stride = one.length + -one.length % 16
        arguments[f"{letter}_ptr"] = one._replace(length=2 * stride)
    return (t.tiles, 2), arguments


def fp8_block_matmul(sizes):
    t = tiling(sizes)
    t = t._replace(BK=max(t.BK, 32), K=t.K * max(32 // t.BK, 1))
    if sizes.chance(0.4) and sizes.target == "sm_90":
        # Only a tile this large gets both a producer and paired iterations.
        t = t._replace(M=sizes.ragged(t.tiles, 128), N=sizes.ragged(1, 128), BM=128, BN=128)
        sizes.options.update(num_warps=8)
    group_n, group_k = sizes.pick(16, 32), t.BK * sizes.pick(1, 2)
    groups = cdiv(t.K, group_k)
    return (t.tiles,), {
        **strided_operands(sizes, t, sizes.pick("float8e4nv", "float8e4nv", "float8e5")),
        **named("group_n group_k", group_n, group_k),
        **named("a_scale_ptr stride_asm stride_ask", *sizes.matrix(t.M, groups, "float32")),
        **named("b_scale_ptr stride_bsk stride_bsn", *sizes.matrix(groups, cdiv(t.N, group_n), "float32")),
    }


def w4a16_matmul(sizes):
    t = tiling(sizes, whole="K")
    t = t.transposed() if sizes.chance(0.6) else t
    group_k = t.BK * (1 if t.K // t.BK % 2 else 2)
    stride = sizes.padded(t.N)
    return (t.tiles,), {
        **strided_operands(sizes, t),
        **named("q_ptr stride_qk stride_qn", sizes.input(t.K // 8, stride, "int32", 2**31 - 1), stride, 1),
        **named("scale_ptr stride_sg", sizes.input(t.K // group_k, stride), stride),
        **named("zero_ptr stride_zg", sizes.input(t.K // group_k, stride, "int32", 2**31 - 1), stride),
        "GROUP_K": group_k,
    }


def tutorial_w4a16(sizes):
    t = tiling(sizes, whole="NK")
    x, scales = sizes.input(16, t.K, "float16"), sizes.input(cdiv(t.K, 128), t.N, "float16")
    packed, out = sizes.input(t.K // 8, t.N, "int32", 2**31 - 1), sizes.output(16, t.N, "float16")
    return (t.N // t.BN,), named("x packed scales out N K BN BK", x, packed, scales, out, t.N, t.K, t.BN, t.BK)


def fused_moe(sizes):
    t, top_k = tiling(sizes), 2
    t = t._replace(N=min(t.N, t.BN))
    slots = t.BM + 2 * sizes.random.randrange(t.BM // 4)
    shuffled = sizes.random.sample(range(slots), slots)
    halves = shuffled[: slots // 2], shuffled[slots // 2 :]
    # One block for each of two experts, and a third that only returns.
    sorted_ids = [slot for own in (*halves, []) for slot in own + [slots] * (t.BM - len(own))]
    weights, stride_wk, stride_wn = sizes.matrix(t.K, t.N, transposed=0.7)
    stride_we, stride_om = weights.length + -weights.length % 16, sizes.padded(t.N)
    return (3,), {
        **t._asdict(),
        **named("x_ptr stride_xm stride_xk", *sizes.matrix(slots // top_k, t.K)),
        **named("w_ptr stride_we", weights._replace(length=2 * stride_we), stride_we),
        **named("stride_wk stride_wn", stride_wk, stride_wn),
        **named("out_ptr stride_om stride_on", sizes.output(slots, stride_om), stride_om, 1),
        **named("sorted_ids_ptr block_expert_ptr", Table(tuple(sorted_ids)), Table((1, 0, 0))),
        **named("padded_count_ptr capacity num_slots TOP_K", Table((2 * t.BM,)), 3 * t.BM, slots, top_k),
        "routing_ptr": sizes.input(slots, 1, "float32"),
    }


def quantized_matmul(sizes):
    t, a_dtype = tiling(sizes), sizes.pick("int8", sizes.dtype, sizes.dtype)
    t = t._replace(BK=max(t.BK, 32), K=t.K * max(32 // t.BK, 1))
    t = t.transposed() if sizes.chance(0.6) else t
    return (t.tiles,), {
        **t._asdict(),
        **named("a_ptr c_ptr", sizes.input(t.M, t.K, a_dtype), sizes.output(t.M, t.N, "float32")),
        **named("b_ptr stride_bk stride_bn", *sizes.matrix(t.K, t.N, "int8", transposed=0.5)),
        "scale_ptr": sizes.input(t.N, 1, "float32"),
    }


def convolution(sizes):
    t, side = tiling(sizes), sizes.pick(5, 8)
    pixels = max(t.M // side**2, 1) * side**2
    t = t._replace(M=pixels, N=min(t.N, t.BN), BK=min(t.BK, 32))
    return (t.tiles,), {
        **t._asdict(),
        **named("x_ptr w_ptr", sizes.input(pixels, t.BK), sizes.input(t.N, 9 * t.BK)),
        **named("out_ptr pixels H W C", sizes.output(pixels, t.N), pixels, side, side, t.BK),
    }


def dense_operands(sizes, t):
    result = sizes.output(t.M, t.N, sizes.pick(sizes.dtype, "float32"))
    return {**t._asdict(), "a": sizes.input(t.M, t.K), "b": sizes.input(t.K, t.N), "c": result, "out": result}


def dense_matmul(sizes):
    t = tiling(sizes, plain=True)
    return (t.tiles,), dense_operands(sizes, t)


def linear(sizes):
    t = tiling(sizes, plain=True)
    return (t.tiles,), {**dense_operands(sizes, t), "x": sizes.input(t.M, t.K), "weight": sizes.input(t.N, t.K)}


def masked_matmul(sizes):
    t = tiling(sizes, plain=True)
    return t.grid, dense_operands(sizes, t)


def unmasked_matmul(sizes):
    t = tiling(sizes, whole="MNK")
    return t.grid, dense_operands(sizes, t)


def scaled_matmul(sizes):
    sizes.dtype = "float16"
    t = tiling(sizes, whole="MN", plain=True)
    return t.grid, {**dense_operands(sizes, t), "scale": 0.5, "EARLY": sizes.chance(0.5)}


def descriptor_matmul(sizes):
    t = tiling(sizes, plain=True)
    return (sizes.pick(1, 2, cdiv(t.tiles, 2), t.tiles),), {
        **t._asdict(),
        "a": sizes.window((t.M, t.K), (t.BM, t.BK)),
        "b": sizes.window((t.K, t.N), (t.BK, t.BN)),
        "out": sizes.window((t.M, t.N), (t.BM, t.BN)),
    }


# Attention


def attention_blocks(sizes):
    """The queries of a program, the keys of an iteration, and the size of a head."""
    rows = sizes.tile_rows()
    return rows, min(rows, sizes.extent(16, 32, 32, 64)), sizes.extent(16, 32, 32, 64)


def varlen_attention(sizes):
    BM, BN, D = attention_blocks(sizes)
    lengths = [sizes.ragged(2, BM) - sizes.pick(0, 3), *sizes.pick([], [7], [BM])]
    heads, tokens = sizes.pick(1, 1, 2), sum(lengths)
    arguments = named("cu_seqlens_ptr scale", Table((0, *itertools.accumulate(lengths))), ATTENTION_SCALE)
    for name, own_heads in ("q", heads), ("k", 1), ("v", 1), ("out", heads):
        stride = sizes.padded(own_heads * D)
        arguments[f"{name}_ptr"] = (sizes.output if name == "out" else sizes.input)(tokens, stride)
        arguments |= named(f"stride_{name[0]}t stride_{name[0]}h", stride, D)
    return (2, heads, len(lengths)), {**arguments, **named("GROUP D BM BN", heads, D, BM, BN)}


def attention_backward(sizes):
    block, step, D = attention_blocks(sizes)
    step, D = min(step, 32), min(D, 32)
    heads, length, stride_t = sizes.pick(1, 1, 2), 2 * block, sizes.padded(D)
    rows = heads * length
    return (2, heads), {
        **{f"{name}_ptr": sizes.input(rows, stride_t, bound=1) for name in ("q", "k", "v", "do", "out")},
        **{f"{name}_ptr": sizes.output(rows, stride_t) for name in ("dq", "dk", "dv")},
        **{f"{name}_ptr": sizes.input(rows, 1, "float32", bound=1) for name in ("lse", "delta")},
        **named("scale length stride_h stride_t", ATTENTION_SCALE, length, length * stride_t, stride_t),
        **named("D BLOCK BM STEP", D, block, block, step),
    }


def paged_cache(sizes, BN, heads, D, row):
    """What the two decoding kernels share. A cached token takes `row` elements."""
    splits, page = sizes.pick(1, 2), sizes.pick(8, 16, 32)
    lengths = sizes.ragged(sizes.iterations() * splits, BN) - sizes.pick(0, 5), sizes.pick(3, BN + 1)
    pages, stride_slot = cdiv(lengths[0], page), sizes.padded(row)
    table = sizes.random.sample(range(2 * pages), 2 * pages)
    return {
        **named("table_ptr stride_table lengths_ptr", Table(tuple(table)), pages, Table(lengths)),
        **{name: sizes.input(2 * pages * page, stride_slot) for name in ("k_cache_ptr", "v_cache_ptr", "cache_ptr")},
        **named("stride_page stride_slot", page * stride_slot, stride_slot),
        **named("q_ptr stride_qb stride_qh", sizes.input(2 * heads, row), heads * row, row),
        "part_ptr": sizes.output(2 * heads * splits, D, "float32"),
        "lse_ptr": sizes.output(2 * heads * splits, 1, "float32"),
        **named("scale heads PAGE BN SPLITS", ATTENTION_SCALE, heads, page, BN, splits),
    }


def paged_decode(sizes):
    BH, BN, D = attention_blocks(sizes)
    group = sizes.pick(4, BH)
    arguments = paged_cache(sizes, BN, group, D, row=D)
    return (2, 1, arguments["SPLITS"]), {**arguments, **named("stride_kh GROUP D BH", D, group, D, BH)}


def mla_decode(sizes):
    BH, BN, latent = attention_blocks(sizes)
    arguments = paged_cache(sizes, BN, BH - sizes.pick(0, 3), latent, row=latent + 16)
    return (1, 2, arguments["SPLITS"]), {**arguments, **named("LATENT ROPE BH", latent, 16, BH)}


def descriptor_attention(sizes):
    BM, BN, D = attention_blocks(sizes)
    blocks, heads = sizes.pick((2, 1), (2, 2), (3, 1))
    shape = heads * blocks * BM, D
    return (blocks, heads), {
        **{name: sizes.window(shape, (BM, D)) for name in ("q", "out")},
        **{name: sizes.window(shape, (BN, D)) for name in ("k", "v")},
        **named("S scale D CAUSAL BM BN", blocks * BM, ATTENTION_SCALE, D, sizes.chance(0.5), BM, BN),
    }


def tutorial_attention(sizes):
    B, D = min(sizes.tile_rows(), 64), sizes.extent(16, 32)
    length, blocks = sizes.ragged(sizes.iterations(), B), sizes.pick(1, 2, 4)
    return (blocks,), {
        **{name: sizes.window((blocks * B, D), (B, D)) for name in ("q", "out")},
        **{name: sizes.window((length, D), (B, D)) for name in ("k", "v")},
        **named("length scale B D", length, ATTENTION_SCALE, B, D),
    }


def heads_of(sizes, heads, length, D):
    inputs = {f"{name}_ptr": sizes.input(heads * length, D) for name in "qkv"}
    return {**inputs, "out_ptr": sizes.output(heads * length, D), "length": length, "D": D}


def window_attention(sizes):
    BM, BN, D = attention_blocks(sizes)
    heads, window = sizes.pick(1, 1, 2), sizes.pick(BN, BM + 3, 2 * BM)
    constants = named("window scale slope BM BN", window, ATTENTION_SCALE, 2**-6, BM, BN)
    return (3, heads), {**heads_of(sizes, heads, sizes.ragged(3, BM), D), **constants}


def linear_attention(sizes):
    chunk, D, BV = min(sizes.tile_rows(), 64), sizes.extent(32, 64, 64), sizes.pick(16, 32)
    BV = min(BV, D)  # or the rows of its store would overlap, and either value could stay
    return (1, 2), {**heads_of(sizes, 2, sizes.iterations() * chunk, D), "CHUNK": chunk, "BV": BV}


# Kernels without a dot


def rms_norm_backward(sizes):
    sizes.any_warps()
    block, rows = sizes.extent(64, 256, 1024), 2 * sizes.iterations() - 1
    cols = sizes.ragged(1, block)
    return (2,), {
        **{name: sizes.input(rows, cols) for name in ("x_ptr", "dy_ptr", "w_ptr")},
        **named("dx_ptr dw_ptr", sizes.output(rows, cols), sizes.output(2, cols, "float32")),
        **named("rows N eps BLOCK", rows, cols, 0.01, block),
    }


def top_k(sizes):
    sizes.any_warps()
    block, experts, ranks = sizes.extent(1, 4, 16), sizes.extent(8, 64, 256), sizes.pick(2, 4)
    logits = sizes.input(2 * block, experts, sizes.pick(sizes.dtype, "float32"), bound=20)
    ids = sizes.output(2 * block, ranks, "int32")
    return (2,), named("logits_ptr ids_ptr EXPERTS TOP_K BM", logits, ids, experts, ranks, block)


def merge_splits(sizes):
    sizes.any_warps()
    rows, splits, D = 3, sizes.extent(2, 4, 16), sizes.extent(32, 128)
    part, lse = sizes.input(rows * splits, D, "float32"), sizes.input(rows, splits, "float32")
    return (rows,), named("part_ptr lse_ptr out_ptr D SPLITS", part, lse, sizes.output(rows, D), D, splits)


def cross_entropy(sizes):
    sizes.any_warps()
    block, ignored = sizes.extent(64, 256, 1024), -100
    vocab = sizes.ragged(sizes.iterations(), block)
    stride, labels = sizes.padded(vocab), Table((5, ignored, vocab - 1, 0), "int64")
    return (4,), {
        **named("logits_ptr stride_row vocab BLOCK", sizes.array(10 * stride), stride, vocab, block),
        **named("labels_ptr ignore_index loss_ptr", labels, ignored, sizes.output(4, 1, "float32")),
    }


def elementwise(sizes):
    sizes.any_warps()
    block, dtype = sizes.extent(64, 256, 1024), sizes.pick(sizes.dtype, "float32", "int32", "int8")
    n = sizes.ragged(3, block)
    inputs = {name: sizes.input(3 * block, 1, dtype, bound=50) for name in ("x", "y")}
    return (3,), {**inputs, "out": sizes.output(n, 1, dtype), "n": n, "BLOCK": block}


def transpose(sizes):
    sizes.any_warps()
    block = sizes.extent(16, 32, 64)
    rows, cols = sizes.ragged(2, block), sizes.ragged(2, block)
    source, result = sizes.input(rows, cols, bound=50), sizes.output(cols, rows)
    return (2, 2), named("src dst rows cols BLOCK", source, result, rows, cols, block)


def row_by_row(sizes, dtype=None):
    sizes.any_warps()
    block = sizes.extent(64, 256, 1024)
    cols = sizes.ragged(1, block)
    inputs = {name: sizes.array(10 * block, dtype) for name in ("x", "scale", "shift")}
    return (3,), {**inputs, "out": sizes.output(3, cols, dtype), "cols": cols, "eps": 0.01, "BLOCK": block}


def float32_rows(sizes):
    return row_by_row(sizes, "float32")


def sum_fields(sizes):
    sizes.any_warps()
    block = sizes.extent(64, 256)
    return (1,), named("records out BLOCK", sizes.input(block, 4, "float32"), sizes.output(block, 1, "float32"), block)


def sum_transposed(sizes):
    sizes.any_warps()
    side, count = sizes.extent(16, 32), sizes.iterations()
    stack, result = sizes.input(count * side, side, "float32"), sizes.output(side, side, "float32")
    return (1,), named("stack out count N", stack, result, count, side)


def one_image(sizes):
    """The tutorial's bugs are harmless with one program, a true hint and a spare row."""
    sizes.any_warps()
    rows, cols = sizes.ragged(1, 32), sizes.ragged(1, 32)
    image, result = sizes.input(32, 32, "float32"), sizes.output(32, 32, "float32")
    return (1,), named("image out rows cols start B", image, result, rows, cols, sizes.pick(4, 16), 32)


# For each original: how to launch it, and how often it is chosen. Loops of dots have the most schedules.
LAUNCHES = {
    "model_kernels.matmul": (strided_matmul, 14),
    "model_kernels.matmul_split_k": (split_k, 8),
    "model_kernels.swiglu": (swiglu, 8),
    "model_kernels.batched_matmul": (batched_matmul, 8),
    "model_kernels.fp8_block_matmul": (fp8_block_matmul, 6),
    "model_kernels.w4a16_matmul": (w4a16_matmul, 10),
    "model_kernels.fused_moe": (fused_moe, 6),
    "model_kernels.varlen_attention": (varlen_attention, 8),
    "model_kernels.attention_delta": (attention_backward, 1),
    "model_kernels.attention_dkdv": (attention_backward, 3),
    "model_kernels.attention_dq": (attention_backward, 3),
    "model_kernels.paged_decode": (paged_decode, 4),
    "model_kernels.mla_decode": (mla_decode, 4),
    "model_kernels.merge_splits": (merge_splits, 1),
    "model_kernels.cross_entropy": (cross_entropy, 3),
    "kernels.add": (elementwise, 1),
    "kernels.transpose": (transpose, 2),
    "kernels.softmax": (row_by_row, 1),
    "kernels.layer_norm": (row_by_row, 1),
    "kernels.rms_norm": (row_by_row, 1),
    "kernels.matmul": (dense_matmul, 12),
    "kernels.linear": (linear, 12),
    "kernels.matmul_tma": (descriptor_matmul, 24),
    "kernels.attention": (descriptor_attention, 12),
    "other_kernels.window_attention": (window_attention, 6),
    "other_kernels.convolution": (convolution, 4),
    "other_kernels.quantized_matmul": (quantized_matmul, 12),
    "other_kernels.linear_attention": (linear_attention, 5),
    "other_kernels.rms_norm_backward": (rms_norm_backward, 3),
    "other_kernels.top_k": (top_k, 3),
    "01_first_kernel.add": (elementwise, 1),
    "01_first_kernel.matmul": (unmasked_matmul, 8),
    "02_coalescing.scale": (elementwise, 1),
    "02_coalescing.sum_fields": (sum_fields, 1),
    "03_layouts.sum_transposed": (sum_transposed, 2),
    "05_matmul.matmul": (masked_matmul, 10),
    "06_tma_and_attention.attention": (tutorial_attention, 4),
    "07_profiling.softmax": (float32_rows, 1),
    "08_finding_bugs.double": (one_image, 1),
    "08_finding_bugs.window": (one_image, 1),
    "08_finding_bugs.total": (one_image, 1),
    "09_amd.matmul": (scaled_matmul, 8),
    "10_estimates.w4a16": (tutorial_w4a16, 1),
    "12_blackwell.matmul": (unmasked_matmul, 1),
}
