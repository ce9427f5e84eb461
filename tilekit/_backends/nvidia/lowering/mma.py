"""Dots by one warp at a time: mma.sync."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tilekit._analysis.resources import is_padding
from tilekit._backends.nvidia.lowering.copies import needs
from tilekit._backends.nvidia.lowering.primitives import ptx, special_register
from tilekit._codegen.dot import multiply_by_threads, reader, steps_along_k
from tilekit._codegen.emitter import Reg
from tilekit._codegen.state import Lowering, Tile, rule
from tilekit._ir import Op, Value
from tilekit._ir.types import F64
from tilekit._layouts import NvidiaMma, flatten, unflatten
from tilekit._layouts.conversion import combinations

OPERAND_TYPES = {"f16": "f16", "bf16": "bf16", "f32": "tf32", "i8": "s8", "f8E4M3FN": "e4m3", "f8E5M2": "e5m2"}
_WIDENING_FP8 = range(90, 120)  # by capability


def operand_type(value: Value) -> str:
    return OPERAND_TYPES[str(value.element)]


def words_along_k(state: Lowering, operand: Value, axis: int) -> list[list[int]]:
    """The K coordinates in each 32-bit word of a thread's row or column."""
    return steps_along_k(state, operand, axis, 32 // operand.element.bits)


def fragment_of_a(state: Lowering, a: Callable[..., Reg], first: Sequence[int], words: list[list[int]]) -> list[Reg]:
    *batch, row = first
    return [state.primitives.pack([a(*batch, row + down, k) for k in word]) for word in words for down in (0, 8)]


def _may_hold_constants(operand: Value) -> bool:
    """Whether ptxas may find that some of its elements are known numbers."""
    return not operand.made_by("ttg.local_load") or operand.shape != operand.true_shape


def hidden_zero(state: Lowering) -> Reg:
    """One that ptxas cannot see through: the difference of two names for the lane."""
    lane = state.emit.binary("and", state.primitives.thread_index(), state.target.warp_size - 1)
    return state.emit.binary("xor", lane, special_register(state.emit, "laneid"))


def _hidden(state: Lowering, word: Reg) -> Reg:
    return state.emit.binary("xor", word, hidden_zero(state))


def _fragments_of_result(
    result: Value, elements: Iterable[int], downs: Sequence[int]
) -> dict[tuple[int, ...], list[int]]:
    """For each instruction, the place of a lane's first element, and all its elements: two in each row of `downs`."""
    shape, fragments = result.shape, {}
    for corner in (unflatten(index, shape) for index in elements):
        *batch, row, column = corner
        if not (column & 1 or row & downs[-1] or is_padding(corner, result.true_shape)):
            places = [(*batch, (row + down) % shape[-2], (column + n) % shape[-1]) for down in downs for n in (0, 1)]
            fragments[corner] = [flatten(place, shape) for place in places]
    return fragments


@rule("tt.dot", "nvidia")
def _mma(state: Lowering, op: Op) -> list[Tile]:
    if not isinstance(op.result.encoding, NvidiaMma):
        return multiply_by_threads(state, op)
    if op.result.element is F64:
        return _multiply_float64(state, op, op.result.encoding)
    a, b = reader(state, op["a"]), reader(state, op["b"])
    elements = combinations(state.register_layout(op.result).register)
    accumulators = dict(zip(elements, state[op["c"]]))
    words = words_along_k(state, op["a"], -1)
    each = 1 if state.target.capability < 80 else 2  # words along K that a lane gives to one instruction
    result_type = "f32" if op.result.element.is_float else "s32"
    template = (
        f"mma.sync.aligned.m16n8k{4 * each * len(words[0])}.row.col.{result_type}.{operand_type(op['a'])}."
        f"{operand_type(op['b'])}.{result_type} {{#}}, {{%}}, {{%}}, {{%}};"
    )
    fragments = _fragments_of_result(op.result, elements, downs=(0, 8))
    # Where the second operand is one word and a constant, ptxas 13.0 takes it for a float32 and moves that sign into
    # the instruction, which negates both halves.
    # And on GPUs with no such instruction for fp8 it widens the operands, which goes wrong for constants too.
    is_widened = op["a"].element.is_float and op["a"].element.bits == 8 and state.target.capability in _WIDENING_FP8
    hides_a = is_widened and _may_hold_constants(op["a"])
    hides_b = (is_widened or each == 1) and _may_hold_constants(op["b"])
    for start in range(0, len(words), each):
        step = words[start : start + each]
        for (*batch, row, column), indices in fragments.items():
            held = [accumulators[index] for index in indices]
            left = fragment_of_a(state, a, (*batch, row), step)
            left = [_hidden(state, word) for word in left] if hides_a else left
            right = [state.primitives.pack([b(*batch, k, column) for k in word]) for word in step]
            right = [_hidden(state, word) for word in right] if hides_b else right
            added = ptx(state.emit, template, left, right, held, results=[reg.type for reg in held])
            accumulators.update(zip(indices, added))
    return [[accumulators[index] for index in elements]]


def _multiply_float64(state: Lowering, op: Op, layout: NvidiaMma) -> list[Tile]:
    """A lane gives whole elements, not words. Before sm_90, the instruction takes half the rows and half of K."""
    needs(state, op, state.target.capability >= 80, "matrix instruction for float64")
    a, b = reader(state, op["a"]), reader(state, op["b"])
    elements = combinations(state.register_layout(op.result).register)
    accumulators = dict(zip(elements, state[op["c"]]))
    downs = (0, 8) if state.target.capability >= 90 and layout.instr_shape[-2] == 16 else (0,)
    fragments = _fragments_of_result(op.result, elements, downs)
    for step in steps_along_k(state, op["a"], -1, len(downs)):
        opcode = f"mma.sync.aligned.m{8 * len(downs)}n8k{4 * len(step)}.row.col.f64.f64.f64.f64"
        for (*batch, row, column), indices in fragments.items():
            left = [a(*batch, row + down, k) for k in step for down in downs]
            right, held = [b(*batch, k, column) for k in step], [accumulators[index] for index in indices]
            added = ptx(state.emit, opcode + " {#}, {%}, {%}, {%};", left, right, held, results=["f64"] * len(held))
            accumulators.update(zip(indices, added))
    return [[accumulators[index] for index in elements]]
