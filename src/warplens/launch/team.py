"""Decide how many host threads a launch gets, and which of them runs each worker.

A launch starts on the thread that asks for it, which is the *main thread*. It gets *helpers* once its pace shows that
each would have enough to do. A helper only runs compiled code, so the main thread serves all stops.
"""

from collections.abc import Callable, Container
from typing import TYPE_CHECKING

from warplens.launch.launch import Launch
from warplens.launch.worker import Worker
from warplens.runtime.state import Block, Stop

if TYPE_CHECKING:
    from warplens.launch.pool import ThreadPool

SHARE_SECONDS = 200e-6
"""The least work that is worth a thread of its own. Setting a helper up and waking it takes about a fifth of this."""
_WAIT_SECONDS = 0.02


class Team:
    """The workers of one run, on at most `limit` threads. A helper must have `shares` times the least work."""

    def __init__(self, launch: Launch, first: Worker, limit: int, shares: int) -> None:
        self._launch = launch
        self._pool: ThreadPool | None = None
        self._share_seconds = shares * SHARE_SECONDS
        self.limit = limit
        self.workers = [first]
        self.own = [first]
        """The unfinished workers that the main thread has."""
        self.seconds = 0.0
        """How long the main thread has spent in the kernel's code."""

    @property
    def has_lent(self) -> bool:
        return bool(self._pool and self._pool.lent)

    @property
    def may_grow(self) -> bool:
        return len(self.workers) < self.limit

    @property
    def is_guessing(self) -> bool:
        """Whether the team may grow, and has no finished block to judge by, or has taken only some of its threads."""
        return self.may_grow and (len(self.workers) > 1 or not self.workers[0].record.finished)

    @property
    def was_busy(self) -> bool:
        """Whether the team has had work for all its threads."""
        return len(self.workers) == self.limit > 1 and self.seconds >= self._share_seconds

    @property
    def unstarted(self) -> int:
        """The number of blocks that have not started, including those that workers have claimed."""
        return self._unclaimed + sum(each.record.claimed_until - each.record.next_block for each in self.workers)

    @property
    def _unclaimed(self) -> int:
        return max(self._launch.record.blocks - self._launch.record.next_block, 0)

    @property
    def finished(self) -> int:
        """The number of blocks that have ended."""
        return sum([worker.record.finished for worker in self.workers])

    @property
    def seconds_left(self) -> float:
        """An estimate of how long one thread would take for the blocks that no worker has, and for one more."""
        return self.seconds * (self._unclaimed + 1) / (self.workers[0].record.finished + 1)

    def running_block(self) -> Block | None:
        """Return any running block. The helpers must have stopped."""
        return next((block for worker in self.workers for block in worker.running_blocks()), None)

    def wanted(self) -> int:
        """Return how many more threads the rest of the launch would keep busy, judging by the blocks so far."""
        launch = self._launch
        if launch.request.cooperative:  # Its blocks all run at once, so only its age hints at what is left.
            return self.limit - 1 if self.seconds >= self._share_seconds * self.limit / 2 else 0
        threads = min(int(self.seconds_left / self._share_seconds), self.limit)
        return max(min(threads - len(self.workers), self._unclaimed // launch.record.cluster_blocks), 0)

    def grow(self, count: int, new_worker: Callable[[int, int], Worker], allowance: int) -> None:
        """Start `count` more threads, whose workers may each run `allowance` instructions.

        `new_worker` takes a worker's number and its count of slots. In a cooperative launch, the new workers take
        shares of the first one's slots instead.
        """
        launch = self._launch
        first = self.workers[0]
        size = launch.record.cluster_blocks
        launch.record.host_threads = len(self.workers) + count
        for left in range(count, 0, -1):
            if launch.request.cooperative:
                if not (slots := len(first.slots) // size // (left + 1) * size):
                    continue
                worker = new_worker(len(self.workers), 0)
                worker.take_slots(first, slots)
            else:
                worker = new_worker(len(self.workers), size)
            self.workers.append(worker)
            self._lend(worker, allowance)
        if launch.request.cooperative:
            self.limit = len(self.workers)

    def spread(self, allowance: int, kept: Container[Worker]) -> None:
        """Lend all of the main thread's workers but one. If any are to be `kept`, those are the ones that stay."""
        if len(self.own) > 1:
            workers = self.own
            self.own = [worker for worker in workers if worker in kept] or workers[:1]
            for worker in [worker for worker in workers if worker not in self.own]:
                self._lend(worker, allowance)

    def _lend(self, worker: Worker, allowance: int) -> None:
        if not self._pool:
            from warplens.launch.pool import ThreadPool

            self._pool = ThreadPool.acquire()
            self._pool.set_leader(self.workers[0])
        worker.record.deadline = worker.record.retired + allowance
        if not self._pool.lend(worker):
            self.own.append(worker)
            self.limit = len(self.workers)

    def lead(self, worker: Worker) -> None:
        """Note that the main thread is about to run a worker."""
        if self._pool:
            self._pool.set_leader(worker)

    def take_back(self) -> list[tuple[Worker, Stop]]:
        """Add the unfinished workers that helpers have stopped running to `own`, and return them with their stops.

        A main thread that has no worker waits for one. If that takes long, it takes one over, since only a worker that
        it runs itself can be seen to spin.
        """
        if not self._pool:
            return []
        if not self.own and not self._pool.wait(_WAIT_SECONDS):
            self._pool.recall()
        returned = [(worker, stop) for worker, stop in self._pool.take_returned() if not self._is_done(worker, stop)]
        self.own += (worker for worker, _ in returned)
        return returned

    def _is_done(self, worker: Worker, stop: Stop) -> bool:
        return stop is Stop.FINISHED or stop is Stop.NONE and not self._unclaimed and worker.is_idle

    def recall(self) -> list[Worker]:
        """Make the helpers stop, and return those of their workers that have neither finished nor a stop to serve.

        All the workers still count as lent, until `take_back`.
        """
        if not self._pool:
            return []
        self._pool.recall()
        return [worker for helper, worker in self._pool.lent.items() if helper.outcome == Stop.NONE]

    def disband(self) -> None:
        """Stop the helpers, and leave them to other launches."""
        if pool := self._pool:
            self._pool = None
            pool.release()
            self._launch.record.host_threads = 1
