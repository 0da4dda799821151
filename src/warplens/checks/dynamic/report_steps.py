"""Note in each report how many steps had been traced when it was made, so that a trace can be taken there."""

import numpy as np

from warplens.checks.dynamic.reports import Report
from warplens.checks.dynamic.state import watched_warp
from warplens.launch.observers import Observer
from warplens.launch.selection import Selection
from warplens.native.decorators import native
from warplens.native.records import Record, size_of
from warplens.runtime.events import Events
from warplens.runtime.state import Warp


class _Progress(Record):
    """The number of traced steps so far, and the address of the newest report that has been given its step."""

    steps: int
    newest_report: int


@native
def note_step(progress: _Progress, warp: Warp, pc: int, executing: int, leaving: int) -> None:
    progress.steps += 1
    seen = Report.at(watched_warp(warp).checker.newest_report)
    newest = seen.address
    while seen.address != progress.newest_report:
        seen.traced_steps = progress.steps
        seen = Report.at(seen.previous)
    progress.newest_report = newest


class ReportSteps(Observer):
    """Runs beside the checker and a recorder of steps, whose selection it shares."""

    events = Events(on_step=note_step)

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self._progress = np.zeros(size_of(_Progress), np.uint8)

    def attach(self, worker: int) -> int:
        return int(self._progress.ctypes.data)
