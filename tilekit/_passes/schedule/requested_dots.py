"""Has an MMA warp start the dots that need something from the consumers: an operand, a scale or an accumulator.

The consumers keep their schedule. Where they would start dot n, each warp arrives at mbarrier n of a ring and goes on.
The MMA warp follows the same loops, waits there, and starts the dot on the consumers' buffers. So no consumer waits for
another, or for the tensor cores to accept an instruction.

A ring has a slot for every dot that can be in flight, so a warp has waited for a dot before it uses that slot again.
This is another warp than that of `mma_role.py`, whose dots would otherwise be held up behind these.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from tilekit._backends.registry import backend_of
from tilekit._context import Context
from tilekit._ir import Builder, Function, Op, Value
from tilekit._ir.buffers import ALLOCATIONS, is_buffer, slot_of
from tilekit._ir.rewriter import erase, rebuild_as
from tilekit._ir.tensor_memory_ops import BORROW, LEND, LENT_AS, TMEM_COMMIT
from tilekit._ir.types import I1
from tilekit._layouts import log2
from tilekit._passes.schedule.data import Producer
from tilekit._passes.schedule.mma_role import lacks_threads
from tilekit._passes.schedule.partition import Partition
from tilekit._passes.schedule.reasons import Unscheduled
from tilekit._passes.schedule.registers import LEAST_FOR_PRODUCER
from tilekit._passes.schedule.roles import add_warp, without_effects
from tilekit._passes.simplify.dce import dce
from tilekit._reasons import Declined


def obstacle_to_requests(
    dots: Collection[Op], partition: Partition, producer: Producer, registers: int, context: Context
) -> Declined | None:
    """The consumers need `registers`. One thread must start all of these dots, for them to run in order."""
    backend = backend_of(context.target)
    if declined := lacks_threads(producer.warps, context):
        return declined
    if producer.warps == backend.role_warps(context.target):  # the MMA warp then takes the registers of one more group
        available = backend.consumer_registers(context, producer.registers + LEAST_FOR_PRODUCER)
        if registers > available:
            return Declined(Unscheduled.NO_REGISTERS_FOR_PRODUCER, needed=registers, available=available)
    if decider := next(filter(None, (partition.unrepeatable(dot, [], largest_tile=0) for dot in dots)), None):
        return Declined(Unscheduled.CONSUMERS_STEER, line=decider.location.line)
    return None


def barrier_of(builder: Builder, barriers: Value, number: Value) -> Value:
    return slot_of(builder, barriers, builder.arith("andi", number, barriers.shape[0] - 1))


def wait_for_number(builder: Builder, barriers: Value, number: Value) -> Op:
    """A negative number gives phase 1 of an unused mbarrier, which counts as having ended."""
    phase = builder.arith("andi", builder.arith("shrui", number, log2(barriers.shape[0])), 1)
    return builder.op("ttng.wait_barrier", [barrier_of(builder, barriers, number), phase, builder.constant(1, I1)])


def request_dots(function: Function, numbers: Mapping[Op, Value], requests: Value) -> None:
    """Move the consumers' MMAs, which have these `numbers`, to a warp of their own."""
    roles = next(op for op in function.body.ops if op.name == "ttg.warp_specialize")
    consumer = roles.regions[0]
    moved = [op for op in consumer.walk() if op in numbers or op.name == TMEM_COMMIT]
    for mma, number in numbers.items():
        builder = Builder.before(mma)
        builder.op(LEND, list(filter(is_buffer, mma.operands)))
        request = [barrier_of(builder, requests, number), builder.constant(1, I1)]
        builder.op("ttng.arrive_barrier", request, perWarp=True, afterReads=True)
        moved.append(wait_for_number(builder, requests, number))

    allocations = [op for op in consumer.walk() if op.name in ALLOCATIONS]
    mma_warp, copies = without_effects(consumer, {*moved, *allocations})
    borrowings = [rebuild_as(copies[op], BORROW, [], **{LENT_AS: number}) for number, op in enumerate(allocations)]
    for op in moved:
        erase(op)
    add_warp(roles, mma_warp, LEAST_FOR_PRODUCER)
    dce(function)
    for allocation, borrowing in zip(allocations, borrowings):
        if borrowing in mma_warp.walk():
            allocation.attrs[LENT_AS] = borrowing.attrs[LENT_AS]
