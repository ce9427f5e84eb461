"""How wgmma and tcgen05 are told where an operand lies in shared memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilekit._backends.nvidia import chips
from tilekit._codegen.buffers import buffer_bytes, view_to_read
from tilekit._codegen.emitter import Reg, split_constant
from tilekit._codegen.state import Lowering
from tilekit._context import is_paired
from tilekit._errors import CompilationError
from tilekit._ir import Op, Value
from tilekit._ir.types import BufferType
from tilekit._layouts import NvmmaShared, flatten, gf2
from tilekit._targets import MmaInstruction

# A matrix descriptor has 64 bits. Its fields are:
#   bits  0-13  the start address
#   bits 16-29  the leading offset: from one swizzle pattern to the next, along the contiguous dimension
#   bits 32-45  the stride offset: from one group of 8 rows to the next
#   bits 46-48  a version: 0 for wgmma, and 1 for tcgen05
#   bits 62-63  the width of the swizzle
_ADDRESS_MASK = 0x3FFF
_LEADING_SHIFT, _STRIDE_SHIFT, _SWIZZLE_SHIFT = 16, 32, 62
_VERSIONS = {chips.WGMMA: 0, chips.TCGEN05: 1 << 46}
_UNIT_BITS = 4  # the address and both offsets count units of 16 bytes
_SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}  # by bytes
_GROUP_ROWS = 8
_UNUSED_LEADING = 16  # bytes. Where K is contiguous, one instruction stays within one swizzle pattern


def _constant_fields(leading_bytes: int, stride_bytes: int, swizzle_bytes: int) -> int:
    leading, stride = leading_bytes >> _UNIT_BITS, stride_bytes >> _UNIT_BITS
    return (leading << _LEADING_SHIFT) | (stride << _STRIDE_SHIFT) | (_SWIZZLE_CODES[swizzle_bytes] << _SWIZZLE_SHIFT)


def used_part(op: Op, buffer: Value, k_axis: int) -> tuple[int, int]:
    """Of a dot's operand. Its buffer also holds any padding that the instructions read."""
    rows, columns = (op.result if op.results else op["d"]).true_shape
    return (rows, buffer.true_shape[1]) if k_axis else (buffer.true_shape[0], columns)


def describe_operand(
    state: Lowering, op: Op, buffer: Value, k_axis: int, mma: MmaInstruction, by_warp: Sequence[int] = ()
) -> tuple[Callable[[int, int], Reg], bool]:
    """The descriptor of the part of `buffer` at (row or column, k), and whether K is its slow dimension.

    `by_warp` has the row or column that each bit of a warp's number adds.
    """
    emit, encoding, shape = state.emit, buffer.encoding, buffer.shape
    view = view_to_read(state, buffer, used_part(op, buffer, k_axis))

    def offset(outer: int, k: int) -> int:
        place = [outer, k] if k_axis else [k, outer]
        return gf2.apply(view.offsets, flatten([at % extent for at, extent in zip(place, shape)], shape)) * view.size

    transposed = offset(0, 1) != view.size
    if (
        not isinstance(encoding, NvmmaShared)
        or not encoding.swizzle_bytes
        or (transposed and not chips.reads_across_k(mma))
    ):
        raise CompilationError(
            f"{mma.family} cannot multiply a {buffer.element} buffer of the layout {encoding}.",
            op.location,
            "Use a swizzled NVMMA layout that is contiguous along K.",
        )
    if transposed:
        leading, stride = offset(encoding.swizzle_bytes // view.size, 0), offset(0, _GROUP_ROWS)
    else:
        leading, stride = _UNUSED_LEADING, offset(_GROUP_ROWS, 0)
    fields = _constant_fields(leading, stride, encoding.swizzle_bytes) | _VERSIONS[mma.family]
    warp_bytes = tuple(offset(outer, 0) for outer in by_warp)
    # Only a paired loop is short of issue slots. Others lose as much by the uniform registers that this holds.
    hoisted = _from_hoisted(state, buffer, fields, warp_bytes) if is_paired(op.block.parent) else None
    first = hoisted or _at(state, view.address, fields, warp_bytes)

    def describe(outer: int, k: int) -> Reg:
        distance = view.origin * view.size + offset(outer, k)
        return emit.add(first, distance >> _UNIT_BITS)

    return describe, transposed


def _at(state: Lowering, start: Reg, fields: int, warp_bytes: tuple[int, ...]) -> Reg:
    emit = state.emit
    if any(warp_bytes):
        start = emit.add(start, state.linear(warp_bytes, state.warp()))
    address = emit.binary("and", emit.binary("lshr", start, _UNIT_BITS), _ADDRESS_MASK)
    return emit.add(emit.resize(address, "i64"), fields)


def _from_hoisted(state: Lowering, buffer: Value, fields: int, warp_bytes: tuple[int, ...]) -> Reg | None:
    """A step from the descriptor of the start of shared memory, which is made once, ahead of the loops.

    Where ptxas can see how a descriptor is made, it makes it anew for every dot, in twice as many instructions. A
    shuffle hides that.
    """
    while view := buffer.made_by("ttg.memdesc_trans", "ttg.memdesc_subslice"):
        buffer = view["buffer"]
    emit, slot = state.emit, buffer.made_by("ttg.memdesc_index")
    base, distance = split_constant(state.scalar(slot["buffer"] if slot else buffer))
    if base is not state.shared_address(0):
        return None

    def shuffled() -> Reg:
        words = emit.unpack(_at(state, state.shared_address(0), fields, warp_bytes), "i32")
        return emit.pack([state.shuffle(word, emit.constant(0)) for word in words])

    with emit.before_loops():
        descriptor = emit.remember(("descriptor", state.team.thread, fields, warp_bytes), shuffled)
    if slot and isinstance(buffer.type, BufferType):
        index = emit.resize(state.scalar(slot["index"]), "i64")
        descriptor = emit.add(descriptor, emit.scale(index, buffer_bytes(buffer.type) >> _UNIT_BITS))
    return emit.add(descriptor, distance >> _UNIT_BITS)
