"""Has the simulator check that a program's accesses to global memory are ordered, as the compiler promises.

By itself it makes each access at once and in program order, so a missing barrier would change no result. Here every
element remembers its last write and each warp's last read, and the simulator's clocks say which of those are ordered
before a new access. Programs are not compared with each other, unless one block runs both.
"""

import contextlib
from unittest.mock import patch

import numpy as np

from tilekit._simulator import global_memory
from tilekit._simulator.nvidia import copies, tma
from tilekit._simulator.ordering import AUTHOR, IN_FLIGHT, ORDINARY
from tilekit._simulator.shared import SharedMemory

# Elements share the slots of a table. One that loses its slot is forgotten, which can only hide a race.
_SLOTS = 1 << 20
_SPREAD = 104_729  # between the slots of one element for two blocks, or for two warps
_SITE = ORDINARY - 1 & ~AUTHOR  # the bits of a stamp
_FETCHING = ("copy", "direct load", "TMA load")  # the asynchronous writes to shared memory


class _Table:
    def __init__(self):
        self.elements, self.stamps = np.zeros((2, _SLOTS), np.int64)

    def get(self, elements, slots):
        slots = slots % _SLOTS
        return np.where(self.elements[slots] == elements, self.stamps[slots], 0)

    def put(self, elements, slots, stamps):
        slots = slots % _SLOTS
        self.elements[slots], self.stamps[slots] = elements, stamps


class _Access:
    """The elements of one array that an instruction reaches, in a row for each thread."""

    def __init__(self, threads, part, size):
        self.threads = threads if part.chosen is ... else threads[part.chosen]
        self.name, step = part.region.name, min(size, part.region.array.itemsize)
        # The host's addresses, by which two arguments that overlap are one array.
        addresses = (part.cells.ctypes.data + part.indices)[:, None] + np.arange(0, size, step)
        cluster = (self.threads.block // threads.launch.program.cluster)[:, None]
        self.elements = addresses | cluster << 48
        self.slots = addresses // step + cluster * _SPREAD * threads.launch.block_warps

    def slots_of_warp(self, warp):
        return self.slots + warp * _SPREAD


class _History:
    def __init__(self, batch):
        self.batch, self.launch = batch, batch.launch
        self.reads, self.writes = _Table(), _Table()
        self.latest_read = []
        self.landings = {}  # by the stamp that a copy had in flight

    def accesses(self, threads, addresses, size):
        parts = self.launch.memory.resolve("load", addresses, np.dtype(np.uint8))
        return [_Access(threads, part, size) for part in parts]

    def read(self, threads, addresses, size):
        self.latest_read = self.accesses(threads, addresses, size)
        for access in self.latest_read:
            self.check("load", access, self.writes.get(access.elements, access.slots))
            self.note_read(access, self.batch.clocks.stamp("load", access.threads.in_cluster))

    def note_read(self, access, stamps):
        warps = access.threads.warp[:, None] % self.launch.block_warps
        self.reads.put(access.elements, access.slots_of_warp(warps), stamps[:, None])

    def extend_latest_read(self, flight):
        """A copy may read global memory at any time until it lands."""
        for access in self.latest_read:
            self.note_read(access, flight.stamps[np.searchsorted(flight.threads.ids, access.threads.ids)])

    def land(self, flight):
        stamps = np.unique(flight.stamps)
        made_by = stamps if flight.new_author is None else stamps & ~AUTHOR | flight.new_author
        self.landings.update(zip(stamps.tolist(), self.batch.clocks.landed(made_by).tolist()))

    def write(self, action, threads, addresses, size, in_flight=False):
        for access in self.accesses(threads, addresses, size):
            stamps = self.batch.clocks.stamp(action, access.threads.in_cluster)[:, None]
            earlier = self.writes.get(access.elements, access.slots)
            # Threads that hold copies of a value may all store it, and one store's iterations are not ordered.
            self.check(action, access, np.where((earlier ^ stamps) & _SITE, earlier, 0))
            for warp in range(self.launch.block_warps):
                self.check(action, access, self.landed(self.reads.get(access.elements, access.slots_of_warp(warp))))
            self.writes.put(access.elements, access.slots, stamps | IN_FLIGHT * in_flight)

    def landed(self, stamps):
        in_flight = stamps >= IN_FLIGHT
        stamps[in_flight] = [self.landings.get(stamp, stamp) for stamp in stamps[in_flight].tolist()]
        return stamps

    def check(self, action, access, earlier):
        if earlier.any() and (bad := self.batch.clocks.unordered(access.threads, earlier)).any():
            other, location = self.launch.sites.of_stamp(int(earlier[bad][0]))
            problem = f"race in global memory: nothing orders this {action} and the {other} on line {location.line}"
            raise access.threads.fault(f"{problem}, in {access.name}", bad=bad.any(axis=1))


def _followed_by(owner, name, note):
    original = getattr(owner, name)

    def both(*arguments):
        result = original(*arguments)
        note(result, *arguments)
        return result

    return patch.object(owner, name, both)


def _history(threads):
    return threads.batch.unit(_History)


def _note_load(_, threads, addresses, size):
    _history(threads).read(threads, addresses, size)


def _note_store(_, threads, addresses, data):
    _history(threads).write("store", threads, addresses, data.shape[1])


def _note_update(found, threads, operation, addresses, *operands):
    each = threads.repeat(addresses.size // len(threads))
    _history(threads).write("atomic update", each, addresses.ravel(), found.itemsize)


def _note_copy(_, threads, sources, size, present):
    _note_load(_, threads[present == size], sources[present == size], size)


def _note_tma_load(data, box):
    whole = box.inside == data.shape[1]
    _note_load(data, box.owners[whole], box.addresses[whole], data.shape[1])


def _note_tma_store(_, box, data):
    """The compiler waits only until the buffer has been read, so the store may land at any later time."""
    whole = box.inside == data.shape[1]
    _history(box.thread).write("TMA store", box.owners[whole], box.addresses[whole], data.shape[1], in_flight=True)


def _note_flight(flight, shared, threads, action, *rest):
    if action in _FETCHING:
        _history(threads).extend_latest_read(flight)


def _note_landing(_, shared, clocks, flight):
    _history(flight.threads).land(flight)


@contextlib.contextmanager
def reporting_global_races():
    with (
        _followed_by(global_memory, "load", _note_load),
        _followed_by(global_memory, "store", _note_store),
        _followed_by(global_memory, "update", _note_update),
        _followed_by(copies, "_fetch", _note_copy),
        _followed_by(tma._Box, "fetch", _note_tma_load),
        _followed_by(tma._Box, "put", _note_tma_store),
        _followed_by(SharedMemory, "begin_write", _note_flight),
        _followed_by(SharedMemory, "land", _note_landing),
    ):
        yield
