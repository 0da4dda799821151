"""Which bits of some memory are defined, for the checker's native code and for the host's copies.

Nearly every byte is defined or undefined as a whole, so a bitmap has one bit for each. The single bits are kept only
for the other bytes, in memory that is otherwise never touched. A *chunk* is the 64 bytes of one word of the bitmap.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError
from warplens.native.decorators import NativeFunction, inline, native, noinline
from warplens.native.intrinsics import compare_and_swap, peek, poke
from warplens.native.linking import callable_of
from warplens.native.records import Array, Record, array_at, size_of

CHUNK_BYTES = 64
CHUNK_SHIFT = 6
_ALL_BITS = 0xFF


class DefinedBits(Record):
    """The definedness of some memory. Fresh pages are zeros, so the words of `bitmap` are XORed with `inversion`."""

    bitmap: int
    """The address of a bit for each byte, which is one if the whole byte is defined."""
    inversion: int
    details: int
    """The address of a copy of the memory. For a byte that is not defined as a whole, it has the defined bits."""
    has_details: int
    """Whether any byte has ever been partly defined. Until then, `details` has only zeros."""
    is_private: int
    """Whether only one host thread uses the memory. Otherwise, neighbouring bytes may be changed at the same time."""


@native
@inline
def defined_bytes(state: DefinedBits, chunk: int) -> int:
    """Return the mask of a chunk's bytes that are defined as a whole."""
    return peek(state.bitmap + 8 * chunk, 8) ^ state.inversion


@native
@inline
def set_bytes(state: DefinedBits, chunk: int, mask: int, defined: int) -> None:
    """Update the bytes of a chunk that are in `mask`: those in `defined` become wholly defined, and the others not."""
    place = state.bitmap + 8 * chunk
    if mask == -1:
        poke(place, 8, defined ^ state.inversion)
        return
    while True:
        old = peek(place, 8)
        new = old & ~mask | (defined ^ state.inversion) & mask
        if state.is_private:
            poke(place, 8, new)
            return
        if new == old or compare_and_swap(place, 8, old, new):
            return


@native
def undefined_bits(state: DefinedBits, offset: int, size: int) -> int:
    """Return the undefined bits of up to four bytes, which lie in one chunk."""
    whole = defined_bytes(state, offset >> CHUNK_SHIFT) >> offset % CHUNK_BYTES
    undefined = 0
    for byte in range(size):
        if not whole >> byte & 1:
            known = peek(state.details + offset + byte, 1) if state.has_details else 0
            undefined |= (known ^ _ALL_BITS) << 8 * byte
    return undefined


@native
@noinline
def set_undefined_bits(state: DefinedBits, offset: int, size: int, undefined: int) -> None:
    """Say which bits are undefined, of up to four bytes that lie in one chunk."""
    whole = 0
    for byte in range(size):
        own = undefined >> 8 * byte & _ALL_BITS
        whole |= (own == 0) << byte
        if own and (own != _ALL_BITS or state.has_details):
            state.has_details = True
            poke(state.details + offset + byte, 1, ~own)
    shift = offset % CHUNK_BYTES
    set_bytes(state, offset >> CHUNK_SHIFT, (1 << size) - 1 << shift, whole << shift)


@native
def part_of_chunk(chunk: int, start: int, end: int) -> int:
    """Return the mask of a chunk's bytes that lie from `start` to `end`."""
    first = chunk * CHUNK_BYTES
    return -1 << max(start - first, 0) & (1 << end - first) - 1


@native
def are_runs_defined(state: DefinedBits, starts: Array[int], count: int, length: int) -> int:
    """Whether all is defined in `count` runs of `length` bytes."""
    for run in range(count):
        start = starts[run]
        for chunk in range(start >> CHUNK_SHIFT, start + length + CHUNK_BYTES - 1 >> CHUNK_SHIFT):
            if part_of_chunk(chunk, start, start + length) & ~defined_bytes(state, chunk):
                return False
    return True


@native
def fill(state: DefinedBits, start: int, size: int, is_defined: int) -> None:
    """Mark `size` bytes as defined, or as undefined."""
    for chunk in range(start >> CHUNK_SHIFT, start + size + CHUNK_BYTES - 1 >> CHUNK_SHIFT):
        set_bytes(state, chunk, part_of_chunk(chunk, start, start + size), -1 if is_defined else 0)
    for byte in range(size if state.has_details and not is_defined else 0):
        if peek(state.details + start + byte, 1):
            poke(state.details + start + byte, 1, 0)


@native
def fill_runs(state: DefinedBits, starts: Array[int], count: int, length: int, is_defined: int) -> None:
    for run in range(count):
        fill(state, starts[run], length, is_defined)


@native
def copy_runs(state: DefinedBits, starts: Array[int], count: int, length: int, masks: int, stores: int) -> None:
    """Copy the undefined bits of some runs to the address `masks`, or from there if it `stores`."""
    for run in range(count):
        for byte in range(length):
            if stores:
                set_undefined_bits(state, starts[run] + byte, 1, peek(masks + run * length + byte, 1))
            else:
                poke(masks + run * length + byte, 1, undefined_bits(state, starts[run] + byte, 1))


@native
def bitmap_bytes(size: int) -> int:
    """Return the size of a bitmap for `size` bytes, in whole cache lines, with room for an access past their end."""
    return (size + CHUNK_BYTES >> 9 << 6) + 64


class Definedness:
    """Owns the `DefinedBits` of `size` bytes, which lie at `address` in `memory`.

    A method that takes some of the bytes as a view also takes the `offset` of the view's first element.
    """

    def __init__(self, size: int, is_defined: bool) -> None:
        details = bitmap_bytes(size) + size_of(DefinedBits)
        try:
            self.memory = np.zeros(details + size + CHUNK_BYTES, np.uint8)
        except MemoryError:
            raise InputError(f"there is not enough memory to watch {size:,} bytes") from None
        self.size = size
        start = array_at(self.memory)
        self.address: int = start + bitmap_bytes(size)
        self.state = DefinedBits.at(self.address)
        self.state.bitmap = start
        self.state.inversion = -is_defined
        self.state.details = start + details
        self.bitmap = self.memory[: (size + 7) // 8]
        self.details = self.memory[details : details + size]

    def is_all_defined(self) -> bool:
        return bool(self._on_runs(are_runs_defined, np.zeros(1, np.int64), self.size))

    def set(self, start: int, size: int, is_defined: bool) -> None:
        if size > 0:
            callable_of(fill)(self.address, start, size, is_defined)

    def undefined_bits(self, view: NDArray[Any], offset: int) -> NDArray[np.uint8] | None:
        """Return the undefined bits of a view's elements, with a last axis of bytes, or None if there are none."""
        if self._on_runs(are_runs_defined, *_runs(_in_memory_order(view), offset)):
            return None
        masks = np.empty((*view.shape, view.itemsize), np.uint8)
        self._on_runs(copy_runs, *_runs(view, offset), array_at(masks), False)
        return masks

    def define(self, view: NDArray[Any], offset: int, undefined: NDArray[np.uint8] | None = None) -> None:
        """Mark the bits of a view's elements as defined, except for some that `undefined_bits` has returned."""
        if undefined is None:
            self._on_runs(fill_runs, *_runs(_in_memory_order(view), offset), True)
        else:
            masks = np.ascontiguousarray(np.broadcast_to(undefined, (*view.shape, view.itemsize)))
            self._on_runs(copy_runs, *_runs(view, offset), array_at(masks), True)

    def _on_runs(self, function: NativeFunction, starts: NDArray[np.int64], length: int, *arguments: int) -> int:
        if not (length and starts.size):
            return True
        assert 0 <= starts.min() <= starts.max() <= self.size - length
        return callable_of(function)(self.address, array_at(starts), starts.size, length, *arguments)


def _in_memory_order(view: NDArray[Any]) -> NDArray[Any]:
    """Reorder a view's axes so that its runs are as long as they can be."""
    return view.transpose(sorted(range(view.ndim), key=lambda axis: -abs(view.strides[axis])))


def _runs(view: NDArray[Any], offset: int) -> tuple[NDArray[np.int64], int]:
    """Split a view's elements, in order, into runs of adjacent bytes. Return the runs' offsets and their length."""
    axes = list(zip(view.shape, view.strides, strict=True))
    length = view.itemsize
    while axes and (axes[-1][1] == length or axes[-1][0] == 1):
        length *= axes.pop()[0]
    starts = np.array([offset], np.int64)
    for count, stride in axes:
        starts = np.add.outer(starts, stride * np.arange(count)).ravel()
    return starts, length
