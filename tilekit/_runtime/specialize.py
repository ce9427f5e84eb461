"""Sorts a call's arguments into what is compiled in and what is passed at the launch."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilekit._errors import UNKNOWN, CompilationError, Location
from tilekit._frontend import (
    ArgumentSpec,
    ConstantSpec,
    DescriptorSpec,
    Kernel,
    OneSpec,
    Parameter,
    TupleSpec,
    ValueSpec,
    describe,
    dtype,
    dtypes,
    parse_dtype,
    pointer_type,
)
from tilekit._frontend.constants import unwrap
from tilekit._runtime import specialization_rules as rules
from tilekit._runtime.arrays import ArrayView, MockTensor, view_of
from tilekit._runtime.dtype_advice import dtype_advice
from tilekit._runtime.host_descriptors import check_for_launch
from tilekit._runtime.options import OPTION_NAMES, parse_options
from tilekit._runtime.specialization_rules import Kind
from tilekit._targets import Options
from tilekit._triton_objects import adopt

Value = ArrayView | int | float

_ANY_NUMBER = 17  # neither 1 nor aligned, so that nothing is specialized on it


@dataclass(frozen=True, slots=True)
class Signature:
    """All that a kernel is compiled for. It holds no array."""

    specs: Mapping[str, ArgumentSpec]
    options: Options
    examples: Mapping[int, int]  # the integers and addresses that were seen, by position, for messages
    cooperative: bool = False  # all its blocks must be resident at once

    def key(self) -> tuple[Any, ...]:
        return (*map(_key, self.specs.values()), self.options, self.cooperative)

    def types(self) -> list[dtype]:
        """Of the run-time values."""
        return [type_ for spec in self.specs.values() for type_ in types_of(spec)]

    @property
    def constants(self) -> dict[str, Any]:
        return {name: spec.value for name, spec in self.specs.items() if isinstance(spec, ConstantSpec)}


def arrays_in(values: Sequence[Value]) -> list[ArrayView]:
    return [value for value in values if isinstance(value, ArrayView)]


class Leaf(NamedTuple):
    """An argument that is no tuple, or such an item of one."""

    name: str
    spec: ConstantSpec | ValueSpec | DescriptorSpec


def leaves_of(specs: Mapping[str, ArgumentSpec]) -> Iterator[Leaf]:
    for name, spec in specs.items():
        if isinstance(spec, TupleSpec):
            yield from leaves_of({f"{name}[{at}]": item for at, item in enumerate(spec.items)})
        else:
            yield Leaf(name, spec)


def types_of(spec: ArgumentSpec) -> list[dtype]:
    if isinstance(spec, TupleSpec):
        return [type_ for item in spec.items for type_ in types_of(item)]
    if isinstance(spec, DescriptorSpec):
        rank = len(spec.block_shape)
        return [pointer_type(spec.element), *[dtypes.int32] * rank, *[dtypes.int64] * rank]
    return [spec.type] if isinstance(spec, ValueSpec) else []


def _key(spec: ArgumentSpec) -> Any:
    if isinstance(spec, ConstantSpec) and not isinstance(spec, OneSpec):
        return describe(spec.value)  # 1, 1.0 and True are equal, but compile differently
    if isinstance(spec, TupleSpec):
        return (spec.fields, *map(_key, spec.items))
    return spec


@dataclass(frozen=True, slots=True)
class Call:
    signature: Signature
    values: list[Value]  # one for each argument of the compiled function
    named: dict[str, Any]  # the arguments and options as given, which is what a grid's function sees


def locate(kernel: Kernel, name: str = "") -> Location:
    """Where a parameter is declared, or else the `def`."""
    if kernel.source is None:  # it was loaded from an exported file
        return UNKNOWN
    tree = kernel.source.tree
    nodes = [*tree.args.posonlyargs, *tree.args.args, *tree.args.kwonlyargs]
    return kernel.source.locate(next((node for node in nodes if node.arg == name), tree))


def bind(kernel: Kernel, args: Sequence[Any], keywords: Mapping[str, Any], defaults: bool = True) -> dict[str, Any]:
    """The arguments by parameter, in order. Options are left out."""
    parameters = kernel.signature.parameters
    for name in keywords.keys() - parameters.keys() - OPTION_NAMES:
        close = difflib.get_close_matches(name, [*parameters, *OPTION_NAMES], 1)
        remedy = f"Did you mean {close[0]}?" if close else f"Its parameters are {', '.join(parameters)}."
        raise CompilationError(f"{kernel.name} has no parameter or option {name}.", locate(kernel), remedy)
    try:
        bound = kernel.signature.bind_partial(*args, **{k: v for k, v in keywords.items() if k in parameters})
    except TypeError as error:
        remedy = f"Its {len(parameters)} parameters are {', '.join(parameters)}."
        raise CompilationError(f"{kernel.name} cannot be called so: {error}.", locate(kernel), remedy) from None
    if defaults:
        bound.apply_defaults()
    return bound.arguments


def specialize(
    kernel: Kernel,
    args: Sequence[Any],
    keywords: Mapping[str, Any],
    unspecialized: Collection[str] = (),
    unaligned: Collection[str] = (),
) -> Call:
    arguments = bind(kernel, args, keywords)
    specs: dict[str, ArgumentSpec] = {}
    values: list[Value] = []
    try:
        for parameter in kernel.parameters:
            name = parameter.name
            if name not in arguments:
                raise CompilationError(f"{kernel.name} was given no value for {name}.", remedy=f"Pass {name}=...")
            if parameter.is_constexpr:
                specs[name] = ConstantSpec(_constant(name, arguments[name]))
            else:
                on_one = name not in unspecialized
                sorter = _Sorter(parameter, values, on_one, on_alignment=on_one and name not in unaligned)
                specs[name] = sorter.sort(name, arguments[name])
        name = ""
        options = parse_options({key: unwrap(value) for key, value in keywords.items() if key in OPTION_NAMES})
    except CompilationError as error:
        error.location = error.location or locate(kernel, name)
        raise
    examples = {at: int(value) for at, value in enumerate(values) if not isinstance(value, float)}
    cooperative = bool(keywords.get("launch_cooperative_grid"))
    return Call(Signature(specs, options, examples, cooperative), values, {**keywords, **arguments})


def specialize_argument(value: Any, is_const: bool, on_one: bool, on_alignment: bool) -> ArgumentSpec:
    """The spec of one argument, for a parameter with no annotation."""
    parameter = Parameter("the argument", inspect.Parameter.empty, is_constexpr=False, is_const=is_const, type=None)
    return _Sorter(parameter, [], on_one, on_alignment).sort(parameter.name, value)


def declared_arguments(kernel: Kernel) -> dict[str, Any]:
    """Arguments that follow from the kernel's annotations and defaults alone."""
    arguments = {}
    for parameter in kernel.parameters:
        if parameter.default is not inspect.Parameter.empty:
            continue
        if parameter.type is None:
            raise CompilationError(
                f"The {'value' if parameter.is_constexpr else 'type'} of {parameter.name} is not known.",
                locate(kernel, parameter.name),
                'Launch the kernel, or annotate its parameters: x: "*fp32", n: "i32", BLOCK: tl.constexpr = 256.',
            )
        arguments[parameter.name] = example_of(parameter.type)
    return arguments


def example_of(declared: dtype) -> MockTensor | int:
    return MockTensor(declared.element_ty) if declared.is_ptr() else _ANY_NUMBER


def _constant(name: str, value: Any) -> Any:
    value = unwrap(adopt(value))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) or hasattr(value, "__dlpack__"):
        remedy = f"Pass a plain number, such as {name}.item(), or check the order of the arguments."
        raise CompilationError(f"{name} is a constexpr, but was given an array.", remedy=remedy)
    return value


@dataclass(slots=True)
class _Sorter:
    """Gives the spec of one parameter's argument, and appends its run-time values."""

    parameter: Parameter
    values: list[Value]
    on_one: bool
    on_alignment: bool

    def sort(self, name: str, value: Any) -> ArgumentSpec:
        value = adopt(value)
        if isinstance(value, np.generic) and not isinstance(value, str):
            value = value.item()
        match rules.kind_of(value):
            case Kind.CONSTANT:
                return ConstantSpec(unwrap(value))
            case Kind.TUPLE:
                items = tuple(self.sort(f"{name}[{at}]", item) for at, item in enumerate(value))
                return TupleSpec(items, getattr(value, "_fields", None))
            case Kind.NUMBER:
                return self._number(name, value)
            case Kind.DESCRIPTOR:
                return self._descriptor(name, value)
            case Kind.ARRAY:
                return self._array(name, value)

    def _divisibility(self, number: int, type_: dtype) -> int:
        if not self.on_alignment or (type_.is_ptr() and not rules.IS_ALIGNED.of(number)):
            return 1
        return rules.DIVISIBILITY.of(number)

    def _number(self, name: str, number: int | float) -> ArgumentSpec:
        declared = self.parameter.type
        if type_ := rules.unspecialized_type(number, declared):
            self.values.append(float(number) if type_.is_floating() else int(bool(number)))
            return ValueSpec(type_)
        if isinstance(number, float):
            raise CompilationError(f"{name} is declared {declared}, but was given {number!r}.")
        is_one = self.on_one and rules.IS_ONE.of(number)
        if is_one and declared is None:
            return OneSpec()
        type_ = declared or rules.integer_type(number)
        if type_ is None or not rules.fits_in(dtypes.uint64 if type_.is_ptr() else type_).of(number):
            raise CompilationError(f"{name} is {number}, which does not fit in {type_ or '64 bits'}.")
        self.values.append(int(number))
        return ValueSpec(type_, self._divisibility(number, type_), is_one and not type_.is_ptr())

    def _array(self, name: str, array: Any) -> ArgumentSpec:
        view, element = _typed_view(name, array)
        declared = self.parameter.type
        if declared is not None and not declared.is_ptr():
            remedy = f"Pass a number, such as {name}.item()."
            raise CompilationError(f"{name} is declared {declared}, but was given an array.", remedy=remedy)
        if declared is not None and declared.element_ty != element:
            remedy = f"Convert the array, or pass tk.reinterpret({name}, {declared.element_ty!r}) to read its bytes so."
            raise CompilationError(f"{name} is declared {declared.mangle()}, but holds {element}.", remedy=remedy)
        self.values.append(view)
        type_ = declared or pointer_type(element, const=self.parameter.is_const)
        return ValueSpec(type_, self._divisibility(int(view), type_))

    def _descriptor(self, name: str, descriptor: Any) -> ArgumentSpec:
        view, element = _typed_view(name, descriptor.base)
        check_for_launch(descriptor)
        shape, strides, block = (tuple(map(int, getattr(descriptor, x))) for x in ("shape", "strides", "block_shape"))
        self.values += [view, *shape, *strides]
        aligned_rows = rules.IS_ALIGNED.of(shape[-1] * element.itemsize)
        return DescriptorSpec(element, block, descriptor.padding, getattr(descriptor, "layout", None), aligned_rows)


def _typed_view(name: str, array: Any) -> tuple[ArrayView, dtype]:
    view = view_of(name, MockTensor.wrap_dtype(array))
    if view is None:
        remedy = "Pass an array, a number, None, a descriptor or a tuple of those, or make it a tl.constexpr."
        if hasattr(array, "data_ptr"):
            remedy = "An address does not say how far the array reaches. Give it a tensor's shape, stride() and device."
        raise CompilationError(f"{name} is a {type(array).__name__}, which a kernel cannot take.", remedy=remedy)
    element = parse_dtype(view.dtype)
    if element is None:
        remedy = dtype_advice(name, view.dtype)
        raise CompilationError(f"{name} holds {view.dtype}, which a kernel cannot read.", remedy=remedy)
    if view.address % max(element.itemsize, 1) and 0 not in view.shape:
        message = f"{name} starts at an address that is no multiple of its {element.itemsize}-byte elements."
        raise CompilationError(message, remedy="Pass a copy.")
    return view, element
