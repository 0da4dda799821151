"""A launch's view of a program's memory: where its parameters point, and private copies to predict it on."""

import bisect
import zlib
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from warplens.dropin.clock.l2 import GRANULE_BITS
from warplens.dropin.clock.operations import Span
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import Buffer, Bytes, ResidentArguments, reserved
from warplens.program.addresses import USER_CONSTANT_BANK, WINDOW_BITS

_GRANULE = 1 << GRANULE_BITS
Patch = tuple[Span, Bytes]
"""The earlier contents of a span."""


class RelativeSpan(NamedTuple):
    """A span whose address counts from the pointer at the offset `parameter`, or from zero if that is None."""

    parameter: int | None
    span: Span


def _copied(buffer: Buffer) -> Buffer:
    """Copy a buffer. If it is a reserved range, only its mapped parts are copied."""
    memory = np.frombuffer(reserved(buffer.bytes.size, "to predict a launch"), np.uint8)
    for start, end, *_ in [(0, memory.size)] if buffer.parts is None else buffer.parts:
        memory[start:end] = buffer.bytes[start:end]
    return buffer._replace(bytes=memory, definedness=None)


def _contents(buffer: Buffer, span: Span) -> list[Bytes]:
    """Return the bytes of a buffer that a span covers."""
    start = max(span.address - buffer.address, 0)
    end = span.address + span.size - buffer.address
    parts = [(0, buffer.bytes.size)] if buffer.parts is None else [part[:2] for part in buffer.parts]
    return [buffer.bytes[max(start, low) : max(min(end, high), 0)] for low, high in parts]


class LaunchMemory:
    """The memory of a launch that has not run yet. Only the `words` of its parameters matter: see `Dependence`."""

    def __init__(self, launch: Launch, words: Container[int] | None) -> None:
        assert isinstance(launch.request.args, ResidentArguments)
        self._launch = launch
        self._arguments = launch.request.args
        self._buffers = sorted((each for each in self._arguments.buffers if each.bytes.size), key=_first_window)
        size, base = len(self._arguments.parameters), launch.kernel.parameter_base
        self._words = [offset for offset in range(0, size, 4) if words is None or base + offset in words]
        values = np.frombuffer(self._arguments.parameters + bytes(7), np.uint64, -(-size // 8))
        self._all_pointers = {8 * at: value for at, value in enumerate(values.tolist()) if self._buffer_at(value)}
        self._pointers = {offset: self._all_pointers[offset] for offset in self._words if offset in self._all_pointers}

    def _buffer_at(self, address: int) -> Buffer | None:
        """Return the buffer in whose windows an address lies."""
        window = address >> WINDOW_BITS
        if position := bisect.bisect_right(self._buffers, window, key=_first_window):
            buffer = self._buffers[position - 1]
            return buffer if window <= buffer.address + buffer.bytes.size >> WINDOW_BITS else None
        return None

    def signature(self) -> tuple[object, ...]:
        """Return the parameters that decide the work. A pointer is reduced to its alignment and its aliases."""
        parameters = bytearray(self._arguments.parameters)
        for offset in self._pointers:
            parameters[offset : offset + 8] = bytes(8)
        first_with = {pointer: offset for offset, pointer in reversed(self._pointers.items())}
        pointers = ((offset, pointer % _GRANULE, first_with[pointer]) for offset, pointer in self._pointers.items())
        return b"".join(parameters[offset : offset + 4] for offset in self._words), *pointers

    def relative(self, spans: Iterable[Span]) -> list[RelativeSpan]:
        """Attach each span to the nearest pointer before it in its buffer, or else to that buffer's first pointer.

        A span that runs over a pointer is cut there, since neighbouring arrays may be apart in another launch.
        """
        starts = {pointer - pointer % _GRANULE: offset for offset, pointer in reversed(self._pointers.items())}
        found = []
        for span in spans:
            own = sorted(start for start in starts if self._buffer_at(start) is self._buffer_at(span.address))
            end = span.address + span.size
            cuts = [span.address, *(start for start in own if span.address < start < end)]
            for low, high in zip(cuts, [*cuts[1:], end], strict=True):
                base = own[max(bisect.bisect_right(own, low) - 1, 0)] if own else 0
                found.append(RelativeSpan(starts.get(base), Span(low - base, high - low, span.density)))
        return found

    def absolute(self, spans: Iterable[RelativeSpan]) -> list[Span]:
        """Find the spans of a launch with the same `signature` in this one."""
        starts = {None: 0} | {offset: pointer - pointer % _GRANULE for offset, pointer in self._pointers.items()}
        return [span._replace(address=span.address + starts[parameter]) for parameter, span in spans]

    def extended(self, spans: Sequence[Span], factor: float) -> list[Span]:
        """Extrapolate the spans of a launch's first blocks. Each grows at most to the next span, pointer or end."""
        limits = {*(span.address for span in spans), *(each - each % _GRANULE for each in self._pointers.values())}
        grown = []
        for span in spans:
            buffer = self._buffer_at(span.address)
            room = buffer.address + buffer.size - span.address if buffer else span.size
            room = min([room, *(limit - span.address for limit in limits if limit >= span.address + span.size)])
            size = max(min(round(span.size * factor), room), span.size)
            grown.append(Span(span.address, size, min(span.density * span.size * factor / size, 1)))
        return grown

    def _views(self, span: Span) -> list[Bytes]:
        return _contents(buffer, span) if (buffer := self._buffer_at(span.address)) else []

    def digest(self, spans: Sequence[Span]) -> int:
        """Return a checksum of the present contents of some spans, and of the module's constants."""
        constants = self._launch.banks.get(USER_CONSTANT_BANK)
        checksum = 0 if constants is None else zlib.crc32(constants.data)
        for view in (view for span in spans for view in self._views(span)):
            checksum = zlib.crc32(view.data, checksum)
        return checksum

    def saved(self, spans: Iterable[Span]) -> list[Patch]:
        return [(span, np.concatenate(views)) for span in spans if (views := self._views(span))]

    def private_launch(self, is_whole: bool, patches: Sequence[Patch], budget: int | None) -> Launch:
        """Prepare the launch on a copy of its memory, so that it can run without any effect on the program.

        Unless the copy `is_whole`, it has only the buffers that the parameters point into, and the module's variables.
        """
        launch = self._launch
        wanted = [*self._all_pointers.values(), *(section.address for section in launch.memory.sections.values())]
        chosen = (
            self._buffers if is_whole else {id(each): each for each in map(self._buffer_at, wanted) if each}.values()
        )
        copies = {buffer.address: _copied(buffer) for buffer in chosen}
        for span, earlier in patches:
            if (buffer := self._buffer_at(span.address)) and buffer.address in copies:
                for view in _contents(copies[buffer.address], span):
                    view[:], earlier = earlier[: view.size], earlier[view.size :]
        arguments = ResidentArguments(self._arguments.parameters, list(copies.values()))
        arguments.textures = self._arguments.textures
        request = replace(launch.request, args=arguments, threads=1, output=len, gives_up=None, max_instructions=budget)
        return Launch(launch.program.with_memory(launch.memory.with_copies(copies)), request)


def _first_window(buffer: Buffer) -> int:
    return buffer.address >> WINDOW_BITS
