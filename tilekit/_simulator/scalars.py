"""The ops of the llvm dialect that only compute a value."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from tilekit._ir.types import SCALAR_TYPES, wrap
from tilekit._numerics import CASTS, ELEMENTWISE, LIBDEVICE, compare_floats, compare_integers, float_to_int, unsigned
from tilekit._simulator.parser import Op
from tilekit._simulator.values import BITS, DType, Value, reinterpret, unpack

Function = Callable[..., Value]

POISON = 0xDEADBEEFDEADBEEF  # what an undefined value holds, so that a use of one shows


def dtype_of(type_: str) -> DType:
    """Of a scalar, a pointer, or the elements of a vector."""
    if type_.startswith("vector<"):
        type_ = type_[type_.index("x") + 1 : -1]
    return np.dtype(np.int64) if type_.startswith("!llvm.ptr") else SCALAR_TYPES[type_].numpy


def poison(dtype: DType) -> Value:
    return np.False_ if dtype.kind == "b" else reinterpret(np.uint64(POISON), dtype)


def constant(op: Op) -> Value:
    type_ = op.last_type
    dtype = dtype_of(type_)
    if op.name != "llvm.mlir.constant":
        value = dtype.type(0) if op.name == "llvm.mlir.zero" else poison(dtype)
        return (value,) * int(type_[len("vector<") : type_.index("x")]) if type_.startswith("vector<") else value
    text = op.text[1:].split()[0]
    if text.startswith("0x"):
        return BITS[dtype.itemsize].type(int(text, 16)).view(dtype)
    return dtype.type(wrap(int(text), SCALAR_TYPES[type_].bits) if type_[0] == "i" else float(text))


def _shift(name: str) -> Function:
    """LLVM leaves a shift by the width or more undefined."""
    shift = ELEMENTWISE[name]

    def apply(value: Value, amount: Value) -> Value:
        result, too_far = shift(value, amount), unsigned(amount) >= 8 * amount.dtype.itemsize
        return np.where(too_far, poison(value.dtype), result) if too_far.ndim or too_far else result

    return apply


def select(condition: Value, a: Value, b: Value) -> Value:
    if not condition.ndim:
        return a if condition else b
    if type(a) is tuple:
        return tuple(np.where(condition, x, y) for x, y in zip(a, b))
    return np.where(condition, a, b)


_OPERATIONS: dict[str, Function] = {
    **{name: ELEMENTWISE[f"arith.{name}i"] for name in ("add", "sub", "mul", "and", "or", "xor")},
    **{f"f{name}": ELEMENTWISE[f"arith.{name}f"] for name in ("add", "sub", "mul", "div", "rem", "neg")},
    **{sign + name: ELEMENTWISE[f"arith.{name}{sign}i"] for name in ("div", "rem") for sign in "su"},
    "shl": _shift("arith.shli"),
    "lshr": _shift("arith.shrui"),
    "ashr": _shift("arith.shrsi"),
    "select": select,
    "freeze": lambda value: value,
    "insertelement": lambda part, vector, at: (*vector[:at], part, *vector[at + 1 :]),
    "extractelement": lambda vector, at: vector[at],
}
_CASTS: dict[str, Function] = {
    **{name: CASTS[f"arith.{name}"] for name in ("sitofp", "uitofp", "fptosi", "fptoui")},
    **dict.fromkeys(("bitcast", "ptrtoint", "inttoptr", "addrspacecast"), reinterpret),
    "sext": CASTS["arith.extsi"],
    "zext": CASTS["arith.extui"],
    "trunc": CASTS["arith.trunci"],
    "fpext": CASTS["arith.extf"],
    "fptrunc": CASTS["arith.truncf"],
}
_INTRINSICS: dict[str, Function] = {
    **{sign + name: ELEMENTWISE[f"arith.{name}{sign}i"] for name in ("min", "max") for sign in "su"},
    **{name: ELEMENTWISE[f"arith.{name}f"] for name in ("minnum", "maxnum", "minimum", "maximum")},
    **{name: ELEMENTWISE[f"math.{name}"] for name in ("fma", "floor", "ceil", "sqrt")},
    "fabs": ELEMENTWISE["math.absf"],
}


def _cast(op: Op) -> Function:
    dtype = dtype_of(op.last_type)
    cast = _CASTS[op.name.removeprefix("llvm.")]
    if not op.last_type.startswith("vector<"):
        return lambda value: cast(value, dtype)
    if op.name == "llvm.bitcast":
        return lambda value: unpack(value, dtype)
    return lambda vector: tuple(cast(part, dtype) for part in vector)


def _operation(op: Op) -> Function:
    name = op.name.removeprefix("llvm.")
    function = _OPERATIONS[name]
    if name in ("fadd", "fsub", "fmul", "ashr") and op.last_type.startswith("vector<"):
        return lambda *vectors: tuple(map(function, *vectors))
    return function


def _intrinsic(op: Op) -> Function | None:
    name = op.strings[0].removeprefix("llvm.")
    if name in ("fptosi.sat", "fptoui.sat"):
        return functools.partial(float_to_int, dtype=dtype_of(op.last_type), is_signed=name == "fptosi.sat")
    return _INTRINSICS.get(name)


def _library_call(op: Op) -> Function | None:
    function = LIBDEVICE.get(op.symbol)
    return function and (lambda *operands: reinterpret(function(*operands), dtype_of(op.last_type)))


RULES: dict[str, Callable[[Op], Function | None]] = {
    **{f"llvm.{name}": _operation for name in _OPERATIONS},
    **{f"llvm.{name}": _cast for name in _CASTS},
    "llvm.icmp": lambda op: functools.partial(compare_integers, op.strings[0]),
    "llvm.fcmp": lambda op: functools.partial(compare_floats, op.strings[0]),
    "llvm.call_intrinsic": _intrinsic,
    "llvm.call": _library_call,
}
