"""The process-wide allocator of device addresses.

A kernel may store a pointer for a later launch, perhaps of another module. So an array or a module's data keeps its
address for as long as it exists, and nothing else gets that address meanwhile.
"""

import heapq
import os
import threading
import weakref
from collections.abc import Hashable

from warplens.program.addresses import WINDOW_BITS, Window


class AddressAllocator:
    """Hands out windows of the address space in pairs, so that an empty window follows each allocation."""

    def __init__(self) -> None:
        self._windows: dict[Hashable, int] = {}
        self._free: list[int] = []
        self._end = int(Window.FIRST_BUFFER)
        self._lock = threading.RLock()  # The collector may release a window while one is being taken.
        lock = self._lock
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    def address(self, key: Hashable, size: int, owner: object) -> int:
        """Return the address for `key`, and allocate `size` bytes if it has none.

        It is kept until `owner` is collected.
        """
        with self._lock:
            window = self._windows.get(key)
            if window is None:
                pairs = (size >> WINDOW_BITS + 1) + 1 + (size >> WINDOW_BITS & 1)
                if pairs == 1 and self._free:
                    window = heapq.heappop(self._free)
                else:
                    window = self._end
                    self._end = self._end + 2 * pairs
                self._windows[key] = window
                weakref.finalize(owner, self._release, key, range(window, window + 2 * pairs, 2)).atexit = False
        return window << WINDOW_BITS

    def holds(self, address: int) -> bool:
        """Return whether an address is in the first window of a live allocation."""
        with self._lock:
            return address >> WINDOW_BITS in list(self._windows.values())

    def _release(self, key: Hashable, windows: range) -> None:
        with self._lock:
            del self._windows[key]
            for window in windows:
                heapq.heappush(self._free, window)


ADDRESSES = AddressAllocator()
