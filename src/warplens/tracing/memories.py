"""Reconstruct memory at any moment, from a copy of its initial contents and the stores that were recorded since."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError
from warplens.ir.effects import Space
from warplens.launch.memory.restored import RestoredArguments
from warplens.program.addresses import STACK_TOP, Window
from warplens.tracing.history import History, WarpName


class Area(NamedTuple):
    """A named region of memory: `arg0` and so on, `shared`, `local`, or one of the module's variables.

    Shared and local memory have no `initial` contents.
    """

    address: int
    size: int
    initial: NDArray[np.uint8] | None = None


class Memories:
    """The named `areas` of a launch's memory, and an index of the recorded stores."""

    def __init__(self, history: History) -> None:
        launch = history.launch
        arguments = launch.request.args
        self._history = history
        self._indexed = 0
        self._spans: list[tuple[int, int, int]] = []
        self._table = np.zeros((0, 3), np.int64)
        self.areas: dict[str, Area] = {}
        for buffer in (*launch.space.buffers, *launch.space.views.values()):
            if found := re.match(r"argument (\d+[\w.]*) |(U?R\d+) ", buffer.name):
                self.areas[found[2] or f"arg{found[1]}"] = Area(buffer.address, buffer.bytes.size, buffer.bytes.copy())
        for position, array in enumerate(arguments.pointed_to if isinstance(arguments, RestoredArguments) else ()):
            if array:
                self.areas[f"arg{position}"] = Area(array.address, array.size, array.bytes.copy())
        if (base := launch.kernel.arch.shared_base) < launch.shared_bytes:
            self.areas["shared"] = Area(Window.SHARED.address + base, launch.shared_bytes - base)
        if launch.stack_bytes:
            self.areas["local"] = Area(Window.LOCAL.address + STACK_TOP - launch.stack_bytes, launch.stack_bytes)
        for name, variable in launch.memory.variables.items():
            self.areas.setdefault(
                name, Area(launch.memory.address(name), variable.size, launch.memory.variable(name).copy())
            )

    def span(self, name: str, offset: int, size: int | None) -> range:
        """Return the device addresses of `size` bytes of an area, or of all from `offset` on."""
        if name not in self.areas:
            raise InputError(f"there is no memory {name!r}; expected one of {', '.join(self.areas)}")
        area = self.areas[name]
        if not 0 <= offset < area.size:
            raise InputError(f"{name} has {area.size:,} bytes, so there is no offset {offset}")
        return range(area.address + offset, area.address + min(area.size, offset + (size or area.size)))

    def stores(self, span: range) -> NDArray[np.int64]:
        """Return the moments of the steps that may have stored to a range of addresses."""
        history = self._history
        if self._indexed < len(history):
            for moment in (self._indexed + np.flatnonzero(history.entries["accesses"][self._indexed :])).tolist():
                for access in history[moment].internal.accesses:
                    if access.stored is not None:
                        ends = int(access.addresses.min()), int(access.addresses.max()) + access.size
                        self._spans.append((moment, *ends))
            self._table = np.array(self._spans, np.int64).reshape(-1, 3)
            self._indexed = len(history)
        moments, lowest, highest = self._table.T
        return np.asarray(moments[(lowest < span.stop) & (highest > span.start)])

    def written(self, moment: int, span: range, lane: int | None = None) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        """Return the offsets within a range that a step wrote, in one lane or in all, and the bytes that it wrote
        there.
        """
        offsets = [np.zeros(0, np.int64)]
        data = [np.zeros(0, np.uint8)]
        for access in self._history[moment].internal.accesses:
            if access.stored is not None and access.space is not Space.CONSTANT:
                places = access.addresses.astype(np.int64)[:, None] - span.start + np.arange(access.size)
                lanes = np.flatnonzero(access.lanes >> np.arange(32) & 1)[:, None]
                inside = (places >= 0) & (places < len(span)) & (lane is None or lanes == lane)
                offsets.append(places[inside])
                data.append(access.stored[inside])
        return np.concatenate(offsets), np.concatenate(data)

    def read(self, name: str, span: range, moment: int, warp: WarpName, lane: int) -> "np.ma.MaskedArray[Any, Any]":
        """Return an area's bytes as a lane saw them at a moment.

        Unwritten bytes of shared or local memory are masked.
        """
        area = self.areas[name]
        entries = self._history.entries
        data = np.zeros(len(span), np.uint8)
        unknown = np.ones(len(span), bool)
        moments = self.stores(span)
        moments = moments[moments < moment]
        if area.initial is None:
            moments = moments[entries["block"][moments] == warp[0]]
            moments = moments[entries["warp"][moments] == warp[1]] if name == "local" else moments
        for at in moments[::-1].tolist():
            offsets, values = self.written(at, span, lane if name == "local" else None)
            fresh = unknown[offsets]
            data[offsets[fresh]] = values[fresh]
            unknown[offsets] = False
            if not unknown.any():
                break
        if area.initial is not None:
            data[unknown] = area.initial[span.start - area.address :][: len(span)][unknown]
            unknown[:] = False
        return np.ma.MaskedArray(data, unknown)
