"""Find the races of programmatic dependent launches.

Such a launch may start before the kernel that it depends on, its *primary*, has ended. Here it never does, and the
vector clocks order the two as usual. What the dependent kernel accesses before it waits is compared separately with
what the primary may still be doing by then.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from warplens.checks.footprint import Footprint
from warplens.dropin.checking.accesses import ANY_READ, AllocationAccess, CommandAccesses, Race
from warplens.dropin.checking.allocations import TrackedAllocation
from warplens.dropin.checking.order import Timestamp, VectorClock
from warplens.program.source import SourceLine

_MAX_RESIDENT_GRIDS = 128
"""No more kernels than this run on a GPU at once, however early each of them lets the next one start."""
_CAUSE = "this is a programmatic dependent launch, and it has not yet waited for that kernel"
_REMEDY = "call cudaGridDependencySynchronize(), or tl.extra.cuda.gdc_wait() in Triton, before that access"


class EarlyAccess(NamedTuple):
    """A kernel's accesses to an allocation before its wait. `source_at` gives the line that accessed an offset."""

    allocation: TrackedAllocation
    footprint: Footprint
    source_at: Callable[[int], SourceLine | None]


class KernelPhases(NamedTuple):
    """A kernel's accesses before its wait and after its trigger, as `checks.dynamic.phases` defines those."""

    before_wait: Sequence[EarlyAccess] = ()
    after_trigger: Sequence[AllocationAccess] = ()
    has_trigger: bool = False
    waits_first: bool = False


class _Overlapping(NamedTuple):
    """A kernel that may be running when a later one starts. That start may come before its trigger if `from_start`."""

    command: CommandAccesses
    after_trigger: Sequence[AllocationAccess]
    has_trigger: bool
    from_start: bool = False

    def unordered(self, allocation: TrackedAllocation) -> Iterator[Footprint]:
        """Yield the accesses that do not happen before the later kernel's start.

        Reads before the trigger are over by then. Writes before it are visible only if a fence has made them so.
        """
        if self.from_start:
            yield from self.command.footprints_in(allocation)
            return
        yield from (footprint for each, footprint in self.after_trigger if each is allocation)
        if not (self.has_trigger and self.command.has_fences):
            for first, marks in self.command.footprints_in(allocation):
                yield Footprint(first, marks & ~np.uint16(ANY_READ))


class Primary(NamedTuple):
    """A kernel that the next one may overlap: from its trigger on, or with `from_start`, from its start on."""

    kernel: "KernelRun"
    from_start: bool = False


@dataclass(eq=False)
class KernelRun:
    """One submission of a kernel, which may have `primaries` and may become the primary of later kernels."""

    timestamp: Timestamp
    started_after: VectorClock
    """The clock of everything that is over once the kernel has started."""
    primaries: Sequence[Primary]
    _own: _Overlapping | None = None
    _earlier: Sequence[_Overlapping] = ()
    _waits_first: bool = False

    def check(self, command: CommandAccesses, phases: KernelPhases) -> None:
        """Report the races of the kernel, which has just run, with the kernels that it may have overlapped."""
        earlier = [each for kernel, from_start in self.primaries for each in kernel.overlapping(from_start)]
        self.primaries = ()
        self._own = _Overlapping(command, phases.after_trigger, phases.has_trigger)
        self._earlier = earlier[: _MAX_RESIDENT_GRIDS - 1]
        self._waits_first = phases.waits_first
        for allocation, footprint, source_at in phases.before_wait:
            for other in self._earlier:
                conflicts = (footprint.conflict_with(theirs) for theirs in other.unordered(allocation))
                if (conflict := next(filter(None, conflicts), None)) and not command.may_follow(other.command):
                    race = Race(command, other.command, allocation, conflict)
                    race.report(_CAUSE, _REMEDY, source_at(conflict.offset))
                    break

    def overlapping(self, from_start: bool) -> list[_Overlapping]:
        """Return the kernels that may be running when a dependent of this one starts, the latest first."""
        own = [self._own._replace(from_start=from_start)] if self._own else []
        return own if self._waits_first and not from_start else [*own, *self._earlier]
