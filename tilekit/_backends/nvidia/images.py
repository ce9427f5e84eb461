"""What a driver is given to load: a cubin that it can read, or else PTX that it assembles itself."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from tilekit._backends.nvidia.cuda_12 import for_cuda_12

_VERSION = re.compile(r"^\.version (\d+)\.(\d+)", re.MULTILINE)
# The PTX that each CUDA 12 driver reads, by its minor version. Later drivers read all that LLVM is asked for.
_NEWEST_PTX = {0: (8, 0), 1: (8, 1), 2: (8, 2), 3: (8, 3), 4: (8, 4), 5: (8, 5), 6: (8, 5), 7: (8, 6)}
_COPY_TO_OWN_BLOCK = re.compile(r"(cp\.async\.bulk\.tensor\.\dd\.shared::)cta(\.global)")


def images_for(driver: int, cubins: Mapping[int, bytes], ptx: str) -> Iterator[bytes]:
    """In the order to try them. `driver` is as 12040 for CUDA 12.4, and `cubins` go by the major version of ptxas."""
    yield from (cubins[major] for major in sorted(cubins, reverse=True) if major <= driver // 1000)
    yield ptx_for(driver, ptx).encode() + b"\0"


def ptx_for(driver: int, ptx: str) -> str:
    """The same kernel, declared as PTX that the driver reads. It still refuses an instruction that is newer."""
    major, minor = driver // 1000, driver % 1000 // 10
    if major > 12:
        return ptx
    ptx = for_cuda_12(ptx)
    if minor not in _NEWEST_PTX:
        return ptx
    version = _NEWEST_PTX[minor]
    if version < (8, 6):  # an address in the block's own shared memory is also one in its cluster's
        ptx = _COPY_TO_OWN_BLOCK.sub(r"\1cluster\2", ptx)
    return _VERSION.sub(".version {}.{}".format(*version), ptx, count=1)
