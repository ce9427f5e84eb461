"""Takes the fences from atomics that only gather a floating-point sum, maximum or minimum.

An atomic acquires and releases by default, and each of those waits for a round trip to memory. The order matters only
to a program that takes the atomic as a signal. So a kernel's atomics become relaxed if:

1. every one combines a computed floating-point value into memory, and its result is not used;
2. none asks for "acquire", "release" or the scope "sys";
3. the kernel has no volatile access, and no impure code that touches memory; and
4. no load or store touches their arrays.
"""

from __future__ import annotations

from tilekit._analysis.alias import Aliases
from tilekit._analysis.resources import ATOMICS
from tilekit._context import Context
from tilekit._ir import Effect, Function, Op, users
from tilekit._ir.tile_ops import ACCUMULATES, is_outside_signal, is_volatile

_EXTREMES = ("max", "min", "umax", "umin")  # floats take these too, as their bits


def relax_atomics(function: Function, context: Context) -> None:
    ops = list(function.body.walk())
    atomics = [op for op in ops if op.name in ATOMICS]
    if not atomics or function.attrs.get("tk.explicit") or any(is_volatile(op) or is_outside_signal(op) for op in ops):
        return
    used_by, aliases = users(function.body), Aliases(function, context.options)
    if not all(_combines_floats(op) and not used_by[op.result] and not _asks_for_order(op) for op in atomics):
        return
    accesses = [op for op in ops if op.definition.effects & (Effect.READ | Effect.WRITE) and op.name not in ATOMICS]
    if any(aliases.overlap(atomic, access) for atomic in atomics for access in accesses):
        return
    for op in atomics:
        if op.attrs["sem"] != "relaxed":
            context.remark("applied", op.location, "This atomic only accumulates, so it needs no fences.")
        op.attrs.update({"sem": "relaxed", ACCUMULATES: True})


def _asks_for_order(atomic: Op) -> bool:
    return atomic.attrs["sem"] in ("acquire", "release") or atomic.attrs["scope"] == "sys"


def _combines_floats(atomic: Op) -> bool:
    """A constant is not data: adding one may count the programs that have finished."""
    value, operation = atomic["value"], atomic.attrs.get("operation")
    if operation in _EXTREMES and (bits := value.made_by("tt.bitcast")):
        return bits["src"].element.is_float
    return operation == "fadd" and value.constant is None
