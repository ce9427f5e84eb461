"""Edits PTX to avoid two bugs of ptxas 12.9, which a CUDA 12 driver's own assembler may share. CUDA 13 has neither."""

from __future__ import annotations

import re

_FP8_CONVERSION = re.compile(r"^(\s*)(cvt\.rn\.satfinite\.e[45]m[23]x2\.\w+)\s+(%rs\d+), ([^;]*);", re.MULTILINE)
# The permutation changes nothing, but ptxas does not see through it as it does through moves, shifts and masks.
_HIDDEN_CONVERSION = (
    r"\1{ .reg .b16 fp8_pair; .reg .b32 fp8_word; \2 fp8_pair, \4; cvt.u32.u16 fp8_word, fp8_pair; "
    r"prmt.b32 fp8_word, fp8_word, 0, 0x3210; cvt.u16.u32 \3, fp8_word; }"
)
_SYNCHRONIZATION = re.compile(r"^\t(fence\.proxy\.async|bar\.|wgmma\.wait_group|wgmma\.)", re.MULTILINE)


def for_cuda_12(ptx: str) -> str:
    """A second call changes nothing."""
    return _with_waits_apart_from_fences(_with_fp8_pairs_hidden(ptx))


def _with_fp8_pairs_hidden(ptx: str) -> str:
    """Where two converted pairs are packed into a word, ptxas merges one conversion with the packing.

    Any earlier use of that pair then reads a register that was never written. So does a word with the same pair twice.
    """
    return _FP8_CONVERSION.sub(_HIDDEN_CONVERSION, ptx)


def _with_waits_apart_from_fences(ptx: str) -> str:
    """ptxas can crash on a wait for wgmma that follows a proxy fence, unless a barrier stands between them."""
    previous = ""

    def separated(found: re.Match[str]) -> str:
        nonlocal previous
        needs_barrier = (previous, found[1]) == ("fence.proxy.async", "wgmma.wait_group")
        previous = found[1]
        return f"\tbar.warp.sync 0xffffffff;\n{found[0]}" if needs_barrier else found[0]

    return _SYNCHRONIZATION.sub(separated, ptx)
