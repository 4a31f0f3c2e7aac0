"""Small CUDA expressions of a, b and c: (instruction, code, meaning).

The instruction is a pattern that the compiled code must match, or the entry would prove nothing.
The meanings come from the PTX manual. They are plain Python on one thread's values, so they share
nothing with the interpreter.
"""

import math
import operator
from fractions import Fraction

import numpy as np

from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32, FLOAT64


def field(value, start, bits):
    return value >> start & (1 << bits) - 1


def signed(value, start=0, bits=32):
    return field(value, start, bits) - (field(value, start + bits - 1, 1) << bits) if bits else 0


def clamp(value, lowest, highest):
    return min(max(value, lowest), highest)


def fold(value):
    return value ^ value >> 32


def pack(high, low, rest, lowest, highest):
    bits = (highest - lowest).bit_length()
    high, low = (field(clamp(value, lowest, highest), 0, bits) for value in (high, low))
    return (rest << bits | high) << bits | low


def permute(a, b, c):
    choices = [field(c, 4 * place, 4) for place in range(4)]
    picked = [signed(b << 32 | a, choice % 8 * 8, 8) >> (choice & 8) for choice in choices]
    return int.from_bytes(bytes(byte & 255 for byte in picked), "little")


def pairs(meaning):
    """Applies `meaning` to the low and to the high signed 16 bits."""
    return lambda *words: sum(
        field(meaning(*(signed(word, start, 16) for word in words)), 0, 16) << start
        for start in (0, 16)
    )


def nearest(exact, dtype, direction=None):
    """The bits of a Fraction as a normal float. `direction` is floor, ceil or trunc."""
    if exact:
        digits = {FLOAT64: 53, FLOAT32: 24, FLOAT16: 11, BFLOAT16: 8}[dtype]
        step = Fraction(2) ** (math.frexp(exact)[1] - digits)
        exact = (direction or round)(exact / step) * step
    return int(np.array(float(exact), dtype).view(f"u{dtype.itemsize}"))


def f32(exact, direction=None):
    return nearest(exact, FLOAT32, direction)


def f16(exact, direction=None):
    return nearest(exact, FLOAT16, direction)


def compare(name, unordered):
    """An entry for PTX's setp. An unordered comparison is true where either side is NaN."""
    code = f".reg .pred p; setp.{name}{'u' * unordered}.f32 p, %1, %2; selp.u32 %0, 1, 0, p"
    test = getattr(operator, name)
    return "FSETP", f'PTX("{code}")', lambda a, b: unordered if a != a or b != b else test(a, b)


# fmt: off
# a, b and c are unsigned integers.
ON_INTEGERS = [
    ("BREV", "__brev(a)", lambda a, b, c: int(f"{a:032b}"[::-1], 2)),
    ("POPC", "__popc(a)", lambda a, b, c: a.bit_count()),
    ("FLO.U32", "__clz(a)", lambda a, b, c: 32 - a.bit_length()),
    ("FLO.U32.SH", "__ffs(a)", lambda a, b, c: (a & -a).bit_length()),
    ("FLO", 'PTX("bfind.s32 %0, %1")', lambda a, b, c: max(signed(a), ~signed(a)).bit_length() - 1),
    ("BMSK", 'PTX("bmsk.clamp.b32 %0, %1, %2")',
     lambda a, b, c: (1 << min(b, 32)) - 1 << min(a, 32)),
    ("BMSK.W", 'PTX("bmsk.wrap.b32 %0, %1, %2")', lambda a, b, c: (1 << b % 32) - 1 << a % 32),
    ("SGXT", 'PTX("szext.clamp.s32 %0, %1, %2")', lambda a, b, c: signed(a, 0, min(b, 32))),
    ("SGXT.W.U32", 'PTX("szext.wrap.u32 %0, %1, %2")', lambda a, b, c: field(a, 0, b % 32)),
    ("PRMT", 'PTX("prmt.b32 %0, %1, %2, %3")', permute),
    ("PRMT", 'PTX("prmt.b32 %0, %1, %2, 0x5b0e")', lambda a, b, c: permute(a, b, 0x5B0E)),
    ("LOP3", 'PTX("lop3.b32 %0, %1, %2, %3, 0x69")', lambda a, b, c: ~(a ^ b ^ c)),
    ("LOP3", 'PTX("lop3.b32 %0, %1, %2, %3, 0xb8")', lambda a, b, c: a & ~b | c & b),
    ("SHF.L.W", "__funnelshift_l(a, b, c)", lambda a, b, c: (b << 32 | a) << c % 32 >> 32),
    ("SHF.R.U32", "__funnelshift_rc(a, b, c)", lambda a, b, c: (b << 32 | a) >> min(c, 32)),
    ("SHF.R.S64", "fold(i64(wide(a, b)) >> c % 64)",
     lambda a, b, c: fold((signed(a) << 32 | b) >> c % 64)),
    ("SHF.L.U64", "fold(wide(a, b) << c % 64)", lambda a, b, c: fold((a << 32 | b) << c % 64)),
    ("IADD3.X", "fold(wide(a, b) + wide(b, c) - wide(c, a))",
     lambda a, b, c: fold((a + b - c << 32) + b + c - a)),
    ("LEA.HI.X", "fold(wide(a, b) * 8 + wide(c, a))",
     lambda a, b, c: fold((a << 32 | b) * 8 + (c << 32 | a))),
    ("IMAD.HI", "__mulhi(a, b)", lambda a, b, c: signed(a) * signed(b) >> 32),
    ("IMAD.WIDE.U32.X", "fold(__umul64hi(wide(a, b), wide(c, a)))",
     lambda a, b, c: fold((a << 32 | b) * (c << 32 | a) >> 64)),
    ("MUFU.RCP", "a / (b | 1)", lambda a, b, c: a // (b | 1)),
    ("CALL", "fold(wide(a, b) / (c | 1))", lambda a, b, c: fold((a << 32 | b) // (c | 1))),
    ("ISETP.LT.AND.EX|ISETP.GE.AND.EX", "u32(i64(wide(a, b)) < i64(wide(c, a)))",
     lambda a, b, c: (signed(a), b) < (signed(c), a)),
    ("IABS", "abs(i32(a))", lambda a, b, c: abs(signed(a))),
    ("VABSDIFF", "__sad(a, b, c)", lambda a, b, c: abs(signed(a) - signed(b)) + c),
    ("VIMNMX3", "__vimax3_s32(a, b, c)", lambda a, b, c: max(map(signed, (a, b, c)))),
    ("VIMNMX3.U32", "__vimin3_u32(a, b, c)", min),
    ("VIMNMX.S16x2.RELU", "__vimax_s16x2_relu(a, b)", pairs(lambda a, b, c: max(a, b, 0))),
    ("VIMNMX.U16x2", "__vminu2(a, b)", pairs(lambda a, b, c: min(a & 0xFFFF, b & 0xFFFF))),
    ("VIADDMNMX.S16x2", "__viaddmin_s16x2(a, b, c)",
     pairs(lambda a, b, c: min(signed(a + b, 0, 16), c))),
    ("VIADD.16x2", "__vadd2(a, b)", pairs(lambda a, b, c: a + b)),
    ("IDP.4A.U8.S8", 'PTX("dp4a.u32.s32 %0, %1, %2, %3")',
     lambda a, b, c: c + sum(field(a, n, 8) * signed(b, n, 8) for n in (0, 8, 16, 24))),
    ("IDP.2A.HI.U16.U8", 'PTX("dp2a.hi.u32.u32 %0, %1, %2, %3")',
     lambda a, b, c: c + field(a, 0, 16) * field(b, 16, 8) + field(a, 16, 16) * field(b, 24, 8)),
    ("I2I.S8", 'PTX("cvt.sat.s8.s32 %0, %1")', lambda a, b, c: clamp(signed(a), -128, 127)),
    ("I2I.U16", 'PTX("cvt.sat.u16.s32 %0, %1")', lambda a, b, c: clamp(signed(a), 0, 65535)),
    ("I2IP.S8", 'PTX("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %3")',
     lambda a, b, c: pack(signed(a), signed(b), c, -128, 127)),
    ("I2IP.U16", 'PTX("cvt.pack.sat.u16.s32 %0, %1, %2")',
     lambda a, b, c: pack(signed(a), signed(b), 0, 0, 65535)),
    ("I2FP.F32.S32", "float(i32(a))", lambda a, b, c: f32(signed(a))),
    ("I2F.U64.RP", "__ull2float_ru(wide(a, b))", lambda a, b, c: f32(a << 32 | b, math.ceil)),
    ("I2F.S(8|16)", "float(i8(a >> 8))", lambda a, b, c: f32(signed(a, 8, 8))),
    ("I2F.F16.S16", "__short2half_rn(a)", lambda a, b, c: f16(signed(a, 0, 16))),
    ("I2F.BF16", "__int2bfloat16_rn(a)", lambda a, b, c: nearest(signed(a), BFLOAT16)),
]

# a, b and c are the exact values of float32s.
ON_FLOATS = [
    ("FFMA", "fmaf(F(a), F(b), F(c))", lambda a, b, c: f32(a * b + c)),
    ("FFMA.RM", "__fmaf_rd(F(a), F(b), F(c))", lambda a, b, c: f32(a * b + c, math.floor)),
    ("FADD.RZ", "__fadd_rz(F(a), -fabsf(F(b)))", lambda a, b, c: f32(a - abs(b), math.trunc)),
    ("FMUL.RP", "__fmul_ru(F(a), F(b))", lambda a, b, c: f32(a * b, math.ceil)),
    ("FMUL.D2", "F(a) * F(b) * 0.5f", lambda a, b, c: f32(a * b / 2)),
    ("FMUL.M4", "F(a) * F(b) * 4", lambda a, b, c: f32(a * b * 4)),
    ("FADD.SAT", "__saturatef(F(a))", lambda a, b, c: f32(clamp(a, 0, 1))),
    ("FMNMX", "fminf(F(a), fmaxf(F(b), F(c)))", lambda a, b, c: f32(min(a, max(b, c)))),
    ("FSET.BF", "F(a) < F(b) ? 1.f : 0.f", lambda a, b, c: f32(a < b)),
    ("FCHK", "F(a) / F(b)", lambda a, b, c: f32(a / b)),
    ("FCHK", "F(a) * 0x1p105f / F(b)", lambda a, b, c: f32(a * 2**105 / b)),  # The slow path.
    ("MUFU.RSQ", "sqrtf(fabsf(F(a)))", lambda a, b, c: f32(Fraction(math.sqrt(abs(a))))),
    ("FRND.CEIL", "ceilf(F(a))", lambda a, b, c: f32(math.ceil(a))),
    ("F2I.FLOOR", "__float2int_rd(F(a))", lambda a, b, c: math.floor(a)),
    ("F2I.U32", "__float2uint_rn(F(a) * 0x1p26f)",
     lambda a, b, c: clamp(round(a * 2**26), 0, 2**32 - 1)),
    ("F2I.S8", 'PTX("cvt.rni.sat.s8.f32 %0, %1")', lambda a, b, c: clamp(round(a), -128, 127)),
    ("F2IP.U8.F32.TRUNC", 'PTX("cvt.rzi.u8.f32 %0, %1")', lambda a, b, c: clamp(int(a), 0, 255)),
    ("F2IP.S8", 'PTX(".reg .s32 x, y; cvt.rni.s32.f32 x, %1; cvt.rni.s32.f32 y, %2;"'
                '"cvt.pack.sat.s8.s32.b32 %0, x, y, 0x1234")',
     lambda a, b, c: pack(round(a), round(b), 0x1234, -128, 127)),
    ("F2F.F16.F32.RM", "__float2half_rd(F(a))", lambda a, b, c: f16(a, math.floor)),
    ("F2F.F16.F64", "__double2half(double(F(a)) + F(b))", lambda a, b, c: f16(a + b)),
    ("F2FP.RELU", 'PTX("cvt.rn.relu.f16x2.f32 %0, %1, %2")',
     lambda a, b, c: f16(max(a, 0)) << 16 | f16(max(b, 0))),
    ("F2FP.BF16.F32.PACK_AB.RZ", 'PTX("cvt.rz.bf16x2.f32 %0, %1, %2")',
     lambda a, b, c: f32(a) & ~0xFFFF | f32(b) >> 16),
    ("DFMA", "fold(__double_as_longlong(double(F(a)) / F(b)))",
     lambda a, b, c: fold(nearest(a / b, FLOAT64))),
    ("MUFU.RSQ64H", "fold(__double_as_longlong(sqrt(fabs(double(F(a))))))",
     lambda a, b, c: fold(nearest(Fraction(math.sqrt(abs(a))), FLOAT64))),
    ("DMUL.RM", "fold(__double_as_longlong(__dmul_rd(F(a), 0.1)))",
     lambda a, b, c: fold(nearest(a * Fraction(0.1), FLOAT64, math.floor))),
    ("DSETP.MAX", "float(fmax(F(a) * 3.1, floor(F(b) * 1.1)))",
     lambda a, b, c: f32(Fraction(max(a * 3.1, math.floor(b * 1.1))))),
]

# a, b and c are one half of each word. H stands for both kinds of 16-bit float.
ON_HALVES = [
    ("HFMA2|HADD2", "__hsub2(H(a), __habs2(H(b)))", lambda a, b, c: a - abs(b)),
    ("HFMA2|HMUL2", "__hmul2(H(a), H(b))", lambda a, b, c: a * b),
    ("HFMA2", "__hfma2(H(a), H(b), H(c))", lambda a, b, c: a * b + c),
    ("HFMA2.*RELU", "__hfma2_relu(H(a), H(b), H(c))", lambda a, b, c: max(a * b + c, 0)),
    ("HMNMX2", "__hmax2(H(a), H(b))", lambda a, b, c: max(a, b)),
    ("HSET2", "__hlt2(H(a), H(b))", lambda a, b, c: a < b),
]

# a, b and c are pairs of float16s, the low one first.
ON_PAIRS = [
    ("HADD2", "__hadd2(H(a), __floats2half2_rn(1.5f, 2.f))",
     lambda a, b, c: f16(a[1] + 2) << 16 | f16(a[0] + Fraction(3, 2))),
    ("HMUL2.*H1_H1", "__hmul2(H(a), __high2half2(H(a)))",
     lambda a, b, c: f16(a[1] * a[1]) << 16 | f16(a[0] * a[1])),
    ("HFMA2.*SAT", "__hfma2_sat(H(a), H(b), H(c))",
     lambda a, b, c: sum(f16(clamp(a[n] * b[n] + c[n], 0, 1)) << 16 * n for n in (0, 1))),
    ("HADD2.F32", "__low2float(H(a)) - __high2float(H(a))", lambda a, b, c: f32(a[0] - a[1])),
    ("HSET2", "__hge2_mask(H(a), H(b))",
     lambda a, b, c: (a[1] >= b[1]) * 0xFFFF0000 | (a[0] >= b[0]) * 0xFFFF),
    ("HSETP2", "__hlt(H(a).x, H(b).y) ? 3 : 5", lambda a, b, c: 3 if a[0] < b[1] else 5),
    ("F2I.F16", "__half2int_rn(H(a).y)", lambda a, b, c: round(a[1])),
]

# a and b are NaN, infinities, subnormal numbers and a few ordinary ones.
ON_SPECIAL_FLOATS = [
    *(compare(name, unordered) for name in ("lt", "le", "gt", "ge", "eq", "ne")
      for unordered in (False, True)),
    ("FSETP.N", "u32(F(a) != F(a) || F(b) != F(b))", lambda a, b: math.isnan(a) or math.isnan(b)),
    ("FMNMX", "u32(fminf(F(a), F(b)) == F(a))", lambda a, b: a <= b or (a == a and b != b)),
    ("FMNMX.NAN", 'u32(isnan(F(PTX("max.NaN.f32 %0, %1, %2"))))', lambda a, b: a != a or b != b),
    ("FADD.SAT", "u32(__saturatef(F(a)) == 0)", lambda a, b: not a > 0),
    ("FMUL.FTZ", 'u32(F(PTX("mul.ftz.f32 %0, %1, 0f4B000000")) == 0)', lambda a, b: abs(a) < 1e-38),
    ("F2I", "__float2int_rz(F(a))", lambda a, b: int(clamp(a, -2**31, 2**31 - 1)) if a == a else 0),
    ("F2I.S64", "u32(__float2ll_rz(F(a)) >> 32)",
     lambda a, b: int(clamp(a, -2**63, 2**63 - 1)) >> 32 if a == a else 2**31),
]

# A GPU gets only near these, of a number from 0.25 to 4.
APPROXIMATE = [
    ("MUFU.SIN", "__sinf(F(a))", math.sin),
    ("MUFU.COS", "__cosf(F(a))", math.cos),
    ("MUFU.EX2", "__expf(F(a))", math.exp),
    ("MUFU.LG2", "__log2f(F(a))", math.log2),
    ("MUFU.TANH", 'PTX("tanh.approx.f32 %0, %1")', math.tanh),
    ("MUFU.SQRT", 'PTX("sqrt.approx.f32 %0, %1")', math.sqrt),
]
# fmt: on
