"""Reads a dot's large operand from its buffer only after the barriers that the dot's other operand needs.

The assembler reads an operand a piece at a time, as the dot needs it. But it moves no read past a barrier, so the whole
of an operand that is read before one takes registers.
"""

from __future__ import annotations

from tilekit._analysis.registers import held_registers
from tilekit._context import Context
from tilekit._ir import Builder, Effect, Function, Op, effects_of, users
from tilekit._ir.rewriter import erase

_LARGE = 64  # registers. A smaller read is better left early, where the barrier hides its latency
_WITH_BARRIERS = ("ttg.convert_layout", "ttg.async_wait")


def sink_reads(function: Function, context: Context) -> None:
    dots = [op for op in function.body.walk() if op.name == "tt.dot"]
    if not dots or function.attrs.get("tk.explicit"):
        return
    used_by = users(function.body)
    for dot in dots:
        for operand in dot["a"], dot["b"]:
            read = operand.made_by("ttg.local_load")
            if read and used_by[operand] == [dot] and held_registers(operand) >= _LARGE and _gains(read, dot):
                erase(read)
                Builder.before(dot).insert(read)


def _gains(read: Op, dot: Op) -> bool:
    """Whether a barrier stands between them, and nothing that could write the buffer or hand it back."""
    if read.block is not dot.block:
        return False
    between = read.block.ops[read.block.ops.index(read) + 1 : read.block.ops.index(dot)]
    others = [op for op in between if op.name not in (*_WITH_BARRIERS, "ttg.local_load")]
    return any(op.name in _WITH_BARRIERS for op in between) and all(effects_of(op) is Effect.NONE for op in others)
