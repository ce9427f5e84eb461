"""Keeps CUDA 12's assemblers from miscompiling conversions to fp8.

When two converted pairs are packed into a word, ptxas 12.9 merges one conversion with the packing. Any earlier use of
that pair then reads a register that was never written. So does a word that holds the same pair twice. CUDA 13 is right.
"""

from __future__ import annotations

import re

_CONVERSION = re.compile(r"^(\s*)(cvt\.rn\.satfinite\.e[45]m[23]x2\.\w+)\s+(%rs\d+), ([^;]*);", re.MULTILINE)
# The permutation changes nothing, but ptxas does not see through it as it does through moves, shifts and masks.
_HIDDEN = (
    r"\1{ .reg .b16 fp8_pair; .reg .b32 fp8_word; \2 fp8_pair, \4; cvt.u32.u16 fp8_word, fp8_pair; "
    r"prmt.b32 fp8_word, fp8_word, 0, 0x3210; cvt.u16.u32 \3, fp8_word; }"
)


def with_fp8_pairs_hidden(ptx: str) -> str:
    return _CONVERSION.sub(_HIDDEN, ptx)
