"""Why the scheduler declines something, and what would change that."""

from __future__ import annotations

from tilekit._context import Context
from tilekit._reasons import Declined, Reason


class Unscheduled(Reason):
    DISABLED = '"{name}" is turned off', ""  # by the user or by a fallback, which leaves its own remark
    ONE_STAGE = "the loop has only one stage", "Set num_stages to 2 or more."

    # For prefetching a load
    ADDRESS_FROM_WORK = (
        "its address depends on line {line}, which cannot run ahead of the loop",
        "Compute the address from the loop's index, the arguments and plain loads alone.",
    )
    VOLATILE = "it is volatile", ""
    SYNCHRONIZES = "line {line} synchronizes with other threads", "Move that line out of the loop."
    MAY_BE_WRITTEN = (
        "line {line} may write the memory that it reads",
        "Read and write through different arguments, which do not overlap.",
    )
    TOO_NARROW = (
        "each thread loads {width} bytes at a time, {unit} needs {least}, and there are no registers to hold the tile",
        "Make the rows contiguous, and their starts and the mask's bound multiples of 16.",
    )
    NOT_ZERO_FILLED = (
        "{unit} fills masked elements with zeros, and there are no registers to hold the tile",
        "Use other=0, and tl.where after the load.",
    )
    NO_REGISTERS_FOR_TILE = "there are no registers to hold the tile for an iteration", "Use smaller tiles."

    # For a producer
    NO_ASYNC_DOT = (
        "its dots run on neither wgmma nor tcgen05, and its loads are not gathered, so one would not help",
        "Those need at least 4 warps and tiles of 64 rows.",
    )
    NO_TMA_TO_PRODUCE = (
        "it has fewer than 4 warps, or no load that uses TMA or is gathered, so one would not help",
        "Pointer loads use TMA only with at least 4 warps and tiles of 64 rows.",
    )
    SHORT = "it has only a few iterations, and other blocks can run while it waits for its loads", ""
    CROWDS_OUT = (
        "it has only a few iterations, and its buffers would leave room for few blocks",
        "To prefetch all the same, write tl.range(..., num_stages=2).",
    )
    NOTHING_TO_PRODUCE = "none of its loads could be left to one", ""
    OPERAND_STAGED = (
        "the operand on line {line} cannot be copied asynchronously, so the consumers load it themselves",
        "Make its rows contiguous and aligned to 16 elements, and use other=0.",
    )
    TOO_MANY_WARPS = "a block has no room for 4 more warps", "Lower num_warps."
    NO_REGISTERS_FOR_PRODUCER = (
        "the consumers need about {needed} registers a thread, and would have {available}",
        "Use smaller tiles, or more warps.",
    )
    NO_ROOM_FOR_PRODUCER = (
        "two stages and the stored tile need {needed:,} bytes of shared memory at once, out of {available:,}",
        "Use smaller tiles.",
    )
    SHORT_GATHER = (
        "it would wait for the next indices in each iteration, and several blocks hide that wait better",
        "Use larger tiles, or a larger step.",
    )
    FEWER_BLOCKS = (
        "two blocks fit on a multiprocessor without one, and only one with it",
        "A larger tile with 8 warps gains more from a producer.",
    )
    WAITS_FOR_DOTS = (
        "it would leave no room for a second block, which keeps the tensor cores busy while this one's threads work",
        "A larger tile with 8 warps gains more from a producer.",
    )
    WAITS_FOR_MEMORY = (
        "it would leave no room for a second block, and {stages} such short stages leave one block waiting for memory",
        "Use more stages, or a larger step.",
    )
    CONSUMER_DECIDES = (
        "what it loads depends on line {line}, which only the consumers compute",
        "Compute addresses and loop bounds from the program's index, the arguments and plain loads alone. "
        "With 8 warps, while loops and reductions of up to 256 integers will do too.",
    )

    # For an MMA warp
    CONSUMERS_STEER = (
        "whether a dot runs depends on line {line}, which only the consumers compute",
        "Use for loops, with bounds and conditions from the program's index, the arguments and plain loads alone.",
    )
    MULTICAST = "the blocks of a cluster share its operands", "Set num_ctas to 1."
    NO_TENSOR_MEMORY = (
        "that would take {needed} columns of tensor memory, and there are {available}",
        "Use smaller tiles.",
    )

    # For persistence
    LENGTHS_UNKNOWN = (
        "its programs differ in length in a way that the compiler cannot balance",
        "That is so when a loop's bounds come from a tile, from inline assembly or from another loop.",
    )

    # For overlapping dots with other work
    NO_PRODUCER = "its operands do not all come from a producer", ""
    NESTED = (
        "line {line} is a loop, or a branch that holds a dot or a descriptor load",
        "Move the dot and its loads out of the branch, or split the loop in two.",
    )
    ACCUMULATOR_USED = (
        "every accumulator is also read by other work in the loop",
        "Use the accumulator only after the loop.",
    )
    SHARED_OPERAND = (
        "two of its dots read the same buffer, which would be held for two iterations",
        "Load that tile directly, with num_stages of 3 or more.",
    )
    NO_REGISTERS_TO_DELAY = (
        "that would take about {needed} registers a thread, and there are {available}",
        "Use smaller tiles, or more warps.",
    )
    NO_REGISTERS_FOR_STORE = "there are no registers to hold its tile", "Use smaller tiles, or more warps."

    # For AMD's pingpong
    SEVERAL_DOTS = "it has more than one dot", ""
    OPERAND_COMPUTED = (
        "the {side} operand does not come directly from a load of shared memory",
        "Give tl.dot the loaded tile, with nothing but a transpose between.",
    )
    NOT_PREFETCHED = "its loads are not prefetched", "Set num_stages to 2 or more."
    TWO_STAGES = (
        "operands that go straight to LDS need three stages for it",
        "Set num_stages to 3, with tiles that leave room.",
    )
    MIXED_LOADS = (
        "the operand on line {line} comes through registers, and the other goes straight to LDS",
        "Make its rows contiguous along K and aligned to 16 elements, and use other=0.",
    )
    NEEDS_LOCKSTEP = "line {line} writes memory or needs all the warps in step", "Move that line out of the loop."


def disabled(context: Context, *schedules: str) -> Declined | None:
    return next((Declined(Unscheduled.DISABLED, name=name) for name in schedules if not context.allows(name)), None)
