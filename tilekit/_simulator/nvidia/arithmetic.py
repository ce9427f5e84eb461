"""Arithmetic in PTX. Approximate instructions are exact here, so a GPU's answers may differ by a few ulps."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

import numpy as np

from tilekit._numerics import ELEMENTWISE, LIBDEVICE, compare_floats, fma, signed, unsigned
from tilekit._simulator.nvidia.ptx import FLOATS, PRED, TYPES, U32, Statement, Unknown, instruction, items
from tilekit._simulator.scalars import select
from tilekit._simulator.values import BITS, DType, Value, pack, reinterpret, unpack

Function = Callable[..., Value]


def flush(x: Value) -> Value:
    """Subnormal numbers become zeros of their sign."""
    smallest = 2.0**-14 if x.dtype == np.float16 else 2.0**-126
    return np.where(np.abs(x) < smallest, x * x.dtype.type(0), x) if x.dtype.itemsize < 8 else x


def saturate(x: Value) -> Value:
    return np.where(x > 0, np.minimum(x, x.dtype.type(1)), x.dtype.type(0))


def _apply(statement: Statement, function: Function, *dtypes: DType) -> None:
    destination, *sources = statement.operands
    inputs = [statement.read(source, dtype) for source, dtype in zip(sources, dtypes, strict=True)]
    statement.compute(function, inputs, destination)


_FLOAT: dict[str, Function] = {
    **{name: ELEMENTWISE[f"arith.{name}f"] for name in ("add", "sub", "mul", "div", "neg")},
    **{name: ELEMENTWISE[f"math.{name}"] for name in ("sqrt", "rsqrt", "sin", "cos")},
    **dict.fromkeys(("fma", "mad"), fma),
    "abs": ELEMENTWISE["math.absf"],
    "min": ELEMENTWISE["arith.minnumf"],
    "max": ELEMENTWISE["arith.maxnumf"],
    "ex2": ELEMENTWISE["math.exp2"],
    "lg2": ELEMENTWISE["math.log2"],
    "tanh": LIBDEVICE["__nv_tanhf"],
    "rcp": np.reciprocal,
    "copysign": lambda sign, size: np.copysign(size, sign),
}
_DIRECTED = {"rz": "rz", "rm": "rd", "rp": "ru"}  # as libdevice names them


def _with_both_signs(extremum: Function, a: Value, b: Value) -> Value:
    """The least or greatest magnitude, with the sign that the product would have."""
    magnitude = extremum(np.abs(a), np.abs(b))
    return np.where((np.signbit(a) != np.signbit(b)) & ~np.isnan(magnitude), -magnitude, magnitude)


def _float_function(statement: Statement, type_: str) -> Function:
    name, dtype = statement.opcode, FLOATS[type_.removesuffix("x2")]
    function = _FLOAT[name]
    if (rounding := statement.take("rn", "rz", "rm", "rp", "approx", "full")) in _DIRECTED:
        stem = "fma" if name in ("fma", "mad") else f"f{name}"
        function = LIBDEVICE[f"__nv_{stem}_{_DIRECTED[rounding]}"]
    if statement.take("NaN"):
        function = ELEMENTWISE[f"arith.{name}imumf"]
    if statement.take("xorsign"):
        statement.need("abs")
        function = functools.partial(_with_both_signs, function)
    flushes, saturates = statement.take("ftz"), statement.take("sat")

    def single(*values: Value) -> Value:
        result = flush(function(*map(flush, values))) if flushes else function(*values)
        return saturate(result) if saturates else result

    def paired(*values: Value) -> Value:
        return pack([single(*halves) for halves in zip(*(unpack(value, dtype) for value in values))])

    return paired if type_.endswith("x2") else single


def _integer_multiply(statement: Statement, dtype: DType) -> tuple[Function, DType]:
    part = statement.need("lo", "hi", "wide")
    if part == "lo":
        return np.multiply, dtype
    if dtype.itemsize == 8 and part == "hi":
        return LIBDEVICE["__nv_mul64hi" if dtype.kind == "i" else "__nv_umul64hi"], dtype
    wide = TYPES[f"{'s' if dtype.kind == 'i' else 'u'}{16 * dtype.itemsize}"]
    if part == "wide":
        return lambda a, b: a.astype(wide) * b, wide
    return lambda a, b: (a.astype(wide) * b >> 8 * dtype.itemsize).astype(dtype), dtype


def _by_sign(stem: str) -> Function:
    return lambda a, b: ELEMENTWISE[f"arith.{stem}{'s' if a.dtype.kind == 'i' else 'u'}i"](a, b)


_INTEGER: dict[str, Function] = {
    **{name: _by_sign(name) for name in ("div", "rem", "min", "max")},
    **{name: getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
    **{name: LIBDEVICE[f"__nv_{name}"] for name in ("popc", "clz", "brev")},
    "add": np.add,
    "sub": np.subtract,
    "neg": np.negative,
    "abs": np.abs,
}
_BINARY = ("add", "sub", "mul", "div", "rem", "min", "max", "and", "or", "xor", "copysign")
_ARITY = {"fma": 3, "mad": 3} | dict.fromkeys(_BINARY, 2)


@instruction(*_FLOAT, *_INTEGER)
def _arithmetic(statement: Statement) -> None:
    type_ = statement.need(*TYPES)
    dtype, count = TYPES[type_], len(statement.operands) - 1
    if count != _ARITY.get(statement.opcode, 1):
        raise Unknown
    if type_.removesuffix("x2") in FLOATS:
        _apply(statement, _float_function(statement, type_), *[dtype] * count)
    elif statement.opcode in ("mul", "mad"):
        multiply, result_type = _integer_multiply(statement, dtype)
        _apply(statement, lambda a, b, c=0: multiply(a, b) + c, *[dtype, dtype, result_type][:count])
    else:
        _apply(statement, _INTEGER[statement.opcode], *[dtype] * count)


@instruction("shl", "shr")
def _shift(statement: Statement) -> None:
    dtype = TYPES[statement.need(*TYPES)]
    shift = ELEMENTWISE["arith.shli"] if statement.opcode == "shl" else _by_sign("shr")
    _apply(statement, lambda a, by: shift(a, np.minimum(by, 64).astype(dtype)), dtype, U32)


@instruction("shf")
def _funnel_shift(statement: Statement) -> None:
    left, wraps = statement.need("l", "r") == "l", statement.need("wrap", "clamp") == "wrap"
    statement.need("b32")

    def shift(low: Value, high: Value, by: Value) -> Value:
        by = by & 31 if wraps else np.minimum(by, 32)
        return pack([low, high]) >> (32 - by if left else by)

    _apply(statement, shift, U32, U32, U32)


@instruction("prmt")
def _permute(statement: Statement) -> None:
    def permute(low: Value, high: Value, selector: Value) -> Value:
        pool, picked = pack([low, high]), []
        for position in range(4):
            byte = (pool >> 8 * (selector >> 4 * position & 7)).astype(np.int8)
            picked.append(select(selector >> 4 * position & 8 != 0, byte >> 7, byte))
        return pack(picked)

    statement.need("b32")
    _apply(statement, permute, U32, U32, U32)


@instruction("lop3")
def _three_way_logic(statement: Statement) -> None:
    def combine(a: Value, b: Value, c: Value, table: Value) -> Value:
        # Bit `row` of the table is the result when the bits of a, b and c spell `row` in binary.
        rows = itertools.product((~a, a), (~b, b), (~c, c))
        terms = [x & y & z for x, y, z in rows]
        return functools.reduce(np.bitwise_or, [term * (table >> row & 1) for row, term in enumerate(terms)])

    statement.need("b32")
    _apply(statement, combine, U32, U32, U32, U32)


@instruction("bfe")
def _extract_bits(statement: Statement) -> None:
    dtype = TYPES[statement.need("u32", "s32")]

    def extract(value: Value, start: Value, length: Value) -> Value:
        # Move the field to the top of 64 bits and back, which extends it with its sign or with zeros.
        spare = 64 - np.minimum(length & 255, 32).astype(np.int64)
        at_bottom = value.astype(np.int64) >> np.minimum(start & 255, 32)
        at_top = at_bottom << spare
        field = at_top >> spare if dtype.kind == "i" else signed(unsigned(at_top) >> unsigned(spare))
        return np.where(spare < 64, field, 0)

    _apply(statement, extract, dtype, U32, U32)


@instruction("selp")
def _select(statement: Statement) -> None:
    dtype = TYPES[statement.need(*TYPES)]
    _apply(statement, lambda a, b, condition: select(condition, a, b), dtype, dtype, PRED)


_RELATIONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_FLOAT_RELATIONS = {
    **{name: f"o{name}" for name in _RELATIONS},
    **{f"{name}u": f"u{name}" for name in _RELATIONS},
    "num": "ord",
    "nan": "uno",
}


@instruction("setp")
def _compare(statement: Statement) -> None:
    relation, type_ = statement.need(*_FLOAT_RELATIONS), statement.need(*TYPES)
    compare = functools.partial(compare_floats, _FLOAT_RELATIONS[relation]) if type_ in FLOATS else _RELATIONS[relation]
    _apply(statement, compare, TYPES[type_], TYPES[type_])


def _is_subnormal(x: Value) -> Value:
    return (x != 0) & (np.abs(x) < np.finfo(x.dtype).smallest_normal)


_PROPERTIES: dict[str, Function] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda x: ~np.isnan(x),
    "notanumber": np.isnan,
    "normal": lambda x: np.isfinite(x) & ~_is_subnormal(x),  # PTX counts zero as normal
    "subnormal": _is_subnormal,
}


@instruction("testp")
def _test_property(statement: Statement) -> None:
    _apply(statement, _PROPERTIES[statement.need(*_PROPERTIES)], TYPES[statement.need("f32", "f64")])


@instruction("mov")
def _move(statement: Statement) -> None:
    dtype = TYPES[statement.need(*TYPES)]
    destinations, sources = map(items, statement.operands)
    if len(sources) > 1:
        inputs = [statement.read(source, BITS[dtype.itemsize // len(sources)]) for source in sources]
        statement.compute(lambda *parts: pack(parts), inputs, *destinations)
        return
    whole, width = statement.read(sources[0], dtype), 8 * dtype.itemsize // len(destinations)
    for position, destination in enumerate(destinations):
        if destination != "_":
            part = functools.partial(_bits_from, position * width)
            statement.compute(part, [whole], destination)


def _bits_from(start: int, whole: Value) -> Value:
    return reinterpret(whole, BITS[whole.itemsize]) >> start if start else whole
