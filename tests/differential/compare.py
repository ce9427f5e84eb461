"""Runs one kernel in every way that tilekit can, and reports the first disagreement with the front end's IR."""

import contextlib
import itertools
import linecache
import re
import traceback
from typing import NamedTuple

import numpy as np
from differential.case import Buffer, DescriptorArgument
from differential.global_races import reporting_global_races
from differential.internals import hidden_faults, host_values, schedules_of
from differential.tiles import HELPERS

import tilekit as tk
import tilekit.language as tl
from tilekit._analysis import claim_checker
from tilekit._backends.registry import find_target
from tilekit._interpreter import interpret
from tilekit._ir import verify
from tilekit._runtime import dispatch
from tilekit._runtime.jit import cache_of, specialize_call
from tilekit.tools.tensor_descriptor import TensorDescriptor

FILE = "<generated kernel>"


class Finding(NamedTuple):
    where: str  # a pass or a device
    kind: str  # the same for findings that are likely to share a cause
    detail: str


class Outcome(NamedTuple):
    finding: Finding | None
    agreed: tuple = ()  # the devices whose results were compared; a kernel may be too large for one
    schedules: frozenset = frozenset()  # those that ran on the first device


class Disagreement(Exception):
    pass


def load_kernel(case):
    text = f"{case.source}\n{HELPERS}"
    linecache.cache[FILE] = len(text), None, text.splitlines(keepends=True), FILE
    scope = {"tk": tk, "tl": tl, "__name__": "generated"}
    exec(compile(text, FILE, "exec"), scope)
    return scope["kernel"]


def make_arguments(case):
    """Fresh arguments, and the arrays among them by name."""
    arguments, arrays = [], {}
    for name, value in case.used_arguments.items():
        if isinstance(value, DescriptorArgument):
            arrays[name] = value.buffer.make()
            value = TensorDescriptor(arrays[name], list(value.shape), list(value.strides), list(value.block))
        elif isinstance(value, Buffer):
            value = arrays[name] = value.make()
        arguments.append(value)
    return arguments, arrays


def require_equal(arrays, expected):
    for name, array in arrays.items():
        wrong = np.flatnonzero(array != expected[name])
        if wrong.size:
            at = wrong[:6]
            counts = f"{wrong.size} of {array.size} elements of {name} differ"
            raise Disagreement(f"{counts}; at {at}, {array[at]} should be {expected[name][at]}")


def _can_interpret(stage):
    """The interpreter runs whole tiles, and knows nothing of what single warps do."""
    return all(
        op.name not in ("ttg.warp_specialize", "tk.staged_store") for op in stage.module.functions[0].body.walk()
    )


def _outline(stage):
    """Equal for two stages if the pass between them changed nothing."""
    ops = list(stage.module.functions[0].body.walk())
    values = [value for op in ops for value in [*op.operands, *op.results]]
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    arguments = [a for block in dict.fromkeys(op.block for op in ops) for a in block.arguments]
    shapes = [(op.name, op.attrs, len(op.operands), [len(region.ops) for region in op.regions]) for op in ops]
    return shapes, [(numbers.get(value), value.type) for value in [*values, *arguments]]


class Comparison:
    def __init__(self, case):
        self.case = case
        self.grid = (*case.grid, 1, 1)[:3]
        self.where = "frontend"
        self.agreed = []
        self.schedules = frozenset()

    def options(self, target):
        return {**self.case.options, "num_ctas": min(self.case.options.get("num_ctas", 1), target.max_cluster)}

    def prepare(self, target):
        arguments, arrays = make_arguments(self.case)
        call = specialize_call(self.kernel, arguments, self.options(target))
        return cache_of(self.kernel).variant(call.signature, target), call.values, arrays

    def interpret(self, module, target, check_facts=False):
        variant, values, arrays = self.prepare(target)
        observe = claim_checker(module.functions[0]) if check_facts else None
        interpret(module, self.grid, host_values(values), variant.compilation.context.options, observe)
        return arrays

    def run(self, target, devices):
        self.kernel = load_kernel(self.case)
        variant, values, _ = self.prepare(target)
        expected = self.interpret(variant.compilation.source.module, target, check_facts=True)
        self.where = "passes"
        variant = dispatch.for_signs(variant, self.grid, values)
        stages = variant.compilation.tile_stages()[1:]
        with contextlib.suppress(tk.OutOfResources):
            launched = dispatch.for_launch(variant, self.grid, values) if devices else variant
            stages = launched.compilation.stages()[1:]
        outline = _outline(variant.compilation.source)
        for stage in itertools.takewhile(_can_interpret, stages):
            self.where, before, outline = stage.name, outline, _outline(stage)
            if outline != before:
                verify(stage.module)
                require_equal(self.interpret(stage.module, target, stage.name == "coalesce"), expected)
        for device in devices:
            self.where = device
            arguments, arrays = make_arguments(self.case)
            try:
                with tk.use_device(device), reporting_global_races():
                    ran = self.kernel[self.case.grid](*arguments, **self.options(target_of(device)))
            except tk.OutOfResources:
                continue
            if faults := hidden_faults(ran):
                raise tk.CompilationError(f"A fallback hid this fault: {faults[0]}")
            require_equal(arrays, expected)
            self.agreed.append(device)
            if device == devices[0] != "cpu":
                self.schedules = schedules_of(ran)


def target_of(device):
    return find_target(device.partition(":")[2] or "sm_90")


def _kind(error):
    if isinstance(error, Disagreement):
        return "wrong result"
    if isinstance(error, tk.TilekitError):
        return re.sub(r"[^\w ]|\b\w*\d\w*", "", error.message)[:48]
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {frame.name}"


def compare(case, devices):
    """The passes are followed for the first device's target."""
    comparison = Comparison(case)
    try:
        comparison.run(target_of(devices[0] if devices else ""), devices)
    except Exception as error:
        expected = isinstance(error, Disagreement | tk.TilekitError)
        detail = str(error) if expected else "".join(traceback.format_exception(error, limit=-5))
        return Outcome(Finding(comparison.where, _kind(error), detail), tuple(comparison.agreed))
    return Outcome(None, tuple(comparison.agreed), comparison.schedules)
