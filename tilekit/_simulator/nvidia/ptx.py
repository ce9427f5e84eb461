"""Turns inline PTX into steps. Any opcode, modifier or operand that no rule takes is an error."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tilekit._ir.types import wrap
from tilekit._memory import Array
from tilekit._simulator.barriers import converged
from tilekit._simulator.nvidia.special import read_special
from tilekit._simulator.parser import Op, unsupported
from tilekit._simulator.scalars import dtype_of, poison, select
from tilekit._simulator.thread_steps import Kind, Listing
from tilekit._simulator.threads import Threads
from tilekit._simulator.values import BITS, DType, Value, reinterpret

WARP = 32
PRED, I32, I64, U32 = (np.dtype(name) for name in ("?", "i4", "i8", "u4"))
FLOATS: dict[str, DType] = {
    **{f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "tf32": np.dtype(np.float32),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "e2m3": np.dtype(ml_dtypes.float6_e2m3fn),
    "e3m2": np.dtype(ml_dtypes.float6_e3m2fn),
    "e2m1": np.dtype(ml_dtypes.float4_e2m1fn),
    "ue8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
}
# A pair of floats is held as its bits.
TYPES: dict[str, DType] = {
    "pred": PRED,
    **{f"{kind}{8 * size}": np.dtype(f"{'i' if kind == 's' else 'u'}{size}") for kind in "bus" for size in BITS},
    **FLOATS,
    **{f"{name}x2": BITS[2 * dtype.itemsize] for name, dtype in FLOATS.items() if name not in ("f64", "tf32")},
    "e2m1x2": BITS[1],
}

_SPIN = re.compile(r"(\w+):\s*mbarrier\.try_wait(\S*)\s+(\w+)\s*,([^;]*);\s*@!\3\s+bra(?:\.uni)?\s+\1\s*;")
_STATEMENT = re.compile(r"[\s{}]*(?:@(!?[%$]?\w+)\s+)?([\w.:]+)(.*)", re.DOTALL)
_OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|[^\s,]+")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


class Unknown(Exception):
    """Raised by a rule for a form that it does not cover."""


class UnknownInstruction(Exception):
    """Its message names the instruction."""


class _Parsed(NamedTuple):
    guard: str | None
    words: tuple[str, ...]
    operands: tuple[str, ...]
    text: str


Rule = Callable[["Statement"], None]
_RULES: dict[tuple[str, ...], Rule] = {}


def instruction(*opcodes: str) -> Callable[[Rule], Rule]:
    """Translate the statements that start with these words. The longest opcode that fits is chosen."""

    def register(rule: Rule) -> Rule:
        _RULES.update({tuple(opcode.split(".")): rule for opcode in opcodes})
        return rule

    return register


def items(operand: str) -> list[str]:
    """The registers of a vector or of `a|b`; a plain operand alone."""
    return re.findall(r"[^\s,|{}\[\]]+", operand)


class Statement:
    """One instruction as its rule sees it."""

    def __init__(self, scope: _Scope, parsed: _Parsed, opcode: tuple[str, ...]) -> None:
        self.scope = scope
        self.listing = scope.listing
        self.opcode = ".".join(opcode)
        self.modifiers = list(parsed.words[len(opcode) :])
        self.operands = parsed.operands
        self.guard = self.read(parsed.guard, PRED) if parsed.guard else None

    def take(self, *choices: str) -> str:
        """Remove the first modifier that is one of `choices`, and give it; "" if there is none."""
        found = next((word for word in self.modifiers if word in choices), "")
        if found:
            self.modifiers.remove(found)
        return found

    def take_matching(self, pattern: str) -> str:
        return self.take(*(word for word in self.modifiers if re.fullmatch(pattern, word)))

    def need(self, *choices: str) -> str:
        if found := self.take(*choices):
            return found
        raise Unknown

    def ignore(self, pattern: str) -> None:
        self.modifiers = [word for word in self.modifiers if not re.fullmatch(pattern, word)]

    def read(self, operand: str, dtype: DType) -> str:
        """The name of the operand's value, with its bits read as `dtype`."""
        listing, scope = self.listing, self.scope
        if operand[0] == "!":
            return listing.pure(np.logical_not, self.read(operand[1:], PRED))
        if operand in scope.types:
            if (scope.types[operand] == PRED) != (dtype == PRED):
                raise Unknown
            name = scope.current(operand)
            return (
                name
                if scope.types[operand] == dtype
                else listing.pure(functools.partial(reinterpret, dtype=dtype), name)
            )
        if operand[0] == "%" and (special := read_special(listing, operand[1:])):
            return listing.pure(functools.partial(reinterpret, dtype=dtype), *special)
        return listing.constant(_immediate(operand, dtype))

    def read_bits(self, operand: str, dtype: DType) -> list[str]:
        """The registers of a vector in whatever type they have, for rules that only move bits. Numbers are `dtype`."""
        return [self.read(item, self.scope.types.get(item, dtype)) for item in items(operand)]

    def address(self, operand: str) -> str:
        base, _, offset = operand.strip("[] ").partition("+")
        base = base.strip()
        name = self.read(base, self.scope.types.get(base, I64))
        distance = int(offset, 0) if offset else 0
        return self.listing.pure(lambda value: value.astype(I64) + distance, name)

    def compute(self, function: Callable[..., Value], inputs: Sequence[str], destination: str) -> None:
        dtype = self.scope.types[destination]
        name = self.listing.pure(lambda *values: reinterpret(function(*values), dtype), *inputs)
        if self.guard:
            name = self.listing.pure(select, self.guard, name, self.scope.current(destination))
        self.scope.names[destination] = name

    def effect(self, run: Callable[..., Any], inputs: Sequence[str] = (), destination: str = "_") -> None:
        """`run(threads, *inputs)` gives a value for each register of `destination`."""
        scope, kept = self.scope, [(at, item) for at, item in enumerate(items(destination)) if item != "_"]
        wanted = [(at, scope.types[item]) for at, item in kept]

        def convert(threads: Threads, *values: Array) -> list[Value]:
            results = run(threads, *values)
            return [reinterpret(results[at], dtype) for at, dtype in wanted]

        step = self.listing.add(Kind.EFFECT, convert, inputs, [self.listing.fresh() for _ in kept])
        if self.guard:
            step.guard, step.fills = self.guard, [scope.current(item) for _, item in kept]
        scope.names.update(zip((item for _, item in kept), step.outputs))

    def gate(self, passes: Callable[..., Array], inputs: Sequence[str] = ()) -> None:
        self.listing.add(Kind.GATE, passes, inputs).guard = self.guard

    def converge(self, width: int = WARP) -> None:
        """Wait until all the threads of a warp, or of a group of warps, are here."""
        self.gate(functools.partial(converged, width=width))

    def on_registers(self, run: Callable[..., Any], inputs: Sequence[str] = (), destination: str = "") -> None:
        if self.guard:
            raise Unknown
        outputs = [self.listing.fresh() for _ in items(destination)]
        self.listing.add(Kind.REGISTERS, run, inputs, outputs)
        self.scope.names.update(zip(items(destination), outputs))


def _immediate(text: str, dtype: DType) -> Value:
    if text[:2] in ("0f", "0F", "0d", "0D"):
        return reinterpret(BITS[(len(text) - 2) // 2].type(int(text[2:], 16)), dtype)
    if dtype in FLOATS.values():
        return dtype.type(float(text))
    number = int(text.rstrip("uU"), 0)
    return np.bool_(number) if dtype == PRED else reinterpret(np.int64(wrap(number, 64)), dtype)


class _Scope:
    """The registers of one piece of assembly: their types, and the names of their latest values."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.types: dict[str, DType] = {}
        self.names: dict[str, str] = {}

    def current(self, register: str) -> str:
        return self.names.get(register) or self.listing.constant(poison(self.types[register]))

    def run(self, parsed: _Parsed) -> None:
        if parsed.words[:2] == ("", "reg"):
            type_, *registers = (*parsed.words[2:], *parsed.operands)
            for register in registers:
                stem, _, count = register.rstrip(">").partition("<")
                for name in [f"{stem}{number}" for number in range(int(count))] if count else [stem]:
                    self.types[name] = TYPES[type_.lstrip(".")]
            return
        opcode = _opcode(parsed.words)
        statement = Statement(self, parsed, opcode)
        _RULES[opcode](statement)
        if statement.modifiers:
            raise Unknown


@functools.lru_cache(maxsize=1024)
def _opcode(words: tuple[str, ...]) -> tuple[str, ...]:
    return max((words[:count] for count in range(1, len(words) + 1) if words[:count] in _RULES), key=len)


@functools.lru_cache(maxsize=1024)
def _statements(code: str) -> list[_Parsed]:
    # A loop around try_wait is one blocking instruction.
    code = _SPIN.sub(r"mbarrier.wait\2 \4;", _COMMENT.sub("", code))
    statements = []
    for text in code.split(";"):
        if match := _STATEMENT.fullmatch(text):
            operands = tuple(_OPERAND.findall(match[3]))
            statements.append(_Parsed(match[1], tuple(match[2].split(".")), operands, text.strip("{ \n\t")))
        elif text.strip("{} \n\t"):
            statements.append(_Parsed(None, ("",), (), text.strip()))
    return statements


def translate_code(
    listing: Listing, code: str, constraints: str, types: Sequence[DType], operands: Sequence[str]
) -> list[str]:
    """`types` are those of `$0`, `$1` and so on: the results, and then `operands`. Gives the results' names."""
    ties = [word for word in constraints.replace(" ", "").split(",") if word and word[0] not in "=~"]
    result_count = len(types) - len(operands)
    scope = _Scope(listing)
    scope.types = {f"${position}": dtype for position, dtype in enumerate(types)}
    for position, (name, constraint) in enumerate(zip(operands, ties), result_count):
        scope.names[f"${position}"] = name
        if constraint.isdigit():
            scope.names[f"${constraint}"] = name
    for parsed in _statements(code):
        try:
            scope.run(parsed)
        except (Unknown, LookupError, ValueError):
            raise UnknownInstruction(f"the PTX instruction `{parsed.text}`") from None
    return [scope.current(f"${position}") for position in range(result_count)]


def translate_assembly(listing: Listing, op: Op, operands: list[str]) -> Sequence[str]:
    code, constraints = op.strings
    taken, given = (re.findall(r"vector<\w+>|\b[ibf]+\d+", side) for side in op.text.rpartition(" : ")[2].split("->"))
    try:
        return translate_code(listing, code, constraints, [dtype_of(type_) for type_ in given + taken], operands)
    except UnknownInstruction as unknown:
        raise unsupported(str(unknown), listing.location) from None
