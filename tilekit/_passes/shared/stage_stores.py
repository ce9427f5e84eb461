"""Sends the tiles of descriptor stores through shared memory to TMA or TDM, while the kernel goes on."""

from __future__ import annotations

import itertools

from tilekit._backends.registry import backend_of
from tilekit._context import Context
from tilekit._ir import Builder, Function
from tilekit._ir.buffers import buffer_for, layout_of_block
from tilekit._ir.definition import definition_of
from tilekit._ir.rewriter import erase
from tilekit._passes.shared.allocate_shared import plan_shared, total_bytes


def stage_stores(function: Function, context: Context) -> None:
    stores = [op for op in function.body.walk() if op.name == "tt.descriptor_store"]
    if not stores:
        return
    backend = backend_of(context.target)
    wait = definition_of(backend.block_store).awaited_by
    assert wait is not None
    used = total_bytes(plan_shared(function, context))
    free = max(function.attrs.get("tk.shared_budget", context.target.shared_bytes) - used, 0)
    for store in stores:
        # The buffer outlives the loops round the store, so that one iteration's copy overlaps the next iteration.
        holder = [store, *itertools.takewhile(lambda op: op.name != "ttg.warp_specialize", store.ancestors())][-1]
        before, after = Builder.before(holder), Builder.after(holder)
        # With no loop or role around it, the store can have the bytes of buffers that are no longer needed.
        room = free // len(stores) if any(store.ancestors()) else max(free, used)
        if staged := backend.store_by_warps(store, before, room, context):
            buffer = staged["staging"]
        else:
            buffer = before.value("ttg.local_alloc", [], buffer_for(store["value"], layout_of_block(store)))
            builder = Builder.before(store)
            if holder is not store:
                builder.op(wait)  # for the previous iteration's copy, which reads the same buffer
            builder.op("ttg.local_store", [store["value"], buffer])
            builder.op(backend.block_store, [store["desc"], buffer, *store.rest])
        buffer.name = "staging"
        after.op(wait)
        after.op("ttg.local_dealloc", [buffer])
        erase(store)
