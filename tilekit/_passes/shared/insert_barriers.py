"""Puts a barrier between any two accesses by different threads that must not overtake each other.

It follows the accesses that no barrier has yet come after. Asynchronous work counts from the wait that ends it.
"""

from __future__ import annotations

from typing import NamedTuple

from tilekit._analysis.alias import Aliases
from tilekit._analysis.liveness import allocations_of, share_bytes
from tilekit._analysis.resources import ATOMICS, shared_conversions_of, warps_of
from tilekit._context import Context
from tilekit._ir import Block, Builder, Effect, Function, Op, Value
from tilekit._ir.buffers import ALLOCATIONS, is_buffer
from tilekit._ir.definition import MbarrierAction, definition_of
from tilekit._ir.loops import LOOPS
from tilekit._ir.rewriter import erase
from tilekit._ir.tensor_memory_ops import LEND, TMEM_ALLOC, TMEM_LOAD, TMEM_STORE
from tilekit._ir.text.forms import OPAQUE
from tilekit._layouts import Encoding
from tilekit._passes.schedule.defer_stores import DEFERRED
from tilekit._passes.shared.fixed_point import after_loop

# The accesses to global memory that threads make themselves.
_GLOBAL = ("tt.load", "tt.store", "ttg.async_copy_global_to_local", *ATOMICS)


class _Use(NamedTuple):
    """An access to the shared memory of `holder`, or with none, the global access `op`."""

    holder: Op | None
    writes: bool
    op: Op


_Open = frozenset[_Use]


def insert_barriers(function: Function, context: Context) -> None:
    barriers = _Barriers(function, context)
    barriers.follow(function.body, frozenset())
    for fence in barriers.new_fences:
        if _is_repeated_in_time(fence):
            erase(fence)


def _is_repeated_in_time(fence: Op) -> bool:
    """Whether another fence follows before anything could rely on this one. Each waits for the thread's stores."""
    for op in fence.block.ops[fence.block.ops.index(fence) + 1 :]:
        is_plain = op.definition.effects is Effect.NONE and not op.regions and "allocation.offset" not in op.attrs
        if not is_plain and op.name not in ("tt.load", "ttg.local_alloc", "ttg.local_load", "ttg.local_store"):
            return op.name == fence.name
    return False


class _Barriers:
    def __init__(self, function: Function, context: Context) -> None:
        self.context = context
        self.allocations = allocations_of(function)
        self.aliases = Aliases(function, context.options)
        self.ops = list(function.body.walk())
        self.position = {op: position for position, op in enumerate(self.ops)}
        self.explicit = bool(function.attrs.get("tk.explicit"))
        self.new_fences: list[Op] = []
        # Ops that read by another path, such as TMA and wgmma, see what threads wrote only after a fence.
        self.fences = {
            use.holder: op.definition.fenced_by
            for op in self.ops
            if op.definition.fenced_by and op.definition.reads
            for use in self.buffer_uses(op)
            if use.holder and use.holder.name != TMEM_ALLOC
        }

    def on(self, buffer: Value, writes: bool, op: Op) -> list[_Use]:
        return [_Use(holder, writes, op) for holder in self.allocations[buffer]]

    def buffer_uses(self, op: Op) -> list[_Use]:
        if op.name in ALLOCATIONS:
            return [_Use(op, True, op)] if op.operands else []
        if op.name == "tk.staged_store":
            return self.on(op["staging"], True, op)
        definition = op.definition
        uses = [
            use
            for name in definition.reads + definition.writes
            for use in self.on(op[name], name in definition.writes, op)
        ]
        if definition.mbarrier not in (None, MbarrierAction.SET_UP):
            uses += self.on(op["barrier"], False, op)
        return uses

    def uses(self, op: Op) -> list[_Use]:
        found = self.buffer_uses(op)
        if "allocation.offset" in op.attrs and op.name != "ttg.local_alloc":  # it borrows scratch memory
            found.append(_Use(op, True, op))
        if op.name in _GLOBAL:
            found.append(_Use(None, Effect.WRITE in op.definition.effects, op))
        return found

    def left_open(self, op: Op) -> list[_Use]:
        """The accesses that this thread has finished once the op has run, but other threads may not have."""
        definition = op.definition
        if definition_of(_plain_name(op)).pending_attr:
            return self.ended_by(op)
        is_async_copy = definition.awaited_by and not definition.is_dot
        if is_async_copy and op.name != "tk.staged_store":  # whose threads write the staging buffer themselves
            return []
        # Scratch memory is written before the op's own barrier, and read after it.
        return [
            use._replace(writes=False) if use.holder is op and self.has_barrier(op) else use for use in self.uses(op)
        ]

    def ended_by(self, wait: Op) -> list[_Use]:
        """The accesses of the asynchronous work that this may be the wait for."""
        named = [use for value in wait.operands if is_buffer(value) for use in self.on(value, False, wait)]
        if wait.definition.forwards_operands and not self.explicit:
            return named  # the compiler's own waits name every buffer that their work read
        started = [op for op in self.ops if op.definition.awaited_by == _plain_name(wait)]
        return named + [use for op in started for use in self.uses(op)]

    def has_barrier(self, op: Op) -> bool:
        if op.name in ("tt.gather", "tt.histogram"):
            return True
        if op.name in ATOMICS or "allocation.offset" not in op.attrs:
            return False
        steps = shared_conversions_of(op, warps_of(op, self.context.options.num_warps), self.context.target)
        return any(not plans[0].within_warps for plans in steps)

    def keeps_to_its_warp(self, op: Op) -> bool:
        return op.name == "tk.staged_store" or (op.name == "ttg.convert_layout" and not self.has_barrier(op))

    def clash(self, old: _Use, new: _Use) -> bool:
        """Whether a barrier must come between two accesses to shared memory. It must, unless:

        1. both only read;
        2. they are ops of one kind on one buffer, in which each warp keeps to its own bytes;
        3. they both initialize mbarriers, or both invalidate them, which one thread does;
        4. they move one buffer of tensor memory in one layout, so that each thread keeps to its own cells; or
        5. they have no byte in common.
        """
        if old.holder is None or new.holder is None:
            return old.holder is new.holder and self.clash_globally(old, new)
        if not (old.writes or new.writes):
            return False
        if old.holder is new.holder and self.keeps_to_its_warp(old.op) and old.op.name == new.op.name:
            return False
        if old.op.name == new.op.name and old.op.definition.mbarrier is MbarrierAction.SET_UP:
            return False
        if old.holder is new.holder and (moved := _moved_by(old.op)) and moved == _moved_by(new.op):
            return False
        return share_bytes(old.holder, new.holder)

    def clash_globally(self, old: _Use, new: _Use) -> bool:
        """A program's accesses take effect in order, whichever of its threads make them."""
        if _orders_memory(old.op) or _orders_memory(new.op):
            return True
        if not (old.writes or new.writes) or not self.aliases.overlap(old.op, new.op):
            return False
        if old.op is new.op or (DEFERRED in old.op.attrs and DEFERRED in new.op.attrs):
            return False
        if all(use.op.name == "tt.store" and not use.op["ptr"].shape for use in (old, new)):
            return False  # the first thread stores every scalar
        # One pointer has one layout, so the same thread makes both accesses, unless others hold copies.
        pointer = old.op["ptr"]
        layout = pointer.encoding.register_layout(pointer.shape) if pointer.shape else None
        same_threads = old.writes and new.writes if layout is None else all(layout.lane + layout.warp)
        same_iteration = self.position[old.op] < self.position[new.op]
        return not (same_threads and same_iteration and pointer is new.op["ptr"])

    def follow(self, block: Block, open_uses: _Open) -> _Open:
        for op in list(block.ops):
            if op.definition.is_barrier:
                open_uses = frozenset()
            elif op.name == "ttg.warp_specialize":
                for region in op.regions:
                    self.follow(region, frozenset())
                open_uses = frozenset()
            elif op.name == LEND:
                open_uses = self.lend(op, open_uses)
            elif op.name == "scf.if":
                open_uses = frozenset().union(*(self.follow(region, open_uses) for region in op.regions))
            elif op.name in LOOPS:
                open_uses = self.follow_loop(op, open_uses)
            elif op.definition.effects is not Effect.NONE or "allocation.offset" in op.attrs:
                open_uses = self.step(op, open_uses)
        return open_uses

    def lend(self, op: Op, open_uses: _Open) -> _Open:
        """The MMA waits for every warp, and any later access to its buffers waits for it, except a thread's read."""
        lent = {holder for buffer in op.operands for holder in self.allocations[buffer]}
        read = {use.holder for other in self.ops if other.name == "ttg.local_load" for use in self.buffer_uses(other)}
        return frozenset(use for use in open_uses if use.holder not in lent - read)

    def follow_loop(self, loop: Op, entering: _Open) -> _Open:
        # What clashes with the body only on its first iteration is settled ahead of the loop.
        inside = [use for op in loop.walk() for use in self.uses(op)]
        if any(self.clash(old, new) for old in entering for new in inside):
            entering = self.barrier(loop)
        return after_loop(loop, entering, self.follow)

    def step(self, op: Op, open_uses: _Open) -> _Open:
        uses = self.uses(op)
        if op.definition.mbarrier is MbarrierAction.ARRIVE and not op.attrs.get("perWarp"):
            must_wait = bool(open_uses)  # one thread speaks for all
        else:
            must_wait = any(self.clash(old, new) for old in open_uses for new in uses)
        if must_wait:
            open_uses = self.barrier(op)
        left = self.left_open(op)
        for fence in {self.fences[use.holder] for use in left if use.writes and use.holder in self.fences}:
            following = op.block.ops[op.block.ops.index(op) + 1]
            if following.name != fence:  # a loop's body is followed more than once
                self.new_fences.append(Builder.after(op).op(fence))
        return frozenset(left).union(() if self.has_barrier(op) else open_uses)

    def barrier(self, op: Op) -> _Open:
        Builder.before(op).op("ttg.barrier")
        return frozenset()


def _moved_by(op: Op) -> tuple[Value, Encoding] | None:
    """The buffer of tensor memory that the op loads or stores, and the layout of its registers."""
    if op.name not in (TMEM_LOAD, TMEM_STORE):
        return None
    return op["buffer"], (op.result if op.results else op["src"]).encoding


def _plain_name(op: Op) -> str:
    """Triton's waits take and give tokens, so they are loaded as opaque ops. They still end asynchronous work."""
    return op.name.removeprefix(OPAQUE)


def _orders_memory(op: Op) -> bool:
    """Whether it is a scalar atomic that acquires or releases. One thread makes it for the whole program."""
    return op.name in ATOMICS and op.attrs["sem"] != "relaxed" and not op.result.shape
