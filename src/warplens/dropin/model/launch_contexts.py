"""What each running kernel needs for itself: a copy of the page table, and the launches prepared for that copy."""

import threading
from collections.abc import Hashable

from warplens.dropin.model.page_tables import DevicePageTable, PageTableCopy
from warplens.launch.repeating import Repeater

_KEPT_LAUNCHES = 1024
_KEPT_BYTES = 128 << 20


class LaunchContext:
    """A copy of the page table, with a cache of launches that can run on it again without being prepared."""

    def __init__(self, table: PageTableCopy) -> None:
        self.table = table
        self._prepared: dict[Hashable, tuple[Repeater, int]] = {}
        """The cached launches with their sizes, the least recently used first."""
        self._bytes = 0

    def find_prepared(self, key: Hashable) -> Repeater | None:
        return self._prepared.get(key, (None, 0))[0]

    def take_prepared(self, key: Hashable) -> Repeater | None:
        """Remove a launch from the cache and return it, or return None if it is not there."""
        repeater, size = self._prepared.pop(key, (None, 0))
        self._bytes -= size
        return repeater

    def keep_prepared(self, key: Hashable, repeater: Repeater) -> None:
        """Cache a launch, and evict the oldest ones if the cache is full."""
        size = repeater.size
        self._prepared[key] = repeater, size
        self._bytes += size
        while len(self._prepared) > _KEPT_LAUNCHES or self._bytes > _KEPT_BYTES:
            self.take_prepared(next(iter(self._prepared)))

    def forget_launches(self) -> None:
        self._prepared = {}
        self._bytes = 0


class LaunchContextPool:
    """A device's launch contexts. There are as many as there have been kernels running at once."""

    def __init__(self, page_table: DevicePageTable, lock: threading.RLock) -> None:
        self._page_table = page_table
        self._lock = lock
        self._all: list[LaunchContext] = []

    def acquire(self) -> LaunchContext:
        with self._lock:
            for launch_context in self._all:
                if not launch_context.table.in_use:
                    break
            else:
                launch_context = LaunchContext(self._page_table.new_copy())
                self._all.append(launch_context)
            launch_context.table.in_use = True
            return launch_context

    def release(self, launch_context: LaunchContext) -> None:
        with self._lock:
            launch_context.table.in_use = False
            launch_context.table.kept_alive.clear()

    def prepared(self, key: Hashable) -> Repeater | None:
        """Return the cached launch that `acquire` would lead to, if no kernel is running."""
        return self._all[0].find_prepared(key) if self._all else None

    def forget_launches(self) -> None:
        for launch_context in self._all:
            launch_context.forget_launches()
