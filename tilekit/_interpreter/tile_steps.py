"""Structured IR as a flat list of steps and jumps, so that programs can diverge and reconverge."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tilekit._errors import CompilationError
from tilekit._interpreter import accesses, buffers, compute, descriptors, overflow, reductions, reports  # noqa: F401
from tilekit._interpreter.affine import RULES, as_affine
from tilekit._interpreter.assembly import assembly_handler
from tilekit._interpreter.handlers import HANDLERS, TAKES_AFFINE, Handler
from tilekit._interpreter.programs import Group
from tilekit._interpreter.tiles import Affine, Tile, dense
from tilekit._ir import Block, Effect, Op, Value, effects_of
from tilekit._ir.types import I1, I64
from tilekit._memory import Array
from tilekit._numerics import LIBDEVICE, unsigned


@dataclass(slots=True)
class Step:
    handler: Handler
    op: Op
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    is_check: bool = False  # it is the sanitizer's, and no part of the op itself
    dead: list[Value] = field(default_factory=list)  # not needed after this step


@dataclass(slots=True)
class Jump:
    target: int = -1
    condition: Value | None = None  # programs for which it holds go on to the next step instead
    # The loop, on the back edge of one that reads memory and so may be waiting for another program.
    polls: Op | None = None
    synchronizes: bool = False  # it reads by atomics or volatile loads


class Listing:
    """Jumps lead only to the step after a jump, and only loops jump backward."""

    def __init__(self, block: Block, watch_offsets: bool = False) -> None:
        self.code: list[Step | Jump] = []
        self.results = block.terminator.operands
        self._defined: dict[Value, int] = {}
        self.last_use: dict[Value, int] = {}
        self._offsets = overflow.offset_values(block) if watch_offsets else set()
        self._losses: dict[Value, Value] = {}
        self._emit(block)
        self._use(self.results)
        for value, position in self.last_use.items():
            if position < len(self.code) and isinstance(step := self.code[position], Step):
                step.dead.append(value)

    def _use(self, values: Sequence[Value]) -> None:
        self.last_use.update(dict.fromkeys(values, len(self.code)))

    def _step(
        self, handler: Handler, op: Op, inputs: Sequence[Value], outputs: Sequence[Value], is_check: bool = False
    ) -> None:
        self._use([*inputs, *outputs])
        for value in outputs:
            self._defined.setdefault(value, len(self.code))
        self.code.append(Step(handler, op, inputs, outputs, is_check))

    def _jump(self, condition: Value | None = None) -> Jump:
        self._use([condition] if condition else [])
        self.code.append(jump := Jump(len(self.code) + 1, condition))
        return jump

    def _emit(self, block: Block) -> None:
        for op in block.ops[:-1]:
            if op.name == "scf.if":
                self._if(op)
            elif op.name == "scf.for":
                self._for(op)
            elif op.name == "scf.while":
                self._while(op)
            else:
                self._use(op.inputs())
                self._step(_handler_of(op), op, op.operands, op.results)
                self._watch(op)

    def _watch(self, op: Op) -> None:
        """Follow what 32-bit offsets lose by wrapping."""
        losses = [self._losses.get(value) for value in op.operands]
        if op.name == "tt.addptr" and losses[1]:
            self._step(overflow.mark, op, [op.result, losses[1]], op.results, is_check=True)
        elif self._offsets.intersection(op.results) and (any(losses) or overflow.can_wrap(op)):
            self._losses[op.result] = loss = Value(I64, op)
            inputs = [op.result, *op.operands, *(known or overflow.NO_LOSS for known in losses)]
            self._step(overflow.follow, op, inputs, [loss], is_check=True)

    def _if(self, op: Op) -> None:
        skip = self._jump(op["condition"])
        ends = []
        for region in op.regions:
            skip.target = len(self.code)
            self._emit(region)
            self._step(_move, op, region.terminator.operands, op.results)
            ends.append(self._jump())
        for end in ends:
            end.target = len(self.code)

    def _for(self, op: Op) -> None:
        (body,) = op.regions
        induction_var, *carried = body.arguments
        bounds, goes_on = [op["upper"], op["step"]], Value(I1, op)
        self._step(_first_iteration, op, op.operands, body.arguments)
        head = self._jump().target
        self._step(_is_below, op, [induction_var, op["upper"]], [goes_on])
        leave = self._jump(goes_on)
        self._emit(body)
        self._step(_next_iteration, op, [induction_var, *bounds, *body.terminator.operands], body.arguments)
        self._close_loop(head, leave)
        self._step(_move, op, carried, op.results)

    def _while(self, op: Op) -> None:
        before, after = op.regions
        self._step(_move, op, op.operands, before.arguments)
        head = self._jump().target
        self._emit(before)
        leave = self._jump(before.terminator["condition"])
        self._step(_move, op, before.terminator.rest, after.arguments)
        self._emit(after)
        self._step(_move, op, after.terminator.operands, before.arguments)
        back = self._close_loop(head, leave)
        effects = effects_of(op)
        back.polls = op if Effect.READ in effects else None
        back.synchronizes = Effect.SYNC in effects
        self._step(_move, op, before.terminator.rest, op.results)

    def _close_loop(self, head: int, leave: Jump) -> Jump:
        self._use([v for v, position in self.last_use.items() if position >= head > self._defined.get(v, -1)])
        back = self._jump()
        back.target, leave.target = head, len(self.code)
        return back


def _move(group: Group, op: Op, *values: Tile) -> tuple[Tile, ...]:
    return values


def _first_iteration(group: Group, op: Op, lower: Array, upper: Array, step: Array, *inits: Tile) -> tuple[Tile, ...]:
    endless = (step <= 0) & (lower < upper)
    if endless.any():
        problem = f"the loop's step is {np.broadcast_to(step, endless.shape)[endless][0]}"
        raise group.fault(op, problem, endless, "A step that is known only at run time must be positive.")
    return lower, *inits


def _is_below(group: Group, op: Op, induction_var: Array, upper: Array) -> Array:
    return induction_var < upper


def _next_iteration(
    group: Group, op: Op, induction_var: Array, upper: Array, step: Array, *carried: Tile
) -> tuple[Tile, ...]:
    # Stopping at the bound keeps the induction variable from wrapping.
    increment = np.minimum(unsigned(upper - induction_var), unsigned(step))
    return induction_var + increment.view(induction_var.dtype), *carried


def _handler_of(op: Op) -> Handler:
    if op.name == "tt.elementwise_inline_asm":
        return assembly_handler(op)
    if op.name == "ttg.warp_specialize":
        remedy = "Run the kernel on a GPU or on a simulator, such as sim:sm_90."
        raise CompilationError("the cpu device cannot run warp-specialized code.", op.location, remedy)
    symbol = op.attrs["symbol"] if op.name == "tt.extern_elementwise" else None
    if op.name not in HANDLERS or (symbol and symbol not in LIBDEVICE):
        raise CompilationError(f"the cpu device does not know {symbol or op.name}.", op.location)
    handler, rule = HANDLERS[op.name], RULES.get(op.name)
    if op.name in TAKES_AFFINE or not any(value.shape for value in op.operands):
        return handler

    def run(group: Group, op: Op, *operands: Tile) -> object:
        if rule and any(isinstance(operand, Affine) for operand in operands):
            affine = [as_affine(operand) for operand in operands]
            if all(affine) and (result := rule(op, *affine)) is not None:
                return result
        return handler(group, op, *map(dense, operands))

    return run
