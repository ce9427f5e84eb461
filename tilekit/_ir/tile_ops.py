"""The ops that the front end emits: arithmetic, shapes, global memory and control flow."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from tilekit._ir.core import Op, Value, flows
from tilekit._ir.definition import Effect, declare, require
from tilekit._ir.types import I1, I32, I64, DescriptorType, PointerType, ScalarType, TensorType
from tilekit._layouts import padded_shape

ACCUMULATES = "tk.accumulates"  # marks an atomic that is no signal to any program, and so orders no other access
LOOKUP = "tk.lookup"  # marks a load from a table so small that it stays in L1, and any layout reads it as fast
RESHAPES = ("tt.broadcast", "tt.expand_dims")  # the ops that give a tile more axes, or longer ones
LOADS = ("tt.load", "tt.descriptor_load")  # the ops that read a tile from global memory

INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = ("oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge", "ult", "ule", "une", "uno")
DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")
ATOMIC_OPERATIONS = ("and", "or", "xor", "add", "fadd", "max", "min", "umax", "umin", "exch")
_MEMORY_IN_PTX = re.compile(r"\[|\b(bar|barrier|call|fence|membar|griddepcontrol)\b")


def is_integer(value: Value) -> bool:
    return isinstance(value.element, ScalarType) and not value.element.is_float


def _one_type(values: Sequence[Value]) -> None:
    require(all(value.type == values[0].type for value in values), "its operands and result must have one type")


def _prefixed(prefix: str, names: str) -> str:
    return " ".join(f"{prefix}.{name}" for name in names.split())


# Arithmetic


@declare("arith.constant")
def _constant(op: Op) -> None:
    """`value` is one number, repeated over a tensor. Integers are held as `wrap` gives them."""
    require(isinstance(op.attrs.get("value"), float if op.result.element.is_float else int), "it needs a value")


_INTEGER_BINARY = "addi subi muli divsi divui remsi remui andi ori xori shli shrsi shrui minsi maxsi minui maxui"


@declare(_prefixed("arith", _INTEGER_BINARY) + " tt.mulhiui", "lhs rhs", elementwise=True)
@declare("math.absi", "src", elementwise=True)
def _integer_arithmetic(op: Op) -> None:
    _one_type([*op.operands, op.result])
    require(is_integer(op.result), "it takes integers")


_FLOAT_BINARY = "addf subf mulf divf remf minnumf maxnumf minimumf maximumf"
_FLOAT_UNARY = "absf exp exp2 log log2 sin cos sqrt rsqrt erf floor ceil"


@declare(_prefixed("arith", _FLOAT_BINARY) + " tt.precise_divf", "lhs rhs", elementwise=True)
@declare(_prefixed("math", _FLOAT_UNARY) + " arith.negf tt.precise_sqrt", "src", elementwise=True)
@declare("math.fma", "a b c", elementwise=True)
def _float_arithmetic(op: Op) -> None:
    _one_type([*op.operands, op.result])
    require(op.result.element.is_float and op.result.element.bits > 8, "it takes floats of 16 bits or more")


@declare("arith.cmpi arith.cmpf", "lhs rhs", elementwise=True)
def _compare(op: Op) -> None:
    _one_type(op.operands)
    is_float = op.name == "arith.cmpf"
    require(op["lhs"].element.is_float == is_float and op.result.element is I1, "its types do not fit")
    require(op.attrs.get("predicate") in (FLOAT_PREDICATES if is_float else INTEGER_PREDICATES), "bad predicate")


@declare("arith.select", "condition true false", elementwise=True)
def _select(op: Op) -> None:
    """The condition alone may be a scalar while the rest are tensors."""
    _one_type([op["true"], op["false"], op.result])
    require(op["condition"].element is I1, "its condition must be i1")


# Whether the source and the result are floats, and the sign of the change in width (None: any).
_CASTS = {
    "arith.extsi": (False, False, 1),
    "arith.extui": (False, False, 1),
    "arith.trunci": (False, False, -1),
    "arith.extf": (True, True, 1),
    "arith.truncf": (True, True, -1),
    "arith.sitofp": (False, True, None),
    "arith.uitofp": (False, True, None),
    "arith.fptosi": (True, False, None),
    "arith.fptoui": (True, False, None),
    "tt.fp_to_fp": (True, True, None),
    "tt.int_to_ptr": (False, False, 0),
    "tt.ptr_to_int": (False, False, 0),
}


@declare(" ".join(_CASTS), "src", elementwise=True)
def _cast(op: Op) -> None:
    """Every cast to or from fp8, and any with `rounding="rtz"`, is a tt.fp_to_fp. Narrowing to fp8 saturates."""
    source, result = op["src"].element, op.result.element
    from_float, to_float, direction = _CASTS[op.name]
    change = (result.bits > source.bits) - (result.bits < source.bits)
    fits = source.is_float == from_float and result.is_float == to_float and direction in (None, change)
    require(fits, f"it cannot turn {source} into {result}")


@declare("tt.bitcast", "src", elementwise=True)
def _bitcast(op: Op) -> None:
    require(op["src"].element.bits == op.result.element.bits, "it must keep the width")


@declare("tt.extern_elementwise", "operands*", elementwise=True)
def _extern(op: Op) -> None:
    """`symbol` is a function of libdevice, such as __nv_tanhf."""
    require(op.attrs.get("symbol"), "it needs a symbol")


@declare("tt.elementwise_inline_asm", "operands*", attrs={"pure": True, "packed_element": 1}, elementwise=True)
def _inline_asm(op: Op) -> None:
    require("asm_string" in op.attrs and "constraints" in op.attrs, "it needs asm_string and constraints")


@declare("tk.hint", "src", elementwise=True)
def _hint(op: Op) -> None:
    """Its operand, with the user's hint of `divisibility`, `contiguity` or `constancy` for each dimension."""
    _one_type([op["src"], op.result])
    require(
        all(len(numbers) == max(len(op.result.shape), 1) for numbers in op.attrs.values()), "one number a dimension"
    )


# Shapes


@declare("tt.get_program_id tt.get_num_programs")
def _grid(op: Op) -> None:
    require(op.attrs.get("axis") in (0, 1, 2) and op.result.type is I32, "it gives an i32 for axis 0, 1 or 2")


@declare("tt.make_range")
def _make_range(op: Op) -> None:
    require(op.result.true_shape == (op.attrs["end"] - op.attrs["start"],) and op.result.element is I32, "bad type")


def _moves_elements(op: Op, shape: Sequence[int]) -> None:
    require(all(result.element == op.operands[0].element for result in op.results), "it must keep the element type")
    require(all(result.shape == tuple(shape) for result in op.results), f"its result must have shape {tuple(shape)}")


@declare("tt.splat", "src")
def _splat(op: Op) -> None:
    require(isinstance(op.result.type, TensorType) and op.result.element == op["src"].type, "it takes a scalar")


@declare("tt.unsplat", "src")
def _unsplat(op: Op) -> None:
    require(set(op["src"].shape) == {1}, "it takes a tensor of one element")
    _moves_elements(op, ())


@declare("tt.broadcast", "src")
def _broadcast(op: Op) -> None:
    source, result = op["src"].shape, op.result.shape
    require(len(source) == len(result) and all(a in (1, b) for a, b in zip(source, result)), "only 1 broadcasts")
    _moves_elements(op, result)


@declare("tt.expand_dims", "src")
def _expand_dims(op: Op) -> None:
    shape, axis = op["src"].shape, op.attrs["axis"]
    _moves_elements(op, (*shape[:axis], 1, *shape[axis:]))


@declare("tt.reshape", "src")
def _reshape(op: Op) -> None:
    require(math.prod(op["src"].shape) == math.prod(op.result.shape), "it must keep the number of elements")
    _moves_elements(op, op.result.shape)


@declare("tt.trans", "src")
def _trans(op: Op) -> None:
    require(sorted(op.attrs["order"]) == list(range(len(op["src"].shape))), "its order must be a permutation")
    _moves_elements(op, [op["src"].shape[axis] for axis in op.attrs["order"]])


@declare("tt.join", "lhs rhs")
def _join(op: Op) -> None:
    _one_type(op.operands)
    require(op["lhs"].shape, "it takes tensors")
    _moves_elements(op, (*op["lhs"].shape, 2))


@declare("tt.split", "src")
def _split(op: Op) -> None:
    require(len(op["src"].shape) > 1 and op["src"].shape[-1] == 2 == len(op.results), "it takes pairs of tensors")
    _moves_elements(op, op["src"].shape[:-1])


@declare("tt.gather", "src indices")
def _gather(op: Op) -> None:
    require(is_integer(op["indices"]) and 0 <= op.attrs["axis"] < len(op["src"].shape), "bad indices or axis")
    _moves_elements(op, op["indices"].shape)


@declare("tt.histogram", "src mask?")
def _histogram(op: Op) -> None:
    require(is_integer(op["src"]) and len(op["src"].shape) == len(op.result.shape) == 1, "it takes a row of integers")


@declare("tt.reduce", "operands*")
@declare("tt.scan", "operands*", attrs={"reverse": False})
def _combine(op: Op) -> None:
    """The region takes the scalars of the left side, then those of the right. A row reduces to a scalar."""
    shape, axis = op.operands[0].shape, op.attrs["axis"]
    require(0 <= axis < len(shape) and all(value.shape == shape for value in op.operands), "bad axis or shapes")
    elements = [value.element for value in op.operands]
    (body,) = op.regions
    require([value.type for value in body.arguments] == 2 * elements, "its region must take two of each element")
    require([value.type for value in body.terminator.operands] == elements, "its region must return the elements")
    kept = shape if op.name == "tt.scan" else shape[:axis] + shape[axis + 1 :]
    require([(r.shape, r.element) for r in op.results] == [(kept, e) for e in elements], "bad result types")


TF32_BITS = -1 << 13  # those of a float32 that a tf32 dot reads
_ANY_NUMBER_OF_TERMS = 2**30  # as Triton writes it


@declare("tt.dot", "a b c scales*", attrs={"inputPrecision": "tf32"}, is_dot=True)
def check_dot(op: Op) -> None:
    """a @ b + c, of rank 2 or batched. `inputPrecision` (tf32, tf32x3 or ieee) matters for f32 operands alone.

    A dot has `scales`, one tile for each operand, only where the tensor cores will apply them.
    """
    a, b, c = op["a"].shape, op["b"].shape, op["c"].shape
    require(len(a) == len(b) and len(a) in (2, 3) and a[:-2] == b[:-2] and a[-1] == b[-2], "its shapes do not multiply")
    require(c == (*a[:-1], b[-1]) and op["a"].element.bits == op["b"].element.bits, "its operands do not fit")
    _one_type([op["c"], op.result])


def imprecise_terms(dot: Op) -> int | None:
    """How many terms an fp8 dot may add up with fewer bits than float32 has; None for any number."""
    bound, element = dot.attrs.get("maxNumImpreciseAcc", _ANY_NUMBER_OF_TERMS), dot["a"].element
    return bound if element.is_float and element.bits == 8 and bound < _ANY_NUMBER_OF_TERMS else None


# Global memory


def _accesses(op: Op, data: Sequence[Value | None], mask: Value | None) -> None:
    pointer = op["ptr"].element
    require(isinstance(pointer, PointerType), "it takes pointers")
    assert isinstance(pointer, PointerType)
    require(all(value.element == pointer.pointee for value in data if value), f"its data must be {pointer.pointee}")
    require(mask is None or mask.element is I1, "its mask must be i1")


@declare("tt.addptr", "ptr offset", elementwise=True)
def _addptr(op: Op) -> None:
    """The offset counts elements and is sign-extended."""
    _one_type([op["ptr"], op.result])
    require(isinstance(op.result.element, PointerType) and is_integer(op["offset"]), "it adds integers to pointers")


@declare(
    "tt.load",
    "ptr mask? other?",
    attrs={"cache": "", "evict": "", "isVolatile": False},
    effects=Effect.READ,
    elementwise=True,
)
def _load(op: Op) -> None:
    """`cache` is ca, cg or cv; `evict` is evict_first or evict_last. With no `other`, masked elements are zero."""
    _accesses(op, [op.result, op.get("other")], op.get("mask"))


@declare("tt.store", "ptr value mask?", attrs={"cache": "", "evict": ""}, effects=Effect.WRITE, elementwise=True)
def _store(op: Op) -> None:
    _accesses(op, [op["value"]], op.get("mask"))


_ATOMIC = Effect.READ | Effect.WRITE | Effect.SYNC
_ORDERING = {"sem": "acq_rel", "scope": "gpu"}


@declare("tt.atomic_rmw", "ptr value mask?", attrs=_ORDERING, effects=_ATOMIC, elementwise=True)
def _atomic_rmw(op: Op) -> None:
    require(op.attrs.get("operation") in ATOMIC_OPERATIONS, "it needs an operation")
    _accesses(op, [op["value"], op.result], op.get("mask"))


@declare("tt.atomic_cas", "ptr expected value mask?", attrs=_ORDERING, effects=_ATOMIC, elementwise=True)
def _atomic_cas(op: Op) -> None:
    """Only a padded tile has a mask."""
    _accesses(op, [op["expected"], op["value"], op.result], op.get("mask"))


@declare("tt.make_tensor_descriptor", "base extents*", attrs={"padding": "zero"})
def _make_descriptor(op: Op) -> None:
    """`extents` are the array's shape (i32), then its strides (i64, in elements; the last is 1)."""
    rank = len(op.result.shape)
    require(isinstance(op.result.type, DescriptorType), "it gives a descriptor")
    require(op["base"].type == PointerType(op.result.element), "its base must point to its elements")
    require([value.type for value in op.rest] == [I32] * rank + [I64] * rank, "it takes a shape and strides")


def kept_axes(block: Sequence[int], rank: int) -> list[int]:
    """Of a descriptor's block, in a tile of a lower rank. The first axes of one go, but never the last axis."""
    units = [axis for axis, extent in enumerate(block[:-1]) if extent == 1]
    dropped = units[: max(len(block) - rank, 0)]
    return [axis for axis in range(len(block)) if axis not in dropped]


def tile_of(access: Op) -> Value:
    """The tile or buffer that an access through a descriptor moves."""
    return access.result if access.results else access.operands[1]


def tile_axes(access: Op) -> list[int]:
    return kept_axes(access["desc"].shape, len(tile_of(access).shape))


def block_as_tile(access: Op) -> tuple[int, ...]:
    return tuple(access["desc"].shape[axis] for axis in tile_axes(access))


def check_block_access(op: Op) -> None:
    descriptor, tile = op["desc"], tile_of(op)
    require(isinstance(descriptor.type, DescriptorType), "it takes a descriptor")
    require([value.type for value in op.rest] == [I32] * len(descriptor.shape), "it takes an i32 offset a dimension")
    block = block_as_tile(op)
    require(
        tile.shape in (block, padded_shape(block)) and tile.element == descriptor.element,
        f"the descriptor moves {descriptor.shape} blocks of {descriptor.element}, "
        f"but the tile is {tile.shape} of {tile.element}",
    )


@declare("tt.descriptor_load", "desc offsets*", effects=Effect.READ)
def _descriptor_load(op: Op) -> None:
    require(len(op.results) == 1, "it has one result")
    check_block_access(op)


declare("tt.descriptor_store", "desc value offsets*", effects=Effect.WRITE)(check_block_access)


# Control flow and reports


@declare("scf.yield tt.return tt.reduce.return tt.scan.return", "values*", terminator=True)
@declare("scf.condition", "condition values*", terminator=True)
def _terminator(op: Op) -> None:
    require(op is op.block.terminator, "it must end its block")


def check_flows(op: Op) -> None:
    for sources, targets in flows(op):
        require([v.type for v in sources] == [v.type for v in targets], "the values it passes on change type")


@declare("scf.for", "lower upper step inits*")
def _for(op: Op) -> None:
    """Runs while the induction variable is below `upper`, signed; `step` is positive.

    The attributes `tt.num_stages`, `tt.flatten` and `tt.warp_specialize` come from tl.range.
    """
    _one_type([*op.operands[:3], op.regions[0].arguments[0]])
    require(op["lower"].type in (I32, I64), "its bounds must be i32 or i64")
    check_flows(op)


@declare("scf.if", "condition")
@declare("scf.while", "inits*")
def _two_regions(op: Op) -> None:
    require(len(op.regions) == 2, "it needs two regions")
    test = op if op.name == "scf.if" else op.regions[0].terminator
    require(test.name in ("scf.if", "scf.condition") and test["condition"].type is I1, "it needs a scalar condition")
    check_flows(op)


@declare("tt.call", "arguments*", effects=Effect.UNKNOWN)
def _call(op: Op) -> None:
    """Only loaded IR has calls, until the inline pass."""
    require(op.attrs.get("callee"), "it needs a function to call")


@declare("ttg.barrier", effects=Effect.SYNC, is_barrier=True)
def no_results(op: Op) -> None:
    require(not op.results, "it has no results")


@declare("tt.print", "values*", attrs={"prefix": "", "hex": False, "isSigned": ()}, effects=Effect.REPORT)
def _print(op: Op) -> None:
    require(len(op.attrs["isSigned"]) == len(op.operands), "it needs the signedness of each value")


@declare("tt.assert", "condition", attrs={"message": ""}, effects=Effect.REPORT)
@declare("llvm.intr.assume", "condition", effects=Effect.REPORT)
def _claim(op: Op) -> None:
    require(op["condition"].element is I1, "its condition must be i1")


def is_volatile(op: Op) -> bool:
    """Whether a load or store goes past the caches, as those do by which programs signal to each other."""
    return bool(op.attrs.get("isVolatile")) or op.attrs.get("cache") in ("cv", "wt")


def is_outside_signal(op: Op) -> bool:
    """Whether it is impure code of the user's that may wait for other programs, or write for them."""
    if op.attrs.get("pure", True):
        return False
    return op.name != "tt.elementwise_inline_asm" or bool(_MEMORY_IN_PTX.search(op.attrs["asm_string"]))


def effects_of(op: Op) -> Effect:
    """The effects of the op and of all that is inside it."""
    if not op.attrs.get("pure", True) or (op.name == "tt.load" and is_volatile(op)):
        return Effect.UNKNOWN
    effects = op.definition.effects
    for region in op.regions:
        for inner in region.ops:
            effects |= effects_of(inner)
    return effects
