"""What all streams share: the one lock, the waits under it, deadlock detection, and the kernels' printed output."""

import contextlib
import ctypes
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from warplens.dropin.checking.stream_races import StreamRaceDetector
from warplens.dropin.host import notebook_output, program_threads, signal_handlers
from warplens.dropin.session import say
from warplens.dropin.status import Failure, Status
from warplens.launch.output import as_bytes

if TYPE_CHECKING:
    from warplens.dropin.clock.simulated import SimulatedClock

PATIENCE_SECONDS = 10
"""How long a spinning kernel is left alone once nothing that is known could release it."""
_POLL_SECONDS = 0.05
_QUIET_SECONDS = 1
_MAX_BUFFERED_TEXTS = 10_000
_LIBC = ctypes.CDLL(None)
# To look these up under the lock could deadlock with a constructor's call, which holds the loader's.
_fwrite, _fflush, _stdout = _LIBC.fwrite, _LIBC.fflush, ctypes.c_void_p.in_dll(_LIBC, "stdout")
_STILL_SPINNING = (
    f"a kernel has spun for {PATIENCE_SECONDS} seconds while the program waits. That is a deadlock unless another "
    "thread or process releases it; one that could is still alive, so the wait goes on"
)


class _Caller(threading.local):
    """The state of the call that each of the program's threads is making."""

    ignores_faults = False
    last_queued = 0
    """The `id` of the last step that this thread put into a queue."""


class Timeline:
    """The lock and its condition. Calls hold `lock`, and long commands run without it on their streams' threads."""

    def __init__(self, shares_memory: Callable[[], bool]) -> None:
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        self.thread = _Caller()
        self.last_progress = 0.0
        self.exchanging_threads: set[int] = set()
        """The threads whose commands exchange data with other ranks."""
        self.last_wait_for_peer = 0.0
        """When a command last waited for another rank, which was alive."""
        self.detector: StreamRaceDetector | None = None
        """The race detector, which exists only under `--check`."""
        self.simulated_clock: SimulatedClock | None = None
        """The clock of predicted time, which exists only under `--time`."""
        self.has_abandoned_wait = False
        """Whether a signal ended the program's latest wait early."""
        self._shares_memory = shares_memory
        self._waiting: list[int] = []
        self._running: dict[int, float | None] = {}
        """For each thread that runs a command, when that command was last seen to spin."""
        self._last_chance_of_release = 0.0
        self._printed: list[str] = []

    @contextlib.contextmanager
    def unlocked(self) -> Iterator[None]:
        """Release the lock, however many times this thread holds it."""
        lock: Any = self.lock
        held = lock._release_save()  # noqa: SLF001
        try:
            yield
        finally:
            lock._acquire_restore(held)  # noqa: SLF001

    @property
    def is_caller_waiting(self) -> bool:
        """Whether this thread is inside a wait, as it is when a signal's handler has interrupted one."""
        return threading.get_native_id() in self._waiting

    @property
    def is_caller_in_command(self) -> bool:
        """Whether this thread runs a stream's command, as it does inside a host function."""
        return threading.get_ident() in self._running

    @property
    def waiting_threads(self) -> set[int]:
        """The native IDs of the program's threads that wait for the GPU."""
        return set(self._waiting)

    @property
    def running_threads(self) -> set[int]:
        """The threads that run a command, unless that only waits for other commands."""
        return set(self._running)

    @property
    def only_awaits_peers(self) -> bool:
        """Whether commands are running, and each of them exchanges data with other ranks."""
        return bool(self._running) and self._running.keys() <= self.exchanging_threads

    def has_stalled(self, since: float) -> bool:
        """Whether no command has finished for a long time, counted from `since` at the earliest."""
        return time.monotonic() - max(since, self.last_progress, self.last_wait_for_peer) > PATIENCE_SECONDS

    def wait(self, is_over: Callable[[], bool]) -> None:
        """Hold up the program's call while other calls go on. Raise `WaitInterrupted` if a signal's handler raises."""
        if not is_over():
            if self.is_caller_in_command:
                raise Failure(Status.NOT_PERMITTED, "a stream's host function can't wait for the GPU")
            self._waiting.append(threading.get_native_id())
            self.last_progress = time.monotonic()
            try:
                self.flush_output()
                self._wait_or_be_interrupted(is_over)
            finally:
                self._waiting.remove(threading.get_native_id())
        self.flush_output()

    def _wait_or_be_interrupted(self, is_over: Callable[[], bool]) -> None:
        while not self.changed.wait_for(is_over, _POLL_SECONDS):
            with self.unlocked():
                signal_handlers.poll()
            if signal_handlers.pending_exception() and not is_over():
                self.has_abandoned_wait = True
                raise signal_handlers.WaitInterrupted
        self.has_abandoned_wait = False

    def wait_for_times(self) -> None:
        """Under `--time`, wait until the submitted kernels have their costs, since any of them may delay a later one.

        The wait ends early if the remaining work is itself waiting, perhaps for the caller.
        """
        if (clock := self.simulated_clock) and not self.is_caller_in_command:
            self.wait(
                lambda: (
                    clock.is_up_to_date or not clock.finishing and time.monotonic() - clock.last_change > _QUIET_SECONDS
                )
            )

    def wait_in_stream(self, is_over: Callable[[], bool], seconds: float | None = None) -> None:
        """Hold up a command until others have run. With a time limit, the command still counts as making progress."""
        with self.lock:
            if seconds is None:
                del self._running[threading.get_ident()]
            self.changed.wait_for(is_over, seconds)
            self.command_starts()

    def command_starts(self) -> None:
        self._running[threading.get_ident()] = None

    def command_ends(self) -> None:
        del self._running[threading.get_ident()]
        self.last_progress = time.monotonic()
        self.changed.notify_all()

    def is_deadlock(self, seconds_unchanged: float) -> bool:
        """Whether the calling thread's spinning kernel can never go on.

        That is so when every running command spins, no other process shares memory with this one, and for some time
        each of the program's threads has either waited for the GPU or been parked.
        """
        with self.lock:
            now = time.monotonic()
            self._running[threading.get_ident()] = now
            idle = min(seconds_unchanged, now - self.last_progress)
            all_spin = all(seen and now - seen < PATIENCE_SECONDS for seen in self._running.values())
            if not all_spin or idle < _QUIET_SECONDS:
                return False
            if self._shares_memory() or program_threads.can_any_act(self._waiting):
                self._last_chance_of_release = now
                if self._waiting and idle > PATIENCE_SECONDS:
                    say(_STILL_SPINNING, once=True)
            return min(idle, now - self._last_chance_of_release) > PATIENCE_SECONDS

    def print(self, text: str) -> None:
        """Keep a kernel's output until the program next waits, as a GPU does."""
        with self.lock:
            self._printed.append(text)
            if self._waiting or len(self._printed) > _MAX_BUFFERED_TEXTS:
                self.flush_output()

    def flush_output(self) -> None:
        """Write the kernels' output to C's stream, so that it comes in order with the program's own."""
        if self._printed:
            data = as_bytes("".join(self._printed))
            self._printed.clear()
            if notebook_output.take("stdout", data.decode(errors="replace")):
                return
            _fwrite(data, ctypes.c_size_t(1), ctypes.c_size_t(len(data)), _stdout)
            _fflush(None)
