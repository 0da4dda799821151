"""The list of short launches that `loading.shortcuts` may repeat with new parameters, without a call to Python.

A launch is listed once the same thread has made it twice, with the same kernel, sizes and stream, and it ran at once
both times. Native code checks nothing else. So the list is emptied by whatever could make a launch behave differently:
any call that is not known to be harmless, any work that is left to a queue's thread, and any fault.
"""

import ctypes
import functools
import os
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.api import listeners
from warplens.dropin.loading import state
from warplens.dropin.loading.state import MOST_REPEATS, LaunchKey, RepeatTable
from warplens.launch.repeating import Repeater
from warplens.native.linking import address_of
from warplens.native.records import array_at, offset_of, size_of
from warplens.runtime import scheduler
from warplens.runtime.state import Stop

_MOST_SEEN = 16 * MOST_REPEATS
_KEY = struct.Struct("<Q6I4Q")
assert _KEY.size == size_of(LaunchKey)
_thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_thread_id = ctypes.PYFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(("PyThreadState_GetID", ctypes.pythonapi))


class _Listed(NamedTuple):
    """A listed launch, with the memory that its entry points to."""

    repeater: Repeater
    places: NDArray[np.int64]
    submit: Callable[[], None]


seen: set[Hashable] = set()
"""The launches since the list was last emptied. While there are none, the list is empty too."""
_listed: dict[bytes, _Listed] = {}
"""The table's entries in order, by their keys."""
_memory = np.zeros(size_of(RepeatTable), np.uint8)
table = RepeatTable.at(array_at(_memory))
_paused = ctypes.c_int64.from_address(table.address + offset_of(RepeatTable, "paused"))
"""Most calls read this field, and this is the quickest way."""


def is_repeated(launch: Hashable) -> bool:
    """Take note of a launch, and return whether the list has room for it and it was made before."""
    if launch in seen:
        return len(_listed) < MOST_REPEATS
    if len(seen) < _MOST_SEEN:
        seen.add(launch)
    return False


@functools.cache
def _publish() -> None:
    table.run = address_of(scheduler.run_from_start)
    table.finished = Stop.FINISHED
    table.listeners = id(listeners.active)
    table.process = os.getpid()
    for library in state.attached:
        library.repeats = table


def add(key: Sequence[int], repeater: Repeater, places: Sequence[tuple[int, int]], submit: Callable[[], None]) -> None:
    """List a launch that has just run, while no queue has work.

    `key` has the fields of a `LaunchKey` but for the thread, with each size by itself. `places` has the offset and the
    size of each parameter, and `submit` puts the launch into its stream.
    """
    _publish()
    packed = _KEY.pack(*key, _thread_id(_thread_state()))
    if packed in _listed:
        return
    listed = _Listed(repeater, np.array(places, np.int64), submit)
    entry = table.entries[len(_listed)]
    ctypes.memmove(entry.address, packed, len(packed))
    entry.worker, entry.parameters, entry.windows, entry.own_windows, entry.window_bytes = repeater.addresses()
    entry.places = array_at(listed.places)
    entry.parameter_count = len(places)
    _listed[packed] = listed
    table.count = len(_listed)


def submit_paused() -> None:
    """If native code has started a launch that needs longer, leave the rest to its stream."""
    if paused := _paused.value:
        listed = list(_listed.values())[paused - 1]
        _paused.value = 0
        listed.repeater.pause(table.stop)
        listed.submit()


def forget() -> None:
    """Empty the list. The caller holds the system's lock."""
    if seen:
        submit_paused()
        table.count = 0
        _listed.clear()
        seen.clear()
