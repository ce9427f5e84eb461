"""The back end for AMD's GPUs."""

from __future__ import annotations

from collections.abc import Sequence

from tilekit._analysis import InfoMap
from tilekit._backends.amd import channels
from tilekit._backends.amd.chips import CHIPS
from tilekit._backends.amd.code_object import CodeObject
from tilekit._backends.amd.select_mma import AmdMmaSelector, pingpong_slices
from tilekit._backends.amd.tdm_layouts import give_layouts, tdm_obstacle
from tilekit._backends.base import Backend, Lower
from tilekit._backends.channels import Copy
from tilekit._forking import no_fork
from tilekit._ir import Op
from tilekit._ir.gpu_ops import TDM_OUT
from tilekit._program import ThreadProgram
from tilekit._reasons import Declined
from tilekit._targets import Options, Target


class AmdBackend(Backend):
    targets = CHIPS
    code_forms = ("amdgcn", "hsaco")
    mma_selector = AmdMmaSelector
    block_store = TDM_OUT
    ring = channels.AmdRing
    peels_last_iteration = True

    def copies(self, target: Target) -> tuple[Copy, ...]:
        return channels.copies_of(target)

    def descriptor_obstacle(self, access: Op, info: InfoMap) -> Declined | None:
        return tdm_obstacle(access)

    def lay_out_descriptors(self, accesses: Sequence[Op], target: Target) -> None:
        give_layouts(accesses, target)

    def pingpong_slices(self, dot: Op, warps: int) -> int | Declined:
        return pingpong_slices(dot, warps)

    def lowering(self) -> Lower:
        with no_fork:
            from tilekit._backends.amd.lowering import lower

        return lower

    def assemble(self, program: ThreadProgram, target: Target, options: Options) -> CodeObject:
        return CodeObject(program, target, options)
