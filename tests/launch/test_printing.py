"""Device `printf` formats as the C library does."""

import ctypes
import itertools
import struct

import pytest

from warplens.launch.printing import format_text

FLAGS = ["", "-", "+", " ", "#", "0", "-0", "+0#"]


@pytest.mark.parametrize("kind", "duxXocefgGaA")
def test_flags_widths_and_precisions(kind):
    is_float = kind in "efgGaA"
    values = [0.0, -1.5, 1234.5678, 1e-7, 1.03125, float("inf")] if is_float else [65] if kind == "c" else [0, 255, -7]
    for flags, width, precision, value in itertools.product(FLAGS, [0, 14, -14], [-1, 0, 1, 4], values):
        template = f"[%{flags}*.*{kind}]"
        packed = struct.pack("iid" if is_float else "iii", width, precision, value)
        wanted = ctypes.create_string_buffer(100)
        argument = ctypes.c_double(value) if is_float else value
        # A negative width means the flag `-`. glibc gets that wrong beside `0`, so it is given the flag itself.
        spelled = template.replace("%", "%-") if width < 0 else template
        ctypes.CDLL(None).snprintf(wanted, ctypes.c_size_t(100), spelled.encode(), abs(width), precision, argument)
        got = format_text(template, lambda offset, size, packed=packed: packed[offset : offset + size], str)
        assert got == (wanted.value.decode(), 3), (template, width, precision, value)
