"""Computes a tile as its transpose, from the dots that make it, if later dots mostly want it that way round.

Attention's backward pass is often written `tl.dot(p.T, do)`, where `p` comes from `tl.dot(q, k.T)`. That transpose
moves `p` between threads. Computed from `tl.dot(k, q.T)`, it is already where the next dot wants it.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilekit._context import Context
from tilekit._ir import Block, Builder, Effect, Function, Op, Value, effects_of
from tilekit._ir.loops import loops_in
from tilekit._ir.rewriter import replace_op
from tilekit._passes.layout.swap_operands import is_plain_matrix, swap, transposed, transposed_type
from tilekit._passes.simplify.cse import cse
from tilekit._passes.simplify.dce import dce
from tilekit._passes.simplify.fold import fold
from tilekit._passes.simplify.licm import licm

_WARP_ROWS = 16


def transpose_chains(function: Function, context: Context) -> None:
    if context.target.vendor != "nvidia" or not context.allows("swap") or function.attrs.get("tk.explicit"):
        return
    chains = [_chain_in(loop.body) for loop in loops_in(function.body)]
    chains = [chain for chain in chains if chain and _gains(chain, context)]
    for op in (op for chain in chains for op in chain):
        if op.name == "tt.dot":
            message = "This dot is computed as its transpose, because later dots want its result that way round."
            context.remark("applied", op.location, message)
            swap(op)
        else:
            _transpose_elementwise(op)
    if chains:
        context.applied.add("swap")
        for clean_up in fold, dce, licm, cse:
            clean_up(function)


def _first_operands(body: Block) -> list[Value]:
    return list(dict.fromkeys(op["a"] for op in body.ops if op.name == "tt.dot" and is_plain_matrix(op)))


def _turned_operands(body: Block) -> list[Value]:
    """The tiles whose transposes are first operands."""
    transposes = (operand.made_by("tt.trans") for operand in _first_operands(body))
    return [op["src"] for op in transposes if op and tuple(op.attrs["order"]) == (1, 0)]


def _chain_in(body: Block) -> list[Op]:
    """In order: the dots that start afresh on each iteration, and the elementwise ops from them to such tiles."""
    needed = set(_turned_operands(body))
    for op in reversed(body.ops):
        if _is_elementwise(op) and op.result in needed:
            needed.update(op.operands)
    chain: dict[Value, Op] = {}
    for op in body.ops:
        starts = op.name == "tt.dot" and op["c"].constant is not None and op["a"].element.bits == 16
        continues = _is_elementwise(op) and any(operand in chain for operand in op.operands)
        if (starts or continues) and op.result in needed:
            chain[op.result] = op
    return list(chain.values())


def _is_elementwise(op: Op) -> bool:
    """Hints and inline assembly may depend on which axis is which."""
    is_pure = op.definition.elementwise and effects_of(op) is Effect.NONE and len(op.results) == 1
    return is_pure and op.name not in ("tk.hint", "tt.elementwise_inline_asm")


def _gains(chain: Sequence[Op], context: Context) -> bool:
    """Fewer operands must be left to transpose, and the new rows must give each warp some."""
    body, tiles = chain[0].block, {op.result for op in chain}
    straight, turned = (len(tiles.intersection(found(body))) for found in (_first_operands, _turned_operands))
    return turned > straight and all(tile.shape[1] >= _WARP_ROWS * context.options.num_warps for tile in tiles)


def _transpose_elementwise(op: Op) -> None:
    builder = Builder.before(op)
    operands = [transposed(builder, operand) if operand.shape else operand for operand in op.operands]
    turned = builder.value(op.name, operands, transposed_type(op.result), **op.attrs)
    turned.name = op.result.name
    replace_op(op, [transposed(builder, turned)])
