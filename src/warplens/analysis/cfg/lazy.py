"""A list whose items are made when they are first used. Most of a large kernel's instructions never run."""

import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, overload

from warplens import collector

_T = TypeVar("_T")


class LazyList(Sequence[_T]):
    """Wraps a list of `items`. An item that is None is replaced by `make(index)` when it is first read.

    `make` runs in an empty context, so an item is the same whoever reads it first. Two threads may both make it. No
    item may refer to the list.
    """

    def __init__(self, items: list[_T | None], make: Callable[[int], _T]) -> None:
        collector.exempt((items,))
        self._items = items
        self._make = make

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> _T: ...
    @overload
    def __getitem__(self, index: slice) -> list[_T]: ...
    def __getitem__(self, index: int | slice) -> _T | list[_T]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self._items))[index]]
        if (item := self._items[index]) is None:
            item = self._items[index] = contextvars.Context().run(self._make, index % len(self._items))
        return item

    def __iter__(self) -> Iterator[_T]:
        return (self[index] if item is None else item for index, item in enumerate(self._items))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
