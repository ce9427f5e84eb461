"""PTX's cvt."""

from __future__ import annotations

from collections.abc import Callable

import ml_dtypes
import numpy as np

from tilekit._numerics import convert_float, float_to_int, int_to_float, to_tf32, unsigned
from tilekit._simulator.nvidia.arithmetic import flush, saturate
from tilekit._simulator.nvidia.ptx import FLOATS, TYPES, Statement, Unknown, instruction
from tilekit._simulator.values import BITS, Value, pack, unpack

_ROUNDINGS = {"": "rtne", "rn": "rtne", "rz": "rtz", "rm": "down", "rp": "up"}
_TO_INTEGRAL = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_WITHOUT_NAN = ("e2m1", "e2m3", "e3m2")  # narrower than a byte. NaN becomes their largest number

Stage = Callable[[Value], Value]


def _to_scale(x: Value, upward: bool, saturates: bool) -> Value:
    """The biased exponent of a power of two next to |x|. Code 0 is 2**-127, and 255 is NaN."""
    magnitude = unsigned(x.astype(np.float32)) & 0x7FFFFFFF
    exponent, fraction = magnitude >> 23, magnitude & 0x7FFFFF
    is_above = np.where(exponent == 0, fraction > 0x400000, fraction > 0)
    code = np.minimum(exponent + (is_above & upward), 254 if saturates else 255)
    return np.where(np.isnan(x), 255, code).astype(np.uint8)


def _split_pair(pair: Value, type_: str) -> tuple[Value, ...]:
    dtype = TYPES[type_]
    if type_ not in _WITHOUT_NAN:
        return unpack(pair, dtype)
    codes = (pair, pair >> 4) if type_ == "e2m1" else unpack(pair, BITS[1])
    mask = (1 << ml_dtypes.finfo(dtype).bits) - 1
    return tuple((code & mask).view(dtype) for code in codes)


def _join_pair(parts: tuple[Value, ...], type_: str) -> Value:
    return unsigned(parts[0]) | unsigned(parts[1]) << 4 if type_ == "e2m1" else pack(parts)


def _from_float(statement: Statement, to: str) -> list[Stage]:
    dtype = TYPES[to]
    stages: list[Stage] = [flush] if statement.take("ftz") else []
    if integral := statement.take(*_TO_INTEGRAL):
        stages.append(_TO_INTEGRAL[integral])
    if to not in FLOATS:
        statement.take("sat")  # it always does
        return [*stages, lambda x: float_to_int(x, dtype, dtype.kind == "i")]
    if to == "tf32":
        statement.need("rna")
        return [to_tf32]
    if to == "ue8m0":
        upward, saturates = statement.need("rz", "rp") == "rp", bool(statement.take("satfinite"))
        return [lambda x: _to_scale(x, upward, saturates)]
    if to in _WITHOUT_NAN:
        stages.append(lambda x: np.where(np.isnan(x), x.dtype.type(np.inf), x))
    if statement.take("relu"):
        stages.append(lambda x: np.maximum(x, x.dtype.type(0)))
    if statement.take("satfinite"):
        largest = float(ml_dtypes.finfo(dtype).max)
        stages.append(lambda x: np.clip(x.astype(np.float32), -largest, largest))
    rounding = _ROUNDINGS[statement.take(*_ROUNDINGS)]
    return [*stages, lambda x: convert_float(x, dtype, rounding), *([saturate] if statement.take("sat") else [])]


def _from_integer(statement: Statement, to: str) -> list[Stage]:
    dtype = TYPES[to]
    if to in FLOATS:
        rounding = _ROUNDINGS[statement.take(*_ROUNDINGS)]
        return [lambda x: int_to_float(x, dtype, x.dtype.kind == "i", rounding)]
    if statement.take("sat"):
        limits = np.iinfo(dtype)
        return [lambda x: np.clip(x, max(limits.min, np.iinfo(x.dtype).min), min(limits.max, np.iinfo(x.dtype).max))]
    return [lambda x: x.astype(dtype)]


@instruction("cvt")
def _convert(statement: Statement) -> None:
    result, source = statement.need(*TYPES), statement.need(*TYPES)
    to, from_ = result.removesuffix("x2"), source.removesuffix("x2")
    stages = _from_float(statement, to) if from_ in FLOATS else _from_integer(statement, to)
    destination, *operands = statement.operands
    if len(operands) != 1 + (result != to and source == from_):
        raise Unknown
    if TYPES[result].kind == "i":  # it fills a wider register with its sign
        stages.append(lambda x: x.astype(np.int64))

    def convert(*values: Value) -> Value:
        # Of two operands, the first goes in the upper half.
        parts = _split_pair(values[0], from_) if source != from_ else values[::-1]
        for stage in stages:
            parts = tuple(map(stage, parts))
        return _join_pair(parts, to) if len(parts) > 1 else parts[0]

    statement.compute(convert, [statement.read(operand, TYPES[source]) for operand in operands], destination)
