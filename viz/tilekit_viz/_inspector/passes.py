"""The Passes view: what each pass is for, and what it changed."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from tilekit._inspection import pass_summary
from tilekit_viz._inspector import listings
from tilekit_viz._inspector.subject import Subject

# For a reader who knows Triton. A pass that is not here is described by its module's docstring.
_PURPOSES = {
    "frontend": "turns the kernel's Python into TTIR, with its helpers inlined.",
    "loaded": "is the IR as it was read.",
    "check-bounds": "adds a test of the bounds before each access.",
    "inline": "replaces each call with the function's body.",
    "fold": "computes constants and simplifies arithmetic.",
    "unroll": "unrolls the loops that ask for it.",
    "licm": "moves work that is the same in every iteration out of its loop.",
    "cse": "computes each repeated expression once.",
    "dce": "deletes what is never used.",
    "drop-signs": "makes // and % unsigned where indices are not negative, which is cheaper.",
    "use-block-scales": "gives the operands of tl.dot_scaled to the tensor cores as they are stored.",
    "bound-accumulation": "limits how many fp8 terms a dot adds at low precision.",
    "scalarize-steps": "advances one scalar offset in a loop, in place of a whole tile of pointers.",
    "squeeze-blocks": "loads and stores a descriptor's block as a matrix, if its other axes have one element.",
    "infer-descriptors": "turns loads and stores through pointers into TMA copies, where it can.",
    "split-program": "shares a program's tiles among the blocks of a cluster.",
    "use-buffers": "gives AMD's buffer instructions one base address and 32-bit offsets.",
    "expand-descriptors": "turns the descriptor accesses that cannot use TMA or TDM into pointer accesses.",
    "coalesce": "gives each load and store the layout that makes its accesses widest.",
    "accelerate-matmul": "chooses the tensor-core instruction and the layout of each dot.",
    "schedule": "pipelines loops: it prefetches loads, specializes warps and overlaps dots with other work.",
    "assign-layouts": "gives every other tile a layout, and inserts the conversions that remain.",
    "stage-stores": "sends stored tiles through shared memory to TMA or TDM.",
    "prepare-tiles": "locates a block's next tile, and loads small parts of the epilogue, while dots run.",
    "defer-stores": "spreads a tile's store over the next tile's dots.",
    "allocate-shared": "gives each buffer its place in shared memory.",
    "insert-barriers": "adds the barriers that keep threads from racing on shared memory.",
    "insert-fences": "adds the fences that order asynchronous copies and the threads' own accesses.",
    "check-lockstep": "checks that the schedule cannot deadlock.",
}


class Passes:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    @cached_property
    def lines(self) -> list[list[listings.Line]]:
        """The IR after each pass."""
        return [listings.ir_lines(stage.module, self._subject.source) for stage in self._subject.stages]

    @cached_property
    def diffs(self) -> list[list[listings.Line]]:
        return list(map(listings.diff, [[], *self.lines], self.lines))

    def summaries(self) -> list[dict[str, Any]]:
        return [
            {
                "name": stage.name,
                "purpose": _PURPOSES.get(stage.name) or pass_summary(stage.name),
                "ms": 1000 * stage.seconds,
                "added": sum(line.mark == "+" for line in diff),
                "removed": sum(line.mark == "-" for line in diff),
                "rows": sorted({line.row for line in diff if line.mark in ("+", "-") and line.row is not None}),
            }
            for stage, diff in zip(self._subject.stages, self.diffs)
        ]
