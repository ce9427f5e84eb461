"""The state of one lowering, and the table of rules that it follows."""

from __future__ import annotations

import functools
import json
import operator
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tilekit._analysis import axis_info
from tilekit._analysis.resources import padding_registers, register_layout_of
from tilekit._codegen.emitter import Emitter, Reg
from tilekit._codegen.target_lowering import TargetLowering
from tilekit._context import Context
from tilekit._errors import CompilationError
from tilekit._ir import Block, Function, Op, Value, users
from tilekit._ir.types import BufferType, ElementType, PointerType, TensorType
from tilekit._layouts import RegisterLayout
from tilekit._program import PADDING_COMMENT, BufferPadding, Parameter

# A thread's share of a value, by register number. A scalar, or the address of a buffer, is a tile of one.
Tile = list[Reg]
Rule = Callable[["Lowering", Op], Sequence[Tile] | None]
AnyRule = TypeVar("AnyRule", bound=Rule)

_RULES: dict[tuple[str, str], Rule] = {}


def rule(names: str, vendor: str = "") -> Callable[[AnyRule], AnyRule]:
    """Lower the ops in `names` with the decorated function, which returns a tile for each result."""

    def register(function: AnyRule) -> AnyRule:
        _RULES.update({(name, vendor): function for name in names.split()})
        return function

    return register


def shared_rule(op: Op) -> Rule:
    """For a vendor's rule that handles only some cases."""
    return _RULES[op.name, ""]


def register_type(element: ElementType) -> str:
    if isinstance(element, PointerType):
        return "i64"
    return "i8" if element.bits == 8 else element.name


@dataclass(frozen=True, slots=True)
class Team:
    """The warps that run the code being lowered: the whole block, or one role's share of it."""

    thread: Reg  # counted from the team's first
    warps: int
    barrier: int


class Lowering:
    def __init__(self, function: Function, context: Context, primitives: TargetLowering) -> None:
        self.function = function
        self.context = context
        self.target = context.target
        self.primitives = primitives
        self.emit: Emitter = primitives.emit
        self.info = axis_info(function)
        self.users: defaultdict[Value, list[Op]] = users(function.body)
        self.tiles: dict[Value, Tile] = {}
        self.parameters: dict[Parameter, Reg] = {}
        self.team = Team(primitives.thread_index(), context.options.num_warps, 0)
        self._op_numbers = {op: number for number, op in enumerate(function.body.walk(), 1)}

    def run(self, block: Block, arguments: Sequence[Tile] = ()) -> list[Tile]:
        """Lower a block's ops, and give the operands of its terminator."""
        self._define(block.arguments, arguments)
        for op in block.ops[:-1]:
            self.run_op(op)
        return [self.tiles[value] for value in block.terminator.operands]

    def run_op(self, op: Op) -> None:
        lower = _RULES.get((op.name, self.target.vendor)) or _RULES.get((op.name, ""))
        if lower is None:
            raise CompilationError(f"{op.name} cannot be compiled for {self.target.name}.", op.location)
        outer = self.emit.location, self.emit.op_number
        self.emit.op_number = self._op_numbers.get(op, self.emit.op_number)
        if op.location.line:
            self.emit.location = op.location
        self._define(op.results, lower(self, op) or ())
        self.emit.location, self.emit.op_number = outer

    def _define(self, values: Sequence[Value], tiles: Sequence[Tile]) -> None:
        """Registers that hold only padding become a constant, so that whatever computed them is dropped."""
        for value, tile in zip(values, tiles):
            if padding := self.padding(value):
                zero = self.emit.constant(0, tile[0].type)
                tile = [zero if number in padding else reg for number, reg in enumerate(tile)]
            self.tiles[value] = tile

    def padding(self, value: Value) -> frozenset[int]:
        """The numbers of the registers that hold only padding."""
        if isinstance(value.type, TensorType) and value.type.unpadded:
            return padding_registers(self.register_layout(value), value.type.unpadded)
        return frozenset()

    def note_padding(self, address: Reg, padding: BufferPadding) -> None:
        if padding.true_shape != padding.shape:
            self.emit.effect(f"{PADDING_COMMENT} {address} {json.dumps(padding._asdict())}", [address])

    def __getitem__(self, value: Value) -> Tile:
        return self.tiles[value]

    def scalar(self, value: Value) -> Reg:
        return self.tiles[value][0]

    def parameter(self, parameter: Parameter, type_: str) -> Reg:
        if parameter not in self.parameters:
            self.parameters[parameter] = self.emit.new(type_)
        return self.parameters[parameter]

    def register_layout(self, value: Value) -> RegisterLayout:
        return register_layout_of(value.type, self.team.warps, self.target.warp_size)

    # Threads

    @property
    def lane_bits(self) -> int:
        return self.target.warp_size.bit_length() - 1

    def warp(self) -> Reg:
        """The warp's number in the team, in a form that the assembler knows to be the same in every lane."""
        emit = self.emit
        number = emit.binary("lshr", self.team.thread, self.lane_bits)
        return emit.remember(("warp", number), lambda: self.primitives.shuffle(number, emit.constant(0)))

    def linear(self, bases: Sequence[int], index: Reg | None = None) -> Reg:
        """The XOR of the bases that the bits of `index` (by default, of the thread's number) select."""
        masks: defaultdict[int, int] = defaultdict(int)
        for bit, basis in enumerate(bases):
            for position in range(basis.bit_length()):
                if basis >> position & 1:
                    masks[position - bit] |= 1 << bit
        emit = self.emit
        total, covered = emit.constant(0), 0
        for shift, mask in masks.items():
            term = emit.binary("and", index or self.team.thread, mask)
            term = emit.binary("shl" if shift >= 0 else "lshr", term, abs(shift))
            produced = mask << shift if shift >= 0 else mask >> -shift
            total = emit.binary("xor" if covered & produced else "or", total, term)
            covered |= produced
        return total

    def displaced(self, bases: Sequence[int], constant: int, base: Reg | None = None) -> Reg:
        """`base` + (`linear(bases)` XOR `constant`), with as much of the constant as can be left to an immediate."""
        emit, varying = self.emit, functools.reduce(operator.or_, bases, 0)
        thread = emit.remember(("linear", self.team.thread, *bases), lambda: self.linear(bases))
        mixed = emit.binary("xor", thread, constant & varying)
        return emit.add(emit.add(base, mixed) if base else mixed, constant & ~varying)

    def owner(self, thread_bases: Sequence[int]) -> Reg | None:
        """True in one of the threads that hold each element; None if no element has replicas."""
        replicas = sum(1 << bit for bit, basis in enumerate(thread_bases) if not basis)
        return self.emit.compare("eq", self.emit.binary("and", self.team.thread, replicas), 0) if replicas else None

    def leader(self) -> Reg:
        return self.emit.compare("eq", self.team.thread, 0)

    def barrier(self) -> None:
        self.primitives.barrier(self.team.barrier, self.team.warps * self.target.warp_size)

    def shared_address(self, offset: int) -> Reg:
        emit = self.emit
        emit.declarations["smem"] = (
            "llvm.mlir.global external @smem() {addr_space = 3 : i32, alignment = 1024 : i64} : !llvm.array<0 x i8>"
        )
        pointer = emit.at_entry("llvm.mlir.addressof @smem : !llvm.ptr<3>", "!llvm.ptr<3>")
        return emit.add(emit.at_entry(f"llvm.ptrtoint {pointer} : !llvm.ptr<3> to i32", "i32", [pointer]), offset)

    def scratch(self, op: Op) -> Reg:
        return self.shared_address(op.attrs.get("allocation.offset", 0))

    # Words

    def to_words(self, regs: Sequence[Reg]) -> list[Reg]:
        """Registers packed into as few integers as hold them, of 32 bits at most unless they are wider."""
        if regs[0].type == "i1":
            regs = [self.emit.resize(reg, "i8") for reg in regs]
        each = max(32 // regs[0].bits, 1)
        return [self.primitives.pack(regs[start : start + each]) for start in range(0, len(regs), each)]

    def from_words(self, words: Sequence[Reg], type_: str) -> list[Reg]:
        if type_ == "i1":
            return [self.emit.compare("ne", reg, 0) for reg in self.from_words(words, "i8")]
        return [reg for word in words for reg in self.emit.unpack(word, type_)]

    def shuffle(self, reg: Reg, lane: Reg | int) -> Reg:
        emit = self.emit

        def move() -> Reg:
            bits = emit.pack([reg])
            if reg.bits == 64:
                moved = emit.pack([self.primitives.shuffle(half, lane) for half in emit.unpack(bits, "i32")])
            else:
                moved = emit.resize(self.primitives.shuffle(emit.resize(bits, "i32"), lane), bits.type)
            return emit.cast("bitcast", moved, reg.type)

        return emit.remember(("shuffle", reg, lane), move)

    def flatten(
        self, values: Sequence[Value], tiles: Sequence[Tile] | None = None, loose: Container[Value] = ()
    ) -> list[Reg]:
        """The registers that carry `values` through control flow. Narrow ones travel packed, but for the `loose`."""
        regs: list[Reg] = []
        for value, tile in zip(values, [self[value] for value in values] if tiles is None else tiles):
            regs += self.to_words(tile) if self._packs(value) and value not in loose else tile
        return regs

    def regroup(self, values: Sequence[Value], regs: Sequence[Reg], loose: Container[Value] = ()) -> list[Tile]:
        """The inverse of `flatten`."""
        tiles, start = [], 0
        for value in values:
            count = 1 << len(self.register_layout(value).register)
            is_in_words = self._packs(value) and value not in loose
            if is_in_words:
                count = count * value.element.bits // 32
            part = list(regs[start : start + count])
            tiles.append(self.from_words(part, register_type(value.element)) if is_in_words else part)
            start += count
        return tiles

    def _packs(self, value: Value) -> bool:
        if isinstance(value.type, BufferType) or value.element.bits not in (8, 16):
            return False
        return value.element.bits << len(self.register_layout(value).register) >= 32
