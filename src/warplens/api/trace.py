"""Record a launch's steps, and the `Trace` that `Kernel.trace` returns."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, overload

import numpy as np

from warplens.errors import KernelFault
from warplens.launch.launch import Launch
from warplens.launch.run import Run
from warplens.launch.selection import Selection
from warplens.tracing.history import History
from warplens.tracing.recording import StepRecorder
from warplens.tracing.steps import Step
from warplens.views import notebook
from warplens.views import trace as view
from warplens.views.sources import Sources


class RecordedSteps(NamedTuple):
    """A run's recorded steps, the number of the chosen warps' later ones, and the fault that ended it, if one did."""

    history: History
    omitted: int
    fault: KernelFault | None

    @property
    def total(self) -> int:
        """The number of steps that the chosen warps made."""
        return sum(len(self.history.moments(warp)) for warp in self.history.warps) + self.omitted


def record(recorder: StepRecorder, run: Run) -> RecordedSteps:
    """Finish a run that a recorder observes. A fault is returned, and not raised."""
    history = History(run.launch)
    fault = history.record(recorder.chunks(run))
    history.is_cut_short = recorder.omitted > 0
    return RecordedSteps(history, recorder.omitted, fault)


def record_plainly(launch: Launch, chosen: Selection, limit: int) -> RecordedSteps:
    """Run a launch, and record at most `limit` steps of the chosen warps."""
    recorder = StepRecorder(launch, chosen, limit)
    return record(recorder, Run(launch, recorder))


class Trace(Sequence[Step]):
    """The steps of the chosen warps, in the order that they ran. Print it, or show it in Jupyter."""

    def __init__(self, recording: RecordedSteps, sources: Sources, page: Callable[[], str]) -> None:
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
