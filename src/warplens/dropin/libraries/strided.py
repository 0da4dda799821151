"""An array in the program's memory, as a library call describes it."""

from typing import NamedTuple

import numpy as np

from warplens.dropin.libraries.datatypes import Array, DType
from warplens.dropin.model import pages
from warplens.dropin.status import require


class StridedArray(NamedTuple):
    """An array in the program's memory. `strides` count elements, and `address` is the lowest that the array uses.

    With `is_indirect`, `address` leads to a table that has a pointer for each position along the first axis.
    """

    name: str
    address: int
    dtype: DType
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    is_indirect: bool = False
    is_written: bool = False
    on_host: bool = False

    def written(self) -> "StridedArray":
        return self._replace(is_written=True)

    def transposed(self) -> "StridedArray":
        *outer, rows, columns = self.shape
        *outer_strides, down, across = self.strides
        return self._replace(shape=(*outer, columns, rows), strides=(*outer_strides, across, down))

    @property
    def span_bytes(self) -> int:
        """The distance from the array's first byte to just past its last."""
        last = sum((size - 1) * abs(stride) for size, stride in zip(self.shape, self.strides, strict=True))
        return (last + 1) * self.dtype.itemsize

    def laid_over(self, memory: Array) -> Array:
        """View the bytes that start at `address` as this array."""
        size = self.dtype.itemsize
        first = sum((count - 1) * -stride for count, stride in zip(self.shape, self.strides, strict=True) if stride < 0)
        return np.ndarray(self.shape, self.dtype, memory.data, first * size, [stride * size for stride in self.strides])

    def host_view(self) -> Array:
        require(self.address)
        return self.laid_over(pages.host_bytes(self.address, self.span_bytes))
