"""Read the source's variables in each lane, using a debug build's DWARF."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError
from warplens.launch.arguments import dtypes
from warplens.launch.arguments.fragments import lane_values
from warplens.program.addresses import NARROW_MASK, STACK_TOP, Window
from warplens.program.arch import WARP_SIZE
from warplens.program.debug import SourceVariable, Storage, VariableLocation
from warplens.program.operands import STACK_POINTER, Register
from warplens.program.types import ArrayType, Pointer, Scalar, Struct, Type
from warplens.tracing.backtrace import Activation
from warplens.tracing.history import History, WarpName
from warplens.tracing.memories import Memories

Rows = np.ma.MaskedArray[Any, Any]
"""A row of bytes for each lane, in which unknown bytes are masked."""

MOST_BYTES = 4096
_STEP = re.compile(r"\s*(?:(\.|->)\s*(\w+)|\[\s*(\w+)\s*\])")


class VariableValue(NamedTuple):
    """The value of an expression, and the registers that hold it. `rows` has at most its first `MOST_BYTES` bytes."""

    type: Type
    rows: Rows
    registers: tuple[Register, ...] = ()


class _Place(NamedTuple):
    """The location of a value in each lane: byte offsets into a `variable`, or addresses if that is None."""

    type: Type
    variable: SourceVariable | None
    offsets: NDArray[np.int64]
    known: NDArray[np.bool_]


def _unknown(*shape: int) -> Rows:
    return np.ma.MaskedArray(np.zeros(shape, np.uint8), np.ones(shape, bool))


def dtype_of(type: Type) -> np.dtype[Any]:
    """Return the NumPy type for a source type, or an array of bytes if there is none."""
    if isinstance(type, Pointer):
        return np.dtype(f"u{type.size}")
    if isinstance(type, Scalar) and (name := re.sub(r"^b(?=\d)", "i", type.name)) in dtypes.NAMES:
        return dtypes.named(name)
    if isinstance(type, ArrayType):
        return np.dtype((dtype_of(type.element), type.count))
    if isinstance(type, Struct) and len({field.name for field in type.fields}) == len(type.fields):
        names = [field.name for field in type.fields]
        formats = [dtype_of(field.type) for field in type.fields]
        offsets = [field.offset for field in type.fields]
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": type.size})
    return np.dtype((np.uint8, type.size))


class Variables:
    """The variables that are visible in one frame.

    `lanes` are in that frame, and memory is read at the moment `now`.
    """

    def __init__(
        self, memories: Memories, history: History, warp: WarpName, now: int, frame: Activation, lanes: int
    ) -> None:
        self._memories = memories
        self._history = history
        self._warp = warp
        self._now = now
        self._frame = frame
        self._lanes = np.array([lanes >> lane & 1 for lane in range(WARP_SIZE)], bool)
        self._registers = history.registers(warp, frame.moment)
        self.own = {variable.name: variable for scope in frame.scopes for variable in scope.variables if variable.name}
        self._all = {variable.name: variable for variable in history.launch.kernel.debug.variables} | self.own

    def __contains__(self, expression: str) -> bool:
        return re.split(r"\W", expression.lstrip("* "))[0] in self._all

    def find(self, expression: str) -> VariableValue:
        """Evaluate a variable's name, with any fields and indices after it and any `*` before it."""
        found = re.fullmatch(r"([*\s]*)(\w+)(.*)", expression.strip())
        if not found or found[2] not in self._all:
            has_none = not self._history.launch.kernel.debug.functions
            advice = (
                "; variables need a build with -G" if has_none else f"; this frame has {', '.join(self.own) or 'none'}"
            )
            raise InputError(f"there is no variable {found[2] if found else expression!r} here{advice}")
        variable = self._all[found[2]]
        place = _Place(variable.type, variable, np.zeros(WARP_SIZE, np.int64), self._lanes)
        rest = found[3]
        while rest:
            if not (step := _STEP.match(rest)):
                raise InputError(f"can't read {rest!r}; expected a field such as .x, or an index such as [2] or [i]")
            place = self._element(place, step[3]) if step[3] else self._field(place, step[2])
            rest = rest[step.end() :]
        for _ in range(found[1].count("*")):
            place = self._element(place, "0")
        homes = place.variable.locations_at(self._frame.frame.address) if place.variable else []
        registers = (home.register for home in homes if home.storage is Storage.REGISTER and home.register)
        return VariableValue(place.type, self._read(place), tuple(dict.fromkeys(registers)))

    def _field(self, place: _Place, name: str) -> _Place:
        """Return the location of a field of a structure, or of the structure that a pointer points to."""
        place = self._element(place, "0") if isinstance(place.type, Pointer) else place
        fields = place.type.fields if isinstance(place.type, Struct) else ()
        field = next((field for field in fields if field.name == name), None)
        if field is None:
            raise InputError(f"{place.type} has no field {name!r}")
        return place._replace(type=field.type, offsets=place.offsets + field.offset)

    def _element(self, place: _Place, index: str) -> _Place:
        """Return the location of an element of an array or a pointer. `index` is a number or a variable's name."""
        is_number = re.fullmatch(r"0|[1-9]\d{0,9}|0x[\da-f]{1,8}", index)
        indices = np.ma.MaskedArray([int(index, 0)] * WARP_SIZE) if is_number else self._integers(self.find(index))
        known = place.known & ~np.ma.getmaskarray(indices)
        if isinstance(place.type, ArrayType):
            element = place.type.element
            return _Place(element, place.variable, place.offsets + indices.filled(0) * element.size, known)
        if not isinstance(place.type, Pointer) or place.type.target is None:
            raise InputError(f"{place.type} can't be indexed")
        pointers = self._integers(VariableValue(place.type, self._read(place)))
        addresses = pointers.filled(0) + indices.filled(0) * place.type.target.size
        return _Place(place.type.target, None, addresses, known & ~np.ma.getmaskarray(pointers))

    def _integers(self, found: VariableValue) -> Rows:
        """Return an integer or a pointer as one number for each lane."""
        dtype = dtype_of(found.type)
        if dtype.kind not in "iu" or dtype.shape:
            raise InputError(f"an index must be an integer, not {found.type}")
        return np.ma.MaskedArray(
            found.rows.data.view(dtype)[:, 0].astype(np.int64), np.ma.getmaskarray(found.rows).any(axis=1)
        )

    def _read(self, place: _Place) -> Rows:
        """Read the bytes at a location. A variable's parts may be kept in different places."""
        size = min(place.type.size, MOST_BYTES)
        rows = _unknown(WARP_SIZE, size)
        for lane in np.flatnonzero(place.known).tolist():
            wanted = range(int(place.offsets[lane]), int(place.offsets[lane]) + size)
            if place.variable is None:
                rows[lane] = self._memory(wanted.start, size, lane)
                continue
            for home in place.variable.locations_at(self._frame.frame.address):
                stop = wanted.stop if home.storage is Storage.SHARED and not home.part else home.part.stop
                part = range(max(wanted.start, home.part.start), min(wanted.stop, stop))
                if part:
                    found = self._in_home(
                        place.variable, home, home.offset + part.start - home.part.start, len(part), lane
                    )
                    rows[lane, part.start - wanted.start :][: len(found)] = found
        return rows

    def _in_home(self, variable: SourceVariable, home: VariableLocation, offset: int, size: int, lane: int) -> Rows:
        """Read a lane's bytes from one of the places that hold a variable: a register, a parameter or some memory."""
        launch = self._history.launch
        if home.storage is Storage.PARAMETER:
            return np.ma.MaskedArray(launch.banks[0][offset:][:size])
        if home.storage is Storage.SHARED:
            return self._memory(Window.SHARED.address + offset, size, lane)
        if home.storage is Storage.MODULE:
            name = next((name for name in self._memories.areas if name.rpartition("::")[2] == variable.name), None)
            start = self._memories.areas[name].address if name else 0
            return self._memory(start + offset - home.offset, size, lane)
        if home.storage is Storage.FRAME:
            call = self._frame.call
            top = STACK_TOP if call is None else self._history.registers(self._warp, call)[STACK_POINTER][lane]
            return self._memory(Window.LOCAL.address + int(top) + offset, size, lane)
        assert home.register
        if home.register not in self._registers:
            return _unknown(size)
        word = int(lane_values(home.register, self._registers[home.register], WARP_SIZE)[lane])
        if home.storage is Storage.SPILL:
            return self._memory(Window.LOCAL.address + (word & NARROW_MASK) + offset, size, lane)
        return np.ma.MaskedArray(np.array([word], np.uint32).view(np.uint8)[offset:][:size])

    def _memory(self, address: int, size: int, lane: int) -> Rows:
        """Read a lane's bytes from a device address. They are unknown unless one named area holds them all."""
        for name, area in self._memories.areas.items():
            if area.address <= address and address + size <= area.address + area.size:
                return self._memories.read(name, range(address, address + size), self._now, self._warp, lane)
        return _unknown(size)
