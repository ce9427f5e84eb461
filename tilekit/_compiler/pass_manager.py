"""The order of the passes, and the record of what each made."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilekit._compiler.collector import collector_paused
from tilekit._compiler.fallbacks import Fallbacks
from tilekit._context import Context
from tilekit._errors import CompilationError
from tilekit._ir import Function, Module, verify
from tilekit._passes.layout.accelerate_matmul import accelerate_matmul
from tilekit._passes.layout.assign_layouts import assign_layouts
from tilekit._passes.layout.pad_tiles import pad_tiles
from tilekit._passes.layout.swap_operands import swap_operands
from tilekit._passes.layout.transpose_chains import transpose_chains
from tilekit._passes.layout.use_block_scales import use_block_scales
from tilekit._passes.memory.coalesce import coalesce
from tilekit._passes.memory.descriptors import expand_descriptors
from tilekit._passes.memory.hoist_loads import hoist_loads
from tilekit._passes.memory.infer_descriptors import infer_descriptors
from tilekit._passes.memory.load_repeats_once import load_repeats_once
from tilekit._passes.memory.relax_atomics import relax_atomics
from tilekit._passes.memory.sink_loads import sink_loads
from tilekit._passes.memory.squeeze_blocks import squeeze_blocks
from tilekit._passes.memory.use_buffers import use_buffers
from tilekit._passes.schedule import schedule_loops
from tilekit._passes.schedule.defer_stores import defer_stores
from tilekit._passes.schedule.lockstep import check_lockstep
from tilekit._passes.schedule.prepare_tiles import prepare_tiles
from tilekit._passes.schedule.split_program import split_program
from tilekit._passes.shared.allocate_shared import allocate_shared
from tilekit._passes.shared.copy_operands import copy_operands
from tilekit._passes.shared.insert_barriers import insert_barriers
from tilekit._passes.shared.insert_fences import insert_fences
from tilekit._passes.shared.sink_reads import sink_reads
from tilekit._passes.shared.stage_gathers import stage_gathers
from tilekit._passes.shared.stage_stores import stage_stores
from tilekit._passes.simplify.bound_accumulation import bound_accumulation
from tilekit._passes.simplify.cse import cse
from tilekit._passes.simplify.dce import dce
from tilekit._passes.simplify.drop_signs import drop_signs
from tilekit._passes.simplify.fold import fold
from tilekit._passes.simplify.group_offsets import group_offsets
from tilekit._passes.simplify.inline import inline
from tilekit._passes.simplify.licm import licm
from tilekit._passes.simplify.narrow_comparisons import narrow_comparisons
from tilekit._passes.simplify.narrow_dots import narrow_dots
from tilekit._passes.simplify.scalarize_steps import scalarize_steps
from tilekit._passes.simplify.skip_masks import skip_masks
from tilekit._passes.simplify.unroll import unroll
from tilekit._passes.simplify.while_to_for import while_to_for

Pass = Callable[[Function, Context], None]

MODULE_PASSES: dict[str, Callable[[Module, Context], None]] = {"inline": inline}
PASSES: dict[str, Pass] = {
    "fold": fold,
    "unroll": unroll,
    "licm": licm,
    "cse": cse,
    "dce": dce,
    "drop-signs": drop_signs,
    "while-to-for": while_to_for,
    "relax-atomics": relax_atomics,
    "narrow-dots": narrow_dots,
    "sink-loads": sink_loads,
    "use-block-scales": use_block_scales,
    "bound-accumulation": bound_accumulation,
    "scalarize-steps": scalarize_steps,
    "load-repeats-once": load_repeats_once,
    "squeeze-blocks": squeeze_blocks,
    "transpose-chains": transpose_chains,
    "swap-operands": swap_operands,
    "skip-masks": skip_masks,
    "narrow-comparisons": narrow_comparisons,
    "group-offsets": group_offsets,
    "coalesce": coalesce,
    "use-buffers": use_buffers,
    "split-program": split_program,
    "infer-descriptors": infer_descriptors,
    "expand-descriptors": expand_descriptors,
    "pad-tiles": pad_tiles,
    "accelerate-matmul": accelerate_matmul,
    "schedule": schedule_loops,
    "stage-gathers": stage_gathers,
    "assign-layouts": assign_layouts,
    "copy-operands": copy_operands,
    "sink-reads": sink_reads,
    "hoist-loads": hoist_loads,
    "stage-stores": stage_stores,
    "prepare-tiles": prepare_tiles,
    "defer-stores": defer_stores,
    "allocate-shared": allocate_shared,
    "insert-barriers": insert_barriers,
    "insert-fences": insert_fences,
    "check-lockstep": check_lockstep,
}
# For loaded IR, each of these runs "schedule", which then leaves out the schedules that are not named.
SCHEDULE_PASSES = ("persistent", "overlap", "producer", "pipeline", "tensor-copies", "pingpong")
PASS_NAMES = (*MODULE_PASSES, *PASSES, *SCHEDULE_PASSES)

# These need no target. Their result is the "ttir", which the cpu device runs.
TILE_PASSES: tuple[str, ...] = ("fold", "unroll", "licm", "cse", "dce", "drop-signs")
# Their result is the "ttgir", which is lowered.
GPU_PASSES: tuple[str, ...] = (
    "while-to-for",
    "relax-atomics",
    "narrow-dots",
    "sink-loads",
    "use-block-scales",
    "bound-accumulation",
    "scalarize-steps",
    "load-repeats-once",
    "squeeze-blocks",
    "transpose-chains",
    "swap-operands",
    "infer-descriptors",
    "split-program",
    "skip-masks",
    "narrow-comparisons",
    "group-offsets",
    "expand-descriptors",
    "pad-tiles",
    "coalesce",
    "use-buffers",
    "accelerate-matmul",
    "schedule",
    "stage-gathers",
    "assign-layouts",
    "licm",
    "cse",
    "copy-operands",
    "sink-reads",
    "hoist-loads",
    "stage-stores",
    "prepare-tiles",
    "defer-stores",
    "allocate-shared",
    "insert-barriers",
    "insert-fences",
    "check-lockstep",
)


@dataclass(frozen=True, slots=True)
class Stage:
    name: str
    module: Module
    seconds: float


@collector_paused()
def run_passes(module: Module, names: Sequence[str], context: Context, remedy: str = "") -> list[Stage]:
    """The module after each pass. `module` itself is left as it is. `remedy` is for a pass that makes invalid IR."""
    stages: list[Stage] = []
    try:
        for name in names:
            stages.append(_run_pass(stages[-1].module if stages else module, name, context))
        # To verify every stage would take a third as long as the passes. So only a failure has that done.
        verify(stages[-1].module if stages else module)
    except Exception:
        _verify_each(stages, remedy)
        raise
    return stages


def _run_pass(before: Module, name: str, context: Context) -> Stage:
    began, module = time.perf_counter(), before.clone()
    context.pass_name = name
    if name in MODULE_PASSES:
        MODULE_PASSES[name](module, context)
    else:
        for function in module.functions:
            PASSES[name](function, context)
    return Stage(name, module, time.perf_counter() - began)


def _verify_each(stages: Sequence[Stage], remedy: str) -> None:
    """Raises the error of the first that is invalid, which is the cause of whatever went wrong later."""
    for stage in stages:
        try:
            verify(stage.module)
        except CompilationError as error:
            own_fault = f"The {stage.name} pass made this. It is a fault in tilekit: please report it."
            error.remedy = error.remedy or remedy or own_fault
            raise error from None


def run_gpu_passes(module: Module, context: Context) -> list[Stage]:
    """The stages of the first attempt that succeeds, whose remarks and preconditions `context` then has."""
    fallbacks = context.fallbacks or Fallbacks(context, module.functions[0].location)
    while True:
        attempt = fallbacks.next_attempt()
        try:
            stages = run_passes(module, GPU_PASSES, attempt)
            break
        except Exception as error:
            if not fallbacks.step_down(attempt, error):
                context.remarks[:] = attempt.remarks
                raise
    context.remarks[:] = [*attempt.remarks, *fallbacks.remarks()]
    context.target, context.copy_precondition = attempt.target, attempt.copy_precondition
    context.applied, context.schedule, context.fallbacks = attempt.applied, attempt.schedule, fallbacks
    return stages
