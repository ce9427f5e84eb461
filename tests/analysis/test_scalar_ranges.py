"""The ranges that a launch finds by computing its scalars for every program."""

import numpy as np
import pytest
from analysis.test_random_programs import NUMBERS, OUTPUTS, PROGRAMS, SIZE, Program
from hypothesis import given, settings
from hypothesis import strategies as st

import tilekit as tk
import tilekit.language as tl
from tilekit._analysis import axis_info_at_launch, false_claim
from tilekit._analysis.scalar_ranges import MAX_EXECUTIONS, scalar_ranges
from tilekit._interpreter import interpret
from tilekit._ir import Module
from tilekit._ir.loops import loops_in
from tilekit._memory import HostArray
from tilekit._runtime.compiled import variant_of
from tilekit._targets import Options


@tk.jit
def scalars(out, a, b, BODY: tl.constexpr):
    BODY(out, tl.program_id(0), a, b)


def stored_range(body, grid, a=40, b=24):
    """Of the value that `body` stores, or None."""
    function = variant_of(scalars.compile(np.zeros(1, np.int64), a, b, body)).compilation.function()
    (store,) = (op for op in function.body.walk() if op.name == "tt.store")
    found = scalar_ranges(function, grid, dict(zip(function.body.arguments[1:], (a, b)))).get(store["value"])
    return found and (found.low, found.high)


@tk.jit
def grouped_column(out, pid, rows, columns):
    per_group = 16 * columns
    height = tl.minimum(rows - pid // per_group * 16, 16)
    tl.store(out, pid % per_group // height)


@tk.jit
def after_a_return(out, pid, a, b):
    if pid < a:
        return
    tl.store(out, pid - a)


@tk.jit
def from_either_branch(out, pid, a, b):
    if pid < a:  # noqa: SIM108
        distance = a - pid
    else:
        distance = (pid - a) * 2 + 3
    tl.store(out, distance)


@tk.jit
def two_axes(out, pid, a, b):
    tl.store(out, tl.maximum(pid, tl.program_id(2)) - pid + tl.num_programs(1))


@tk.jit
def over_tiles(out, pid, a, b):
    for tile in range(pid, a, tl.num_programs(0)):
        tl.store(out, tile - pid)


@tk.jit
def counted_tiles(out, pid, a, b):
    other = pid + 5
    for tile in range(pid, a, 7):
        tl.store(out, other - tile)
        other += b


@pytest.mark.parametrize(
    ("body", "grid", "expected"),
    [
        (grouped_column, (40 * 24,), (0, 23)),
        (after_a_return, (50,), (0, 9)),
        (from_either_branch, (70,), (1, 61)),
        (two_axes, (3, 100, 6), (100, 105)),
        (over_tiles, (16,), (0, 32)),
        (counted_tiles, (3,), (5, 5 + 5 * 17)),
    ],
)
def test_ranges_are_exact(body, grid, expected):
    assert stored_range(body, grid) == expected


@tk.jit
def wraps_to_positive(out, pid, a, b):
    tl.store(out, pid * a * 65536)


@tk.jit
def counter_wraps(out, pid, a, b):
    counter = 0
    for _ in range(pid, b):
        tl.store(out, counter)
        counter += a * 16384


@tk.jit
def divides_by_zero(out, pid, a, b):
    tl.store(out, a // pid)


@tk.jit
def from_memory(out, pid, a, b):
    if tl.load(out) > 0:
        pid += 1
    tl.store(out, pid)


@tk.jit
def through_floats(out, pid, a, b):
    tl.store(out, tl.sqrt(pid * 1.0).to(tl.int32))


@pytest.mark.parametrize("body", [wraps_to_positive, counter_wraps, divides_by_zero, from_memory, through_floats])
def test_what_the_host_cannot_vouch_for_has_no_range(body):
    assert stored_range(body, (3,), a=65537) is None


def test_the_work_is_bounded():
    assert stored_range(after_a_return, (MAX_EXECUTIONS, 1000)) == (0, MAX_EXECUTIONS - 41)
    assert stored_range(after_a_return, (MAX_EXECUTIONS + 1,)) is None
    assert stored_range(over_tiles, (16,), a=MAX_EXECUTIONS + 1) is None


class ScalarProgram(Program):
    def statements(self, count, depth):
        for _ in range(count):
            self.scalars.append(self.b.arith("addi", self.scalars[-1], self.operand(False)))
            super().statements(1, depth)
            self.scalars.append(self.expression(False))


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.randoms(use_true_random=True), st.sampled_from(NUMBERS), st.sampled_from(NUMBERS))
def test_ranges_hold_of_the_real_values(random, aligned, free):
    function, grid, numbers = ScalarProgram(random).function, (PROGRAMS, 1, 1), {1: aligned & -16, 2: free}
    info = dict(axis_info_at_launch(function, grid, numbers, by_program=True))
    for loop in loops_in(function.body):
        del info[loop.induction_var]  # the interpreter also shows the count that ends the loop

    def observe(value, data):
        assert value not in info or false_claim(value, info[value], data) is None

    out = HostArray("out", np.zeros(PROGRAMS * OUTPUTS * SIZE, np.int64))
    interpret(Module([function]), grid, [out, *numbers.values()], Options(), observe)
