"""What instructions read and write. Each method takes the `Threads` that run the instruction."""

import functools
import re

import numpy as np

from tests.sass.errors import SassError

U32, I32, U64, I64, F32, F64 = map(np.dtype, ("u4", "i4", "u8", "i8", "f4", "f8"))


def join(low, high):
    return high.astype(U64) << 32 | low


class Value:
    """32 bits, which an instruction may read as any type."""

    sign = ""  # "-" negates, and "~" inverts.

    def bits(self, threads):
        """Without the sign."""
        raise NotImplementedError

    def unsigned(self, threads):
        return self.bits(threads)

    def signed(self, threads):
        return self.unsigned(threads).view(I32)

    def integer(self, threads, modifiers):
        return self.unsigned(threads) if "U32" in modifiers else self.signed(threads)

    def real(self, threads):
        return self.bits(threads).view(F32)

    def halves(self, threads):
        """The bits of two 16-bit floats."""
        return self.bits(threads)

    def double(self, threads):
        return self.pair(threads).view(F64)


class Register(Value):
    """R7, or the uniform UR7. A wider value goes on in the registers after it."""

    def __init__(self, name):
        self.name = name

    @functools.cached_property
    def next(self):
        bank, number = re.fullmatch(r"(U?R)(\d+)", self.name).groups()
        return parse(f"{bank}{int(number) + 1}")

    def span(self, count):
        return [self, *self.next.span(count - 1)] if count > 1 else [self]

    def bits(self, threads):
        return threads[self.name]

    unsigned = bits

    def pair(self, threads):
        return join(self.bits(threads), self.next.bits(threads))

    def write(self, threads, value):
        """Takes the bits of a 32-bit value, and extends or cuts integers of other sizes."""
        if value.dtype is not U32:
            value = value.view(U32) if value.itemsize == 4 else value.astype(U32)
        threads[self.name] = value

    def write_pair(self, threads, value):
        bits = value.view(U64)
        self.write(threads, bits)
        self.next.write(threads, bits >> 32)


class _Zero(Register):
    """RZ reads as zero, and drops what is written."""

    _BITS = np.zeros(1, U32)

    @property
    def next(self):
        return self

    def bits(self, threads):
        return self._BITS

    unsigned = bits

    def write(self, threads, value):
        pass


class Part(Value):
    """R7.B1, R7.H1 and the like: a byte or a half, moved to where the instruction looks for it."""

    def __init__(self, register, name):
        self._register = register
        self._shift = int(name[1]) * (8 if name[0] == "B" else 16)
        self._twice = "_" in name  # H1_H1 is the high half in both places.

    def bits(self, threads):
        bits = self._register.bits(threads) >> self._shift
        return (bits & 0xFFFF) * 0x10001 if self._twice else bits


class Signed(Value):
    """-R7, ~R7, |R7| or -|R7|."""

    def __init__(self, value, sign, absolute):
        self.bits, self.sign = value.bits, sign
        self._value, self._absolute = value, absolute

    def unsigned(self, threads):
        return self._integer(self.bits(threads))

    def pair(self, threads):
        return self._integer(self._value.pair(threads))

    def real(self, threads):
        return self._float(self.bits(threads), 1 << 31).view(F32)

    def halves(self, threads):
        return self._float(self.bits(threads), 0x80008000)

    def double(self, threads):
        return self._float(self._value.pair(threads), 1 << 63).view(F64)

    def _integer(self, bits):
        if self._absolute:
            raise SassError("unknown operand: the absolute value of an integer")
        return -bits if self.sign == "-" else ~bits

    def _float(self, bits, sign_bits):
        if self._absolute:
            bits = (bits | sign_bits) ^ sign_bits
        return bits ^ sign_bits if self.sign else bits


class Number(Value):
    """Hexadecimal in the listing for an integer, and decimal for a float."""

    def __init__(self, value):
        self.value = value
        if isinstance(value, int):
            self._bits = np.array([value & 0xFFFFFFFF], U32)
        else:
            with np.errstate(over="ignore"):  # It may be meant as a double.
                self._bits = np.array([value], F32).view(U32)

    def bits(self, threads):
        return self._bits

    unsigned = bits

    def double(self, threads):
        return np.array([self.value], F64)


class Predicate:
    """P3, the uniform UP3, or !P3."""

    def __init__(self, name, inverted):
        self._name, self._inverted = name, inverted

    def flags(self, threads):
        return ~threads[self._name] if self._inverted else threads[self._name]

    def write(self, threads, flags):
        threads[self._name] = flags


class _FixedPredicate(Predicate):
    """PT reads as true, and drops what is written."""

    def __init__(self, value):
        self._flags = np.array([value])

    def flags(self, threads):
        return self._flags

    def write(self, threads, flags):
        pass


class Address:
    """[R2.64+0x10] in global memory, [R2+UR4+0x10] in shared memory, or c[0x0][R2+0x10]."""

    def __init__(self, terms, bank):
        self.bank = bank  # Of constants.
        self.offset = sum(int(term, 16) for term in terms if "0x" in term)
        self.registers = [parse(term.removesuffix(".64")) for term in terms if "0x" not in term]
        self.registers = [register for register in self.registers if register is not ZERO]

    def wide(self, threads):
        (base,) = self.registers or [ZERO]
        return base.pair(threads).view(I64) + self.offset

    def narrow(self, threads):
        total = np.array([self.offset & 0xFFFFFFFF], U32)
        for register in self.registers:
            total = total + register.bits(threads)
        return total.astype(I64)


ZERO, TRUE, FALSE = _Zero("RZ"), _FixedPredicate(True), _FixedPredicate(False)


@functools.cache
def parse(text):
    """An operand. Names such as SR_TID.X stay text."""
    if text in ("RZ", "URZ"):
        return ZERO
    if re.fullmatch(r"U?R\d+", text):
        return Register(text)
    if found := re.fullmatch(r"(!?)(U?P[\dT])", text):
        if found[2].endswith("T"):
            return FALSE if found[1] else TRUE
        return Predicate(found[2], inverted=bool(found[1]))
    if re.fullmatch(r"-?0x[\da-f]+", text):
        return Number(int(text, 16))
    if re.fullmatch(r"[-+]?(\d[\d.e+-]*|INF|QNAN)", text):
        return Number(float(text.replace("QNAN", "NAN")))
    if found := re.fullmatch(r"(?:c\[(\w+)\]|desc\[UR\d+\])?\[(.*)\]", text):
        return Address(found[2].split("+"), found[1] and int(found[1], 16))
    if text.startswith(("-", "~", "|")):
        sign = text[0].strip("|")
        return Signed(parse(text.removeprefix(sign).replace("|", "")), sign, "|" in text)
    if found := re.fullmatch(r"(U?R\w+)\.(B[0-3]|H[01]|H0_H0|H1_H1)", text):
        return Part(parse(found[1]), found[2])
    if re.fullmatch(r"SR_[\w.]+|SRZ|PR|S?B\d+", text):
        return text
    raise SassError(f"unknown operand {text}")
