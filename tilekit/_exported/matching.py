"""Which of a file's specializations serves a call: the one that assumes the most, and nothing that is false."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tilekit._errors import CompilationError
from tilekit._frontend import (
    ArgumentSpec,
    ConstantSpec,
    DescriptorSpec,
    OneSpec,
    TupleSpec,
    ValueSpec,
    describe,
    dtypes,
)
from tilekit._kernel_file.arguments import portable
from tilekit._runtime.options import OPTION_NAMES
from tilekit._runtime.specialization_rules import ALIGNMENT
from tilekit._runtime.specialize import Call, Signature, leaves_of, types_of

_ANY_INT32 = ValueSpec(dtypes.int32)
_ANOTHER = "Compile the kernel for such arguments too, and export both: first.export(path, second)."


def is_constant(spec: ArgumentSpec) -> bool:
    """An integer argument of 1 is compiled in too, but to the caller it is an integer like any other."""
    return type(spec) is ConstantSpec


def constant_key(value: Any) -> str:
    return describe(portable(value))


def assumptions(signature: Signature) -> int:
    """How much it counts on of the run-time values. A factor counts by its size, and any other fact as 16 does."""

    def weight(spec: ArgumentSpec) -> int:
        if isinstance(spec, ValueSpec) and not spec.is_one:
            return min(spec.divisibility, ALIGNMENT) - 1
        is_fact = isinstance(spec, OneSpec | ValueSpec) or (isinstance(spec, DescriptorSpec) and spec.aligned_rows)
        return (ALIGNMENT - 1) * is_fact

    return sum(weight(spec) for _, spec in leaves_of(signature.specs))


def _serves(built: ArgumentSpec, given: ArgumentSpec) -> bool:
    match built, given:
        case _, OneSpec():
            return built in (OneSpec(), _ANY_INT32)
        case ConstantSpec(), ConstantSpec():
            return is_constant(built) and constant_key(built.value) == constant_key(given.value)
        case ValueSpec(), ValueSpec():
            is_aligned = given.divisibility % built.divisibility == 0
            return built.type == given.type and is_aligned and given.is_one >= built.is_one
        case DescriptorSpec(), DescriptorSpec():
            return _block_of(built) == _block_of(given) and given.aligned_rows >= built.aligned_rows
    return False


def _block_of(spec: DescriptorSpec) -> tuple[Any, ...]:
    return spec.element, spec.block_shape, spec.padding, portable(spec.layout)


def in_words(spec: ArgumentSpec, is_given: bool = False, factor: int = 0) -> str:
    """What is not known of an argument that was given is false of it. A specialization just does not count on it.

    For an integer, `factor` is the one to speak of, if not its own.
    """
    match spec:
        case ConstantSpec():
            return repr(portable(spec.value))
        case TupleSpec():
            return f"a tuple of {', '.join(spec.fields) if spec.fields else len(spec.items)}"
        case DescriptorSpec():
            what = f"a descriptor of {spec.element} with blocks of {list(spec.block_shape)}, {spec.padding} padding"
            what += f", the layout {portable(spec.layout)}" if spec.layout is not None else ""
            fact, holds = ", and rows that are {}a multiple of 16 bytes", spec.aligned_rows
        case ValueSpec() if spec.is_one:
            return f"1 ({spec.type})"
        case ValueSpec() if spec.type.is_ptr():
            what = f"an array of {spec.type.element_ty}"
            fact, holds = f" that is {{}}aligned to {max(spec.divisibility, 16)} bytes", spec.divisibility > 1
        case ValueSpec() if spec.type.is_floating() or spec.type.is_bool():
            return "a bool" if spec.type.is_bool() else f"a float ({spec.type})"
        case ValueSpec():
            what = f"an integer ({spec.type})"
            factor = factor or max(spec.divisibility, 2)
            fact, holds = f" that is {{}}a multiple of {factor}", spec.divisibility >= factor
    return what + (fact.format("" if holds else "not ") if holds or is_given else "")


def _differences(name: str, built: ArgumentSpec, given: ArgumentSpec) -> Iterator[str]:
    if isinstance(built, TupleSpec) and isinstance(given, TupleSpec) and _shape_of(built) == _shape_of(given):
        for at, pair in enumerate(zip(built.items, given.items)):
            yield from _differences(f"{name}[{at}]", *pair)
    elif not _serves(built, given):
        factor = built.divisibility if isinstance(built, ValueSpec) and built.divisibility > 1 else ALIGNMENT
        yield f"{name} is {in_words(given, is_given=True, factor=factor)}, but was exported as {in_words(built)}."


def _shape_of(spec: TupleSpec) -> tuple[Any, ...]:
    return len(spec.items), spec.fields


def _obstacles(built: Signature, call: Call) -> list[str]:
    given = call.signature
    found = [text for name, spec in built.specs.items() for text in _differences(name, spec, given.specs[name])]
    # An option that the call leaves out is as it was exported. `overlapping` only chooses among the fallbacks.
    for name in sorted(OPTION_NAMES & call.named.keys() - given.specs.keys() - {"overlapping"}):
        wanted, exported = (getattr(signature.options, name, None) for signature in (given, built))
        if call.named[name] is not None and wanted != exported:
            found.append(f"{name} is {call.named[name]!r}, but was exported as {exported!r}.")
    if given.cooperative and not built.cooperative:
        found.append("launch_cooperative_grid is True, but was exported as False.")
    return found


def choose(name: str, candidates: Sequence[Signature], call: Call) -> int:
    """The position of the best candidate. If none serves, the error says what keeps the nearest from it."""
    obstacles = [_obstacles(candidate, call) for candidate in candidates]
    serving = [position for position, found in enumerate(obstacles) if not found]
    if not serving:
        nearest = min(obstacles, key=len)
        reasons = " ".join(nearest)
        raise CompilationError(f"{name} was not exported for these arguments. {reasons}", remedy=_ANOTHER)
    return max(serving, key=lambda position: assumptions(candidates[position]))


def missing_ones(built: Signature, given: Signature) -> list[int]:
    """Where the build takes a run-time value that the call has left out, as it does any integer that equals 1."""
    positions, position = [], 0
    for (_, built_spec), (_, given_spec) in zip(leaves_of(built.specs), leaves_of(given.specs)):
        if isinstance(given_spec, OneSpec) and isinstance(built_spec, ValueSpec):
            positions.append(position)
        position += len(types_of(built_spec))
    return positions
