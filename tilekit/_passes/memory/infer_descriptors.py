"""Gives tensor descriptors to the pointer accesses round a dot that cover a block of a strided matrix.

TMA then does their addressing and masking. Each access is decided alone, and each of its axes takes one of two forms:

- Fixed. The descriptor's extent is the mask's bound, and the block moves along it. The launch must know the bound, and
  proves that the block's coordinate is not negative, which TMA would take as out of bounds.
- Sliding. The descriptor is one block long, and the kernel moves its base so that it ends where the mask does. This
  needs no proof, so it serves bounds and offsets that come from memory, at the cost of a few scalar ops for each copy.
  It also serves rows that fill only half of their last swizzle, since the other half is then out of bounds.

A mask may also have lower bounds, as a block pointer's does. The launch proves that they leave nothing out.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from tilekit._analysis import InfoMap, axis_info
from tilekit._analysis.affine import Atom, Index, Iteration, Polynomial, Polynomials, Wrap, wrap_of
from tilekit._analysis.dead_rows import DeadRows
from tilekit._analysis.ordering import Ordering
from tilekit._analysis.slices import backward_slice, feeds_dot
from tilekit._analysis.strided import (
    ALIGNMENT,
    NotStrided,
    StridedAccess,
    bound_of,
    factor_of,
    is_known_at_launch,
    strided_access,
    tile_of,
)
from tilekit._context import Context
from tilekit._ir import Builder, Function, Op, Value
from tilekit._ir.buffers import with_whole_swizzles
from tilekit._ir.loops import ForOp, loops_in
from tilekit._ir.rewriter import replace_op
from tilekit._ir.tile_ops import DIVISIONS
from tilekit._ir.types import I32, I64, DescriptorType, ScalarType, TensorType, size_in_bytes
from tilekit._passes.memory.coalesce import is_lookup
from tilekit._passes.memory.residual_loads import residuals_to_buffer
from tilekit._passes.memory.short_loops import are_short
from tilekit._passes.simplify.cse import cse
from tilekit._passes.simplify.dce import dce
from tilekit._passes.simplify.drop_signs import ordinary_launch_info, require_at_launch
from tilekit._passes.simplify.fold import fold
from tilekit._passes.simplify.licm import licm
from tilekit._reasons import Declined

_UNBOUNDED = (1 << 31) - 1
_WARP_GROUP_ROWS = 64

Claim = tuple[Op, list[Value]]  # values that a launch must prove not negative, where the op stands


class _Axis(NamedTuple):
    """In the fixed form."""

    extent: Polynomial
    start: Polynomial
    coordinate: Value


class _Candidate(NamedTuple):
    op: Op
    access: StridedAccess
    fixed: list[_Axis | None]  # for the strided axis and the contiguous one, where that form is possible
    margins: list[Value]  # if none is negative, the mask's lower bounds leave nothing out
    dead_wraps: list[Value]  # the indices of each wrap, such as a `%`, that only dead rows need
    wrap_claims: list[Claim]  # that each other `%` changes nothing


def infer_descriptors(function: Function, context: Context) -> None:
    """Sets `context.copy_precondition`."""
    is_wanted = context.target.warp_roles and context.options.num_warps >= 4
    if (
        not is_wanted
        or not all(map(context.allows, ("tma", "unsigned", "producer")))
        or function.attrs.get("tk.explicit")
    ):
        return
    loops = [loop for loop in loops_in(function.body) if context.stages_of(loop.op) > 1 and _has_large_dot(loop)]
    loads = [op for loop in loops for op in loop.body.ops if _is_matrix_load(op) and feeds_dot(op)]
    if not loads or are_short(loops, function, context):
        return
    inference = _Inference(function, context)
    loads = [op for op in loads if not is_lookup(op, inference.info)]
    in_loops, others = inference.candidates(loads, explains=True), []
    if in_loops:
        residuals = _buffered_residuals(function, loops[-1], loads, context)
        others = inference.candidates(residuals + _other_accesses(function, loads), explains=False)
        strides = [each.access.stride for each in in_loops + others if each.op not in residuals]
        others = [each for each in others if each.op not in residuals or _suits_tma(each, strides)]
    claims = inference.rewrite(in_loops, others)
    if claims:
        require_at_launch(function, claims, context)
    for clean_up in (dce, fold, licm, cse, dce) if inference.has_rewritten else (dce,):
        clean_up(function)


def _has_large_dot(loop: ForOp) -> bool:
    """One for a warp group. Smaller dots do no better with TMA than with copies by their own threads."""
    shapes = [op.result.shape for op in loop.body.ops if op.name == "tt.dot" and not _is_exact_float32(op)]
    return any(len(shape) == 2 and shape[0] >= _WARP_GROUP_ROWS for shape in shapes)


def _is_exact_float32(dot: Op) -> bool:
    bits = dot["a"].element.bits
    return bits > 32 or (bits == 32 and dot.attrs["inputPrecision"] == "ieee")


def _is_matrix_load(op: Op) -> bool:
    return op.name == "tt.load" and len(op.result.shape) == 2 and min(op.result.shape) > 1


def _other_accesses(function: Function, in_loops: Sequence[Op]) -> list[Op]:
    """Loads of operands outside those loops, and stores of what the dots have computed."""
    dots = [op for op in function.body.walk() if op.name == "tt.dot"]
    operands, results = {value for dot in dots for value in (dot["a"], dot["b"])}, {dot.result for dot in dots}
    return [
        op
        for op in function.body.walk()
        if (_is_matrix_load(op) and op.result in operands and op not in in_loops)
        or (op.name == "tt.store" and len(op["value"].shape) == 2 and results & backward_slice([op["value"]]).keys())
    ]


def _buffered_residuals(function: Function, last_loop: ForOp, in_loops: Sequence[Op], context: Context) -> list[Op]:
    """The tiles, combined with the dots' results, that a producer has room for."""
    operands = {value for op in last_loop.body.ops if op.name == "tt.dot" for value in (op["a"], op["b"])}
    stage_bytes = sum(size_in_bytes(op.result.type) for op in in_loops if op.block is last_loop.body)
    resident_bytes = sum(size_in_bytes(value.type) for value in operands if value.block is not last_loop.body)
    return list(filter(_is_matrix_load, residuals_to_buffer(function, last_loop, stage_bytes, resident_bytes, context)))


def _suits_tma(residual: _Candidate, real_strides: Sequence[Polynomial]) -> bool:
    """Two kinds are better left to threads.

    - A `%` mostly does wrap round there, as over a table of positions. The launch would then lose all TMA.
    - A stride of its own may be zero, for a broadcast bias. TMA has no L1 cache, and would crowd a few lines of L2.
    """
    stride = residual.access.stride
    return not residual.wrap_claims and (bool(stride.constant) or stride in real_strides)


def _is_narrow(atom: Atom) -> bool:
    value = atom.loop["lower"] if isinstance(atom, Iteration) else atom
    return isinstance(value, Value) and value.type is I32


class _Inference:
    def __init__(self, function: Function, context: Context) -> None:
        self.function, self.context = function, context
        self.polynomials, self.unwrapped = Polynomials(), Polynomials(ignores_wraps=True)
        self.info, self.ordering = axis_info(function), Ordering(function, context.options)
        self.dead_rows = DeadRows(function, self.polynomials)
        blocks = [function.body, *(region for op in function.body.walk() for region in op.regions)]
        values = (value for b in blocks for value in [*b.arguments, *(result for op in b.ops for result in op.results)])
        self.position = {value: number for number, value in enumerate(values)}
        self.has_rewritten = False

    def decline(self, op: Op, declined: Declined) -> None:
        self.context.decline(op.location, "This load does not use TMA", declined)

    def candidates(self, accesses: Sequence[Op], explains: bool) -> list[_Candidate]:
        found = []
        for op in accesses:
            candidate = self.candidate(op)
            if isinstance(candidate, NotStrided):
                declined: Declined | None = Declined(candidate)
            elif not (declined := self.ordering.obstacle(op, as_blocks=accesses)):
                found.append(candidate)
            if declined and explains:
                self.decline(op, declined)
        return found

    def candidate(self, op: Op) -> _Candidate | NotStrided:
        address = self.unwrapped(op["ptr"])
        wraps = {} if address is None else address.wraps()
        access = strided_access(op, None if address is None else address.unwrapped(), self.polynomials, self.info)
        if isinstance(access, NotStrided):
            return access
        dead_wraps, wrap_claims = [], []
        for wrapping, axes in sorted(wraps.items(), key=lambda item: self.position[item[0].result]):
            wrap = wrap_of(wrapping)
            assert wrap is not None
            if self.bound_dead_rows(op, access, wrap, axes):
                dead_wraps.append(wrap.index_tile)
            elif op.name == "tt.store" or wrapping.name not in DIVISIONS:
                return NotStrided.WRAPS  # a clamp mostly acts, and a launch that failed its proof would lose all TMA
            else:
                builder = Builder.before(wrapping)
                headroom = builder.arith("subi", builder.arith("subi", wrap.limit, wrap.index_tile), 1)
                wrap_claims.append((wrapping, [wrap.index_tile, headroom]))
        margins = [
            self.emit(Builder.before(op), margin, I32 if all(map(_is_narrow, margin.atoms())) else I64)
            for margin in access.margins
        ]
        return _Candidate(op, access, self.fixed_axes(op, access), margins, dead_wraps, wrap_claims)

    def bound_dead_rows(self, op: Op, access: StridedAccess, wrap: Wrap, axes: set[int]) -> bool:
        """If the rows that `wrap` moves are masked or dead, see that the access has a bound that leaves them out."""
        index, end = self.polynomials(wrap.index_tile), self.polynomials(wrap.limit)
        if index is None or end is None or len(axes) != 1 or any(isinstance(atom, Index) for atom in end.atoms()):
            return False
        bound = bound_of(index - end - Polynomial.of(int(wrap.includes_limit)), range(len(wrap.index_tile.shape)))
        if bound is None:
            return False
        (axis,), (_, limit) = axes, bound
        if axis in access.bounds:
            return access.bounds[axis] == limit
        if op.name != "tt.load" or not self.dead_rows.are_dead(op.result, axis, limit):
            return False
        access.bounds[axis] = limit
        return True

    def fixed_axes(self, op: Op, access: StridedAccess) -> list[_Axis | None]:
        (outer, inner), bounds, size = access.axes, access.bounds, tile_of(op).element.bytes
        rest, axes = access.offset, list[_Axis | None]()
        for axis, step in (outer, access.stride), (inner, Polynomial.of(1)):
            if axis in bounds:
                extent = Polynomial() - bounds[axis].where(is_known_at_launch)
                start = bounds[axis] + extent
            else:
                extent, start = Polynomial.of(_UNBOUNDED), (rest - rest.where(is_known_at_launch)).quotient(step)
                if axis == outer and inner in bounds:
                    start -= bounds[inner].quotient(step)
            # TMA addresses, and stores, 16 bytes at a time.
            aligned = [start, extent] if op.name == "tt.store" and axis in bounds else [start]
            is_aligned = axis == outer or all(factor_of(part, self.info) * size >= ALIGNMENT for part in aligned)
            is_empty = extent.constant is not None and extent.constant <= 0
            if is_aligned and not is_empty and all(map(_is_narrow, start.atoms() | extent.atoms())):
                axes.append(_Axis(extent, start, self.emit(Builder.before(op), start, I32)))
                rest -= start * step
            else:
                axes.append(None)
        return axes

    def rewrite(self, in_loops: Sequence[_Candidate], others: Sequence[_Candidate]) -> list[Claim]:
        """Gives what the launches must prove. What even an ordinary launch could not is not asked of them."""
        if not in_loops:
            return []
        ordinarily = ordinary_launch_info(self.function)
        plans = []
        for candidate in [*in_loops, *others]:
            op, access = candidate.op, candidate.access
            unwrapped = [*candidate.dead_wraps, *(value for _, values in candidate.wrap_claims for value in values)]
            fixed = [axis if axis and ordinarily[axis.coordinate].low >= 0 else None for axis in candidate.fixed]
            row = (tile_of(op).shape[access.axes[1]],)
            if with_whole_swizzles(row, tile_of(op).element.bytes) != row:
                fixed[1] = None
            columns = access.bounds.get(access.axes[1], Polynomial())
            if not self.are_ordinarily_not_negative(unwrapped, ordinarily):
                obstacle = NotStrided.WRAPS
            elif not self.are_ordinarily_not_negative(candidate.margins, ordinarily):
                obstacle = NotStrided.LOWER_BOUND
            elif not fixed[1] and factor_of(columns, self.info) * tile_of(op).element.bytes < ALIGNMENT:
                obstacle = NotStrided.MISALIGNED
            else:
                plans.append(candidate._replace(fixed=fixed))
                continue
            if candidate in in_loops:
                self.decline(op, Declined(obstacle))
        self.has_rewritten = any(plan.op is candidate.op for plan in plans for candidate in in_loops)
        claims: list[Claim] = []
        for plan in plans if self.has_rewritten else ():
            coordinates = [axis.coordinate for axis in plan.fixed if axis]
            claims += [(self.with_descriptor(plan), coordinates + plan.margins + plan.dead_wraps), *plan.wrap_claims]
        return [(op, values) for op, values in claims if values]

    def are_ordinarily_not_negative(self, values: Sequence[Value], ordinarily: InfoMap) -> bool:
        """For claims without which there is no TMA. A coordinate has the sliding form, which needs no slower proof."""
        if any(ordinarily[value].low < 0 for value in values):
            ordinarily = ordinary_launch_info(self.function, by_program=True)
        return all(ordinarily[value].low >= 0 for value in values)

    def with_descriptor(self, plan: _Candidate) -> Op:
        op, access, builder = plan.op, plan.access, Builder.before(plan.op)
        tile, offset = tile_of(op), access.offset
        assert isinstance(tile.element, ScalarType)
        block = TensorType(tuple(tile.shape[axis] for axis in access.axes), tile.element)
        extents, coordinates = [], []
        for axis, step, fixed in zip(access.axes, (access.stride, Polynomial.of(1)), plan.fixed):
            extent, start, coordinate = fixed or self.sliding(builder, tile.shape[axis], access.bounds.get(axis))
            offset -= start * step
            extents.append(self.emit(builder, extent, I32))
            coordinates.append(coordinate)
        base = builder.value("tt.addptr", [access.root, self.emit(builder, offset, I64)])
        fields = [base, *extents, self.emit(builder, access.stride, I64), builder.constant(1, I64)]
        type_ = DescriptorType(block.shape, tile.element)
        descriptor = builder.value("tt.make_tensor_descriptor", fields, type_, inferred=True)

        def turned(value: Value, type_: TensorType) -> Value:
            return value if access.axes == (0, 1) else builder.value("tt.trans", [value], type_, order=(1, 0))

        if op.name == "tt.store":
            new = builder.op("tt.descriptor_store", [descriptor, turned(tile, block), *coordinates])
            replace_op(op, [])
        else:
            new = builder.op("tt.descriptor_load", [descriptor, *coordinates], [block])
            new.result.name = tile.name
            replace_op(op, [turned(new.result, TensorType(tile.shape, tile.element))])
        return new

    def sliding(self, builder: Builder, length: int, bound: Polynomial | None) -> _Axis:
        """The block starts as far into the descriptor as it has masked rows, so that those fall off the end."""
        if bound is None:
            return _Axis(Polynomial.of(length), Polynomial(), builder.constant(0))
        masked = self.emit(builder, bound + Polynomial.of(length), I64)
        masked = builder.arith("minsi", builder.arith("maxsi", masked, 0), length)
        self.position[masked] = len(self.position)
        return _Axis(Polynomial.of(length), Polynomial.of(masked), builder.value("arith.trunci", [masked], I32))

    def emit(self, builder: Builder, polynomial: Polynomial, type_: ScalarType) -> Value:
        """Factors come in program order, so that what a loop does not change can be hoisted out of it."""

        def source_of(atom: Atom) -> Value:
            value = ForOp(atom.loop).induction_var if isinstance(atom, Iteration) else atom
            assert isinstance(value, Value)
            return value

        def value_of(atom: Atom) -> Value:
            value = source_of(atom)
            if isinstance(atom, Iteration):
                # The maximum changes nothing, but shows the launch's proof that the difference is not negative.
                distance = builder.arith("maxsi", builder.arith("subi", value, atom.loop["lower"]), 0)
                value = builder.arith("divsi", distance, atom.loop["step"])
            return value if value.type is type_ else builder.value("arith.extsi", [value], type_)

        def combined(name: str, values: Sequence[Value]) -> Value:
            return functools.reduce(functools.partial(builder.arith, name), values)

        terms = []
        for term, number in polynomial.items():
            atoms = sorted(term, key=lambda pair: self.position[source_of(pair[0])])
            factors = [value_of(atom) for atom, power in atoms for _ in range(power)]
            terms.append(combined("muli", [*factors, builder.constant(number, type_)]))
        return combined("addi", terms or [builder.constant(0, type_)])
