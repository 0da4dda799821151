"""What all streams share: one lock, the waits under it, and what kernels print."""

import ctypes
import threading
import time
from collections.abc import Callable

from warplens.dropin.model.referee import Referee
from warplens.dropin.model.status import Failure, Status
from warplens.launch.output import as_bytes

PATIENCE_SECONDS = 10
"""How long a spinning kernel is left for another thread or process to release, once the program waits for it."""
_MOST_HELD_TEXTS = 10_000
_LIBC = ctypes.CDLL(None)


class Timeline:
    """Calls hold `lock`. Commands that take long run without it, on their streams' threads."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        self.last_progress = 0.0
        self.referee: Referee | None = None
        """Only under `--check`."""
        self._waiting_calls = 0
        self._running: dict[int, float | None] = {}
        """By thread, the commands that run, with when each was last seen to spin."""
        self._printed: list[str] = []

    def wait(self, is_over: Callable[[], bool]) -> None:
        """Hold up the program's call. Other calls can be made meanwhile."""
        if not is_over():
            if threading.get_ident() in self._running:
                raise Failure(Status.NOT_PERMITTED, "a stream's host function can't wait for the GPU")
            self._waiting_calls += 1
            self.last_progress = time.monotonic()
            try:
                self.flush_output()
                self.changed.wait_for(is_over)
            finally:
                self._waiting_calls -= 1
        self.flush_output()

    def wait_in_stream(self, is_over: Callable[[], bool]) -> None:
        """Hold up a command until others have run."""
        with self.lock:
            del self._running[threading.get_ident()]
            self.changed.wait_for(is_over)
            self.command_starts()

    def command_starts(self) -> None:
        self._running[threading.get_ident()] = None

    def command_ends(self) -> None:
        del self._running[threading.get_ident()]
        self.last_progress = time.monotonic()
        self.changed.notify_all()

    def gives_up(self, seconds_unchanged: float) -> bool:
        """Whether a kernel that spins is deadlocked: the program waits, and all that still runs spins too."""
        with self.lock:
            now = time.monotonic()
            self._running[threading.get_ident()] = now
            all_spin = all(seen and now - seen < PATIENCE_SECONDS for seen in self._running.values())
            idle = min(seconds_unchanged, now - self.last_progress)
            return self._waiting_calls > 0 and all_spin and idle > PATIENCE_SECONDS

    def print(self, text: str) -> None:
        """As on a GPU, it appears when the program next waits."""
        with self.lock:
            self._printed.append(text)
            if self._waiting_calls or len(self._printed) > _MOST_HELD_TEXTS:
                self.flush_output()

    def flush_output(self) -> None:
        """Through C's stream, so that it comes in order with the program's own output."""
        if self._printed:
            data = as_bytes("".join(self._printed))
            self._printed.clear()
            _LIBC.fwrite(data, ctypes.c_size_t(1), ctypes.c_size_t(len(data)), ctypes.c_void_p.in_dll(_LIBC, "stdout"))
            _LIBC.fflush(None)
