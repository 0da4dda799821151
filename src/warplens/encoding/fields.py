"""The fields of an encoding: where their bits are, and how each kind of number is written."""

import math
import re
import struct
from collections.abc import Iterable

INSTRUCTION_BYTES = 16
_INTEGER = re.compile(r"-?(?:0[xX][0-9a-fA-F]{1,16}|\d{1,20})(?!\w)")
_FLOAT = re.compile(r"[-+]?(?:\d{1,40}(?:\.\d*)?(?:e[-+]?\d{1,3})?|INF|[QS]?NAN)(?!\w)")
_EXPONENT_FROM = 1e9


class Bits:
    """A field's bit positions in a word, written like `16-23,34-81`. The first position is the least significant."""

    __slots__ = ("_runs", "mask", "ones", "text", "width")

    def __init__(self, text: str) -> None:
        self.text = text
        self.mask = 0
        self.width = 0
        self._runs = []
        for run in text.split(","):
            first, _, last = run.partition("-")
            count = int(last or first) - int(first) + 1
            self._runs.append((int(first), (1 << count) - 1, self.width))
            self.mask |= (1 << count) - 1 << int(first)
            self.width += count
        self.ones = (1 << self.width) - 1

    @staticmethod
    def at(places: Iterable[int]) -> "Bits":
        """Make a field from its bit positions, the least significant first."""
        runs: list[list[int]] = []
        for place in places:
            if runs and runs[-1][1] == place - 1:
                runs[-1][1] = place
            else:
                runs.append([place, place])
        return Bits(",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs))

    def read(self, word: int) -> int:
        """Extract this field's value from a word."""
        value = 0
        for start, ones, weight in self._runs:
            value |= (word >> start & ones) << weight
        return value

    def placed(self, value: int) -> int:
        """Return a word that has `value` in this field, and zeros elsewhere."""
        word = 0
        for start, ones, weight in self._runs:
            word |= (value >> weight & ones) << start
        return word


class NumberField:
    """A field that is written as a number. In the methods, `address` is the address of the instruction."""

    syntax = _INTEGER

    def __init__(self, kind: str, bits: Bits, scale: int, bias: int) -> None:
        self.kind = kind
        self.bits = bits
        self.mask = bits.mask
        self.scale = scale
        self.bias = bias
        self.texts: dict[int, str] = {}

    def __str__(self) -> str:
        scale = f" *{self.scale}" if self.scale != 1 else ""
        bias = f" {self.bias:+}" if self.bias else ""
        return f"<{self.kind} {self.bits.text}{scale}{bias}>"

    def render(self, word: int, address: int) -> str:
        """Return the text of this field in a word."""
        raise NotImplementedError

    def value(self, text: str, address: int) -> int | None:
        """Convert a text that matches `syntax` to the field's bits. Return None if it is out of range."""
        raise NotImplementedError

    def limits(self) -> str:
        """Describe the field's range, for an error message."""
        raise NotImplementedError


class RegisterField(NumberField):
    """A field that names a register. The value with all bits set names the zero register."""

    def __init__(self, kind: str, bits: Bits, scale: int, bias: int) -> None:
        super().__init__(kind, bits, scale, bias)
        self.syntax = re.compile(rf"{kind}(?:\d{{1,3}}|Z)(?!\w)")

    def render(self, word: int, address: int) -> str:
        value = self.bits.read(word)
        number = value * self.scale + self.bias
        return f"{self.kind}Z" if self.bits.ones in (value, number) else f"{self.kind}{number}"

    def value(self, text: str, address: int) -> int | None:
        if text.endswith("Z"):
            return self.bits.ones
        value, rest = divmod(int(text.removeprefix(self.kind)) - self.bias, self.scale)
        return value if 0 <= value < self.bits.ones and not rest else None

    def limits(self) -> str:
        return f"{self.render(0, 0)} to {self.render(self.bits.placed(self.bits.ones - 1), 0)}"


class IntegerField(NumberField):
    """An integer field of the kind `unsigned`, `signed` or `target`.

    A `target` stores a signed distance from the next instruction, and is written as an address.
    """

    def __init__(self, kind: str, bits: Bits, scale: int, bias: int) -> None:
        super().__init__(kind, bits, scale, bias)
        self._sign = 0 if kind == "unsigned" else 1 << bits.width - 1
        self.is_target = kind == "target"

    def number(self, word: int, address: int) -> int:
        return ((self.bits.read(word) ^ self._sign) - self._sign) * self.scale + self._origin(address)

    def render(self, word: int, address: int) -> str:
        return hex(self.number(word, address))

    def value(self, text: str, address: int) -> int | None:
        number = int(text, 16 if "x" in text.lower() else 10)
        value, rest = divmod(number - self._origin(address), self.scale)
        # Such a field accepts signed and unsigned spellings of the same bits.
        is_whole_operand = self.bits.width in (32, 64) and self.scale == 1
        lowest = -(1 << self.bits.width - 1) if is_whole_operand else -self._sign
        highest = self.bits.ones if is_whole_operand else self.bits.ones - self._sign
        return value & self.bits.ones if lowest <= value <= highest and not rest else None

    def limits(self) -> str:
        ends = (-self._sign, self.bits.ones - self._sign)
        steps = f", in steps of {self.scale}" if self.scale != 1 else ""
        return " to ".join(hex(end * self.scale + self.bias) for end in ends) + steps

    def _origin(self, address: int) -> int:
        """Return the number that a field of zeros stands for."""
        return address + INSTRUCTION_BYTES if self.is_target else self.bias


class FloatField(NumberField):
    """A field with the high bits of a standard floating-point format. A hexadecimal text gives the bits directly."""

    syntax = re.compile(rf"0[xX][0-9a-fA-F]{{1,16}}(?!\w)|{_FLOAT.pattern}")

    def __init__(self, kind: str, bits: Bits, scale: int, bias: int) -> None:
        super().__init__(kind, bits, scale, bias)
        code, fraction_bits = FLOATS[kind]
        self._format = struct.Struct("<" + code)
        self._dropped = 8 * self._format.size - bits.width
        self._quiet = 1 << fraction_bits - 1 >> self._dropped
        self._sign = 1 << bits.width - 1

    def render(self, word: int, address: int) -> str:
        value = self.bits.read(word)
        (number,) = self._format.unpack((value << self._dropped).to_bytes(self._format.size, "little"))
        sign = "-" if value & self._sign else "+"
        if math.isnan(number):
            return sign + ("QNAN" if value & self._quiet else "SNAN")
        if math.isinf(number):
            return sign + "INF"
        if value == self._sign:
            return "-0.0"
        return f"{number:.20e}" if abs(number) >= _EXPONENT_FROM else f"{number:.20g}"

    def value(self, text: str, address: int) -> int | None:
        if "x" in text.lower():
            return int(text, 16) if int(text, 16) <= self.bits.ones else None
        if "SNAN" in text:
            return None
        try:
            exact = int.from_bytes(self._format.pack(float(text.replace("Q", ""))), "little")
        except OverflowError:
            return None
        # Dropping bits would silently change the number that was written.
        return None if exact & (1 << self._dropped) - 1 else exact >> self._dropped

    def limits(self) -> str:
        return f"what the top {self.bits.width} bits of {self.kind} hold exactly"


class MemoryDescriptorField(RegisterField):
    """The register that holds a global access's memory descriptor, where the text omits it, as on Ampere and Ada."""

    def render(self, word: int, address: int) -> str:
        return ""


FLOATS = {"f16": ("e", 10), "bf16": ("f", 23), "f32": ("f", 23), "f64": ("d", 52)}
"""For each kind of float field: the `struct` format whose high bits it stores, and that format's fraction bits."""

KINDS: dict[str, type[NumberField]] = {"R": RegisterField, "UR": RegisterField, "descriptor": MemoryDescriptorField}
KINDS |= dict.fromkeys(("unsigned", "signed", "target"), IntegerField) | dict.fromkeys(FLOATS, FloatField)


def number(kind: str, bits: Bits, scale: int = 1, bias: int = 0) -> NumberField:
    """Make the field object for a kind that a table names."""
    return KINDS[kind](kind, bits, scale, bias)
