"""The basic instructions of NVIDIA's GPUs, as inline PTX."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tilekit._codegen.emitter import Emitter, Reg, split_constant
from tilekit._codegen.target_lowering import TargetLowering
from tilekit._errors import Location
from tilekit._ir.types import F8E5M2, ScalarType
from tilekit._targets import Options

_CONSTRAINTS = {"i1": "b", "i16": "h", "f16": "h", "bf16": "h", "i32": "r", "i64": "l", "f32": "f", "f64": "d"}
_APPROXIMATIONS = {
    "arith.divf": "div.full.f32",
    "tt.precise_divf": "div.rn.f32",
    "tt.precise_sqrt": "sqrt.rn.f32",
    "math.exp2": "ex2.approx.ftz.f32",
    "math.sqrt": "sqrt.approx.f32",
    "math.rsqrt": "rsqrt.approx.f32",
}
_DOUBLES = {"arith.divf": "div", "tt.precise_divf": "div", "tt.precise_sqrt": "sqrt", "math.sqrt": "sqrt"}
_KEEPS_THE_OLD = {"max": "sgt", "min": "slt", "umax": "ugt", "umin": "ult"}
_LANE_REDUCTIONS = {
    "arith.addi": "add.s32",
    **{f"arith.{name}i": f"{name}.b32" for name in ("and", "or", "xor")},
    **{f"arith.{name}{sign}i": f"{name}.{sign}32" for name in ("min", "max") for sign in "su"},
}
_LARGEST = (1 << 31) - 1
_AS_INTEGERS = {"arith.maxnumf": ("arith.maxsi", -_LARGEST - 1), "arith.minnumf": ("arith.minsi", _LARGEST)}


class At(NamedTuple):
    """An address operand."""

    address: Reg


Operand = Reg | At | int | str | Sequence[Reg]


def ptx(
    emit: Emitter,
    template: str,
    *operands: Operand,
    results: Sequence[str] = (),
    tied: Sequence[Reg] = (),
    guard: Reg | None = None,
    pure: bool = False,
) -> list[Reg]:
    """One instruction. Each % of `template` takes an operand, and # the results, which `tied` registers start as."""
    types = [reg.type for reg in tied] or list(results)
    inputs: list[Reg] = []

    def spell(operand: Operand) -> str:
        if isinstance(operand, int | str):
            return str(operand)
        if isinstance(operand, At):
            base, offset = split_constant(operand.address)
            if base is None or not offset or abs(offset) >= 1 << 31:
                return f"[{spell(operand.address)}]"
            return f"[{spell(base)}+{offset}]"
        if isinstance(operand, Reg):
            inputs.append(operand)
            return f"${len(types) + len(inputs) - 1}"
        return ", ".join(map(spell, operand))

    remaining, outputs = iter(operands), ", ".join(f"${position}" for position in range(len(types)))
    code = re.sub("[%#]", lambda mark: outputs if mark[0] == "#" else spell(next(remaining)), template)
    if guard is not None and guard.constant != 1:
        code = f"@{spell(guard)} {code}"
    constraints = [f"={_CONSTRAINTS[type_]}" for type_ in types] + [_CONSTRAINTS[reg.type] for reg in inputs]
    constraints += map(str, range(len(tied)))
    return emit.assembly(code, ",".join(constraints), [*inputs, *tied], types, pure)


def special_register(emit: Emitter, name: str) -> Reg:
    return emit.at_entry(f'llvm.call_intrinsic "llvm.nvvm.read.ptx.sreg.{name}"() : () -> i32', "i32")


def _vector(count: int, bits: int) -> str:
    return f".v{count}.b{bits}" if count > 1 else f".b{bits}"


def _braced(mark: str, count: int) -> str:
    return f"{{{mark}}}" if count > 1 else mark


def _instruction(opcode: str, *operands: str) -> str:
    return f"{opcode} {', '.join(operands)};"


def _matrices(count: int, transposed: bool) -> str:
    """The qualifiers of ldmatrix and stmatrix."""
    transposition = ".trans" if transposed else ""
    return f"sync.aligned.m8n8.x{count}{transposition}.shared.b16"


class NvidiaLowering(TargetLowering):
    has_slow_shuffles = True

    def kernel_attributes(self, threads: int, registers: int | None, options: Options) -> str:
        limit = f", nvvm.maxnreg = {registers} : i32" if registers else ""
        return f"nvvm.kernel, nvvm.reqntid = array<i32: {threads}>{limit}"

    def thread_index(self) -> Reg:
        return special_register(self.emit, "tid.x")

    def block_index(self, axis: int) -> Reg:
        return special_register(self.emit, f"ctaid.{'xyz'[axis]}")

    def block_count(self, axis: int) -> Reg:
        return special_register(self.emit, f"nctaid.{'xyz'[axis]}")

    # Memory. PTX has no 8-bit registers, so single bytes travel in 16.

    def _widened(self, words: Sequence[Reg]) -> list[Reg]:
        return [self.emit.resize(word, "i16") if word.bits == 8 else word for word in words]

    def _load(
        self, opcode: str, address: Reg, type_: str, count: int, policy: Sequence[Reg] = (), **options: Any
    ) -> list[Reg]:
        template = _instruction(
            opcode + _vector(count, int(type_[1:])), _braced("#", count), "%", *("%" for _ in policy)
        )
        results = ["i16" if type_ == "i8" else type_] * count
        words = ptx(self.emit, template, At(address), *policy, results=results, **options)
        return [self.emit.resize(word, type_) for word in words]

    def _store(
        self, opcode: str, address: Reg, words: Sequence[Reg], guard: Reg | None, policy: Sequence[Reg] = ()
    ) -> None:
        opcode += _vector(len(words), words[0].bits)
        template = _instruction(opcode, "%", _braced("%", len(words)), *("%" for _ in policy))
        ptx(self.emit, template, At(address), self._widened(words), *policy, guard=guard)

    def _caching(self, hints: Mapping[str, Any]) -> tuple[str, list[Reg]]:
        """An access's qualifiers, and its L2 policy if it has one. PTX takes a modifier or a priority, not both."""
        modifier, priority = hints["cache"], hints["evict"]
        if modifier or not priority:
            return f".{modifier}" if modifier else "", []
        if self.target.capability < 80:
            return f".L1::{priority}", []
        policy = ptx(self.emit, f"createpolicy.fractional.L2::{priority}.b64 #, 1.0;", results=["i64"], pure=True)
        return f".L1::{priority}.L2::cache_hint", policy

    def load_global(self, address: Reg, fill: Sequence[Reg], guard: Reg | None, hints: Mapping[str, Any]) -> list[Reg]:
        tied = self._widened(fill if guard else ())
        if hints["isVolatile"]:
            return self._load("ld.volatile.global", address, fill[0].type, len(fill), guard=guard, tied=tied)
        qualifiers, policy = self._caching(hints)
        return self._load(f"ld.global{qualifiers}", address, fill[0].type, len(fill), policy, guard=guard, tied=tied)

    def store_global(self, address: Reg, words: Sequence[Reg], guard: Reg | None, hints: Mapping[str, Any]) -> None:
        qualifiers, policy = self._caching(hints)
        self._store(f"st.global{qualifiers}", address, words, guard, policy)

    def fence(self, sem: str, scope: str) -> None:
        ptx(self.emit, f"fence.acq_rel.{scope};")  # before sm_90 there is no fence of one direction

    def order_uncached_access(self) -> None:
        self.fence("acq_rel", "gpu")

    def atomic_width(self, operation: str, type_: str) -> int:
        widths = {"f16": 8, "bf16": 8, "f32": 4} if self.target.capability >= 90 else {"f16": 2}
        return widths.get(type_, 1) if operation == "fadd" else 1

    def _updated(self, operation: str, old: Reg, value: Reg) -> Reg:
        emit = self.emit
        if operation == "fadd":
            total = emit.binary("fadd", *(emit.cast("fpext", reg, "f32") for reg in (old, value)))
            return emit.cast("fptrunc", total, value.type)
        return emit.select(emit.compare(_KEEPS_THE_OLD[operation], old, value), old, value)

    def _update_by_swapping(
        self, operation: str, address: Reg, value: Reg, guard: Reg | None, order: Mapping[str, Any]
    ) -> Reg:
        """For the 16-bit atomics that the chip lacks. The first guess of the old value is zero."""
        emit = self.emit

        def attempt(carried: list[Reg]) -> tuple[Reg, list[Reg]]:
            (guess,) = carried
            (old,) = self.atomic("cas", address, [guess, self._updated(operation, guess, value)], guard, order)
            return emit.compare("ne", emit.pack([old]), emit.pack([guess])), [old]

        return emit.repeat([emit.constant(0, value.type)], attempt, lambda carried: carried)[0]

    def atomic(
        self, operation: str, address: Reg, values: Sequence[Reg], guard: Reg | None, order: Mapping[str, Any]
    ) -> list[Reg]:
        emit, type_, bits = self.emit, values[0].type, values[0].bits
        lacks_add = (operation, type_) == ("fadd", "bf16") and self.target.capability < 90
        if lacks_add or (operation in _KEEPS_THE_OLD and bits == 16):
            return [self._update_by_swapping(operation, address, values[0], guard, order)]
        if operation == "fadd":
            each = 2 if bits == 16 and len(values) > 1 else 1  # 16-bit floats travel in pairs
            words = [emit.pack(values[at : at + each]) for at in range(0, len(values), each)]
            subnormals = ".noftz" if bits == 16 else ""
            vector = f".v{len(words)}" if len(words) > 1 else ""
            word_type = f"{type_}x2" if each == 2 else type_
            form = f"add{subnormals}{vector}.{word_type}"
        else:
            words = [emit.pack([value]) for value in values]
            kind = {"add": "u", "umax": "u", "umin": "u", "max": "s", "min": "s"}.get(operation, "b")
            form = f"{operation.removeprefix('u')}.{kind}{bits}"
        count = 1 if operation == "cas" else len(words)
        template = (
            f"atom.{order['sem']}.{order['scope']}.global.{form} {_braced('#', count)}, %, {_braced('%', count)};"
        )
        zeros = [emit.constant(0, words[0].type)] * count
        old = ptx(emit, template, At(address), words, tied=zeros, guard=guard)
        return [reg for word in old for reg in emit.unpack(word, type_)]

    def load_shared(self, address: Reg, type_: str, count: int) -> list[Reg]:
        return self._load("ld.shared", address, type_, count)

    def store_shared(self, address: Reg, words: Sequence[Reg], guard: Reg | None) -> None:
        self._store("st.shared", address, words, guard)

    def increment_shared(self, address: Reg, guard: Reg | None) -> None:
        ptx(self.emit, "red.shared.add.u32 %, 1;", At(address), guard=guard)

    def load_matrices(self, address: Reg, count: int, transposed: bool) -> list[Reg]:
        template = f"ldmatrix.{_matrices(count, transposed)} {{#}}, %;"
        return ptx(self.emit, template, At(address), results=["i32"] * count)

    def store_matrices(self, address: Reg, words: Sequence[Reg], transposed: bool) -> None:
        template = f"stmatrix.{_matrices(len(words), transposed)} %, {{%}};"
        ptx(self.emit, template, At(address), words)

    # Threads

    def shuffle(self, word: Reg, lane: Reg | int) -> Reg:
        mode = "idx" if isinstance(lane, Reg) else "bfly"
        return ptx(self.emit, f"shfl.sync.{mode}.b32 #, %, %, 31, 0xffffffff;", word, lane, results=["i32"])[0]

    def reduce_lanes(self, name: str, value: Reg) -> Reg | None:
        if self.target.capability >= 80 and value.type == "f32" and name in _AS_INTEGERS:
            return self._reduce_as_integers(value, *_AS_INTEGERS[name])
        if self.target.capability < 80 or value.type != "i32" or name not in _LANE_REDUCTIONS:
            return None
        return ptx(self.emit, f"redux.sync.{_LANE_REDUCTIONS[name]} #, %, 0xffffffff;", value, results=["i32"])[0]

    def _reduce_as_integers(self, value: Reg, name: str, worst: int) -> Reg | None:
        """Floats are ordered as integers are, once the negative ones are reversed. `worst` stands for NaN, and back."""
        emit = self.emit

        def negatives_reversed(bits: Reg) -> Reg:
            return emit.binary("xor", bits, emit.binary("and", emit.binary("ashr", bits, 31), _LARGEST))

        key = emit.select(emit.compare("ord", value, value), negatives_reversed(emit.pack([value])), worst)
        best = self.reduce_lanes(name, key)
        return best and emit.cast("bitcast", negatives_reversed(best), "f32")

    def barrier(self, number: int, threads: int) -> None:
        if threads == 32:
            self.warp_barrier()
        else:
            ptx(self.emit, "bar.sync %, %;", number, threads)

    def opaque(self, reg: Reg) -> Reg:
        return self._compute(f"mov.b{reg.bits}", [reg], reg.type) if reg.type in ("i32", "i64") else reg

    def warp_barrier(self) -> None:
        ptx(self.emit, "bar.warp.sync 0xffffffff;")

    # Arithmetic

    def _compute(self, opcode: str, operands: Sequence[Reg], type_: str) -> Reg:
        return ptx(self.emit, f"{opcode} #, %;", operands, results=[type_], pure=True)[0]

    def math(self, name: str, operands: Sequence[Reg]) -> Reg:
        emit, type_ = self.emit, operands[0].type
        if name == "tt.mulhiui":
            return self._compute(f"mul.hi.u{operands[0].bits}", operands, type_)
        if type_ == "f32" and name == "math.exp":
            return self._compute("ex2.approx.f32", [emit.binary("fmul", operands[0], math.log2(math.e))], type_)
        if type_ == "f32" and name in _APPROXIMATIONS:
            return self._compute(_APPROXIMATIONS[name], operands, type_)
        if name in _DOUBLES:
            return self._compute(f"{_DOUBLES[name]}.rn.f64", operands, type_)
        function = "fmod" if name == "arith.remf" else name.removeprefix("math.")
        suffix = "f" if type_ == "f32" else ""
        return self.library_call(f"__nv_{function}{suffix}", operands, type_)

    def library_call(self, symbol: str, operands: Sequence[Reg], type_: str) -> Reg:
        return self.emit.call(symbol, operands, type_)

    def widen(self, value: Reg, type_: str) -> Reg:
        match value.origin:
            case ("part", Reg(type="i32") as word, 1) if (value.type, type_) == ("bf16", "f32"):
                # ptxas would move it to the lower half and back.
                return self.emit.cast("bitcast", self.emit.binary("and", word, 0xFFFF0000), type_)
        return super().widen(value, type_)

    def to_integer(self, value: Reg, type_: str, signed: bool) -> Reg:
        """cvt saturates by itself, where LLVM would clamp and test first. From f64 or to 64 bits, its NaN is not 0."""
        if value.type != "f32" or type_ not in ("i8", "i16", "i32"):
            return super().to_integer(value, type_, signed)
        converted = self._compute(f"cvt.rzi.{'s' if signed else 'u'}{type_[1:]}.f32", [value], "i32")
        return self.emit.resize(converted, type_)

    def narrow_toward_zero(self, value: Reg, type_: str) -> Reg:
        if value.type == "f64":
            value = self._compute("cvt.rz.f32.f64", [value], "f32")
        if type_ == "f32":
            return value
        if type_ == "bf16" and self.target.capability < 80:
            upper = self.emit.unpack(self.emit.pack([value]), type_)[1]
            return self.emit.select(self.emit.compare("ord", value, value), upper, self.emit.constant(math.nan, type_))
        return self.emit.cast("bitcast", self._compute(f"cvt.rz.{type_}.f32", [value], "i16"), type_)

    def convert_fp8(self, values: Sequence[Reg], fp8: ScalarType) -> list[Reg] | None:
        if self.target.capability < 89:
            return None
        emit, name, converted = self.emit, "e5m2x2" if fp8 is F8E5M2 else "e4m3x2", []
        for start in range(0, len(values), 2):
            low, high = (list(values[start : start + 2]) * 2)[:2]
            if low.type == "f32":
                converted += emit.unpack(self._compute(f"cvt.rn.satfinite.{name}.f32", [high, low], "i16"), "i8")
            else:
                pair = self._in_lower_half(low, high)
                converted += emit.unpack(self._compute(f"cvt.rn.f16x2.{name}", [pair], "i32"), "f16")
        return converted[: len(values)]

    def _in_lower_half(self, low: Reg, high: Reg) -> Reg:
        """Two bytes, which ptxas cannot leave in the upper half of a register.

        If it does, and then finds them to be constants such as a load's `other`, ptxas 12.9 to 13.5 convert wrong ones.
        """

        def place_of(byte: Reg) -> tuple[Reg, int]:
            is_in_word = byte.origin[0] == "part" and byte.origin[1].type == "i32"
            return (byte.origin[1], byte.origin[2]) if is_in_word else (self.emit.resize(byte, "i32"), 0)

        (first, low_at), (second, high_at) = place_of(low), place_of(high)
        selector = self.emit.constant(low_at | (4 + high_at) << 4)  # the second word's bytes count from 4
        return self.emit.resize(self._compute("prmt.b32", [first, second, selector], "i32"), "i16")

    def pack(self, parts: Sequence[Reg]) -> Reg:
        narrowed = [part.origin[1] for part in parts if part.origin[0] == "fptrunc" and part.origin[1].type == "f32"]
        if len(narrowed) == len(parts) == 2 and self.target.capability >= 80:
            return self._compute(f"cvt.rn.{parts[0].type}x2.f32", narrowed[::-1], "i32")
        return self.emit.pack(parts)

    # Reports

    def print(self, template: str, values: Sequence[Reg]) -> None:
        emit, one = self.emit, self.emit.constant(1)
        record = f"!llvm.struct<({', '.join(value.type for value in values)})>"
        buffer = emit.at_entry(f"llvm.alloca {one} x {record} : (i32) -> !llvm.ptr", "!llvm.ptr", [one])
        for position, value in enumerate(values):
            text = f"llvm.getelementptr {buffer}[0, {position}] : (!llvm.ptr) -> !llvm.ptr, {record}"
            field = emit.pure(text, [buffer], "!llvm.ptr")
            emit.effect(f"llvm.store {value}, {field} : {value.type}, !llvm.ptr", [value, field])
        emit.call("vprintf", [self.emit.string(template), buffer], "i32", pure=False)

    def fail(self, message: str, location: Location) -> None:
        emit, (text, file, function) = self.emit, map(self.emit.string, (message, location.file, location.function))
        emit.call(
            "__assertfail", [text, file, emit.constant(location.line), function, emit.constant(1, "i64")], pure=False
        )
