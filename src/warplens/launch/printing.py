"""Device `printf`: a format, and arguments packed in memory as a C compiler packs them."""

import re
import struct
from collections.abc import Callable
from typing import TextIO

_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|z|j|t|L)?([diouxXcspeEfFgGaA%])")
_MAX_WIDTH = 4096
_SHORT_BITS = {"hh": 8, "h": 16}


def as_bytes(text: str) -> bytes:
    """The bytes that a kernel printed."""
    return text.encode(errors="surrogateescape")


def write_unchanged(stream: TextIO, text: str) -> None:
    """Past the stream's encoding, unless it is one that takes only text, as a notebook's does."""
    if hasattr(stream, "buffer"):
        stream.flush()
        stream.buffer.write(as_bytes(text))
        stream.buffer.flush()
    else:
        stream.write(as_bytes(text).decode(errors="replace"))


def format_text(template: str, read: Callable[[int, int], bytes], string_at: Callable[[int], str]) -> tuple[str, int]:
    """The text, and the number of arguments used. `read(offset, size)` gives bytes of the packed arguments."""
    offset = count = 0

    def take(size: int) -> bytes:
        nonlocal offset, count
        offset = offset + -offset % size + size
        count = count + 1
        return read(offset - size, size)

    def amount(text: str | None) -> int | None:
        value = (
            int.from_bytes(take(4), "little", signed=True)
            if text == "*"
            else None
            if text is None
            else int(text[:9] or 0)
        )
        return None if value is None else max(min(value, _MAX_WIDTH), -_MAX_WIDTH)

    def convert(found: re.Match[str]) -> str:
        flags = found[1]
        width = amount(found[2]) or 0
        precision = amount(found[3])
        length = found[4]
        kind = found[5]
        flags = flags + "-" * (width < 0)
        precision = None if precision is not None and precision < 0 else precision
        if kind == "%":
            return "%"
        if kind in "eEfFgGaA":
            prefix, digits, numeric = _float(
                struct.unpack("<d", data := take(8))[0], data[7] >= 0x80, flags, precision, kind
            )
        elif kind in "diouxX":
            size = 4 if length in (None, "h", "hh") else 8
            bits = _SHORT_BITS.get(length, 8 * size)
            value = int.from_bytes(take(size)[: bits // 8], "little", signed=kind in "di")
            prefix, digits = _integer(value, flags, precision, kind)
            numeric = precision is None
        else:
            value = int.from_bytes(take(4 if kind == "c" else 8), "little")
            prefix = ""
            numeric = False
            if kind == "s":
                digits = (string_at(value) if value else "(null)")[:precision]
            else:
                digits = chr(value & 0xFF) if kind == "c" else hex(value) if value else "(nil)"
        if "-" in flags:
            return (prefix + digits).ljust(abs(width))
        return (
            prefix + digits.rjust(width - len(prefix), "0")
            if "0" in flags and numeric
            else (prefix + digits).rjust(width)
        )

    return _CONVERSION.sub(convert, template), count


def _sign(negative: bool, flags: str) -> str:
    return "-" if negative else "+" if "+" in flags else " " if " " in flags else ""


def _integer(value: int, flags: str, precision: int | None, kind: str) -> tuple[str, str]:
    digits = "" if precision == 0 == value else format(abs(value), kind if kind in "oxX" else "d").zfill(precision or 0)
    if kind in "di":
        return _sign(value < 0, flags), digits
    if "#" in flags and kind == "o":
        return "", digits if digits.startswith("0") else "0" + digits
    return "0" + kind if "#" in flags and kind in "xX" and value else "", digits


def _float(value: float, negative: bool, flags: str, precision: int | None, kind: str) -> tuple[str, str, bool]:
    finite = value - value == 0
    if kind not in "aA" or not finite:
        specification = (
            f"{'#' * ('#' in flags)}.{6 if precision is None else precision}{kind.replace('a', 'f').replace('A', 'F')}"
        )
        return _sign(negative, flags), format(abs(value), specification), finite
    lead, fraction, exponent = re.split(r"[.p]", abs(value).hex()[2:])
    if precision is None:
        fraction = fraction.rstrip("0")
    else:
        whole, rest = divmod(int(lead + fraction, 16) << 4 * precision, unit := 16 ** len(fraction))
        rounded = format(whole + (2 * rest + (whole & 1) > unit), "x").zfill(precision + 1)
        lead = rounded[0]
        fraction = rounded[1:]
    text = f"0x{lead}{'.' * bool(fraction or '#' in flags)}{fraction}p{exponent}"
    text = text.upper() if kind == "A" else text
    return _sign(negative, flags) + text[:2], text[2:], True
