"""Format the output of device `printf`, from a format string and arguments that are packed in memory as in C."""

import math
import re
import struct
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|z|j|t|L)?([diouxXcspeEfFgGaA%])")
_MAX_WIDTH = 4096
_SHORT_BITS = {"hh": 8, "h": 16}


class _Arguments:
    """The packed arguments, taken in order. `read(offset, size)` gives some of their bytes."""

    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        self._read = read
        self._offset = 0
        self.count = 0

    def take(self, size: int) -> bytes:
        """Return the bytes of the next argument, which is aligned to its size."""
        start = self._offset + -self._offset % size
        self._offset = start + size
        self.count += 1
        return self._read(start, size)

    def amount(self, text: str) -> int:
        """Parse a width or a precision. For `*`, it is taken from the arguments."""
        value = int.from_bytes(self.take(4), "little", signed=True) if text == "*" else int(text[:9] or 0)
        return max(min(value, _MAX_WIDTH), -_MAX_WIDTH)


class _Converted(NamedTuple):
    """A converted argument before padding. If it `takes_zeros`, the flag `0` pads between the prefix and the digits."""

    prefix: str
    digits: str
    takes_zeros: bool = False


def format_text(template: str, read: Callable[[int, int], bytes], string_at: Callable[[int], str]) -> tuple[str, int]:
    """Return the formatted text, and the number of arguments used. `string_at` reads the string at a device address."""
    arguments = _Arguments(read)
    text = _CONVERSION.sub(lambda found: _convert(found, arguments, string_at), template)
    return text, arguments.count


def _convert(found: re.Match[str], arguments: _Arguments, string_at: Callable[[int], str]) -> str:
    """Format one conversion specification, such as `%-8.3f`."""
    flags, width_text, precision_text, length, kind = found.groups()
    width = arguments.amount(width_text)
    precision = None if precision_text is None else arguments.amount(precision_text)
    if precision is not None and precision < 0:
        precision = None
    if kind == "%":
        return "%"
    if kind in "eEfFgGaA":
        converted = _float(arguments.take(8), flags, precision, kind)
    elif kind in "diouxX":
        size = 4 if length in (None, "h", "hh") else 8
        bits = _SHORT_BITS.get(length, 8 * size)
        value = int.from_bytes(arguments.take(size)[: bits // 8], "little", signed=kind in "di")
        converted = _Converted(*_integer(value, flags, precision, kind), takes_zeros=precision is None)
    elif kind == "c":
        converted = _Converted("", chr(arguments.take(4)[0]))
    else:
        address = int.from_bytes(arguments.take(8), "little")
        if kind == "s":
            converted = _Converted("", (string_at(address) if address else "(null)")[:precision])
        else:
            converted = _Converted("", hex(address) if address else "(nil)")
    prefix, digits, takes_zeros = converted
    if "-" in flags or width < 0:
        return (prefix + digits).ljust(abs(width))
    if "0" in flags and takes_zeros:
        return prefix + digits.rjust(width - len(prefix), "0")
    return (prefix + digits).rjust(width)


def _sign(negative: bool, flags: str) -> str:
    return "-" if negative else "+" if "+" in flags else " " if " " in flags else ""


def _integer(value: int, flags: str, precision: int | None, kind: str) -> tuple[str, str]:
    """Return the prefix and the digits of an integer."""
    digits = "" if precision == 0 == value else format(abs(value), kind if kind in "oxX" else "d").zfill(precision or 0)
    if kind in "di":
        return _sign(value < 0, flags), digits
    if "#" in flags and kind == "o":
        return "", digits if digits.startswith("0") else "0" + digits
    return "0" + kind if "#" in flags and kind in "xX" and value else "", digits


def _float(data: bytes, flags: str, precision: int | None, kind: str) -> _Converted:
    [value] = struct.unpack("<d", data)
    sign = _sign(data[7] >= 0x80, flags)
    if kind in "aA" and math.isfinite(value):
        text = _hexadecimal(abs(value), precision, keeps_point="#" in flags)
        text = text.upper() if kind == "A" else text
        return _Converted(sign + text[:2], text[2:], takes_zeros=True)
    alternate = "#" if "#" in flags else ""
    style = {"a": "f", "A": "F"}.get(kind, kind)
    digits = format(abs(value), f"{alternate}.{6 if precision is None else precision}{style}")
    return _Converted(sign, digits, takes_zeros=math.isfinite(value))


def _hexadecimal(value: float, precision: int | None, keeps_point: bool) -> str:
    """Format a finite float that is not negative as `%a` does."""
    lead, fraction, exponent = re.split(r"[.p]", value.hex()[2:])
    if precision is None:
        fraction = fraction.rstrip("0")
    else:
        exact = Fraction(int(lead + fraction, 16) << 4 * precision, 16 ** len(fraction))
        rounded = format(round(exact), "x").zfill(precision + 1)
        lead = rounded[0]
        fraction = rounded[1:]
    point = "." if fraction or keeps_point else ""
    return f"0x{lead}{point}{fraction}p{exponent}"
