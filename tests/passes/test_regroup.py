"""The order of a routed matmul's programs. tests/devices/test_routed_programs.py checks their results."""

import itertools
import linecache

import numpy as np
import pytest
from devices import test_routed_programs as routed
from hypothesis import example, given, settings
from hypothesis import strategies as st
from passes.test_scheduler import said

import tilekit as tk
import tilekit.language as tl

BLOCKS = 3  # that the simulator gives a persistent kernel


@tk.jit
def note_blocks(x, weights, sums, blocks, experts, rows, columns, K, ORDER: tl.constexpr):
    row, column = routed.locate(rows, columns, ORDER)
    block = tl.inline_asm_elementwise("mov.u32 $0, %ctaid.x;", "=r", (), tl.int32, is_pure=True, pack=1)
    tl.store(blocks + row * columns + column, block)
    expert = tl.load(experts + row)
    if expert >= 0:
        product = routed.expert_product(x, weights, expert, column, K)
        tl.store(sums + (row * columns + column) * 64 + tl.arange(0, 64), tl.sum(product, 1))


def blocks_of(experts, columns, order):
    """For each row and column, the block that ran it."""
    rows = len(experts)
    sums, blocks = np.zeros((rows, columns, 64), np.float32), np.full((rows, columns), -1, np.int32)
    with tk.use_device("sim:sm_90"):
        arrays = routed.X, routed.WEIGHTS, sums, blocks, np.array(experts, np.int32)
        note_blocks[routed.grid_of(order, rows, columns)](*arrays, rows, columns, 32, order)
    return blocks


def in_order(experts, columns):
    """The programs that run the loop: by group of at most 16 rows, then by column."""
    for expert, run in itertools.groupby(range(len(experts)), experts.__getitem__):
        rows = list(run) if expert >= 0 else []
        for first in range(0, len(rows), 16):
            yield from ((row, column) for column in range(columns) for row in rows[first : first + 16])


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.integers(-1, 1), min_size=2, max_size=7), st.integers(2, 5), st.sampled_from(routed.ORDERS))
@example([1] * 18 + [0], 2, "grouped")
@example([0, -1, -1] * 3, 2, "rows first")
def test_the_blocks_take_each_experts_programs_in_turn(experts, columns, order):
    blocks, programs = blocks_of(experts, columns, order), list(in_order(experts, columns))
    assert [blocks[program] for program in programs] == [number % BLOCKS for number in range(len(programs))]
    assert blocks.min() >= 0


@tk.jit(do_not_specialize=["band", "band_rows", "height"])
def numbered_oddly(x, weights, runs, experts, band, band_rows, height, K):
    program = tl.program_id(0)
    expert = tl.load(experts + ((program // band * band_rows + program % height) & 7))
    sums = tl.sum(routed.expert_product(x, weights, expert, program % 5, K), 1)
    place = tl.program_id(1) * tl.num_programs(0) + program
    tl.atomic_add(runs + place * 64 + tl.arange(0, 64), tl.where(sums < 1e6, 1, 0), sem="relaxed")


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.tuples(st.integers(4, 11), st.integers(1, 2)), *[st.sampled_from([-3, 1, 2, 3, 4, 6, 2**30])] * 3)
def test_each_program_runs_once_though_its_arithmetic_only_looks_like_the_grouped_order(grid, band, band_rows, height):
    runs, experts = np.zeros((*grid, 64), np.int32), np.int32([0, 0, 0, 1, 1, 2, 2, 2])
    with tk.use_device("sim:sm_90"):
        compiled = numbered_oddly[grid](routed.X, routed.WEIGHTS, runs, experts, band, band_rows % 64, height, 32)
    assert "tk.scatter" in compiled.asm["ttgir"] and (runs == 1).all()


def test_a_launch_of_too_many_rounds_keeps_the_grids_order():
    blocks = blocks_of([0, 0] + [-1] * 200, 4, "quotient")
    assert blocks.ravel().tolist() == [number % BLOCKS for number in range(blocks.size)]


def compiled_with(kernel, **options):
    out, experts = np.zeros(16, np.float32), np.zeros(16, np.int32)
    return kernel.compile(routed.X, routed.WEIGHTS, out, experts, 7, 7, 5, 32, target="sm_90", **options)


@pytest.mark.parametrize("order", routed.ORDERS)
def test_a_remark_names_the_table(order):
    (line,) = compiled_with(routed.routed, ORDER=order).remarks().query("`pass` == 'regroup'")["line"]
    assert "expert = tl.load" in linecache.getline(routed.__file__, line)


def test_it_can_be_turned_off():
    assert "tk.scatter" not in compiled_with(routed.routed, ORDER="grouped", disable=["regroup"]).asm["ttgir"]


@pytest.mark.parametrize("form", ["own length", "own column", "no columns"])
def test_programs_that_do_not_form_such_rows_are_not_regrouped(form):
    @tk.jit
    def kernel(x, weights, out, table, used_rows, rows, columns, K):
        row, column = routed.locate(rows, columns, "quotient")
        expert, depth = tl.load(table + row), tl.load(table + 1 + row) if form == "own length" else K
        if tl.load(table + (column if form == "own column" else row)) >= 0:
            product = routed.expert_product(x, weights, expert, 0 if form == "no columns" else column, depth)
            tl.store(out + tl.program_id(0) * 64 + tl.arange(0, 64), tl.sum(product, 1))

    compiled = compiled_with(kernel)
    assert "The longest start first" in said(compiled, "persistent") and "tk.scatter" not in compiled.asm["ttgir"]


def test_the_printed_kernel_loads():
    text = compiled_with(routed.routed, ORDER="grouped").asm["ttgir"]
    assert "tk.scatter" in text and str(tk.load_ir(text)) == text
