"""Which integers a kernel is compiled for as multiples of 8."""

import re

import numpy as np
import pytest
from devices.test_multiples_of_8 import arguments, product
from runtime.kernels import scale

import tilekit as tk
from tilekit._runtime.jit import cache_of


def factors(compiled):
    header = next(line for line in compiled.asm["ttir"].splitlines() if "tt.func" in line)
    return [int(factor or 1) for factor in re.findall(r"%[\w.]+: i32(?: \{tt.divisibility = (\d+))?", header)]


@pytest.mark.parametrize(
    "sizes, expected", [((72, 88, 104), [1, 8, 8]), ((72, 84, 104), [1, 1, 8]), ((80, 88, 96), [16, 8, 16])]
)
def test_only_those_that_widen_an_access_count(sizes, expected):
    assert factors(product.compile(*arguments(*sizes), target="sm_90")) == expected


def test_both_operands_then_go_by_tma():
    rows = product.compile(*arguments(72, 88, 104), target="sm_90").schedule().query("name in ('left', 'right')")
    assert rows["unit"].tolist() == ["tma", "tma"]


def test_the_others_cost_no_compilation():
    kernel = tk.jit(product.fn)
    assert kernel.compile(*arguments(72, 88, 104)) is kernel.compile(*arguments(73, 88, 104))
    assert len(cache_of(kernel).variants()) == 1


def test_a_kernel_without_dots_is_specialized_as_in_triton():
    x = np.zeros(1024, np.float32)
    assert scale.compile(x, x, 1000) is scale.compile(x, x, 1001)


def test_a_remark_on_a_smaller_factor_names_8():
    remarks = product.compile(*arguments(72, 84, 104), target="sm_90").remarks()
    assert remarks["message"].str.contains("84 is not a multiple of 8, the smallest factor").any()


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
