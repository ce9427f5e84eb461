"""Splits a kernel's body between its own warps, a producer and perhaps an MMA warp."""

from __future__ import annotations

from collections.abc import Collection

from tilekit._backends.registry import backend_of
from tilekit._context import Context
from tilekit._errors import Location
from tilekit._ir import Block, Builder, Effect, Function, Op, effects_of
from tilekit._ir.carried import CONTROL_FLOW
from tilekit._ir.gpu_ops import BUFFER_ELEMENT
from tilekit._ir.rewriter import erase, rebuild_as
from tilekit._passes.schedule.data import Producer
from tilekit._passes.schedule.registers import LEAST_FOR_PRODUCER
from tilekit._passes.simplify.dce import REPEATED


def without_effects(body: Block, kept: Collection[Op] = ()) -> tuple[Block, dict[Op, Op]]:
    """A copy of the body, and the copy of each op in it."""
    copy = body.clone({})
    copies = dict(zip(body.walk(), copy.walk()))
    for op in body.walk():
        has_effects = effects_of(op) not in (Effect.NONE, Effect.READ)
        if has_effects and op.name not in (*CONTROL_FLOW, BUFFER_ELEMENT) and op not in kept:
            erase(copies[op])
        elif op.name == "scf.while":
            copies[op].attrs[REPEATED] = True
    return copy, copies


class Roles:
    """All start with the whole body. The new ones lose its effects, and dead code removal does the rest."""

    def __init__(
        self, function: Function, producer: Producer, mma_dots: Collection[Op], location: Location, context: Context
    ) -> None:
        self.consumer = function.body
        rebuild_as(self.consumer.terminator, "scf.yield", [])
        outer = function.body = Block()
        outer.arguments, self.consumer.arguments = self.consumer.arguments, []
        for argument in outer.arguments:
            argument.owner = outer
        self.producer, self.in_producer = without_effects(self.consumer)
        partitions = [(self.producer, producer.warps, producer.registers)]
        if mma_dots:
            buffers = [op for op in self.consumer.walk() if op.name == "ttg.local_alloc"]
            self.mma_warp, self.in_mma_warp = without_effects(self.consumer, {*mma_dots, *buffers})
            partitions.append((self.mma_warp, 1, LEAST_FOR_PRODUCER))

        builder, backend = Builder(outer, location), backend_of(context.target)
        # No block may signal to another before that has its barriers ready, or after it has ended.
        is_clustered = any(channel.blocks > 1 for channel in producer.channels)
        if is_clustered:
            builder.op(backend.cluster_barrier)
        regions, warps, registers = zip(*partitions)
        attrs = {"partitionNumWarps": warps, "requestedRegisters": registers}
        self.op = builder.op("ttg.warp_specialize", [], [], [self.consumer, *regions], **attrs)
        if is_clustered:
            builder.op(backend.cluster_barrier)
        builder.op("tt.return")


def add_warp(roles: Op, body: Block, registers: int) -> None:
    """Give the warp_specialize `roles` one more partition, of one warp."""
    roles.regions.append(body)
    body.parent = roles
    roles.attrs["partitionNumWarps"] += (1,)
    roles.attrs["requestedRegisters"] += (registers,)
