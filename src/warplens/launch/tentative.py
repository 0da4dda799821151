"""Run the rest of a paused run's blocks on several threads, so that the paused run can still run them itself.

The paused run has an instrument, which keeps it on one thread. The observer of the tentative run has the same
instrument, and a separate state for each worker. Whoever discards a tentative run must undo its stores.
"""

import contextlib
import ctypes
from collections.abc import Generator

import numpy as np

from warplens.launch import team
from warplens.launch.counters import Counters
from warplens.launch.launch import Launch
from warplens.launch.observers import Observer
from warplens.launch.run import Run
from warplens.launch.worker import Worker
from warplens.native.records import size_of
from warplens.runtime.state import LaunchState, Stop

_FIXED_SHARES = 5
_BUFFERS_PER_SHARE = 64
_LEAST_PORTIONS = 8  # Work for fewer threads than this does not repay saving the memory that it overwrites.


class Irrevocable(Exception):
    """A tentative run has come to something that could not be undone, such as a `printf`."""


def _shares(launch: Launch) -> int:
    """Return how many times as long as a plain worker it takes to set up one with an observer's state."""
    return _FIXED_SHARES + len(launch.space.buffers) // _BUFFERS_PER_SHARE


def useful_threads(paused: Run) -> int:
    """Return how many threads the blocks that a paused run has not started would keep busy."""
    launch = paused.launch
    clusters = (launch.blocks - launch.record.next_block) // launch.record.cluster_blocks
    portions = int(paused.seconds_left / (_shares(launch) * team.SHARE_SECONDS))
    return min(portions, launch.host_threads, clusters) if portions >= _LEAST_PORTIONS else 1


class TentativeRun(Run):
    """A run of the blocks that `paused` has not started, on `threads` threads at first. No block may be running."""

    def __init__(self, paused: Run, *observers: Observer, threads: int) -> None:
        self._paused = paused
        self._shares = _shares(paused.launch)
        self._record_before = ctypes.string_at(paused.launch.record.address, size_of(LaunchState))
        self._counted: list[tuple[Counters, Counters]] = []
        """Each worker's counters, with the counts that `commit` adds to them."""
        super().__init__(paused.launch, *observers, threads=threads)
        if progress := self._progress:
            finished, retired = paused.first_worker.record.finished, paused.retired
            self._progress = lambda more, blocks, since: progress(finished + more, blocks, retired + since)

    def _give_counters(self, worker: Worker, counters: Counters) -> None:
        self._counted.append((counters, own := np.zeros_like(counters)))
        super()._give_counters(worker, own)

    def polls(self) -> Generator[None, None, None]:
        """Run the blocks, and yield after each poll interval. Raise `Irrevocable` if the observer stops a worker."""
        with contextlib.closing(self._own_pauses(every_poll=True)) as pauses:
            for worker in pauses:
                if worker.record.stop == Stop.OBSERVER:
                    raise Irrevocable
                yield

    def halt(self) -> None:
        """Stop the helpers until the next poll interval, so that their workers' states can be read."""
        self._team.recall()

    def _serve(self, worker: Worker, stop: Stop) -> None:
        if stop is Stop.RUNTIME_CALL:
            raise Irrevocable
        super()._serve(worker, stop)

    @property
    def is_within_budget(self) -> bool:
        return self.launch.budget is None or self._paused.retired + self.retired <= self.launch.budget

    def discard(self) -> None:
        """Leave the launch as it was when the paused run paused, but for its memory."""
        ctypes.memmove(self.launch.record.address, self._record_before, len(self._record_before))

    def commit(self) -> None:
        """Count this run's blocks as those of the paused run, which is then left with nothing to do."""
        self.discard()
        for counters, own in self._counted:
            counters += own
        self.launch.record.next_block = self.launch.blocks
        self._paused.first_worker.record.finished += self._team.finished
        self._paused.first_worker.record.retired += self.retired
