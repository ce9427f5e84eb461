"""Decides a kernel's schedule, and leaves its IR untouched.

For each loop: its dependence graph, a copy for each load, and the stages that fit. Then the roles. Then, for each loop,
the stage and order of its ops. Last, the channels and their depths.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tilekit._analysis import axis_info
from tilekit._analysis.alias import Aliases
from tilekit._analysis.occupancy import blocks_by_shared_memory
from tilekit._backends.registry import backend_of
from tilekit._context import Context, Prefetch, fewer_stages, is_paired
from tilekit._ir import Effect, Function, Op
from tilekit._ir.loops import ForOp, loops_in
from tilekit._ir.tensor_memory_ops import TMEM_DOT
from tilekit._ir.types import size_in_bytes
from tilekit._passes.memory.residual_loads import residuals_to_buffer
from tilekit._passes.memory.short_loops import are_short
from tilekit._passes.schedule import mma_role, overlap, pingpong, sizing
from tilekit._passes.schedule.added_buffers import add_buffers, other_tiles_take_a_block, wanted_depth
from tilekit._passes.schedule.alternate_dots import alternate_dots, can_alternate
from tilekit._passes.schedule.data import (
    Action,
    KernelSchedule,
    Load,
    LoopSchedule,
    Persistence,
    Producer,
    Role,
    Step,
    run_steps,
)
from tilekit._passes.schedule.graph import LoopGraph
from tilekit._passes.schedule.iteration import Iteration
from tilekit._passes.schedule.longest_first import ORDER
from tilekit._passes.schedule.partition import Partition, size_producer
from tilekit._passes.schedule.persistent import plan_persistence
from tilekit._passes.schedule.plain_loops import loads_worth_prefetching, recurrence_stages
from tilekit._passes.schedule.reasons import Unscheduled, disabled
from tilekit._passes.schedule.registers import available_registers, delayed_registers, peak_registers
from tilekit._passes.schedule.regroup import DISTANCES
from tilekit._passes.schedule.requested_dots import obstacle_to_requests
from tilekit._passes.schedule.routing import find_routing
from tilekit._passes.schedule.transport import choose_transports, descriptor_load
from tilekit._reasons import Declined

_MOST_GROUPS_IN_TURN = 4
_MOST_POINTER_WARPS = 2  # which leaves one warp of the producer's group to be an MMA warp
_FEW_BLOCKS = 4  # on a multiprocessor, to hide the loads of a short loop
_LEAST_GATHER_CYCLES = 256  # of an iteration, so that one of each of two blocks outlasts a load of indices
_PRODUCER_BONUS = 8  # registers
_PRODUCER_GAIN = 0.1  # from hiding the start and the end of each program, which no iteration shows
_MARGIN = 32  # registers that a prefetch leaves free, since the estimate is rough


def plan_kernel(function: Function, context: Context) -> KernelSchedule:
    loops = [loop for loop in loops_in(function.body) if _is_scheduled(loop, context)]
    if not loops or function.attrs.get("tk.explicit"):
        return KernelSchedule([])
    return _Planner(function, loops, context).plan()


def _is_scheduled(loop: ForOp, context: Context) -> bool:
    is_asked_for = "tt.num_stages" in loop.op.attrs
    has_dot = any(op.definition.is_dot for op in loop.body.ops)
    return is_asked_for or has_dot or bool(loads_worth_prefetching(loop, context))


class _Planner:
    def __init__(self, function: Function, loops: Sequence[ForOp], context: Context) -> None:
        self.function = function
        self.context = context
        aliases = Aliases(function, context.options)
        self.graphs = {
            LoopSchedule(loop, recurrence_stages(loop, context) or context.stages_of(loop.op)): LoopGraph(loop, aliases)
            for loop in loops
        }
        self.registers = {
            loop: peak_registers(graph, run_steps(graph.nodes), context) for loop, graph in self.graphs.items()
        }
        self.schedule = KernelSchedule(list(self.graphs))
        self.backend = backend_of(context.target)
        self.group = self.backend.role_warps(context.target)

    def plan(self) -> KernelSchedule:
        schedule, context = self.schedule, self.context
        if context.allows("pipeline"):
            self.choose_loads([loop for loop in schedule.loops if loop.stages > 1])
        produced = self.choose_roles()
        self.choose_mma_dots(produced)
        self.choose_requested_dots()
        for loop in schedule.loops:
            self.order(loop)
            loop.transfers = sizing.own_transfers(loop)
            if loop.loads or loop.produced:
                stage_bytes = sum(load.bytes for load in loop.loads + loop.produced if load.buffer)
                context.prefetches.append(Prefetch(loop.loop.op.location, loop.stages, max(stage_bytes, 1)))
        if schedule.producer:
            self.choose_persistence()
            mma_role.double_buffer(schedule, self.graphs, context)
            sizing.connect_producer(schedule, schedule.producer, produced, self.function, context)
            schedule.producer.pointer_warps = _pointer_warps(schedule.producer, produced)
            other_bytes = self.consumer_bytes(produced)
            if schedule.persistence and schedule.persistence.sorted_axes:
                other_bytes += size_in_bytes(ORDER)
            if schedule.persistence and schedule.persistence.routing:
                other_bytes += size_in_bytes(DISTANCES)
            sizing.fit_staging(self.function, schedule.producer, other_bytes, context)
            staging_bytes = self.backend.staging_bytes(self.function, context)
            sizing.fit_producer(schedule, schedule.producer, other_bytes + staging_bytes, context)
            registers = max(self.registers.values())
            add_buffers(self.function, schedule, schedule.producer, self.graphs, other_bytes, registers, context)
            if schedule.persistence and blocks_by_shared_memory(context.target, schedule.producer.shared_bytes) > 1:
                # Idle blocks would leave some multiprocessors with more programs than others.
                schedule.persistence = schedule.persistence._replace(evens_rounds=False)
        return schedule

    def choose_loads(self, loops: Sequence[LoopSchedule]) -> None:
        context, info = self.context, axis_info(self.function) if loops else {}
        for loop in loops:
            graph = self.graphs[loop]
            spare = available_registers(context) - self.registers[loop] - _MARGIN
            loop.loads = choose_transports(graph, info, spare, context)
            if self.crowds_out_blocks(loop):
                declined = Declined(Unscheduled.CROWDS_OUT)
                context.decline(loop.loop.op.location, "This loop prefetches nothing", declined, "pipeline")
                loop.loads = []
            if stage_bytes := sizing.stage_bytes(loop.loads):
                self.fit_stages(loop, stage_bytes, sizing.resident_bytes(graph, loop.loads))

    def crowds_out_blocks(self, loop: LoopSchedule) -> bool:
        """Whether a short loop's buffers would leave room for few blocks, though no dot reads them directly."""
        graph = self.graphs[loop]
        readers = [user.name for load in loop.loads for user in graph.users[load.op.result]]
        if not graph.dots or "ttg.local_alloc" in readers or "tt.num_stages" in loop.loop.op.attrs:
            return False
        ring_bytes = min(loop.stages, loop.loop.constant_trips or loop.stages) * sizing.stage_bytes(loop.loads)
        are_few = blocks_by_shared_memory(self.context.target, ring_bytes) <= _FEW_BLOCKS
        return are_few and are_short([loop.loop], self.function, self.context)

    def fit_stages(self, loop: LoopSchedule, stage_bytes: int, resident_bytes: int) -> None:
        target = self.context.target
        fitting = (target.shared_bytes - resident_bytes) // stage_bytes
        if fitting < loop.stages:
            needed = loop.stages * stage_bytes + resident_bytes
            remark = fewer_stages(loop.loop.op.location, fitting, loop.stages, needed, target)
            if self.graphs[loop].dots and fitting >= Iteration(loop.loop, self.context).stages_to_hide_latency():
                enough = f"An iteration takes long enough for {fitting} stages to hide the latency of memory."
                remark = replace(remark, remedy=f"Nothing needs to change. {enough}")
            self.context.remarks.append(remark)
            loop.stages = max(fitting, 1)
            loop.loads = loop.loads if fitting > 1 else []

    def choose_roles(self) -> list[Load]:
        """Moves the loads that a producer takes out of their loops' own, and gives them."""
        with_dots = [loop for loop, graph in self.graphs.items() if graph.dots]
        if not with_dots or not self.group:
            return []
        produced = self.producer_loads(with_dots)
        if isinstance(produced, Declined):
            return self.do_without_producer(produced, with_dots[0])
        producer = self.size_producer(produced, with_dots)
        if isinstance(producer, Declined):
            return self.do_without_producer(producer, with_dots[0])
        self.schedule.producer = producer
        residuals = self.residuals_for_producer(produced, with_dots[-1]) if producer.blocks == 1 else []
        producer.residuals, produced = [load.op for load in residuals], produced + residuals
        taken = {load.op for load in produced}
        for loop in self.schedule.loops:
            loop.produced = [load for load in loop.loads if load.op in taken] if loop in with_dots else []
            loop.loads = [load for load in loop.loads if load.op not in taken]
        return produced

    def residuals_for_producer(self, produced: Sequence[Load], last: LoopSchedule) -> list[Load]:
        partition, context = Partition(self.function, self.schedule.loops, self.context), self.context
        taken = {load.op for loop in self.schedule.loops for load in loop.loads} | {load.op for load in produced}
        stage_bytes, resident_bytes = (
            sizing.stage_bytes(last.loads),
            sizing.resident_bytes(self.graphs[last], last.loads),
        )
        ops = residuals_to_buffer(self.function, last.loop, stage_bytes, resident_bytes, context)
        loads = [descriptor_load(op, context) for op in ops if op.name == "tt.descriptor_load" and op not in taken]
        return [load for load in loads if not partition.obstacle(load)]

    def choose_mma_dots(self, produced: Sequence[Load]) -> None:
        loops = [loop for loop, graph in self.graphs.items() if loop.produced and graph.uses_tensor_memory]
        if not loops or not self.schedule.producer:
            return
        planned = mma_role.plan_accumulations(self.graphs, produced, self.schedule.producer.warps, self.context)
        if isinstance(planned, Declined):
            outcome = "No dot of this loop runs ahead of the consumers"
            self.context.decline(loops[0].loop.op.location, outcome, planned, "overlap")
            return
        self.schedule.accumulations = planned
        if planned and self.schedule.producer.warps == self.group:
            self.schedule.producer.registers += _PRODUCER_BONUS  # the MMA warp brings a group's, and needs few
        for graph in self.graphs.values():  # to the consumers, the result of such a dot simply arrives
            graph.async_dots = [dot for dot in graph.async_dots if dot not in self.schedule.mma_dots]

    def choose_requested_dots(self) -> None:
        schedule, context = self.schedule, self.context
        dots = [op for op in self.function.body.walk() if op.name == TMEM_DOT and op not in schedule.mma_dots]
        if not dots or not schedule.producer:
            return
        partition, registers = Partition(self.function, schedule.loops, context), max(self.registers.values())
        if declined := obstacle_to_requests(dots, partition, schedule.producer, registers, context):
            context.decline(dots[0].location, "The consumers start this dot, not an MMA warp", declined, "producer")
        else:
            schedule.requested_dots = dots

    def do_without_producer(self, declined: Declined, loop: LoopSchedule) -> list[Load]:
        self.context.decline(loop.loop.op.location, "This loop has no producer warp", declined, "producer")
        return []

    def producer_loads(self, with_dots: Sequence[LoopSchedule]) -> list[Load] | Declined:
        loads = [load for loop in with_dots for load in loop.loads]
        if declined := disabled(self.context, "producer", "pipeline"):
            return declined
        if all(loop.stages < 2 for loop in with_dots):
            return Declined(Unscheduled.ONE_STAGE)
        if are_short([loop.loop for loop in with_dots], self.function, self.context):
            return Declined(Unscheduled.SHORT)
        if not any(self.graphs[loop].async_dots for loop in with_dots) and (declined := self.beside_blocking(loads)):
            return declined
        if all(map(self.is_short_gather, with_dots)):
            return Declined(Unscheduled.SHORT_GATHER)
        if staged := next((load for load in loads if load.buffer and not load.copy.is_async), None):
            return Declined(Unscheduled.OPERAND_STAGED, line=staged.op.location.line)
        partition = Partition(self.function, self.schedule.loops, self.context)
        loads = [load for loop in with_dots for load in partition.loads_of(loop)]
        if all(load.is_side for load in loads):
            return Declined(Unscheduled.NOTHING_TO_PRODUCE)
        return loads + partition.other_operands(with_dots)

    def is_short_gather(self, loop: LoopSchedule) -> bool:
        """A producer loads indices only one iteration ahead, however many buffers it has."""
        gathers = any(load.index_loads and not load.is_side for load in loop.loads)
        is_short = gathers and Iteration(loop.loop, self.context).least_cycles < _LEAST_GATHER_CYCLES
        return is_short and bool(self.graphs[loop].async_dots) and not self.graphs[loop].uses_tensor_memory

    def beside_blocking(self, loads: Sequence[Load]) -> Declined | None:
        """Beside dots that block their warps, a producer pays when it takes over the work of a gather.

        Where the GPU has no other dots, it also pays for TMA, since the consumers then need no common barrier.
        """
        has_only_blocking = not self.context.target.warp_group_mma
        pays = any(load.index_loads or (has_only_blocking and load.copy.takes_descriptor) for load in loads)
        if pays and self.context.options.num_warps >= self.group:
            return None
        return Declined(Unscheduled.NO_TMA_TO_PRODUCE if has_only_blocking else Unscheduled.NO_ASYNC_DOT)

    def size_producer(self, produced: Sequence[Load], with_dots: Sequence[LoopSchedule]) -> Producer | Declined:
        if not any(self.graphs[loop].async_dots for loop in with_dots) and (declined := self.lacks_room(with_dots)):
            return declined
        producer = self.producer_for(produced, with_dots, lambda loop: loop.stages)
        if isinstance(producer, Producer) and producer.blocks == 1:
            lean = self.producer_for(produced, with_dots, self.needed_stages)
            return lean if isinstance(lean, Producer) else producer
        return producer

    def producer_for(
        self, produced: Sequence[Load], with_dots: Sequence[LoopSchedule], stages_of: Callable[[LoopSchedule], int]
    ) -> Producer | Declined:
        shared_bytes = max(
            stages_of(loop) * sizing.stage_bytes(loop.loads) + sizing.resident_bytes(graph, loop.loads)
            for loop, graph in self.graphs.items()
        )
        if any(graph.uses_tensor_memory for graph in self.graphs.values()):
            shared_bytes = self.context.target.shared_bytes  # double buffers there do a second block's job
        for_two_blocks = next(filter(None, map(self.reason_for_two_blocks, with_dots)), None)
        has_several_dots = any(len(graph.async_dots) > 1 for graph in self.graphs.values())
        registers = max(self.registers.values())
        producer = size_producer(produced, registers, shared_bytes, for_two_blocks, has_several_dots, self.context)
        if isinstance(producer, Declined):
            return producer
        if producer.blocks > 1 and other_tiles_take_a_block(self.function, self.graphs, produced, self.context):
            return Declined(Unscheduled.FEWER_BLOCKS)
        return self.backend.obstacle_to_producer(self.function, self.context) or producer

    def needed_stages(self, loop: LoopSchedule) -> int:
        """A lone warp group leaves the tensor cores idle between its dots, so it gains more from a second block than
        from buffers that hide no further latency. Not so a recurrence, which stores each step and is bound by memory.
        """
        graph, is_lone = self.graphs[loop], self.context.options.num_warps == self.group
        if not is_lone or len(graph.async_dots) < 2 or "tt.num_stages" in loop.loop.op.attrs:
            return loop.stages
        if any(Effect.WRITE in op.definition.effects for op in loop.loop.body.walk()):
            return loop.stages
        iteration = Iteration(loop.loop, self.context)
        enough = iteration.cycles(loop.stages, dots_stay_in_flight=False) * (1 + _PRODUCER_GAIN)
        fewer = (stages for stages in range(2, loop.stages) if iteration.cycles(stages, False) <= enough)
        return next(fewer, loop.stages)

    def lacks_room(self, with_dots: Sequence[LoopSchedule]) -> Declined | None:
        """A producer's buffers stay in use during the epilogue, so its stores cannot borrow them."""
        needed = self.backend.staging_bytes(self.function, self.context) + max(
            2 * sizing.stage_bytes(loop.loads) + sizing.resident_bytes(self.graphs[loop], loop.loads)
            for loop in with_dots
        )
        available = self.context.target.shared_bytes
        return (
            Declined(Unscheduled.NO_ROOM_FOR_PRODUCER, needed=needed, available=available)
            if needed > available
            else None
        )

    def reason_for_two_blocks(self, loop: LoopSchedule) -> Declined | None:
        """Rather than one with a producer. The model follows neither several dots in turns nor a gather's indices."""
        graph = self.graphs[loop]
        if len(graph.async_dots) > 1:
            return None
        iteration, in_flight = Iteration(loop.loop, self.context), overlap.can_stay_in_flight(graph, loop.loads)
        by_threads = [
            load for load in loop.loads if not (load.copy.takes_descriptor or sizing.is_small(load, loop.loads))
        ]
        if by_threads and (not in_flight or any(load.index_loads for load in by_threads)):
            return Declined(Unscheduled.FEWER_BLOCKS)
        alone = iteration.cycles(wanted_depth(loop, graph, self.context), in_flight)
        gain = alone / iteration.cycles(loop.stages, in_flight, blocks=2) - 1
        reason = Unscheduled.WAITS_FOR_MEMORY if in_flight else Unscheduled.WAITS_FOR_DOTS
        return Declined(reason, stages=loop.stages) if gain > _PRODUCER_GAIN else None

    def consumer_bytes(self, produced: Sequence[Load]) -> int:
        """The most shared memory that a loop, or a dot outside the loops, needs beside the producer's channels."""
        of_loops = [
            loop.stages * sizing.stage_bytes(loop.loads) + sizing.resident_bytes(graph, [*loop.loads, *produced])
            for loop, graph in self.graphs.items()
        ]
        in_loops = {dot for graph in self.graphs.values() for dot in graph.dots}
        other_dots = [op for op in self.function.body.walk() if op.definition.is_dot and op not in in_loops]
        return max(of_loops + [sizing.operand_bytes(dot, produced) for dot in other_dots])

    def choose_persistence(self) -> None:
        loops = [loop for loop in self.schedule.loops if loop.produced]
        if not self.context.allows("persistent"):
            return
        routing = find_routing(loops) if self.context.allows("regroup") else None
        dot_loops = [loop.loop.op for loop in loops]
        persistence, location = plan_persistence(dot_loops, routing), dot_loops[0].location
        if isinstance(persistence, Declined):
            self.context.decline(location, "The kernel is not made persistent", persistence, "persistent")
        elif isinstance(persistence, Persistence):
            self.schedule.persistence = persistence
        else:
            message = "The kernel loops over its tiles, and the next one's loads start during this one's epilogue."
            self.context.remark("applied", location, message, pass_name="persistent")

    def order(self, loop: LoopSchedule) -> None:
        graph, context = self.graphs[loop], self.context
        loads = loop.loads + loop.produced
        loop.dots_stay_in_flight = bool(loads) and overlap.can_stay_in_flight(graph, loads)
        steps = run_steps(graph.nodes)
        if graph.async_dots and loads and not loop.dots_stay_in_flight and context.allows("overlap"):
            steps = self.overlapped(loop, graph) or steps
        loop.steps = mma_role.in_mma_role(_with_prefetches(steps, loop, graph), self.schedule)
        if graph.dots and context.target.mfma_version:
            slices = pingpong.plan_pingpong(graph, loop.loads, loop.stages, context)
            if isinstance(slices, Declined):
                context.decline(loop.loop.op.location, "This loop gets no pingpong", slices, "pingpong")
            else:
                loop.slices, loop.steps = slices, pingpong.in_clusters(loop.steps, graph.dots[0], slices, loop.loads)
        if self.backend.peels_last_iteration:
            _peel_last_iteration(loop, graph)

    def overlapped(self, loop: LoopSchedule, graph: LoopGraph) -> list[Step] | None:
        """The most overlap that the registers allow."""
        context, producer, loads = self.context, self.schedule.producer, loop.loads + loop.produced
        if is_paired(loop.loop.op) and not loop.loads and can_alternate(graph, loop.produced):
            loop.has_alternating_dots = True
            return alternate_dots(graph, loop.produced)
        available = available_registers(context)
        if producer:
            available = self.backend.consumer_registers(context, producer.registers, producer.blocks)
        order = graph.nodes if graph.nested_work() else overlap.hoist_dots(graph, loads)

        def fits(ops: Sequence[Op]) -> bool:
            return peak_registers(graph, run_steps(ops), context) <= max(available, self.registers[loop])

        if not fits(order):
            order = graph.nodes
        loop.has_hoisted_dots = order != graph.nodes
        has_dot_in_branch = any(op.definition.is_dot for node in order if node.name == "scf.if" for op in node.walk())
        if has_dot_in_branch or overlap.has_work_to_overlap(graph, loads):
            delayed = self.delayed(loop, graph, order, available)
            if not isinstance(delayed, Declined):
                return delayed
            outcome = "No dot of this loop is delayed to overlap the next iteration"
            context.decline(loop.loop.op.location, outcome, delayed, "overlap")
        if not graph.nested_work() and (sunk := overlap.sink_reductions(graph, order)) != order and fits(sunk):
            order, loop.has_late_reductions = sunk, True
        return overlap.in_turns(graph, order, loads, self.may_take_turns(loop))

    def may_take_turns(self, loop: LoopSchedule) -> bool:
        """Buffers that the consumers fill themselves need barriers, at which all the groups meet.

        So do dots in tensor memory, which one thread starts for all.
        """
        if self.graphs[loop].uses_tensor_memory:
            return False
        groups = self.context.options.num_warps // self.group
        is_fed = bool(loop.produced) and not any(load.buffer for load in loop.loads)
        return is_fed and self.context.allows("pingpong") and 1 < groups <= _MOST_GROUPS_IN_TURN

    def delayed(
        self, loop: LoopSchedule, graph: LoopGraph, order: Sequence[Op], available: int
    ) -> list[Step] | Declined:
        context = self.context
        if nested := graph.nested_work():
            return Declined(Unscheduled.NESTED, line=nested.location.line)
        if not loop.produced or any(load.buffer for load in loop.loads):
            return Declined(Unscheduled.NO_PRODUCER)
        steps = overlap.delay_dots(graph, order, loop.produced, loop.stages, self.may_take_turns(loop))
        if not isinstance(steps, Declined) and (needed := delayed_registers(graph, steps, context)) > available:
            return Declined(Unscheduled.NO_REGISTERS_TO_DELAY, needed=needed, available=available)
        return steps


def _pointer_warps(producer: Producer, produced: Sequence[Load]) -> int:
    """Addresses take many more instructions than a descriptor's copy, and would hold up the large tiles.

    A lone warp beside busy consumers gets to run about one instruction in ten cycles, so two channels get one each.
    """
    has_both_kinds = len({load.copy.takes_descriptor for load in produced}) > 1
    if producer.warps > 1 or not has_both_kinds:
        return 0
    return min(len(producer.pointer_channels), _MOST_POINTER_WARPS)


def _peel_last_iteration(loop: LoopSchedule, graph: LoopGraph) -> None:
    """Not for a body with reductions, branches or loops. It is long: a test costs it little, and a second copy much."""
    fetches = [number for number, step in enumerate(loop.steps) if step.action is Action.RUN and step.stage < 0]
    if {loop.steps[number].stage for number in fetches} != {-1} or any(op.regions for op in graph.nodes):
        return
    loop.peels_last_iteration = True
    if not loop.slices:  # with no branch round them, the assembler would start the loads late, to save registers
        loop.steps.insert(fetches[-1] + 1, Step(Action.FENCE))


def _with_prefetches(steps: list[Step], loop: LoopSchedule, graph: LoopGraph) -> list[Step]:
    """The steps, with each prefetched load and what only it needs in the stage and role where they run."""
    ahead = {load.op: (1 - loop.stages if load.copy.is_async else -1, Role.CONSUMER) for load in loop.loads}
    # What only a delayed dot reads is fetched a stage later too, so that the producer keeps the consumers' order.
    # Alternating dots keep the order of the source.
    delayed = {step.op for step in steps if step.stage > 0 and not loop.has_alternating_dots}
    for load in loop.produced:
        is_late = delayed.issuperset(sizing.readers_of(load))
        ahead[load.op] = 1 - loop.stages + is_late, Role.PRODUCER
    fetches: list[Step] = []
    for load in [*loop.loads, *loop.produced]:
        stage, role = ahead[load.op]
        fetches.append(Step(Action.RUN, load.op, stage, role))
    index_steps = [
        Step(Action.RUN, op, -loop.stages if load.copy.is_async else -2, ahead[load.op][1])
        for load in [*loop.loads, *loop.produced]
        for op in load.index_loads
    ]
    fetches.sort(key=lambda step: step.stage)
    fetches += dict.fromkeys(index_steps)

    # Address arithmetic that the loop's own work does not need is shown with the first load that it serves.
    serves = {op: ahead[load] for load in reversed(ahead) for op in graph.slice(load.operands)}
    needed = [op for op in graph.nodes if op not in serves and op not in ahead]
    for op in needed:
        needed += [source for source in graph.sources(op) if source not in ahead and source not in needed]
    rest = [
        Step(Action.ADDRESS, step.op, *serves[step.op]) if step.op in serves and step.op not in needed else step
        for step in steps
        if step.op not in ahead
    ]
    rest = [step for step in rest if not (step.action is Action.ADDRESS and any(step.op is s.op for s in index_steps))]
    writes = [Step(Action.WRITE, load.op, -1) for load in loop.loads if load.buffer and not load.copy.is_async]
    if writes and graph.async_dots and not loop.dots_stay_in_flight:  # they may be reading the buffers
        writes.insert(0, Step(Action.AWAIT_DOTS))
    # A dot in flight still reads the slot that is about to be refilled, until the wait that follows the last dot.
    place = 0
    if loop.dots_stay_in_flight:
        place = 1 + next(number for number, step in enumerate(rest) if step.op is graph.async_dots[-1])
    return [*rest[:place], *fetches, *rest[place:], *writes]
