"""Whether a value that could be computed in any layout should be computed once and converted.

A dot's operand, or a vector that is broadcast, gives the same element to many threads. Each would compute it again.
"""

from __future__ import annotations

from collections.abc import Mapping

from tilekit._analysis import axis_info
from tilekit._ir import Function, Op, Value
from tilekit._layouts import Encoding
from tilekit._passes.layout.row_indices import layout_for_rows

# All in issue slots of one warp.
_SPECIAL_FUNCTION = 8
_SCATTERED_LOAD = 4  # with its own address and mask
_BARRIERS = 16  # of one conversion

_FEWEST_ELEMENTS = 8  # of a thread. For fewer, the wait for a conversion takes longer than the work

_READS = ("tt.load", "ttg.local_load")
_SPECIAL_FUNCTIONS = ("math.", "arith.divf", "tt.precise_", "tt.extern_elementwise")
_PLAIN_MATH = ("math.absf", "math.fma")


class RepeatedWork:
    def __init__(
        self, function: Function, fixed: Mapping[Value, Encoding], preferred: Mapping[Value, Encoding]
    ) -> None:
        self.fixed, self.preferred = fixed, preferred
        ops = list(function.body.walk())
        self.may_convert = not any(op.name == "tk.half_barrier" for op in ops)  # pingpong allows no other barrier
        loads = [op for op in ops if self.may_convert and op.name == "tt.load" and self.is_free_data(op.result)]
        info = axis_info(function) if loads else {}
        self.scattered = {op for op in loads if max(info[op["ptr"]].contiguity) == 1}

    def is_free_data(self, value: Value) -> bool:
        return bool(value.shape) and value.element.is_float and value not in self.fixed

    def cheaper_layout(self, value: Value, wanted: Encoding) -> Encoding | None:
        """One in which to compute the value, if that and a conversion cost less than computing it as it is wanted."""
        if not value.element.is_float:
            return layout_for_rows(value, wanted, self.fixed)
        if not self.may_convert or not self.is_free_data(value):
            return None
        if (repeated := _elements_each(value, wanted)) < _FEWEST_ELEMENTS:
            return None
        ops = self.work_for(value)
        reads = [op.result for op in ops if op.name in _READS]
        own = self.preferred.get(max(reads, key=lambda read: read.element.bits, default=value))
        if own is None:
            return None
        once = _elements_each(value, own)
        saving = (repeated - once) * sum(map(self.cost, ops))
        return own if saving > _BARRIERS + once + repeated else None

    def work_for(self, value: Value) -> list[Op]:
        """The ops on floats that would run again for each of its elements. Index arithmetic mostly folds away."""
        found: dict[Op, None] = {}
        pending = [value]
        while pending:
            each = pending.pop()
            op = each.op
            if op is None or op in found or not self.is_free_data(each):
                continue
            if op.name in _READS or op.definition.elementwise:
                found[op] = None
                pending += [] if op.name in _READS else op.operands
        return list(found)

    def cost(self, op: Op) -> int:
        if op.name == "ttg.local_load":  # a conversion reads shared memory too
            return 0
        if op.name == "tt.load":
            return _SCATTERED_LOAD if op in self.scattered else 1
        is_special = op.name.startswith(_SPECIAL_FUNCTIONS) and op.name not in _PLAIN_MATH
        return _SPECIAL_FUNCTION if is_special else 1


def _elements_each(value: Value, layout: Encoding) -> int:
    return 1 << sum(map(bool, layout.register_layout(value.shape).register))
