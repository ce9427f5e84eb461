"""Generates kernels built round a loop of dots, in the many forms that the automatic schedules must get right."""

import math
from contextlib import ExitStack, contextmanager

from differential import accesses
from differential.case import DescriptorArgument, Tile, numpy_type
from differential.tiles import FP8, TileWriter

TOTAL_BOUND = 2**22
_WRAPS = ("{0} % {1}", "{0} % {1}", "tl.where({0} < {1}, {0}, 0)", "tl.minimum({0}, {1} - 1)")


@contextmanager
def _counting(w, counter, first, end, step, options="", place=None):
    """The body of a loop that counts upwards, as a `for` or a `while`."""
    if w.chance(0.8):
        with w.block(f"for {counter} in tl.range({first}, {end}, {step}{options}):", place):
            yield
        return
    w.line(f"{counter} = {first}")
    guard = w.pick("", "", f" and {counter} >= {w.number(w.pick(0, 0, 1))}", f" and {w.number(w.pick(0, 2, 2))} > 0")
    test = w.pick(f"{counter} < {end}", f"{end} - {counter} > 0")  # the second is not taken for a for loop
    with w.block(f"while {test}{guard}:", place):
        yield
        w.line(f"{counter} += {step}", essential=True)


class Matrix:
    """An array that is read or written in blocks, through pointers or a descriptor, perhaps stored transposed."""

    def __init__(self, w, dtype, sizes, block, bound, style=None, batches=1, experts=1):
        """`sizes` holds the source text and the number for the rows, then for the columns."""
        self.w, self.dtype, self.block = w, dtype, block
        self.sizes, extents = [text for text, _ in sizes], [max(number, 1) for _, number in sizes]
        self.ragged = [number % extent != 0 or number == 0 for (_, number), extent in zip(sizes, block)]
        self.style = style or w.pick("pointers", "pointers", "host", "device")
        self.turned, self.loaded_ahead = w.chance(0.3), None
        is_misaligned = self.stored(block)[1] * numpy_type(dtype).itemsize % 16  # as a descriptor's offsets would be
        if is_misaligned or not all(number for _, number in sizes):
            self.style = "pointers"
        rows, columns = self.stored(extents)
        aligned = self.style != "pointers"
        pitch = columns + (-columns % 16 if aligned or w.chance(0.7) else 0) + w.pick(0, 0, 16)
        # Each program may have a matrix of its own, as in a batch.
        apart = rows * pitch if batches > 1 and self.style != "host" and w.chance(0.7) else 0
        self.expert_stride = apart * (batches - 1) + rows * pitch
        length = self.expert_stride * experts - pitch + columns
        buffer = w.buffer(dtype, length, bound, aligned or w.chance(0.7))
        if self.style == "host":
            self.name = w.argument("d", DescriptorArgument(buffer, (rows, columns), (pitch, 1), self.stored(block)))
            return
        self.name, pitch = w.argument("x", buffer), w.number(pitch, constant=0.15)
        if apart:
            self.name = w.let("x", f"{self.name} + tl.program_id(0) % {batches} * {w.number(apart)}")
        self.strides = self.stored((pitch, w.number(1, constant=0.7)))
        if self.style == "device":
            shape, box = ", ".join(self.stored(self.sizes)), list(self.stored(block))
            self.name = w.let("d", f"tl.make_tensor_descriptor({self.name}, [{shape}], [{pitch}, 1], {box})")
        self.wraps, self.wrap = w.chance(0.3), w.pick(*_WRAPS)
        self.adds_corner_last = w.chance(0.15)
        self.other = w.pick(0, 0, 0, 0, 0, 1)
        self.has_block_pointers = w.chance(0.2)
        self.moving = self.rotation = None

    def route_rows(self):
        """Rotate the rows by a number from memory, as MoE kernels gather and scatter theirs."""
        if self.style == "pointers":
            self.rotation = self.w.let("by", f"tl.load({self.w.array('x', 'int32', 1, 9)}) & 7")

    def choose_expert(self, expert):
        self.name = self.w.let("x", f"{self.name} + {expert} * {self.w.number(self.expert_stride)}")

    def stored(self, pair):
        return tuple(pair[::-1] if self.turned else pair)

    def indices(self, corner):
        rows, columns = (f"({start} + tl.arange(0, {extent}))" for start, extent in zip(corner, self.block))
        return [f"{rows}[:, None]", f"{columns}[None, :]"]

    def addresses(self, corner, wrapped=None):
        indices = self.indices(corner)
        if wrapped is not None:
            indices[wrapped] = f"({self.wrap.format(indices[wrapped], self.sizes[wrapped])})"
        if self.rotation:
            indices[0] = f"(({indices[0]} + {self.rotation}) % tl.maximum({self.sizes[0]}, 1))"
        terms = list(zip(indices, self.strides))
        if self.adds_corner_last:
            terms[0] = f"({indices[0]} - {corner[0]})", self.strides[0]
            terms.append((f"({corner[0]})", self.strides[0]))
        return f"{self.name} + " + " + ".join(f"{index} * {stride}" for index, stride in terms)

    def mask(self, corner, wrapped=None):
        tests = []
        for axis, (index, size) in enumerate(zip(self.indices(corner), self.sizes)):
            if axis != wrapped and (self.ragged[axis] or self.w.chance(0.5)):
                rest = f"{self.indices(('0', '0'))[axis]} < {size} - {corner[axis]}"
                tests.append(f"({self.w.pick(f'{index} < {size}', rest, f'~({index} >= {size})')})")
            if self.w.chance(0.08):  # a lower bound, which only some launches can leave out
                tests.append(f"({index} + {self.w.number(self.w.pick(0, 8, 8, 16))} >= 8)")
        return " & ".join(tests) or None

    def block_pointer(self, corner):
        shape, strides, offsets = (", ".join(parts) for parts in (self.sizes, self.strides, corner))
        return f"tl.make_block_ptr({self.name}, [{shape}], [{strides}], [{offsets}], {list(self.block)}, [1, 0])"

    def start_walk(self, corner, axis):
        """Ahead of a loop that moves along `axis`: perhaps make a tile of pointers for it to advance."""
        if self.style == "pointers" and self.w.chance(0.6):
            self.moving = self.w.let("p", self.addresses(corner, 1 - axis if self.wraps else None))

    def advance(self, axis, blocks):
        if self.style == "pointers" and self.moving:
            self.w.line(f"{self.moving} += {blocks * self.block[axis]} * {self.strides[axis]}")

    def load(self, corner, axis):
        if self.style != "pointers":
            return f"{self.name}.load([{', '.join(self.stored(corner))}]){'.T' * self.turned}"
        if self.has_block_pointers and not self.rotation:
            return f"tl.load({self.block_pointer(corner)}, boundary_check=(0, 1), padding_option='zero')"
        wrapped = 1 - axis if self.wraps else None
        mask = self.mask(corner, wrapped)
        masking = f", mask={mask}, other={self.other}{'.0' * ('float' in self.dtype)}" if mask else ""
        return f"tl.load({self.moving or self.addresses(corner, wrapped)}{masking})"

    def store(self, corner, value):
        if self.style != "pointers":
            self.w.line(f"{self.name}.store([{', '.join(self.stored(corner))}], {value}{'.T' * self.turned})")
            return
        if self.has_block_pointers and not self.rotation:
            self.w.line(f"tl.store({self.block_pointer(corner)}, {value}, boundary_check=(0, 1))")
            return
        adds = self.dtype in ("float32", "int32") and self.w.chance(0.15)
        self.w.line(
            f"tl.{'atomic_add' if adds else 'store'}({self.addresses(corner)}, {value}, mask={self.mask(corner)})"
        )


class Matmul:
    def __init__(self, random, case):
        self.w = w = TileWriter(random, case, budget=0)
        self.is_routed = w.chance(0.15)
        other_types = () if self.is_routed else ("float32", "int8", *FP8)
        self.dtype = w.pick(*["float16"] * 6, "bfloat16", "bfloat16", *other_types)
        self.total_type = "int32" if self.dtype == "int8" else "float32"
        self.bound = 1 if self.dtype in FP8 else 2
        rows, columns = w.pick(16, 32, 64, 64, 64, 128, 128, 128, 256), w.pick(16, 32, 64, 64, 128)
        depth = w.pick(16, 32, 32, 64, 64, 128)
        self.block = rows, columns, min(max(depth, 32 // self.itemsize), 256 // self.itemsize, 2**13 // rows)
        case.options["num_warps"] = max(w.pick(1, 2, 4, 4, 4, 4, 8, 8), rows * columns // 4096)
        if self.is_routed:  # only a block that fills its multiprocessor has a store through pointers deferred
            self.block = w.pick((128, 256, 64), (256, 128, 64), (128, 128, 128))
            case.options |= {"num_warps": 8, "num_ctas": 1, "num_stages": max(case.options["num_stages"], 2)}
        self.has_experts = w.chance(0.4 if self.is_routed else 0.15)
        if self.has_experts and not self.is_routed:  # smaller tiles are not regrouped
            self.block, case.options["num_warps"] = (w.pick(64, 64, 128), 64, self.block[2]), w.pick(4, 4, 8)
        self.block = tuple(map(self.near, self.block))
        counts = w.pick(1, 1, 2, 2, 3), w.pick(1, 1, 2), w.pick(0, 1, 1, 2, 3, 4, 5, 7)
        if self.has_experts:
            counts = w.pick(2, 3) if self.is_routed else w.pick(3, 5, 6), w.pick(2, 3), min(counts[2], 4)
        self.counts = counts
        shortfalls = [w.pick(*[0] * 6, 16 % extent, 2, 3, 4, 8) for extent in self.block]  # each leaves another factor
        numbers = [max(n * extent - shortfall, 0) for n, extent, shortfall in zip(counts, self.block, shortfalls)]
        self.m, self.n, self.k = [(w.number(number, constant=0.15), number) for number in numbers]
        other_forms = () if self.is_routed else ("scaled", "second", "sometimes", "chained", "chained", "watched")
        self.form = w.pick(*["plain"] * 5, "added", *other_forms)

    @property
    def itemsize(self):
        return numpy_type(self.dtype).itemsize

    def near(self, power):
        return self.w.near(power, self.w.pick(1, 8, 16, 16, 16, 16)) if self.w.case.any_size else power

    def write(self):
        w, (rows, columns, depth) = self.w, self.block
        style = w.pick(None, "pointers", "pointers", "host", "device")
        batches = w.pick(1, 1, 1, 2)
        chained = self.form == "chained"
        stored = self.dtype if w.chance(0.9) else w.pick("int8", "float16")
        stored_a = self.dtype
        if self.dtype == "float32" and w.chance(0.5):  # widened after it is loaded
            stored, stored_a = w.pick("float16", "int8"), w.pick("float16", "float16", "bfloat16")
        b_style, b_batches, experts = ("pointers", 1, 2) if self.has_experts else (style, batches, 1)
        self.b = Matrix(w, stored, (self.k, self.n), (depth, columns), self.bound, b_style, b_batches, experts)
        if chained:
            head = self.near(w.pick(16, 32, 64))
            self.a = Matrix(w, stored_a, (self.m, (str(head), head)), (rows, head), self.bound, style, batches)
            self.keys = Matrix(w, stored_a, ((str(head), head), self.k), (head, depth), self.bound, style, batches)
        else:
            self.a = Matrix(w, stored_a, (self.m, self.k), (rows, depth), self.bound, style, batches)
        result = self.total_type if self.dtype == "int8" else w.pick("float32", "float16", "float16", "bfloat16")
        out_style = "pointers" if self.is_routed else w.pick(style, style, None)
        out = Matrix(w, result, (self.m, self.n), (rows, columns), 5, out_style)
        for matrix in w.pick([out], [out], [out, self.a], [self.a]) if self.is_routed else []:
            matrix.route_rows()
        with ExitStack() as scopes:
            place = self.choose_tile(scopes)
            self.row, self.column = (w.let("at", f"({index}) * {extent}") for index, extent in zip(place, self.block))
            if self.has_experts:
                self.look_up_expert(place[0], scopes)
            if w.chance(0.1):
                scopes.enter_context(w.block(f"if {w.places[0][0]} != {w.number(w.pick(0, 1))}:"))
            total = self.attend() if chained else self.multiply()
            corner = self.row, self.column
            if w.chance(0.2):
                total = f"({total} + {self.residual()})"
            if w.chance(0.15):
                out.wraps = False
                total = f"({total} + {out.load(corner, 0)}.to(tl.{self.total_type}))"
            out.store(corner, w.let("result", f"({self.finish(total)}).to(tl.{result})"))

    def choose_tile(self, scopes):
        """Gives its row and its column among the tiles."""
        w, (down, across, _) = self.w, self.counts
        tiles_across = f"tl.cdiv({self.n[0]}, {self.block[1]})"
        match w.pick("grid", "line", "persistent"):
            case "grid":
                w.case.grid, tile = (down, across), None
            case "line":
                w.case.grid, tile = (down * across,), "tl.program_id(0)"
            case _:
                w.case.grid, tile = (w.pick(1, 2, 2, 4),), w.name("tile")
                count = f"tl.cdiv({self.m[0]}, {self.block[0]}) * {tiles_across}"
                options = w.pick("", ", flatten=True", ", flatten=True", ", warp_specialize=True")
                scopes.enter_context(_counting(w, tile, "tl.program_id(0)", count, "tl.num_programs(0)", options))
        w.places = [(tile, down * across)] if tile else [("tl.program_id(0)", down), ("tl.program_id(1)", across)]
        if not tile:
            return [name for name, _ in w.places]
        tiles_down = w.number(down, constant=0.3)
        if w.chance(0.5):
            row = w.let("row", f"{tile} // {tiles_across}")
            return row, w.pick(f"{tile} % {tiles_across}", f"{tile} - {row} * {tiles_across}")
        if w.chance(0.4):
            return f"{tile} % {tiles_down}", f"{tile} // {tiles_down}"
        band_rows = w.pick(1, 2, 4)  # Triton's grouped order
        band = w.let("band", f"{band_rows} * {tiles_across}")
        first = w.let("first", f"{tile} // {band} * {band_rows}")
        height = w.let("height", f"min({tiles_down} - {first}, {band_rows})")
        column = w.let("column", f"{tile} % {band} // {height}")
        back_and_forth = f"tl.where({tile} // {band} % 2 == 1, {tiles_across} - 1 - {column}, {column})"
        return f"{first} + {tile} % {band} % {height}", w.pick(column, back_and_forth)

    def look_up_expert(self, row, scopes):
        """A table gives each row of tiles one of two matrices, and may have it skipped."""
        w = self.w
        loaded = f"tl.load({w.array('x', w.pick('int32', 'int64', 'int8'), self.counts[0], 1)} + ({row}))"
        entry = w.let("entry", loaded if w.chance(0.7) else self.searched(row))
        if w.chance(0.5):
            scopes.enter_context(w.block(f"if {entry} != {w.number(w.pick(0, -1))}:"))
        self.b.choose_expert(f"({entry} & 1).to(tl.int32)")

    def searched(self, place):
        """A number from 0 to 3, found from a table as a grouped matmul finds its group."""
        w, length = self.w, self.w.pick(4, 32, 128, 256)
        table = w.array("x", "int32", length, 9)
        if w.chance(0.6):
            ends = f"tl.cumsum(tl.load({table} + tl.arange(0, {length})) & 1, 0)"
            return f"(tl.sum(({ends} <= ({place})).to(tl.int32), 0) & 3)"
        found = w.let("found", "0")
        with w.block(f"while {found} < 3 and tl.load({table} + {found}) < ({place}) + 2:"):
            w.line(f"{found} += 1", essential=True)
        return found

    def steps(self, operands):
        """Yields the position along K, inside each of one or two loops. `operands` are (matrix, corner, axis)."""
        w, depth, size = self.w, self.block[2], self.k[0]
        count = f"tl.cdiv({size}, {depth})"
        place = w.places[0][0]
        loaded = f"(tl.load({w.array('x', 'int32', w.places[0][1], 9)} + {place}) & 3)"
        loaded = w.pick(loaded, self.searched(place))
        middle = w.let("middle", f"tl.minimum({w.pick(place, f'{place} + 1', w.number(2), loaded)}, {count})")
        whole = [[("0", count)]] * (12 if self.has_experts else 4)
        spans = w.pick(*whole, [("0", middle)], [(middle, count)], [("0", middle), (middle, count)])
        for first, last in spans:
            counter, options = w.name("k"), w.pick("", "", "", "", ", num_stages=2", ", num_stages=5")
            kind = w.pick("steps", "steps", "elements", "elements", "backwards")
            start = f"({last} - 1) * {depth}" if kind == "backwards" else f"{first} * {depth}"
            for matrix, corner, axis in operands:
                matrix.moving = None
                matrix.loaded_ahead = w.let("ahead", matrix.load(corner("0"), axis)) if w.chance(0.08) else None
                matrix.start_walk(corner(start), axis)
            bounds, position = {
                "steps": ((first, last, "1"), f"{counter} * {depth}"),
                "elements": ((start, size if last == count else f"{last} * {depth}", str(depth)), counter),
                "backwards": ((f"{last} - 1", f"{first} - 1", "-1"), f"{counter} * {depth}"),
            }[kind]
            place = f"({position} // {depth})", max(self.counts[2], 1)
            if kind == "backwards":
                loop = w.block(f"for {counter} in tl.range({', '.join(bounds)}{options}):", place)
            else:
                loop = _counting(w, counter, *bounds, options, place)
            with loop:
                yield position
                for matrix, _, axis in operands:
                    matrix.advance(axis, -1 if kind == "backwards" else 1)

    def operand(self, matrix, corner, axis):
        w = self.w
        value = w.let("v", f"{matrix.loaded_ahead or matrix.load(corner, axis)}.to(tl.{self.dtype})")
        if matrix.loaded_ahead:  # as in a loop that is prefetched by hand
            with w.block(f"if {w.pick('True', 'True', f'{w.places[-1][0]} != 1')}:"):
                w.line(f"{matrix.loaded_ahead} = {matrix.load(corner, axis)}")
        elif w.chance(0.08):
            either = w.let("either", matrix.load(corner, axis))
            with w.block(f"if {w.places[-1][0]} % 2 == {w.number(w.pick(0, 1))}:"):
                w.line(f"{either} = {matrix.load(corner, axis)}")
            w.line(f"{value} = {either}.to(tl.{self.dtype})")
        if self.dtype not in FP8 and w.chance(0.12):
            change = w.pick(f"-{value}", f"tl.maximum({value}, {w.tile(self.dtype, (1, matrix.block[1]), 2)})")
            w.line(f"{value} = ({change}).to(tl.{self.dtype})")
        return value

    def start(self):
        w, shape = self.w, self.block[:2]
        zeros = f"tl.zeros({shape}, tl.{self.total_type})"
        if w.chance(0.08):
            return w.let("total", self.residual())
        return w.let("total", w.tile(self.total_type, shape, 9) if w.chance(0.15) else zeros)

    def residual(self):
        """This program's tile of a matrix as large as the result."""
        w = self.w
        dtype = w.pick("int32", "int8") if self.total_type == "int32" else w.pick("float32", "float16", "bfloat16")
        matrix = Matrix(w, dtype, (self.m, self.n), self.block[:2], 5)
        if w.chance(0.2):
            matrix.route_rows()
        return f"{matrix.load((self.row, self.column), w.pick(0, 1))}.to(tl.{self.total_type})"

    def multiply(self):
        w, total = self.w, self.start()
        second = self.start() if self.form == "second" else None
        operands = [(self.a, lambda k: (self.row, k), 1), (self.b, lambda k: (k, self.column), 0)]
        for k in self.steps(operands):
            a, b = (self.operand(matrix, corner(k), axis) for matrix, corner, axis in operands)
            terms = w.pick(None, None, 32, 64) if self.dtype in FP8 else None
            dot = f"tl.dot({a}, {b}, {{}}, out_dtype=tl.{self.total_type}, max_num_imprecise_acc={terms})"
            if self.form == "added":
                w.line(f"{total} {w.pick('+=', '+=', '-=')} {dot.format(None)}")
            elif self.form == "sometimes":
                with w.block(f"if {w.places[-1][0]} % 3 != {w.number(w.pick(0, 1))}:"):
                    w.line(f"{total} = {dot.format(total)}")
            else:
                w.line(f"{total} = {dot.format(f'-{total}' if self.form == 'scaled' else total)}")
            if second:
                w.line(f"{second} = {w.pick(dot.format(second), f'{second} + {total}')}")
            if self.form == "watched":
                watched = w.pick(Tile(total, self.total_type, self.block[:2]), Tile(a, self.dtype, self.a.block))
                peaks = w.define(f"tl.max({watched}.to(tl.float32), 1)", "float32", self.block[:1], TOTAL_BOUND)
                accesses.store(w, w.pick(peaks, watched))
        return f"({total} + 2 * {second})" if second else total

    def attend(self):
        """Attention's shape, with steps in place of the exponentials."""
        w, total, rows = self.w, self.start(), self.block[0]
        queries = self.operand(self.a, (self.row, "0"), 1)
        peak, mass = (w.let(stem, f"tl.full(({rows},), -99, tl.float32)") for stem in ("peak", "mass"))
        lowest = -3.0 if self.dtype in FP8 else -30.0  # so that sums are exact in the fewer bits of an fp8 dot
        operands = [(self.keys, lambda k: ("0", k), 1), (self.b, lambda k: (k, self.column), 0)]
        for k in self.steps(operands):
            keys = self.operand(self.keys, ("0", k), 1)
            scores = w.let("scores", f"tl.dot({queries}, {keys}).to(tl.float32)")
            if w.chance(0.4):
                causal = f"{self.row} + tl.arange(0, {rows})[:, None] >= {k} + tl.arange(0, {self.block[2]})[None, :]"
                w.line(f"{scores} = tl.where({causal}, {scores}, -999.0)")
            higher = w.let("higher", f"tl.maximum({peak}, tl.max({scores}, 1))")
            weights = w.let("weights", f"tl.maximum({scores} - {higher}[:, None], {lowest})")
            decay = w.let("decay", f"tl.where({peak} < {higher}, -1.0, 1.0).to(tl.{self.total_type})")
            w.line(f"{mass} = {mass} * {decay} + tl.sum({weights}, 1)")
            values = self.operand(self.b, (k, self.column), 0)
            w.line(f"{total} = tl.dot({weights}.to(tl.{self.dtype}), {values}, {total} * {decay}[:, None])")
            if w.chance(0.25):  # as a backward pass has it
                turned = w.let("turned", f"tl.clamp(tl.dot({keys}.T, {queries}.T) - {higher}[None, :], -3.0, 3.0)")
                w.line(f"{total} += tl.dot({turned}.to(tl.{self.dtype}).T, {values})")
            w.line(f"{peak} = {higher}")
        return f"({total} + {mass}[:, None].to(tl.{self.total_type}))"

    def finish(self, total):
        w, shape = self.w, self.block[:2]
        if w.chance(0.6):
            return total
        w.scope.append(Tile(w.let("v", total), self.total_type, shape, TOTAL_BOUND * (self.total_type != "int32")))
        w.budget = 2 if math.prod(shape) <= 4096 else 0
        return f"{total} + {w.tile(self.total_type, w.pick(shape, shape[1:], (shape[0], 1)), 1000)}"


def write_matmul(random, case):
    Matmul(random, case).write()
