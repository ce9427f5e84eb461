"""Loads that go straight to LDS. Each lane names its own source, but a wave fills one run of LDS, lane after lane."""

from __future__ import annotations

from collections.abc import Callable

from tilekit._backends.amd.lowering.buffers import buffer_of
from tilekit._backends.amd.lowering.primitives import DIRECT_LOAD_SCOPE, GLOBAL, SHARED, act, primitives_of
from tilekit._codegen.buffers import view_of
from tilekit._codegen.emitter import Reg
from tilekit._codegen.state import Lowering, rule
from tilekit._errors import CompilationError
from tilekit._ir import Op
from tilekit._layouts import log2
from tilekit._layouts.conversion import combinations, units

_MOST_COUNTED = 63
# The operand of s_waitcnt has vmcnt in bits 0 to 3 and 14 to 15. This leaves its other counters at their largest.
_OTHER_COUNTERS = 0x0F70

Start = Callable[[int, Reg], None]  # takes the number of a register, and the wave's place in LDS


@rule("ttg.async_copy_global_to_local", "amd")
def _copy(state: Lowering, op: Op) -> None:
    emit, view = state.emit, view_of(state, op["buffer"])
    offsets = view.offsets_of(state.register_layout(op["ptr"]))
    _, vector = op.attrs.get("tk.vector", (0, 1))
    within_wave = [*offsets.register[: log2(vector)], *offsets.lane]
    if not state.target.direct_loads or "tk.vector" not in op.attrs or within_wave != units(len(within_wave)):
        remedy = "Load the tile, and store it in the buffer."
        raise CompilationError(f"This copy cannot go straight to LDS on {state.target.name}.", op.location, remedy)
    start = _starter(state, op, vector * view.size)
    of_wave = emit.add(view.address, state.linear([offset * view.size for offset in offsets.warp], state.warp()))
    for number, offset in list(enumerate(combinations(offsets.register)))[::vector]:
        destination = emit.cast("inttoptr", emit.add(of_wave, offset * view.size), SHARED)
        start(number, destination)


def _starter(state: Lowering, op: Op, size: int) -> Start:
    """No load is ever skipped, since a wait counts them. A masked lane reads zeros from somewhere else."""
    emit, buffer, mask = state.emit, buffer_of(state, op), op.get("mask")
    width, zero = emit.constant(size), emit.constant(0)

    def from_buffer(number: int, destination: Reg) -> None:
        assert buffer
        descriptor, offset, scalar_offset, cache_bits = buffer.place(buffer.offsets[number])
        operands = [descriptor, destination, width, offset, scalar_offset, zero, cache_bits]
        emit.call("llvm.amdgcn.raw.ptr.buffer.load.lds", operands, pure=False, attributes=DIRECT_LOAD_SCOPE)

    def from_pointer(number: int, destination: Reg) -> None:
        address = state[op["ptr"]][number]
        source = emit.cast(
            "inttoptr", primitives_of(state).or_zeros(address, state[mask][number] if mask else None), GLOBAL
        )
        operands = [source, destination, width, zero, zero]
        emit.call("llvm.amdgcn.global.load.lds", operands, pure=False, attributes=DIRECT_LOAD_SCOPE)

    return from_buffer if buffer else from_pointer


@rule("ttg.async_wait", "amd")
def _wait(state: Lowering, op: Op) -> None:
    """`num` counts instructions. vmcnt counts other accesses too, which only makes the wait longer."""
    high, low = divmod(min(op.attrs["num"], _MOST_COUNTED), 16)
    act(state.emit, "amdgcn.s.waitcnt", [state.emit.constant(high << 14 | _OTHER_COUNTERS | low)])
