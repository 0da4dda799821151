"""Publish each process's waits, so that any process can find a deadlock among all of them."""

import contextlib
import functools
import itertools
import json
import os
import threading
from typing import NamedTuple

from warplens.dropin.host import program_threads
from warplens.dropin.libraries.nccl.deadlocks import Host, ProcessState, WaitState
from warplens.dropin.libraries.nccl.ranks import Rank
from warplens.dropin.model import pages
from warplens.dropin.model.ipc import IpcHandle
from warplens.dropin.model.timeline import Timeline
from warplens.dropin.status import Failure


class Bulletin(NamedTuple):
    """A process's state. `version` changes whenever that does, and whenever one of the process's commands ends.

    `polls` counts how often each wait has looked at its board in vain, and `others` leads to the awaited processes.
    """

    version: int
    state: ProcessState
    polls: dict[int, int]
    others: list[IpcHandle]


class _Entry(NamedTuple):
    state: WaitState
    polls: int
    thread: int
    others: list[IpcHandle]


class Process:
    """Keeps this process's bulletin in a shared file."""

    def __init__(self, timeline: Timeline) -> None:
        self.handle = IpcHandle.for_file(pages.new_file(0))
        self.serials = itertools.count()
        self._timeline = timeline
        self._entries: dict[int, _Entry] = {}
        self._version = 0
        self._published: object = None

    def publish(self, wait: WaitState, polls: int, others: list[IpcHandle]) -> ProcessState:
        """Say that a wait goes on, and return the state of the whole process."""
        timeline = self._timeline
        with timeline.lock:
            host = self._host()
            self._entries[wait.serial] = _Entry(wait, polls, threading.get_ident(), others)
            entries = list(self._entries.values())
            is_quiet = timeline.running_threads <= {each.thread for each in entries if each.state.in_stream}
            queued = [place for place, rank in Rank.of_this_process.items() if not rank.last_batch.has_happened]
            state = ProcessState([each.state for each in entries], is_quiet, host, queued)
            self._version += self._published != (state, timeline.last_progress)
            self._published = state, timeline.last_progress
            counts = [(each.state.serial, each.polls) for each in entries]
            awaited = sorted({other for each in entries for other in each.others})
            os.pwrite(self.handle.file, json.dumps([self._version, state, counts, awaited]).encode() + b"\n", 0)
            return state

    def withdraw(self, serial: int) -> None:
        """Forget a wait that has ended. The bulletin may keep it, since readers trust only waits that still poll."""
        self._entries.pop(serial, None)

    def _host(self) -> Host:
        timeline = self._timeline
        if not (waiting := timeline.waiting_threads):
            return Host.ACTS
        if not (timeline.is_caller_in_command or timeline.is_caller_waiting):
            return Host.PARTLY_WAITS
        with timeline.unlocked():  # A thread that waits for the lock would look parked.
            return Host.PARTLY_WAITS if program_threads.can_any_act(waiting) else Host.WAITS

    def bulletins(self) -> dict[int, Bulletin]:
        """Read this process's bulletin and those of all that it waits for, directly or not."""
        found = {}
        todo = [self.handle]
        for handle in todo:
            if handle.process not in found and (bulletin := _read(handle)):
                found[handle.process] = bulletin
                todo += bulletin.others
        return found


def _read(handle: IpcHandle) -> Bulletin | None:
    """Return None for a process that has never waited, has ended, or is just writing."""
    with contextlib.suppress(Failure, ValueError, TypeError), os.fdopen(handle.open(os.O_RDONLY), "rb") as file:
        version, state, polls, others = json.loads(file.readline())
        return Bulletin(version, ProcessState.from_json(state), dict(polls), [IpcHandle(*each) for each in others])
    return None


@functools.cache
def this_process(timeline: Timeline) -> Process:
    return Process(timeline)
