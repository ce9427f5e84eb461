"""Works out the axis info of every value of a function."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tilekit._analysis.assumptions import Assumption, assumptions_of
from tilekit._analysis.hints import believed_facts, hinted_value, run_breaker
from tilekit._analysis.info import AxisInfo, either, form_of, power_in, scattered, unknown
from tilekit._analysis.integer_rules import NOT_FOR_BOOLEANS, RULES
from tilekit._analysis.tile_rules import with_hints
from tilekit._ir import Block, Function, Op, Value, flows
from tilekit._ir.loops import ForOp, controls_of

InfoMap = Mapping[Value, AxisInfo]


def axis_info(function: Function, given: Mapping[Value, Assumption] | None = None) -> dict[Value, AxisInfo]:
    """Facts that hold of each value whenever it is computed, if the kernel's hints and assumptions are true."""
    return _Analysis(function, given or {}).info


def cut_hints(function: Function) -> None:
    """Write into each hint how far it is believed, since the passes may hide the op that limits it."""
    hints = [op for op in function.body.walk() if op.name == "tk.hint" and run_breaker(hinted_value(op)[0])]
    info = axis_info(function) if hints else {}
    for hint in hints:
        hint.attrs |= believed_facts(*hinted_value(hint), info)


def access_width(info: InfoMap, ptr: Value, mask: Value | None, axis: int) -> int:
    """How many neighbours along `axis` may move as one aligned access of at most 128 bits."""
    pointer = info[ptr]
    width = min(pointer.aligned_run(axis), 16 // pointer.unit)
    return width if mask is None else min(width, info[mask].constancy[axis])


class _Analysis:
    def __init__(self, function: Function, given: Mapping[Value, Assumption]) -> None:
        self.info: dict[Value, AxisInfo] = {}
        self.assumed = defaultdict(list, {value: [fact] for value, fact in given.items()})
        self.hinted: set[Value] = set()
        # Loops are walked until nothing changes; an op whose operands are as they were is skipped.
        self.seen: dict[Op, list[AxisInfo]] = {}
        self.carried: dict[Value, AxisInfo] = {}
        for op in function.body.walk():
            if op.name == "llvm.intr.assume":
                for value, fact in assumptions_of(op):
                    self.assumed[value].append(fact)
            elif op.name == "tk.hint":
                self.hinted.add(op["src"])
        for argument, attrs in zip(function.body.arguments, function.argument_attrs):
            form = form_of(argument.type)
            self.record(argument, scattered(form, power_in(attrs.get("tt.divisibility") or 1), form.ones))
        self.visit(function.body)

    def record(self, value: Value, info: AxisInfo) -> None:
        for fact in self.assumed.get(value, ()):
            info = fact.refine(form_of(value.type), info)
        self.info[value] = info

    def visit(self, block: Block) -> None:
        info = self.info
        for op in block.ops:
            if op.regions:
                self.visit_regions(op)
            elif op.results:
                operands = [info[value] for value in op.operands]
                if self.seen.get(op) != operands or op.name == "tk.hint":  # a hint also looks past its operand
                    self.seen[op] = operands
                    for position, result in enumerate(op.results):
                        self.record(result, self.transfer(op, position, operands))

    def transfer(self, op: Op, position: int, operands: Sequence[AxisInfo]) -> AxisInfo:
        name, result = op.name, op.results[position]
        form = form_of(result.type)
        if name in RULES and not (form.bits == 1 and name in NOT_FOR_BOOLEANS):
            return RULES[name](op, form, *operands)
        if name == "tk.hint":
            return operands[0] if result in self.hinted else with_hints(op, form, operands[0], self.info)
        if op.definition.forwards_operands:
            return operands[position]
        if op.definition.elementwise and operands and op.attrs.get("pure", True) and not op.attrs.get("isVolatile"):
            return scattered(form, 1, map(min, form.extents, *(operand.constancy for operand in operands)))
        return unknown(form)

    def visit_regions(self, op: Op) -> None:
        edges = flows(op)
        if op.name == "scf.for":
            loop = ForOp(op)
            self.record(loop.induction_var, self.induction_var(op))
            self.carry(loop.initial_values, loop.arguments)
            self.visit(loop.body)
            while self.carry(loop.yielded, loop.arguments):
                self.visit(loop.body)
        elif op.name == "scf.while":
            before, after = op.regions
            self.carry(op.operands, before.arguments)
            changed = True
            while changed:
                self.visit(before)
                for source, target in zip(before.terminator.rest, after.arguments):
                    self.record(target, self.info[source])
                self.visit(after)
                changed = self.carry(after.terminator.operands, before.arguments)
        else:
            for region in op.regions:
                for argument in region.arguments:
                    self.record(argument, unknown(form_of(argument.type)))
                self.visit(region)
        exits = [sources for sources, targets in edges if targets is op.results]
        for position, result in enumerate(op.results):
            form = form_of(result.type)
            merged = self.info[exits[0][position]] if exits else unknown(form)
            for sources in exits[1:]:
                merged = either(form, merged, self.info[sources[position]])
            self.record(result, merged)

    def induction_var(self, loop: Op) -> AxisInfo:
        lower, upper, step = (self.info[value] for value in controls_of(loop))
        bounds = lower.low, max(upper.high - 1, lower.low)
        return scattered(form_of(loop["lower"].type), min(lower.factor, step.factor), (1,), bounds)

    def carry(self, sources: Sequence[Value], targets: Sequence[Value]) -> bool:
        """Weaken what is known of a loop's arguments to cover `sources`, and say whether that changed anything."""
        changed = False
        for new, target in zip([self.info[source] for source in sources], targets):
            old = self.carried.get(target)
            if old is not None:
                form = form_of(target.type)
                # A bound that moves once is given up, or a counter would take 2^31 rounds.
                low, high = form.least if new.low < old.low else old.low, form.most if new.high > old.high else old.high
                new = either(form, old, new._replace(low=low, high=high))
            if new != old:
                changed = True
                self.carried[target] = new
                self.record(target, new)
        return changed
