"""Allocate the native records of the timing model."""

from typing import Any, TypeVar

from numpy.typing import NDArray

from warplens.launch.memory.address_space import zeros
from warplens.native.records import Record, array_at, size_of
from warplens.timing.state import WAYS, Cache, CacheLine

_R = TypeVar("_R", bound=Record)


class Arena:
    """Hands out zeroed memory, which stays valid for as long as the arena exists."""

    def __init__(self) -> None:
        self._memory: list[NDArray[Any]] = []

    def array(self, item_bytes: int, count: int) -> Any:
        """Allocate `count` items, and return their address."""
        self._memory.append(zeros(item_bytes * count))
        return array_at(self._memory[-1])

    def new(self, kind: type[_R]) -> _R:
        return kind.at(self.array(size_of(kind), 1))

    def cache(self, lines: float) -> Cache:
        """Allocate an empty cache with about this many lines."""
        cache = self.new(Cache)
        cache.sets = max(int(lines) // WAYS, 1)
        cache.lines = self.array(size_of(CacheLine), cache.sets * WAYS)
        return cache
