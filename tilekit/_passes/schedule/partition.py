"""Warp specialization: gives loads to a producer, which runs ahead through the kernel's loops and only starts copies.

A load can go to the producer if:

1. Its copy can be waited for by other warps.
2. Nothing in the kernel may write its memory, or synchronize with other programs: the producer is ordered with neither.
3. The producer can work out for itself its address, and the loops and branches round it. That takes pure ops, and
   loads that obey 2. It reduces only short vectors, as a grouped matmul does to find its group. If it only starts
   descriptor copies, it has no registers for any larger tile.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from tilekit._analysis.occupancy import occupancy
from tilekit._analysis.ordering import Ordering
from tilekit._analysis.slices import backward_slice
from tilekit._backends.registry import backend_of
from tilekit._context import Context
from tilekit._ir import Effect, Function, Op, Value, effects_of, users
from tilekit._ir.carried import CONTROL_FLOW
from tilekit._ir.loops import deciders_of
from tilekit._ir.types import TensorType
from tilekit._passes.schedule.data import Load, LoopSchedule, Producer
from tilekit._passes.schedule.reasons import Unscheduled
from tilekit._passes.schedule.registers import producer_registers
from tilekit._passes.schedule.transport import descriptor_load
from tilekit._reasons import Declined

_FEW_ACCESSES = 4  # for each thread and load
_LONGEST_VECTOR = 256
_SEARCHES = ("scf.while", "tt.reduce", "tt.scan")
_LEAST_WARPS_TO_SEARCH = 8  # smaller blocks hide each other's searches, and were slower with a producer on an H100
_REGISTER_STEP = 8
_SLACK = 16  # registers: an estimate must be this far under a limit, where going over it would halve the occupancy


class Partition:
    def __init__(self, function: Function, loops: Sequence[LoopSchedule], context: Context) -> None:
        self.function = function
        self.context = context
        self.ordering = Ordering(function, context.options)
        self.loops = loops
        self.prefetched = {load.op: load for loop in loops for load in loop.loads}

    def loads_of(self, loop: LoopSchedule) -> list[Load]:
        """Those of a loop of dots that the producer can take. The others stay with the consumers, with a remark."""
        taken = []
        for load in (load for load in loop.loads if load.copy.crosses_roles):
            if declined := self.obstacle(load):
                self.context.decline(load.op.location, "The producer does not start this load", declined, "producer")
            else:
                taken.append(load)
        return taken

    def other_operands(self, dot_loops: Collection[LoopSchedule]) -> list[Load]:
        """Descriptor loads for dots, from outside the loops of dots: attention's queries, for one."""
        used_by, bodies = users(self.function.body), {loop.loop.body: loop for loop in self.loops}
        found = []
        for op in self.function.body.walk():
            is_operand = op.name == "tt.descriptor_load" and any(
                u.name == "ttg.local_alloc" for u in used_by[op.result]
            )
            loop = bodies.get(op.block)
            is_free = loop is None or not loop.loads or (loop not in dot_loops and op in self.prefetched)
            if is_operand and is_free and not self.obstacle(load := descriptor_load(op, self.context)):
                found.append(load)
        return found

    def obstacle(self, load: Load) -> Declined | None:
        if declined := self.ordering.obstacle(load.op):
            return declined
        largest_tile = _LONGEST_VECTOR if load.copy.takes_descriptor else math.inf
        decider = self.unrepeatable(load.op, load.op.operands, largest_tile)
        return Declined(Unscheduled.CONSUMER_DECIDES, line=decider.location.line) if decider else None

    def unrepeatable(self, user: Op, operands: Sequence[Value], largest_tile: float) -> Op | None:
        """What keeps another role from computing these operands, and the loops and branches round their user."""
        around = list(user.ancestors())
        needed = backward_slice([*operands, *(value for op in around for value in deciders_of(op))])
        makers = [*around, *(maker for value in needed if (maker := value.op or value.block.parent))]
        for op in makers:
            tiles = [value for value in op.results if value in needed and isinstance(value.type, TensorType)]
            if not self._can_repeat(op) or any(math.prod(tile.shape) > largest_tile for tile in tiles):
                return op
        return None

    def _can_repeat(self, op: Op) -> bool:
        if op.name == "tt.load":
            return op not in self.prefetched and not self.ordering.obstacle(op)
        is_pure = effects_of(op) is Effect.NONE and not op.definition.is_dot
        if op.name in _SEARCHES and self.context.options.num_warps < _LEAST_WARPS_TO_SEARCH:
            return False
        if op.name in ("tt.reduce", "tt.scan"):
            # Sums of floats would round differently in another layout, and the roles could then disagree.
            is_exact = not any(value.element.is_float for value in op.operands)
            return is_pure and is_exact and math.prod(op.operands[0].shape) <= _LONGEST_VECTOR
        return (is_pure and not op.regions) or op.name in CONTROL_FLOW


def size_producer(
    loads: Sequence[Load],
    needed: int,
    shared_bytes: int,
    for_two_blocks: Declined | None,
    has_several_dots: bool,
    context: Context,
) -> Producer | Declined:
    """Its warps and registers, if the consumers are left with the `needed` ones."""
    target, own_warps, backend = context.target, context.options.num_warps, backend_of(context.target)
    group = backend.role_warps(target)
    if (own_warps + group) * target.warp_size > target.max_threads:
        return Declined(Unscheduled.TOO_MANY_WARPS)
    # Registers are handed over by whole warp groups, so a lone warp saves none. But it takes fewer issue slots.
    accesses = max(math.prod(load.op.result.shape) // load.vector if load.layout else 0 for load in loads)
    warps = 1 if accesses <= _FEW_ACCESSES * target.warp_size else group
    registers = producer_registers(loads, warps * target.warp_size)
    if needed > (available := backend.consumer_registers(context, registers)):
        return Declined(Unscheduled.NO_REGISTERS_FOR_PRODUCER, needed=needed, available=available)

    # A second block on the multiprocessor hides as much waiting as a producer does, so it is not given up for one.
    with_slack = needed if own_warps == group else needed + _SLACK
    fits_twice = occupancy(target, own_warps * target.warp_size, with_slack, shared_bytes).blocks > 1
    if not fits_twice or not (own_warps == group or for_two_blocks):
        # The consumers' share is rounded down. What that leaves can hold pointers, unless an MMA warp may need it.
        more = registers + _REGISTER_STEP
        are_spare = not target.tensor_memory_columns and backend.consumer_registers(context, more) == available
        return Producer(warps, more if warps == group and are_spare else registers)
    # The estimate leaves out that one dot's result and the next one's operand are alive together.
    if (needed + _SLACK if has_several_dots else with_slack) > backend.consumer_registers(context, registers, blocks=2):
        return for_two_blocks or Declined(Unscheduled.FEWER_BLOCKS)
    return Producer(warps, registers, blocks=2)
