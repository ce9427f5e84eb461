"""NVIDIA's instructions. Importing this registers their rules."""

from functools import partial

from tilekit._backends.nvidia.lowering import (  # noqa: F401
    copies,
    exponentials,
    halves,
    mma,
    roles,
    tcgen05,
    tensor_memory,
    tma,
    wgmma,
)
from tilekit._backends.nvidia.lowering.primitives import NvidiaLowering
from tilekit._backends.nvidia.warp_roles import block_warps, specializations
from tilekit._codegen.program import lower_kernel, run_body
from tilekit._context import Context
from tilekit._ir import Function
from tilekit._program import ThreadProgram


def lower(function: Function, context: Context) -> ThreadProgram:
    run = roles.run_with_roles if specializations(function) else run_body
    if "ttg.tensor_memory_size" in function.attrs:
        run = partial(tensor_memory.with_tensor_memory, run)
    return lower_kernel(function, context, NvidiaLowering, block_warps(function, context.options.num_warps), run)
