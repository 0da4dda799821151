"""Handles, the numbers by which a program refers to objects."""

import itertools
from typing import ClassVar, Self

from warplens.dropin.status import Failure, Status

_FIRST = 1 << 52  # No handle looks like an address, because the runtime accepts either for a kernel.


class HandleObject:
    """An object with a handle. It lives at least until the program releases it, and its handle is never reused."""

    if_unknown: ClassVar[Status] = Status.INVALID_HANDLE
    """The status for a handle that is not a live object of this class."""
    _held: ClassVar[dict[int, "HandleObject"]] = {}
    _numbers: ClassVar = itertools.count(_FIRST, 16)

    def __init__(self) -> None:
        self.handle = next(self._numbers)
        self._held[self.handle] = self

    @classmethod
    def of(cls, handle: int) -> Self:
        """Return the object of this class that has a handle, or fail."""
        found = cls._held.get(handle)
        if not isinstance(found, cls):
            raise Failure(cls.if_unknown)
        return found

    @classmethod
    def with_serial(cls, serial: int) -> Self:
        return cls.of(_FIRST + 16 * (serial - 1))

    @property
    def serial(self) -> int:
        """A small number that identifies the object, for the functions that return an ID."""
        return (self.handle - _FIRST) // 16 + 1

    def release(self) -> None:
        self._held.pop(self.handle, None)
