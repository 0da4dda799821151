"""Watch the blocks of a long launch on several threads, with the findings that one thread would have.

The launch starts on one thread, as any other does. Once it shows itself to be long, that run pauses between two
clusters, and the remaining blocks run *tentatively*. Each worker has a whole checker of its own, which sees the races
among that worker's blocks. The tentative run counts only if it proves that those blocks have no finding at all:

- no checker has a report that matters, or has lost any precision; and
- no byte that one worker has written was used by another, or by the paused run.

A window that the paused run has only read is taken to be an *input*, whose reads the workers need not record. If one of
them writes there after all, the run is undone and made again without inputs.

Otherwise its stores are undone, and the paused run goes on as if nothing had happened. So every finding comes from the
run on one thread, and nothing about it depends on the number of threads.
"""

import contextlib
import functools
import time
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from warplens.checks.dynamic import extents, shadow_memory, sharing, undo
from warplens.checks.dynamic.instrument import CheckerInstrument
from warplens.checks.dynamic.layout import CheckerMemory
from warplens.checks.dynamic.state import Cells, Plane
from warplens.checks.dynamic.summary import remembered
from warplens.errors import Error
from warplens.ir.effects import Call, Semantics
from warplens.launch import tentative, threads
from warplens.launch.executable import Executable
from warplens.launch.launch import Launch
from warplens.launch.observers import Observer
from warplens.launch.run import Run
from warplens.launch.tentative import Irrevocable, TentativeRun
from warplens.native.linking import address_of, callable_of, quick_callable_of
from warplens.native.records import array_at
from warplens.runtime.units.launch_control import cancel_next_cluster

if TYPE_CHECKING:
    from warplens.checks.dynamic.floats.observer import FloatChecker

FIRST_PAUSE = 1 << 15
"""A run first estimates how long it will take after this many warp instructions."""
_FIRST_REVIEW_SECONDS = 0.25
_HUGE_SAVED_BYTES = 4 * shadow_memory.LARGE_BYTES
_BYTES_FOR_A_THREAD = 1 << 25
"""Workers' bitmaps are compared on several threads, each of which gets about this many bytes of a window."""
_GROWTH = 4  # Each pause and each review comes this many times as late as the one before.

_serial = weakref.WeakSet[CheckerInstrument]()
"""The kernels whose tentative run has been discarded. Their later launches would most likely go the same way."""
_late_writers = weakref.WeakSet[CheckerInstrument]()
"""The kernels that have written to what was taken to be an input."""
_depend_on_timing = weakref.WeakKeyDictionary[Executable, bool]()

IsHarmless = Callable[[CheckerMemory], bool]
"""A function that says whether none of a checker's reports is a finding, or could contribute to one."""


def finish(
    run: Run,
    observer: Observer,
    instrument: CheckerInstrument,
    memory: CheckerMemory,
    is_harmless: IsHarmless,
    floats: "FloatChecker | None",
) -> None:
    """Finish a run that has not started, whose only observers are a checker with this `memory` and one of `floats`."""
    launch = run.launch
    if instrument in _serial or not _may_be_independent(launch) or memory.checker.phases:
        run.finish()
        return
    memory.checker.keeps_bitmaps = True
    worker = run.first_worker.record
    worker.pause_at = FIRST_PAUSE
    for _ in run.pauses():
        if (count := tentative.useful_threads(run)) < 2:
            worker.pause_at = _GROWTH * worker.retired
            continue
        worker.pause_at = 0
        queue = launch.queue
        if queue.children or queue.tail or _depends_on_timing(launch):
            continue
        while instrument not in _serial:
            checkers = _Checkers(launch, observer, instrument, memory, is_harmless, floats.fresh() if floats else None)
            observers = [checkers, checkers.floats] if checkers.floats else [checkers]
            if checkers.are_clean() and _attempt(TentativeRun(run, *observers, threads=count), checkers):
                break
            (_late_writers if checkers.has_written_input else _serial).add(instrument)


def _may_be_independent(launch: Launch) -> bool:
    """Whether a launch has threads to use, and no way for blocks to signal to each other. Atomics are one."""
    is_ordinary = not (launch.seed or launch.request.cooperative or launch.executable.needs.may_wait)
    return is_ordinary and launch.host_threads > 1


def _depends_on_timing(launch: Launch) -> bool:
    """Whether what a block does can depend on when it runs: it reads the clock, or takes over clusters."""

    def analyse() -> list[bool]:
        meanings = (each for each in launch.executable.flow.meanings if isinstance(each, Semantics))
        routines = (effect.routine for each in meanings for effect in each.effects if isinstance(effect, Call))
        return [launch.executable.reads_clock or any(routine is cancel_next_cluster for routine in routines)]

    if launch.executable not in _depend_on_timing:
        _depend_on_timing[launch.executable] = any(remembered("timing dependence", launch.kernel, None, analyse))
    return _depend_on_timing[launch.executable]


def _attempt(run: TentativeRun, checkers: "_Checkers") -> bool:
    """Finish a tentative run, and commit it or else undo it. Return whether it was committed."""
    try:
        is_valid = _runs_cleanly(run, checkers) and run.is_within_budget
    except (Error, Irrevocable):
        is_valid = False
    if is_valid:
        run.commit()
        checkers.merge()
    else:
        run.discard()
        checkers.note_written_inputs()
        checkers.undo()
    checkers.release()
    return is_valid


def _runs_cleanly(run: TentativeRun, checkers: "_Checkers") -> bool:
    """A long run is reviewed now and then, since after a race it may do anything, even go on for ever."""
    start = time.perf_counter()
    due = _FIRST_REVIEW_SECONDS
    with contextlib.closing(run.polls()) as polls:
        for _ in polls:
            if time.perf_counter() - start > due:
                due *= _GROWTH
                run.halt()
                if not checkers.are_clean():
                    return False
    return checkers.are_clean()


class _Checkers(Observer):
    """The observer of a tentative run, with a checker for each worker. `first` is the paused run's."""

    def __init__(
        self,
        launch: Launch,
        observer: Observer,
        instrument: CheckerInstrument,
        first: CheckerMemory,
        is_harmless: IsHarmless,
        floats: "FloatChecker | None",
    ) -> None:
        self.floats = floats
        self.events = observer.events._replace(before_unit_store=undo.before_unit_store)
        self.selection = observer.selection
        self.instrument = self._instrument = instrument
        self._launch = launch
        self._first = first
        self._is_harmless = is_harmless
        self._others: list[CheckerMemory] = []
        unwritten = [cells.window for cells in first.used_windows() if not _is_written(cells)]
        self._inputs = [] if instrument in _late_writers else unwritten
        self.has_written_input = False

    @functools.cached_property
    def _model(self) -> CheckerMemory:
        """A checker that never runs, and that those of the workers are copies of."""
        memory = CheckerMemory(self._launch, self._instrument, self._inputs)
        starts = []
        for sizes in undo.needed_bytes(self._launch.space.window_extents(self._launch.window_table)):
            is_large = sizes.max() >= _HUGE_SAVED_BYTES
            starts.append(memory.reserve(int(sizes.sum()), is_large) + np.cumsum(sizes) - sizes)
        self._saved_windows = np.stack(starts, axis=1)
        checker = memory.checker
        checker.keeps_bitmaps = True
        checker.save_pattern = address_of(undo.save_pattern)
        checker.undo = array_at(self._saved_windows)
        return memory

    def attach(self, worker: int) -> int:
        self._others.append(memory := self._model.copy())
        return memory.checker.address

    def are_clean(self) -> bool:
        """Whether the blocks so far have no finding, and the checkers would have seen any."""
        if self.floats and self.floats.has_findings:
            return False
        everyone = [self._first, *self._others]
        if any(each.checker.is_tainted for each in everyone) or any(each.checker.losses for each in self._others):
            return False
        if not all(self._is_harmless(each) for each in everyone if each.checker.newest_report or each.is_past_limit):
            return False
        windows = _by_window(everyone)
        if any(any(map(_is_written, windows[window])) for window in self._inputs):
            return False
        if any(_may_conflict(cells, self._launch.host_threads) for cells in windows.values()):
            return False
        widest = extents.widest(extent for each in everyone for extent in each.shared_extents())
        return not any(extents.InferredLayout(widest, self._first.checker.shared_floor).overruns())

    def note_written_inputs(self) -> None:
        used = (cells for memory in self._others for cells in memory.used_windows())
        self.has_written_input = any(cells.is_input and _is_written(cells) for cells in used)

    def merge(self) -> None:
        """Add the workers' footprints to the paused run's."""
        for window, sources in _by_window(self._others).items():
            target = callable_of(shadow_memory.cells_of)(self._first.checker.address, window)
            for source in sources:
                callable_of(sharing.merge)(target, source.address)

    def release(self) -> None:
        """Free the workers' memory. That takes a good part of the run's time, so it is not waited for."""
        vars(self).pop("_model", None)  # Its copies keep its memory.
        threads.start(self._others.clear)

    def undo(self) -> None:
        """Put global memory back as it was when the run paused."""
        for memory in self._others:
            for cells in memory.used_windows():
                host = int(self._launch.window_table[cells.window, 0])
                callable_of(undo.restore)(memory.checker.address, cells.address, host)


def _by_window(memories: list[CheckerMemory]) -> dict[int, list[Cells]]:
    """Return the cells that some checkers have for each window."""
    found = defaultdict(list)
    for cells in (cells for memory in memories for cells in memory.used_windows()):
        found[cells.window].append(cells)
    return found


def _is_written(cells: Cells) -> bool:
    return bool(cells.is_written or cells.bitmaps[Plane.WRITTEN].high)


def _may_conflict(window: list[Cells], most_threads: int) -> bool:
    """Whether the workers that have these cells for one window may have shared a byte that one of them wrote."""
    addresses = np.array([cells.address for cells in window], np.int64)
    given = array_at(addresses), len(window)
    if quick_callable_of(sharing.has_strong_access)(*given):
        return True
    shared_bytes = quick_callable_of(sharing.bytes_to_compare)(*given)
    parts = min(-(-shared_bytes // _BYTES_FOR_A_THREAD), most_threads)
    are_apart = [False] * parts

    def compare(part: int) -> None:
        scratch = np.empty_like(addresses)
        are_apart[part] = not callable_of(sharing.conflict_in)(*given, array_at(scratch), part, parts)

    others = [threads.start(functools.partial(compare, part)) for part in range(1, parts)]
    try:
        if parts:
            compare(0)
    finally:
        for ended in others:
            ended.wait()
    return not all(are_apart)
