"""Run the commands of a graph so that independent branches can wait for each other.

Running one branch at a time is quickest on a few cores. Another branch therefore starts only when none of the running
ones has finished a command for a moment.
"""

import heapq
from collections.abc import Mapping, Sequence

from warplens.dropin.checking.cursor import Dependency
from warplens.dropin.model.queues import Command, ContextWork, Continuation
from warplens.launch import threads

Edges = Sequence[Mapping[int, Dependency]]
"""For each command, how it depends on earlier commands, by their positions."""
_STALL_SECONDS = 0.05


def is_chain(edges: Edges, first: int) -> bool:
    """Whether each command after position `first` depends on the one just before it."""
    return all(position - 1 in edges[position] for position in range(first + 1, len(edges)))


class BranchScheduler:
    """Finishes a graph whose commands before position `first` are done. `rest` finishes the command at `first`."""

    def __init__(
        self, work: ContextWork, commands: Sequence[Command], edges: Edges, first: int, rest: Continuation
    ) -> None:
        self._work = work
        self._jobs = {position: commands[position].run for position in range(first + 1, len(commands))} | {first: rest}
        self._first = first
        self._missing = dict.fromkeys(self._jobs, 0)
        self._dependents: dict[int, list[int]] = {position: [] for position in self._jobs}
        for position in self._jobs:
            for earlier in edges[position]:
                if earlier >= first:
                    self._missing[position] += 1
                    self._dependents[earlier].append(position)
        self._ready = sorted(position for position, count in self._missing.items() if not count)
        self._runners = 0
        self._finished = 0

    def run(self) -> None:
        timeline = self._work.timeline
        while self._ready or self._runners:
            with timeline.lock:
                needs_runner = bool(self._ready)
                self._runners += needs_runner
            if needs_runner:
                self._start_runner()
            self._wait_for_stall()

    def _start_runner(self) -> None:
        if not threads.try_to_start(self._run_ready_commands):
            self._run_ready_commands()
            with self._work.timeline.lock:
                self._work.timeline.command_starts()

    def _wait_for_stall(self) -> None:
        """Return when the graph is done, or when a command is ready and none has finished for a moment."""
        timeline = self._work.timeline
        while self._runners:
            timeline.wait_in_stream(lambda: bool(self._ready) or not self._runners)
            finished = self._finished
            timeline.wait_in_stream(lambda: not self._runners, _STALL_SECONDS)
            if self._finished == finished:
                return

    def _run_ready_commands(self) -> None:
        """Run commands whose dependencies have finished, until none is left."""
        timeline = self._work.timeline
        with timeline.lock:
            while self._ready:
                position = heapq.heappop(self._ready)
                timeline.command_starts()
                with timeline.unlocked():
                    # The command that had already started always finishes, because it may hold a launch context.
                    self._work.attempt(self._jobs[position], runs_after_fault=position == self._first)
                self._finished += 1
                for later in self._dependents[position]:
                    self._missing[later] -= 1
                    if not self._missing[later]:
                        heapq.heappush(self._ready, later)
                timeline.command_ends()
            self._runners -= 1
            timeline.changed.notify_all()
