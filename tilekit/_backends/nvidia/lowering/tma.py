"""Tensor copies between global and shared memory (TMA). Their tensor maps are made by the launcher."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial

from tilekit._analysis.alias import host_base
from tilekit._analysis.host_values import host_value
from tilekit._backends.nvidia.lowering.copies import elected, fence, needs, one_thread
from tilekit._backends.nvidia.lowering.primitives import At, ptx
from tilekit._backends.nvidia.staged_stores import box_corners, warp_box
from tilekit._codegen.buffers import view_of, view_to_read, whole_view, write_staggered
from tilekit._codegen.emitter import Reg
from tilekit._codegen.shapes import pick
from tilekit._codegen.state import Lowering, Tile, rule
from tilekit._errors import CompilationError
from tilekit._ir import Op
from tilekit._ir.buffers import swizzled_for
from tilekit._ir.tile_ops import block_as_tile, tile_axes
from tilekit._ir.types import BufferType
from tilekit._layouts import NvmmaShared, RegisterLayout, flatten, log2, unflatten
from tilekit._layouts.conversion import units
from tilekit._program import TENSOR_MAP_TYPE, HostValue, TensorMapParameter

# A base that only the kernel knows becomes two more coordinates: its distance from a base that the host knows, in
# steps of 16 bytes and of 16 GiB. Together they span 64 bits, so a negative distance wraps round, as addresses do.
_FINE_BITS, _COARSE_BITS = 4, 34
_COARSE_STEPS = 1 << 64 - _COARSE_BITS
_COPY_IN = "ttng.async_tma_copy_global_to_local"


def _constant(number: int) -> HostValue:
    return HostValue("constant", (number,))


@rule("tt.make_tensor_descriptor", "nvidia")
def _descriptor(state: Lowering, op: Op) -> list[Tile]:
    """Each copy asks for a map with the box that it needs."""
    return [[state.emit.poison("i64")]]


def _tensor_map(state: Lowering, op: Op, box: Sequence[int], swizzle: int) -> tuple[Reg, list[Reg]]:
    """The map's address, and the coordinates of the op's block in it, outermost first. `box` is a part of its tile."""
    extent_along = dict(zip(tile_axes(op), box))
    box = [extent_along.get(axis, 1) for axis in range(len(op["desc"].shape))]
    needs(state, op, state.target.tensor_copy, "tensor copies")
    emit, maker, element = state.emit, op["desc"].made_by("tt.make_tensor_descriptor"), op["desc"].element
    root = host_base(maker["base"]) if maker else None
    extents = [known for known in map(host_value, maker.rest if maker else ()) if known]
    base = host_value(root) if root else None
    if not (maker and root and base and len(extents) == 2 * len(box)) or (root is not maker["base"] and len(box) > 3):
        remedy = "Make the descriptor on the host, or from the kernel's arguments alone."
        raise CompilationError("This descriptor's shape and strides are not known at the launch.", op.location, remedy)
    fill_nan = maker.attrs["padding"] == "nan" and element.is_float
    if fill_nan and element.bytes == 1 and op.name == _COPY_IN:
        raise CompilationError(f"A tensor copy cannot pad {element} with NaN.", op.location, "Pad with zeros.")
    shape = extents[: len(box)]
    strides = [HostValue("mul", (stride, _constant(element.bytes))) for stride in extents[len(box) : -1]]
    place = [state.scalar(value) for value in op.rest]
    if root is not maker["base"]:
        distance, fine = (
            emit.binary("sub", state.scalar(maker["base"]), state.scalar(root)),
            1 << _COARSE_BITS - _FINE_BITS,
        )
        coarse, steps = (emit.resize(emit.binary("lshr", distance, n), "i32") for n in (_COARSE_BITS, _FINE_BITS))
        place = [coarse, emit.binary("and", steps, fine - 1), *place]
        shape = [_constant(_COARSE_STEPS), _constant(fine), *shape]
        strides, box = [_constant(1 << _COARSE_BITS), _constant(1 << _FINE_BITS), *strides], (1, 1, *box)
    parameter = TensorMapParameter(
        base=base,
        shape=tuple(shape),
        strides=tuple(strides),
        box=tuple(box),
        element=str(element),
        element_bytes=element.bytes,
        swizzle_bytes=swizzle,
        fill_nan=fill_nan and element.bytes > 1,  # the driver knows fp8 only as integers
        location=maker.location,
        shifted=root is not maker["base"],
        inferred=maker.attrs.get("inferred", False),
    )
    pointer = state.parameter(parameter, TENSOR_MAP_TYPE)
    return emit.at_entry(f"llvm.ptrtoint {pointer} : !llvm.ptr to i64", "i64"), place


def _moved(state: Lowering, op: Op, place: Sequence[Reg], steps: Sequence[Reg | int]) -> list[Reg]:
    """The coordinates after a step along each axis of the op's tile."""
    moved, rank = list(place), len(op["desc"].shape)
    for axis, step in zip(tile_axes(op), steps):
        moved[axis - rank] = state.emit.add(moved[axis - rank], step)
    return moved


def _boxes(state: Lowering, op: Op, blocks: int = 1) -> Iterator[tuple[At, Reg, list[Reg]]]:
    """The shared address, map and coordinates of each box, or of this block's share of them."""
    emit, view, encoding, shape = state.emit, view_of(state, op["buffer"]), op["buffer"].encoding, op["buffer"].shape
    if not isinstance(encoding, NvmmaShared) or encoding.transposed or op["buffer"].made_by("ttg.memdesc_trans"):
        remedy = "Give the buffer an NVMMA layout that is not transposed."
        raise CompilationError(f"A tensor copy cannot use a buffer of the layout {encoding}.", op.location, remedy)
    box, share = encoding.box(shape), list(shape)
    axis = len(shape) - 1 if shape[-1] >= blocks * box[-1] else shape.index(max(shape[:-1] or shape))
    share[axis] //= blocks
    box = tuple(map(min, box, share))
    extents = tuple(map(min, share, block_as_tile(op)))
    _, place = _tensor_map(state, op, tuple(map(min, box, extents)), encoding.swizzle_bytes)
    rank = emit.binary("and", state.primitives.block_index(0), blocks - 1)
    to_share = [emit.scale(rank, share[axis]) if each == axis else 0 for each in range(len(shape))]
    place = _moved(state, op, place, to_share)
    stride = share[axis] * math.prod(shape[axis + 1 :])
    starts = [view.byte_offset(stride * unit) ^ view.byte_offset(0) for unit in units(log2(blocks))]
    address = emit.add(view.address, state.linear(starts, rank))
    for corner in itertools.product(*map(range, itertools.repeat(0), extents, box)):
        cut_short = [min(size, extent - at) for size, extent, at in zip(box, extents, corner)]
        tensor_map, _ = _tensor_map(state, op, cut_short, encoding.swizzle_bytes)
        box_address = At(emit.add(address, view.byte_offset(flatten(corner, shape))))
        yield box_address, tensor_map, _moved(state, op, place, corner)


@rule(_COPY_IN, "nvidia")
def _copy_in(state: Lowering, op: Op) -> None:
    blocks = op.attrs.get("multicast", 1)
    everyone = [state.emit.constant((1 << blocks) - 1, "i16")] if blocks > 1 else []
    # On sm_120, ptxas makes a copy to shared::cluster into a call of the driver.
    space = "shared::cluster" if everyone else "shared::cta"

    def copy() -> None:
        for address, tensor_map, place in _boxes(state, op, blocks):
            opcode = f"cp.async.bulk.tensor.{len(place)}d.{space}.global.mbarrier::complete_tx::bytes"
            template = (
                f"{opcode}.multicast::cluster %, [%, {{%}}], %, %;" if everyone else f"{opcode} %, [%, {{%}}], %;"
            )
            ptx(state.emit, template, address, tensor_map, place[::-1], At(state.scalar(op["barrier"])), *everyone)

    state.emit.when(one_thread(state, op), copy)


def _send(state: Lowering, address: At, tensor_map: Reg, place: Sequence[Reg], guard: Reg | None) -> None:
    template = f"cp.async.bulk.tensor.{len(place)}d.global.shared::cta.bulk_group [%, {{%}}], %;"
    ptx(state.emit, template, tensor_map, place[::-1], address, guard=guard)


@rule("ttng.async_tma_copy_local_to_global", "nvidia")
def _copy_out(state: Lowering, op: Op) -> None:
    guard = one_thread(state, op)
    view_to_read(state, op["buffer"], op["buffer"].true_shape)  # an inferred descriptor's block may take in padding
    for address, tensor_map, place in _boxes(state, op):
        _send(state, address, tensor_map, place, guard)
    ptx(state.emit, "cp.async.bulk.commit_group;")


@rule("ttng.async_tma_store_wait", "nvidia")
def _wait_for_stores(state: Lowering, op: Op) -> None:
    ptx(state.emit, "cp.async.bulk.wait_group.read %;", op.attrs["pendings"])


@rule("tk.staged_store", "nvidia")
def _staged_store(state: Lowering, op: Op) -> None:
    emit, layout, element = state.emit, state.register_layout(op["value"]), op["value"].element
    true_shape = op["value"].true_shape
    box = warp_box(layout, true_shape, element.bytes, state.target)
    assert box is not None
    encoding, box_bytes = swizzled_for(box, element.bits), math.prod(box) * element.bytes
    tensor_map, place = _tensor_map(state, op, box, encoding.swizzle_bytes)
    warp_steps = [unflatten(basis, layout.shape) for basis in layout.warp]
    # Where this warp's first box is in the tile.
    origin = [state.linear([step[axis] for step in warp_steps], state.warp()) for axis in (0, 1)]
    place = _moved(state, op, place, origin)

    def in_box(index: int) -> int:
        return flatten([at % extent for at, extent in zip(unflatten(index, layout.shape), box)], box)

    inner = [basis for basis in layout.register if in_box(basis)]
    corners = box_corners(layout, true_shape, box)
    part = RegisterLayout(box, tuple(map(in_box, inner)), tuple(map(in_box, layout.lane)), ())
    share = op["staging"].shape[0] // state.team.warps
    slots, first_slot = share // box_bytes, emit.add(state.scalar(op["staging"]), emit.scale(state.warp(), share))

    def send(number: int, corner: int) -> None:
        view = whole_view(emit.add(first_slot, number % slots * box_bytes), BufferType(box, element, encoding))
        ptx(emit, "cp.async.bulk.wait_group.read %;", slots - 1)
        state.primitives.warp_barrier()
        registers = pick(state[op["value"]], layout, inner, corner)
        write_staggered(state, view, view.plan(part, state.target.matrix_stores), registers)
        fence(state, op)
        state.primitives.warp_barrier()
        steps = unflatten(corner, layout.shape)
        coordinates, guard = _moved(state, op, place, steps), None
        for own, step, extent, padded in zip(origin, steps, true_shape, layout.shape):
            if extent < padded:  # some warps' boxes may be padding
                guard = emit.both(guard, emit.compare("ult", own, extent - step))
        _send(state, At(view.address), tensor_map, coordinates, emit.both(guard, elected(state)))
        ptx(emit, "cp.async.bulk.commit_group;")

    begin, end = state.scalar(op["begin"]), state.scalar(op["end"])
    for number, corner in enumerate(corners):
        has_begun = None if begin.constant == 0 else emit.compare("sle", begin, number)
        has_not_ended = None if end.constant == len(corners) else emit.compare("sgt", end, number)
        emit.when(emit.both(has_begun, has_not_ended), partial(send, number, corner))
