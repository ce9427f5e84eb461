"""Writes names.md from the language's own modules: python docs/names.py"""

import importlib
import inspect
import textwrap
from pathlib import Path

import tilekit.language as tl
from tilekit.language.extra import libdevice

MODULES = [
    "language",
    "language.extra.cuda",
    "language.target_info",
    "gluon.language",
    "gluon.language.amd",
    "gluon.language.amd.cdna3",
    "gluon.language.amd.cdna5",
    "gluon.language.amd.cdna5.tdm",
    "gluon.language.nvidia",
    "gluon.language.nvidia.ampere",
    "gluon.language.nvidia.ampere.async_copy",
    "gluon.language.nvidia.ampere.mbarrier",
    "gluon.language.nvidia.blackwell",
    "gluon.language.nvidia.hopper",
    "gluon.language.nvidia.hopper.mbarrier",
    "gluon.language.nvidia.hopper.tma",
]

# Each name whose results or refusals are not those of Triton 3.9.
DIFFERENCES = {
    "add sub mul": "Overflow is not checked, even under `debug`. `cpu` and the simulator report offsets that overflow",
    "argmax argmin max min": "With indices, a NaN loses to any number and ties always go to the first",
    "sort topk bitonic_merge": "NaNs are ordered, and -0.0 is below 0.0. The result keeps the type when k = 1",
    "cat reshape ravel view": "`can_reorder` never reorders",
    "load": "Masked elements with no `other` are zero. Takes block pointers",
    "store": "Takes block pointers",
    "make_block_ptr advance": "Triton 3.9 dropped them; they work as they did before. `order` is only checked",
    "dot": "Any tile size. `bf16x3` and `bf16x6` run as `tf32x3` and `ieee`. With a `max_num_imprecise_acc` "
    "below K, fp8 operands are multiplied as fp16, with a remark. On `sm_90` they stay fp8 if it is at least 32, "
    "the result has 64 or 128 rows and columns, K is a power of two, and a program is one block of 4 or more warps",
    "dot_scaled": "Widens to 16 bits, except [on Blackwell](blackwell.md#block-scales). "
    "A NaN scale gives NaN under `fast_math` too",
    "fdiv": "`approx` gives the default division",
    "atomic_load atomic_store atomic_poll": "Implemented with atomic updates, so the array must be writable. "
    "Types under 32 bits take only `relaxed`",
    "map_elementwise": "Both sides of each branch are computed. Run-time loops and memory accesses are refused",
    "make_tensor_descriptor": "Needs no allocator. A descriptor's atomics, `gather` and `scatter` use plain accesses, "
    "as do loads of fp8 that pad with NaN",
    "range": "The step may be negative at run time. `loop_unroll_factor` does not unroll a loop that has a dot, "
    "and gives a remark. `disallow_acc_multi_buffer` has no effect",
    "multiple_of max_contiguous max_constancy assume": "`cpu` and the simulator check the hint",
    "gdc_wait gdc_launch_dependents": "Launches never overlap, so they do nothing",
}
LACKING_TYPES = ("float8e4b8", "float8e5b16")

HEAD = """\
# Names

This page lists every name of the language and of Gluon. "Same" means that it has the same parameters and results as in
Triton 3.9. A † means that it is also a method of tensors. [The language](language.md#differences-from-triton) and
[Gluon](gluon.md#differences-from-tritons-gluon) list the general differences. `docs/names.py` generates this page from
the code.
"""


def spelled(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in names), 120)


def rows(module, listed):
    notes = {name: note for names, note in DIFFERENCES.items() for name in names.split()}
    for name in sorted(getattr(module, "__all__", None) or vars(module), key=str.lower):
        item = getattr(module, name)
        is_own = (inspect.isfunction(item) or inspect.isclass(item)) and item.__module__.startswith("tilekit.")
        if name[0] == "_" or not is_own or (name, item) in listed or item.__module__.startswith("tilekit._runtime"):
            continue
        listed.add((name, item))
        note = notes.get(name) if "gluon" not in item.__module__ else None
        summary = (item.__doc__ or "").partition("\n")[0] if item.__name__ == name else f"`{item.__name__}`."
        mark = " †" * (getattr(tl.tensor, name, None) is item)
        yield f"| `{name}`{mark} | {f'Differs. {note}' if note else 'Same'} | {summary} |"
    if module is not tl:
        for name, remedy in vars(module).get("_INSTEAD", {}).items():
            yield f"| `{name}` | Missing | {remedy} |"


def page():
    parts, listed = [HEAD], set()
    for path in MODULES:
        module = importlib.import_module(f"tilekit.{path}")
        table = "\n".join(["| Name | Status | Meaning |", "|---|---|---|", *rows(module, listed)])
        parts.append(f"## tilekit.{path}\n\n{table}\n")
    types = [name for name, item in vars(tl).items() if isinstance(item, tl.dtype) and name not in LACKING_TYPES]
    parts.append(f"## Types\n\n{spelled(types)}.\n\nRefused, as only AMD GPUs have them: {spelled(LACKING_TYPES)}.\n")
    parts.append(f"## tilekit.language.extra.libdevice\n\nAll are the same.\n\n{spelled(libdevice.__all__)}.\n")
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
