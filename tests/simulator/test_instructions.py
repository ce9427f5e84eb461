import ml_dtypes
import numpy as np
import pytest
from simulator.assembly import registers, tensor_map, wait

LANE = np.arange(32)
TYPES = {"f16": "f2", "bf16": ml_dtypes.bfloat16, "tf32": "f4", "s8": "i1", "e4m3": ml_dtypes.float8_e4m3fn}
TYPES |= {"e5m2": ml_dtypes.float8_e5m2, "f32": "f4", "s32": "i4"}


def small(shape, type_, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(TYPES[type_])


def move(direction, stem, count, pointer):
    """Between registers and the thread's row of `count` words."""
    forms = {"ld": "ld.global.b32 %{0}{1}, [%da+{2}]", "st": "st.global.b32 [%da+{2}], %{0}{1}"}
    moves = [forms[direction].format(stem, n, 4 * n) for n in range(count)]
    return "\n".join([f"mad.wide.u32 %da, %t, {4 * count}, {pointer}", *moves])


def fill_shared(size, threads):
    copies = [f"cp.async.cg.shared.global [%a+{at}], [%da+{at}], 16" for at in range(0, size, 16 * threads)]
    start = ["mad.wide.u32 %da, %t, 16, %d0", "mad.lo.u32 %a, %t, 16, %s"]
    return "\n".join([*start, *copies, "cp.async.wait_all", "fence.proxy.async", "bar.sync 0"])


@pytest.mark.parametrize(
    "code, expected",
    [
        ("prmt.b32 %r0, 0x03820100, 0x07060504, 0x5A27", 0x05FF8207),
        ("lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x6A", 0x6A),
        ("bfe.s32 %r0, 0xB40, 8, 4", 0xFFFFFFFB),
        ("shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3),
        ("mul.hi.s32 %r0, -3, 0x7FFFFFFF", 0xFFFFFFFE),
        ("shr.s32 %r0, -8, 40", 0xFFFFFFFF),
        ("cvt.rn.f16x2.f32 %r0, 0f3F800000, 0f40000000", 0x3C004000),
        ("cvt.rn.satfinite.e4m3x2.f32 %h, 0f7F800000, 0fBF800000; cvt.u32.u16 %r0, %h", 0x7EB8),
        ("mov.b16 %h, 0x3840; cvt.rn.f16x2.e4m3x2 %r0, %h", 0x3C004000),
        ("cvt.rn.satfinite.e2m1x2.f32 %r0, 0fFFC00000, -2.5", 0x7C),
        ("cvt.rn.f16x2.e2m1x2 %r0, 0xF1", 0xC6003800),
        ("cvt.rn.satfinite.e3m2x2.f32 %r0, -100.0, 1.125", 0x3F0C),
        ("cvt.rn.f16x2.e2m3x2 %r0, 0x5F21", 0x4780B000),
        ("cvt.rp.satfinite.ue8m0x2.f32 %r0, 0f7F800000, -1.25", 0xFE80),
        ("cvt.rp.ue8m0x2.f32 %r0, 0f00400001, 0f00400000", 0x0100),
        ("cvt.rz.satfinite.ue8m0x2.f32 %r0, 0f7FC00000, 3.9", 0xFF80),
        ("cvt.rn.bf16x2.ue8m0x2 %r0, 0x8000", 0x40000040),
        ("max.NaN.xorsign.abs.f32 %r0, -1.0, 2.0", 0xC0000000),
        ("min.xorsign.abs.f32 %r0, -1.0, -2.0", 0x3F800000),
        ("testp.subnormal.f32 %p, 0f80000001; @%p testp.normal.f32 %p, 0.0; selp.b32 %r0, 5, 6, %p", 5),
        ("mov.b64 %dx, 0x400000003F800000; add.f32x2 %dx, %dx, %dx; mov.b64 {%a, %r0}, %dx", 0x40800000),
        ("cvt.rz.bf16.f32 %h, 0f3F80FFFF; mov.b32 %r0, {%h, %h}", 0x3F803F80),
        ("cvt.rna.tf32.f32 %r0, 0f3F801000", 0x3F802000),
        ("cvt.rni.s32.f32 %r0, 0fC0200000", 0xFFFFFFFE),
        ("ex2.approx.ftz.f32 %f, 0fC3020000; mov.b32 %r0, %f", 0),
        ("mov.b32 %a, 0x3C004000; fma.rn.f16x2 %r0, %a, %a, %a", 0x40004600),
        ("{ .reg .pred q; setp.ltu.f32 q, 0f7FFFFFFF, 0f00000000; @q mov.b32 %r0, 7; @!q mov.b32 %r0, 9; }", 7),
    ],
)
def test_arithmetic(run, code, expected):
    out = np.zeros(32, "u4")
    run(f"{code}\n{move('st', 'r', 1, '%d0')}", out)
    assert hex(out[0]) == hex(expected)


@pytest.mark.parametrize(
    "form, expected",
    [
        ("bfly.b32 %r0, %t, 5, 31", LANE ^ 5),
        ("idx.b32 %r0, %t, 3, 0x181F", LANE & 24 | 3),
        ("up.b32 %r0, %t, 2, 0", np.where(LANE < 2, LANE, LANE - 2)),
        ("down.b32 %r0, %t, 2, 31", np.where(LANE > 29, LANE, LANE + 2)),
    ],
)
def test_shuffles(run, form, expected):
    out = np.zeros((2, 32), "i4")
    run(f"shfl.sync.{form}, 0xffffffff\n{move('st', 'r', 1, '%d0')}", out, threads=64)
    np.testing.assert_array_equal(out, [expected, expected + 32])


def test_a_short_copy_is_filled_with_zeros(run):
    x, out = np.full((32, 16), 7, "u1"), np.ones((32, 16), "u1")
    code = f"""
        mad.wide.u32 %da, %t, 16, %d0
        mad.lo.u32 %a, %t, 16, %s
        min.u32 %n, %t, 16
        cp.async.cg.shared.global [%a], [%da], 16, %n
        cp.async.commit_group
        cp.async.wait_group 0
        ld.shared.v4.b32 {registers("r", 4)}, [%a]
        {move("st", "r", 4, "%d1")}"""
    run(code, x, out)
    np.testing.assert_array_equal(out, 7 * (np.arange(16) < LANE[:, None]))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("count", [1, 4])
def test_matrix_loads_and_stores(run, count, transposed):
    x = np.arange(256, dtype="u2").reshape(4, 8, 8)
    held, back = np.zeros((32, count, 2), "u2"), np.zeros_like(x)
    form = f"sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16"
    code = f"""
        {fill_shared(512, 32)}
        ldmatrix.{form} {registers("r", count)}, [%a]
        {move("st", "r", count, "%d1")}
        bar.sync 0
        xor.b32 %other, %a, 16
        stmatrix.{form} [%other], {registers("r", count)}
        bar.sync 0
        ld.shared.v4.b32 {registers("r", 4)}, [%a]
        {move("st", "r", 4, "%d2")}"""
    run(code, x, held, back)
    seen = x.swapaxes(1, 2) if transposed else x
    for lane in LANE:
        np.testing.assert_array_equal(held[lane], seen[:count, lane // 4, lane % 4 * 2 :][:, :2])
    np.testing.assert_array_equal(back[:count], x[:count, np.arange(8) ^ 1])


def fragments(matrix, unit, rows=(0, 8)):
    """Each thread's elements of a matrix with 16 rows to a warp, `unit` neighbours at a time."""
    return np.array(
        [
            [
                matrix[first + lane // 4 + down, start + lane % 4 * unit + element]
                for start in range(0, matrix.shape[1], 4 * unit)
                for down in rows
                for element in range(unit)
            ]
            for first in range(0, len(matrix), 16)
            for lane in LANE
        ],
        matrix.dtype,
    )


@pytest.mark.parametrize(
    "type_, k, total",
    [("f16", 16, "f32"), ("f16", 8, "f32"), ("f16", 16, "f16"), ("bf16", 16, "f32"), ("tf32", 8, "f32")]
    + [("s8", 32, "s32"), ("e4m3", 32, "f32")],
)
def test_mma(run, type_, k, total):
    a, b, c = small((16, k), type_), small((8, k), type_, 1), small((16, 8), total, 2)
    held = fragments(a, 4 // a.itemsize), fragments(b, 4 // a.itemsize, [0]), fragments(c, 2)
    stems = {stem: part[0].nbytes // 4 for stem, part in zip("xyz", held)}
    x, y, z = (registers(*stem) for stem in stems.items())
    loads = [move("ld", *stem, f"%d{n}") for n, stem in enumerate(stems.items())]
    mma = f"mma.sync.aligned.m16n8k{k}.row.col.{total}.{type_}.{type_}.{total} {z}, {x}, {y}, {z}"
    run("\n".join([*loads, mma, move("st", "z", stems["z"], "%d2")]), *held)
    np.testing.assert_array_equal(held[2], fragments(a.astype("f8") @ b.astype("f8").T + c, 2))


def swizzle(data, width):
    """In rows of 128 bytes, a piece's number is XORed with the low bits of the row's."""
    pieces = np.ascontiguousarray(data).view("u1").reshape(-1, 8, 16)
    row = np.arange(len(pieces))[:, None]
    return pieces[row, np.arange(8) ^ row % (width // 16)].ravel()


def operand(matrix, width, transposed):
    """Bytes that hold a matrix of 64 rows and 32 bytes of K, and their descriptor but for the address."""
    stored = np.ascontiguousarray(matrix.T if transposed else matrix).view("u1")
    stored = np.pad(stored, ((0, 0), (0, -stored.shape[1] % width)))
    strips = stored.reshape(len(stored), -1, width).swapaxes(0, 1)
    across, down = strips[0].size, 8 * width
    leading, stride = (down, across) if transposed and width == 16 else (across, down)
    mode = {16: 0, 128: 1, 64: 2, 32: 3}[width]
    return np.resize(swizzle(strips, width), 8192), leading >> 4 << 16 | stride >> 4 << 32 | mode << 62


@pytest.mark.parametrize(
    "type_, width, transposed, in_registers",
    [("f16", width, transposed, False) for width in (16, 32, 64, 128) for transposed in (0, 1)]
    + [(type_, 64, 0, in_registers) for type_ in ("bf16", "tf32", "s8", "e5m2") for in_registers in (False, True)],
)
def test_wgmma(run, type_, width, transposed, in_registers):
    size, total = np.dtype(TYPES[type_]).itemsize, "s32" if type_ == "s8" else "f32"
    a, b = small((64, 32 // size), type_), small((64, 32 // size), type_, 1)
    (a_bytes, fields), (b_bytes, _) = operand(a, width, transposed), operand(b, width, transposed)
    flags = ", 1, 1" * (total == "f32") + f", {transposed}" * (size == 2) * (2 - in_registers)
    mma = f"wgmma.mma_async.sync.aligned.m64n64k{32 // size}.{total}.{type_}.{type_} {registers('z', 32)}"
    left, out = registers("x", 4) if in_registers else "%dx", np.zeros((128, 32), TYPES[total])
    code = f"""
        {fill_shared(16384, 128)}
        {move("ld", "x", 4, "%d1")}
        shr.u32 %a, %s, 4; cvt.u64.u32 %dx, %a; or.b64 %dx, %dx, {fields:#x}; add.u64 %dy, %dx, 512
        wgmma.fence.sync.aligned
        {mma}, {left}, %dy, 0{flags}; {mma}, {left}, %dy, 1{flags}
        wgmma.commit_group.sync.aligned
        wgmma.wait_group.sync.aligned 0
        {move("st", "z", 32, "%d2")}"""
    run(code, np.concatenate([a_bytes, b_bytes]), fragments(a, 4 // size), out, threads=128, shared=16384)
    np.testing.assert_array_equal(out, fragments(2 * a.astype("f8") @ b.astype("f8").T, 2))


TENSOR_LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"


@pytest.mark.parametrize("width", [0, 32, 64, 128])
def test_tensor_copies_swizzle_pad_and_clip(run, width):
    columns = (width or 32) // 2
    x = np.arange(1, 1 + 40 * 64, dtype="f2").reshape(40, 64)
    seen, back = np.zeros(32 * 2 * columns, "u1"), np.zeros((8, 64), "f2")
    maps = [tensor_map(0, x, (32, columns), width), tensor_map(2, back, (32, columns), width)]
    code = f"""
        setp.eq.u32 %p, %t, 0
        @%p mbarrier.init.shared::cta.b64 [%s+4096], 1
        fence.proxy.async; bar.sync 0
        @%p mbarrier.arrive.expect_tx.shared::cta.b64 _, [%s+4096], {seen.size}
        @%p {TENSOR_LOAD} [%s], [%d3, {{-8, 16}}], [%s+4096]
        {wait("%s+4096", 0)}
        mad.lo.u32 %a, %t, 16, %s; ld.shared.v4.b32 {registers("r", 4)}, [%a]
        {move("st", "r", 4, "%d1")}
        @%p cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%d4, {{0, 4}}], [%s]
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0"""
    run(code, x, seen, back, threads=seen.size // 16, shared=4104, maps=maps)
    box = np.pad(x, ((0, 8), (8, 0)))[16:, :columns]
    np.testing.assert_array_equal(seen, swizzle(box, width or 16))
    np.testing.assert_array_equal(back, np.pad(box[:4], ((4, 0), (0, 64 - columns))))


def test_multicast_and_remote_arrivals(run):
    x, out = np.arange(32, dtype="i4").reshape(2, 16), np.zeros((4, 32), "i4")
    code = f"""
        setp.eq.u32 %p, %t, 0; and.b32 %rank, %b, 1; xor.b32 %other, %rank, 1
        @%p mbarrier.init.shared::cta.b64 [%s+512], 1; @%p mbarrier.init.shared::cta.b64 [%s+520], 32
        fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait
        @%p mbarrier.arrive.expect_tx.shared::cta.b64 _, [%s+512], 128
        mad.lo.u32 %a, %rank, 128, %s; mov.b16 %h, 3
        @%p {TENSOR_LOAD}.multicast::cluster [%a], [%d2, {{0, %rank}}], [%s+512], %h
        {wait("%s+512", 0)}
        and.b32 %a, %t, 16; add.u32 %a, %a, %t; mad.lo.u32 %a, %a, 4, %s; ld.shared.b32 %r, [%a]
        mapa.shared::cluster.u32 %a, %s, %other; mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%a+520]
        {wait("%s+520", 0)}
        mad.lo.u32 %i, %b, 32, %t; mad.wide.u32 %da, %i, 4, %d1; st.global.b32 [%da], %r"""
    run(code, x, out, grid=(2,), cluster=2, maps=[tensor_map(0, x, (1, 16))])
    np.testing.assert_array_equal(out, [x.ravel()] * 4)


def test_two_warps_take_turns_on_named_barriers(run):
    out = np.zeros((5, 32), "i4")
    code = """
        setp.lt.u32 %p, %t, 32; not.pred %pq, %p; mov.b32 %n, 5
        and.b32 %l, %t, 31; mad.lo.u32 %a, %l, 4, %s
        if %p {
            for %i < %n {
                add.u32 %r, %i, %l; st.shared.b32 [%a], %r
                bar.arrive 1, 64; bar.sync 2, 64
            }
        }
        if %pq {
            for %i < %n {
                bar.sync 1, 64; ld.shared.b32 %r, [%a]; bar.arrive 2, 64
                mad.lo.u32 %l, %i, 32, %l; mad.wide.u32 %da, %l, 4, %d0; st.global.b32 [%da], %r
            }
        }"""
    run(code, out, threads=64)
    np.testing.assert_array_equal(out, np.arange(5)[:, None] + LANE)


def test_a_program_may_wait_for_a_much_later_one(run):
    flag = np.zeros(2, "i4")
    code = """
        setp.eq.u32 %p, %b, 9; @%p atom.global.add.u32 %r, [%d0], 1
        setp.eq.u32 %p, %b, 0
        if %p {
            until %pdone {
                ld.volatile.global.b32 %r, [%d0]; setp.eq.u32 %pdone, %r, 1024
            }
            st.global.b32 [%d0+4], 1
        }"""
    run(code, flag, grid=(10,), threads=1024)
    assert flag.tolist() == [1024, 1]


def test_lanes_that_part_in_a_loop_meet_again(run):
    state, out = np.zeros(2, "i4"), np.zeros(64, "i4")
    code = f"""
        until %pmine {{
            atom.acquire.gpu.global.cas.b32 %r, [%d0], 0, 1; setp.eq.u32 %pmine, %r, 0
            if %pmine {{
                ld.global.b32 %r, [%d0+4]; add.u32 %r, %r, %t; st.global.b32 [%d0+4], %r
                atom.release.gpu.global.exch.b32 %r, [%d0], 0
            }}
        }}
        shfl.sync.bfly.b32 %r0, %t, 1, 31, 0xffffffff
        {move("st", "r", 1, "%d1")}"""
    run(code, state, out, threads=64)
    assert state.tolist() == [0, sum(range(64))]
    np.testing.assert_array_equal(out, np.arange(64) ^ 1)
