"""The functions that a C program calls. An address has no element type in C, so each set of types has its own."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tilekit._exported.c import spelling
from tilekit._exported.c.builds import Builds, refusal
from tilekit._exported.matching import assumptions, in_words, is_constant
from tilekit._exported.variants import StoredVariant
from tilekit._frontend import ConstantSpec, DescriptorSpec, OneSpec, ValueSpec, dtype, dtypes
from tilekit._runtime.specialize import Leaf, leaves_of

_INTEGER_CONSTANT = "constant"
_GRID = "unsigned grid_x, unsigned grid_y, unsigned grid_z"


def _c_type(type_: dtype) -> str:
    if type_.is_ptr():
        return "CUdeviceptr"
    if type_.is_bool():
        return "bool"
    if type_.is_floating():  # one that is narrower than a float is passed as its bits
        return {32: "float", 64: "double"}.get(type_.primitive_bitwidth, f"uint{type_.primitive_bitwidth}_t")
    return f"{'u' * type_.is_int_unsigned()}int{type_.primitive_bitwidth}_t"


def _kind(spec: ConstantSpec | ValueSpec | DescriptorSpec) -> str:
    """What a function can neither take as an argument nor check."""
    match spec:
        case OneSpec():
            return dtypes.int32.mangle()
        case ConstantSpec(value=int(number)) if abs(number) < 2**63:
            return _INTEGER_CONSTANT
        case ConstantSpec():
            return repr(spec.value)
        case ValueSpec():
            return spec.type.mangle()
    block = "x".join(map(str, spec.block_shape))
    return f"{spec.element.mangle()} {block}{' nan' * (spec.padding == 'nan')} {spec.layout or ''}"


def _leaves(variant: StoredVariant) -> list[Leaf]:
    return list(leaves_of(variant.signature.specs))


class _Argument(NamedTuple):
    position: int  # among the leaves
    leaf: Leaf
    variable: str
    c_type: str


class Entry:
    """A launching function, and the specializations that it chooses among."""

    def __init__(self, prefix: str, suffix: str, variants: Sequence[StoredVariant], computed: Collection[str]) -> None:
        self._prefix, self._stem = prefix, f"{prefix}{suffix}"
        self._variants = sorted(variants, key=lambda variant: -assumptions(variant.signature))
        self._has_overlap = any("overlap" in variant.stored_fallbacks for variant in variants)
        self._arguments: list[_Argument] = []
        self._constants: list[Leaf] = []  # that the caller does not pass
        for position, leaves in enumerate(zip(*map(_leaves, variants))):
            name, spec = leaf = leaves[0]
            is_chosen = len({repr(each.spec) for each in leaves}) > 1 or name.partition("[")[0] in computed
            if is_constant(spec) and not (is_chosen and _kind(spec) == _INTEGER_CONSTANT):
                self._constants.append(leaf)
            else:
                variable = _unused(f"arg_{spelling.identifier(name)}", [each.variable for each in self._arguments])
                self._arguments.append(_Argument(position, leaf, variable, _parameter_type(spec)))

    def _head(self, name: str, *more: str) -> str:
        own = [f"const {self._prefix}_kernel *kernel", "CUstream stream", _GRID, *more]
        listed = [", ".join(own), *(f"{each.c_type} {each.variable}" for each in self._arguments)]
        return f"CUresult {name}(\n    " + ",\n    ".join(listed) + ")"

    def _requirements(self, variant: StoredVariant) -> str:
        leaves = _leaves(variant)
        listed = "; ".join(f"{each.leaf.name} is {in_words(leaves[each.position].spec)}" for each in self._arguments)
        return f"On {variant.compilation.context.target.name}: {listed}."

    def declarations(self) -> Iterator[str]:
        macros: list[str] = []
        for name, spec in self._constants:
            if isinstance(spec, ConstantSpec) and _kind(spec) == _INTEGER_CONSTANT:
                macros.append(_unused(f"{self._stem.upper()}_{spelling.identifier(name)}", macros))
                yield f"#define {macros[-1]} ({spelling.integer(int(spec.value))})"
        fixed = "; ".join(f"{name} is {in_words(spec)}" for name, spec in self._constants)
        about = ["Queues the kernel on the stream. The arguments must be as in one of these cases, or it refuses them."]
        about += [*map(self._requirements, self._variants), *[f"Compiled in: {fixed}."] * bool(fixed)]
        yield f"{spelling.comment(*about)}\n{self._head(f'{self._stem}_launch')};"
        if self._has_overlap:
            about = ["The same, for arrays that overlap in part. The function above notices only equal addresses."]
            yield f"{spelling.comment(*about)}\n{self._head(f'{self._stem}_launch_overlapping')};"

    def definitions(self, builds: Builds) -> Iterator[str]:
        cases = " ".join(map(self._requirements, self._variants))
        statements = [
            "(void)overlapping;",
            "const CUresult status = check_call(kernel, grid_x, grid_y, grid_z);",
            "if (status) return status;",
            *itertools.chain.from_iterable(map(_argument_checks, self._arguments)),
            *(self._case(variant, builds) for variant in self._variants),
            f"return {refusal(f'The kernel was not exported for these arguments. It serves these cases. {cases}')};",
        ]
        dispatch = f"{self._stem}_dispatch"
        yield spelling.function(f"static {self._head(dispatch, 'bool overlapping')}", statements)
        for ending, overlapping in [("", "false"), ("_overlapping", "true")][: 1 + self._has_overlap]:
            passed = [
                "kernel, stream, grid_x, grid_y, grid_z",
                overlapping,
                *(each.variable for each in self._arguments),
            ]
            head = self._head(f"{self._stem}_launch{ending}")
            yield spelling.function(head, [f"return {dispatch}({', '.join(passed)});"])

    def _case(self, variant: StoredVariant, builds: Builds) -> str:
        leaves, types = _leaves(variant), variant.signature.types()
        tests = [f"kernel->loaded.capability == {variant.compilation.context.target.capability}"]
        values: list[str] = []
        for argument in self._arguments:
            spec = leaves[argument.position].spec
            tests += _assumed(spec, argument.variable)
            values += _run_time_values(spec, argument.variable)
        numbers = ["0" if type_.is_floating() else f"(int64_t){value}" for value, type_ in zip(values, types)]
        grid = "{(int32_t)grid_x, (int32_t)grid_y, (int32_t)grid_z}"
        statements = [
            "if (!grid_x || !grid_y || !grid_z) return CUDA_SUCCESS;",
            f"const int64_t values[] = {{{', '.join(numbers) or 0}}};",
            f"void *places[] = {{{', '.join(f'&{value}' for value in values) or 0}}};",
            f"const launch_call whole = {{&kernel->loaded, stream, {grid}, values, places}}, *call = &whole;",
        ]
        if "overlap" in variant.stored_fallbacks:
            written = variant.compilation.traffic().written
            pairs = itertools.combinations([at for at, type_ in enumerate(types) if type_.is_ptr()], 2)
            equal = [f"values[{a}] == values[{b}]" for a, b in pairs if a in written or b in written]
            statements.append(f"if ({' || '.join(['overlapping', *equal])}) return {builds.run(variant, 'overlap')};")
        return spelling.function(f"if ({' && '.join(tests)})", [*statements, f"return {builds.run(variant)};"])


def _unused(name: str, used: Collection[str]) -> str:
    return next(each for each in (name + "_" * count for count in itertools.count()) if each not in used)


def _parameter_type(spec: ConstantSpec | ValueSpec | DescriptorSpec) -> str:
    if isinstance(spec, ConstantSpec):
        return "int32_t" if isinstance(spec, OneSpec) else "int64_t"
    return "tilekit_descriptor" if isinstance(spec, DescriptorSpec) else _c_type(spec.type)


def _argument_checks(argument: _Argument) -> Iterator[str]:
    """What `specialize` asks of any call."""
    (name, spec), variable = argument.leaf, argument.variable
    if isinstance(spec, DescriptorSpec):
        message = (
            f"The descriptor {name} needs positive extents, a last stride of 1, "
            "and a base and other strides that are multiples of 16 bytes and not negative."
        )
        is_valid = f"is_valid_descriptor(&{variable}, {len(spec.block_shape)}, {max(spec.element.itemsize, 1)})"
        yield f"if (!{is_valid}) return {refusal(message)};"
    elif isinstance(spec, ValueSpec) and spec.type.is_ptr() and (size := spec.type.element_ty.itemsize) > 1:
        message = f"{name} starts at an address that is no multiple of its {size}-byte elements."
        yield f"if ({variable} % {size}) return {refusal(message)};"


def _assumed(spec: ConstantSpec | ValueSpec | DescriptorSpec, variable: str) -> list[str]:
    if isinstance(spec, ConstantSpec):
        return [f"{variable} == {spelling.integer(int(spec.value))}"]
    if isinstance(spec, DescriptorSpec):
        row = f"{variable}.shape[{len(spec.block_shape) - 1}]"
        return [f"{row} % {16 // max(spec.element.itemsize, 1)} == 0"] if spec.aligned_rows else []
    if spec.is_one:
        return [f"{variable} == 1"]
    return [f"{variable} % {spec.divisibility} == 0"] if spec.divisibility > 1 else []


def _run_time_values(spec: ConstantSpec | ValueSpec | DescriptorSpec, variable: str) -> list[str]:
    if isinstance(spec, DescriptorSpec):
        axes = range(len(spec.block_shape))
        return [f"{variable}.base", *(f"{variable}.{field}[{at}]" for field in ("shape", "strides") for at in axes)]
    return [variable] if isinstance(spec, ValueSpec) else []


def entries_of(prefix: str, variants: Sequence[StoredVariant], computed: Collection[str]) -> list[Entry]:
    """Where there are several, each is named after the types and the constants that set it apart."""
    groups: dict[tuple[tuple[str, str], ...], list[StoredVariant]] = {}
    for variant in variants:
        groups.setdefault(tuple((name, _kind(spec)) for name, spec in _leaves(variant)), []).append(variant)
    suffixes: list[str] = []
    for key in groups:
        own = dict.fromkeys(kind for name, kind in key if not all((name, kind) in other for other in groups))
        suffixes.append(_unused("".join(f"_{spelling.identifier(kind)}" for kind in own), suffixes))
    return [Entry(prefix, suffix, group, computed) for suffix, group in zip(suffixes, groups.values())]
