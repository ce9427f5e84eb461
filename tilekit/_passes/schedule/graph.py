"""The dependences among the ops of one loop. An op with regions is one node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from tilekit._analysis.alias import Aliases
from tilekit._analysis.resources import ATOMICS
from tilekit._analysis.slices import backward_slice
from tilekit._ir import Effect, Op, Value
from tilekit._ir.loops import LOOPS, ForOp
from tilekit._ir.tensor_memory_ops import TMEM_DOT
from tilekit._ir.tile_ops import is_outside_signal


def is_async_dot(op: Op) -> bool:
    return op.definition.is_dot and op.definition.awaited_by is not None


def run_in_order(dots: Iterable[Op]) -> bool:
    """Whether dots on one accumulator need no wait between them. In tensor memory, they must be of one kind."""
    kinds = {tuple(value.element for value in (dot["a"], dot["b"], *dot.rest)) for dot in dots if dot.name == TMEM_DOT}
    return len(kinds) <= 1


class LoopGraph:
    def __init__(self, loop: ForOp, aliases: Aliases) -> None:
        self.loop = loop
        self.body = loop.body
        *self.nodes, self.terminator = self.body.ops
        self.dots = [op for op in self.nodes if op.definition.is_dot]
        self.async_dots = list(filter(is_async_dot, self.dots))
        self.uses_tensor_memory = any(op.name == TMEM_DOT for op in self.dots)
        self.users: defaultdict[Value, list[Op]] = defaultdict(list)
        for op in self.body.ops:
            for value in dict.fromkeys(op.inputs()):
                self.users[value].append(op)
        self._aliases = aliases
        self._writers = [op for op in self.body.walk() if Effect.WRITE in op.definition.effects]

    def sources(self, op: Op) -> list[Op]:
        """The nodes whose results the op uses in the same iteration."""
        return [value.op for value in op.inputs() if value.op and value.block is self.body]

    def users_of(self, op: Op) -> list[Op]:
        return [user for result in op.results for user in self.users[result]]

    def slice(self, values: Iterable[Value]) -> list[Op]:
        """The nodes that the values depend on, in this iteration or through carried values in earlier ones."""
        needed = backward_slice(values, self.body)
        return [op for op in self.nodes if any(result in needed for result in op.results)]

    def dependents(self, *values: Value) -> list[Op]:
        """The nodes that depend on any of the values in the same iteration."""
        reached, found = set(values), []
        for op in self.nodes:
            if not reached.isdisjoint(op.inputs()):
                found.append(op)
                reached.update(op.results)
        return found

    def writer_over(self, node: Op) -> Op | None:
        """A write in the loop that may touch memory which the node reads."""
        reads = [op for op in node.walk() if op.definition.effects is Effect.READ]
        return next((op for op in self._writers if any(self._aliases.overlap(read, op) for read in reads)), None)

    def synchronization(self) -> Op | None:
        """An op by which the loop may wait for what other threads write."""
        used = {value for op in self.body.walk() for value in op.operands}
        for op in self.body.walk():
            if op.name == "ttg.barrier" or (op.name in ATOMICS and op.result in used) or is_outside_signal(op):
                return op
        return None

    def nested_work(self) -> Op | None:
        """A node that is a loop, or a branch with dots or descriptor loads in it. Nothing is reordered round those."""
        for node in self.nodes:
            for op in node.walk():
                is_inner = op is not node and (op.definition.is_dot or op.name == "tt.descriptor_load")
                if is_inner or op.name in LOOPS:
                    return node
        return None
