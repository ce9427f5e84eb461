"""Each kind of finding is followed: the answer stays right, and the time falls by much of what the finding said."""

import math
from dataclasses import replace

import numpy as np
import pytest
from loading import load_kernels

import tilekit as tk
import tilekit.language as tl
from tilekit._estimate.findings import spill_remark
from tilekit._estimate.work import Build
from tilekit._runtime.compiled import variant_of

KERNELS = load_kernels("tilekit", "probe_kernels.py")
RANDOM = np.random.default_rng(0)


def data(is_small, dtype, *shape):
    return RANDOM.standard_normal(shape).astype(dtype) if is_small else tk.MockTensor(dtype, shape)


def column_sum(is_small, BN=64, BM=32, STAGES=1, **options):
    n = 256 if is_small else 8192
    x, out = data(is_small, np.float16, n, n), data(is_small, np.float32, n)
    settings = {"BM": BM, "BN": BN, "STAGES": STAGES, **options}
    return KERNELS.column_sum[(n // BN,)], (x, out, n, n), settings, lambda: (out, x.sum(0, np.float32))


def softmax(is_small, **settings):
    rows = 2 if is_small else 65536
    x, out = (data(is_small, np.float32, rows, 208) for _ in range(2))
    return (
        KERNELS.padded_softmax[(rows,)],
        (x, out, 208),
        settings,
        lambda: (out, np.exp(x) / np.exp(x).sum(1)[:, None]),
    )


def norm(is_small, **settings):
    rows = 2 if is_small else 8192
    x, out = (data(is_small, np.float16, rows, 8192) for _ in range(2))
    expected = lambda: (out, x / np.sqrt(np.square(x, dtype=np.float32).mean(1))[:, None])  # noqa: E731
    return KERNELS.two_pass_norm[(rows,)], (x, out, 8192), settings, expected


def copy(is_small, by_rows=True, BLOCK=1024):
    n = 1024 if is_small else 4096
    x, out = (data(is_small, np.float32, n, n) for _ in range(2))
    source = np.ascontiguousarray(x.T) if is_small and not by_rows else x
    arguments = source, out, n, *((1, n) if by_rows else (n, 1))
    return KERNELS.strided_copy[(n // BLOCK, n)], arguments, {"BLOCK": BLOCK}, lambda: (out, x)


def w4a16(is_small, BN=64, **changes):
    n, k = (128, 128) if is_small else (14336, 4096)
    x, scales, out = (data(is_small, np.float16, *shape) for shape in ((16, k), (k // 128, n), (16, n)))
    packed = RANDOM.integers(0, 2**31, (k // 8, n), np.int32) if is_small else tk.MockTensor(np.int32)

    def expected():
        levels = (packed[:, None] >> 4 * np.arange(8)[:, None] & 15).reshape(k, n) - 8
        return out, x.astype(np.float32) @ (levels * scales)

    settings = {"BN": BN, "BK": 32, "IN_FLOAT32": False} | changes
    return KERNELS.w4a16[(n // BN,)], (x, packed, scales, out, n, k), settings, expected


@tk.jit
def repeat_rows(x, out, N, ONCE: tl.constexpr):
    block = tl.program_id(0) % 64  # few enough to stay in L2
    rows, columns = block * 64 + tl.arange(0, 64), tl.arange(0, 128)
    if ONCE:
        tile = tl.load(x + (block * 8 + tl.arange(0, 8))[None, :] * N + columns[:, None])
    else:
        tile = tl.load(x + (rows // 8)[None, :] * N + columns[:, None])
    tl.store(out + tl.program_id(0), tl.sum(tile) * (8 if ONCE else 1))


def repeats(is_small, ONCE):
    programs = 2 if is_small else 32768
    x, out = data(is_small, np.float32, programs, 8 * 128), data(is_small, np.float32, programs)
    return repeat_rows[(programs,)], (x, out, 128), {"ONCE": ONCE}, lambda: (out, 8 * x.sum(1))


def matmul(is_small, n=4096, **changes):
    n, settings = 256 if is_small else n, {"BM": 64, "BN": 64, "BK": 64} | changes
    a, b, out = (data(is_small, np.float16, n, n) for _ in range(3))
    launch = load_kernels("tilekit").matmul[(n // settings["BM"] * n // settings["BN"],)]
    return launch, (a, b, out, n, n, n), settings, lambda: (out, a.astype(np.float32) @ b)


@tk.jit
def doubled_rows(x, out, steps, IN_PLACE: tl.constexpr):
    i = tl.program_id(0) * steps * 256 + tl.arange(0, 256)
    for step in tl.range(steps, num_stages=6):
        tl.store((x if IN_PLACE else out) + i + step * 256, 2 * tl.load(x + i + step * 256))


def doubling(is_small, IN_PLACE):
    programs, steps = (2, 3) if is_small else (264, 512)
    x, out = (data(is_small, np.float32, programs, steps, 256) for _ in range(2))
    return doubled_rows[(programs,)], (x, out, steps), {"IN_PLACE": IN_PLACE}, lambda: (out, 2 * x)


@tk.jit
def iterated(x, out, steps, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i)
    for _ in range(steps):
        value = value * 0.5 + 1
    tl.store(out + i, value)


def arithmetic(is_small, BLOCK):
    n, steps = (BLOCK, 2) if is_small else (16384 * 400, 512)
    x, out = (data(is_small, np.float32, n) for _ in range(2))
    return iterated[(n // BLOCK,)], (x, out, steps), {"BLOCK": BLOCK}, lambda: (out, x / 4 + 1.5)


@tk.jit
def chained(q, k, v, out, N, OTHER: tl.constexpr, IN_BRANCH: tl.constexpr, READS_SUM: tl.constexpr):
    rows, d = tl.arange(0, 64)[:, None], tl.arange(0, 64)
    own = (tl.program_id(0) * 64 + rows) * 64 + d
    queries, acc = tl.load(q + own), tl.zeros((64, 64), tl.float32)
    least = tl.zeros((64,), tl.float32)
    for n in range(0, N, 64):
        keys = tl.load(k + (n + rows) * 64 + d, n + rows < N, OTHER)
        weights = tl.maximum(tl.dot(queries, keys.T), 0).to(tl.float16)
        if not IN_BRANCH or n + 32 < N:
            acc = tl.dot(weights, tl.load(v + (n + rows) * 64 + d), acc)
        if READS_SUM:
            least = tl.minimum(least, tl.min(acc, 1))
    tl.store(out + own, acc - least[:, None])


def attention(is_small, **changes):
    programs, n = (1, 128) if is_small else (132, 8192)
    q, k, v = (data(is_small, np.float16, rows, 64) for rows in (programs * 64, n, n))
    out = data(is_small, np.float32, programs * 64, 64)
    settings = {"OTHER": 0, "IN_BRANCH": False, "READS_SUM": False} | changes
    expected = lambda: (out, np.maximum(q @ k.T, 0).astype(np.float32) @ v)  # noqa: E731
    return chained[(programs,)], (q, k, v, out, n), settings, expected


@tk.jit
def total_of(x, out, BLOCK: tl.constexpr, EACH: tl.constexpr, TYPE: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.erf(tl.erf(tl.load(x + i).to(TYPE))).to(tl.float32)
    if EACH:
        tl.atomic_add(out + 0 * i, value)
    else:
        tl.atomic_add(out, tl.sum(value))


def total(is_small, BLOCK=4096, EACH=False, TYPE=tl.float32):
    n, erf = BLOCK if is_small else 1 << 26, np.vectorize(math.erf)
    x, out = data(is_small, np.float16, n), np.zeros(1, np.float32)
    settings = {"BLOCK": BLOCK, "EACH": EACH, "TYPE": TYPE}
    return total_of[(n // BLOCK,)], (x, out), settings, lambda: (out, erf(erf(x)).sum())


CASES = [
    ("latency", "tl.range(..., num_stages=8)", column_sum, {"STAGES": 1}, {"STAGES": 8}),
    ("latency", "Use num_stages=3", w4a16, {"num_stages": 1}, {"num_stages": 3}),
    ("latency", "tl.range(..., num_stages=5)", column_sum, {"STAGES": 3}, {"STAGES": 5}),
    ("short steps", "4 times as large", w4a16, {"num_stages": 3}, {"BK": 128, "num_stages": 3}),
    ("producer", "other=0", attention, {"OTHER": 1}, {}),
    ("overlap", "only after the loop", attention, {"READS_SUM": True}, {}),
    ("latency", "out of the branch", attention, {"IN_BRANCH": True}, {}),
    ("atomics", "Combine them first", total, {"BLOCK": 1024, "EACH": True}, {"BLOCK": 1024}),
    ("atomics", "4 or more times", total, {"BLOCK": 256}, {"BLOCK": 1024}),
    ("float64", "Use float32", total, {"BLOCK": 1024, "TYPE": tl.float64}, {"BLOCK": 1024}),
    ("waves", "whole number of waves", arithmetic, {"BLOCK": 16384}, {"BLOCK": 2048}),
    ("tiles", "larger tiles", matmul, {"BM": 64, "BN": 64}, {"BM": 128, "BN": 64}),
    ("spills", "num_warps=8", matmul, {"BM": 128, "BN": 256}, {"BM": 128, "BN": 256, "num_warps": 8}),
    ("pipeline", "different arguments", doubling, {"IN_PLACE": True}, {"IN_PLACE": False}),
    ("waves", "4 times as many programs", column_sum, {"BN": 256, "STAGES": 6}, {"BN": 64, "BM": 128, "STAGES": 6}),
    ("spills", "Raise maxnreg", column_sum, {"BM": 128, "maxnreg": 32}, {"BM": 128}),
    ("idle lanes", "256 elements", softmax, {"BLOCK": 4096}, {"BLOCK": 256}),
    ("idle lanes", "num_warps=8", softmax, {"BLOCK": 256, "num_warps": 16}, {"BLOCK": 256, "num_warps": 8}),
    ("cache", "keep it in registers", norm, {"BLOCK": 1024}, {"BLOCK": 8192}),
    ("small programs", "larger tile", copy, {"BLOCK": 128}, {"BLOCK": 1024}),
    ("coalesce", "contiguous copy", copy, {"by_rows": False}, {"by_rows": True}),
    ("accelerate-matmul", "16-bit operands", w4a16, {"IN_FLOAT32": True}, {"IN_FLOAT32": False}),
    ("repeated loads", "distinct elements", repeats, {"ONCE": False}, {"ONCE": True}),
    ("occupancy", "fewer stages", w4a16, {"BN": 32, "BK": 128, "num_stages": 16}, {"BN": 32, "BK": 128}),
]


@pytest.mark.parametrize(("topic", "remedy", "problem", "before", "after"), CASES, ids=[case[0] for case in CASES])
def test_a_remedy_keeps_the_answer_and_saves_time(topic, remedy, problem, before, after):
    def explained(settings):
        launch, arguments, options, _ = problem(False, **settings)
        return tk.explain(launch, *arguments, gpu="H100", **options)

    slow, fast = explained(before), explained(after)
    finding = slow.findings().head(2).query("topic == @topic").iloc[0]
    assert remedy in finding.remedy and finding.share > 0.1
    assert 1 - fast.estimated_us / slow.estimated_us > finding.share / 2

    launch, arguments, options, expected = problem(True, **after)
    with tk.use_device("cpu"):
        launch(*arguments, **options)
    np.testing.assert_allclose(*expected(), rtol=0.02, atol=0.1)


@pytest.mark.parametrize("loss", [{"num_stages": 1}, {"disable": ["producer"]}], ids=str)
def test_a_lost_producer_is_priced_near_what_it_gains(loss):
    def explained(**settings):
        launch, arguments, options, _ = attention(False, **settings)
        return tk.explain(launch, *arguments, gpu="H100", **options)

    slow = explained(**loss)
    assert slow.findings().share[0] == pytest.approx(1 - explained().estimated_us / slow.estimated_us, abs=0.1)


def test_only_as_many_stages_are_advised_as_fit():
    launch, arguments, options, _ = column_sum(False, BN=256, BM=96, STAGES=2)
    findings = tk.explain(launch, *arguments, gpu="H100", **options).findings()
    assert "num_stages=3" in findings.query("topic == 'latency'").remedy.item()


def test_spills_are_the_first_remark_once_there_is_machine_code():
    launch, arguments, options, _ = column_sum(False, BM=128, maxnreg=32)
    compiled = KERNELS.column_sum.compile(*arguments, target="sm_90", **options)
    assert compiled.spills and f"spills {compiled.spills} registers" in compiled.remarks().message[0]


@pytest.mark.parametrize("disable, option", [([], 'disable=["producer"]'), (["producer"], "maxnreg=255")])
def test_a_kernel_that_spills_for_the_sake_of_more_blocks_is_told_so(disable, option):
    launch, arguments, options, _ = matmul(False, BM=64, BN=64, num_stages=2, disable=disable)
    build = Build.of(variant_of(launch.kernel.compile(*arguments, target="sm_90", **options)).compilation)
    assert f"With {option}, it may keep up to 255" in spill_remark(replace(build, spills=9)).remedy


def test_no_hint_is_advised_for_indices_that_repeat():
    @tk.jit
    def pages(table, out):
        t = tl.arange(0, 1024)
        tl.store(out + t, tl.load(table + t // 16))

    remark = pages.compile(*[tk.MockTensor(np.int32)] * 2, target="sm_90").remarks().iloc[0]
    assert "`t // 16` is the same for several neighbours" in remark.message and "tl.broadcast_to" in remark.remedy


@tk.jit
def walked(x, indices, out, n, BLOCK: tl.constexpr, GATHERS: tl.constexpr):
    at, total = 0, tl.zeros((BLOCK,), tl.float32)
    while at <= n - 1:  # with <, it would be compiled as a for loop
        i = tl.program_id(0) * n + at + tl.arange(0, BLOCK)
        total += tl.load(x + (tl.load(indices + i) if GATHERS else i))
        at += BLOCK
    tl.store(out + tl.program_id(0), tl.sum(total))


def walk(programs, n, BLOCK, indices=None, gpu="H100"):
    x, table = tk.MockTensor(np.float32), tk.MockTensor(np.int32) if indices is None else indices
    return tk.explain(walked[(programs,)], x, table, x, n, BLOCK, indices is not None, gpu=gpu)


def test_a_while_loop_is_promised_what_a_for_loop_with_those_stages_gains():
    @tk.jit
    def counted(x, out, n):
        total = tl.zeros((256,), tl.float32)
        for at in tl.range(0, n, 256, num_stages=8):
            total += tl.load(x + tl.program_id(0) * n + at + tl.arange(0, 256))
        tl.store(out + tl.program_id(0), tl.sum(total))

    slow, fast = (
        walk(132, 1 << 16, 256),
        tk.explain(counted[(132,)], *[tk.MockTensor(np.float32)] * 2, 1 << 16, gpu="H100"),
    )
    finding = slow.findings().iloc[0]
    assert "for loop over tl.range(..., num_stages=8)" in finding.remedy
    assert finding.share == pytest.approx(1 - fast.estimated_us / slow.estimated_us, abs=0.05)


def test_a_loop_that_loads_in_batches_is_promised_no_more_than_stages_gain():
    @tk.jit
    def summed(x, out, n, STAGES: tl.constexpr):
        total = tl.zeros((256,), tl.float32)
        for at in tl.range(0, n, 256, num_stages=STAGES):
            total += tl.load(x + tl.program_id(0) * n + at + tl.arange(0, 256))
        tl.store(out + tl.program_id(0), tl.sum(total))

    x = tk.MockTensor(np.float32)
    batched, staged = (tk.explain(summed[(132,)], x, x, 1 << 16, stages, gpu="H100") for stages in (None, 8))
    finding, gain = batched.findings().iloc[0], 1 - staged.estimated_us / batched.estimated_us
    assert "num_stages=8" in finding.remedy and gain / 2 < finding.share < gain + 0.05


def test_a_loop_that_runs_once_is_not_told_to_prefetch():
    assert "latency" not in set(walk(1 << 16, 256, 256).findings().topic)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_hint_is_advised_only_for_indices_that_do_count_up(is_shuffled):
    indices = (RANDOM.permutation if is_shuffled else np.arange)(1 << 18).astype(np.int32)
    remedy = walk(256, 1024, 1024, indices).findings().query("topic == 'coalesce'").remedy.item()
    assert ("tl.max_contiguous" in remedy) != is_shuffled


def test_the_warps_that_are_advised_for_a_tile_of_any_size_are_a_power_of_two():
    launch, arguments, options, _ = arithmetic(False, BLOCK=96)
    findings = tk.explain(launch, *arguments, gpu="H100", num_warps=16, **options).findings()
    assert "num_warps=4," in findings.query("topic == 'idle lanes'").remedy.item()


def test_a_loop_that_runs_until_it_converges_is_followed_with_the_real_values():
    @tk.jit
    def halve(x):
        i = tl.program_id(0) * 256 + tl.arange(0, 256)
        value = tl.load(x + i)
        while tl.max(value) > 1:
            value *= 0.5
        tl.store(x + i, value)

    few, many = (tk.explain(halve[(8192,)], np.full(1 << 21, start, np.float32), gpu="H100") for start in (2, 2**40))
    assert not many.notes and many.estimated_us > 2 * few.estimated_us


def test_a_tiny_launch_is_not_told_how_little_its_tiles_reuse():
    launch, arguments, options, _ = matmul(False, n=128)
    assert "tiles" not in set(tk.explain(launch, *arguments, gpu="H100", **options).findings().topic)
