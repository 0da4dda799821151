"""Fourier transforms as cuFFT lays them out and rounds them. Neither direction divides by the size."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from warplens.dropin.abi import C
from warplens.dropin.libraries.datatypes import BF16, C32, C64, DTYPES, F16, F32, F64, Array, DType, widened
from warplens.dropin.libraries.strided import StridedArray

FORWARD, INVERSE = -1, 1
_REAL_PARTS = {C.CUDA_C_16F: F16, C.CUDA_C_16BF: BF16, C32: F32, C64: F64}
PART_TYPES = {code: DTYPES[real] for pair in _REAL_PARTS.items() for code in pair for real in pair[1:]}
"""For each type that can be transformed, the type of its real and imaginary parts."""
_DIRECTIONS: dict[int, tuple[Callable[..., Array], str, str]] = {
    FORWARD: (np.fft.fft, "backward", "forward"),
    INVERSE: (np.fft.ifft, "forward", "backward"),
}
"""NumPy's function for each direction, with its `norm` that does not divide by the size and the one that does."""


class TransformSide(NamedTuple):
    """The input or the output. Without an `embedding` it is packed, and `stride` and `distance` are ignored."""

    type: int
    embedding: Sequence[int] | None = None
    stride: int = 1
    distance: int = 0

    @property
    def is_complex(self) -> bool:
        return self.type in _REAL_PARTS

    @property
    def part_type(self) -> DType:
        return PART_TYPES[self.type]


class Transform(NamedTuple):
    sizes: Sequence[int]
    batch: int
    source: TransformSide
    target: TransformSide

    @property
    def _overwrites_source(self) -> bool:
        """On the way to real numbers, cuFFT transforms the outer axes in the input's own memory."""
        return not self.target.is_complex and sum(size > 1 for size in self.sizes) > 1

    def operands(self, source: int, target: int) -> tuple[StridedArray, StridedArray]:
        read = self._operand("the input", self.source, source, source == target)
        written = self._operand("the output", self.target, target, source == target).written()
        return read._replace(is_written=self._overwrites_source), written

    def _operand(self, name: str, side: TransformSide, address: int, in_place: bool) -> StridedArray:
        """The array's first axis is the batch. Its last axis holds the real part, and the imaginary one if any."""
        *outer, last = self.sizes
        half = last // 2 + 1
        is_halved = side.is_complex and not (self.source.is_complex and self.target.is_complex)
        shape = [*outer, half if is_halved else last]
        if side.embedding is None:
            embedding = [*outer, 2 * half] if in_place and not side.is_complex else shape
            side = side._replace(embedding=embedding, stride=1, distance=math.prod(embedding))
        assert side.embedding is not None
        strides = [side.distance, *(side.stride * math.prod(side.embedding[axis + 1 :]) for axis in range(len(shape)))]
        parts = 2 if side.is_complex else 1
        steps = (*(parts * step for step in strides), 1)
        return StridedArray(name, address, side.part_type, (self.batch, *shape, parts), steps)

    def apply(self, source: Array, target: Array, direction: int) -> None:
        """Transform one axis after another, in the precision of the data, but at least in single precision."""
        values = np.ascontiguousarray(widened(source))
        values = (values.view(np.result_type(values, np.complex64)) if self.source.is_complex else values)[..., 0]
        last, size = len(self.sizes), self.sizes[-1]
        if self.target.is_complex:
            values = self._along(values, last, direction)[..., : target.shape[-2]]
        for axis in range(1, last):
            values = self._along(values, axis, direction)
        if self.target.is_complex:
            target[...] = _parts(values)
            return
        if self._overwrites_source:
            source[...] = _parts(values)
        spectrum = np.concatenate([values, values[..., (size - 1) // 2 : 0 : -1].conj()], axis=-1)
        target[..., 0] = self._along(spectrum, last, direction).real

    def _along(self, values: Array, axis: int, direction: int) -> Array:
        if self.source.part_type == np.float16:
            return np.moveaxis(_transform_in_half(np.moveaxis(values, axis, -1), direction), -1, axis)
        size = values.shape[axis]
        transform, unscaled, scaled = _DIRECTIONS[direction]
        if size & (size - 1):
            return transform(values, axis=axis, norm=unscaled)
        # NumPy keeps single precision only when it scales, and a power of two can be undone exactly.
        return np.asarray(transform(values, axis=axis, norm=scaled) * size)


def _parts(values: Array) -> Array:
    return np.stack([values.real, values.imag], axis=-1)


def _to_half(values: Array) -> Array:
    """Round both parts of complex numbers to half precision."""
    return _parts(values).astype(np.float16).astype(np.float32).view(np.complex64)[..., 0]


def _transform_in_half(values: Array, direction: int) -> Array:
    """A radix-2 transform of the last axis that rounds every step to half precision, and so can overflow."""
    values = values[..., None, :]
    while (width := values.shape[-1] // 2) > 0:
        length = values.shape[-2]
        twiddles = _to_half(np.exp(direction * 1j * np.pi * np.arange(length) / length))[:, None]
        even, odd = values[..., :width], _to_half(twiddles * values[..., width:])
        values = _to_half(np.concatenate([even + odd, even - odd], axis=-2))
    return values[..., 0]
