"""Kernel arguments and register values, as they are written on the command line."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError
from warplens.launch.arguments import dtypes

_BUFFER = re.compile(r"(\w+)\[([\d, ]+)\](?:=(.*))?")
_FIELD = re.compile(r"([A-Za-z_]\w*) *=(.*)", re.DOTALL)
_MAX_BUFFER_BYTES = 1 << 36
_MAX_NESTING = 32
_CLOSING = {"{": "}", "[": "]"}
_C_TYPES = {"half": "f16", "float": "f32", "double": "f64", "int": "i32", "unsigned": "u32"}
_FORMS = (
    "a number (100, 2.5, u64:7), a .npy file, a buffer (f32[256], i32[64]=arange, f32[16,16]=random, i32[4]=0,1,0,1), "
    "a structure ({30,40}, {rows=30,data=f32[2]={1,2}}) or a list of buffers ([f32[4],f32[8]=1])"
)


def number(text: str) -> int | float:
    readers: tuple[Callable[[str], int | float], ...] = (lambda digits: int(digits, 0), int, float)
    for read in readers:
        try:
            return read(text)
        except ValueError:
            continue
    raise InputError(f"can't read {text!r}; expected {_FORMS}")


def _type(name: str) -> np.dtype[Any]:
    return dtypes.named(_C_TYPES.get(name, name))


def _typed(texts: list[str], dtype: np.dtype[Any]) -> NDArray[Any]:
    values = [number(text.strip()) for text in texts]
    for text, value in zip(texts, values, strict=True):
        if dtypes.is_float(dtype):
            fits = dtypes.holds(dtype, value)
        else:
            fits = isinstance(value, int) and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
        if not fits:
            raise InputError(f"{text} is not a value of {dtype}")
    return np.array(list(map(float, values)) if dtypes.is_float(dtype) else values, dtype)


def _buffer(text: str, dtype: np.dtype[Any], shape: list[int], fill: str | None, seed: list[int]) -> NDArray[Any]:
    count = math.prod(shape)
    if max([count, *shape]) * dtype.itemsize > _MAX_BUFFER_BYTES or len(shape) > 32:
        raise InputError(f"{text} is too large; a buffer has at most {_MAX_BUFFER_BYTES >> 30} GiB and 32 dimensions")
    if fill is None:
        return np.zeros(shape, dtype)
    if fill == "arange":
        return (
            np.arange(count, dtype=dtype if dtype.itemsize > 2 else np.int64).astype(dtype, copy=False).reshape(shape)
        )
    if fill == "random":
        generator = np.random.default_rng(seed)
        if dtypes.is_float(dtype):
            return generator.random(shape, np.float64 if dtype.itemsize == 8 else np.float32).astype(dtype, copy=False)
        return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = _typed(fill.split(","), dtype)
    if len(values) not in (1, count):
        raise InputError(f"{text} gives {len(values)} values; expected {count}, or one for all")
    return np.full(shape, values[0]) if len(values) == 1 else values.reshape(shape)


def load_array(path: str) -> NDArray[Any]:
    try:
        with open(path, "rb") as file:
            np.lib.format.read_magic(file)
        return np.array(np.load(path, mmap_mode="r"), order="C")  # Mapping it first checks that it is all there.
    except Exception as error:  # NumPy lets many kinds of error through on damaged headers.
        raise InputError(f"can't read {path} as a .npy file: {getattr(error, 'strerror', None) or error}") from None


def argument(text: str, position: int) -> object:
    """Parse an argument. Its `position` seeds a random buffer, so that a command gives the same result every time."""
    return _value(text, [position])


def _value(text: str, path: list[int]) -> object:
    if text.endswith(".npy"):
        return load_array(text)
    if text[:1] in _CLOSING:
        return _group(text, path)
    if found := _BUFFER.fullmatch(text):
        shape = [int(size[:20]) for size in found[2].replace(",", " ").split()]
        fill = found[3] and found[3].removeprefix("{").removesuffix("}")
        return _buffer(text, _type(found[1]), shape, fill, path)
    kind, colon, digits = text.partition(":")
    return _typed([digits], _type(kind))[0] if colon else number(text)


def _group(text: str, path: list[int]) -> object:
    """Parse a structure or a vector in braces, by position or by name, or an array of pointers in square brackets."""
    if len(path) > _MAX_NESTING:
        raise InputError(f"an argument is nested more than {_MAX_NESTING} deep")
    parts = _split(text)
    fields = [found for part in parts if (found := _FIELD.fullmatch(part))] if text[0] == "{" else []
    if fields and len({field[1] for field in fields}) != len(parts):
        raise InputError(f"can't read {text!r}; expected every field named once, or none named")
    texts = [field[2].strip() for field in fields] or parts
    # Positions count from 1, since NumPy ignores zeros at the end of a seed.
    items = [_value(item, [*path, position]) for position, item in enumerate(texts, 1)]
    if fields:
        return {field[1]: item for field, item in zip(fields, items, strict=True)}
    return tuple(items) if text[0] == "{" else items


def _split(text: str) -> list[str]:
    """Split the text inside a pair of brackets at its outermost commas."""
    parts = []
    start = 1
    awaited = list[str]()
    for mark in re.finditer(r"[][{},]", text):
        if mark[0] in _CLOSING:
            awaited.append(_CLOSING[mark[0]])
        elif mark[0] != "," and mark[0] != awaited.pop():
            break
        if not awaited or mark[0] == "," and len(awaited) == 1:
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
        if not awaited:
            if start == len(text):
                return [] if parts == [""] else parts
            break
    raise InputError(f"can't read {text!r}: its brackets do not match")


def dimensions(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d{1,20}(?: *[,x] *\d{1,20}){0,2}", text.strip("() ")):
        raise InputError(f"can't read the size {text!r}; expected one to three numbers, such as 256 or 16,16")
    return tuple(map(int, re.findall(r"\d+", text)))


def address(text: str) -> int:
    """Parse an address as hexadecimal even without a prefix, which is how listings print it."""
    if not re.fullmatch(r"(?:0[xX])?[0-9a-fA-F]{1,16}", text):
        raise InputError(f"can't read the address {text!r}; expected hexadecimal, such as 0xd0")
    return int(text, 16)


def choice(text: str) -> str | list[range]:
    """Parse a choice of blocks or warps: `all`, or numbers and ranges as in `0,4-7`."""
    if text == "all":
        return text
    if not re.fullmatch(r"\d{1,20}(?:-\d{1,20})?(?:,\d{1,20}(?:-\d{1,20})?)*", text):
        raise InputError(f"can't read {text!r}; expected numbers and ranges such as 0,4-7, or all")
    return [range(int(part.split("-")[0]), int(part.split("-")[-1]) + 1) for part in text.split(",")]
