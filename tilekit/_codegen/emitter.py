"""Writes the thread program as MLIR text.

A tile op becomes one op for each register, most of them repeated or unused. Sharing, folding and dropping them here
costs far less than having MLIR and LLVM do it.
"""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilekit._errors import UNKNOWN, Location
from tilekit._ir.types import SCALAR_TYPES, wrap


class Reg:
    """One scalar of one thread."""

    __slots__ = ("name", "type", "constant", "origin")

    def __init__(self, name: str, type_: str) -> None:
        self.name = name
        self.type = type_
        self.constant: int | None = None  # integers only
        self.origin: tuple[Any, ...] = ("",)  # how it was made, where a later op can use that

    @property
    def bits(self) -> int:
        return SCALAR_TYPES[self.type].bits

    def __repr__(self) -> str:
        return self.name


@dataclass(slots=True)
class Line:
    text: str
    operands: Sequence[Reg]
    results: Sequence[Reg]
    pure: bool
    location: Location
    op_number: int
    regions: Sequence[tuple[list[Line], str]] = field(default=())  # each with the text that closes it


_CONTRACTIBLE = ("fadd", "fsub", "fmul")
_CONTRACT = " {fastmathFlags = #llvm.fastmath<contract>}"
_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}


def quote(text: str | bytes) -> str:
    """An MLIR string literal."""
    data = text.encode() if isinstance(text, str) else text
    return '"' + "".join(chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:02X}" for c in data) + '"'


def _names(regs: Sequence[Reg]) -> str:
    return ", ".join([reg.name for reg in regs])


def _types(regs: Sequence[Reg]) -> str:
    return ", ".join([reg.type for reg in regs])


class Emitter:
    def __init__(self, contract: bool = False) -> None:
        """With `contract`, a float multiplication and an addition may become one instruction, which rounds once."""
        self._contract = contract
        self.location = UNKNOWN
        self.op_number = 0  # of the op that is being lowered: see `ThreadProgram.op_numbers`
        self.declarations: dict[str, str] = {}
        self._count = 0
        self._constants: dict[tuple[str, str], Reg] = {}
        self._entry: list[Line] = []
        self._lines: list[Line] = []
        self._known: dict[Hashable, Any] = {}
        self._outside_loops: tuple[list[Line], dict[Hashable, Any]] | None = None

    def new(self, type_: str) -> Reg:
        self._count += 1
        return Reg(f"%{self._count}", type_)

    def remember(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """What `make` gave for this key, if that is still in scope."""
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def recall(self, key: Hashable) -> Any:
        return self._known[key]

    def pure(self, text: str, operands: Sequence[Reg], type_: str) -> Reg:
        reg: Reg | None = self._known.get(text)
        if reg is None:
            reg = self._known[text] = self.new(type_)
            self._lines.append(Line(f"{reg.name} = {text}", operands, (reg,), True, self.location, self.op_number))
        return reg

    def effect(self, text: str, operands: Sequence[Reg], type_: str = "") -> Reg:
        reg = self.new(type_)
        text, results = (f"{reg.name} = {text}", (reg,)) if type_ else (text, ())
        self._lines.append(Line(text, operands, results, False, self.location, self.op_number))
        return reg

    def at_entry(self, text: str, type_: str, operands: Sequence[Reg] = ()) -> Reg:
        reg = self._constants.get((text, type_))
        if reg is None:
            reg = self._constants[text, type_] = self.new(type_)
            self._entry.append(Line(f"{reg.name} = {text}", operands, (reg,), True, UNKNOWN, 0))
        return reg

    def constant(self, number: int | float, type_: str = "i32") -> Reg:
        scalar = SCALAR_TYPES[type_]
        if scalar.is_float:
            bits = int(np.array(number, scalar.numpy).view(f"u{scalar.bytes}"))
            return self.at_entry(f"llvm.mlir.constant(0x{bits:X} : {type_}) : {type_}", type_)
        number = wrap(int(number), scalar.bits)
        reg = self.at_entry(f"llvm.mlir.constant({number} : {type_}) : {type_}", type_)
        reg.constant = number
        return reg

    def poison(self, type_: str) -> Reg:
        return self.at_entry(f"llvm.mlir.poison : {type_}", type_)

    def string(self, text: str, space: int = 0) -> Reg:
        """The address of a constant C string."""
        data, pointer = text.encode(errors="backslashreplace") + b"\0", f"!llvm.ptr<{space}>" if space else "!llvm.ptr"
        name = f"text_{hashlib.sha1(data).hexdigest()[:12]}"
        placed = f" {{addr_space = {space} : i32}}" if space else ""
        self.declarations[name] = f"llvm.mlir.global internal constant @{name}({quote(data)}){placed}"
        return self.at_entry(f"llvm.mlir.addressof @{name} : {pointer}", pointer)

    # Arithmetic

    def _like(self, operand: Reg | int | float, model: Reg) -> Reg:
        return operand if isinstance(operand, Reg) else self.constant(operand, model.type)

    def binary(self, name: str, a: Reg, operand: Reg | int | float) -> Reg:
        b = self._like(operand, a)
        if a.constant is not None and name in _FOLDS:
            if b.constant is not None:
                return self.constant(_FOLDS[name](a.constant, b.constant), a.type)
            if name != "sub":
                a, b = b, a
        if b.constant is not None:
            if b.constant == 0 and name in ("add", "sub", "or", "xor", "shl", "lshr", "ashr", "mul", "and"):
                return b if name in ("mul", "and") else a
            if (name, b.constant) in (("mul", 1), ("and", wrap(-1, a.bits))):
                return a
        flags = _CONTRACT if self._contract and name in _CONTRACTIBLE else ""
        return self.pure(f"llvm.{name} {a.name}, {b.name}{flags} : {a.type}", (a, b), a.type)

    def add(self, a: Reg, operand: Reg | int) -> Reg:
        """Keeps constants outermost, so that a thread's registers share the rest of the sum."""
        (x, i), (y, j) = split_constant(a), split_constant(self._like(operand, a))
        base = self.binary("add", x, y) if x and y else x or y
        offset = wrap(i + j, a.bits)
        if base is None:
            return self.constant(offset, a.type)
        total = self.binary("add", base, offset)
        if offset:
            total.origin = ("add", base, offset)
        return total

    def scale(self, a: Reg, factor: int) -> Reg:
        """A multiplication that keeps its constant part outermost too."""
        base, offset = split_constant(a)
        return self.add(self.binary("mul", base or self.constant(0, a.type), factor), offset * factor)

    def compare(self, predicate: str, a: Reg, operand: Reg | int | float) -> Reg:
        b = self._like(operand, a)
        name = "icmp" if a.type[0] == "i" else "fcmp"
        return self.pure(f'llvm.{name} "{predicate}" {a.name}, {b.name} : {a.type}', (a, b), "i1")

    def select(self, condition: Reg, a: Reg, operand: Reg | int | float) -> Reg:
        b = self._like(operand, a)
        if condition.constant is not None or a is b:
            return a if condition.constant else b
        return self.pure(f"llvm.select {condition}, {a.name}, {b.name} : i1, {a.type}", (condition, a, b), a.type)

    def cast(self, name: str, a: Reg, type_: str) -> Reg:
        if a.type == type_:
            return a
        if a.constant is not None and name in ("sext", "zext", "trunc") and a.type != "i1":
            return self.constant(a.constant % (1 << a.bits) if name == "zext" else a.constant, type_)
        if name == "bitcast" and a.origin[0] == "bitcast":
            return self.cast(name, a.origin[1], type_)
        result = self.pure(f"llvm.{name} {a.name} : {a.type} to {type_}", (a,), type_)
        result.origin = (name, a)
        return result

    def resize(self, a: Reg, type_: str, signed: bool = False) -> Reg:
        widen = "sext" if signed else "zext"
        return self.cast("trunc" if SCALAR_TYPES[type_].bits < a.bits else widen, a, type_)

    def both(self, a: Reg | None, b: Reg | None) -> Reg | None:
        """The conjunction of two predicates, where None is always true."""
        result = self.binary("and", a, b) if a and b else a or b
        return None if result and result.constant == 1 else result

    def intrinsic(self, name: str, operands: Sequence[Reg], type_: str) -> Reg:
        text = f'llvm.call_intrinsic "llvm.{name}"({_names(operands)}) : ({_types(operands)}) -> {type_}'
        return self.pure(text, operands, type_)

    def call(
        self, symbol: str, operands: Sequence[Reg], type_: str = "", pure: bool = True, attributes: str = ""
    ) -> Reg:
        arrow = f" -> {type_}" if type_ else ""
        self.declarations[symbol] = f"llvm.func @{quote(symbol)}({_types(operands)}){arrow}"
        attributes = attributes and f" {{{attributes}}}"
        text = f"llvm.call @{quote(symbol)}({_names(operands)}){attributes} : ({_types(operands)}) -> {type_ or '()'}"
        return self.pure(text, operands, type_) if pure else self.effect(text, operands, type_)

    def assembly(
        self, code: str, constraints: str, operands: Sequence[Reg], types: Sequence[str], pure: bool = False
    ) -> list[Reg]:
        result = f"!llvm.struct<({', '.join(types)})>" if len(types) > 1 else "".join(types)
        text = (
            f"llvm.inline_asm {'' if pure else 'has_side_effects '}{quote(code)}, {quote(constraints)} "
            f"{_names(operands)} : ({_types(operands)}) -> {result or '()'}"
        )
        whole = self.pure(text, operands, result) if pure else self.effect(text, operands, result)
        if len(types) <= 1:
            return [whole] * len(types)
        parts = [self.new(type_) for type_ in types]
        for position, part in enumerate(parts):
            line = f"{part.name} = llvm.extractvalue {whole.name}[{position}] : {result}"
            self._lines.append(Line(line, (whole,), (part,), True, self.location, self.op_number))
        return parts

    # Packing

    def pack(self, parts: Sequence[Reg]) -> Reg:
        """One integer that holds `parts`, the first lowest."""
        type_ = f"i{parts[0].bits * len(parts)}"
        if len(parts) == 1:
            return self.cast("bitcast", parts[0], type_)
        if parts[0].origin[0] == "part":
            whole = parts[0].origin[1]
            if whole.type == type_ and all(p.origin == ("part", whole, i) for i, p in enumerate(parts)):
                return whole
        return self.cast("bitcast", self.vector(parts), type_)

    def vector(self, parts: Sequence[Reg]) -> Reg:
        vector_type = f"vector<{len(parts)}x{parts[0].type}>"
        vector = self.poison(vector_type)
        for position, part in enumerate(parts):
            at = self.constant(position)
            text = f"llvm.insertelement {part}, {vector}[{at} : i32] : {vector_type}"
            vector = self.pure(text, (part, vector, at), vector_type)
        return vector

    def elements(self, vector: Reg) -> list[Reg]:
        count, _, type_ = vector.type.removeprefix("vector<").removesuffix(">").partition("x")
        return [
            self.pure(f"llvm.extractelement {vector}[{at} : i32] : {vector.type}", (vector, at), type_)
            for at in map(self.constant, range(int(count)))
        ]

    def unpack(self, whole: Reg, type_: str) -> list[Reg]:
        count = whole.bits // SCALAR_TYPES[type_].bits
        if count == 1:
            return [self.cast("bitcast", whole, type_)]
        parts = self.elements(self.cast("bitcast", whole, f"vector<{count}x{type_}>"))
        for position, part in enumerate(parts):
            part.origin = ("part", whole, position)
        return parts

    # Control flow

    @contextmanager
    def _region(self) -> Iterator[list[Line]]:
        outer = self._lines, self._known
        self._lines, self._known = [], dict(self._known)
        yield self._lines
        self._lines, self._known = outer

    @contextmanager
    def _loop_body(self) -> Iterator[list[Line]]:
        outside = self._outside_loops
        self._outside_loops = outside or (self._lines, self._known)
        with self._region() as lines:
            yield lines
        self._outside_loops = outside

    @contextmanager
    def before_loops(self) -> Iterator[None]:
        """Write ahead of the outermost `loop` that is open. What is used must have been defined there."""
        inside = self._lines, self._known
        self._lines, self._known = self._outside_loops or inside
        yield
        self._lines, self._known = inside

    def _finish(self, head: str, values: Sequence[Reg], extra: Sequence[Reg] = ()) -> None:
        self.effect(f"{head} {_names(values)} : {_types(values)}" if values else head, [*extra, *values])

    def _structured(
        self, text: str, operands: Sequence[Reg], like: Sequence[Reg], *regions: tuple[list[Line], str]
    ) -> list[Reg]:
        results = [self.new(reg.type) for reg in like]
        text = f"{_names(results)} = {text}" if results else text
        self._lines.append(Line(text, operands, results, False, self.location, self.op_number, regions))
        return results

    def loop(
        self, bounds: Sequence[Reg], inits: Sequence[Reg], body: Callable[[Reg, list[Reg]], Sequence[Reg]]
    ) -> list[Reg]:
        lower, upper, step = bounds
        counter, carried = self.new(lower.type), [self.new(reg.type) for reg in inits]
        with self._loop_body() as lines:
            self._finish("scf.yield", body(counter, carried))
        pairs = ", ".join(f"{a} = {b}" for a, b in zip(carried, inits))
        state = f" iter_args({pairs}) -> ({_types(inits)})" if inits else ""
        text = f"scf.for {counter} = {lower} to {upper} step {step}{state} : {lower.type} {{"
        return self._structured(text, [*bounds, *inits], inits, (lines, "}"))

    def repeat(
        self,
        inits: Sequence[Reg],
        test: Callable[[list[Reg]], tuple[Reg, Sequence[Reg]]],
        body: Callable[[list[Reg]], Sequence[Reg]],
    ) -> list[Reg]:
        carried = [self.new(reg.type) for reg in inits]
        with self._region() as before:
            condition, passed = test(carried)
            self._finish(f"scf.condition({condition})", passed, [condition])
        received = [self.new(reg.type) for reg in passed]
        with self._region() as after:
            self._finish("scf.yield", body(received))
        pairs = ", ".join(f"{a} = {b}" for a, b in zip(carried, inits))
        label = f"\n^bb0({', '.join(f'{reg}: {reg.type}' for reg in received)}):" if received else ""
        text = f"scf.while ({pairs}) : ({_types(inits)}) -> ({_types(passed)}) {{"
        return self._structured(text, inits, passed, (before, "} do {" + label), (after, "}"))

    def branch(
        self,
        condition: Reg,
        then: Callable[[], Sequence[Reg] | None],
        otherwise: Callable[[], Sequence[Reg] | None] = lambda: None,
    ) -> list[Reg]:
        regions = []
        for build in (then, otherwise):
            with self._region() as lines:
                values = build() or ()
                self._finish("scf.yield", values)
            regions.append(lines)
        text = f"scf.if {condition}{f' -> ({_types(values)})' if values else ''} {{"
        return self._structured(text, [condition], values, (regions[0], "} else {"), (regions[1], "}"))

    def when(self, condition: Reg | None, then: Callable[[], None]) -> None:
        if condition is None or condition.constant == 1:
            then()
        else:
            self.branch(condition, then)

    def reorder(self, ordered: Callable[[list[Line]], list[Line]]) -> None:
        """Give the lines of each block so far a new order."""
        blocks = [self._lines]
        for block in blocks:
            block[:] = ordered(block)
            blocks += [inner for line in block for inner, _ in line.regions]

    # Text

    def body_text(self, name_location: Callable[[Location], str]) -> tuple[str, list[int]]:
        """The lines that have an effect and those that they need, and the number of each one's op."""
        live: set[Reg] = set()
        text: list[str] = []
        op_numbers: list[int] = []

        def write_backwards(lines: list[Line], indent: str) -> None:
            for line in reversed(lines):
                if line.pure and line.results[0] not in live:
                    continue
                suffix, number = name_location(line.location), line.op_number
                for inner, closing in reversed(line.regions):
                    text.append(f"{indent}{closing}{suffix}")
                    op_numbers.extend([number] * (1 + closing.count("\n")))
                    suffix, number = "", 0
                    write_backwards(inner, indent + "  ")
                text.append(f"{indent}{line.text}{suffix}")
                op_numbers.append(number)
                live.update(line.operands)

        write_backwards(self._entry + self._lines, "    ")
        return "\n".join(reversed(text)), op_numbers[::-1]


def split_constant(reg: Reg) -> tuple[Reg | None, int]:
    """`reg` as a base, if there is one, plus a constant."""
    if reg.constant is not None:
        return None, reg.constant
    return (reg.origin[1], reg.origin[2]) if reg.origin[0] == "add" else (reg, 0)
