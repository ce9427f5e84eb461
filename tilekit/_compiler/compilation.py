"""One kernel's way from the front end's IR to machine code. It knows nothing of launches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilekit import _toolchain
from tilekit._analysis import Precondition
from tilekit._analysis.traffic import Traffic, traffic
from tilekit._backends.registry import backend_of
from tilekit._compiler import pass_manager
from tilekit._compiler.driver import lower_from_ttir, lower_timed
from tilekit._compiler.lazy import Lazy, once
from tilekit._compiler.limits import check_no_breakpoint, check_options, check_program
from tilekit._compiler.pass_manager import Stage
from tilekit._compiler.spills import run_passes_without_spills
from tilekit._context import Context, Remark
from tilekit._ir import Function, Module
from tilekit._program import ThreadProgram


class Compilation(Lazy):
    """source → `tile_stages` → `stages` → `program` → `binary`. Each step runs when its result is first needed.

    `context` holds what the passes have noted so far, so ask for a step before reading what that step notes.
    """

    def __init__(self, source: Stage, context: Context) -> None:
        super().__init__()
        self.source = source
        self.context = context
        self.name = source.module.functions[0].name
        self._lowering_seconds = 0.0

    @once
    def tile_stages(self) -> list[Stage]:
        """The source, and the IR after each pass that needs no target."""
        return [self.source, *pass_manager.run_passes(self.source.module, pass_manager.TILE_PASSES, self.context)]

    def ttir(self) -> Module:
        return self.tile_stages()[-1].module

    def function(self) -> Function:
        """The kernel in the TTIR."""
        return self.ttir().functions[0]

    @once
    def stages(self) -> list[Stage]:
        """The source, and the IR after every pass."""
        self._check_options()
        return [*self.tile_stages(), *run_passes_without_spills(self.ttir(), self.context)]

    def ttgir(self) -> Module:
        return self.stages()[-1].module

    @once
    def program(self) -> ThreadProgram:
        program, self._lowering_seconds = lower_timed(self.ttir(), self.stages(), self.context)
        check_program(program, self.context.target, self.function())
        return program

    @once
    def binary(self) -> Any:
        _toolchain.start_workers()
        assemble = backend_of(self.context.target).assemble
        return assemble(self.program(), self.context.target, self.context.options)

    @property
    def has_binary(self) -> bool:
        return "binary" in self._made

    def compile_in_worker(self) -> None:
        """Make the binary with the passes run in a worker too, since threads cannot run them in parallel."""
        with self.lock:
            if "stages" not in self._made and "program" not in self._made:
                self._check_options()
                if made := _toolchain.run_in_worker(lower_from_ttir, self.ttir(), self.context):
                    program, self._lowering_seconds, self.context = made
                    check_program(program, self.context.target, self.function())
                    self._made["program"] = program
            self.binary()

    def _check_options(self) -> None:
        check_no_breakpoint(self.source.module.functions[0])
        check_options(self.context.options, self.context.target, self.source.module.functions[0].location)

    @once
    def traffic(self) -> Traffic:
        """The arguments that the kernel reads, and those that it writes."""
        return traffic(self.function())

    @once
    def has_dots(self) -> bool:
        return self.function().has_dots()

    def sign_precondition(self) -> Precondition | None:
        """What must hold of a launch for the divisions that were made unsigned to be right."""
        self.tile_stages()
        return self.context.precondition

    def tma_precondition(self) -> Precondition | None:
        """What must hold of a launch for its pointer accesses to be right as TMA copies or buffer instructions."""
        if "program" not in self._made:  # a worker gives the program and the context, but no stages
            self.stages()
        return self.context.copy_precondition

    def remarks(self, arguments: Mapping[int, int]) -> list[Remark]:
        """What the passes said. Remarks on accesses quote the integer arguments, so they are made anew for others."""
        stages, context = self.stages(), self.context
        if arguments == context.example_arguments:
            return context.remarks
        names = [stage.name for stage in stages]
        before_coalesce = stages[names.index("coalesce") - 1]
        again = Context(context.target, context.options, dict(arguments))
        pass_manager.run_passes(before_coalesce.module, ["coalesce"], again)
        return [*again.remarks, *(remark for remark in context.remarks if remark.pass_name != "coalesce")]

    def seconds(self) -> float:
        """What the steps made so far took, with the native tools as they took when they ran."""
        stages = self._made.get("stages") or self._made.get("tile_stages") or [self.source]
        native = sum(self.binary().seconds.values()) if "binary" in self._made else 0.0
        return sum(stage.seconds for stage in stages) + self._lowering_seconds + native
