"""Saves what Triton compiles on one machine, and launches it on another, which may have an older Triton.

Only kernels that use no descriptor can travel so: Triton's launcher makes a tensor map, or gives the memory for one.
"""

import ctypes
import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from harness.workload import Call, Described, Launch

_SCRATCH_POINTERS = 2  # Triton appends these parameters to every kernel. Pointer kernels never read them


def can_travel(calls: list[Call]) -> bool:
    return not any(isinstance(argument, Described) for call in calls for argument in call.args)


def path_of(folder: Path, workload: str, label: str, call: Call) -> Path:
    return folder / f"{workload} {label} {call.kernel}.cubin".replace(" ", "_")


def save(compiled: Any, path: Path) -> None:
    metadata = compiled.metadata
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(compiled.asm["cubin"])
    facts = {"warps": metadata.num_warps, "shared": metadata.shared, "version": metadata.triton_version}
    path.with_suffix(".json").write_text(json.dumps(facts | {"scratch": metadata.global_scratch_size}))


def needs_scratch(path: Path) -> bool:
    """For descriptors that the kernel makes itself. A missing file is left for the launch to report."""
    facts = path.with_suffix(".json")
    return facts.exists() and bool(json.loads(facts.read_text()).get("scratch"))


def _checked(returned: tuple[Any, ...]) -> Any:
    status, *results = returned
    if status:
        raise RuntimeError(f"The CUDA driver answered {status!r}")
    return results[0] if results else None


def _parameter(argument: Any) -> Any:
    if isinstance(argument, torch.Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    return ctypes.c_float(argument) if isinstance(argument, float) else ctypes.c_int32(argument)


def launcher(call: Call, path: Path) -> Launch:
    from cuda.bindings import driver

    facts, attribute = json.loads(path.with_suffix(".json").read_text()), driver.CUfunction_attribute
    module = _checked(driver.cuModuleLoadData(path.read_bytes()))
    function = _checked(driver.cuModuleGetFunction(module, call.kernel.encode()))
    most_shared = attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    _checked(driver.cuFuncSetAttribute(function, most_shared, facts["shared"]))
    resources = SimpleNamespace(
        n_regs=_checked(driver.cuFuncGetAttribute(attribute.CU_FUNC_ATTRIBUTE_NUM_REGS, function)),
        n_spills=_checked(driver.cuFuncGetAttribute(attribute.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function)) // 4,
        metadata=None,
    )
    passed = [argument for argument in call.args if not (isinstance(argument, int) and argument == 1)]
    values = [*map(_parameter, passed), *(ctypes.c_void_p() for _ in range(_SCRATCH_POINTERS))]
    grid, block = (*call.grid, 1, 1)[:3], (32 * facts["warps"], 1, 1)

    def launch() -> Any:
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        stream = torch.cuda.current_stream().cuda_stream
        _checked(driver.cuLaunchKernel(function, *grid, *block, facts["shared"], stream, ctypes.addressof(pointers), 0))
        return resources

    return launch
