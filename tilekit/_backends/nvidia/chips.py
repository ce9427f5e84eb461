"""NVIDIA's chips, and their matrix instructions."""

from __future__ import annotations

from tilekit._targets import MmaInstruction, Target

MMA_SYNC, WGMMA, TCGEN05 = "mma.sync", "wgmma", "tcgen05"
K_BITS = 256  # the bits along K that an instruction takes, and that an operand's layout is tiled by
TCGEN05_COLUMN_STEP = 16  # every type and order of operands allows N to be any multiple of this

_AMPERE_BITS = {"f16": 16, "bf16": 16, "f32": 32, "i8": 8}
_ADA_BITS = _AMPERE_BITS | {"f8E4M3FN": 8, "f8E5M2": 8}


def _for_each_type(
    family: str, element_bits: dict[str, int], rows: int, columns: int, warps: int = 1
) -> tuple[MmaInstruction, ...]:
    return tuple(
        MmaInstruction(family, element, rows, columns, K_BITS // bits, warps, rounds_to_tf32=element == "f32")
        for element, bits in element_bits.items()
    )


_TURING = (MmaInstruction(MMA_SYNC, "f16", rows=16, columns=8, depth=8),)  # half as deep as all later ones
_AMPERE = _for_each_type(MMA_SYNC, _AMPERE_BITS, rows=16, columns=8)
# Other chips have the instruction too, but run it no faster than their few float64 lanes.
_FLOAT64 = (MmaInstruction(MMA_SYNC, "f64", rows=16, columns=8, depth=8),)
_ADA = _for_each_type(MMA_SYNC, _ADA_BITS, rows=16, columns=8)
_HOPPER = _ADA + _FLOAT64 + _for_each_type(WGMMA, _ADA_BITS, rows=64, columns=256, warps=4)
# One thread starts a tcgen05.mma, but it takes four warps to reach all of its result.
_BLACKWELL = _ADA + _for_each_type(TCGEN05, _ADA_BITS, rows=64, columns=256, warps=4)
_BLACKWELL_ULTRA = tuple(each for each in _BLACKWELL if (each.family, each.element) != (TCGEN05, "i8"))


def reads_across_k(mma: MmaInstruction) -> bool:
    """Whether it can read an operand in shared memory whose contiguous dimension is not K."""
    return K_BITS // mma.depth in ((8, 16) if mma.family == TCGEN05 else (16,))


def block_scaled(element: str) -> MmaInstruction:
    """The form of tcgen05 for scaled operands that are stored as this type. An i8 holds two e2m1 elements."""
    name, bits = ("e2m1", 4) if element == "i8" else (element, 8)
    return MmaInstruction(TCGEN05, name, rows=128, columns=256, depth=K_BITS // bits, warps=4)


def wgmma_columns(columns: int, wgmma: MmaInstruction) -> int:
    """The least N that covers them: a multiple of 8, or of 16 for more than 32 columns of integers."""
    step = 16 if wgmma.element == "i8" and columns > 32 else 8
    return -(-columns // step) * step


def _chip(
    capability: int,
    instructions: tuple[MmaInstruction, ...],
    *,
    shared_kib: int,
    warps: int,
    blocks: int,
    mma_flops: int,
    suffix: str = "",  # "a" unlocks instructions that later chips lack
    max_cluster: int = 1,
) -> Target:
    """`warps` and `blocks` are the most that are resident on a multiprocessor."""
    since_ampere, since_hopper = capability >= 80, capability >= 90
    return Target(
        name=f"sm_{capability}",
        vendor="nvidia",
        chip=f"sm_{capability}{suffix}",
        capability=capability,
        shared_bytes=shared_kib * 1024,
        max_cluster=max_cluster,
        resident_warps=warps,
        resident_blocks=blocks,
        register_granule=256,
        shared_granule=128 if since_ampere else 256,
        reserved_shared_bytes=1024 if since_ampere else 0,
        mma_instructions=instructions,
        tensor_memory_columns=512 if any(each.family == TCGEN05 for each in instructions) else 0,
        matrix_loads=True,
        matrix_stores=since_hopper,
        store_run_bytes=64,  # L2 takes a request for each line that a store touches
        async_copy=since_ampere,
        tensor_copy=since_hopper,
        warp_roles=suffix == "a",  # only then is there setmaxnreg
        mma_flops=mma_flops,
        fp32_flops=256 if capability > 80 else 128,
    )


CHIPS = (
    _chip(75, _TURING, shared_kib=64, warps=32, blocks=16, mma_flops=1024),
    _chip(80, _AMPERE + _FLOAT64, shared_kib=163, warps=64, blocks=32, mma_flops=2048),
    _chip(86, _AMPERE, shared_kib=99, warps=48, blocks=16, mma_flops=1024),
    _chip(87, _AMPERE, shared_kib=163, warps=48, blocks=16, mma_flops=2048),
    _chip(89, _ADA, shared_kib=99, warps=48, blocks=24, mma_flops=1024),
    _chip(90, _HOPPER, shared_kib=227, warps=64, blocks=32, mma_flops=4096, suffix="a", max_cluster=8),
    _chip(100, _BLACKWELL, shared_kib=227, warps=64, blocks=32, mma_flops=8192, suffix="a", max_cluster=8),
    _chip(103, _BLACKWELL_ULTRA, shared_kib=227, warps=64, blocks=32, mma_flops=8192, suffix="a", max_cluster=8),
    _chip(120, _ADA, shared_kib=99, warps=48, blocks=24, mma_flops=1024, suffix="a"),
    _chip(121, _ADA, shared_kib=99, warps=48, blocks=24, mma_flops=1024, suffix="a"),
)


def runs_on(target: Target, capability: int) -> bool:
    """Code for a target runs on every later GPU, unless it uses one generation's own instructions."""
    return target.capability == capability or (target.capability < capability and not target.chip.endswith("a"))


def latest_target_for(capability: int) -> Target | None:
    return next((target for target in reversed(CHIPS) if runs_on(target, capability)), None)


def instruction_for(target: Target, family: str, element: str) -> MmaInstruction | None:
    return next((each for each in target.mma_instructions if (each.family, each.element) == (family, element)), None)
