"""The interface of whatever watches a run: counters, recorders and the checker. Any set of them can run together."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from warplens.launch.instruments import Instrument
from warplens.launch.selection import Selection
from warplens.runtime.events import Events


class Occurrence(NamedTuple):
    """One thread's execution of the instruction at `address`, described so that a trace of the run can find the step.

    `step` is the number of steps that had been traced when an observer noticed it. That is the occurrence's own step,
    or a later one unless it `may_be_later`. `location` is the address that it accessed, if that is known.
    """

    address: int
    block: int
    warp: int
    lane: int
    step: int = 0
    location: int = 0
    may_be_later: bool = False
    is_fault: bool = False


class Observer(ABC):
    """Is notified of `events` in the warps of its `selection`.

    Where events are too coarse or too slow, its `instrument` adds code to the kernel. The run then uses one host
    thread.
    """

    events: Events
    selection: Selection
    instrument: Instrument | None = None

    def on_new_windows(self) -> None:  # noqa: B027
        """Take note that the paused launch's table of windows has grown by some buffers."""

    @abstractmethod
    def attach(self, worker: int) -> int:
        """Make the state for a new worker, and return its address. Workers are numbered from 0, as they come."""
