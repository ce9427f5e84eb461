"""Generates kernels that load and store a few arrays in any order, with dots between and no barriers.

Each program keeps to its own rows, so the result is defined as long as its accesses take effect in source order.
"""

from differential.case import Tile, Writer

_MOST_ITERATIONS = 3
_DEEPEST = 2
_TILES_EACH = 2 * _MOST_ITERATIONS + 2  # of a program, in each array


class _InPlaceWriter(Writer):
    def __init__(self, random, case):
        super().__init__(random, case)
        self.dtype = self.pick("float16", "float16", "bfloat16", "float32")
        self.size = self.near(self.pick(16, 32, 64, 64, 64), step=16)
        self.shape = (self.size, self.size)
        self.rows = _TILES_EACH * self.size
        length = case.grid[0] * self.rows * self.size
        self.takes_descriptors = self.size.bit_count() == 1 and self.chance(0.3)
        buffers = [self.buffer(self.dtype, length, 2, self.takes_descriptors) for _ in range(self.pick(2, 3, 4))]
        self.arrays = [self.argument("a", buffer) for buffer in buffers]
        self.written = self.arrays[: self.pick(1, len(self.arrays))]  # a producer may read the others

    def some_array(self, for_store):
        return self.pick(*self.written if for_store else self.arrays)

    def first_row(self, for_store):
        """One store's iterations are not ordered, so they write the same tile or tiles that do not overlap."""
        terms = [f"tl.program_id(0) * {self.rows}", str(self.pick(0, 0, 1, 9, self.size))]
        counters = [counter for counter, _ in self.places[len(self.case.grid) :]]
        if counters and self.chance(0.7):
            step = self.size if for_store else self.pick(self.size, self.size, 8)
            terms.append(f"{counters[-1]} * {step}")
        return f"({' + '.join(terms)})"

    def pointers(self, arrays, for_store=False):
        rows, columns = self.pick(*[("i[:, None]", "i[None, :]")] * 3, ("i[None, :]", "i[:, None]"))
        rows = f"({self.size - 1} - {rows})" if self.chance(0.15) else rows
        return f"{self.pick(*arrays)} + ({self.first_row(for_store)} + {rows}) * {self.size} + {columns}"

    def row_pointers(self, for_store=False):
        cells = self.pick("i", "i", f"i * {self.size}")
        return f"{self.some_array(for_store)} + {self.first_row(for_store)} * {self.size} + {cells}"

    def scalar_pointer(self, for_store=False):
        cell = self.random.randrange(self.size * self.size)
        return f"{self.some_array(for_store)} + {self.first_row(for_store)} * {self.size} + {cell}"

    def descriptor(self, arrays):
        extents = f"[{self.case.grid[0] * self.rows}, {self.size}], [{self.size}, 1], {list(self.shape)}"
        return f"tl.make_tensor_descriptor({self.pick(*arrays)}, {extents})"

    def mask(self):
        bound = self.number(self.size - self.pick(0, 5, 16))
        return self.pick(None, None, None, f"i[:, None] < {bound}", f"i[None, :] < {bound}")

    def small(self, text):
        return f"(({text}).to(tl.int32) % 3).to(tl.{self.dtype})"

    def keep(self, text):
        self.scope.append(Tile(self.let("t", text), self.dtype, self.shape))

    def recent(self):
        return self.pick(*self.scope[-4:])

    def load(self, arrays=None):
        arrays, mask = arrays or self.arrays, self.mask()
        if self.takes_descriptors and self.chance(0.3):
            self.keep(f"{self.descriptor(arrays)}.load([{self.first_row(False)}, 0])")
        else:
            self.keep(f"tl.load({self.pointers(arrays)}{f', {mask}, 0' if mask else ''})")

    def store(self):
        value = self.pick(self.recent(), self.pick(*self.scope), self.small("acc"))
        if self.takes_descriptors and self.chance(0.3):
            self.line(f"{self.descriptor(self.written)}.store([{self.first_row(True)}, 0], {value})")
        else:
            self.line(f"tl.store({self.pointers(self.written, for_store=True)}, {value}, {self.mask()})")

    def small_load(self):
        row = f"tl.load({self.row_pointers()})"
        self.line(f"acc += {self.pick(f'{row}[None, :]', f'{row}[:, None]', f'tl.load({self.scalar_pointer()})')}")

    def small_store(self):
        if self.chance(0.5):
            self.line(f"tl.store({self.scalar_pointer(True)}, {self.pick(1, 2, self.small('tl.max(acc)'))})")
        else:
            self.line(f"tl.store({self.row_pointers(True)}, {self.small(f'tl.max(acc, {self.pick(0, 1)})')})")

    def atomic(self):
        self.line(
            f"tl.atomic_add({self.pointers(self.written, for_store=True)}, tl.full({self.shape}, 1, tl.{self.dtype}))"
        )

    def dot(self):
        a, b = (self.pick("{}", "{}", "tl.trans({})").format(self.recent()) for _ in range(2))
        if self.chance(0.6):
            self.line(f"acc = tl.dot({a}, {b}, acc)")
        else:
            self.keep(self.small(f"tl.dot({a}, {b})"))

    def other_use(self):
        total = f"tl.sum({self.recent()}.to(tl.float32), {self.pick(0, 1)}, keep_dims=True)"
        self.line(f"acc += {self.pick(total, total, self.recent())}")

    def branch(self, depth):
        with self.block(f"if {self.number(self.pick(0, 2), constant=0)} > 0:"):
            self.some(self.random.randint(1, 3), depth + 1)

    def loop(self, depth):
        counter, count = self.name("j"), self.number(self.pick(0, 2, _MOST_ITERATIONS, _MOST_ITERATIONS))
        header = f"for {counter} in tl.range({count}, num_stages={self.pick(None, None, 1, 3)}):"
        with self.block(header, (counter, _MOST_ITERATIONS)):
            self.some(self.random.randint(2, 5), depth + 1)

    def matmul_loop(self):
        counter, count = self.name("j"), self.number(self.pick(0, 2, _MOST_ITERATIONS, _MOST_ITERATIONS), constant=0)
        with self.block(f"for {counter} in range({count}):", (counter, _MOST_ITERATIONS)):
            never_written = self.arrays[len(self.written) :]
            arrays = self.pick(self.arrays, never_written)
            self.load(arrays), self.load(arrays)
            self.line(f"acc = tl.dot({self.scope[-2]}, {self.scope[-1]}, acc)")
            self.some(self.pick(0, 0, 1), _DEEPEST)

    def some(self, count, depth):
        weights = {self.load: 12, self.store: 6, self.dot: 10, self.other_use: 4}
        weights |= {self.small_load: 2, self.small_store: 2, self.atomic: 0.4}
        if depth < _DEEPEST:
            weights |= {lambda: self.branch(depth): 3, lambda: self.loop(depth): 3}
        for write in self.random.choices(list(weights), list(weights.values()), k=count):
            write()


def write_in_place(random, case):
    case.grid = (random.choice([1, 1, 2, 4]),)
    case.options["num_warps"] = random.choice([case.options["num_warps"], 4])  # wgmma needs a whole group
    w = _InPlaceWriter(random, case)
    w.line(f"i = tl.arange(0, {w.size})", essential=True)
    w.line(f"acc = tl.zeros({w.shape}, tl.float32)", essential=True)
    w.load(), w.load()
    w.some(random.randint(1, 5), depth=0)
    if w.chance(0.5):
        w.matmul_loop()
    w.some(random.randint(1, 5), depth=0)
    w.dot()
    out = w.array("out", "float32", case.grid[0] * w.size * w.size, 0)
    w.line(f"tl.store({out} + (tl.program_id(0) * {w.size} + i[:, None]) * {w.size} + i[None, :], acc)")
