"""Unmodified libraries against their PyTorch references, forward and backward. Run with `pytest --libraries`."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
from language.published import errors_at_a_small_size
from libraries import choose_compiler

pytestmark = [pytest.mark.libraries, pytest.mark.needs("torch")]

PACKAGES = {"liger": "liger_kernel", "fla": "fla", "compile": "torch"}
# Listed here, since the module that defines them cannot be imported without PyTorch.
NAMES = """
    liger_rms_norm liger_add_rms_norm liger_layer_norm liger_group_norm liger_swiglu liger_geglu liger_rope
    liger_softmax liger_cross_entropy liger_kl_div liger_tvd liger_jsd fla_chunk_linear_attn fla_chunk_gla
    fla_recurrent_gla fla_chunk_delta_rule fla_hgrn compile_bias_gelu compile_layer_norm compile_cross_entropy
    compile_transposed_sum compile_embedding compile_cumsum
""".split()  # noqa: SIM905


def library_of(name):
    return PACKAGES[name.partition("_")[0]]


@pytest.fixture(scope="module")
def process(tmp_path_factory):
    """Standing in for Triton cannot be undone, so it happens in another process."""
    scratch = str(tmp_path_factory.mktemp("libraries"))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), choose_compiler, ("tilekit", scratch)) as pool:
        yield pool


def test_no_operation_is_left_out():
    from library_ops import OPERATIONS

    # The backward passes of these two have no path for tensors on the host.
    assert set(OPERATIONS) == {*NAMES, "liger_dyt", "compile_flex_attention"}


@pytest.mark.parametrize("where", ["cpu", "sim:sm_90"])  # on `cpu`, no kernel is scheduled or lowered
@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.needs(library_of(name))) for name in NAMES])
def test_agrees_with_pytorch(process, name, where):
    # fla's dots round their operands to tf32 or bfloat16.
    tolerance = 2e-2 if library_of(name) == "fla" else 1e-4
    errors = process.submit(errors_at_a_small_size, name, where).result()
    assert errors and all(error < tolerance for error in errors)
