"""The process-wide allocator of device addresses.

A kernel may store a pointer for a later launch, perhaps of another module. So an array or a module's data keeps its
address for as long as it exists, and nothing else gets that address meanwhile.
"""

import os
import threading
import weakref
from collections.abc import Hashable

from warplens.errors import InputError
from warplens.launch.memory.window_pool import WindowPool, windows_for
from warplens.program.addresses import WINDOW_BITS, WINDOW_COUNT, Window


class AddressAllocator:
    """Gives addresses to objects, and takes them back when their owners are collected."""

    def __init__(self) -> None:
        self._windows: dict[Hashable, int] = {}
        self._pool = WindowPool(range(Window.FIRST_BUFFER, WINDOW_COUNT))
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
                count = windows_for(size)
                if (window := self._pool.acquire(count)) is None:
                    raise InputError(f"kernels have been given {len(self._windows):,} arrays, which is too many")
                self._windows[key] = window
                weakref.finalize(owner, self._release, key, count).atexit = False
        return window << WINDOW_BITS

    def holds(self, address: int) -> bool:
        """Return whether an address is in the first window of a live allocation."""
        with self._lock:
            return address >> WINDOW_BITS in list(self._windows.values())

    def _release(self, key: Hashable, count: int) -> None:
        with self._lock:
            self._pool.release(self._windows.pop(key), count)


ADDRESSES = AddressAllocator()
