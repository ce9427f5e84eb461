"""Chooses the MFMA or WMMA instruction of a dot, its layout, and the way its operands take through LDS."""

from __future__ import annotations

import math
from dataclasses import replace

from tilekit._analysis.occupancy import blocks_by_shared_memory
from tilekit._analysis.resources import register_layout_of, warps_of
from tilekit._backends.amd.chips import MFMA, lanes_along_k, result_run
from tilekit._backends.amd.lds_layouts import TRANSPOSED_BYTES, as_fetched, conflict_free, padded, transposed
from tilekit._backends.base import MmaSelector, spread_warps
from tilekit._context import Context
from tilekit._ir import Builder, Op, Value
from tilekit._ir.rewriter import enclosing
from tilekit._ir.types import BufferType, size_in_bytes
from tilekit._layouts import AmdMfma, AmdWmma, Blocked, DotOperand, Encoding, RegisterLayout, blocked_for
from tilekit._reasons import Declined, Reason
from tilekit._targets import MmaInstruction, Target

_WIDEST_BITS, _WORD_BYTES = 128, 4
_CASTS = ("arith.extf", "arith.extsi", "arith.extui", "arith.sitofp", "arith.uitofp", "arith.truncf", "tt.fp_to_fp")
_LEAST_SLICE = 16
_LANES_IN_A_LINE = 8
_PADDING_BYTES = 256  # at most, of two operands
_TRANSPOSED_LANES = 16  # that exchange their elements in a transposing read
ONE_CLUSTER_SIZES = range(1 << 18, (1 << 24) + 1)


def size_of(dot: Op) -> int:
    return math.prod(dot.result.shape) * dot["a"].shape[-1] * dot["a"].element.bits


def slices_of(dot: Op, warps: int) -> int:
    """The parts that pingpong would cut K into."""
    slices = 1 if warps != 8 or size_of(dot) < 1 << 25 else 2 if size_of(dot) == 1 << 25 else 4
    depth = dot["a"].shape[-1]
    return slices if depth >= slices * _LEAST_SLICE and depth == dot["a"].true_shape[-1] else 1


class NoPingpong(Reason):
    NOT_MFMA = "its dot does not multiply matrices on MFMA", ""
    WRONG_SIZE = (
        "M·N·K·bits is 2^{size} with {warps} warps",
        "It takes 2^18 to 2^24 with 4 warps, or 2^25 and more with 8 warps and slices of K of 16 or more.",
    )
    SHALLOW_SLICES = "a slice of K would be shallower than the instruction", "Use a larger block of K."


def pingpong_slices(dot: Op, warps: int) -> int | Declined:
    layout, slices = dot.attrs.get("layout"), slices_of(dot, warps)
    if not isinstance(layout, AmdMfma) or len(dot.result.shape) != 2:
        return Declined(NoPingpong.NOT_MFMA)
    if slices == 1 and not (warps == 4 and size_of(dot) in ONE_CLUSTER_SIZES):
        return Declined(NoPingpong.WRONG_SIZE, size=size_of(dot).bit_length() - 1, warps=warps)
    return Declined(NoPingpong.SHALLOW_SLICES) if dot["a"].shape[1] // slices < layout.instr_shape[2] else slices


class AmdMmaSelector(MmaSelector):
    def least_depth(self, dot: Op) -> int:
        return min(instruction.depth for instruction in self._offered(dot))

    def depth_step(self, dot: Op) -> int:
        """Up to four groups of lanes each hold a run of K, which instructions take apart."""
        return max([4 * _WIDEST_BITS // dot["a"].element.bits, *(each.depth for each in self._offered(dot))])

    def select(self, dot: Op, warps: int, chained: bool) -> Op:
        """Sets the op's `layout`, and its `kWidth`: how many neighbours along K a lane holds."""
        target, instruction = self.context.target, self._choose(dot, warps, chained)
        shape = instruction.rows, instruction.columns, instruction.depth
        spread = spread_warps(dot.result.shape, warps, shape[:2], chained, rows_first=False)
        if instruction.family == MFMA:
            dot.attrs["layout"] = AmdMfma(target.mfma_version, spread, shape, transposed=True)
        else:
            # One wave has no bases to give the layout a rank by.
            registers = ((0, 0, 0),) if len(spread) == 3 and warps == 1 else ()
            dot.attrs["layout"] = AmdWmma(target.wmma_version, True, AmdWmma.bases_for(spread), shape, registers)
        # A result that becomes a first operand stays in its registers if the runs along K are its own.
        sharers = lanes_along_k(target, instruction.rows)
        is_computed = chained and _load_behind(dot["a"]) is None
        width = result_run(target) if is_computed and sharers > 1 else _WIDEST_BITS // dot["a"].element.bits
        depth = max(dot["a"].shape[-1] // slices_of(dot, warps), instruction.depth)
        dot.attrs["kWidth"] = min(width, depth // sharers)
        message = f"This dot runs on {instruction.family}, as {'x'.join(map(str, shape))}."
        self.context.remark("applied", dot.location, message)
        if is_computed and sharers == 1:
            # It changes lanes through LDS. No read passes that, so the other operand's must come after it, or all of
            # that operand would wait in registers.
            wanted = DotOperand(0, dot.attrs["layout"], dot.attrs["kWidth"])
            dot.operands[0] = Builder.before(dot).value("ttg.convert_layout", [dot["a"]], pin=wanted)
        _operands_through_lds(dot, self.context)
        return dot

    def place_operands_without_mma(self, dot: Op) -> None:
        """A thread needs whole rows and columns. From LDS, it reads them as it goes."""
        _operands_through_lds(dot, self.context)

    def _offered(self, dot: Op) -> list[MmaInstruction]:
        """Those for the operands' type: of the size that the user asked for, if there are any."""
        typed = [each for each in self.context.target.mma_instructions if each.element == str(dot["a"].element)]
        return [each for each in typed if each.rows == self.context.options.matrix_instr_nonkdim] or typed

    def _choose(self, dot: Op, warps: int, chained: bool) -> MmaInstruction:
        """The deepest that fits. The larger size reads half as many registers, if every wave can have a tile of it.

        Between chained dots, a wave should have whole rows, or their results must go through LDS.
        """
        shape, depth = dot.result.shape, dot["a"].shape[-1]
        has_large_tiles = min(shape[-2:]) >= 32 and math.prod(shape) >= 32 * 32 * warps
        only_small_keeps_rows = chained and math.prod(shape[:-1]) == 16 * warps
        side = 32 if has_large_tiles and not only_small_keeps_rows else 16

        def merit(instruction: MmaInstruction) -> tuple[bool, bool, int]:
            fits_a_slice = instruction.depth * slices_of(dot, warps) <= depth
            return instruction.rows == side, fits_a_slice, instruction.depth

        return max((each for each in self._offered(dot) if each.depth <= depth), key=merit)


def _load_behind(tile: Value) -> list[Op] | None:
    """The casts and transposes from the tile back to a load, and that load."""
    path = []
    while op := tile.made_by("tt.trans", *_CASTS):
        if op.name == "tt.trans" and tuple(op.attrs["order"]) != (1, 0):
            return None
        path.append(op)
        tile = op.operands[0]
    return [*path, load] if (load := tile.made_by("tt.load", "tt.descriptor_load")) else None


def _operands_through_lds(dot: Op, context: Context) -> None:
    may_pad = _may_pad(dot, context.target)
    for position in (0, 1) if len(dot.result.shape) == 2 else ():
        _through_lds(dot, position, warps_of(dot, context.options.num_warps), may_pad, context)


def _may_pad(dot: Op, target: Target) -> bool:
    """RDNA3's operands take twice the registers, and a swizzle's addresses up to 16 more. Padding needs only two.

    It must not cost a block its place in LDS, which is known here only if the kernel has no other operands.
    """
    outermost = [dot, *dot.ancestors()][-1].block
    if target.wmma_version != 1 or sum(op.definition.is_dot for op in outermost.walk()) > 1:
        return False
    paths = [_load_behind(operand) for operand in dot.operands[:2]]
    tiles = [path[-1].result for path in paths if path and path[-1].block is dot.block]
    if len(tiles) < 2 or any(tile.shape != tile.true_shape for tile in tiles):
        return False
    needed = sum(size_in_bytes(tile.type) for tile in tiles)
    return blocks_by_shared_memory(target, needed + _PADDING_BYTES) == blocks_by_shared_memory(target, needed)


def _through_lds(dot: Op, position: int, warps: int, may_pad: bool, context: Context) -> None:
    """The tile is stored as it was loaded, and read as the instruction wants it. Any casts come after that."""
    target, operand = context.target, dot.operands[position]
    if (path := _load_behind(operand)) is None:
        return
    *steps, load = path
    if not context.keeps_in_shared(load.result, is_invariant=load.block is not dot.block):
        return
    tile, flips = load.result, sum(op.name == "tt.trans" for op in steps) % 2
    wanted = DotOperand(position, dot.attrs["layout"], dot.attrs.get("kWidth", 0))
    reader = register_layout_of(replace(operand.type, encoding=wanted), warps, target.warp_size)  # type: ignore[arg-type]
    k_axis = (1 - position) ^ flips
    if load.name == "tt.descriptor_load":
        encoding: Encoding = load["desc"].encoding
    else:
        encoding = _lay_out(load, _flipped(reader) if flips else reader, k_axis, wanted.k_width, may_pad, target)
    buffer, builder = _buffer_for(load, encoding, dot), Builder.before(dot)
    if flips:
        type_ = BufferType(operand.shape, tile.element, transposed(buffer.encoding))
        buffer = builder.value("ttg.memdesc_trans", [buffer], type_, order=(1, 0))
    value = builder.value("ttg.local_load", [buffer], replace(operand.type, element=tile.element))  # type: ignore[arg-type]
    for op in (op for op in reversed(steps) if op.name != "tt.trans"):
        value = builder.value(op.name, [value], replace(operand.type, element=op.result.element), **op.attrs)  # type: ignore[arg-type]
    value.name, dot.operands[position] = operand.name, value


def _buffer_for(load: Op, encoding: Encoding, dot: Op) -> Value:
    """Dots that want the tile to run along the same axis share one buffer, in the first one's layout."""
    tile, place = load.result, enclosing(load.block, dot)
    first_step = encoding.shared_layout(tile.shape).offset[:1]
    for op in load.block.ops[: load.block.ops.index(place)]:
        holds_tile = op.name == "ttg.local_alloc" and op.get("src") is tile
        if holds_tile and op.result.encoding.shared_layout(tile.shape).offset[:1] == first_step:
            return op.result
    # As late as can be, so that the buffer holds no memory meanwhile, but outside the dot's loops.
    late = Builder(load.block, load.location, place)
    buffer = late.value("ttg.local_alloc", [tile], BufferType(tile.shape, tile.element, encoding))
    buffer.name = tile.name
    return buffer


def _lay_out(load: Op, reader: RegisterLayout, k_axis: int, k_width: int, may_pad: bool, target: Target) -> Encoding:
    """The layout of the tile's buffer. It may change that of the load.

    A matrix instruction wants runs of `k_width` along K. If memory has none, either the read transposes or the writers
    do. Threads that multiply for themselves have no `k_width`, and take runs either way.
    """
    shape, size, writer = load.result.shape, load.result.element.bytes, load.attrs["layout"]
    fast = writer.order[0]
    can_transpose = fast != k_axis and k_width * size >= TRANSPOSED_BYTES and shape[fast] >= _TRANSPOSED_LANES
    if can_transpose and (fetched := as_fetched(reader, size, target)):
        return conflict_free(writer.register_layout(shape), fetched, fast, size, target, _WIDEST_BITS // 8)
    if k_width:
        load.attrs["layout"] = writer = _with_runs_along(writer, shape, k_axis, k_width)
    along = k_axis if k_width else fast
    if may_pad and k_width and (encoding := padded(writer.register_layout(shape), reader, along, size)):
        return encoding
    least_run = _WIDEST_BITS // 8 if target.direct_loads and along == fast else _WORD_BYTES
    return conflict_free(writer.register_layout(shape), reader, along, size, target, least_run)


def _flipped(layout: RegisterLayout) -> RegisterLayout:
    rows, columns = layout.shape
    bases = (layout.register, layout.lane, layout.warp)
    return RegisterLayout((columns, rows), *(tuple(b % columns * rows + b // columns for b in each) for each in bases))


def _with_runs_along(layout: Blocked, shape: tuple[int, ...], k_axis: int, k_width: int) -> Blocked:
    """Where memory does not run along K, a thread loads several rows and transposes them in its own registers."""
    fast = layout.order[0]
    if fast == k_axis:
        return layout
    lanes, warps = math.prod(layout.threads_per_warp), math.prod(layout.warps_per_cta)
    sizes = list(layout.size_per_thread)
    sizes[k_axis] = min(max(math.prod(shape) // (lanes * warps * sizes[fast]), 1), k_width, shape[k_axis])
    if sizes[k_axis] == k_width:
        return blocked_for(shape, sizes, layout.order, warps, lanes)
    # Its runs are shorter than a reader's. Lanes that write at once must fill whole runs, or half the banks lie idle.
    threads, spread = [1, 1], [1, 1]
    threads[k_axis] = min(
        max(lanes // _LANES_IN_A_LINE, lanes * sizes[fast] // shape[fast]), shape[k_axis] // sizes[k_axis], lanes
    )
    threads[fast] = lanes // threads[k_axis]
    spread[fast] = min(max(shape[fast] // (sizes[fast] * threads[fast]), 1), warps)
    spread[k_axis] = warps // spread[fast]
    return Blocked(tuple(sizes), tuple(threads), tuple(spread), layout.order)
