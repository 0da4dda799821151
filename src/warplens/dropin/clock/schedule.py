"""Place the operations of one device in time.

Operations are placed in the order of their submission. Each gets what the earlier ones leave of the GPU, as blocks do
in its scheduler, so placing an operation never moves another.
"""

import bisect
import itertools
from collections.abc import Mapping
from typing import NamedTuple

from warplens.dropin.clock.l2 import L2Contents
from warplens.dropin.clock.operations import Cost, Operation, Resource
from warplens.dropin.clock.parameters import ClockParameters

_LEAST_RATE = 0.01
"""An operation that would get less than this of what it needs waits instead."""


class _Use(NamedTuple):
    """The share of each resource that an operation holds for a while."""

    end: float
    start: float
    shares: Mapping[Resource, float]


def _end_of(use: _Use) -> float:
    return use.end


class DeviceSchedule:
    """The use of one device's resources over time, and the contents of its L2."""

    def __init__(self, parameters: ClockParameters) -> None:
        self._gaps = parameters.gaps
        self._l2 = L2Contents(parameters.gpu, parameters.l2)
        self._uses: list[_Use] = []
        """The uses that later operations may overlap, sorted by their ends."""

    def forget_before(self, time: float) -> None:
        """Drop what no later operation can overlap, because none will start before `time`."""
        del self._uses[: bisect.bisect_right(self._uses, time, key=_end_of)]

    def place(self, operation: Operation, cost: Cost, ready: float) -> None:
        """Set the start and the end of an operation whose dependencies have ended at the time `ready`."""
        total = self._l2.run(cost)
        in_stream = min(self._gaps["launch"], total)
        launch = in_stream * self._gaps[operation.submission.value] / self._gaps["launch"]
        _, launched = self._occupy(ready, launch, {Resource.FRONT_END: 1})
        start, operation.end = self._occupy(launched, total - in_stream, cost.demands)
        # A profiler counts the last part of the launch as the operation's own time.
        operation.start = start - min(self._gaps["profiled_launch"], launch)

    def _occupy(self, ready: float, duration: float, demands: Mapping[Resource, float]) -> tuple[float, float]:
        """Return when some work starts and ends that takes `duration` alone. It slows where resources are short."""
        if not duration:
            return ready, ready
        others = self._uses[bisect.bisect_right(self._uses, ready, key=_end_of) :]
        others = [use for use in others if not use.shares.keys().isdisjoint(demands)]
        changes = sorted({ready, *(time for use in others for time in use[:2] if time > ready), float("inf")})
        own: list[_Use] = []
        for start, end in itertools.pairwise(changes):
            running = [use.shares for use in others if use.start <= start < use.end]
            free = {resource: 1 - sum(shares.get(resource, 0) for shares in running) for resource in demands}
            rate = min([1, *(free[resource] / share for resource, share in demands.items() if share)])
            if rate < _LEAST_RATE:
                continue
            finish = start + duration / rate
            own.append(_Use(min(finish, end), start, {resource: share * rate for resource, share in demands.items()}))
            if finish <= end:
                break
            duration -= (end - start) * rate
        for use in own:
            bisect.insort(self._uses, use, key=_end_of)
        return own[0].start, own[-1].end
