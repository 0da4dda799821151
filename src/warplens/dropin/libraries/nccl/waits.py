"""A rank's wait for its peers, which ends with a `Problem` if they can never come."""

import os
import threading
import time
from collections.abc import Sequence
from types import TracebackType
from typing import Self

from warplens.dropin.descendants import is_running
from warplens.dropin.libraries.nccl import deadlocks
from warplens.dropin.libraries.nccl.deadlocks import Host, ProcessState, WaitKey, WaitState
from warplens.dropin.libraries.nccl.meetings import Attendance
from warplens.dropin.libraries.nccl.problems import Problem
from warplens.dropin.libraries.nccl.processes import Bulletin, this_process
from warplens.dropin.libraries.nccl.ranks import Rank
from warplens.dropin.model.timeline import PATIENCE_SECONDS
from warplens.dropin.session import say

WATCH_SECONDS = 0.05
_CONFIRMING_POLLS = 20
_POLLS_BEFORE_NOTE = round(PATIENCE_SECONDS / WATCH_SECONDS)
_POLLS_BEFORE_LONG_WAIT = round(60 / WATCH_SECONDS)
_UNSURE = (
    "That is a deadlock unless another thread makes the missing call; one that could is alive, so the wait goes on"
)


class _Suspicion:
    """Counts how long a cycle has lasted, in the polls of its slowest wait.

    Bulletins are read at different moments, so one set of them proves nothing. But if each wait has polled again while
    none of the processes has changed, then all have seen everything that the others will ever offer.
    """

    def __init__(self) -> None:
        self._versions: dict[WaitKey, int] = {}
        self._first_polls: dict[WaitKey, int] = {}

    def age(self, waits: Sequence[WaitKey], bulletins: dict[int, Bulletin]) -> int:
        versions = {key: bulletins[key[0]].version for key in waits}
        polls = {key: bulletins[key[0]].polls.get(key[1], 0) for key in waits}
        if versions != self._versions:
            self._versions, self._first_polls = versions, polls
        return min((polls[key] - self._first_polls[key] for key in waits), default=0)


class Wait:
    """Advances some attendances of one rank together, in a stream or in a call on the host."""

    def __init__(self, rank: Rank, attendances: Sequence[Attendance], in_stream: bool) -> None:
        self._rank = rank
        self._pending = list(attendances)
        self._in_stream = in_stream
        self._timeline = rank.context.work.timeline
        self._process = this_process(self._timeline)
        self._serial = next(self._process.serials)
        self._awaited: dict[int, Attendance] = {}
        self._watched_at = time.monotonic()
        self._polls = 0
        self._certain, self._likely = _Suspicion(), _Suspicion()

    def __enter__(self) -> Self:
        if self._in_stream:
            self._timeline.exchanging_threads.add(threading.get_ident())
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._process.withdraw(self._serial)
        if self._in_stream:
            self._timeline.exchanging_threads.discard(threading.get_ident())

    @property
    def awaited(self) -> list[int]:
        return sorted(self._awaited)

    def is_over(self) -> bool:
        """Read the board once. Now and then, also look for processes that have ended and for a deadlock."""
        rank = self._rank
        is_watching = time.monotonic() - self._watched_at >= WATCH_SECONDS
        # Whatever a process wrote before it was seen to have ended is then on the board.
        ended = [peer for peer, each in enumerate(rank.processes) if is_watching and not is_running(each.process)]
        rank.board.update()
        departures = dict(rank.board.departures)
        self._advance()
        problems = []
        for peer, attendance in sorted(self._awaited.items()):
            departure = departures.get((rank.communicator, peer))
            if peer in ended or departure and (self._in_stream or departure.is_closed):
                problems.append(attendance.in_vain(peer, departure))
        if problems:
            raise min(problems, key=lambda problem: problem.is_recovery)
        if is_watching and self._pending:
            self._look_for_deadlock()
            if self._polls == _POLLS_BEFORE_LONG_WAIT:
                self._mention()
            self._watched_at = time.monotonic()
        return not self._pending

    def _advance(self) -> None:
        awaited = {each: each.advance() for each in self._pending}
        self._pending = [each for each in self._pending if awaited[each]]
        self._awaited = {peer: each for each in reversed(self._pending) for peer in awaited[each]}

    def publish(self) -> ProcessState:
        """Tell the other processes whom this wait needs. Until all ranks have joined, their processes are unknown."""
        rank = self._rank
        known = {peer: rank.processes[peer] for peer in self.awaited if rank.processes}
        awaited = [(self._awaited[peer].call, peer, handle.process) for peer, handle in known.items()]
        state = WaitState(self._serial, rank.communicator, rank.number, self._in_stream, awaited)
        return self._process.publish(state, self._polls, list(known.values()))

    def _mention(self) -> None:
        peer = self.awaited[0]
        advice = "" if self._rank.processes else ". One thread that starts several ranks must do so in a group"
        waiting = f"rank {self._rank.number} has waited for over a minute in {self._awaited[peer].call}"
        say(f"{waiting}. Rank {peer} may still come, so the wait goes on{advice}", once=True)

    def _look_for_deadlock(self) -> None:
        self._polls += 1
        self.publish()
        bulletins = self._process.bulletins()
        states = {process: each.state for process, each in bulletins.items()}
        own = os.getpid(), self._serial
        links = deadlocks.cycle(states, own)
        if self._certain.age(list(links), bulletins) >= _CONFIRMING_POLLS:
            attendance = self._awaited[links[own].peer]
            raise Problem(deadlocks.describe(links), attendance.function, attendance.stack)
        links = deadlocks.cycle(states, own, Host.PARTLY_WAITS)
        if self._likely.age(list(links), bulletins) >= _POLLS_BEFORE_NOTE:
            say(f"{deadlocks.describe(links)}. {_UNSURE}", once=True)
