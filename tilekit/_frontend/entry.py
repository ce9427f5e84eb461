"""Builds a kernel's module, with its helpers inlined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tilekit._analysis.axis import cut_hints
from tilekit._errors import CompilationError, TilekitError
from tilekit._frontend import dtypes, ones
from tilekit._frontend.argument_advice import advice_on_arguments
from tilekit._frontend.arguments import ArgumentSpec, ConstantSpec, OneSpec, TupleSpec, ValueSpec
from tilekit._frontend.build_state import BUILD, MAX_CALL_DEPTH, Build, current, refuse
from tilekit._frontend.descriptors import tensor_descriptor
from tilekit._frontend.kernel import Kernel
from tilekit._frontend.statements import Frame
from tilekit._frontend.values import Tuple, name_values, normalize, tensor
from tilekit._ir import Block, Builder, Function, Module
from tilekit._targets import Options, Target


def build(
    kernel: Kernel,
    arguments: Mapping[str, ArgumentSpec],
    options: Options,
    target: Target | None = None,
    is_traced: bool = False,
) -> Module:
    location = kernel.source.locate(kernel.source.tree)
    function = Function(kernel.name, Block(), [], location)
    builder = Builder(function.body, location)
    token = BUILD.set(Build(function, builder, options, target, options.num_warps, _inline_helper, is_traced))
    try:
        variables = {}
        for parameter in kernel.parameters:
            variables[parameter.name] = _receive(function, arguments[parameter.name])
            name_values(variables[parameter.name], parameter.name)
        Frame(kernel, variables, None).run_function()
        builder.location = location
        builder.op("tt.return")
        ones.make_constant(function)
        kernel._finish(function)
        cut_hints(function)
        return Module([function])
    except TilekitError as error:
        problem = error
    except RecursionError:
        problem = CompilationError("The calls or expressions here are nested too deeply.", remedy="Use a loop.")
    except (Exception, SystemExit) as error:
        # The user's compile-time Python failed, as 1 // 0 or a call with the wrong arguments does.
        problem = CompilationError(f"{type(error).__name__}: {error}")
    finally:
        BUILD.reset(token)
    problem.location = problem.location or builder.location
    problem.remedy = problem.remedy or advice_on_arguments(problem.location, arguments)
    raise problem.with_traceback(None) from None


def _receive(function: Function, spec: ArgumentSpec) -> Any:
    if isinstance(spec, OneSpec):
        return ones.add_argument(function)
    if isinstance(spec, ConstantSpec):
        return normalize(spec.value)
    if isinstance(spec, TupleSpec):
        return Tuple.named([_receive(function, item) for item in spec.items], spec.fields)
    if isinstance(spec, ValueSpec):
        function.argument_attrs.append({"tt.divisibility": spec.divisibility} if spec.divisibility > 1 else {})
        argument = function.body.add_argument(spec.type.ir)
        if spec.is_one:
            current().ones.append(argument)
        return tensor(argument, spec.type)
    base = _receive(function, ValueSpec(dtypes.pointer_type(spec.element), 16))
    alignment = 16 // max(spec.element.itemsize, 1)
    divisors = [1] * (len(spec.block_shape) - 1) + [alignment if spec.aligned_rows else 1]
    shape = Tuple(_receive(function, ValueSpec(dtypes.int32, divisor)) for divisor in divisors)
    divisors = [alignment] * (len(shape) - 1) + [1]
    strides = Tuple(_receive(function, ValueSpec(dtypes.int64, divisor)) for divisor in divisors)
    return tensor_descriptor(base, shape, strides, spec.block_shape, spec.padding, spec.layout)


def _inline_helper(helper: Kernel, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    state = current()
    try:
        bound = helper.signature.bind(*arguments, **keywords)
    except TypeError as error:
        names = ", ".join(helper.signature.parameters)
        raise refuse(f"{helper.name}({names}) cannot be called like this: {error}.") from None
    if state.call_depth == MAX_CALL_DEPTH:
        caller = state.builder.location._replace(caller=None)
        message = f"Helpers are nested more than {MAX_CALL_DEPTH} deep at this call of {helper.name}."
        raise CompilationError(message, caller, "Helpers are inlined, so recursion must end on a compile-time test.")
    bound.apply_defaults()
    variables = {name: normalize(value) for name, value in bound.arguments.items()}
    call_site = state.builder.location
    state.call_depth += 1
    result = Frame(helper, variables, call_site).run_function()
    state.call_depth -= 1
    state.builder.location = call_site
    return result
