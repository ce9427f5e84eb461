"""The IR's low level: layouts, shared buffers, asynchronous copies and dots, mbarriers and warp roles."""

from __future__ import annotations

from tilekit._ir.core import Op, Value
from tilekit._ir.definition import Effect, MbarrierAction, declare, require
from tilekit._ir.tile_ops import check_block_access, check_dot, check_flows, is_integer, no_results
from tilekit._ir.types import I1, I32, I64, BufferType, PointerType, TensorType, with_element, with_true_shape
from tilekit._layouts import Encoding, SwizzledShared

_ASYNC = Effect.SHARED | Effect.SYNC
TDM_IN, TDM_OUT = "amdg.async_tdm_copy_global_to_local", "amdg.async_tdm_copy_local_to_global"
TDM_WAIT = "amdg.async_tdm_wait"
WGMMA, WGMMA_WAIT = "ttng.warp_group_dot", "ttng.warp_group_dot_wait"
TMA_STORE, TMA_STORE_WAIT = "ttng.async_tma_copy_local_to_global", "ttng.async_tma_store_wait"
PROXY_FENCE = "ttng.fence_async_shared"
LOCAL_GATHER = "ttg.local_gather"
ARGSORT, SCATTER, BUFFER_ELEMENT = "tk.argsort", "tk.scatter", "tk.buffer_element"
KEYS_AT_ONCE = 128


def check_holds(buffer: Value, tile: Value) -> None:
    require(isinstance(buffer.type, BufferType), "it takes a shared buffer")
    require(
        (buffer.shape, buffer.element) == (tile.shape, tile.element),
        f"the buffer is {buffer.shape} of {buffer.element}, but the tile is {tile.shape} of {tile.element}",
    )


@declare("ttg.convert_layout", "src")
def _convert_layout(op: Op) -> None:
    require((op["src"].shape, op["src"].element) == (op.result.shape, op.result.element), "only the layout may change")


@declare("tk.pad", "src fill")
def _pad(op: Op) -> None:
    """Puts the scalar `fill` in a tile's padding. The result's true shape may take in some of that, or be smaller.

    Padding beyond both true shapes holds `fill` too, except that a register with nothing else may be zero.
    """
    require(with_true_shape(op["src"].type, op.result.true_shape) == op.result.type, "only its true shape may change")
    require(op["fill"].type == op.result.element, "it fills with a scalar of the tile's type")


# Shared buffers


@declare("ttg.local_alloc", "src?", effects=Effect.SHARED)
def _local_alloc(op: Op) -> None:
    """A buffer lives until the last use of it or of a view of it."""
    check_holds(op.result, op.get("src") or op.result)


@declare("ttg.local_dealloc", "buffer", effects=Effect.SHARED)
def _local_dealloc(op: Op) -> None:
    """Keeps a buffer alive up to here, for asynchronous work that outlasts the op that started it."""
    check_holds(op["buffer"], op["buffer"])


@declare("ttg.local_load", "buffer token?", effects=Effect.SHARED, reads=("buffer",))
def _local_load(op: Op) -> None:
    check_holds(op["buffer"], op.result)


@declare(LOCAL_GATHER, "buffer indices", effects=Effect.SHARED, reads=("buffer",))
def _local_gather(op: Op) -> None:
    """As tt.gather, from a whole buffer."""
    buffer, indices, axis = op["buffer"], op["indices"], op.attrs["axis"]
    require(isinstance(buffer.type, BufferType) and not buffer.type.parent_shape, "it reads a whole buffer")
    require(is_integer(indices), "its indices must be integers")
    require(0 <= axis < len(buffer.shape) == len(indices.shape), "bad axis")
    require((op.result.shape, op.result.element) == (indices.shape, buffer.element), "bad result type")


@declare("ttg.local_store", "src buffer", effects=Effect.SHARED, writes=("buffer",))
def _local_store(op: Op) -> None:
    check_holds(op["buffer"], op["src"])


@declare("ttg.memdesc_index", "buffer index")
def _index(op: Op) -> None:
    require(op["index"].type is I32, "its index must be i32")
    require(op.result.shape == (op["buffer"].shape[1:] or (1,)), "it must drop the first dimension")


@declare("ttg.memdesc_trans", "buffer")
def _trans(op: Op) -> None:
    require(op.result.shape == tuple(op["buffer"].shape[axis] for axis in op.attrs["order"]), "bad result shape")


@declare("ttg.memdesc_subslice", "buffer")
def _subslice(op: Op) -> None:
    """`offsets` are constants, each a multiple of the slice's extent."""
    spans = zip(op.attrs["offsets"], op.result.shape, op["buffer"].shape)
    require(all(at % size == 0 and 0 <= at <= whole - size for at, size, whole in spans), "its slice is misplaced")


BUFFER_VIEWS = ("ttg.memdesc_index", "ttg.memdesc_trans", "ttg.memdesc_subslice")


def _check_plain_integers(buffer: Value) -> None:
    has_integers = is_integer(buffer) and buffer.element.bits >= 8
    is_plain = isinstance(buffer.type, BufferType) and buffer.encoding == SwizzledShared(1, 1, 1, (0,))
    require(
        has_integers and is_plain and len(buffer.shape) == 1, "it takes unswizzled buffers of integers, with one axis"
    )


@declare(ARGSORT, "keys count order", effects=Effect.SHARED, reads=("keys",), writes=("order",))
def _argsort(op: Op) -> None:
    """Writes the indices of the first `count` keys, highest key first. Any others are lower, and no two are equal."""
    for name in "keys", "order":
        _check_plain_integers(op[name])
    require(op["keys"].element is op["count"].type is I32, "its keys and its count must be i32")
    require(op["keys"].shape == op["order"].shape, "its buffers must be equally long")
    require(op["keys"].shape[0] % KEYS_AT_ONCE == 0, f"its buffers must hold a multiple of {KEYS_AT_ONCE} elements")
    no_results(op)


@declare(SCATTER, "buffer indices values mask", effects=Effect.SHARED, writes=("buffer",))
def _scatter(op: Op) -> None:
    """No two indices that the mask keeps are equal."""
    _check_plain_integers(op["buffer"])
    indices, values, mask = op.operands[1:]
    require(isinstance(indices.type, TensorType) and indices.element is I32, "its indices must be a tile of i32")
    require(values.type == with_element(indices.type, op["buffer"].element), "its values must match its indices")
    require(mask.type == with_element(indices.type, I1), "its mask must match its indices")
    no_results(op)


@declare(BUFFER_ELEMENT, "buffer index", effects=Effect.SHARED, reads=("buffer",))
def _buffer_element(op: Op) -> None:
    _check_plain_integers(op["buffer"])
    require(op["index"].type is I32, "its index must be i32")
    require(op.result.type == op["buffer"].element, "it gives one element of its buffer")


# Copies by each thread (cp.async)


@declare(
    "ttg.async_copy_global_to_local",
    "ptr buffer mask? other?",
    effects=_ASYNC | Effect.READ,
    writes=("buffer",),
    awaited_by="ttg.async_wait",
)
def _async_copy(op: Op) -> None:
    """Masked elements arrive as zero. Only loaded IR has `other` here, or a local_load's `token`."""
    require(op["ptr"].element == PointerType(op["buffer"].element), "its pointers and buffer differ in type")
    require(op["ptr"].shape == op["buffer"].shape, "its pointers and buffer differ in shape")


declare("ttg.async_commit_group", effects=_ASYNC)(no_results)
declare("ttg.async_wait", attrs={"num": 0}, effects=_ASYNC, pending_attr="num")(no_results)


# mbarriers


@declare(
    "ttng.init_barrier",
    "barrier",
    attrs={"count": 1},
    effects=_ASYNC,
    writes=("barrier",),
    mbarrier=MbarrierAction.SET_UP,
)
@declare("ttng.inval_barrier", "barrier", effects=_ASYNC, writes=("barrier",), mbarrier=MbarrierAction.SET_UP)
@declare(
    "ttng.barrier_expect", "barrier pred", attrs={"size": 0}, effects=_ASYNC, mbarrier=MbarrierAction.ARRIVE_FOR_COPIES
)
@declare("ttng.arrive_barrier", "barrier pred", attrs={"count": 1}, effects=_ASYNC, mbarrier=MbarrierAction.ARRIVE)
@declare("ttng.wait_barrier", "barrier phase pred", effects=_ASYNC, mbarrier=MbarrierAction.WAIT)
@declare("ttng.async_copy_mbarrier_arrive", "barrier", effects=_ASYNC, mbarrier=MbarrierAction.ARRIVE_FOR_COPIES)
def check_mbarrier(op: Op) -> None:
    """One thread acts for all, except in the two cases below.

    An arrival with `perWarp` is made by each warp on its own, with no barrier before it; with `cluster` too, in each
    of that many blocks. In async_copy_mbarrier_arrive each thread arrives once its earlier copies have landed.
    """
    barrier = op["barrier"]
    require(isinstance(barrier.type, BufferType) and (barrier.shape, barrier.element) == ((1,), I64), "not an mbarrier")
    require("pred" not in op.definition.positions or op["pred"].type is I1, "its predicate must be a scalar i1")


# Tensor copies (TMA)


@declare(
    "ttng.async_tma_copy_global_to_local",
    "desc buffer barrier pred offsets*",
    effects=_ASYNC | Effect.READ,
    writes=("buffer",),
    awaited_by="ttng.wait_barrier",
    fenced_by=PROXY_FENCE,
    mbarrier=MbarrierAction.COMPLETE,
)
@declare(
    TMA_STORE,
    "desc buffer offsets*",
    effects=_ASYNC | Effect.WRITE,
    reads=("buffer",),
    awaited_by=TMA_STORE_WAIT,
    fenced_by=PROXY_FENCE,
)
def _tensor_copy(op: Op) -> None:
    """With `multicast`, each of that many blocks fetches a part of the tile for all of them."""
    check_block_access(op)
    expected = getattr(op["desc"].type, "encoding", None)
    require(
        expected in (None, op["buffer"].encoding),
        f"the descriptor's layout is {expected}, but the buffer's is {op['buffer'].encoding}",
    )


@declare(
    "tk.staged_store", "desc value staging begin end offsets*", effects=_ASYNC | Effect.WRITE, awaited_by=TMA_STORE_WAIT
)
def _staged_store(op: Op) -> None:
    """Each warp sends its own rows of the tile, a box at a time, through its share of the bytes of `staging`.

    Of a warp's `parts` boxes, only those from `begin` up to `end` are sent.
    """
    check_block_access(op)


declare(TMA_STORE_WAIT, attrs={"pendings": 0}, effects=_ASYNC, pending_attr="pendings")(no_results)
declare(PROXY_FENCE, effects=_ASYNC)(no_results)


# Tensor copies (TDM)


def check_tdm_layouts(descriptor: Encoding | None, buffer: Encoding) -> None:
    require(
        descriptor == buffer,
        "the descriptor must have a shared layout, and the same as the buffer's:\n"
        f"    descriptor: {descriptor or 'none'}\n    buffer:     {buffer}",
    )


@declare(TDM_IN, "desc buffer pred offsets*", effects=_ASYNC | Effect.READ, writes=("buffer",), awaited_by=TDM_WAIT)
@declare(TDM_OUT, "desc buffer offsets*", effects=_ASYNC | Effect.WRITE, reads=("buffer",), awaited_by=TDM_WAIT)
def _tdm_copy(op: Op) -> None:
    """A wave's copies end in order. async_tdm_wait lets the last `num` go on, whatever their predicates were."""
    check_block_access(op)
    require(len(op["buffer"].shape) == len(op["desc"].shape), "the buffer must have the descriptor's rank")
    check_tdm_layouts(getattr(op["desc"].type, "encoding", None), op["buffer"].encoding)


declare(TDM_WAIT, attrs={"num": 0}, effects=_ASYNC, pending_attr="num")(no_results)


# Pingpong


declare("tk.set_priority", attrs={"priority": 0}, effects=Effect.SYNC)(no_results)
# No instruction is moved across it.
declare("tk.schedule_fence", effects=Effect.SYNC)(no_results)
# A barrier that only the lower or the upper half of the warps reaches, and so falls one barrier behind the other.
declare("tk.half_barrier", attrs={"half": 0}, effects=Effect.SYNC)(no_results)


# Warp-group dots (wgmma)


@declare(
    WGMMA, "a b c useC?", effects=_ASYNC, reads=("a", "b"), is_dot=True, awaited_by=WGMMA_WAIT, fenced_by=PROXY_FENCE
)
def _warp_group_dot(op: Op) -> None:
    """Asynchronous: only another such dot may read the result before it passes a warp_group_dot_wait."""
    check_dot(op)
    require(isinstance(op["b"].type, BufferType), "its second operand must be in shared memory")


@declare(WGMMA_WAIT, "values*", forwards_operands=True, attrs={"pendings": 0}, effects=_ASYNC, pending_attr="pendings")
def check_returns_operands(op: Op) -> None:
    require([value.type for value in op.operands] == [value.type for value in op.results], "it returns its operands")


# Warp roles and clusters


@declare("ttg.warp_specialize", attrs={"partitionNumWarps": (), "requestedRegisters": ()}, effects=Effect.SYNC)
def _warp_specialize(op: Op) -> None:
    """The kernel's own warps run the first region; further warps run each other one, on outer scalars and buffers."""
    require(len(op.regions) == len(op.attrs["partitionNumWarps"]) + 1, "it needs a warp count for each partition")
    require(op.block.parent is None, "it must stand at the top level of the kernel")
    check_flows(op)


@declare("tk.take_turn tk.pass_turn", effects=Effect.SYNC)
def _turn(op: Op) -> None:
    """Warp groups run the code between these two one after another, round and round."""
    no_results(op)


@declare("tk.undefined")
def _undefined(op: Op) -> None:
    """Registers whose contents will never be read."""
    require(not op.operands, "it has no operands")


declare("ttng.cluster_barrier", effects=Effect.SYNC, is_barrier=True)(no_results)


@declare("tk.cluster_rank tk.cluster_id tk.num_clusters")
def _cluster_index(op: Op) -> None:
    """A block's place in its cluster, and in a persistent kernel the cluster's place among those launched.

    The last two count along x, unless they have an `axis`.
    """
    require(op.result.type is I32, "it gives an i32")
