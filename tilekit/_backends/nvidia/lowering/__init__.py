"""NVIDIA's instructions. Importing this registers their rules."""

from functools import partial

from tilekit._backends.nvidia.lowering import (  # noqa: F401
    addresses,
    copies,
    division,
    exponentials,
    halves,
    mma,
    roles,
    tcgen05,
    tensor_memory,
    tma,
    wgmma,
    wide_products,
)
from tilekit._backends.nvidia.lowering.long_arithmetic import element_by_element
from tilekit._backends.nvidia.lowering.primitives import NvidiaLowering
from tilekit._backends.nvidia.warp_roles import block_warps, specializations
from tilekit._codegen.program import lower_kernel, run_body
from tilekit._codegen.state import Lowering
from tilekit._context import Context
from tilekit._ir import Function
from tilekit._program import ThreadProgram


def lower(function: Function, context: Context) -> ThreadProgram:
    run = roles.run_with_roles if specializations(function) else run_body
    if "ttg.tensor_memory_size" in function.attrs:
        run = partial(tensor_memory.with_tensor_memory, run)

    def run_and_reorder(state: Lowering) -> None:
        run(state)
        state.emit.reorder(element_by_element)

    warps = block_warps(function, context.options.num_warps)
    return lower_kernel(function, context, NvidiaLowering, warps, run_and_reorder)
