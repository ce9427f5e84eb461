"""Chooses mma.sync, wgmma or tcgen05 for a dot, its layout, and the buffers that its operands are read from."""

from __future__ import annotations

import math
from dataclasses import replace

from tilekit._analysis.slices import backward_slice
from tilekit._backends.base import MmaSelector, Unscaled, spread_warps
from tilekit._backends.nvidia import chips
from tilekit._backends.nvidia.operand_order import in_order_of_result, in_own_registers
from tilekit._context import Context
from tilekit._ir import Builder, Op, Value
from tilekit._ir.buffers import swizzled_for, transposed_buffer
from tilekit._ir.carried import passed_to
from tilekit._ir.gpu_ops import WGMMA
from tilekit._ir.loops import is_invariant_at
from tilekit._ir.rewriter import enclosing, rebuild_as
from tilekit._ir.tensor_memory_ops import TMEM_ALLOC, TMEM_DOT, block_format, columns_of, tensor_memory_for
from tilekit._ir.tile_ops import LOADS
from tilekit._ir.types import F32, F64, I1, BufferType, is_padded, size_in_bytes, with_true_shape
from tilekit._layouts import (
    NvidiaMma,
    NvmmaShared,
    TensorMemory,
    TensorMemoryScales,
    is_power_of_two,
    padded_shape,
    round_up,
)
from tilekit._reasons import Declined, Reason
from tilekit._targets import MmaInstruction

_WARP_ROWS, _LEAST_COLUMNS = 16, 8  # of the result that one warp gets from one instruction
_LANES_ALONG_K = 4
_WORD_BITS = 32  # a wider element is laid out as if it were one word
_WIDE_ENOUGH = 64  # columns. A narrower wgmma waits for shared memory
_MOST_WARPS_TO_PACK = 16  # with more, a thread's share of an operand in tensor memory may be less than a cell
_SCALED_SHAPES = ((128, 128), (128, 256), (256, 128))  # whole blocks of scales, and room for them beside the result


class NoTcgen05(Reason):
    DISABLED = "tcgen05 is turned off", ""
    TYPE = "{target} has no tcgen05 instruction for {element}", ""
    BATCHED = "its tiles have a batch dimension", "Give each program one matrix."
    TOO_SMALL = (
        "tcgen05 needs 4 warps, 64 rows and 16 columns",
        "Use larger tiles or more warps, if that fits the data.",
    )
    TOO_LARGE = "its result needs {needed} columns of tensor memory, and there are {available}", "Use smaller tiles."
    NO_BUFFERS = "shared memory has no room for its operands", "Use smaller tiles."


class NvidiaMmaSelector(MmaSelector):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._buffers: dict[tuple[Value, BufferType], Value] = {}  # dots that read the same tile share one
        self._reordered: dict[Value, Value] = {}  # second operands, likewise

    def least_depth(self, dot: Op) -> int:
        return chips.K_BITS // min(dot["a"].element.bits, _WORD_BITS)

    def depth_step(self, dot: Op) -> int:
        return self.least_depth(dot)

    def select(self, dot: Op, warps: int, chained: bool) -> Op:
        context, shape = self.context, dot.result.shape
        if dot.rest:
            return self._with_scales(dot, warps)
        wgmma = chips.instruction_for(context.target, chips.WGMMA, str(dot["a"].element)) if len(shape) == 2 else None
        if wgmma and warps >= wgmma.warps and shape[0] >= wgmma.rows and shape[1] >= _LEAST_COLUMNS:
            return self._on_warp_groups(dot, wgmma, warps, chained)
        if wgmma:
            message = "This dot runs on mma.sync: wgmma needs 4 warps, 64 rows and 8 columns."
            means = "num_warps=4" if shape[0] >= wgmma.rows and shape[1] >= _LEAST_COLUMNS else "a larger tile"
            context.remark("declined", dot.location, message, f"Use {means}, if the problem is large.")
        elif context.target.tensor_memory_columns:
            tcgen05 = self._tcgen05_for(dot, warps)
            if not isinstance(tcgen05, Declined):
                return self._in_tensor_memory(dot, tcgen05, warps, chained)
            context.decline(dot.location, "This dot runs on mma.sync, not tcgen05", tcgen05)
        else:
            context.remark("applied", dot.location, "This dot runs on mma.sync.")
        tile = _WARP_ROWS, _LEAST_COLUMNS
        spread = spread_warps(shape, warps, tile, chained, rows_first=True)
        dot.attrs["layout"] = NvidiaMma(2, spread, (1, *tile)[-len(shape) :])
        if dot["a"].element is F64:
            dot.attrs["kWidth"] = _float64_width(dot)
        if dot["a"].element is F32 and spread[-1] == 1 and _is_computed_from_dot(dot["a"]):
            # A lane holds two neighbouring columns of a result. The order along K is free, so they can stay there.
            dot.attrs["kWidth"] = 2
        self._read_from_buffers(dot, computed_too=False)
        return dot

    def reason_to_swap(self, dot: Op, warps: int, a_axis: int | None, b_axis: int | None) -> str:
        """wgmma's first operand has 64 rows and may be in registers. Its second may be narrow, but is in a buffer."""
        element, (rows, columns), depth = dot["a"].element, dot.result.shape, dot["a"].shape[1]
        wgmma = chips.instruction_for(self.context.target, chips.WGMMA, str(element))
        if wgmma is None or (wgmma.rounds_to_tf32 and dot.attrs["inputPrecision"] != "tf32"):
            return ""
        fits = warps >= wgmma.warps and columns >= wgmma.rows and rows >= _LEAST_COLUMNS and depth >= wgmma.depth
        if not fits or a_axis is None or (a_axis != 1 and element.bits != 16):
            return ""
        if b_axis is None:
            return "only wgmma's first operand can be in registers, and threads compute this one's second"
        if b_axis != 0 and element.bits != 16 and rows >= wgmma.rows:
            return f"wgmma can read a second operand of {element} only if it is contiguous along K"
        return ""  # a few rows alone are no reason: memory bounds such a dot, and mma.sync keeps up

    def adds_in_runs(self, dot: Op, terms: int) -> bool:
        """Only wgmma does. It must take the dot either way round, and a cluster might split the tile."""
        options, result = self.context.options, dot.result
        wgmma = chips.instruction_for(self.context.target, chips.WGMMA, str(dot["a"].element))
        if wgmma is None or result.element is not F32 or options.num_ctas > 1 or options.num_warps < wgmma.warps:
            return False
        # A wider instruction would leave no registers for a run's sum beside the accumulator.
        has_size = len(result.shape) == 2 and set(result.shape) <= {wgmma.rows, 2 * wgmma.rows}
        return has_size and is_power_of_two(dot["a"].shape[1]) and terms >= wgmma.depth

    def place_operands_without_mma(self, dot: Op) -> None:
        """A thread needs whole rows and columns. From a buffer, it reads them as it goes."""
        size = sum(size_in_bytes(operand.type) for operand in dot.operands[:2])
        self._read_from_buffers(dot, computed_too=size <= self.context.target.shared_bytes // 4)

    def _on_warp_groups(self, dot: Op, wgmma: MmaInstruction, warps: int, chained: bool) -> Op:
        """The second operand must be in a buffer. So is the first, unless threads compute it where it is needed."""
        rows, columns = dot.result.shape
        true_rows, true_columns = dot.result.true_shape
        down = min(warps, rows // _WARP_ROWS)
        # Where a warp group would be given rows of padding, the groups can share the columns instead.
        even = math.gcd(down, round_up(true_rows, wgmma.rows) // _WARP_ROWS)
        if not chained and true_columns == columns >= warps // even * _WIDE_ENOUGH:
            down = even
        across = warps // down
        width = min(max(columns // across, _LEAST_COLUMNS), wgmma.columns)
        layout = NvidiaMma(3, (down, across), (_WARP_ROWS, width, wgmma.depth))
        bound = {name: value for name, value in dot.attrs.items() if name == "maxNumImpreciseAcc"}
        dot = rebuild_as(dot, WGMMA, dot.operands, layout=layout, **bound)
        # Each warp group runs the same instructions, so some of them may read padding.
        rows_read = round_up(true_rows, down * _WARP_ROWS)
        columns_read = min(chips.wgmma_columns(true_columns, wgmma), columns) if across == 1 else columns
        shape = f"m{wgmma.rows}n{min(width, columns_read)}k{wgmma.depth}"
        self.context.remark("applied", dot.location, f"This dot runs on wgmma, as {shape}.")
        if _may_reorder_k(dot, wgmma):
            self._reorder_k(dot, wgmma)
        dot.operands[0] = self._first_operand(dot, wgmma, rows_read)
        dot.operands[1] = self._in_buffer(dot["b"], dot, wgmma, 0, columns_read)
        return dot

    def _first_operand(self, dot: Op, wgmma: MmaInstruction, rows_read: int) -> Value:
        a = dot["a"]
        if (_is_loaded(a) or _is_turned_result(a)) and self.context.keeps_in_shared(a):
            is_readable = a.element.bits == 16 or _fast_axis(a) == 1
            return self._in_buffer(a, dot, wgmma, 1, rows_read) if is_readable else self._read(a, dot)
        is_invariant = is_invariant_at(a, dot)
        if (is_invariant or _is_unpacked_in_runs(a)) and self.context.keeps_in_shared(a, is_invariant):
            return self._in_buffer(a, dot, wgmma, 1, rows_read)
        return a

    def _reorder_k(self, dot: Op, wgmma: MmaInstruction) -> None:
        a, b = dot["a"], dot["b"]
        self._remark_on_transpose(b, dot, wgmma, 0)
        if b not in self._reordered:
            self._reordered[b] = in_order_of_result(Builder.before(enclosing(b.block, dot)), b, 0)
        builder = Builder.before(dot)
        dot.operands[:2] = in_order_of_result(builder, in_own_registers(builder, a), 1), self._reordered[b]

    def _remark_on_transpose(self, tile: Value, dot: Op, mma: MmaInstruction, k_axis: int) -> None:
        if _is_loaded(tile) and _fast_axis(tile) != k_axis and not chips.reads_across_k(mma):
            message = f"An operand is transposed through registers: {mma.family} reads {mma.element} only along K."
            self.context.remark("cost", dot.location, message, "Store that matrix with K as its contiguous dimension.")

    def _tcgen05_for(self, dot: Op, warps: int) -> MmaInstruction | Declined:
        context, shape, element = self.context, dot.result.shape, str(dot["a"].element)
        tcgen05, available = (
            chips.instruction_for(context.target, chips.TCGEN05, element),
            context.target.tensor_memory_columns,
        )
        if tcgen05 is None:
            return Declined(NoTcgen05.TYPE, target=context.target.name, element=element)
        if not context.allows("tcgen05"):
            return Declined(NoTcgen05.DISABLED)
        if len(shape) != 2:
            return Declined(NoTcgen05.BATCHED)
        if warps < tcgen05.warps or shape[0] < tcgen05.rows or shape[1] < chips.TCGEN05_COLUMN_STEP:
            return Declined(NoTcgen05.TOO_SMALL)
        if (needed := columns_of(tensor_memory_for(dot.result))) > available:
            return Declined(NoTcgen05.TOO_LARGE, needed=needed, available=available)
        return tcgen05 if all(map(context.keeps_in_shared, dot.operands[:2])) else Declined(NoTcgen05.NO_BUFFERS)

    def _in_tensor_memory(self, dot: Op, tcgen05: MmaInstruction, warps: int, chained: bool) -> Op:
        """Both operands go in buffers. The layout is that in which threads reach the accumulator."""
        blocks, (rows, columns) = TensorMemory.for_shape(dot.result.shape), dot.result.true_shape
        layout = blocks.register_layout_for(dot.result.shape, warps, whole_rows=chained)
        dot = rebuild_as(dot, TMEM_DOT, dot.operands, layout=layout)
        columns_read = round_up(columns, chips.TCGEN05_COLUMN_STEP)
        shape = f"m{blocks.block_m}n{min(blocks.block_n, columns_read)}k{tcgen05.depth}"
        self.context.applied.add("tcgen05")
        self.context.remark("applied", dot.location, f"This dot runs on tcgen05, as {shape}, in tensor memory.")
        # What threads compute from another dot's result is already in the lanes where this one wants it.
        a = dot["a"]
        is_computed = chained and not _is_loaded(a) and _untransposed(a) is a and a.block is dot.block
        if is_computed and warps <= _MOST_WARPS_TO_PACK and max(*a.shape[1:], columns) <= tcgen05.columns:
            dot.operands[0] = _put_in_tensor_memory(a, tensor_memory_for(a), dot, warps)
        else:
            dot.operands[0] = self._in_buffer(a, dot, tcgen05, 1, round_up(rows, blocks.block_m))
        dot.operands[1] = self._in_buffer(dot["b"], dot, tcgen05, 0, columns_read)
        return dot

    def obstacle_to_scales(self, a: Value, b: Value, c: Value, a_scale: Value, b_scale: Value) -> Declined | None:
        context = self.context
        if not context.target.tensor_memory_columns:
            return super().obstacle_to_scales(a, b, c, a_scale, b_scale)
        if not context.allows("tcgen05"):
            return Declined(NoTcgen05.DISABLED)
        if len(c.shape) == 2 and not block_format(a, b, a_scale, b_scale):
            return Declined(Unscaled.FORMAT)
        groups, options = a_scale.shape[-1], context.options
        has_warps = 4 <= options.num_warps <= _MOST_WARPS_TO_PACK and options.num_ctas == 1
        if not has_warps or padded_shape(c.shape) not in _SCALED_SHAPES or groups < 4 or not is_power_of_two(groups):
            return Declined(Unscaled.SHAPE)
        return None if all(map(context.keeps_in_shared, (a, b))) else Declined(NoTcgen05.NO_BUFFERS)

    def _with_scales(self, dot: Op, warps: int) -> Op:
        a, b, c, *scales = dot.operands
        form, mma = block_format(a, b, *scales), chips.block_scaled(str(a.element))
        self.context.remark("applied", dot.location, f"This dot runs on tcgen05, in tensor memory, as {form}.")
        rows_read, columns_read = c.shape[0], round_up(c.true_shape[1], chips.TCGEN05_COLUMN_STEP)
        operands = [self._in_buffer(a, dot, mma, 1, rows_read), self._in_buffer(b, dot, mma, 0, columns_read), c]
        operands.append(Builder.before(dot).constant(c.constant != 0, I1))
        for scale in scales:
            type_ = replace(tensor_memory_for(scale), encoding=TensorMemoryScales())
            operands.append(_put_in_tensor_memory(scale, type_, dot, warps))
        layout = TensorMemory.for_shape(c.shape).register_layout_for(c.shape, warps)
        return rebuild_as(dot, TMEM_DOT, operands, layout=layout)

    def _read_from_buffers(self, dot: Op, computed_too: bool) -> None:
        if len(dot.result.shape) != 2:
            return
        for position, operand in enumerate(dot.operands[:2]):
            if (computed_too or _is_loaded(operand)) and self.context.keeps_in_shared(operand):
                dot.operands[position] = self._read(operand, dot)

    def _read(self, operand: Value, dot: Op) -> Value:
        buffer = self._in_buffer(operand, dot)
        return Builder.before(dot).value("ttg.local_load", [buffer], operand.type)

    def _in_buffer(
        self, tile: Value, dot: Op, mma: MmaInstruction | None = None, k_axis: int = 0, read: int = 0
    ) -> Value:
        """The tile in a buffer that keeps the order it was loaded in, unless `mma` needs it to run along `k_axis`.

        `read` is how far that instruction reads along the other axis.
        """
        source, bits = _untransposed(tile), tile.element.bits
        fast, extents = _fast_axis(source), list(source.true_shape)
        # To be read across K, a row must fill the narrowest swizzle.
        if mma and (not chips.reads_across_k(mma) or source.shape[fast] * bits < chips.K_BITS):
            self._remark_on_transpose(tile, dot, mma, k_axis)
            fast = k_axis if source is tile else 1 - k_axis
        encoding = swizzled_for(extents, bits, transposed=fast == 0)
        if mma:
            outer = 1 - k_axis if source is tile else k_axis
            extents[outer] = min(read, source.shape[outer])
        type_ = BufferType(
            source.shape, source.element, encoding, unpadded=with_true_shape(source.type, extents).unpadded
        )
        if (source, type_) not in self._buffers:
            # As late as can be, so that the buffer holds no memory meanwhile, but outside the dot's loops.
            builder = Builder.before(enclosing(source.block, dot))
            builder.location = (source.op or dot).location
            self._buffers[source, type_] = builder.value("ttg.local_alloc", [source], type_)
            self._buffers[source, type_].name = source.name
        buffer = self._buffers[source, type_]
        if source is tile:
            return buffer
        flipped = transposed_buffer(type_, NvmmaShared(encoding.swizzle_bytes, fast != 0, bits))
        return Builder.before(dot).value("ttg.memdesc_trans", [buffer], flipped, order=(1, 0))


def _float64_width(dot: Op) -> int:
    """How many neighbours along K a lane takes. This many leave the second operand's reads free of bank conflicts."""
    runs_along_k = len(dot.result.shape) == 2 and _fast_axis(dot["b"]) == 0
    return min(4 if runs_along_k else 2, dot["a"].shape[-1] // _LANES_ALONG_K)


def _put_in_tensor_memory(tile: Value, type_: BufferType, dot: Op, warps: int) -> Value:
    assert isinstance(type_.encoding, TensorMemory)
    layout = type_.encoding.register_layout_for(tile.shape, warps, whole_rows=True)
    buffer = Builder.before(dot).value(TMEM_ALLOC, [tile], type_, layout=layout)
    buffer.name = tile.name
    return buffer


def _is_computed_from_dot(tile: Value) -> bool:
    """Element by element, perhaps in an earlier iteration."""
    tiles = [tile]
    for each in tiles:
        sources = each.op.operands if each.op and each.op.definition.elementwise else passed_to(each)
        tiles += [source for source in sources if source not in tiles]
    return any(each.op and each.op.definition.is_dot for each in tiles)


def _may_reorder_k(dot: Op, wgmma: MmaInstruction) -> bool:
    """That spares the first operand a conversion, and is free if threads write the second to its buffer anyway."""
    a, b = dot["a"], dot["b"]
    is_read_in_place = _is_loaded(b) and _fast_axis(b) == 0
    if chips.reads_across_k(wgmma) or is_read_in_place or is_padded(a.type) or is_padded(b.type):
        return False
    return _is_computed_from_dot(a) and not is_invariant_at(a, dot)


def _is_turned_result(tile: Value) -> bool:
    """It must pass through shared memory anyway, where wgmma can read 16 bits either way round."""
    source = _untransposed(tile)
    return source is not tile and tile.element.bits == 16 and _is_computed_from_dot(source)


def _is_unpacked_in_runs(tile: Value) -> bool:
    """By assembly whose pack is more than the word that a lane has of each row. It too must pass through a buffer."""
    sources = [value.op for value in backward_slice([tile], tile.block) if value.op]
    packs = [op.attrs["packed_element"] for op in sources if op.name == "tt.elementwise_inline_asm"]
    return max(packs, default=1) * tile.element.bits > _WORD_BITS and not _is_computed_from_dot(tile)


def _is_loaded(tile: Value) -> bool:
    return _untransposed(tile).made_by(*LOADS) is not None


def _untransposed(tile: Value) -> Value:
    op = tile.made_by("tt.trans")
    return op["src"] if op and op.attrs["order"] in ((1, 0), [1, 0]) else tile


def _fast_axis(tile: Value) -> int:
    """The one that was contiguous in memory, before any arithmetic, transposes, loops and branches.

    Threads hold their elements in runs along it, and so can store them to a buffer of that order as vectors.
    """
    trail, axes = [(tile, False)], []
    for value, is_turned in trail:
        op = value.op
        if op and op.definition.is_dot:
            return 1  # the tile takes that dot's layout, which suits either order
        if op and op.name in LOADS:
            axes.append((op.attrs["layout"].order[0] if "layout" in op.attrs else 1) ^ is_turned)
            continue
        if (source := _untransposed(value)) is not value:
            sources = [(source, not is_turned)]
        else:
            operands = op.operands if op and op.definition.elementwise else passed_to(value)
            sources = [(operand, is_turned) for operand in operands if operand.shape]
        trail += [each for each in sources if each not in trail]
    return axes[0] if axes else 1
