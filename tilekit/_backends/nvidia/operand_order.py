"""Reorders K, so that one wgmma's result is already in the lanes where the next wants its first operand.

Four lanes share each row. Of a result they hold two columns each, in turn, and of an operand one word each. That is the
same for 16 bits, but not for 8 or 32. The order of a sum's terms is free, though, if both operands change alike.
"""

from __future__ import annotations

import math

from tilekit._ir import Builder, Value
from tilekit._ir.tile_ops import TF32_BITS
from tilekit._ir.types import F32, I32, TensorType, with_element

_LANES = 4


def in_order_of_result(builder: Builder, operand: Value, k_axis: int) -> Value:
    """Swaps two digits of the index along K, `high` and `low`. Only `columns` neighbours stay together."""
    # For float32, (lane, column) becomes (column, lane). For 8 bits, (turn, lane, column) becomes (lane, turn, column).
    high, low, columns = (_LANES, 2, 1) if operand.element is F32 else (2, _LANES, 2)
    inner = columns * math.prod(operand.shape[k_axis + 1 :])
    outer = math.prod(operand.shape) // (high * low * inner)
    tile = builder.value("tt.reshape", [operand], TensorType((outer, high, low, inner), operand.element))
    tile = builder.value("tt.trans", [tile], TensorType((outer, low, high, inner), operand.element), order=(0, 2, 1, 3))
    reordered = builder.value("tt.reshape", [tile], operand.type)
    reordered.name = operand.name
    return reordered


def in_own_registers(builder: Builder, operand: Value) -> Value:
    """A dot in flight reads its operand's registers, while threads already compute the next one.

    A narrower type is rounded into other registers anyway. For float32, clearing the bits that tf32 ignores does that.
    """
    if operand.element is not F32:
        return operand
    bits = builder.value("tt.bitcast", [operand], with_element(operand.type, I32))
    return builder.value("tt.bitcast", [builder.arith("andi", bits, TF32_BITS)], operand.type)
