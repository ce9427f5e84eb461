"""From tiles with layouts to the program that each thread runs, in MLIR's llvm and scf dialects."""

from __future__ import annotations

import re
from collections.abc import Callable

from tilekit._codegen import arithmetic, combine, control, dot, gather, memory, tables  # noqa: F401  (for their rules)
from tilekit._codegen.emitter import Emitter, quote
from tilekit._codegen.state import Lowering, register_type
from tilekit._codegen.target_lowering import TargetLowering
from tilekit._context import Context
from tilekit._errors import Location
from tilekit._ir import Function
from tilekit._program import ArgumentParameter, ThreadProgram
from tilekit._targets import Target

# Words of PTX, and names of the libraries that a kernel is linked with.
_RESERVED = re.compile(r"_|WARP_SZ|function_name|inlined_at|A7|__.*")


def run_body(state: Lowering) -> None:
    state.run(state.function.body)


def lower_kernel(
    function: Function,
    context: Context,
    vendor: Callable[[Emitter, Target], TargetLowering],
    warps: int,
    run: Callable[[Lowering], None] = run_body,
) -> ThreadProgram:
    """The program of a block of `warps` warps. `run` lowers the function's body for all of them."""
    emit = Emitter(contract=context.options.enable_fp_fusion)
    state = Lowering(function, context, vendor(emit, context.target))
    _receive_arguments(state)
    run(state)

    name, threads, locations = _symbol_of(function, emit), warps * context.target.warp_size, _Locations()
    parameters = ", ".join(f"{reg}: {reg.type}" for reg in state.parameters.values())
    registers = function.attrs.get("tk.registers", context.options.maxnreg)
    attributes = state.primitives.kernel_attributes(threads, registers, context.options)
    heading = [
        *emit.declarations.values(),
        f"llvm.func @{name}({parameters}) attributes {{{attributes}}} {{",
    ]
    body, op_numbers = emit.body_text(locations.suffix)
    lines = [*heading, body, "    llvm.return", f"}}{locations.suffix(function.location)}\n"]
    return ThreadProgram(
        name=name,
        mlir="\n".join(lines),
        parameters=tuple(state.parameters),
        num_threads=threads,
        shared_bytes=function.attrs["ttg.shared"],
        cluster=function.attrs.get("tk.cluster", 1),
        persistent=function.attrs.get("tk.persistent", False),
        sorted_axes=tuple(function.attrs.get("tk.sorted_axes", ())),
        locations=locations.by_place,
        op_numbers=(*[0] * sum(1 + text.count("\n") for text in heading), *op_numbers),
    )


def _receive_arguments(state: Lowering) -> None:
    """Only those that are used become parameters. A boolean is passed as a byte."""
    for position, argument in enumerate(state.function.body.arguments):
        if state.users[argument]:
            type_ = register_type(argument.element)
            passed = "i8" if type_ == "i1" else type_
            parameter = state.parameter(ArgumentParameter(position, passed), passed)
            state.tiles[argument] = [state.emit.cast("trunc", parameter, type_)]


def _symbol_of(function: Function, emit: Emitter) -> str:
    name = re.sub(r"^\d|[^A-Za-z0-9_]", "_", function.name)
    is_taken = _RESERVED.fullmatch(name) or name in emit.declarations
    return f"{name}_kernel" if is_taken else name


class _Locations:
    """The text holds only a file, a line and a column. This keeps the whole location that each stands for."""

    def __init__(self) -> None:
        self.by_place: dict[tuple[str, int, int], Location] = {}
        self._suffixes: dict[Location, str] = {}

    def suffix(self, location: Location) -> str:
        if location not in self._suffixes:
            self.by_place.setdefault(location[:3], location)
            place = f"{quote(location.file)}:{location.line}:{location.column}"
            self._suffixes[location] = f" loc({place})" if location.line else ""
        return self._suffixes[location]
