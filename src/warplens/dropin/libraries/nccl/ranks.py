"""A process's place in a communicator."""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import ClassVar

from warplens.dropin.abi import C
from warplens.dropin.checking.order import LateClocks, VectorClock
from warplens.dropin.libraries.nccl.board import Board, Departure
from warplens.dropin.libraries.nccl.problems import Problem
from warplens.dropin.model.devices import Context
from warplens.dropin.model.events import Event
from warplens.dropin.model.ipc import IpcHandle


class Rank:
    """One member of the communicator that is called `communicator` on its board."""

    of_this_process: ClassVar = weakref.WeakValueDictionary[tuple[str, int], "Rank"]()
    """The ranks that have joined, by the communicator's name and their numbers."""

    def __init__(self, context: Context, board: Board, communicator: str, number: int = -1) -> None:
        self.context = context
        self.board = board
        self.communicator = communicator
        self.number = number
        self.processes: list[IpcHandle] = []
        """For each rank, the file in which its process says what it waits for. It is empty until all have joined."""
        self.last_batch = Event(C.CU_EVENT_DISABLE_TIMING, context)
        """As in NCCL, a rank's batches run one after another, whichever streams they are in."""
        self.last_batch.release()
        self.departure: Departure | None = None
        self.problem: Problem | None = None
        self.is_aborted = False
        self.started_after: VectorClock = {}
        """Under `--check`, the clock at the start of the running batch."""
        self.learned = LateClocks()
        """Under `--check`, what has come before the data that this process's other ranks have sent."""
        self._counters: dict[tuple[str, int], Iterator[int]] = defaultdict(itertools.count)

    @property
    def size(self) -> int:
        return len(self.processes)

    def join(self, number: int, processes: list[IpcHandle]) -> None:
        self.number, self.processes = number, processes
        self.of_this_process[self.communicator, number] = self

    def next_key(self, channel: str, role: int = 0) -> str:
        """Name the next meeting in a series that all its parties go through in the same order.

        A rank that sends to itself goes through the series once in each `role`.
        """
        return f"{self.communicator}/{channel}#{next(self._counters[channel, role])}"

    def depart(self, departure: Departure) -> None:
        """Tell the other ranks not to wait for this one. The first reason stays."""
        if earlier := self.departure:
            departure = earlier._replace(is_closed=earlier.is_closed or departure.is_closed)
        if departure != earlier:
            self.departure = departure
            self.board.depart(self.communicator, self.number, departure)

    def abort(self, reason: str, is_closed: bool) -> None:
        """End the running batch, and drop the later ones."""
        self.depart(Departure(reason, is_closed, is_recovery=True))
        self.is_aborted = True

    def fail(self, problem: Problem | None = None) -> None:
        self.problem = self.problem or problem
        self.depart(Departure("has stopped after an error", is_recovery=True))
