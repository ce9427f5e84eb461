"""AMD's instructions. Importing this registers their rules."""

from functools import partial

from tilekit._backends.amd.lowering import buffers, direct_loads, division, lds_reads, matrix, pairs, scheduling, tdm  # noqa: F401
from tilekit._backends.amd.lowering.fences import barriers_order_global_memory
from tilekit._backends.amd.lowering.primitives import AmdLowering
from tilekit._backends.amd.lowering.sinking import sunk
from tilekit._codegen.program import lower_kernel, run_body
from tilekit._codegen.state import Lowering
from tilekit._context import Context
from tilekit._ir import Function
from tilekit._program import ThreadProgram


def lower(function: Function, context: Context) -> ThreadProgram:
    orders_global = barriers_order_global_memory(function, context.options)
    loads_directly = any(op.name == "ttg.async_copy_global_to_local" for op in function.body.walk())
    primitives = partial(AmdLowering, orders_global=orders_global, loads_directly=loads_directly)

    def run(state: Lowering) -> None:
        if loads_directly:
            state.warp()  # at the start, since LLVM cannot move a read of one lane out of a loop
        run_body(state)
        state.emit.reorder(sunk)

    return lower_kernel(function, context, primitives, context.options.num_warps, run)
