"""The warps that an observer wants to watch."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from warplens.errors import InputError
from warplens.launch.launch import Launch
from warplens.launch.request import whole_number
from warplens.native.records import array_at

Choice = int | str | Iterable[int | range]
"""A number, several numbers or ranges of them, or `"all"`. Blocks are numbered with x running fastest."""


def _ranges(noun: str, choice: Any, count: int) -> list[range]:
    """Check a choice of blocks or warps, of which there are `count`, and convert it to ranges."""
    if isinstance(choice, str):
        if choice != "all":
            raise InputError(f"the {noun}s to watch are {choice!r}; expected numbers or 'all'")
        return [range(count)]
    whole = isinstance(choice, range) and choice.step == 1 or not isinstance(choice, Iterable)
    found = []
    for item in [choice] if whole else choice:
        ends = (item.start, item.stop - 1) if isinstance(item, range) else (item, item)
        first, last = (whole_number(f"the {noun} to watch", end, 0, count - 1) for end in ends)
        found.append(range(first, last + 1))
    if not any(found):
        raise InputError(f"no {noun} is chosen")
    return found


class Selection:
    """A set of warps in a set of blocks. `address` points to the array that `runtime.events` reads it from."""

    def __init__(self, launch: Launch, blocks: Choice = "all", warps: Choice = "all") -> None:
        self.blocks = _ranges("block", blocks, launch.blocks)
        self.warps = sorted({warp for some in _ranges("warp", warps, launch.warps) for warp in some})
        ends = (end for some in self.blocks for end in (some.start, some.stop))
        self._array = np.array([sum(1 << warp for warp in self.warps), len(self.blocks), *ends], np.int64)
        self.address = array_at(self._array)
