"""`for` and `while`.

Every variable that the body may assign enters it as block arguments. Those that come out unchanged are then taken
out again, so the body is walked once.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tilekit._frontend import calls, debugging, dtypes, ranges
from tilekit._frontend.branches import Undefined, same_constant, same_type, scalar_condition
from tilekit._frontend.build_state import UnsupportedLanguageConstruct, refuse
from tilekit._frontend.casts import common_dtype, convert, fill
from tilekit._frontend.ones import is_one
from tilekit._frontend.operators import select
from tilekit._frontend.shapes import reshaped
from tilekit._frontend.source import assigned_in
from tilekit._frontend.values import (
    NUMBERS,
    handle_of,
    known_int,
    leaves,
    like,
    map_leaves,
    name_values,
    natural_dtype,
    refuse_pointers,
    show,
    structure,
    tensor,
    with_leaves,
)
from tilekit._ir import Block, Op, Value, substitute

if TYPE_CHECKING:
    from tilekit._frontend.statements import Frame

_INSIDE = Undefined("it is assigned only inside a loop", "Assign it before the loop.")
_LOOP_VARIABLE = Undefined(
    "it was the loop variable of a loop that has ended", "Copy it to a variable that is assigned before the loop."
)


class _Carried:
    """The loop-carried values: those that a loop passes from one iteration to the next."""

    def __init__(self, frame: Frame, node: ast.For | ast.While, loop_variable: str = "") -> None:
        self.frame = frame
        self.node = node
        self.location = frame.builder.location
        self.before = frame.variables
        self.assigned = assigned_in(node) - {loop_variable}
        self.names = [n for n, v in self.before.items() if n in self.assigned and not isinstance(v, Undefined)]
        self.after: dict[str, Any] = {}
        self.lost: dict[str, Undefined] = {}

    def _handles(self, variables: dict[str, Any]) -> list[Value]:
        return [handle for name in self.names for leaf in leaves(variables[name]) if (handle := handle_of(leaf))]

    def _bind(self, values: Sequence[Value]) -> dict[str, Any]:
        remaining = iter(values)
        variables = dict(self.before)
        for name in self.names:
            variables[name] = map_leaves(lambda x: like(x, next(remaining)) if handle_of(x) else x, variables[name])
            name_values(variables[name], name)
        return variables

    def enter(self, block: Block) -> None:
        self.frame.variables = self._bind([block.add_argument(value.type) for value in self._handles(self.before)])

    def walk_body(self, prepare: Callable[[], None] = lambda: None) -> Block:
        frame = self.frame
        frame.loop_depth += 1
        again = True
        while again:
            with frame.builder.inside(Block()) as body:
                self.enter(body)
                entered = dict(frame.variables)
                debugging.next_iteration()
                prepare()
                frame.run(self.node.body)
            frame.builder.location = self.location
            self.after = dict(frame.variables)
            promoted = [name for name in self.names if self._check(name, entered[name], body)]
            again = bool(promoted)
        frame.loop_depth -= 1
        return body

    def _check(self, name: str, entered: Any, body: Block) -> bool:
        """Whether a constant changed, so that it has become a run-time value and the body must be walked again."""
        old, new = self.before[name], self.after[name]
        if isinstance(new, Undefined):
            arguments = {handle_of(leaf) for leaf in leaves(entered)}
            computing = (op for op in body.walk() if op.name not in ("tk.probe", "tk.breakpoint"))
            if any(arguments.intersection(op.operands) for op in computing):
                message = f"{name} has no value in the loop's second iteration: {new.reason}."
                raise refuse(message, "Use another name there.")
            self.lost[name], self.after[name] = new, entered
            return False
        changed = refuse(
            f"{name} is {show(old)} before the loop, but {show(new)} at the end of its body.",
            "A loop cannot change a variable's type or shape. Initialize it with tl.zeros or tl.full, or use .to().",
        )
        if structure(old) != structure(new):
            raise changed
        starts, ends, again = leaves(old), leaves(new), False
        for position, (start, end) in enumerate(zip(starts, ends)):
            if isinstance(start, tensor) and isinstance(end, NUMBERS) and common_dtype([start, end]) == start.dtype:
                with self.frame.builder.inside(body):
                    end = ends[position] = fill(end, start.dtype, ())
            if handle_of(start) and not same_type(start, end):
                raise changed
            if not handle_of(start) and not same_constant(start, end):
                if not isinstance(start, NUMBERS) or not isinstance(end, (tensor, *NUMBERS)):
                    raise changed
                starts[position], again = fill(start, common_dtype([start, end]), ()), True
        self.after[name] = with_leaves(new, ends)
        if again:
            self.before[name] = with_leaves(old, starts)
        return again

    def finish(self, op: Op) -> None:
        """Pass what changes through `op`, whose last region is the body."""
        starts, ends, body = self._handles(self.before), self._handles(self.after), op.regions[-1]
        kept = [position for position, end in enumerate(ends) if end is not body.arguments[position]]
        body.append(Op("scf.yield", [ends[position] for position in kept], location=op.location))
        for block in op.regions:
            substitute(block, {block.arguments[at]: start for at, start in enumerate(starts) if at not in kept})
            block.arguments = [block.arguments[position] for position in kept]
        for position in kept:
            op.operands.append(starts[position])
            starts[position] = op.add_result(starts[position].type)
        # Sorted, since a later loop carries its values in this order, and the disk cache knows a kernel by its IR.
        self.frame.variables = dict.fromkeys(sorted(self.assigned), _INSIDE) | self._bind(starts) | self.lost


def _refuse_else(node: ast.For | ast.While) -> None:
    if node.orelse:
        raise UnsupportedLanguageConstruct("A loop cannot have an `else`.", remedy="Put its statements after the loop.")


def _bounds(span: ranges.range) -> tuple[list[Any], dtypes.dtype]:
    """The start, end and step in the type that the IR counts in, and the type of the user's loop variable."""
    bounds = [span.start, span.end, span.step]
    refuse_pointers("A loop's bound", *bounds)
    for bound in bounds:
        if not (bound.numel == 1 and bound.dtype.is_int() if isinstance(bound, tensor) else isinstance(bound, int)):
            raise refuse(f"A loop's bounds must be integer scalars, not {show(bound)}.", "Divide with // or tl.cdiv.")
    bounds = [reshaped(bound, ()) if isinstance(bound, tensor) else bound for bound in bounds]
    types = [bound.dtype if isinstance(bound, tensor) else natural_dtype(bound) for bound in bounds]
    element = max(types, key=lambda type_: (type_.int_bitwidth, type_.is_int_unsigned()))
    counted = dtypes.int32 if element.int_bitwidth < 32 or element == dtypes.int32 else dtypes.int64
    return [fill(bound, counted, ()) for bound in bounds], element


def _is_positive(value: Value) -> bool:
    if op := value.made_by("arith.muli", "arith.extsi", "tt.get_num_programs"):
        return all(map(_is_positive, op.operands))
    return (value.constant or 0) > 0 or is_one(value)


def _rising(start: Any, end: Any, step: Any, known_step: int | None) -> list[tensor]:
    """The bounds for `scf.for`, which only counts up. A loop that might count down counts its iterations instead."""
    if known_step == 0:
        raise refuse("A loop's step cannot be 0.")
    if (known_step or 0) > 0 or _is_positive(step.handle):
        return [start, end, step]
    low, high, stride = end, start, -step
    if known_step is None:
        rises = step > 0
        low, high, stride = select(rises, start, end), select(rises, end, start), select(rises, step, stride)
    unsigned = dtypes.get_int_dtype(step.dtype.int_bitwidth, signed=False)
    distance = convert(high - low - 1, unsigned)  # it may exceed the signed range
    after_the_first = convert(distance // convert(stride, unsigned), step.dtype)
    zero = fill(0, step.dtype, ())
    iterations = select(low < high, after_the_first + 1, 0)
    return [zero, iterations, fill(1, step.dtype, ())]


def run_for(frame: Frame, node: ast.For) -> None:
    _refuse_else(node)
    span = frame.visit(node.iter)
    frame.at(node.iter)
    if type(span) is not ranges.range:
        for item in calls.unrolled(span):
            debugging.next_iteration()
            frame.assign(node.target, item)
            frame.run(node.body)
        return
    if not isinstance(node.target, ast.Name):
        raise refuse("A loop over a range takes a single loop variable.")
    (start, end, step), element = _bounds(span)
    limits = _rising(start, end, step, known_int(span.step))
    direct = limits[0] is start
    name = node.target.id
    carried = _Carried(frame, node, name)
    induction_var = Value(start.handle.type, frame.builder.block, name if direct else "")

    def bind_loop_variable() -> None:
        induction_var.owner = frame.builder.block
        counted = tensor(induction_var, start.dtype)
        frame.assign(node.target, convert(counted if direct else start + counted * step, element))

    body = carried.walk_body(bind_loop_variable)
    carried.finish(frame.builder.op("scf.for", [limit.handle for limit in limits], [], [body], **span.attrs))
    body.arguments.insert(0, induction_var)
    frame.variables[name] = _LOOP_VARIABLE


def run_while(frame: Frame, node: ast.While) -> None:
    _refuse_else(node)
    frame.at(node.test)
    if assigned_in(node.test):
        raise UnsupportedLanguageConstruct("`:=` is not supported in a loop's condition.", remedy="Assign in the body.")
    carried = _Carried(frame, node)
    body = carried.walk_body()
    with frame.builder.inside(Block()) as head:
        carried.enter(head)
        test = frame.visit(node.test)
        frame.at(node.test)
        advised = isinstance(test, ranges.condition)
        proceed = frame.builder.op("scf.condition", [scalar_condition(test.condition if advised else test)])
    attrs = {"tt.disable_licm": True} if advised and test.disable_licm else {}
    carried.finish(frame.builder.op("scf.while", [], [], [head, body], **attrs))
    proceed.operands += head.arguments
