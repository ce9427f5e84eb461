"""The back end for NVIDIA's GPUs."""

from __future__ import annotations

from tilekit._analysis import InfoMap
from tilekit._backends.base import Backend, Lower
from tilekit._backends.channels import Copy
from tilekit._backends.nvidia import binary, channels, staged_stores, warp_roles
from tilekit._backends.nvidia.chips import CHIPS
from tilekit._backends.nvidia.select_mma import NvidiaMmaSelector
from tilekit._backends.nvidia.tma_limits import tma_obstacle
from tilekit._backends.nvidia.toolkits import find_disassemblers
from tilekit._context import Context
from tilekit._forking import no_fork
from tilekit._ir import Builder, Function, Op
from tilekit._ir.gpu_ops import TMA_STORE
from tilekit._program import ThreadProgram
from tilekit._reasons import Declined
from tilekit._targets import Options, Target


class NvidiaBackend(Backend):
    targets = CHIPS
    code_forms = ("ptx", "cubin")
    mma_selector = NvidiaMmaSelector
    block_store = TMA_STORE
    ring = channels.NvidiaRing
    cluster_barrier = "ttng.cluster_barrier"

    def optional_forms(self) -> dict[str, bool]:
        return {"sass": bool(find_disassemblers())}

    def copies(self, target: Target) -> tuple[Copy, ...]:
        return channels.copies_of(target)

    def descriptor_obstacle(self, access: Op, info: InfoMap) -> Declined | None:
        return tma_obstacle(access, info)

    def role_warps(self, target: Target) -> int:
        return warp_roles.GROUP if target.warp_roles else 0

    def obstacle_to_producer(self, function: Function, context: Context) -> Declined | None:
        return warp_roles.obstacle_to_producer(function, context)

    def consumer_registers(self, context: Context, producer_registers: int, blocks: int = 1) -> int:
        return warp_roles.own_registers(context, producer_registers, blocks)

    def blocks_with_producer(self, function: Function, producer_registers: int, needed: int, context: Context) -> int:
        return warp_roles.blocks_with_producer(function, producer_registers, needed, context)

    def spare_registers(self, function: Function, context: Context) -> int:
        return warp_roles.spare_registers(function, context)

    def staging_bytes(self, function: Function, context: Context) -> int:
        return staged_stores.least_staging_bytes(function, context)

    def store_by_warps(self, store: Op, outside: Builder, room: int, context: Context) -> Op | None:
        return staged_stores.store_by_warps(store, outside, room, context)

    def block_warps(self, function: Function, num_warps: int) -> int:
        return warp_roles.block_warps(function, num_warps)

    def share_registers(self, function: Function, context: Context) -> None:
        warp_roles.share_registers(function, context)

    def lowering(self) -> Lower:
        with no_fork:
            from tilekit._backends.nvidia.lowering import lower

        return lower

    def assemble(self, program: ThreadProgram, target: Target, options: Options) -> binary.Binary:
        return binary.assemble(program, target, options)
