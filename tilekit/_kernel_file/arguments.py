"""Parameters, and what a kernel assumes of its arguments, as JSON."""

from __future__ import annotations

import hashlib
import inspect
from typing import Any

from tilekit._frontend import (
    ArgumentSpec,
    ConstantSpec,
    DescriptorSpec,
    OneSpec,
    Parameter,
    TupleSpec,
    ValueSpec,
    describe,
    dtype,
    parse_dtype,
)
from tilekit._frontend.constants import unwrap
from tilekit._kernel_file.contents import StoredParameter, typed
from tilekit._triton_objects import adopt

NO_DEFAULT = inspect.Parameter.empty
_KINDS = {kind.name.lower(): kind for kind in inspect._ParameterKind}


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str) or _is_spelled(value)


def _is_spelled(value: Any) -> bool:
    return isinstance(value, dtype) and parse_dtype(value.name) is value


def portable(value: Any) -> Any:
    """A constant as a file can hold it. Any other, such as a function, becomes a text that only it would give."""
    value = unwrap(adopt(value))
    if _is_plain(value):
        return value
    digest = hashlib.sha256(describe(value).encode(errors="surrogatepass")).hexdigest()
    return f"<{getattr(value, '__name__', type(value).__name__)} {digest[:16]}>"


def _write_constant(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_write_constant(item) for item in value]
    if isinstance(value, float):
        return {"float": repr(value)}  # JSON has no NaN, and some readers take 1.0 for 1
    return {"dtype": value.name} if isinstance(value, dtype) else value


def _read_constant(entry: Any) -> Any:
    if isinstance(entry, list):
        return tuple(map(_read_constant, entry))
    if isinstance(entry, dict):
        return float(entry["float"]) if "float" in entry else _read_type(entry["dtype"])
    return entry


def _read_type(name: Any) -> dtype:
    type_ = parse_dtype(typed(name, str))
    if type_ is None:
        raise ValueError(f"{name!r} is no type")
    return type_


def write_parameter(parameter: StoredParameter) -> dict[str, Any]:
    declared = parameter.declared
    entry = {
        "name": declared.name,
        "kind": parameter.kind.name.lower(),
        "constexpr": declared.is_constexpr,
        "const": declared.is_const,
        "type": declared.type and declared.type.mangle(),
        "from_heuristic": parameter.from_heuristic,
    }
    if declared.default is not NO_DEFAULT:
        entry["default"] = _write_constant(portable(declared.default))
    return entry


def read_parameter(entry: Any) -> StoredParameter:
    declared = Parameter(
        name=inspect.Parameter(entry["name"], inspect.Parameter.KEYWORD_ONLY).name,  # which must be an identifier
        default=_read_constant(entry["default"]) if "default" in entry else NO_DEFAULT,
        is_constexpr=typed(entry["constexpr"], bool),
        is_const=typed(entry["const"], bool),
        type=entry["type"] and _read_type(entry["type"]),
    )
    return StoredParameter(declared, _KINDS[entry["kind"]], typed(entry["from_heuristic"], bool))


def write_spec(spec: ArgumentSpec) -> dict[str, Any]:
    match spec:
        case OneSpec():
            return {"kind": "one"}
        case ConstantSpec():
            return {"kind": "constant", "value": _write_constant(portable(spec.value))}
        case ValueSpec() if spec.is_one:
            return {"kind": "annotated_one", "type": spec.type.mangle()}
        case ValueSpec():
            return {"kind": "value", "type": spec.type.mangle(), "divisibility": spec.divisibility}
        case TupleSpec():
            return {"kind": "tuple", "items": [write_spec(item) for item in spec.items], "fields": spec.fields}
        case DescriptorSpec():
            return {
                "kind": "descriptor",
                "element": spec.element.mangle(),
                "block_shape": spec.block_shape,
                "padding": spec.padding,
                "layout": portable(spec.layout),
                "aligned_rows": spec.aligned_rows,
            }


def read_spec(entry: Any) -> ArgumentSpec:
    match entry["kind"]:
        case "one":
            return OneSpec()
        case "constant":
            return ConstantSpec(_read_constant(entry["value"]))
        case "annotated_one":
            return ValueSpec(_read_type(entry["type"]), is_one=True)
        case "value":
            return ValueSpec(_read_type(entry["type"]), typed(entry["divisibility"], int))
        case "tuple":
            fields = entry["fields"]
            return TupleSpec(tuple(map(read_spec, entry["items"])), None if fields is None else tuple(fields))
        case "descriptor":
            return DescriptorSpec(
                _read_type(entry["element"]),
                tuple(typed(extent, int) for extent in entry["block_shape"]),
                typed(entry["padding"], str),
                typed(entry["layout"], str, type(None)),
                typed(entry["aligned_rows"], bool),
            )
    raise ValueError(f"{entry['kind']!r} is no kind of argument")
