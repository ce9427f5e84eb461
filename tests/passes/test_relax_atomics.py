import re

import numpy as np
import pytest
from devices.support import same, small_ints
from devices.test_scheduled_loops import exact, tile

import tilekit as tk
import tilekit.language as tl

SINGLES, COUNTS = map(tk.MockTensor, (np.float32, np.int32))


@tk.jit
def gradients(x, total, other, counter, ALSO: tl.constexpr):
    i = tl.arange(0, 1024)
    row = tl.load(x + i, volatile=ALSO == "volatile load")
    before = tl.atomic_add(total + i, row, scope="sys" if ALSO == "system scope" else None)
    if ALSO == "maximum":
        tl.atomic_max(other, tl.max(row))
    elif ALSO == "store":
        tl.store(other + i, row)
    elif ALSO == "result":
        tl.store(other + i, before)
    elif ALSO == "read back":
        tl.store(other + i, tl.load(total + 1023 - i))
    elif ALSO == "count in floats":
        tl.atomic_add(other, 1.0)
    elif ALSO == "release":
        tl.atomic_add(other + i, row, sem="release")
    elif ALSO == "progress":
        tl.atomic_max(counter, tl.program_id(0), sem="relaxed")


def first_order(also):
    text = gradients.compile(SINGLES, SINGLES, SINGLES, COUNTS, also, target="sm_90").asm["ttgir"]
    return re.search(r"tt.atomic_rmw fadd, (\w+)", text)[1]


@tk.jit
def split_matmul(a, b, out, largest, K):
    i, j, acc = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for start in range(tl.program_id(1) * 64, K, tl.num_programs(1) * 64):
        acc = tl.dot(tl.load(tile(a, K, i, start + j)), tl.load(tile(b, 64, start + j, j)), acc)
    tl.store(tile(out + tl.program_id(1) * 64, 128, i, j), acc)
    tl.atomic_max(largest, tl.max(acc))


def test_a_split_matmul_that_keeps_its_maximum_is_persistent_and_stores_by_tma():
    a, b = small_ints(0, (320, 384), np.float16), small_ints(1, (384, 64), np.float16)
    out, largest = np.zeros((320, 2, 64), np.float32), np.zeros(1, np.float32)
    with tk.use_device("sim:sm_90"):
        compiled = split_matmul[(5, 2)](a, b, out, largest, 384)
    same(out.sum(1), exact(a, b))
    assert largest == out.max() and "tk.staged_store" in compiled.asm["ttgir"]
    assert "Each block runs many programs" in " ".join(compiled.remarks().message)


@pytest.mark.parametrize("also", ["nothing", "maximum", "store"])
def test_atomics_that_only_accumulate_are_relaxed(also):
    assert first_order(also) == "relaxed"


@pytest.mark.parametrize(
    "also", ["result", "read back", "count in floats", "release", "progress", "volatile load", "system scope"]
)
def test_a_kernel_that_may_signal_keeps_its_orders(also):
    assert first_order(also) == "acq_rel"
