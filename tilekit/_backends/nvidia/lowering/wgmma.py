"""Asynchronous dots by four warps together, with operands read from shared memory: wgmma."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilekit._backends.nvidia import chips
from tilekit._backends.nvidia.lowering.matrix_descriptors import describe_operand
from tilekit._backends.nvidia.lowering.mma import fragment_of_a, hidden_zero, operand_type, words_along_k
from tilekit._backends.nvidia.lowering.primitives import ptx
from tilekit._codegen.dot import reader
from tilekit._codegen.emitter import Reg
from tilekit._codegen.state import Lowering, Tile, rule
from tilekit._errors import CompilationError
from tilekit._ir import Op, Value
from tilekit._ir.loops import is_invariant_at
from tilekit._ir.tile_ops import imprecise_terms
from tilekit._ir.types import BufferType
from tilekit._layouts import NvidiaMma, log2, unflatten
from tilekit._layouts.conversion import combinations
from tilekit._targets import MmaInstruction


def _descriptors(
    state: Lowering, op: Op, buffer: Value, k_axis: int, wgmma: MmaInstruction
) -> tuple[Callable[[int, int], Reg], bool]:
    # The four warps of a group give the same descriptor, so only the higher bits of a warp's number move its start.
    groups = [unflatten(basis, op.result.shape)[1 - k_axis] for basis in state.register_layout(op.result).warp[2:]]
    return describe_operand(state, op, buffer, k_axis, wgmma, [0, 0, *groups])


def _pinned(state: Lowering, regs: Sequence[Reg], code: str = "") -> list[Reg]:
    """Registers that LLVM must compute before this point and cannot read until after it."""
    return ptx(state.emit, code, tied=regs)


def _pinned_among(state: Lowering, tile: Tile, numbers: Sequence[int]) -> Tile:
    pinned = dict(zip(numbers, _pinned(state, [tile[number] for number in numbers])))
    return [pinned.get(number, reg) for number, reg in enumerate(tile)]


def _changing_zero(state: Lowering) -> Reg:
    """One that ptxas must work out again each time, and with it whatever it is combined with."""
    clock = state.emit.effect('llvm.call_intrinsic "llvm.nvvm.read.ptx.sreg.clock"() : () -> i32', [], "i32")
    return state.emit.binary("and", clock, hidden_zero(state))


def _set_apart(state: Lowering, fragment: Sequence[Reg], number: int) -> list[Reg]:
    """The same values, in a form that ptxas cannot take for those of another number.

    Of two instructions in a group that have equal operands, and accumulators that it finds to be zero, ptxas 12.9 and
    13.0 drop one and leave its result unset.
    """
    emit, (first, *rest) = state.emit, fragment
    return [emit.binary("xor", first, emit.scale(hidden_zero(state), number)), *rest]


def _is_in_flight(accumulator: Value) -> bool:
    dot = accumulator.made_by("ttng.warp_group_dot")
    return dot is not None and imprecise_terms(dot) is None


def _add_in_runs(
    state: Lowering,
    op: Op,
    runs: Sequence[Sequence[int]],
    count: int,
    multiply: Callable[[int, int, Sequence[Reg]], list[Reg]],
) -> Tile:
    """wgmma adds fp8 terms with fewer bits, so each run of steps along K starts at zero and is added in float32.

    One instruction fills `count` registers. `multiply` issues it, given its number, its place along K and any sums.
    """
    emit, use_c, zero = state.emit, op.get("useC"), state.emit.constant(0, "f32")
    ptx(emit, "wgmma.wait_group.sync.aligned 0;")  # an earlier dot may still be writing the accumulator
    accumulators = _pinned(state, state[op["c"]])
    if use_c:
        accumulators = [emit.select(state.scalar(use_c), reg, zero) for reg in accumulators]
    for number, first in enumerate(range(0, len(accumulators), count)):
        for run in runs:
            partial: list[Reg] = []
            ptx(emit, "wgmma.fence.sync.aligned;")
            for k in run:
                partial = multiply(number, k, partial)
            ptx(emit, "wgmma.commit_group.sync.aligned;")
            ptx(emit, "wgmma.wait_group.sync.aligned 0;")
            for register, term in enumerate(_pinned(state, partial), first):
                accumulators[register] = emit.binary("fadd", accumulators[register], term)
    return accumulators


def _check(state: Lowering, op: Op) -> tuple[MmaInstruction, NvidiaMma]:
    """The instruction and the layout of a dot that wgmma can compute. In Gluon and loaded IR the user chose them.

    1. The chip has wgmma for the operands' type.
    2. The layout is of version 3, and has a whole warp group along its rows.
    3. The tile has the rows and the K of one instruction, at least.
    4. The accumulator has 32 bits.
    """
    encoding, shape, a = op.result.encoding, op.result.shape, op["a"]
    wgmma = chips.instruction_for(state.target, chips.WGMMA, str(a.element))
    if wgmma and isinstance(encoding, NvidiaMma):
        has_groups = encoding.version == 3 and encoding.warps_per_cta[0] >= wgmma.warps
        is_large_enough = shape[0] >= wgmma.rows and a.shape[1] >= wgmma.depth
        if has_groups and is_large_enough and op.result.element.bits == 32:
            return wgmma, encoding
    depth = chips.K_BITS // a.element.bits
    raise CompilationError(
        f"A warp group cannot compute this {shape} dot on {state.target.name}.",
        op.location,
        f"It needs sm_90, a version 3 MMA layout, a 32-bit result, 64 rows, and a K of {depth} or more.",
    )


def _template(op: Op, wgmma: MmaInstruction, width: int, a_transposed: bool | None, b_transposed: bool) -> str:
    """It takes A, B's descriptor, and whether to add to the accumulator. `a_transposed` is None for registers."""
    is_float = op.result.element.is_float
    types = f"{'f32' if is_float else 's32'}.{operand_type(op['a'])}.{operand_type(op['b'])}"
    operands = ["{#}", "{%}" if a_transposed is None else "%", "%", "%"]
    if is_float:
        operands += ["1", "1"]  # the signs of A and B
    if op["a"].element.bits == 16:  # no other type can be read across K
        operands += [str(int(flag)) for flag in (a_transposed, b_transposed) if flag is not None]
    return f"wgmma.mma_async.sync.aligned.m{wgmma.rows}n{width}k{wgmma.depth}.{types} {', '.join(operands)};"


@rule("ttng.warp_group_dot", "nvidia")
def _warp_group_dot(state: Lowering, op: Op) -> list[Tile]:
    wgmma, encoding = _check(state, op)
    emit, layout, a = state.emit, state.register_layout(op.result), op["a"]
    shape, depth = layout.shape, wgmma.depth
    width = min(encoding.instr_shape[1], shape[1])
    count = width // 2  # the registers that one instruction fills in each thread
    corners = [unflatten(index, shape) for index in combinations(layout.register[log2(count) :])]
    steps = range(0, a.true_shape[1], depth)
    # Of a padded tile, the last instructions along N are narrower, and those for padding alone are left out.
    true_rows, columns = op.result.true_shape[0], chips.wgmma_columns(op.result.true_shape[1], wgmma)
    widths = [min(width, columns - column) if row < true_rows else 0 for row, column in corners]
    parts = {
        corner: slice(number * count, number * count + used // 2)
        for number, (corner, used) in enumerate(zip(corners, widths))
        if used > 0
    }

    right, b_transposed = _descriptors(state, op, op["b"], 0, wgmma)
    left: dict[tuple[int, int], Sequence[Reg]] = {}
    if not isinstance(a.type, BufferType):
        words, read = words_along_k(state, a, -1), reader(state, a)
        # ptxas 12.9 and 13.0 may reuse an operand's registers after the wait, though the next iteration needs them.
        # So each iteration has its own copy, made in a way that they cannot leave out.
        zero = _changing_zero(state) if is_invariant_at(a, op) else None
        for number, row in enumerate(dict.fromkeys(row for row, _ in parts)):
            for step, k in enumerate(steps):
                fragment = fragment_of_a(state, read, [row], words[2 * step : 2 * step + 2])
                if number and not step:
                    fragment = _set_apart(state, fragment, number)
                if zero:
                    fragment = [emit.binary("xor", word, zero) for word in fragment]
                left[row, k] = _pinned(state, fragment)
        a_transposed = None
    else:
        describe, a_transposed = _descriptors(state, op, a, 1, wgmma)
        left = {(row, k): [describe(row, k)] for row, _ in parts for k in steps}

    if (bound := imprecise_terms(op)) is not None:
        template = _template(op, wgmma, width, a_transposed, b_transposed)

        def multiply(corner: int, k: int, held: Sequence[Reg]) -> list[Reg]:
            row, column = corners[corner]
            if not held:
                return ptx(emit, template, left[row, k], right(column, k), 0, results=["f32"] * count)
            return ptx(emit, template, left[row, k], right(column, k), 1, tied=held)

        run = max(bound // depth, 1)
        return [_add_in_runs(state, op, [steps[at : at + run] for at in range(0, len(steps), run)], count, multiply)]

    accumulators, use_c = list(state[op["c"]]), op.get("useC")
    from_zero = op["c"].constant == 0
    if not from_zero and op["c"].op is not None and not _is_in_flight(op["c"]):
        numbers = range(len(accumulators))
        accumulators = _pinned_among(
            state, accumulators, [number for part in parts.values() for number in numbers[part]]
        )
    ptx(emit, "wgmma.fence.sync.aligned;")
    for (row, column), part in parts.items():
        held = accumulators[part]
        template = _template(op, wgmma, 2 * len(held), a_transposed, b_transposed)
        for k in steps:
            if from_zero and not k:
                held = ptx(emit, template, left[row, k], right(column, k), 0, results=[reg.type for reg in held])
            else:
                keep = state.scalar(use_c) if use_c and not k else 1
                held = ptx(emit, template, left[row, k], right(column, k), keep, tied=held)
        accumulators[part] = held
    ptx(emit, "wgmma.commit_group.sync.aligned;")
    return [accumulators]


@rule("ttng.warp_group_dot_wait", "nvidia")
def _wait(state: Lowering, op: Op) -> list[Tile]:
    ptx(state.emit, "wgmma.wait_group.sync.aligned %;", op.attrs["pendings"])

    def finished(accumulator: Value) -> Tile:
        tile, padding = state[accumulator], state.padding(accumulator)
        return _pinned_among(state, tile, [number for number in range(len(tile)) if number not in padding])

    return [finished(value) if _is_accumulator(value) else state[value] for value in op.operands]


def _is_accumulator(value: Value) -> bool:
    return not isinstance(value.type, BufferType) and value.element.bits == 32
