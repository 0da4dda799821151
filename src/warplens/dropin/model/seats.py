"""What a kernel needs to itself while it runs: a table of windows, and the launches that were made ready for that."""

import threading
from collections.abc import Hashable

from warplens.dropin.model.reach import Reach, Table
from warplens.launch.repeating import Repeater

_KEPT_LAUNCHES = 1024
_KEPT_BYTES = 128 << 20


class Seat:
    def __init__(self, table: Table) -> None:
        self.table = table
        self._ready: dict[Hashable, tuple[Repeater, int]] = {}
        """With their sizes, the least recently used first."""
        self._bytes = 0

    def take(self, key: Hashable) -> Repeater | None:
        repeater, size = self._ready.pop(key, (None, 0))
        self._bytes -= size
        return repeater

    def keep(self, key: Hashable, repeater: Repeater) -> None:
        size = repeater.size
        self._ready[key] = repeater, size
        self._bytes += size
        while len(self._ready) > _KEPT_LAUNCHES or self._bytes > _KEPT_BYTES:
            self.take(next(iter(self._ready)))

    def forget_launches(self) -> None:
        self._ready = {}
        self._bytes = 0


class Seats:
    """A device has as many as it has had kernels running at once."""

    def __init__(self, reach: Reach, lock: threading.RLock) -> None:
        self._reach = reach
        self._lock = lock
        self._all: list[Seat] = []

    def take(self) -> Seat:
        with self._lock:
            for seat in self._all:
                if not seat.table.in_use:
                    break
            else:
                seat = Seat(self._reach.new_table())
                self._all.append(seat)
            seat.table.in_use = True
            return seat

    def leave(self, seat: Seat) -> None:
        with self._lock:
            seat.table.in_use = False
            seat.table.withdrawn.clear()

    def forget_launches(self) -> None:
        for seat in self._all:
            seat.forget_launches()
