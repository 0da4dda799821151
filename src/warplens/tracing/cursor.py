"""A debugger's position in a launch's history. The launch runs ahead of that position, a chunk of steps at a time."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from warplens.analysis.cfg.flow import has_action
from warplens.errors import Error, InputError, KernelFault
from warplens.ir.effects import Action
from warplens.launch.faults import first_lane
from warplens.launch.launch import Launch
from warplens.launch.observers import Observer
from warplens.launch.request import whole_number
from warplens.launch.run import Run
from warplens.launch.selection import Selection
from warplens.launch.snapshot import Snapshot
from warplens.tracing.backtrace import Activation, activations
from warplens.tracing.calls import Calls
from warplens.tracing.history import MAX_STEPS, History, WarpName
from warplens.tracing.locating import LaunchFinding, moments_of
from warplens.tracing.memories import Memories
from warplens.tracing.outstanding import RECENT_STEPS, Outstanding
from warplens.tracing.recording import Chunk, StepRecorder
from warplens.tracing.variables import Variables

Moments = NDArray[np.intp]
_Finding = TypeVar("_Finding", bound=LaunchFinding, covariant=True)


class Interrupted(Exception):
    """Raised when the user interrupts a long command."""


class Breakpoint(NamedTuple):
    """A breakpoint. `hits` returns the moments within a range at which it stops."""

    description: str
    hits: Callable[[range], Moments]
    addresses: frozenset[int] = frozenset()


class WatchedRun(NamedTuple, Generic[_Finding]):
    """A run under the checker, and the function that returns its findings, given the fault that ended it."""

    run: Run
    findings: Callable[[KernelFault | None], Sequence[_Finding]]


Watch = Callable[[Launch, Observer], WatchedRun[LaunchFinding]]
"""A function that prepares a run of a launch under the checker and one other observer."""


class LocatedFinding(NamedTuple):
    """A finding, with the moment of each of its sides that is in the history."""

    finding: LaunchFinding
    moments: list[int | None]


class HistoryCursor:
    """The state behind a `Debugger`: the history, the selected warp and the current moment.

    It records one block, or all the blocks of a cooperative launch. `error` is the error that ended the launch, if any.
    """

    def __init__(self, new_launch: Callable[[], Launch], watch: Watch) -> None:
        self._watch = watch
        self.is_watched = False
        """Whether the launch runs under the checker, which it does only once findings have been asked for."""
        self.located: list[LocatedFinding] | None = None
        self._watched_run: WatchedRun[LaunchFinding] | None = None
        self._new_launch = new_launch
        self.launch = new_launch()
        self._initial = Snapshot(self.launch)
        self._followed: int | None = None
        self.warp: WarpName = (0, 0)
        self.moment = 0
        self.has_moved = False
        self.error: Error | None = None
        self.breakpoints: dict[int, Breakpoint] = {}
        self.interrupt = threading.Event()
        self._calls: dict[WarpName, Calls] = {}

    def select(self, block: int, warp: int) -> None:
        """Select a warp. If its block is not being recorded, the launch starts again."""
        self.warp = (block, warp)
        if self._followed is None or block != self._followed and not self.launch.request.cooperative:
            self._start(block)

    @contextlib.contextmanager
    def looking_at(self, warp: WarpName) -> Iterator[None]:
        """Select another of the recorded warps for a while."""
        selected, self.warp = self.warp, warp
        try:
            yield
        finally:
            self.warp = selected

    def located_findings(self) -> list[LocatedFinding]:
        """Run the launch to its end under the checker, and return its findings.

        The checker may change the order of warps, so the first call records the history again. The selected warp then
        stays after as many of its own steps as before.
        """
        if not self.is_watched:
            steps_done = int(np.searchsorted(self.history.moments(self.warp), self.moment))
            has_moved = self.has_moved
            self.is_watched = True
            self._start(self.warp[0])
            if has_moved:
                moment = self.next_of(self.warp, steps_done)
                self.moment, self.has_moved = len(self.history) if moment is None else moment, True
        if self.located is None:
            while self._run_more():
                pass
            if not isinstance(self.error, KernelFault | None):
                raise InputError(f"the launch can't be checked: {self.error}")
            assert self._watched_run
            found = self._watched_run.findings(self.error)
            self.located = [LocatedFinding(finding, moments_of(self.history, finding.sides)) for finding in found]
        return self.located

    def _start(self, block: int) -> None:
        """Restore the launch's memory if it has run before, and record a block up to its first steps."""
        if self._followed is not None:
            self._initial.restore()
            self.launch = self._new_launch()
        launch = self.launch
        self._followed = block
        self.moment = 0
        self.has_moved = False
        self.error = None
        self._calls = {}
        self.history = History(launch)
        self.located = None
        self._recorder = StepRecorder(
            launch, Selection(launch, "all" if launch.request.cooperative else block), MAX_STEPS
        )
        self._watched_run = self._watch(launch, self._recorder) if self.is_watched else None
        run = self._watched_run.run if self._watched_run else Run(launch, self._recorder)
        self._chunks: Iterator[Chunk] = self._recorder.chunks(run, every_poll=True)
        try:
            while not len(self.history) and self.record_more():
                pass
        except Interrupted:
            self.warp = (0, 0)
            self._start(0)
            raise
        self.memories = Memories(self.history)

    def record_more(self) -> bool:
        """Add another chunk to the history. Return False once the launch has ended or the history is full."""
        self.check_interrupt()
        return not self.history.is_cut_short and self._run_more()

    def _run_more(self) -> bool:
        """Run the launch for a while, and add the steps that fit to the history. Return False once it has ended."""
        self.check_interrupt()
        try:
            self.history.add(next(self._chunks))
            self.history.is_cut_short = self._recorder.omitted > 0
        except StopIteration:
            return False
        except Error as error:
            self.error = error
        return True

    def check_interrupt(self) -> None:
        """Raise `Interrupted` if another thread has set `interrupt`.

        This is called only between chunks, so the launch can continue later.
        """
        if self.interrupt.is_set():
            self.interrupt.clear()
            raise Interrupted

    @property
    def calls(self) -> Calls:
        if self.warp not in self._calls:
            self._calls[self.warp] = Calls(self.history, self.warp)
        return self._calls[self.warp]

    def stack(self) -> tuple[list[Activation], int]:
        """Return the frames of the selected warp's next step, or of its fault, and the mask of the lanes that are
        there.
        """
        moment = self.next_of(self.warp)
        moments = self.history.moments(self.warp)
        if moment is not None:
            entry = self.history.entries[moment]
            lanes = int(entry["active"])
            return activations(
                self.history, moment, int(entry["pc"]), self.calls.open_at(moment, first_lane(lanes))
            ), lanes
        if not isinstance(self.error, KernelFault) or not len(moments) or self._has_exited(moments):
            raise InputError("this warp has no more steps, so it has no frames")
        lanes = int(self.history.entries["active"][moments[-1]])
        pc = self.launch.executable.flow.code.index_at[self.error.address]
        return activations(self.history, self.moment, pc, self.calls.open_at(self.moment, first_lane(lanes))), lanes

    def variables(self, frame: int) -> Variables:
        """Return the variables that are visible in one frame of the stack."""
        stack, lanes = self.stack()
        chosen = stack[whole_number("the frame", frame, 0, len(stack) - 1)]
        return Variables(self.memories, self.history, self.warp, stack[0].moment, chosen, lanes)

    def variables_at(self, moment: int) -> Variables:
        """Return the variables that are visible to the warp that makes a step, just before it."""
        step = self.history[moment]
        now, self.moment = self.moment, moment
        try:
            with self.looking_at((step.block, step.warp)):
                return self.variables(0)
        finally:
            self.moment = now

    def next_of(self, warp: WarpName, skipping: int = 0) -> int | None:
        """Return the moment of a warp's next step, after `skipping` some. Return None if it has no more."""
        while True:
            moments = self.history.moments(warp)
            position = int(np.searchsorted(moments, self.moment)) + skipping
            if position < len(moments):
                return int(moments[position])
            if self._has_exited(moments) or not self.record_more():
                return None

    def _has_exited(self, moments: Moments) -> bool:
        """Whether the last of a warp's recorded steps is the exit of all its remaining lanes."""
        if not len(moments):
            return False
        last = self.history[int(moments[-1])]
        exits = has_action(self.launch.executable.flow.meanings[last.internal.pc], Action.EXIT)
        return exits and last.executed == last.alive

    def outstanding(self) -> Outstanding:
        """Return the operations that the selected warp has started and not yet waited for."""
        moments = self.history.moments(self.warp)
        recent = moments[moments < self.moment][-RECENT_STEPS:]
        state = Outstanding(self.launch.executable.flow)
        for pc in self.history.entries["pc"][recent].tolist():
            state.issue(pc)
        return state
