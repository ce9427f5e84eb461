"""16-bit floats, two at a time: their arithmetic, and their conversion from small integers by setting bits."""

from __future__ import annotations

from collections.abc import Sequence

from tilekit._backends.nvidia.lowering.primitives import ptx
from tilekit._codegen.emitter import Reg
from tilekit._codegen.state import Lowering, Tile, rule, shared_rule
from tilekit._ir import Op, Value

# The float whose last mantissa bit is worth one, and the bits of that mantissa: 1024.0 in fp16, and 128.0 in bf16.
_BIAS = {"f16": 0x6400, "bf16": 0x4300}
_MANTISSA_BITS = {"f16": 10, "bf16": 7}
_BOTH_HALVES = 0x10001
_INSTRUCTIONS = {"arith.addf": "fadd", "arith.subf": "fsub", "arith.mulf": "fmul"}


def _can_pair(state: Lowering, tile: Value) -> bool:
    type_ = str(tile.element)
    has_instructions = type_ == "f16" or (type_ == "bf16" and state.target.capability >= 80)
    return has_instructions and bool(state.register_layout(tile).register)


def _on_pairs(state: Lowering, name: str, lhs: Sequence[Reg], rhs: Sequence[Reg], type_: str) -> Tile:
    """The operands are words that hold two floats each."""
    emit, tile = state.emit, []
    for words in zip(lhs, rhs):
        left, right = (emit.cast("bitcast", word, f"vector<2x{type_}>") for word in words)
        tile += emit.unpack(emit.cast("bitcast", emit.binary(name, left, right), "i32"), type_)
    return tile


def _is_paired(tile: Tile) -> bool:
    first, second = tile[0].origin, tile[1].origin
    return first[0] == second[0] == "fptrunc" or (first[0] == second[0] == "part" and first[1] is second[1])


@rule(" ".join(_INSTRUCTIONS), "nvidia")
def _arithmetic(state: Lowering, op: Op) -> Sequence[Tile] | None:
    tiles = [state[value] for value in op.operands]
    if not _can_pair(state, op.result) or not any(map(_is_paired, tiles)):
        return shared_rule(op)(state, op)
    lhs, rhs = map(state.to_words, tiles)
    return [_on_pairs(state, _INSTRUCTIONS[op.name], lhs, rhs, str(op.result.element))]


@rule("tt.join", "nvidia")
def _joined(state: Lowering, op: Op) -> Sequence[Tile] | None:
    """Joined halves are mostly two parts of one word, so the arithmetic that follows takes them as a pair."""
    tiles = shared_rule(op)(state, op)
    if not tiles or not _can_pair(state, op.result):
        return tiles
    return [state.from_words(state.to_words(tiles[0]), str(op.result.element))]


@rule("arith.extf", "nvidia")
def _after_rounding(state: Lowering, op: Op) -> Sequence[Tile] | None:
    """To round one float to bf16 takes the special-function pipe, but to round two at once does not."""
    tile = state[op["src"]]
    if (tile[0].type, tile[0].origin[0]) != ("bf16", "fptrunc") or not _can_pair(state, op["src"]):
        return shared_rule(op)(state, op)
    halves = state.from_words(state.to_words(tile), "bf16")
    return [[state.primitives.widen(half, str(op.result.element)) for half in halves]]


@rule("arith.sitofp arith.uitofp", "nvidia")
def _from_integers(state: Lowering, op: Op) -> Sequence[Tile] | None:
    """The instruction for this runs at an eighth of the speed of arithmetic.

    But a small integer in the mantissa of the bias gives the sum of the two, and the difference of two such is exact.
    """
    terms = _biased_terms(state, op) if _can_pair(state, op.result) and op["src"].element.bits > 1 else None
    return shared_rule(op)(state, op) if terms is None else [_on_pairs(state, "fsub", *terms, str(op.result.element))]


def _biased_terms(state: Lowering, op: Op) -> tuple[list[Reg], list[Reg]] | None:
    """Words of floats whose differences are the integers."""
    source, type_, is_signed = op["src"], str(op.result.element), op.name == "arith.sitofp"
    bias, room, info = _BIAS[type_], _MANTISSA_BITS[type_], state.info[source]

    def fits(value: Value) -> bool:
        return state.info[value].low >= 0 and state.info[value].high < 1 << room

    def biased(value: Value, bits: int, flipped: int = 0) -> list[Reg]:
        return [_masked(state, word, (1 << bits) - 1, bias | flipped) for word in _low_halves(state, value, bits)]

    def unsigned_bits(value: Value) -> int:
        return state.info[value].high.bit_length()

    def constants(number: int) -> list[Reg]:
        return [state.emit.constant(number * _BOTH_HALVES)] * (len(state[source]) // 2)

    if fits(source):
        return biased(source, unsigned_bits(source)), constants(bias)
    if not is_signed:
        return (biased(source, 8), constants(bias)) if source.element.bits == 8 <= room else None
    if (difference := source.made_by("arith.subi")) and all(map(fits, difference.operands)):
        lhs, rhs = (biased(value, unsigned_bits(value)) for value in difference.operands)
        return lhs, rhs
    magnitude_bits = max(info.high, -info.low - 1).bit_length()
    sign = 1 << magnitude_bits
    if magnitude_bits < room:  # flipping the sign bit adds its weight
        return biased(source, magnitude_bits + 1, flipped=sign), constants(bias | sign)
    if magnitude_bits == room:  # in the lowest bit of the exponent, the sign bit doubles the bias
        words = _low_halves(state, source, room + 1)
        lhs, rhs = ([_masked(state, word, mask, bias) for word in words] for mask in (sign - 1, sign))
        return (lhs, rhs) if not bias & sign else None
    return None


def _masked(state: Lowering, word: Reg, mask: int, flipped: int) -> Reg:
    """(word & mask) ^ flipped in both halves. The assembler would spend two instructions on the two constants."""
    masks, flips = (state.emit.constant(number * _BOTH_HALVES) for number in (mask, flipped))
    return ptx(state.emit, "lop3.b32 #, %, %, %, 0x6a;", word, masks, flips, results=["i32"], pure=True)[0]


def _low_halves(state: Lowering, integers: Value, bits: int) -> list[Reg]:
    """A word for each two integers. Only the lowest `bits` of each half are sure to be theirs."""
    emit = state.emit
    if (masking := integers.made_by("arith.andi")) and state.info[masking["rhs"]].value == (1 << bits) - 1:
        integers = masking["lhs"]

    def place(reg: Reg) -> tuple[Reg, int]:
        """A word that holds the register, and its first byte there."""
        if reg.origin[0] == "part" and reg.origin[1].bits <= 32 and bits <= reg.bits:
            return emit.resize(reg.origin[1], "i32"), reg.origin[2] * reg.bits // 8
        return emit.resize(reg, "i32", signed=True), 0

    tile, words = state[integers], []
    for (low, low_byte), (high, high_byte) in zip(map(place, tile[::2]), map(place, tile[1::2])):
        # Each hexadecimal digit of the selector picks one of the eight bytes of the two words.
        picked = low_byte, (low_byte + 1) % 4, 4 + high_byte, 4 + (high_byte + 1) % 4
        selector = sum(byte << 4 * position for position, byte in enumerate(picked))
        words += ptx(emit, "prmt.b32 #, %, %, %;", low, high, selector, results=["i32"], pure=True)
    return words
