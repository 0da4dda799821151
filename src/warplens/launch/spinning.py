"""Livelock detection: notice that a launch runs on with nothing changing any more."""

import hashlib
import time
from collections.abc import Iterable, Sequence

from warplens.launch.launch import Launch
from warplens.launch.worker import Worker

_PATIENCE = 4
_BYTES_PER_SLICE = 1 << 18


def _digest(pieces: Iterable[bytes | memoryview]) -> bytes:
    state = hashlib.blake2b(digest_size=16)
    for piece in pieces:
        state.update(piece)
    return state.digest()


class SpinDetector:
    """Workers spin if every warp has had turns, and yet registers and memory are as they were before.

    It looks only while no block finishes, and the more rarely the more there is to look at.
    """

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self.stalled = 0
        self._finished = -1
        self._rounds: list[int] = []
        self._seen: dict[bytes, bytes | None] = {}
        self._last_change = 0.0

    def reset(self) -> None:
        self._finished = -1

    def is_deadlock(self) -> bool:
        """Whether workers that spin will do so for ever."""
        gives_up = self._launch.request.gives_up
        return gives_up is None or gives_up(time.monotonic() - self._last_change)

    def spins(self, workers: Sequence[Worker]) -> bool:
        """Call this after each slice of time."""
        finished = sum(worker.record.finished for worker in workers)
        if finished != self._finished:
            self._finished = finished
            self.stalled = 0
            self._rounds = []
            self._seen = {}
        self.stalled += 1
        interval = max(_PATIENCE, sum(worker.slot_bytes * len(worker.slots) for worker in workers) // _BYTES_PER_SLICE)
        rounds = [worker.record.rounds for worker in workers]
        all_ran = all(now >= before + 2 for now, before in zip(rounds, self._rounds, strict=False))
        if self.stalled % interval or not all_ran or self._launch.executable.reads_clock:
            return False
        self._rounds = rounds
        state = _digest(piece for worker in workers for piece in worker.snapshot())
        if state not in self._seen:
            self._seen[state] = None
            return False
        before = self._seen[state]
        self._seen[state] = _digest(b.bytes.data for b in self._launch.space.buffers)
        if before != self._seen[state]:
            self._last_change = time.monotonic()
        return before == self._seen[state]
