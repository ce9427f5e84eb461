"""A mock of libcuda.so.1, under the real cuda-python bindings. Load it as a pytest plugin.

It holds each call to the driver's documented rules, compares a launch's parameter bytes with the PTX's declarations
and the thread program's declarations, and then runs the kernel on the interpreter.

MOCK_DRIVER gives its version of CUDA, such as 12020, and MOCK_CAPABILITY that of its GPU, such as 70.
"""

import ctypes
import os
import re
import struct
import subprocess
import tempfile
import threading
import time
import traceback
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from types import SimpleNamespace

import numpy as np

import tilekit as tk
from tilekit._backends.nvidia.images import ptx_for
from tilekit._interpreter import interpret
from tilekit._memory import HostArray
from tilekit._program import ArgumentParameter, GridParameter
from tilekit._runtime.gpu.launcher import Launcher
from tilekit._runtime.grid import extents_of

SHIM = """
int (*find)(const char *, void **, int, long, int *);
int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, int *status) {
    return find(name, found, version, flags, status);
}
"""
VERSION = int(os.environ.get("MOCK_DRIVER", 13000))
MAJOR, MINOR = divmod(int(os.environ.get("MOCK_CAPABILITY", 90)), 10)
# The driver's own numbers.
NEWEST_PTX = {12000: 8.0, 12020: 8.2, 12040: 8.4, 12060: 8.5, 12080: 8.7, 13000: 9.0}[VERSION]
ATTRIBUTES = {13: 1980000, 16: 132, 36: 2619000, 37: 5120, 75: MAJOR, 76: MINOR, 97: 232448}
MAP_TYPES = {"i8": 0, "f8E4M3FN": 0, "f8E5M2": 0, "i16": 1, "i32": 3, "i64": 5, "f16": 6, "f32": 7, "f64": 8, "bf16": 9}
MAP = struct.Struct("Q8xBBBB5Q4Q5H")
INVALID_IMAGE, NO_CONTEXT, NO_BINARY, UNSUPPORTED_PTX, ILLEGAL_ADDRESS = 200, 201, 209, 222, 700
CONTEXT = 0xC0

functions, problems, launches, loaded = {}, [], [], []
allocations, modules, events, shared_limits = {}, [None], [None], {}
state = threading.local()
fault = 0
is_installed = False


def export(*types, needs_context=True):
    def register(function):
        def entry(*arguments):
            if needs_context and (fault or not getattr(state, "contexts", None)):
                return fault or NO_CONTEXT
            try:
                return function(*arguments) or 0
            except Exception:
                problems.append(traceback.format_exc())
                return 1

        functions[function.__name__] = ctypes.CFUNCTYPE(c_int, *types)(entry)

    return register


def answer(name, result_type, *types, value, needs_context=True):
    def function(result, *arguments):
        result[0] = value(*arguments)

    function.__name__ = name
    export(POINTER(result_type), *types, needs_context=needs_context)(function)


def allocate(size):
    space = np.full(size + 256, 0xAB, np.uint8)
    address = -(-space.ctypes.data // 256) * 256
    allocations[address] = space[address - space.ctypes.data :][:size]
    return address


def append(items, item):
    items.append(item)
    return len(items) - 1


for name, types, value in [
    ("cuDeviceGetCount", [c_int], lambda: 1),
    ("cuDriverGetVersion", [c_int], lambda: VERSION),
    ("cuDeviceGet", [c_int, c_int], lambda ordinal: ordinal),
    ("cuDeviceGetAttribute", [c_int, c_int, c_int], lambda key, _: ATTRIBUTES[key]),
    ("cuDevicePrimaryCtxRetain", [c_void_p, c_int], lambda _: CONTEXT),
    ("cuCtxGetCurrent", [c_void_p], lambda: (getattr(state, "contexts", None) or [0])[-1]),
    ("cuPointerGetAttribute", [c_int, c_int, c_uint64], lambda *_: 0),
]:
    answer(name, *types, value=value, needs_context=False)
answer("cuCtxGetDevice", c_int, value=lambda: 0)
answer("cuCtxPopCurrent", c_void_p, value=lambda: state.contexts.pop())
answer("cuMemAlloc", c_uint64, c_size_t, value=allocate)
answer("cuEventCreate", c_void_p, c_uint, value=lambda _: append(events, None))
answer("cuEventElapsedTime", c_float, c_void_p, c_void_p, value=lambda start, end: 1e3 * (events[end] - events[start]))
answer("cuOccupancyMaxActiveBlocksPerMultiprocessor", c_int, c_void_p, c_int, c_size_t, value=lambda *_: 1)
answer("cuOccupancyMaxActiveClusters", c_int, c_void_p, c_void_p, value=lambda *_: 66)


def accept(name, needs_context=True):
    def function():
        pass

    function.__name__ = name
    export(needs_context=needs_context)(function)


accept("cuInit", needs_context=False)
for name in ["cuStreamSynchronize", "cuCtxSynchronize", "cuEventDestroy", "cuStreamWaitEvent", "cuMemsetD32Async"]:
    accept(name)
accept("cuModuleUnload")
accept("cuGetErrorName", needs_context=False)


@export(c_void_p, c_int, c_int, needs_context=False)
def cuDeviceGetName(text, size, device):
    ctypes.memmove(text, b"Mock GPU\0", 9)


@export(c_void_p, needs_context=False)
def cuCtxPushCurrent(context):
    state.contexts = [*getattr(state, "contexts", ()), context]


@export(c_void_p, POINTER(c_int))
def cuStreamIsCapturing(stream, status):
    status[0] = 0


@export(c_uint64)
def cuMemFree(address):
    del allocations[address]


def allocation_at(address, size=0):
    found = [start for start, space in list(allocations.items()) if start <= address <= start + len(space) - size]
    return found and (found[0], allocations[found[0]])


@export(c_uint64, c_uint64, c_size_t, c_void_p)
def cuMemcpyAsync(destination, source, size, stream):
    assert allocation_at(destination, size) or allocation_at(source, size)
    ctypes.memmove(destination, source, size)


@export(c_uint64, ctypes.c_ubyte, c_size_t, c_void_p)
def cuMemsetD8Async(address, byte, size, stream):
    assert allocation_at(address, size)
    ctypes.memset(address, byte, size)


@export(c_void_p, c_void_p)
def cuEventRecord(event, stream):
    events[event] = time.perf_counter()


def cubin_at(address):
    """Its table of sections comes after them."""
    (sections,) = struct.unpack("Q", ctypes.string_at(address + 40, 8))
    return ctypes.string_at(address, sections)


def ptx_of(cubin):
    binaries = (variant.compilation.binary() for variant in state.loading)
    return next(binary.ptx for binary in binaries if any(each.startswith(cubin) for each in binary.cubins.values()))


@export(POINTER(c_void_p), c_void_p)
def cuModuleLoadData(module, image):
    is_cubin = ctypes.string_at(image, 4) == b"\x7fELF"
    if is_cubin:
        cubin = cubin_at(image)
        if b"release 13." in cubin and VERSION < 13000:
            return INVALID_IMAGE
        if b"sm_%d" % (10 * MAJOR + MINOR) not in cubin:
            return NO_BINARY
    ptx = ptx_of(cubin) if is_cubin else ctypes.string_at(image).decode()
    if not is_cubin and float(re.search(r"\.version (\S+)", ptx)[1]) > NEWEST_PTX:
        return UNSUPPORTED_PTX
    loaded.append("cubin" if is_cubin else "ptx")
    module[0] = append(modules, ptx)
    return 0


@export(POINTER(c_void_p), c_void_p, c_char_p)
def cuModuleGetFunction(function, module, name):
    assert f".entry {name.decode()}(" in modules[module]
    function[0] = module


@export(c_void_p, c_int, c_int)
def cuFuncSetAttribute(function, key, value):
    assert key == 8 and value <= ATTRIBUTES[97]
    shared_limits[function] = value


@export(c_void_p, c_int, c_uint, c_uint64, *[POINTER(c_uint64)] * 2, *[POINTER(c_uint32)] * 2, *[c_int] * 4)
def cuTensorMapEncodeTiled(result, kind, rank, base, shape, strides, box, steps, interleave, swizzle, promotion, fill):
    shape, strides, box = shape[:rank], strides[: rank - 1], box[:rank]
    assert result % 64 == 0 and base % 16 == 0 and not interleave and steps[:rank] == [1] * rank
    assert all(shape) and all(stride % 16 == 0 for stride in strides) and all(0 < extent <= 256 for extent in box)
    ctypes.memmove(result, tensor_map(base, kind, swizzle, fill, shape, strides, box), 128)


def tensor_map(base, kind, swizzle, fill, shape, strides, box):
    lists = [[*items, *[0] * (length - len(items))] for items, length in ((shape, 5), (strides, 4), (box, 5))]
    return MAP.pack(base, kind, swizzle, fill, len(shape), *lists[0], *lists[1], *lists[2]).ljust(128, b"\0")


def expected_bytes(parameter, grid, values, types):
    if isinstance(parameter, GridParameter):
        return struct.pack("i", grid[parameter.axis])
    if isinstance(parameter, ArgumentParameter):
        value, type_ = values[parameter.position], types[parameter.position]
        with np.errstate(over="ignore"):
            return np.array(value).astype(np.uint64 if type_.is_ptr() else type_.numpy).tobytes()
    shape, strides = ([part.evaluate(values) for part in parts[::-1]] for parts in (parameter.shape, parameter.strides))
    form = MAP_TYPES[parameter.element], [0, 32, 64, 128].index(parameter.swizzle_bytes), parameter.fill_nan
    return tensor_map(parameter.base.evaluate(values), *form, shape, strides, parameter.box[::-1])


def reachable(address):
    """A view that starts at the address, and spans its whole allocation."""
    if not (found := allocation_at(address)):
        return HostArray("host memory", np.empty(0, np.uint8))
    start, space = found
    reach = (start - address, max(start + len(space) - address - 1, 0))
    return HostArray("memory", np.lib.stride_tricks.as_strided(space[address - start :], (2, 2), reach))


@export(c_void_p, c_void_p, POINTER(c_void_p), c_void_p)
def cuLaunchKernelEx(configuration, function, parameters, extra):
    global fault
    variant, grid, values = state.launching
    program, types = variant.compilation.program(), variant.signature.types()
    *blocks, threads, high, deep, shared, stream, listed, count = struct.unpack(
        "7IPPI", ctypes.string_at(configuration, 52)
    )
    attributes = {key: rest for key, *rest in struct.iter_unpack("I4x3I52x", ctypes.string_at(listed, 72 * count))}
    assert (threads, high, deep, shared) == (program.num_threads, 1, 1, program.shared_bytes) and extra is None
    assert shared <= shared_limits[function] and attributes.get(4, [1, 1, 1]) == [program.cluster, 1, 1]
    is_sorted = np.prod(grid) > 132 and np.prod([grid[axis] for axis in program.sorted_axes]) <= 512
    if program.persistent and (is_sorted or not program.sorted_axes):
        assert blocks == [min(np.prod(grid) * program.cluster, 132), 1, 1]
    else:
        assert blocks == [grid[0] * program.cluster, *grid[1:]]

    assert modules[function] in (ptx := variant.compilation.binary().ptx, ptx_for(VERSION, ptx)), "another kernel"
    declared = re.findall(
        r"\.param [^,)]*?\.[bufs](\d+) [^,)[]*(?:\[(\d+)\])?", re.search(r"\.entry[^)]*", modules[function])[0]
    )
    assert len(declared) == len(program.parameters) and len(values) == len(types)
    for at, ((bits, length), parameter) in enumerate(zip(declared, program.parameters)):
        found = ctypes.string_at(parameters[at], int(bits) // 8 * int(length or 1))
        assert found == expected_bytes(parameter, grid, values, types), parameter

    launches.append({"stream": stream, "attributes": attributes, "blocks": blocks})
    arguments = [reachable(value) if type_.is_ptr() else value for value, type_ in zip(values, types)]
    try:
        interpret(variant.compilation.ttir(), grid, arguments, variant.compilation.context.options)
    except tk.KernelFault:
        fault = ILLEGAL_ADDRESS


@export(c_char_p, POINTER(c_void_p), c_int, c_uint64, POINTER(c_int), needs_context=False)
def cuGetProcAddress(name, found, version, flags, status):
    """A driver has no form of a function that is newer than itself."""
    function = functions.get(name.decode()) if version <= VERSION else None
    if status:
        status[0] = 0 if function else 1
    found[0] = ctypes.cast(function, c_void_p).value


def install():
    global is_installed
    is_installed = True
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", f"{folder}/libcuda.so.1"]
        subprocess.run(command, input=SHIM, text=True, check=True)
        shim = ctypes.CDLL(f"{folder}/libcuda.so.1")
    c_void_p.in_dll(shim, "find").value = ctypes.cast(functions["cuGetProcAddress"], c_void_p).value
    watch_launchers()


def watch_launchers():
    """Note which kernel is being loaded or launched, with what."""
    start, launch = Launcher.__init__, Launcher.launch

    def starting(self, variant, *rest):
        state.loading = [variant]
        start(self, variant, *rest)

    def launching(self, grid, stream, values):
        state.launching = self.variant, extents_of(grid), values
        return launch(self, grid, stream, values)

    Launcher.__init__, Launcher.launch = starting, launching


def pretend(tensor):
    """A PyTorch tensor in the mock's memory, which says that it is on the GPU."""
    import torch

    class OnGpu(torch.Tensor):
        is_cuda = True

        def get_device(self):
            return 0

    torch._C._cuda_getCurrentRawStream = lambda _: getattr(state, "stream", 0)
    kind = vars(pretend).setdefault("kind", OnGpu)
    space = torch.from_numpy(allocations[allocate(tensor.nbytes)])
    return space.view(tensor.dtype).view(tensor.shape).copy_(tensor).as_subclass(kind)


class CupyArray:
    """The attributes of a `cupy.ndarray` that a launch reads, over the mock's memory."""

    def __init__(self, array, allocation):
        self.array, self.allocation = array, allocation
        self.dtype, self.itemsize, self.shape, self.strides = array.dtype, array.itemsize, array.shape, array.strides
        self.data = SimpleNamespace(ptr=array.ctypes.data, device_id=0, mem=SimpleNamespace(ptr=allocation))

    def __getitem__(self, index):
        return CupyArray(self.array[index], self.allocation)

    @classmethod
    def ones(cls, count):
        allocation = allocate(4 * count)
        array = allocations[allocation].view(np.float32)
        array[:] = 1
        return cls(array, allocation)


cupy = SimpleNamespace(
    ndarray=CupyArray,
    ones=CupyArray.ones,
    cuda=SimpleNamespace(get_current_stream=lambda _: SimpleNamespace(ptr=0), runtime=SimpleNamespace(is_hip=False)),
)


def pytest_configure():
    install()


def pytest_runtest_teardown():
    found = problems[:]
    problems.clear()
    assert not found, found[0]
