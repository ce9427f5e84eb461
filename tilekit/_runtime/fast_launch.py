"""The fast launch path: generated code that takes a repeated call straight to its launcher.

There is a branch for each way that a kernel has been called: the number of positional arguments, the keywords, and
their types. A branch reads the values and builds a key that tells apart at least all that specialization does. Only
the ordinary path fills the table of keys, so the generated code decides nothing itself.
"""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from tilekit._forking import fork_safe_lock
from tilekit._frontend import Kernel, Parameter, describe, dtype
from tilekit._runtime import specialization_rules as rules
from tilekit._runtime.arrays import is_cupy_array, is_torch_tensor
from tilekit._runtime.choices import checks_launches, chosen_device
from tilekit._runtime.kernel_cache import KernelCache
from tilekit._runtime.observers import observers
from tilekit._runtime.shared_allocations import overlapping_pairs
from tilekit._runtime.specialization_rules import Kind
from tilekit._runtime.specialize import bind

Launcher = Callable[[Any, int, Sequence[Any]], Any]  # of the grid, the stream and the values
Miss = tuple[tuple[Any, ...], Sequence[Any]]  # the key and the values that a branch made of a call not in the table

_MAX_BRANCHES = 16
_MAX_KEYS = 4096
_FEW_COMPARISONS = 3  # more of them cost more than building a set

# The branches go between these two.
_HEAD = """\
def launch(grid, /, *args, **keywords):
    count, keyword_count = len(args), len(keywords)
    key = None
    try:
        if observers().value or checks_launches().value:
            pass
"""
_TAIL = """\
        unchanged, launcher = table[key]
    except Exception:
        unchanged = None
    if not (unchanged and unchanged()):
        return launch_slowly(grid, args, keywords, key and (key, values))
    cache.latest = ran = launcher(grid(named) if named else grid, stream, values)
    return ran
"""
_SETTINGS = ("chosen_device().value or environment(b'TILEKIT_DEVICE')", "environment(b'TRITON_DEBUG')")


def _code_of_launch(branches: str, file_name: str) -> CodeType:
    defined: dict[str, Any] = {}
    exec(compile(_HEAD + branches + _TAIL, file_name, "exec"), defined)
    return defined["launch"].__code__


_WITHOUT_BRANCHES = _code_of_launch("", "<launcher of a kernel>")


class _Unsuited(Exception):
    """The call has an argument that only the ordinary path reads."""


class _Given(NamedTuple):
    """An argument, or a part of one."""

    variable: str  # that holds it in the generated code
    example: Any  # its value in the call that the branch is made from


class _Array(NamedTuple):
    """The source of an array, and of where it lies."""

    variable: str
    address: str
    offset: str  # from the start of its allocation, in the library's unit
    allocation: str  # the address of that start


class _Branch:
    """The code for one way of calling a kernel. Its lists hold Python source."""

    def __init__(self, kernel: Any, args: Sequence[Any], keywords: Mapping[str, Any], scope: dict[str, Any]) -> None:
        self.guards = [f"count == {len(args)}", f"keyword_count == {len(keywords)}"]
        self.omitted_if_one: list[int] = []  # positions among the values
        self._scope = scope
        self._variables = (f"v{number}" for number in itertools.count(1))
        self._statements: list[str] = []
        self._key: list[str] = []
        self._values: list[str] = []
        self._arrays: list[_Array] = []
        self._streams: dict[str, str] = {}  # by library, the stream of its first array

        self._named = self._bind(kernel, args, keywords)
        for parameter in kernel.parameters:
            given = self._named[parameter.name]
            if parameter.is_constexpr:
                self._constant(given)
            else:
                self._argument(given, parameter, on_one=parameter.name not in kernel.do_not_specialize)
        for option in keywords:
            if option not in kernel.arg_names:
                self._constant(self._named[option])
        if len(self._streams) != 1:
            raise _Unsuited
        if len(self._arrays) > 1:
            self._tell_equal_addresses()
            self._tell_overlapping_views()

    def text(self, number: int) -> str:
        (stream,) = self._streams.values()
        named = ", ".join(f"{name!r}: {given.variable}" for name, given in self._named.items())
        body = [
            *self._statements,
            f"values = {_tuple(self._values)}",
            f"key = {_tuple([str(number), *_SETTINGS, *self._key])}",
            f"stream = {stream}",
            f"named = type(grid) is not tuple and callable(grid) and {{{named}}}",
        ]
        return f"        elif {' and '.join(self.guards)}:\n" + "".join(f"            {line}\n" for line in body)

    def _bind(self, kernel: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, _Given]:
        """Each option and parameter, by name."""
        positional = [self._guard(f"args[{at}]", value) for at, value in enumerate(args)]
        # No argument is of the type of `scope` and reaches a launcher, so it can stand for a missing keyword.
        named = {name: self._guard(f"keywords.get({name!r}, scope)", value) for name, value in keywords.items()}
        bound = bind(kernel, positional, named, defaults=False)
        for parameter in kernel.parameters:
            if isinstance(bound.get(parameter.name), _Given):
                named[parameter.name] = bound[parameter.name]
            elif parameter.default is not kernel.signature.empty:
                named[parameter.name] = _Given(self._global(parameter.default), parameter.default)
            else:  # *args
                raise _Unsuited
        return named

    def _global(self, value: Any) -> str:
        name = f"g{id(value)}"
        self._scope[name] = value
        return name

    def _guard(self, source: str, example: Any) -> _Given:
        """Read a value, and take the branch only if it has the example's type."""
        variable = next(self._variables)
        self.guards.append(f"type({variable} := {source}) is {self._global(type(example))}")
        return _Given(variable, example)

    def _local(self, source: str) -> str:
        variable = next(self._variables)
        self._statements.append(f"{variable} = {source}")
        return variable

    def _unpacked(self, source: str, length: int) -> list[str]:
        variables = list(itertools.islice(self._variables, length))
        self._statements.append(f"{_tuple(variables)} = {source}")
        return variables

    def _argument(self, given: _Given, parameter: Parameter, on_one: bool) -> None:
        match rules.kind_of(given.example):
            case Kind.CONSTANT:
                self._constant(given)
            case Kind.TUPLE:
                self.guards.append(f"len({given.variable}) == {len(given.example)}")
                for at, item in enumerate(given.example):
                    self._argument(self._guard(f"{given.variable}[{at}]", item), parameter, on_one)
            case Kind.NUMBER:
                self._number(given, parameter.type, on_one)
            case Kind.DESCRIPTOR:
                self._descriptor(given)
            case Kind.ARRAY:
                self._array(given)

    def _constant(self, given: _Given) -> None:
        variable, example = given
        if type(example) in (int, bool, str):
            self._key.append(variable)
        elif type(example) is float:
            self._key.append(f"{variable}.hex()")  # 0.0 equals -0.0, and NaN nothing
        elif isinstance(example, dtype):
            self._key.append(f"{variable}.name")
        elif isinstance(example, Kernel):
            self._key.append(f"{variable}.fingerprint()")
        elif example is not None:
            self._key.append(f"describe({variable})")

    def _number(self, given: _Given, declared: dtype | None, on_one: bool) -> None:
        variable, example = given
        if type_ := rules.unspecialized_type(example, declared):
            needs_no_conversion = (int, float) if type_.is_floating() else (bool,)
            if type(example) not in needs_no_conversion:
                raise _Unsuited
        elif type(example) is not int or (declared is not None and declared.is_ptr()):
            raise _Unsuited
        else:
            width = rules.INTEGER_TYPE_NAME if declared is None else rules.fits_in(declared)
            self._key += [width.source(variable), rules.DIVISIBILITY.source(variable)]
            if on_one:
                self._key.append(rules.IS_ONE.source(variable))
            if on_one and declared is None:
                self.omitted_if_one.append(len(self._values))
        self._values.append(variable)

    def _array(self, given: _Given) -> None:
        array = given.variable
        if is_torch_tensor(given.example):
            address, gpu = self._local(f"{array}.data_ptr()"), self._local(f"{array}.get_device()")
            offset = self._local(f"{array}.storage_offset()")
            allocation = f"{address} - {offset} * {array}.itemsize if {offset} else {address}"
            current_stream = self._global(sys.modules["torch"]._C._cuda_getCurrentRawStream)
            self._streams.setdefault("torch", f"{current_stream}({gpu})")
        elif is_cupy_array(given.example):
            address, gpu = self._local(f"{array}.data.ptr"), self._local(f"{array}.data.device_id")
            allocation = self._local(f"{array}.data.mem.ptr")
            offset = f"{address} - {allocation}"
            current_stream = self._global(sys.modules["cupy"].cuda.get_current_stream)
            self._streams.setdefault("cupy", f"{current_stream}({gpu}).ptr")
        else:
            raise _Unsuited
        self._values.append(address)
        self._arrays.append(_Array(array, address, offset, allocation))
        # The whole remainder, since an address that splits an element is refused.
        self._key += [f"{array}.dtype", gpu, rules.MISALIGNMENT.source(address)]

    def _descriptor(self, given: _Given) -> None:
        descriptor, example = given
        self._array(self._guard(f"{descriptor}.base", example.base))
        rank = len(example.shape)
        self.guards.append(f"len({descriptor}.shape) == {rank}")
        shape, strides = self._unpacked(f"{descriptor}.shape", rank), self._unpacked(f"{descriptor}.strides", rank)
        self._values += [*shape, *strides]
        self._key += [f"tuple({descriptor}.block_shape)", f"{descriptor}.padding"]
        self._key.append(" and ".join(map(rules.IS_EXTENT.source, shape)))
        self._key.append(rules.MISALIGNMENT.source(shape[-1]))  # with the dtype, it says whether rows are aligned
        if hasattr(example, "layout"):
            self._key.append(f"{descriptor}.layout and describe({descriptor}.layout)")

    def _tell_equal_addresses(self) -> None:
        """One array that is passed twice may need the fallback for overlapping arrays. Empty ones have address 0."""
        addresses = [array.address for array in self._arrays]
        comparisons = [f"{a} == {b} != 0" for a, b in itertools.combinations(addresses, 2)]
        if len(comparisons) > _FEW_COMPARISONS:
            all_differ = f"len({{{', '.join(addresses)}}}) == {len(addresses)}"
            self._key.append(f"{all_differ} or {_tuple(comparisons)}")
        else:
            self._key.append(_tuple(comparisons))

    def _tell_overlapping_views(self) -> None:
        """Two views of one allocation may need it too. The tests go from cheap to dear."""
        variables, addresses, offsets, allocations = zip(*self._arrays)
        has_offset = " or ".join(offsets)
        shares_allocation = f"len({{*(allocations := {_tuple(allocations)})}}) < {len(allocations)}"
        pairs = f"overlapping_pairs({_tuple(variables)}, {_tuple(addresses)}, allocations)"
        self._key.append(f"({has_offset}) and {shares_allocation} and {pairs} or None")


class FastLaunch:
    """Generates `launch`, one kernel's launching function.

    A user may hold on to a `kernel[grid]`, so the function stays the same object, and only its code is replaced.
    """

    def __init__(self, kernel: Any, cache: KernelCache, launch_slowly: Callable[..., Any]) -> None:
        self._kernel = kernel
        self._branches: dict[tuple[str, ...], _Branch] = {}  # by their guards
        self._table = cache.fast_launches  # by key: the test that the source is unchanged, and the launcher
        self._lock = fork_safe_lock()
        self._scope: dict[str, Any] = {
            "__builtins__": __builtins__,  # torch.compile looks for them in every frame that it meets
            "cache": cache,
            "table": self._table,
            "launch_slowly": launch_slowly,
            "describe": describe,
            "overlapping_pairs": overlapping_pairs,
            "observers": observers.variable.get,
            "checks_launches": checks_launches.variable.get,
            "chosen_device": chosen_device.variable.get,
            # os.environ.get raises and catches KeyError for a variable that is not set, at some fifty times the cost.
            "environment": os.environ._data.get,  # type: ignore[attr-defined]
        }
        self._scope["scope"] = self._scope
        self.launch: Callable[..., Any] = FunctionType(_WITHOUT_BRANCHES, self._scope)

    def add_branch(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        """Learn to read calls like this one, which no branch took."""
        with self._lock:
            if len(self._branches) >= _MAX_BRANCHES:
                return
            try:
                branch = _Branch(self._kernel, args, keywords, self._scope)
            except _Unsuited:
                return
            if self._branches.setdefault(tuple(branch.guards), branch) is branch:
                branches = "".join(branch.text(number) for number, branch in enumerate(self._branches.values()))
                self.launch.__code__ = _code_of_launch(branches, f"<launcher of {self._kernel.name}>")

    def add_launcher(self, miss: Miss, launcher: Launcher, unchanged: Callable[[], bool]) -> None:
        """Send calls with this key to `launcher`, for as long as the kernel's source is `unchanged()`."""
        key, values = miss
        with self._lock:
            branch = list(self._branches.values())[key[0]]
            omitted = [at for at in branch.omitted_if_one if rules.IS_ONE.of(values[at])]
            if omitted:
                launcher = _passing([at for at in range(len(values)) if at not in omitted], launcher)
            if len(self._table) >= _MAX_KEYS:
                self._table.clear()
            self._table[key] = unchanged, launcher


def _tuple(items: Sequence[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def _passing(positions: Sequence[int], launcher: Launcher) -> Launcher:
    """A launcher that passes on only the values at these positions."""
    picked = _tuple([f"values[{at}]" for at in positions])
    return eval(f"lambda grid, stream, values: launcher(grid, stream, {picked})", {"launcher": launcher})
