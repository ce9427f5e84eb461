"""What the shared lowering needs from a vendor's instruction set."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from tilekit._codegen.emitter import Emitter, Reg
from tilekit._errors import Location
from tilekit._ir.types import ScalarType
from tilekit._targets import Options, Target


class TargetLowering(ABC):
    """Global addresses are i64 and shared ones i32. Memory moves as words: integers of 8 to 64 bits."""

    has_slow_shuffles = False  # whether it pays to save one with a select
    has_three_way_extrema = False  # whether one instruction gives the least or the greatest of three values

    def __init__(self, emit: Emitter, target: Target) -> None:
        self.emit = emit
        self.target = target

    @abstractmethod
    def kernel_attributes(self, threads: int, registers: int | None, options: Options) -> str: ...

    @abstractmethod
    def thread_index(self) -> Reg: ...

    @abstractmethod
    def block_index(self, axis: int) -> Reg: ...

    @abstractmethod
    def block_count(self, axis: int) -> Reg: ...

    @abstractmethod
    def load_global(self, address: Reg, fill: Sequence[Reg], guard: Reg | None, hints: Mapping[str, Any]) -> list[Reg]:
        """Words like those of `fill`, which a thread whose guard is false receives instead."""

    @abstractmethod
    def store_global(self, address: Reg, words: Sequence[Reg], guard: Reg | None, hints: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def atomic(
        self, operation: str, address: Reg, values: Sequence[Reg], guard: Reg | None, order: Mapping[str, Any]
    ) -> list[Reg]:
        """The old values of neighbouring elements. A "cas" takes the expected value, then the new one."""

    @abstractmethod
    def fence(self, sem: str, scope: str) -> None:
        """Makes the relaxed atomics after it a "release", or those before it an "acquire"."""

    def order_uncached_access(self) -> None:  # noqa: B027
        """Fence after such a load, or before such a store, if its cache modifier alone is only a hint."""

    def atomic_width(self, operation: str, type_: str) -> int:
        return 1

    @abstractmethod
    def load_shared(self, address: Reg, type_: str, count: int) -> list[Reg]: ...

    @abstractmethod
    def store_shared(self, address: Reg, words: Sequence[Reg], guard: Reg | None) -> None: ...

    @abstractmethod
    def increment_shared(self, address: Reg, guard: Reg | None) -> None: ...

    def load_matrices(self, address: Reg, count: int, transposed: bool) -> list[Reg]:
        """Only asked of a target whose description has `matrix_loads`."""
        raise AssertionError(self.target.name)

    def store_matrices(self, address: Reg, words: Sequence[Reg], transposed: bool) -> None:
        """Only asked of a target whose description has `matrix_stores`."""
        raise AssertionError(self.target.name)

    @abstractmethod
    def shuffle(self, word: Reg, lane: Reg | int) -> Reg:
        """The i32 of another lane: the one in a register, or this lane's number XOR a constant."""

    def computes_pairs(self, type_: str) -> bool:
        """Whether one instruction adds or multiplies two pairs of this type."""
        return False

    def reduce_lanes(self, name: str, value: Reg) -> Reg | None:
        """All lanes' values combined by the IR op `name`; None where the chip has no instruction for it."""
        return None

    @abstractmethod
    def barrier(self, number: int, threads: int) -> None: ...

    def opaque(self, reg: Reg) -> Reg:
        """The same value, of which LLVM knows nothing."""
        return reg

    def end_iteration(self) -> None:  # noqa: B027
        """Whatever the vendor's tools need at the end of a loop's body."""

    @abstractmethod
    def warp_barrier(self) -> None: ...

    @abstractmethod
    def math(self, name: str, operands: Sequence[Reg]) -> Reg:
        """The IR op `name`, on f32 or f64, where LLVM has no instruction that serves."""

    @abstractmethod
    def library_call(self, symbol: str, operands: Sequence[Reg], type_: str) -> Reg: ...

    def widen(self, value: Reg, type_: str) -> Reg:
        return self.emit.cast("fpext", value, type_)

    def to_integer(self, value: Reg, type_: str, signed: bool) -> Reg:
        """Toward zero, and no further than the type reaches. NaN gives 0."""
        return self.emit.intrinsic("fptosi.sat" if signed else "fptoui.sat", [value], type_)

    @abstractmethod
    def narrow_toward_zero(self, value: Reg, type_: str) -> Reg: ...

    def convert_fp8(self, values: Sequence[Reg], fp8: ScalarType) -> list[Reg] | None:
        """f32 to fp8 codes, or codes to f16; None where the chip has no instruction for it."""
        return None

    def pack(self, parts: Sequence[Reg]) -> Reg:
        return self.emit.pack(parts)

    @abstractmethod
    def print(self, template: str, values: Sequence[Reg]) -> None: ...

    @abstractmethod
    def fail(self, message: str, location: Location) -> None: ...
