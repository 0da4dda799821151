"""Copy a launch as it is before it runs: its shape, its parameters, and the memory that it can reach."""

import bisect
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.api.listeners import PendingLaunch, Tensors
from warplens.api.stored import StoredLaunch, write_file
from warplens.errors import InputError
from warplens.launch.memory.address_space import ALLOCATION_GRANULE, Buffer, Bytes, ResidentArguments
from warplens.launch.memory.restored import read_only
from warplens.launch.request import block_dimensions, dimensions
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.arch import MAX_GRID
from warplens.readers import limits, saved_launch
from warplens.runtime.units.texture_layout import TextureDescriptor

_PIECE_BYTES = 1 << 18
_LAUNCH_BYTES = 4096
"""About how much memory a launch takes apart from its buffers."""
_ENTRY_BYTES = 128
_LOWEST_POINTER = np.uint64(Window.FIRST_BUFFER.address)
_POINTER_SPAN = np.uint64(1 << 50) - _LOWEST_POINTER
_HALF_WINDOW = 1 << WINDOW_BITS - 1
_Words = NDArray[np.uint64]


class TooLarge(InputError):
    """A launch's memory does not fit within a `Keeper`'s limit."""

    def __init__(self, limit: int) -> None:
        super().__init__(f"a launch's memory does not fit in the limit of {limit:,} bytes")


class _Piece(NamedTuple):
    """A copy of some memory, with the aligned words in it that may be pointers."""

    data: bytes
    pointers: _Words


def _possible_pointers(data: bytes) -> _Words:
    words = np.frombuffer(data, np.uint64, len(data) // 8)
    return words[words - _LOWEST_POINTER < _POINTER_SPAN]


_ZEROS = _Piece(bytes(_PIECE_BYTES), _possible_pointers(b""))


class _BufferTable:
    """Finds the buffers that pointers point into, or just past."""

    def __init__(self, buffers: Iterable[Buffer]) -> None:
        self.buffers = sorted(buffers, key=lambda buffer: buffer.address)
        self._starts = np.array([buffer.address for buffer in self.buffers], np.uint64)
        self._ends = np.array([buffer.address + buffer.size for buffer in self.buffers], np.uint64)

    def holding(self, pointers: _Words) -> list[Buffer]:
        if not pointers.size or not self.buffers:
            return []
        after = np.searchsorted(self._starts, pointers, "right")
        # Where one buffer ends at the start of the next, a pointer to that place may be meant for either.
        found = [at[(at >= 0) & (pointers <= self._ends[at])] for at in (after - 1, np.maximum(after - 2, -1))]
        return [self.buffers[position] for position in np.unique(np.concatenate(found)).tolist()]

    def near(self, pointer: int) -> list[Buffer]:
        """Return the buffers that start or end within half a window of a pointer."""
        position = bisect.bisect(self.buffers, pointer, key=lambda buffer: buffer.address)
        neighbours = self.buffers[max(position - 1, 0) : position + 1]
        return [each for each in neighbours if -_HALF_WINDOW < pointer - each.address < each.size + _HALF_WINDOW]


def _accessible_parts(buffer: Buffer) -> list[Buffer]:
    """Return the pieces of a buffer that kernels can access, at the addresses by which the program knows them."""
    if buffer.parts is None:
        return [buffer]
    pieces = []
    for start, end, is_writable in buffer.parts:
        name = f"{buffer.name} from {start:#x}" if start else buffer.name
        piece = Buffer(name, (buffer.alias or buffer.address) + start, buffer.bytes[start:end])
        pieces.append(piece if is_writable else read_only(piece))
    return pieces


def _tensors_in(buffer: Buffer, tensors: Tensors) -> Iterator[Buffer]:
    for address, size in tensors[buffer.address]:
        memory = buffer.bytes[address - buffer.address :][: size + -size % ALLOCATION_GRANULE]
        yield Buffer(f"tensor at {address:#x}", address, memory, slack=memory.size - size)


def _starting_points(pending: PendingLaunch, buffers: list[Buffer]) -> tuple[_BufferTable, list[Buffer]]:
    """Return a table of the program's memory, and the buffers that the launch's parameters and textures lead to.

    An allocation is divided into its tensors, unless a parameter points into it and at none of them. A parameter may
    also point a little outside its buffer, or at one that was freed. That is kept, empty, so that a fault can name it.
    """
    arguments = pending.request.args
    assert isinstance(arguments, ResidentArguments)
    texels = [TextureDescriptor.at(row.ctypes.data).start for row in np.array(arguments.textures, np.int64)]
    pointers = np.concatenate([_possible_pointers(arguments.parameters), np.array(texels, np.uint64)])
    divided = {each.address for each in buffers if pending.tensors.get(each.address) and not each.definedness}

    def table() -> _BufferTable:
        parts = (_tensors_in(each, pending.tensors) if each.address in divided else [each] for each in buffers)
        return _BufferTable(part for some in parts for part in some)

    found = table()
    strays = [pointer for n, pointer in enumerate(pointers.tolist()) if not found.holding(pointers[n : n + 1])]
    freed = [each for each in list(arguments.buffers) if not each.bytes.size] if strays else []
    whole = _BufferTable([*buffers, *freed] if strays else ())
    nearby = [buffer for pointer in strays for buffer in whole.near(pointer)]
    if divided & (undivided := {buffer.address for buffer in nearby}):
        divided -= undivided
        found = table()
    return found, [*found.holding(pointers), *nearby]


def _hides_tensors(buffer: Buffer, tensors: Tensors) -> bool:
    """Whether a kept buffer is a whole allocation of a library's allocator, and not one of its tensors."""
    try:
        inside = tensors[buffer.address]
    except KeyError:
        return False
    return not inside or buffer.size > inside[0][1]


def _blind_spots(kept: list[Buffer], tensors: Tensors) -> list[str]:
    """Say which overruns a check of the kept launch can't find."""
    starts = {buffer.address for buffer in kept}
    touches = (buffer.size and buffer.address + buffer.size in starts for buffer in kept)
    if any(touches) or any(_hides_tensors(buffer, tensors) for buffer in kept):
        return [
            "some tensors lie side by side or have unknown bounds, so an overrun of one is not found: record under "
            "`warplens exec --check` or `warplens.install(check=True)`, which part them"
        ]
    return []


class Keeper:
    """Copies launches, within `limit` bytes in all. Memory that has not changed since the last copy is shared with it.

    With `all_memory`, a launch keeps every allocation, and not only those that pointers lead to.
    """

    def __init__(self, limit: int, all_memory: bool = False) -> None:
        self.limit = limit
        self.used = 0
        self._all_memory = all_memory
        self._latest: dict[object, list[_Piece]] = {}

    def keep(self, pending: PendingLaunch) -> StoredLaunch:
        """Copy a launch, or raise `TooLarge`."""
        kernel, request, tensors = pending
        arguments = request.args
        assert isinstance(arguments, ResidentArguments)
        memory = kernel.program.memory
        sections = {window.name.lower(): buffer for window, buffer in memory.sections.items()}
        own = {buffer.address for buffer in sections.values()}
        live = [each for each in list(arguments.buffers) if each.bytes.size or self._all_memory]
        buffers = [part for each in live if each.address not in own for part in _accessible_parts(each)]
        table, wanted = (_BufferTable(buffers), buffers) if self._all_memory else _starting_points(pending, buffers)
        if sum({buffer.address: buffer.bytes.size for buffer in wanted}.values()) > self.limit:
            raise TooLarge(self.limit)

        self._count(_LAUNCH_BYTES + len(arguments.parameters))
        members = {"parameters": [arguments.parameters]}

        def copy(name: str, place: object, data: Bytes) -> list[Buffer]:
            """Add a member, and return the buffers that it points into."""
            pieces = self._pieces((place, data.size), data)
            members[name] = [piece.data for piece in pieces]
            return table.holding(np.concatenate([_ZEROS.pointers, *(piece.pointers for piece in pieces)]))

        wanted = [*wanted, *table.holding(np.array(list(memory.placed.values()), np.uint64))]
        for window, data in memory.windows.items():
            wanted += copy(f"module/{Window(window).name.lower()}", (memory.moves.get(window), "module"), data)
        if (heap := memory.heap(needed=False)) and heap.sizes:
            wanted += copy("heap", "heap", heap.bytes)
        kept: dict[int, Buffer] = {}
        entries: list[dict[str, Any]] = []
        for buffer in wanted:  # The list grows as pointers are followed.
            if buffer.address not in kept:
                kept[buffer.address] = buffer
                wanted += copy(f"buffers/{len(entries)}", buffer.address, buffer.bytes)
                entries.append(_entry(buffer))
                for name, bits in self._defined_bits(buffer).items():
                    members[f"{name}/{len(entries) - 1}"] = bits
                    entries[-1][f"has_{name}"] = True
        members |= {f"banks/{number}": [_bytes_of(data)] for number, data in request.constants.items()}

        left_out = [(each.address, each.size) for each in table.buffers if each.size and each.address not in kept]
        self._count(_ENTRY_BYTES * len(left_out))
        manifest = saved_launch.manifest(kernel.info) | {
            "grid": dimensions("grid", request.grid, MAX_GRID),
            "block": block_dimensions(request.block),
            "cluster": request.cluster and dimensions("cluster", request.cluster, MAX_GRID),
            "shared_mem": int(request.shared_mem),
            "cooperative": bool(request.cooperative),
            "stack_size": request.stack_size and int(request.stack_size),
            "buffers": entries,
            "left_out": left_out,
            "module": {name: buffer.address for name, buffer in sections.items()},
            "managed": dict(memory.placed),
            "heap": [(start, max(size, 1)) for start, size in heap.sizes.items()] if heap else [],
            "textures": arguments.textures,
            "banks": list(request.constants),
            "tracks_undefined": arguments.is_followed,
            "blind_spots": _blind_spots(list(kept.values()), tensors),
        }
        module = kernel.module_info
        return StoredLaunch(manifest, members, lambda: module)

    def _defined_bits(self, buffer: Buffer) -> dict[str, list[bytes]]:
        """Copy what says which bytes and bits of a buffer have been written, unless all have."""
        if not (each := buffer.definedness) or each.is_all_defined():
            return {}
        bitmap = each.bitmap[: (buffer.bytes.size + 7) // 8]
        parts = {"written_bytes": ~bitmap if each.state.inversion else bitmap}
        parts |= {"written_bits": each.details[: buffer.bytes.size]} if each.state.has_details else {}
        return {
            name: [piece.data for piece in self._pieces((buffer.address, name, part.size), part)]
            for name, part in parts.items()
        }

    def _pieces(self, key: object, memory: Bytes) -> list[_Piece]:
        """Copy some memory in pieces. A piece that is all zeros, or is as it was last time, takes no more memory."""
        starts = range(0, memory.size, _PIECE_BYTES)
        earlier = self._latest.get(key) or [_ZEROS] * len(starts)
        pieces = []
        for start, piece in zip(starts, earlier, strict=True):
            view = memory[start : start + _PIECE_BYTES].data
            if len(piece.data) != len(view) or not piece.data.startswith(view):
                self._count(len(view))
                data = view.tobytes()
                piece = _Piece(data, _possible_pointers(data))
            pieces.append(piece)
        self._count(8 * len(pieces))
        self._latest[key] = pieces
        return pieces

    def _count(self, size: int) -> None:
        self.used += size
        if self.used > self.limit:
            raise TooLarge(self.limit)


def save_whole(pending: PendingLaunch, path: Path) -> None:
    """Save a launch with all of its program's memory."""
    write_file(Keeper(limits.LAUNCH_BYTES, all_memory=True).keep(pending), path)


def _entry(buffer: Buffer) -> dict[str, Any]:
    """Return a buffer's entry in the manifest."""
    entry = {"name": buffer.name, "address": buffer.address, "size": buffer.bytes.size}
    extras = {"is_read_only": buffer.is_read_only, "slack": buffer.slack}
    return entry | {key: value for key, value in extras.items() if value}


def _bytes_of(data: Any) -> bytes:
    return data if isinstance(data, bytes) else np.asarray(data).tobytes()
