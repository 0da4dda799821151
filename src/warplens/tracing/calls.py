"""Find the calls that a lane has made and not returned from, at any moment of a history."""

import bisect
from typing import NamedTuple

import numpy as np

from warplens.analysis.cfg.flow import is_call, transfers
from warplens.launch.faults import first_lane
from warplens.program.source import Frames, is_library
from warplens.tracing.history import History, WarpName


class OpenCall(NamedTuple):
    """A call that has not returned. `moment` is that of its step, and `outer` is the call that was open before it."""

    moment: int
    outer: "OpenCall | None"


class Calls:
    """Reconstructs the call stacks of one warp's lanes.

    A call counts if it enters a function, and ends when the lane is back at the instruction after it.
    """

    def __init__(self, history: History, warp: WarpName) -> None:
        self._history = history
        self._warp = warp
        flow = history.launch.executable.flow
        self._is_call = np.array([any(map(is_call, transfers(meaning))) for meaning in flow.meanings])
        self._starts_function = np.isin(history.decoder.addresses, list(flow.code.functions))
        self._read: dict[int, int] = {}
        self._changes: dict[int, list[tuple[int, OpenCall | None]]] = {}

    def open_at(self, moment: int, lane: int) -> list[int]:
        """Return the moments of a lane's open calls, innermost first."""
        if not self._is_call.any():
            return []
        self._catch_up(lane)
        changes = self._changes[lane]
        call = changes[bisect.bisect(changes, moment, key=lambda change: change[0]) - 1][1]
        found = []
        while call:
            found.append(call.moment)
            call = call.outer
        return found

    def _catch_up(self, lane: int) -> None:
        """Extend a lane's list of calls and returns over the steps that have been recorded since the last time."""
        history = self._history
        changes = self._changes.setdefault(lane, [(-1, None)])
        if self._read.get(lane) == len(history):
            return
        self._read[lane] = len(history)
        moments = history.moments(self._warp)
        moments = moments[history.entries["active"][moments] >> lane & 1 == 1]
        pcs = history.entries["pc"][moments]
        is_made = history.entries["executed"][moments[:-1]] >> lane & 1 == 1
        enters = self._is_call[pcs[:-1]] & is_made & self._starts_function[pcs[1:]]
        comes_back = self._is_call[pcs[1:] - 1] & (pcs[1:] != pcs[:-1] + 1)
        for position in np.flatnonzero((enters | comes_back) & (moments[1:] > changes[-1][0])).tolist():
            innermost = changes[-1][1]
            now = int(moments[position + 1])
            if enters[position]:
                changes.append((now, OpenCall(int(moments[position]), innermost)))
            elif innermost and history.entries["pc"][innermost.moment] + 1 == pcs[position + 1]:
                changes.append((now, innermost.outer))

    def frames(self, moment: int) -> Frames:
        """Return the source frames of a step.

        Inside a library's function, they continue to the user's line that called it.
        """
        entries = self._history.entries
        instructions = self._history.decoder.instructions
        frames = instructions[int(entries["pc"][moment])].frames
        for call in self.open_at(moment, first_lane(int(entries["active"][moment]))):
            if not all(is_library(frame.file) for frame in frames):
                break
            frames += instructions[entries["pc"][call]].frames
        return frames
