"""Moves arithmetic and reads of LDS down to their first use.

The lowering finishes each tile op before it starts the next, so whole tiles are live at once. LLVM's scheduler for AMD
stays close to the order that it is given, and falls back on it when registers run short. Here a few reads stay ahead
of their use, to hide their latency.

Only the effects named here are ever passed. All else, such as a barrier, a fence or a branch, keeps its place.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from tilekit._backends.amd.lowering.primitives import GLOBAL, SHARED
from tilekit._codegen.emitter import Line, Reg

_READS_LDS = re.compile(rf"llvm\.load %.* : {SHARED} ->|amdgcn\.ds\.read\.tr")
_WRITES_LDS = re.compile(rf"llvm\.store %.*, {SHARED}$")
_LEAVES_LDS_ALONE = re.compile(
    rf"llvm\.(load|store) %.* {GLOBAL}"
    r'|amdgcn\.(mfma|wmma|make\.buffer|raw\.ptr\.buffer\.(load|store)"|update\.dpp|readlane|ds\.swizzle|ds\.bpermute)'
)
_READS_AHEAD = 6  # with fewer, each matrix instruction waits for LDS


def sunk(block: list[Line]) -> list[Line]:
    """The first ordering only finds out in which order the reads are needed."""
    ordered = _ordered(block, {})
    reads: list[Reg] = []
    from_reads: set[Reg] = set()
    for line in ordered:
        if not from_reads.isdisjoint(line.operands):  # a read whose address was itself read cannot start early
            from_reads.update(line.results)
        elif _is_read(line):
            reads += line.results
            from_reads.update(line.results)
    ahead = {read: reads[at + 1 : at + 1 + _READS_AHEAD] for at, read in enumerate(reads)}
    return _ordered(block, ahead) if reads else ordered


def _is_read(line: Line) -> bool:
    return not line.pure and _READS_LDS.search(line.text) is not None


def _ordered(block: list[Line], ahead: dict[Reg, list[Reg]]) -> list[Line]:
    """`ahead` has, for each read, those that start before its result is used."""
    ordered: list[Line] = []
    waiting: dict[Reg, Line] = {}  # by their results

    def place(regs: Sequence[Reg]) -> None:
        """The lines that make these, each after those that it needs."""
        pending = [*reversed(regs)]
        while pending:
            if (line := waiting.get(pending[-1])) is None:
                pending.pop()
            elif missing := [reg for reg in operands_of(line) if reg in waiting]:
                pending += reversed(missing)
            else:
                ordered.append(waiting.pop(pending.pop()))

    def operands_of(line: Line) -> list[Reg]:
        later = [read for reg in line.operands for read in ahead.get(reg, ())]
        return [*line.operands, *later]

    def place_all() -> None:
        used = {reg for line in waiting.values() for reg in line.operands}
        place([reg for reg in waiting if reg not in used])

    for line in block:
        if line.pure or _is_read(line):
            waiting[line.results[0]] = line
            continue
        place(operands_of(line))
        if _WRITES_LDS.search(line.text):
            place([reg for reg, each in waiting.items() if not each.pure])
        elif not _LEAVES_LDS_ALONE.search(line.text):
            place_all()
        ordered.append(line)
    place_all()
    return ordered
