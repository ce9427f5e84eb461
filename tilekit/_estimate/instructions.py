"""Counts the machine instructions that one warp runs for each op of the TTGIR, by reading the thread program.

The assembler's work is allowed for where it is regular: it fuses multiplications with additions, and moves what does
not change out of loops.
"""

from __future__ import annotations

import functools
import math
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from tilekit._analysis.pipes import Mix
from tilekit._analysis.resources import register_layout_of, warps_of
from tilekit._codegen.buffers import whole_view
from tilekit._codegen.emitter import Reg
from tilekit._context import Context
from tilekit._ir import Function, Op
from tilekit._ir.tensor_memory_ops import in_tensor_memory
from tilekit._ir.types import BufferType, TensorType, size_in_bytes
from tilekit._program import ThreadProgram
from tilekit._targets import relative_mma_time


class _Cost(NamedTuple):
    instructions: float
    integer: float = 0.0
    special: float = 0.0
    latency: float = 5.0


_FREE = _Cost(0, latency=0)
_FLOAT, _INTEGER, _SPECIAL = _Cost(1), _Cost(1, 1), _Cost(1, 0, 1, 20)
_SHARED_LATENCY, _MMA_LATENCY = 25, 30
_COSTS = {
    name: cost
    for names, cost in {
        "mlir.constant mlir.poison mlir.addressof bitcast ptrtoint inttoptr trunc extractvalue getelementptr": _FREE,
        "yield condition func return alloca nvvm.read amdgcn.workitem amdgcn.workgroup": _FREE,
        "fneg fabs": _FREE,  # they are modifiers of an operand
        "fadd fsub fmul fma mul fpext": _FLOAT,
        "add sub": _Cost(1, 0.5),  # either pipe can add
        "extractelement zext": _Cost(0.25, 0.25, latency=2),
        "insertelement sext": _Cost(0.5, 0.5, latency=3),
        "ex2.approx.ftz lg2 rcp tanh rsqrt sqrt.approx fptosi fptoui floor ceil amdgcn.exp2 amdgcn.rcp": _SPECIAL,
        "ex2": _Cost(4, 1, 1, 35),  # it scales for subnormal results
        "div.full": _Cost(2, 0.25, 0.25, 40),  # a tile's elements mostly share their divisor
        "div sqrt fdiv frem": _Cost(10, 2, 1, 70),
        "call": _Cost(20, 5, 1, 100),  # a function of libdevice
    }.items()
    for name in names.split()
}
# Functions of libdevice that are far from the usual cost, by how their names start.
_LIBRARY_COSTS = {
    ("rint", "nearbyint", "llrint", "trunc", "floor", "ceil", "round", "float2"): _SPECIAL,
    ("isnan", "isinf", "finite", "signbit", "copysign", "fmul_", "fadd_", "fsub_", "fmaf_"): _FLOAT,
    ("fast_", "rsqrtf", "sqrtf", "exp2f"): _COSTS["ex2"],
    ("powf",): _Cost(90, 20, 3, 300),
}
_BUFFER_MOVES = ("ttg.local_alloc", "ttg.local_load", "ttg.local_store")
_MOVES = ("select", "load", "store", "extractelement", "insertelement")
_DIVISIONS = ("sdiv", "srem", "udiv", "urem")
_LINE = re.compile(r"\s*(?:(%[^=]*) = )?(?:llvm|scf|rocdl)\.([\w.]+)(.*)")
_REGISTER = re.compile(r"%\d+")
_OPCODE = re.compile(r'"(?:\{ ?)?(?:@\S+ |llvm\.)?([\w.:]*)')
_MMA_SHAPE = re.compile(r"m(\d+)n(\d+)k(\d+)|(\d+)x(\d+)x(\d+)")
_ACCESS_WIDTH = re.compile(r"(?:\.v(\d))?\.b(\d+)")
_VALUE_TYPE = re.compile(r"(?:vector<(\d+)x)?(?<![\w%])?b?[if](\d+)")


class _Line(NamedTuple):
    results: list[str]
    opcode: str  # LLVM's, or that of the PTX instruction or the intrinsic
    operands: list[str]
    text: str
    op: int  # its number, from 1, in a walk of the function
    indent: int


def instruction_mixes(function: Function, program: ThreadProgram, context: Context) -> dict[Op, Mix]:
    """Ops that come to no instructions are left out."""
    # What combines a reduction's elements belongs to the reduction.
    owners = [
        next((outer for outer in op.ancestors() if outer.name in ("tt.reduce", "tt.scan")), op)
        for op in function.body.walk()
    ]
    mixes = _Counter(_parsed(program), owners).count()
    for op, mix in mixes.items():
        mix.shared_bytes *= _bank_conflicts(op, context)
        if op.definition.multiplies and not op.definition.is_dot:
            _note_tensor_memory_dot(op, mix, warps_of(op, context.options.num_warps))
    return mixes


def _note_tensor_memory_dot(op: Op, mix: Mix, warps: int) -> None:
    """Its instructions do not spell out their shapes. One thread starts them, on behalf of all these warps."""
    a, b = op["a"], op["b"]
    mix.mma_flops = 2 * math.prod(a.true_shape) * b.true_shape[1] * relative_mma_time(a.element.bits) / warps
    mix.operand_bytes = sum(size_in_bytes(each.type) for each in (a, b) if not in_tensor_memory(each.type)) / warps


def _bank_conflicts(op: Op, context: Context) -> int:
    """The passes that each access needs, where the op moves a whole buffer to or from registers."""
    values = [*op.operands, *op.results] if op.name in _BUFFER_MOVES else []
    tile = next((value for value in values if isinstance(value.type, TensorType)), None)
    buffer = next((value for value in values if isinstance(value.type, BufferType)), None)
    if tile is None or buffer is None or context.target.wide_read_lanes:
        return 1
    assert isinstance(buffer.type, BufferType)
    view = whole_view(Reg("", "i32"), buffer.type) if not buffer.type.parent_shape else None
    if view is None or view.padding or buffer.made_by("ttg.memdesc_trans"):
        return 1
    target, warps = context.target, warps_of(op, context.options.num_warps)
    by_matrices = target.matrix_loads if op.name == "ttg.local_load" else target.matrix_stores
    return view.plan(register_layout_of(tile.type, warps, target.warp_size), by_matrices).conflicts(view.size)


def _parsed(program: ThreadProgram) -> list[_Line]:
    lines = []
    for text, number in zip(program.mlir.split("\n"), program.op_numbers):
        if match := _LINE.match(text.partition(' loc("')[0]):
            results, opcode, rest = match.groups()
            is_named_inside = opcode in ("inline_asm", "call_intrinsic") or '@"llvm.' in rest
            if is_named_inside and (inner := _OPCODE.search(rest)):
                opcode = inner[1] or "bitcast"  # empty assembly only pins its registers
            indent = len(text) - len(text.lstrip())
            lines.append(_Line(_REGISTER.findall(results or ""), opcode, _REGISTER.findall(rest), rest, number, indent))
    return lines


@functools.cache
def _looked_up(opcode: str) -> _Cost:
    parts = opcode.split(".")
    prefixes = (".".join(parts[:count]) for count in range(len(parts), 0, -1))
    return next((_COSTS[prefix] for prefix in prefixes if prefix in _COSTS), _INTEGER)


class _Counter:
    def __init__(self, lines: list[_Line], owners: list[Op]) -> None:
        self.lines, self.owners = lines, owners
        self.makers = {result: line for line in lines for result in line.results}
        self.uses = Counter(operand for line in lines for operand in line.operands)
        self.mixes = defaultdict[Op, Mix](Mix)
        self.ready: dict[str, tuple[Op, float]] = {}  # when each register is ready, from the start of its op
        self.barrier_times: dict[Op, float] = {}

    def count(self) -> dict[Op, Mix]:
        loops: list[int] = []  # the indents of those that are open
        depths: dict[str, int] = {}  # of the innermost loop in which each register changes
        for line in self.lines:
            while loops and line.indent <= loops[-1]:
                loops.pop()
            is_pure = bool(line.results) and "has_side_effects" not in line.text and not self._touches_memory(line)
            depth = len(loops)
            if line.opcode in ("for", "while"):
                loops.append(line.indent)
            elif is_pure and line.opcode != "if":
                depth = max((self._depth(operand, depths, len(loops)) for operand in line.operands), default=0)
            depths.update(dict.fromkeys(line.results, depth))
            if line.opcode in ("for", "while"):
                carried = (each for each in line.operands if each not in self.makers and f"{each} = " in line.text)
                depths.update(dict.fromkeys(carried, len(loops)))
            elif line.opcode == "func":
                depths.update(dict.fromkeys(line.operands, 0))
            elif line.op and depth >= len(loops):
                self._add(line, self.owners[line.op - 1])
        return {op: mix for op, mix in self.mixes.items() if mix.instructions}

    @staticmethod
    def _depth(register: str, depths: dict[str, int], innermost: int) -> int:
        return depths.get(register, innermost)  # one that no line makes is an argument of a `while`'s body

    @staticmethod
    def _touches_memory(line: _Line) -> bool:
        return any(word in line.opcode for word in ("load", "store", "atomic", "cmpxchg", "ds."))

    def _add(self, line: _Line, op: Op) -> None:
        mix, cost = self.mixes[op], self._cost(line, op)
        mix.instructions += cost.instructions
        mix.integer += cost.integer
        mix.special += cost.special
        if line.text.endswith(" f64") and line.opcode not in _MOVES:
            mix.float64 += cost.instructions / 2  # it is counted twice among those
        inputs = (self.ready.get(operand) for operand in line.operands)
        start = max((ready[1] for ready in inputs if ready and ready[0] is op), default=0.0)
        if line.opcode.startswith(("bar.sync", "bar.warp", "amdgcn.s.barrier")):
            start = self.barrier_times[op] = mix.latency
        end = max(start, self.barrier_times.get(op, 0.0)) + cost.latency
        self.ready.update(dict.fromkeys(line.results, (op, end)))
        mix.latency = max(mix.latency, end)

    def _cost(self, line: _Line, op: Op) -> _Cost:
        """It also notes what the line does to memory and to the tensor cores."""
        opcode, mix = line.opcode, self.mixes[op]
        if "mma" in opcode or "mfma" in opcode:
            self._note_matrix_instruction(line, op, mix)
            return _Cost(1, latency=0 if opcode.startswith(("wgmma", "tcgen05")) else _MMA_LATENCY)
        if opcode.startswith(("bar.sync", "barrier.", "amdgcn.s.barrier")):
            mix.barriers += 1
            return _Cost(1, latency=0)
        if opcode.startswith(
            ("tcgen05", "mbarrier", "fence", "bar.", "cp.async.bulk", "cp.async.wait", "cp.async.commit")
        ):
            return _Cost(2, latency=10)
        if "global" in opcode or "ptr.buffer" in opcode or (self._touches_memory(line) and "ptr<1>" in line.text):
            mix.accesses += 1
            return _Cost(1, latency=0)
        if size := self._shared_bytes(line):
            mix.shared_bytes += size
            return _Cost(1, latency=_SHARED_LATENCY)
        return self._arithmetic(line)

    def _shared_bytes(self, line: _Line) -> int:
        opcode = line.opcode
        if opcode.startswith("amdgcn.ds.read.tr"):
            return 8
        if opcode.startswith(("shfl", "redux", "amdgcn.ds.")):
            return 4
        if opcode.startswith(("ldmatrix", "stmatrix")):
            return 4 * int(opcode[opcode.index(".x") + 2])
        if "shared" in opcode:
            width = _ACCESS_WIDTH.search(opcode)
        elif opcode in ("load", "store", "atomicrmw"):
            width = _VALUE_TYPE.search(line.text.rpartition(":")[2])
        else:
            return 0
        return max(int(width[1] or 1) * int(width[2]) // 8, 4) if width else 4

    def _note_matrix_instruction(self, line: _Line, op: Op, mix: Mix) -> None:
        if not (op.definition.is_dot and (shape := _MMA_SHAPE.search(line.opcode))):
            return
        rows, columns, depth = (int(number) for number in shape.groups() if number)
        bits, warps = op["a"].element.bits, 4 if line.opcode.startswith("wgmma") else 1
        mix.mma_flops += 2 * rows * columns * depth * relative_mma_time(bits) / warps
        if warps > 1:
            a_rows = 0 if line.text.count("{") > 1 else rows  # a second list of registers is its first operand
            mix.operand_bytes += (a_rows + columns) * depth * bits / 8 / warps

    def _arithmetic(self, line: _Line) -> _Cost:
        opcode, result_type = line.opcode, line.text.rpartition(" ")[2]
        makers = [self.makers.get(operand) for operand in line.operands]
        if opcode in _DIVISIONS:
            by_constant = makers[1] is not None and makers[1].opcode == "mlir.constant"
            cost = _Cost(3, 2, 0, 15) if by_constant else _Cost(14, 8, 1, 100)
        elif opcode in ("fadd", "fsub", "add") and any(self._fuses(line, maker) for maker in makers):
            return _FREE
        elif opcode == "call":
            function = line.text.partition("__nv_")[2]
            listed = (cost for starts, cost in _LIBRARY_COSTS.items() if function.startswith(starts))
            cost = next(listed, _COSTS["call"])
        elif opcode in ("sitofp", "uitofp"):
            return _INTEGER if result_type == "f32" else _SPECIAL
        else:
            cost = _looked_up(opcode)
        if result_type in ("i64", "f64") and opcode != "sext":
            return _Cost(2 * cost.instructions, 2 * cost.integer, 2 * cost.special, 2 * cost.latency)
        if result_type in ("f16", "bf16") and opcode in ("fadd", "fsub", "fmul", "fma"):
            return _Cost(0.5)  # two at a time
        return _Cost(0.25, 0.25) if result_type == "i1" and opcode in ("and", "or") else cost

    def _fuses(self, line: _Line, maker: _Line | None) -> bool:
        is_product = maker is not None and maker.opcode == ("mul" if line.opcode == "add" else "fmul")
        return is_product and maker is not None and self.uses[maker.results[0]] == 1
