"""Limit the memory that is kept for the kernels that a process has run."""

import threading
import weakref
from collections import deque
from typing import Protocol


class Evictable(Protocol):
    """An object that can free what it is able to make again."""

    def evict(self) -> None: ...


class RecentKernels:
    """Evicts the oldest items when the sizes add up to more than `most`. The newest item is never evicted."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._total = 0
        self._items: deque[tuple[weakref.ref[Evictable], int]] = deque()
        self._lock = threading.Lock()

    def add(self, item: Evictable, size: int) -> None:
        with self._lock:
            self._items.append((weakref.ref(item), size))
            self._total += size
            while self._total > self._most and len(self._items) > 1:
                reference, size = self._items.popleft()
                self._total -= size
                if oldest := reference():
                    oldest.evict()
