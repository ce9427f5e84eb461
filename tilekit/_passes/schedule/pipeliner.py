"""Writes the prologue, steady loop and epilogue of a loop whose ops have stages.

In pass t, the ops of stage s work on iteration t - s. The steady loop's induction variable is that of stage 0.

- An earlier stage counts iterations for itself, and runs under a test that its iteration exists. It repeats whatever
  pure work it needs, with its own copy of the carried values behind that.
- With only stages -1 and 0, the last iteration may be peeled off instead of that test. The steady loop's induction
  variable is then that of stage -1.
- Stage 1 has the first pass peeled off without it, and a last one with nothing else. That needs at least one iteration.
- A value that one stage makes and the next uses is carried from pass to pass.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilekit._ir import BUFFER_VIEWS, Builder, Op, Value
from tilekit._ir.loops import ForOp
from tilekit._ir.rewriter import build_if, replace_op

# These cost nothing to make again, and a register or more to carry.
_REPEATED = ("arith.constant", "tt.splat", "tt.broadcast", "tt.expand_dims", *BUFFER_VIEWS)

Scope = dict[Value, Value]  # what the old body's values are, for the iteration that one stage is on


class Placed(NamedTuple):
    op: Op
    stage: int = 0
    is_guarded: bool = True  # in an early stage: it must not run for an iteration that does not exist
    is_steady_only: bool = False


def pipeline(loop: ForOp, placed: Sequence[Placed], needs_an_iteration: bool = False, may_peel: bool = False) -> ForOp:
    """Replace the loop, and give the steady one. If it needs an iteration, all this stands in a branch."""
    pipeliner, builder = _Pipeliner(loop, placed, may_peel), Builder.before(loop.op)
    if pipeliner.is_peeled or needs_an_iteration:
        has_iterations = builder.compare("slt", loop.lower, loop.upper)
        results = build_if(builder, has_iterations, pipeliner.expand, lambda _: loop.initial_values).results
    else:
        results = pipeliner.expand(builder)
    replace_op(loop.op, results)
    return pipeliner.steady


class _Pipeliner:
    steady: ForOp

    def __init__(self, loop: ForOp, placed: Sequence[Placed], may_peel: bool) -> None:
        self.loop = loop
        self.placed = placed
        numbers = [0, *(each.stage for each in placed)]
        self.first, self.last = min(numbers), max(numbers)
        self.stages = range(self.first, self.last + 1)
        self.is_peeled = self.last > 0 or (may_peel and self.first == -1)  # the last pass has only the last stage
        self.counting = self.last - 1 if self.is_peeled else 0  # the stage whose iterations the steady loop counts
        self.made = {stage: {v for p in placed if p.stage == stage for v in p.op.results} for stage in self.stages}
        self.next_value = dict(zip(loop.arguments, loop.yielded))
        delayed = [argument for argument, value in self.next_value.items() if value in self.made.get(1, ())]
        # The carried values that each stage updates, and the values that it gets from the stage before.
        self.owned: dict[int, list[Value]] = {stage: [] for stage in self.stages}
        self.owned[0] = [argument for argument in loop.arguments if argument not in delayed]
        self.owned[self.last] += delayed
        self.received: dict[int, list[Value]] = {stage: [] for stage in self.stages}
        for stage in reversed(self.stages):
            self.trace_inputs(stage)

    def trace_inputs(self, stage: int) -> None:
        pending = [value for each in self.placed if each.stage == stage for value in each.op.inputs()]
        pending += [self.next_value[argument] for argument in self.owned[stage]] + self.received.get(stage + 1, [])
        seen = {*self.made[stage], *self.owned[stage]}
        for value in pending:
            if value in seen or value.block is not self.loop.body:
                continue
            seen.add(value)
            if self.is_received(value, stage):
                self.received[stage].append(value)
            elif value.op:
                pending += value.op.inputs()
            elif value is not self.loop.induction_var:
                self.owned[stage].append(value)
                pending.append(self.next_value[value])

    def is_received(self, value: Value, stage: int) -> bool:
        if value.made_by(*_REPEATED):
            return False
        if stage > 0:
            return value.op is None or value in self.made[0] or value in self.made.get(-1, ())
        return value in self.made.get(stage - 1, ())

    def expand(self, builder: Builder) -> list[Value]:
        """Gives what the old loop's results become."""
        loop = self.loop
        initial = dict(zip(loop.arguments, loop.initial_values))
        state = {stage: {argument: initial[argument] for argument in self.owned[stage]} for stage in self.stages}
        for stage in {each.stage for each in self.placed if each.stage < self.counting}:
            state[stage][loop.induction_var] = loop.lower
        for number in range(self.first, self.last):
            state = self.run_pass(builder, state, range(self.first, number + 1), loop.lower)

        lower = builder.arith("addi", loop.lower, loop.step) if self.is_peeled else loop.lower
        slots = [(stage, value) for stage in self.stages for value in state[stage]]
        carried = [state[stage][value] for stage, value in slots]
        self.steady = steady = ForOp.build(builder, [lower, loop.upper, loop.step], carried, **loop.op.attrs)
        steady.induction_var.name = loop.induction_var.name

        def state_of(values: Iterable[Value]) -> dict[int, Scope]:
            scopes: dict[int, Scope] = {stage: {} for stage in self.stages}
            for (stage, old), new in zip(slots, values):
                scopes[stage][old], new.name = new, old.name
            return scopes

        state = self.run_pass(steady.at_end(), state_of(steady.arguments), self.stages, steady.induction_var, True)
        steady.yielded[:] = [state[stage][value] for stage, value in slots]
        state = state_of(steady.op.results)
        if self.is_peeled:
            state = self.run_pass(builder, state, self.stages[-1:], loop.upper)
        return [state[0 if argument in self.owned[0] else 1][argument] for argument in loop.arguments]

    def run_pass(
        self, builder: Builder, state: dict[int, Scope], active: range, induction_var: Value, is_steady: bool = False
    ) -> dict[int, Scope]:
        """Emit the active stages' ops, and give the state for the next pass."""
        scopes = {stage: dict(state[stage]) for stage in active}
        following = {stage: dict(scope) for stage, scope in state.items()}
        if self.counting in active:
            scopes[self.counting][self.loop.induction_var] = induction_var
        if self.counting < 0:
            following[0][self.loop.induction_var] = induction_var
        due = [each for each in self.placed if each.stage in active and (is_steady or not each.is_steady_only)]
        runs = [(key, list(run)) for key, run in itertools.groupby(due, lambda each: (each.stage, each.is_guarded))]
        last_guarded = {stage: run for (stage, is_guarded), run in runs if is_guarded}
        for (stage, is_guarded), run in runs:
            ops = [each.op for each in run]
            if stage < self.counting and is_guarded:
                advanced = self.run_guarded(builder, ops, scopes[stage], stage, run is last_guarded[stage])
                following[stage].update(advanced)
            else:
                for op in ops:
                    self.emit(builder, op, scopes[stage])
        for stage in active:
            if stage >= self.counting:
                following[stage].update(self.next_values(builder, stage, scopes[stage]))
            for value in self.received.get(stage + 1, ()):
                following[stage + 1][value] = self.value_of(builder, value, scopes[stage])
        return following

    def run_guarded(self, builder: Builder, ops: Sequence[Op], scope: Scope, stage: int, advances: bool) -> Scope:
        """Emit ops of an early stage under its test. If this `advances` the stage, gives its next state."""
        loop = self.loop
        results = [value for op in ops for value in op.results]
        variables = [loop.induction_var, *self.owned[stage]] if advances else []

        def if_it_exists(inside: Builder) -> list[Value]:
            local = dict(scope)
            for op in ops:
                self.emit(inside, op, local)
            if not advances:
                return [local[value] for value in results]
            following = inside.arith("addi", scope[loop.induction_var], loop.step)
            return [*(local[value] for value in results), following, *self.next_values(inside, stage, local).values()]

        def otherwise(inside: Builder) -> list[Value]:
            unused = [inside.value("tk.undefined", [], value.type) for value in results]
            return unused + [scope[variable] for variable in variables]

        exists = builder.compare("slt", scope[loop.induction_var], loop.upper)
        outputs = build_if(builder, exists, if_it_exists, otherwise).results
        for old, new in zip([*results, *variables], outputs):
            new.name = old.name
        scope.update(zip(results, outputs))
        return dict(zip(variables, outputs[len(results) :]))

    def next_values(self, builder: Builder, stage: int, scope: Scope) -> Scope:
        return {argument: self.value_of(builder, self.next_value[argument], scope) for argument in self.owned[stage]}

    def value_of(self, builder: Builder, value: Value, scope: Scope) -> Value:
        if value.block is self.loop.body and value not in scope:
            assert value.op is not None
            self.emit(builder, value.op, scope)
        return scope.get(value, value)

    def emit(self, builder: Builder, op: Op, scope: Scope) -> None:
        """Copy the op, after any that it needs and that this stage has not yet run."""
        pending = [op]
        while pending:
            top = pending[-1]
            missing = next((v.op for v in top.inputs() if v.block is self.loop.body and v not in scope), None)
            if missing is not None:
                pending.append(missing)
            elif pending.pop() and not (top.results and top.results[0] in scope):
                builder.insert(top.clone(scope))
