"""Livelock detection: notice that a launch runs on with nothing changing any more."""

import hashlib
import time
from collections.abc import Iterable, Sequence

from warplens.launch.executable import Translation
from warplens.launch.launch import Launch
from warplens.launch.worker import Worker
from warplens.runtime.scheduler import POLL_INSTRUCTIONS

_PATIENCE = 4
_BYTES_PER_POLL = 1 << 18
_TRIAL_SHARE = 4  # A trial may run one instruction for this many that the launch has run since a block last ended.
_FIRST_TRIAL = 64
_LONG_STALL = 64
_IN_VAIN = b"waits for ever"


def _digest(pieces: Iterable[bytes | memoryview]) -> bytes:
    state = hashlib.blake2b(digest_size=16)
    for piece in pieces:
        state.update(piece)
    return state.digest()


class SpinDetector:
    """Workers spin if every warp has had time slices, and yet registers and memory are as they were before.

    `stalled` counts the poll intervals since a block last ended. The detector looks only during such a stall, and the
    more rarely the more there is to look at. In a long stall it ignores the registers that only count a wait's rounds.
    A kernel that reads the clock is judged by a `ClockTrial`.
    """

    def __init__(self, launch: Launch, translation: Translation) -> None:
        self._launch = launch
        self._translation = translation
        self.stalled = 0
        self._finished = -1
        self._rounds: list[int] = []
        self._seen: dict[bytes, bytes | None] = {}
        self._next_trial = 0
        self._last_change = 0.0

    def reset(self) -> None:
        self._finished = -1

    @property
    def cause(self) -> str:
        """The evidence that spinning workers are deadlocked, for a message."""
        if self._launch.executable.reads_clock:
            return "every thread that can run is spinning, no memory changes any more, and no timeout ends the wait"
        if self.stalled >= _LONG_STALL:
            return "every thread that can run is spinning, and nothing that could end the wait changes any more"
        return "every thread that can run is spinning, and no register or memory changes any more"

    def is_deadlock(self) -> bool:
        """Return whether workers that spin will do so for ever."""
        gives_up = self._launch.request.gives_up
        return gives_up is None or gives_up(time.monotonic() - self._last_change)

    def spins(self, workers: Sequence[Worker]) -> bool:
        """Return whether the workers are found to spin. Call this after each poll interval."""
        finished = sum(worker.record.finished for worker in workers)
        if finished != self._finished:
            self._finished = finished
            self.stalled = self._next_trial = 0
            self._rounds = []
            self._seen = {}
        self.stalled += 1
        if self.stalled < _PATIENCE:
            return False
        interval = max(
            _PATIENCE, sum(worker.layout.state_bytes * len(worker.slots) for worker in workers) // _BYTES_PER_POLL
        )
        rounds = [worker.record.rounds for worker in workers]
        all_ran = all(now >= before + 2 for now, before in zip(rounds, self._rounds, strict=False))
        if self.stalled % interval or not all_ran:
            return False
        self._rounds = rounds
        if not self._launch.executable.reads_clock:
            is_long = self.stalled >= _LONG_STALL
            return self._repeats(_digest(piece for worker in workers for piece in worker.snapshot(is_long)))
        return self._waits_for_ever(workers) and self._repeats(_IN_VAIN)

    def _repeats(self, state: bytes) -> bool:
        """Return whether the workers were in this state before, with the same global memory.

        Global memory may be large, so it is not read until a state has come twice.
        """
        if state not in self._seen and state is not _IN_VAIN:
            self._seen[state] = None
            return False
        before = self._seen.get(state)
        self._seen[state] = _digest(b.bytes.data for b in self._launch.space.buffers)
        if before != self._seen[state]:
            self._last_change = time.monotonic()
        return before == self._seen[state]

    def _waits_for_ever(self, workers: Sequence[Worker]) -> bool:
        """Hold a trial if one is due. After one that fails, the next comes when the stall has lasted twice as long."""
        from warplens.launch.clock_trial import ClockTrial

        if self.stalled < max(self._next_trial, _FIRST_TRIAL):
            return False
        budget = self.stalled * POLL_INSTRUCTIONS // _TRIAL_SHARE
        if ClockTrial(self._launch, self._translation, workers, budget).waits_for_ever():
            return True
        self._next_trial = 2 * self.stalled
        return False
