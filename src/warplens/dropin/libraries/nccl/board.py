"""The log that all ranks of a communicator, and of those that are split from it, append to and read."""

import json
import os
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from warplens.dropin.model.ipc import IpcHandle
from warplens.dropin.session import new_entries


class Offer(NamedTuple):
    """A rank's entry in a meeting: its `call` as messages show it, the `terms` that all must agree on, and its data."""

    call: str
    terms: str
    data: Any = None


@dataclass(eq=False)
class Meeting:
    """The offers so far, and the parties that have taken what they need, both by their roles."""

    offers: dict[int, Offer] = field(default_factory=dict)
    finished: set[int] = field(default_factory=set)
    repeated_role: int | None = None


class Departure(NamedTuple):
    """Why a rank will start no more operations, as words that follow its name.

    A rank that `is_closed` can't split or shrink the communicator either. A departure `is_recovery` if it belongs to
    the handling of an error, in which the other ranks may be about to abort as well.
    """

    reason: str
    is_closed: bool = False
    is_recovery: bool = False


class Board:
    """One rank's view of the log. Each entry is appended by one write, so processes need no lock between them."""

    def __init__(self, handle: IpcHandle) -> None:
        self.handle = handle
        self.departures: dict[tuple[str, int], Departure] = {}
        """The ranks that have departed, keyed by the communicator's name and the rank."""
        self._meetings: dict[str, Meeting] = {}
        self._lock = threading.Lock()
        self._writer = handle.open(os.O_WRONLY | os.O_APPEND)
        weakref.finalize(self, os.close, self._writer).atexit = False
        reader = handle.open(os.O_RDONLY)
        weakref.finalize(self, os.close, reader).atexit = False
        self._reader = os.fdopen(reader, "rb", buffering=0, closefd=False)

    def offer(self, key: str, role: int, offer: Offer) -> Meeting:
        """Take part in a meeting. `update` fills in the result, this offer included."""
        with self._lock:
            meeting = self._meetings.setdefault(key, Meeting())
        self._post("offer", key, role, *offer)
        return meeting

    def finish(self, key: str, role: int, parties: int) -> None:
        self._post("finish", key, role, parties)

    def depart(self, communicator: str, rank: int, departure: Departure) -> None:
        self._post("depart", communicator, rank, *departure)

    def _post(self, *entry: object) -> None:
        os.write(self._writer, json.dumps(entry).encode() + b"\n")

    def update(self) -> None:
        """Read the new entries."""
        with self._lock:
            entries: list[Any] = new_entries(self._reader)
            for kind, key, number, *rest in entries:
                if kind == "depart":
                    self.departures[key, number] = Departure(*rest)
                    continue
                meeting = self._meetings.setdefault(key, Meeting())
                if kind == "finish":
                    meeting.finished.add(number)
                    if len(meeting.finished) == rest[0]:
                        del self._meetings[key]
                elif number in meeting.offers:
                    meeting.repeated_role = number
                else:
                    meeting.offers[number] = Offer(*rest)
