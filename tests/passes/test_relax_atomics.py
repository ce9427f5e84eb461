import re

import numpy as np
import pytest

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
    elif ALSO == "progress":
        tl.atomic_max(counter, tl.program_id(0), sem="relaxed")


def first_order(also):
    text = gradients.compile(SINGLES, SINGLES, SINGLES, COUNTS, also, target="sm_90").asm["ttgir"]
    return re.search(r"tt.atomic_rmw fadd, (\w+)", text)[1]


@pytest.mark.parametrize("also", ["nothing", "maximum", "store"])
def test_atomics_that_only_accumulate_are_relaxed(also):
    assert first_order(also) == "relaxed"


@pytest.mark.parametrize(
    "also", ["result", "read back", "count in floats", "progress", "volatile load", "system scope"]
)
def test_a_kernel_that_may_signal_keeps_its_orders(also):
    assert first_order(also) == "acq_rel"
