"""Record a launch's steps, and the `Trace` that `Kernel.trace` returns."""

from collections.abc import Callable, Iterator, Sequence
from typing import overload

import numpy as np

from warplens.errors import KernelFault
from warplens.launch.launch import Launch
from warplens.launch.run import Run
from warplens.launch.selection import Selection
from warplens.tracing.history import History
from warplens.tracing.recording import StepRecorder
from warplens.tracing.steps import Step
from warplens.views import notebook, report
from warplens.views import trace as view
from warplens.views.sources import Sources


def record(launch: Launch, chosen: Selection, limit: int) -> tuple[report.TracedRun, KernelFault | None]:
    """Run a launch, and record at most `limit` steps of the chosen warps. A fault is returned, and not raised."""
    recorder = StepRecorder(launch, chosen, limit)
    history = History(launch)
    fault = history.record(recorder.chunks(Run(launch, recorder)))
    return report.TracedRun(history, recorder.omitted, stats=None), fault


class Trace(Sequence[Step]):
    """The steps of the chosen warps, in the order that they ran. Print it, or show it in Jupyter."""

    def __init__(self, recording: report.TracedRun, sources: Sources, page: Callable[[], str]) -> None:
        self._history = recording.history
        self._sources = sources
        self._page = page
        self._moments = np.flatnonzero(self._history.decoder.is_listed[self._history.entries["pc"]])
        self.omitted = recording.omitted
        """The number of steps that ran after `max_steps` had been recorded."""

    def __len__(self) -> int:
        return len(self._moments)

    def __iter__(self) -> Iterator[Step]:
        return iter(self._history)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> list[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | list[Step]:
        if isinstance(index, slice):
            return [self._history[moment] for moment in self._moments[index].tolist()]
        return self._history[int(self._moments[index])]

    def __str__(self) -> str:
        return "\n".join(line.plain.rstrip() for line in view.lines(self._history, self.omitted, self._sources))

    def __repr__(self) -> str:
        return f"<warplens.Trace of {len(self):,} steps>"

    def _repr_html_(self) -> str:
        return notebook.framed(self._page())
