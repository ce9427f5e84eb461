"""What both testers need to know of the compiler's insides."""

from tilekit._memory import HostArray
from tilekit._runtime.arrays import ArrayView
from tilekit._runtime.devices import DEFAULT_TARGET, find_target  # found here in every release

try:
    from tilekit._interpreter import interpret
except ModuleNotFoundError:
    from differential.released import cache_of, interpret, reporting_global_races, specialize_call, variant_of
else:
    from differential.global_races import reporting_global_races as reporting_global_races

    from tilekit._runtime.compiled import variant_of
    from tilekit._runtime.jit import cache_of, specialize_call

# How to tell that a schedule was applied: by a pass that says so, or by an op or attribute in the final IR.
_PASSES = {
    "pipeline": "pipeline",
    "producer": "producer",
    "persistent": "persistent",
    "overlap": "overlap",
    "pingpong": "pingpong",
    "split-program": "cluster",
    "drop-signs": "unsigned",
    "swap-operands": "swap",
    "load-repeats-once": "repeats",
    "skip-masks": "masks",
}
_OPS = {
    "ttng.warp_group_dot": "wgmma",
    "ttng.tc_gen5_mma": "tcgen05",
    "ttg.async_copy_global_to_local": "async copy",
    "ttng.async_tma_copy_global_to_local": "tma",
    "amdg.async_tdm_copy_global_to_local": "tdm",
    "tk.staged_store": "staged store",
    "tk.take_turn": "turns",
    "tk.argsort": "longest first",
    "tk.scatter": "regroup",
    "tk.half_barrier": "two-group pingpong",
}
_ATTRIBUTES = {"inferred": "inferred descriptor", "multicast": "multicast", "tk.deferred": "deferred pointer store"}


def schedules_of(compiled):
    """Those of the kernel that a launch returned."""
    remarks = compiled.remarks()
    applied = set(remarks["pass"][remarks["kind"] == "applied"])
    found = {schedule for name, schedule in _PASSES.items() if name in applied}
    for op in variant_of(compiled).compilation.ttgir().functions[0].body.walk():
        found.update(schedule for name, schedule in _OPS.items() if op.name == name)
        found.update(schedule for name, schedule in _ATTRIBUTES.items() if op.attrs.get(name))
    return frozenset(found)


def host_values(values):
    return [HostArray(value.name, value.to_numpy()) if isinstance(value, ArrayView) else value for value in values]


def hidden_faults(compiled):
    """The compiler's own errors that it got round by giving up a schedule."""
    fallbacks = getattr(variant_of(compiled).compilation.context, "fallbacks", None)  # the first release has none
    return fallbacks.faults if fallbacks else []


def run_front_end(kernel, keywords):
    """The kernel before any pass has run, and the values of its arguments."""
    call = specialize_call(kernel, (), keywords)
    return cache_of(kernel).variant(call.signature, find_target(DEFAULT_TARGET)).compilation, host_values(call.values)


def interpret_source(kernel, grid, keywords, observe):
    """Run the front end's IR with all the checks of `cpu`."""
    compilation, values = run_front_end(kernel, keywords)
    interpret(compilation.source.module, (*grid, 1, 1)[:3], values, compilation.context.options, observe, sanitize=True)
