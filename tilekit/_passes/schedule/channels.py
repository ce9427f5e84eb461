"""Turns loads into ops on channels, and has the back end lower those."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tilekit._analysis.slices import viewed_buffer
from tilekit._backends.channels import Channel, Completion, Position, Ring
from tilekit._ir import BUFFER_VIEWS, Block, Builder, Op, Value, substitute
from tilekit._ir.channel_ops import ACQUIRE, CHANNEL_OPS, COMMIT, FETCH, RELEASE, WAIT
from tilekit._ir.loops import ForOp
from tilekit._ir.rewriter import erase
from tilekit._ir.types import I1, I32
from tilekit._passes.schedule.data import Load, Transfer
from tilekit._passes.schedule.graph import is_async_dot
from tilekit._passes.schedule.pipeliner import Placed


def send(builder: Builder, transfer: Transfer, loads: Sequence[Load], stage: int = 0) -> list[Placed]:
    """The writer's ops for one slot. `loads` are the transfer's, or their copies in another role."""
    channel = transfer.channel
    ops = [builder.op(ACQUIRE, channel=channel)]
    # A descriptor's copy starts at once, while the others' addresses take a while to compute.
    for lane, load in sorted(enumerate(loads), key=lambda pair: not pair[1].copy.takes_descriptor):
        builder.location = load.op.location
        source = load.op.operands if load.copy.is_async else load.op.results
        ops.append(builder.op(FETCH, source, **{**load.op.attrs, "channel": channel, "lane": lane}))
    commit = builder.op(COMMIT, channel=channel)
    # Storing a tile that was never loaded is harmless. Groups are counted, so even an empty one is committed.
    is_guarded = not channel.completes_by(Completion.IMMEDIATE)
    commit_is_guarded = is_guarded and not channel.completes_by(Completion.GROUP)
    return [*(Placed(op, stage, is_guarded) for op in ops), Placed(commit, stage, commit_is_guarded)]


def receive(transfer: Transfer, placed: list[Placed], waits_first: bool = False, in_mma_warp: bool = False) -> None:
    """Have the users of the loads, among `placed`, read a slot instead, between a wait for it and its release."""
    block, channel = transfer.loads[0].op.block, transfer.channel
    builder = Builder(block, transfer.loads[0].op.location, block.terminator)

    def uses_of(values: set[Value]) -> list[Placed]:
        """In the order in which one iteration meets them."""
        uses = [each for each in placed if each.op.name != FETCH and not values.isdisjoint(each.op.inputs())]
        return sorted(uses, key=lambda each: each.stage)

    wait = builder.op(WAIT, [], [*(lane.buffer for lane in channel.lanes), I32], channel=channel)
    *buffers, slot = wait.results
    for load, buffer in zip(transfer.loads, buffers):
        tile = load.op.result
        buffer.name = tile.name
        slots = [
            use for use in uses_of({tile}) if use.op.name == "ttg.local_alloc" and use.op.result.type == buffer.type
        ]
        placed[:] = [each for each in placed if each not in slots]
        replacements = {each.op.result: buffer for each in slots}
        if readers := uses_of({tile}):
            builder.location = readers[0].op.location if readers[0].op.location.line else load.op.location
            read = builder.op("ttg.local_load", [buffer], [tile.type])
            read.result.name, replacements[tile] = tile.name, read.result
            # A tile that is only passed on to the next iteration must still be read before its buffer is refilled.
            refills = [each for each in placed if each.op.name == ACQUIRE and each.op.attrs["channel"] is channel]
            first = min(map(placed.index, readers[:1] if load.copy.is_async else [readers[0], *refills]))
            placed.insert(first, Placed(read, readers[0].stage))
        fetches = {op: list(op.operands) for op in block.ops if op.name == FETCH}
        substitute(block, replacements)
        for op, operands in fetches.items():  # a tile that comes through registers is still stored from them
            op.operands = [tile if old is tile else new for old, new in zip(operands, op.operands)]

    views = {op.result for op in block.walk() if op.name in BUFFER_VIEWS and viewed_buffer(op.result) in buffers}
    uses = uses_of({*buffers, *views}) or placed[-1:]
    readers = [use for use in uses if use.op.name not in BUFFER_VIEWS] or uses
    builder.location = transfer.loads[0].op.location
    read_by_threads = not all(is_async_dot(reader.op) for reader in readers)
    always = builder.constant(1, I1)
    release = builder.op(RELEASE, [slot, always, *buffers], channel=channel, read_by_threads=read_by_threads)
    if in_mma_warp:
        release.attrs["after_dots"] = True
    last = min(placed.index(readers[-1]) + 1, len(placed) - 1)  # nothing follows the terminator
    placed[last:last] = [Placed(op, readers[-1].stage) for op in (always.owner, release) if isinstance(op, Op)]
    placed.insert(0 if waits_first else placed.index(uses[0]), Placed(wait, uses[0].stage))


def keep_copies(writer: Block, rings: Mapping[Channel, Ring], takes_descriptor: bool) -> dict[Channel, Ring]:
    """Leave a role the copies of one kind, and give its part of each ring that has any."""
    parts = {
        channel: ring.part(takes_descriptor)
        for channel, ring in rings.items()
        if any(lane.copy.takes_descriptor == takes_descriptor for lane in channel.lanes)
    }
    for op in [op for op in writer.walk() if op.name in CHANNEL_OPS]:
        channel = op.attrs["channel"]
        is_other_kind = op.name == FETCH and channel.lanes[op.attrs["lane"]].copy.takes_descriptor != takes_descriptor
        if is_other_kind or channel not in parts:
            erase(op)
    return parts


Cursors = dict[tuple[Channel, str], Position]  # by channel, and by the op that moves on from that position


def lower_channels(block: Block, rings: Mapping[Channel, Ring]) -> None:
    """Lower the ops on these channels, whose rings are fresh at the start of the block."""
    zero = Builder(block, anchor=block.ops[0]).constant(0)
    _lower(block, rings, {(channel, mover): Position(zero, zero) for channel in rings for mover in (COMMIT, WAIT)})


def _lower(block: Block, rings: Mapping[Channel, Ring], cursors: Cursors) -> None:
    replacements: dict[Value, Value] = {}
    for op in list(block.ops):
        if op.name in CHANNEL_OPS and op.attrs["channel"] in rings:
            op.operands = [replacements.get(value, value) for value in op.operands]
            replacements.update(zip(op.results, _lower_op(op, rings[op.attrs["channel"]], cursors)))
            erase(op)
        elif op.regions:
            _lower_regions(op, rings, cursors)
    substitute(block, replacements)


def _lower_op(op: Op, ring: Ring, cursors: Cursors) -> list[Value]:
    builder, channel = Builder.before(op), ring.channel
    writing, reading = cursors[channel, COMMIT], cursors[channel, WAIT]
    if op.name == ACQUIRE:
        ring.acquire(builder, writing)
        return [ring.buffer(builder, lane, writing.slot) for lane in range(len(op.results))]
    if op.name == FETCH:
        ring.fetch(builder, writing, op)
    elif op.name == COMMIT:
        ring.commit(builder, writing)
        cursors[channel, COMMIT] = ring.following(builder, writing)
    elif op.name == RELEASE and op.attrs.get("after_dots"):
        ring.release_after_dots(builder, op["slot"], op["pred"])
    elif op.name == RELEASE:
        ring.release(builder, op["slot"], op["pred"], op.attrs["read_by_threads"])
    else:
        cursors[channel, WAIT] = ring.following(builder, reading)
        buffers = [ring.buffer(builder, lane, reading.slot) for lane in range(len(channel.lanes))]
        for buffer, old in zip(buffers, op.results):
            buffer.name = old.name
        ring.wait(builder, reading, writing)
        return [*buffers, reading.slot]
    return []


def _lower_regions(op: Op, rings: Mapping[Channel, Ring], cursors: Cursors) -> None:
    """The positions that move inside a loop or a branch are carried through it."""
    inner_ops = [inner for inner in op.walk() if inner.name in CHANNEL_OPS and inner.attrs["channel"] in rings]
    if not inner_ops:
        return
    moved = [key for key in cursors if any((inner.attrs["channel"], inner.name) == key for inner in inner_ops)]
    if op.name == "scf.for":
        loop = ForOp(op)
        variables = {key: list(map(loop.carry, cursors[key], Position._fields)) for key in moved}
        inside = cursors | {key: Position(*(each.argument for each in pair)) for key, pair in variables.items()}
        _lower(loop.body, rings, inside)
        for key, pair in variables.items():
            for variable, value in zip(pair, inside[key]):
                loop.set_yielded(variable.argument, value)
            cursors[key] = Position(*(variable.result for variable in pair))
        return
    is_while = op.name == "scf.while"
    if is_while:
        op.operands += [value for key in moved for value in cursors[key]]
    for region in op.regions:
        inside = dict(cursors)
        for key in moved if is_while else ():
            inside[key] = Position(*(region.add_argument(I32, name) for name in Position._fields))
        _lower(region, rings, inside)
        region.terminator.operands += [value for key in moved for value in inside[key]]
    cursors.update({key: Position(op.add_result(I32, "slot"), op.add_result(I32, "phase")) for key in moved})
