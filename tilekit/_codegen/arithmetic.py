"""Elementwise ops, one register at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

from tilekit._analysis.resources import axis_bits
from tilekit._codegen.emitter import Emitter, Reg
from tilekit._codegen.state import Lowering, Tile, register_type, rule
from tilekit._ir import Op, Value
from tilekit._ir.types import F8E5M2, SCALAR_TYPES, PointerType, ScalarType
from tilekit._layouts import log2


def repeating_bits(state: Lowering, value: Value) -> int:
    """The bits of a register's number that are known to make no difference to what it holds."""
    layout = state.register_layout(value)
    if not layout.register:
        return 0
    runs = enumerate(state.info[value].constancy)
    within = sum(bit for axis, run in runs for bit in axis_bits(layout.shape, axis)[: log2(run)])
    return sum(1 << position for position, basis in enumerate(layout.register) if not basis & ~within)


def each_register(state: Lowering, op: Op, compute: Callable[..., Reg], operands: Sequence[Value] = ()) -> list[Tile]:
    """Computes each register of the op's result from those of `operands`, which by default are the op's own."""
    count = 1 << len(state.register_layout(op.result).register)
    columns = [tile * (count // len(tile)) for tile in (state[value] for value in operands or op.operands)]
    rows = list(zip(*columns)) if columns else [()] * count
    if repeating := repeating_bits(state, op.result):
        rows = [rows[number & ~repeating] for number in range(count)]
    results = {row: compute(*row) for row in dict.fromkeys(rows)}
    return [[results[row] for row in rows]]


@rule("arith.constant")
def _constant(state: Lowering, op: Op) -> list[Tile]:
    element, number = op.result.element, op.attrs["value"]
    if isinstance(element, ScalarType) and element.is_float and element.bits == 8:
        number = int(np.array(number, element.numpy).view(np.uint8))
    return each_register(state, op, lambda: state.emit.constant(number, register_type(element)))


@rule("tk.undefined")
def _undefined(state: Lowering, op: Op) -> list[Tile]:
    return each_register(state, op, lambda: state.emit.poison(register_type(op.result.element)))


_INSTRUCTIONS = {
    **{f"arith.{name}i": name for name in ("sub", "mul", "and", "or", "xor")},
    **{f"arith.{name}f": f"f{name}" for name in ("add", "sub", "mul")},
    **{f"arith.{name}{sign}i": f"{sign}{name}" for name in ("div", "rem") for sign in "su"},
}
_INTRINSICS = {
    **{f"arith.{name}{sign}i": f"{sign}{name}" for name in ("min", "max") for sign in "su"},
    **{f"arith.{name}f": name for name in ("minnum", "maxnum", "minimum", "maximum")},
    **{f"math.{name}": name for name in ("fma", "floor", "ceil")},
    "math.absf": "fabs",
}
_SHIFTS = {"arith.shli": "shl", "arith.shrui": "lshr", "arith.shrsi": "ashr"}
_CASTS = {
    "arith.extsi": "sext",
    "arith.extui": "zext",
    "arith.trunci": "trunc",
    **dict.fromkeys(("tt.bitcast", "tt.int_to_ptr", "tt.ptr_to_int", "tk.hint"), "bitcast"),
}


@rule(" ".join(_INSTRUCTIONS))
def _instruction(state: Lowering, op: Op) -> list[Tile]:
    return each_register(state, op, lambda a, b: state.emit.binary(_INSTRUCTIONS[op.name], a, b))


@rule(" ".join(_INTRINSICS))
def _intrinsic(state: Lowering, op: Op) -> list[Tile]:
    return each_register(state, op, lambda *regs: state.emit.intrinsic(_INTRINSICS[op.name], regs, regs[0].type))


@rule(" ".join(_SHIFTS))
def _shift(state: Lowering, op: Op) -> list[Tile]:
    emit, name = state.emit, _SHIFTS[op.name]

    def shift(value: Reg, amount: Reg) -> Reg:
        if amount.constant is not None and 0 <= amount.constant < value.bits:
            return emit.binary(name, value, amount)
        # LLVM leaves a shift past the width undefined; the language shifts everything out.
        emptied = emit.binary(name, value, value.bits - 1) if name == "ashr" else 0
        return emit.select(emit.compare("ult", amount, value.bits), emit.binary(name, value, amount), emptied)

    return each_register(state, op, shift)


@rule("arith.addi")
def _add(state: Lowering, op: Op) -> list[Tile]:
    return each_register(state, op, state.emit.add)


@rule("tt.addptr")
def _addptr(state: Lowering, op: Op) -> list[Tile]:
    emit, pointer = state.emit, op.result.element
    assert isinstance(pointer, PointerType)

    def advance(address: Reg, offset: Reg) -> Reg:
        wide = emit.resize(offset, "i64", signed=offset.type != "i1")
        return emit.add(address, emit.scale(wide, pointer.pointee.bytes))

    (tile,) = each_register(state, op, advance)
    # LLVM would take these sums apart again, and add each of their terms to every element.
    return [list(map(state.primitives.opaque, tile)) if op.attrs.get("tk.grouped") else tile]


@rule("math.absi")
def _abs(state: Lowering, op: Op) -> list[Tile]:
    emit = state.emit
    return each_register(
        state, op, lambda a: emit.intrinsic("smax", [a, emit.binary("sub", emit.constant(0, a.type), a)], a.type)
    )


@rule("arith.negf")
def _negate(state: Lowering, op: Op) -> list[Tile]:
    return each_register(state, op, lambda a: state.emit.pure(f"llvm.fneg {a} : {a.type}", [a], a.type))


@rule("arith.cmpi arith.cmpf")
def _compare(state: Lowering, op: Op) -> list[Tile]:
    return each_register(state, op, lambda a, b: state.emit.compare(op.attrs["predicate"], a, b))


@rule("arith.select")
def _select(state: Lowering, op: Op) -> list[Tile]:
    return each_register(state, op, state.emit.select)


@rule("arith.divf arith.remf tt.precise_divf tt.precise_sqrt tt.mulhiui")
@rule("math.exp math.exp2 math.log math.log2 math.sin math.cos math.sqrt math.rsqrt math.erf")
def _math(state: Lowering, op: Op) -> list[Tile]:
    def compute(*regs: Reg) -> Reg:
        if regs[0].type not in ("f16", "bf16"):
            return state.primitives.math(op.name, regs)
        wide = state.primitives.math(op.name, [state.emit.cast("fpext", reg, "f32") for reg in regs])
        return state.emit.cast("fptrunc", wide, regs[0].type)

    return each_register(state, op, compute)


@rule("tt.extern_elementwise")
def _extern(state: Lowering, op: Op) -> list[Tile]:
    type_ = register_type(op.result.element)
    return each_register(state, op, lambda *regs: state.primitives.library_call(op.attrs["symbol"], regs, type_))


@rule("tt.elementwise_inline_asm", "nvidia")
def _inline_asm(state: Lowering, op: Op) -> list[Tile]:
    group, count = op.attrs["packed_element"], 1 << len(state.register_layout(op.results[0]).register)
    types = [register_type(result.element) for result in op.results]
    results: list[Tile] = [[] for _ in types]

    def words(regs: Sequence[Reg]) -> list[Reg]:
        return state.to_words(regs) if regs[0].bits < 32 and len(regs) > 1 else list(regs)

    for start in range(0, count, group):
        operands = [words((state[value][start : start + group] * group)[:group]) for value in op.operands]
        shapes = [[word.type for word in words([state.emit.poison(type_)] * group)] for type_ in types]
        outputs = iter(
            state.emit.assembly(
                op.attrs["asm_string"], op.attrs["constraints"], sum(operands, []), sum(shapes, []), op.attrs["pure"]
            )
        )
        for tile, type_, shape in zip(results, types, shapes):
            regs = [next(outputs) for _ in shape]
            tile += regs if shape[0] == type_ else state.from_words(regs, type_)
    return [tile[:count] for tile in results]


# Casts


@rule(" ".join(_CASTS))
def _cast(state: Lowering, op: Op) -> list[Tile]:
    return each_register(state, op, lambda a: state.emit.cast(_CASTS[op.name], a, register_type(op.result.element)))


@rule("arith.sitofp arith.uitofp")
def _to_float(state: Lowering, op: Op) -> list[Tile]:
    return each_register(state, op, lambda a: state.emit.cast(op.name[6:], a, register_type(op.result.element)))


@rule("arith.fptosi arith.fptoui")
def _to_integer(state: Lowering, op: Op) -> list[Tile]:
    emit, type_ = state.emit, register_type(op.result.element)

    def convert(value: Reg) -> Reg:
        wide = value if value.bits > 16 else emit.cast("fpext", value, "f32")
        return state.primitives.to_integer(wide, type_, signed=op.name == "arith.fptosi")

    return each_register(state, op, convert)


@rule("arith.extf arith.truncf tt.fp_to_fp")
def _between_floats(state: Lowering, op: Op) -> list[Tile]:
    emit, source, result = state.emit, op["src"].element, op.result.element
    assert isinstance(source, ScalarType) and isinstance(result, ScalarType)
    toward_zero = op.attrs.get("rounding") == "rtz"

    def resize(value: Reg, type_: str) -> Reg:
        if value.type == type_ or value.bits < SCALAR_TYPES[type_].bits:
            return state.primitives.widen(value, type_)
        wide = emit.cast("fpext", value, "f32") if value.bits == 16 else value
        return state.primitives.narrow_toward_zero(wide, type_) if toward_zero else emit.cast("fptrunc", wide, type_)

    tile = state[op["src"]]
    if source.bits == 8:
        tile = state.primitives.convert_fp8(tile, source) or [_widen_fp8(emit, code, source) for code in tile]
    tile = [resize(value, "f32" if result.bits == 8 else result.name) for value in tile]
    if result.bits == 8:
        native = None if toward_zero else state.primitives.convert_fp8(tile, result)
        tile = native or [_narrow_to_fp8(emit, value, result, toward_zero) for value in tile]
    return [tile]


def _widen_fp8(emit: Emitter, code: Reg, fp8: ScalarType) -> Reg:
    high = emit.binary("shl", emit.resize(code, "i16"), 8)
    if fp8 is F8E5M2:
        return emit.cast("bitcast", high, "f16")
    magnitude = emit.binary("and", high, 0x7F00)
    bits = emit.binary("or", emit.binary("and", high, 0x8000), emit.binary("lshr", magnitude, 1))
    value = emit.binary("fmul", emit.cast("bitcast", bits, "f16"), 256.0)  # the exponent biases differ by 8
    return emit.select(emit.compare("eq", magnitude, 0x7F00), emit.constant(float("nan"), "f16"), value)


def _narrow_to_fp8(emit: Emitter, value: Reg, fp8: ScalarType, toward_zero: bool) -> Reg:
    limits = ml_dtypes.finfo(fp8.numpy)
    dropped, bias = 23 - limits.nmant, 1 - limits.minexp
    size = emit.intrinsic("fabs", [value], "f32")
    size = emit.intrinsic("minnum", [size, emit.constant(float(limits.max), "f32")], "f32")
    bits = emit.cast("bitcast", size, "i32")
    if toward_zero:
        small = emit.intrinsic("fptoui.sat", [emit.binary("fmul", size, 1 / float(limits.smallest_subnormal))], "i32")
    else:
        odd = emit.binary("and", emit.binary("lshr", bits, dropped), 1)
        bits = emit.add(emit.add(bits, odd), (1 << dropped - 1) - 1)
        # Adding 2^23 steps rounds to a whole number of steps, which the low bits then hold.
        shifted = emit.binary("fadd", size, float(limits.smallest_subnormal) * (1 << 23))
        small = emit.cast("bitcast", shifted, "i32")
    normal = emit.add(emit.binary("lshr", bits, dropped), (bias - 127) << limits.nmant)
    code = emit.select(emit.compare("olt", size, float(limits.smallest_normal)), small, normal)
    sign = emit.binary("and", emit.binary("lshr", emit.cast("bitcast", value, "i32"), 24), 0x80)
    code = emit.select(emit.compare("ord", value, value), emit.binary("or", code, sign), 0x7F)
    return emit.resize(code, "i8")
