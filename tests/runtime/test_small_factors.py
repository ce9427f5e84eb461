"""Which integers a kernel is compiled for as multiples of 2, 4 or 8."""

import re

import numpy as np
import pytest
from devices.test_small_factors import arguments, product
from runtime.kernels import scale

import tilekit as tk
from tilekit._runtime.jit import cache_of


def factors(compiled):
    header = next(line for line in compiled.asm["ttir"].splitlines() if "tt.func" in line)
    return [int(factor or 1) for factor in re.findall(r"%[\w.]+: i32(?: \{tt.divisibility = (\d+))?", header)]


@pytest.mark.parametrize(
    "sizes, expected", [((72, 88, 104), [1, 8, 8]), ((74, 84, 102), [1, 4, 2]), ((80, 85, 96), [16, 1, 16])]
)
def test_only_those_that_widen_an_access_count(sizes, expected):
    assert factors(product.compile(*arguments(*sizes), target="sm_90")) == expected


@pytest.mark.parametrize("sizes, unit", [((72, 88, 104), "tma"), ((72, 84, 102), "cp.async")])
def test_both_operands_are_then_copied_asynchronously(sizes, unit):
    rows = product.compile(*arguments(*sizes), target="sm_90").schedule().query("name in ('left', 'right')")
    assert rows["unit"].tolist() == [unit, unit]


def test_narrow_loads_keep_few_addresses():
    """A thread has 32 elements of each operand. They are in 16 rows, and its two in a row share an address."""
    compiled = product.compile(*arguments(72, 103, 103), BLOCK=128, target="sm_90")
    layouts = re.findall(r"threadsPerWarp = \[(\d+), (\d+)\], warpsPerCTA = \[(\d+), (\d+)\]", compiled.asm["ttgir"])
    threads_down = {int(lanes) * int(warps) for lanes, _, warps, _ in layouts}
    assert threads_down == {128 // 16, 32 // 16}


def test_the_others_cost_no_compilation():
    kernel = tk.jit(product.fn)
    assert kernel.compile(*arguments(72, 88, 104)) is kernel.compile(*arguments(73, 88, 104))
    assert len(cache_of(kernel).variants()) == 1


def test_a_kernel_without_dots_is_specialized_as_in_triton():
    x = np.zeros(1024, np.float32)
    assert scale.compile(x, x, 1000) is scale.compile(x, x, 1001)


def test_a_remark_names_the_factor_that_whole_vectors_need():
    remarks = product.compile(*arguments(72, 84, 104), target="sm_90").remarks()
    assert remarks["message"].str.contains("84 is not a multiple of 8").any()


def test_it_can_be_declined():
    kernel = tk.jit(product.fn, do_not_specialize_on_alignment=["sizes"])
    assert factors(kernel.compile(*arguments(72, 88, 104))) == [1, 1, 1]


def test_an_exported_kernel_takes_the_largest_factor_that_is_true(tmp_path):
    for_8, for_16 = (product.compile(*arguments(72, n, 96), target="sm_90") for n in (88, 96))
    kernel = tk.load_kernel(for_8.export(tmp_path / "product.tilekit", for_16))
    with tk.use_device("cpu"):
        assert [kernel[2, 2](*arguments(72, n, 96)) for n in (104, 112)] == list(kernel.specializations)
        with pytest.raises(tk.CompilationError, match="not a multiple of 8, but was exported as .* a multiple of 8"):
            kernel[2, 2](*arguments(72, 100, 96))
