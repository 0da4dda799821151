"""Describe a stopped warp's values to a client. A value is one row for the warp, and opens into a row for each lane."""

import base64
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError
from warplens.launch.faults import first_lane
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.program.types import Pointer, c_name
from warplens.tracing import coordinates
from warplens.tracing.cursor import HistoryCursor
from warplens.tracing.variables import VariableValue
from warplens.views import debugger_panes, lanes, variables
from warplens.views.dap.connection import Message
from warplens.views.debugger_commands import Commands

_Children = Callable[[slice], list[Message]]
_WORD = 4
_MOST_WORDS = 4096
_MOST_BYTES = 1 << 24


def _row(name: str, value: str, **more: object) -> Message:
    return {"name": name, "value": value, "variablesReference": 0} | more


class ValueTree:
    """The scopes and values that a client has been given references to. They last until the debugger moves."""

    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._debugger = commands.debugger
        self._nodes: list[tuple[tuple[int, int], _Children]] = []

    @property
    def _cursor(self) -> HistoryCursor:
        return self._debugger.internal

    def clear(self) -> None:
        self._nodes.clear()

    def _reference(self, children: _Children) -> int:
        self._nodes.append((self._cursor.warp, children))
        return len(self._nodes)

    def _listed(self, rows: Callable[[], list[Message]]) -> int:
        return self._reference(lambda part: rows()[part])

    def children(self, reference: int, start: int, count: int) -> list[Message]:
        """Return some of the rows below a scope or a value. A `count` of zero stands for all."""
        if not 1 <= reference <= len(self._nodes):
            raise InputError("this value is from an earlier stop")
        warp, children = self._nodes[reference - 1]
        with self._cursor.looking_at(warp):
            return children(slice(start, start + (count or _MOST_WORDS)))

    def scopes(self, frame: int) -> list[Message]:
        """Return the scopes of one of the selected warp's frames."""
        scopes: dict[str, Callable[[], list[Message]]] = {}
        if self._cursor.launch.kernel.debug.functions:
            scopes["Locals"] = lambda: [self._variable(name, frame) for name in self._debugger.locals(frame)]
        scopes |= {"Registers": self._registers, "Warp": self._state, "Memory": self._areas}
        hints = {"Locals": {"presentationHint": "locals"}, "Registers": {"presentationHint": "registers"}}
        return [
            {"name": name, "variablesReference": self._listed(rows), "expensive": False} | hints.get(name, {})
            for name, rows in scopes.items()
        ]

    def evaluate(self, expression: str, frame: int) -> Message:
        """Return the row for a variable's expression, a register, a coordinate or an area of memory."""
        register = expression.upper().removeprefix("$")
        if expression not in self._cursor.variables(frame):
            if (values := self._debugger.registers().get(register)) is not None:
                return self._register(register, values)
            if expression in coordinates.NAMES:
                numbers = coordinates.by_lane(expression, self._cursor.launch, *self._cursor.warp).astype(np.uint32)
                summary = lanes.summary(numbers, self._active_lanes(), "int")
                return _row(expression, summary) | self._by_lane(lambda: list(map(str, numbers)))
            if expression in self._cursor.memories.areas:
                return self._area(expression)
        return self._variable(expression, frame)

    def _active_lanes(self) -> int:
        try:
            return self._cursor.stack()[1]
        except InputError:  # The warp has exited.
            return ALL_LANES

    def _by_lane(self, texts: Callable[[], Sequence[str]]) -> Message:
        """Return the fields that let a value open into its lanes."""
        active = self._active_lanes()

        def rows() -> list[Message]:
            names = (f"lane {lane}" + ("" if active >> lane & 1 else " (inactive)") for lane in range(WARP_SIZE))
            return list(map(_row, names, texts()))

        return {"variablesReference": self._listed(rows), "namedVariables": WARP_SIZE}

    def _variable(self, expression: str, frame: int) -> Message:
        found = self._cursor.variables(frame).find(expression)
        active = self._active_lanes()
        row = _row(expression, variables.by_lane(found, active), type=c_name(found.type), evaluateName=expression)
        return row | self._by_lane(functools.partial(variables.of_each_lane, found)) | _target(found, active)

    def _registers(self) -> list[Message]:
        return [self._register(name, values) for name, values in self._debugger.registers().items()]

    def _register(self, name: str, values: NDArray[Any]) -> Message:
        format = "hex" if name[0] == "B" else self._commands.format
        row = _row(name, lanes.summary(values, self._active_lanes(), format), evaluateName=f"${name}")
        return row if name[0] in "UB" else row | self._by_lane(lambda: lanes.formatted(values, format))

    def _state(self) -> list[Message]:
        block, warp = self._cursor.warp
        launch = self._cursor.launch
        threads = [str(launch.thread_coordinates(warp, lane)) for lane in range(WARP_SIZE)]
        threads = threads[: launch.threads - WARP_SIZE * warp]
        rows = [
            _row("blockIdx", str(launch.block_coordinates(block))),
            _row("threadIdx", f"{threads[0]} … {threads[-1]}") | self._by_lane(lambda: threads),
        ]
        state = debugger_panes.state_rows(self._debugger)
        return rows + [_row(name, text.plain) for name, text in state.items()]

    def _areas(self) -> list[Message]:
        return [self._area(name) for name, area in self._cursor.memories.areas.items() if area.size]

    def _area(self, name: str) -> Message:
        area = self._cursor.memories.areas[name]
        count = area.size // _WORD

        def words(part: slice) -> list[Message]:
            if not (indices := range(count)[part]):
                return []
            lane = first_lane(self._active_lanes())
            values = self._debugger.memory(name, np.uint32, _WORD * indices.start, len(indices), lane)
            texts = lanes.formatted(values.filled(0), self._commands.format)
            shown = zip(indices, texts, np.ma.getmaskarray(values), strict=True)
            return [_row(f"[{index}]", "?" if is_unwritten else text) for index, text, is_unwritten in shown]

        fields = {"variablesReference": self._reference(words), "indexedVariables": count}
        return _row(name, f"{area.size:,} bytes", memoryReference=hex(area.address), evaluateName=name) | fields

    def read_memory(self, address: int, count: int) -> Message:
        """Read bytes as the lowest active lane sees them. The read ends with its area, or at an unwritten byte."""
        areas = self._cursor.memories.areas
        name = next((name for name, area in areas.items() if 0 <= address - area.address < area.size), None)
        if name is None or count <= 0:
            ahead = [area.address - address for area in areas.values() if area.address > address]
            return {"address": hex(address), "unreadableBytes": min([count, *ahead])}
        offset, lane = address - areas[name].address, first_lane(self._active_lanes())
        data = self._debugger.memory(name, np.uint8, offset, min(count, _MOST_BYTES), lane)
        is_unwritten = np.ma.getmaskarray(data)
        readable = int(np.argmax(np.append(is_unwritten, True)))
        unreadable = int(np.argmin(np.append(is_unwritten[readable:], False)))
        encoded = base64.b64encode(data.data[:readable].tobytes()).decode()
        return {"address": hex(address), "data": encoded, "unreadableBytes": unreadable}


def _target(found: VariableValue, active: int) -> Message:
    """Return the field that lets a client open the memory that a pointer points to, in the lowest active lane."""
    pointer = found.rows[first_lane(active)]
    if not isinstance(found.type, Pointer) or np.ma.getmaskarray(pointer).any():
        return {}
    return {"memoryReference": hex(int.from_bytes(pointer.data.tobytes(), "little"))}
