"""What the compiler asks of a vendor. The facts of its chips are data, in `Target`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Protocol

from tilekit._analysis import InfoMap
from tilekit._backends.channels import Copy, Ring
from tilekit._context import Context
from tilekit._ir import Builder, Function, Op, Value
from tilekit._program import ThreadProgram
from tilekit._reasons import Declined, Reason
from tilekit._targets import Options, Target

Lower = Callable[[Function, Context], ThreadProgram]


class MachineCode(Protocol):
    """It also has an attribute for each of its back end's `code_forms`."""

    @property
    def llir(self) -> str: ...

    @property
    def registers(self) -> int: ...

    @property
    def spills(self) -> int: ...

    @property
    def warnings(self) -> Sequence[str]: ...

    @property
    def seconds(self) -> dict[str, float]: ...


class Unscaled(Reason):
    NO_INSTRUCTION = "{target} has no block-scaled instruction", ""
    FORMAT = "they are not both in MXFP8, in MXFP4 or in NVFP4", ""
    SHAPE = (
        "the block-scaled instructions do not fit its tiles",
        "They need 4 to 16 warps, num_ctas=1, and 65 to 256 rows and columns, but not over 128 of both. "
        "A row's scales must be a power of two, and at least 4.",
    )


class MmaSelector(ABC):
    """Chooses from the target's table of matrix instructions, for the dots of one function."""

    def __init__(self, context: Context) -> None:
        self.context = context

    @abstractmethod
    def least_depth(self, dot: Op) -> int:
        """The smallest K that an instruction takes. Only asked if there is one for the operands' type."""

    @abstractmethod
    def depth_step(self, dot: Op) -> int:
        """The lowering skips the padding of K in steps of this many terms, or of a divisor of it."""

    @abstractmethod
    def select(self, dot: Op, warps: int, chained: bool) -> Op:
        """Give the dot an instruction and its `layout`, and put its operands where that instruction reads them.

        A `chained` dot gives another its first operand, or takes its own from one. The op may be replaced.
        """

    def reason_to_swap(self, dot: Op, warps: int, a_axis: int | None, b_axis: int | None) -> str:
        """Why the dot would be faster as its transpose, if it would.

        The axes are those along which the operands are contiguous in memory, or None for one that threads compute.
        """
        return ""

    def adds_in_runs(self, dot: Op, terms: int) -> bool:
        """Whether an fp8 dot will be able to add each run of so many terms to its accumulator in float32."""
        return False

    def obstacle_to_scales(self, a: Value, b: Value, c: Value, a_scale: Value, b_scale: Value) -> Declined | None:
        """Why no instruction can take these block-scaled operands as they are stored."""
        return Declined(Unscaled.NO_INSTRUCTION, target=self.context.target.name)

    def place_operands_without_mma(self, dot: Op) -> None:  # noqa: B027
        """For a dot that the ordinary arithmetic units compute. By default its operands stay in registers."""


class Backend(ABC):
    targets: ClassVar[tuple[Target, ...]]
    code_forms: ClassVar[tuple[str, str]]  # the names in `asm` of its assembly, and of its binary
    mma_selector: ClassVar[type[MmaSelector]]
    block_store: ClassVar[str]  # the op that copies a buffer to global memory through a descriptor
    ring: ClassVar[type[Ring]]  # lowers the scheduler's channels
    cluster_barrier: ClassVar[str] = ""  # the op at which all the blocks of a cluster meet
    peels_last_iteration: ClassVar[bool] = False  # of a loop that prefetches, which then needs no branch round that

    @abstractmethod
    def copies(self, target: Target) -> tuple[Copy, ...]:
        """Its ways to bring a tile into shared memory, best first. The last goes through registers."""

    @abstractmethod
    def descriptor_obstacle(self, access: Op, info: InfoMap) -> Declined | None:
        """Why the copy that takes descriptors cannot make this access. Only asked of a chip that has one."""

    def lay_out_descriptors(self, accesses: Sequence[Op], target: Target) -> None:  # noqa: B027
        """Give the descriptors of these accesses the layout of their buffers, if they must name it."""

    def pingpong_slices(self, dot: Op, warps: int) -> int | Declined:
        """The parts that pingpong cuts K into. Only asked of a chip that has MFMA."""
        raise NotImplementedError

    def role_warps(self, target: Target) -> int:
        """The warps that a producer adds to a block; 0 if the chip gains nothing from one."""
        return 0

    def obstacle_to_producer(self, function: Function, context: Context) -> Declined | None:
        """Why the function's dots could not be assembled in a block that has one."""
        return None

    def consumer_registers(self, context: Context, producer_registers: int, blocks: int = 1) -> int:
        """What a producer leaves for each of the kernel's own threads, with this many blocks on a multiprocessor."""
        return 0

    def blocks_with_producer(self, function: Function, producer_registers: int, needed: int, context: Context) -> int:
        """The most on a multiprocessor that leave each of the kernel's own threads the `needed` registers."""
        return 1

    def spare_registers(self, function: Function, context: Context) -> int:
        """Those of the consumers that their dots do not need; 0 if the function has no producer."""
        return 0

    def staging_bytes(self, function: Function, context: Context) -> int:
        """The least shared memory that its descriptor stores will need. It is asked before layouts are assigned."""
        return 0

    def store_by_warps(self, store: Op, outside: Builder, room: int, context: Context) -> Op | None:
        """A tk.staged_store that can replace this descriptor store, if the chip has one for its layout.

        Its buffer is allocated by `outside`, and takes no more than `room` bytes unless it must.
        """
        return None

    def block_warps(self, function: Function, num_warps: int) -> int:
        """The kernel's own warps, and those of any other roles."""
        return num_warps

    def share_registers(self, function: Function, context: Context) -> None:  # noqa: B027
        """Divide the register file among the warp roles, once the use of shared memory is known."""

    def optional_forms(self) -> dict[str, bool]:
        """The further names in `asm`, each with whether the tool that makes it is installed."""
        return {}

    @abstractmethod
    def lowering(self) -> Lower:
        """Imports it, which takes a while: a kernel that runs only on the `cpu` device never needs it."""

    @abstractmethod
    def assemble(self, program: ThreadProgram, target: Target, options: Options) -> MachineCode: ...


def spread_warps(
    shape: Sequence[int], warps: int, tile: tuple[int, int], chained: bool, rows_first: bool
) -> tuple[int, ...]:
    """The warps along each dimension of a dot's result, of which an instruction computes one `tile`.

    Square shares read the fewest operands, but whole rows let a result be the next dot's operand. `rows_first` says
    which way to cut a share that is square already.
    """
    batch = [min(extent, warps) for extent in shape[:-2]]
    down = across = 1
    while math.prod(batch) * down * across < warps:
        rows, columns = shape[-2] // down, shape[-1] // across
        prefers_rows = chained or rows > columns or (rows == columns and rows_first)
        if columns <= tile[1] or (rows > tile[0] and prefers_rows):
            down *= 2
        else:
            across *= 2
    return *batch, down, across
