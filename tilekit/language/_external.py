"""Code from outside the language, applied to each element: library functions, PTX and scalar helpers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilekit._frontend.build_state import builder, refuse
from tilekit._frontend.calls import builtin
from tilekit._frontend.casts import fill, fits
from tilekit._frontend.debugging import untraced
from tilekit._frontend.dtypes import dtype as DType
from tilekit._frontend.operators import dtype_of
from tilekit._frontend.shapes import broadcast_all, common_shape, reshaped
from tilekit._frontend.values import (
    Operand,
    checked_dtype,
    emit,
    ir_type,
    refuse_pointers,
    static_int,
    tensor,
    to_tensor,
)
from tilekit._ir import Block, Value
from tilekit._ir.types import TensorType
from tilekit.language._tiles import interleave, split

Overloads = Mapping[tuple[DType, ...], tuple[str, DType]]


def _accepts(wanted: DType, x: Operand) -> bool:
    if isinstance(x, tensor):
        return x.dtype == wanted
    return wanted.is_floating() or (isinstance(x, int) and fits(x, wanted))


def call_library(name: str, overloads: Overloads, args: Sequence[Operand], is_pure: bool = True) -> Operand:
    given = tuple(map(dtype_of, args))
    usable = (types for types in overloads if len(types) == len(args) and all(map(_accepts, types, args)))
    types = given if given in overloads else next(usable, None)
    if types is None:
        refuse_pointers(f"An operand of {name}", *args)
        forms = " or ".join(f"({', '.join(map(str, types))})" for types in overloads)
        raise refuse(f"{name} takes {forms}, not ({', '.join(map(str, given))}).", "Convert with .to() first.")
    symbol, result = overloads[types]
    shape = common_shape(args)
    operands = [fill(x, element, shape) for x, element in zip(args, types)]
    return emit("tt.extern_elementwise", operands, result, shape, symbol=symbol, **{} if is_pure else {"pure": False})


@builtin
def extern_elementwise(
    lib_name: str, lib_path: str, args: Sequence[Operand], arg_type_symbol_dict: Overloads, is_pure: bool
) -> Operand:
    """Call the function of libdevice that the table gives for these arguments' types."""
    symbols = [symbol for symbol, _ in arg_type_symbol_dict.values()]
    if not all(symbol.startswith("__nv_") for symbol in symbols):
        raise refuse(f"{symbols[0]} is not in libdevice, and no other library is linked.", "Write it as a @jit helper.")
    return call_library(symbols[0], arg_type_symbol_dict, args, is_pure)


def _registers_for(count: int, bits: int) -> int:
    """Narrow elements share a 32-bit register, in which each takes at least a byte."""
    per_register = max(32 // max(bits, 8), 1)
    return (count + per_register - 1) // per_register


@builtin
def inline_asm_elementwise(
    asm: str, constraints: str, args: Sequence[Operand], dtype: DType | Sequence[DType], is_pure: bool, pack: int
) -> Operand:
    """Run PTX on `pack` elements at a time."""
    operands = broadcast_all(*map(to_tensor, args))
    shape = common_shape(operands)
    elements = [checked_dtype(element) for element in (dtype if isinstance(dtype, tuple) else [dtype])]
    pack = static_int(pack, "pack")
    registers = [_registers_for(pack, element.primitive_bitwidth) for element in (*elements, *map(dtype_of, operands))]
    named = [part.strip() for part in constraints.split(",") if part.strip() and part.strip()[0] != "~"]
    if pack < 1 or len(named) != sum(registers):
        outputs = sum(registers[: len(elements)])
        raise refuse(
            f"With pack={pack} the assembly has {outputs} outputs and {sum(registers) - outputs} inputs, "
            f"but there are {len(named)} constraints."
        )
    attrs = {"asm_string": asm, "constraints": ",".join(constraints.replace(",", " ").split())}
    handles, types = [x.handle for x in operands], [ir_type(element, shape) for element in elements]
    op = builder().op("tt.elementwise_inline_asm", handles, types, pure=bool(is_pure), packed_element=pack, **attrs)
    results = tuple(map(tensor, op.results, elements))
    return results if isinstance(dtype, tuple) else results[0]


def _over_tiles(block: Block, tiles: dict[Value, Value], shape: tuple[int, ...]) -> None:
    """Repeat scalar code on tiles. Both arms of a branch are computed, and each element takes its own."""
    for op in block.ops:
        if op.name == "scf.if":
            for arm in op.regions:
                _over_tiles(arm, tiles, shape)
            for result, *sides in zip(op.results, *(arm.terminator.operands for arm in op.regions)):
                tiles[result] = builder().select(tiles[op["condition"]], *(tiles[side] for side in sides))
        elif op.name == "arith.constant" or (op.definition.elementwise and not op.definition.effects):
            copy = builder().insert(op.clone(tiles))
            for result in copy.results:
                result.type = TensorType(shape, result.element)
        elif op.name != "scf.yield":
            builder().location = op.location
            raise refuse(
                "A function given to map_elementwise may only compute and branch.",
                "Unroll its loops with tl.static_range, or write it for whole tiles.",
            )


def _dealt(row: Operand, hands: int) -> list[Operand]:
    """Every `hands`-th element, from each start."""
    if hands == 1:
        return [row]
    even, odd = (_dealt(half, hands // 2) for half in split(reshaped(row, (row.numel // 2, 2))))
    return [hand for pair in zip(even, odd) for hand in pair]


def _collected(hands: list[Operand]) -> Operand:
    return hands[0] if len(hands) == 1 else interleave(_collected(hands[::2]), _collected(hands[1::2]))


@builtin
def map_elementwise(scalar_fn: Callable[..., Any], *args: Operand, pack: int = 1) -> Operand:
    """Apply a helper that takes scalars, and may branch on them, to each element."""
    operands = broadcast_all(*map(to_tensor, args))
    shape, count = operands[0].shape, operands[0].numel
    if pack < 1 or count % pack:
        raise refuse(f"pack={pack} does not divide the tile's {count} elements.")
    if pack > 1 or not shape:
        operands = [hand for x in operands for hand in _dealt(reshaped(x, (count,)), pack)]
    with builder().inside(Block(x.dtype.ir for x in operands)) as body, untraced():
        returned = scalar_fn(*(tensor(value, x.dtype) for value, x in zip(body.arguments, operands)))
        scalars = [to_tensor(x) for x in (returned if isinstance(returned, tuple) else [returned])]
    tiles = {value: x.handle for value, x in zip(body.arguments, operands)}
    _over_tiles(body, tiles, operands[0].shape)
    parts = [tensor(tiles[x.handle], x.dtype) for x in scalars]
    results = tuple(reshaped(_collected(parts[at : at + pack]), shape) for at in range(0, len(parts), pack))
    return results if isinstance(returned, tuple) else results[0]
