"""Find the uses of an mbarrier that another order of threads could have put in a different phase.

A test names a phase only by its parity. So it passes if it comes two phases early, and fails if it comes one late. An
arrival that comes a phase early counts towards the wrong one.
"""

from collections.abc import Iterator
from typing import Annotated

from warplens.checks.dynamic import order, views
from warplens.checks.dynamic.modes import AGENT_MASK, AGENT_SHIFT, AccessMode
from warplens.checks.dynamic.reports import WrongPhase
from warplens.checks.dynamic.state import CellAccess, allocate, report, variant_of, watched_warp
from warplens.checks.dynamic.table import TableEntry
from warplens.ir.effects import Effect, Load, Semantics, Write
from warplens.ir.types import BOOL
from warplens.ir.values import Value
from warplens.ir.warp import ACTIVE, ballot
from warplens.launch.instruments import call
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, lowest
from warplens.native.records import Array, Record, Words, size_of
from warplens.runtime.state import Warp

_MOST_WARPS = 32


class _Phases(Record):
    """What is kept of the three latest phases of the mbarrier at `location`, in the block of `block_epoch`."""

    location: int
    block_epoch: int
    current: int
    """The access record of the current phase's last arrival so far, or 0. The next two are for the phases before."""
    previous: int
    older: int
    passed_warps: int
    """The warps whose tests have passed in the current phase. The next two fields have an entry for each."""
    first_tests: Annotated[Array[int], _MOST_WARPS]
    passed_lanes: Annotated[Words, _MOST_WARPS]


_BYTES = size_of(_Phases)


def calls_before(write: Write, meaning: Semantics) -> Iterator[Effect]:
    """Yield a call that is told which lanes have passed, if a write gives the result of a test of an mbarrier."""
    if write.value.type is BOOL and any(isinstance(e, Load) and e.access.synchronizes for e in meaning.accesses):
        guard = Value(meaning.guard, BOOL)
        yield call(on_result, ballot(ACTIVE & guard & Value(write.value, BOOL)), when=guard)


@native
def _phases_of(access: CellAccess, mbarrier: TableEntry) -> _Phases:
    """Return the record that an mbarrier's entry points to. It is null if there is no memory for it."""
    mbarrier.location = mbarrier.location or allocate(watched_warp(access.warp).checker, _BYTES)
    return _Phases.at(mbarrier.location)


@native
def restart(access: CellAccess, mbarrier: TableEntry, location: int) -> None:
    """Forget the phases of an mbarrier that has had no arrival since it was initialized, unless that is done."""
    phases = _phases_of(access, mbarrier)
    epoch = watched_warp(access.warp).block.epoch_base
    if phases.address and (phases.current or phases.previous or phases.block_epoch != epoch):
        phases.block_epoch = epoch
        phases.location = location
        phases.current = phases.previous = phases.older = phases.passed_warps = 0


@native
@noinline
def end_phase(access: CellAccess, mbarrier: TableEntry, released: int) -> None:
    """Start a new phase. If tests have passed in the last, one must be in the view that its arrivals `released`."""
    phases = _phases_of(access, mbarrier)
    if not phases.address:
        return
    checker = watched_warp(access.warp).checker
    is_late = phases.passed_warps != 0
    for number in bits(phases.passed_warps):
        for lane in bits(phases.passed_lanes[number] if is_late else 0):
            is_late = is_late and not views.includes(checker, released, phases.first_tests[number] | lane, True)
    if is_late and phases.current:
        number = lowest(phases.passed_warps)
        _report(access, phases, phases.first_tests[number] | lowest(phases.passed_lanes[number]), phases.current, True)
    phases.older = phases.previous
    phases.previous = phases.current
    phases.current = phases.passed_warps = 0


@native
@noinline
def _report(access: CellAccess, phases: _Phases, use: int, arrival: int, is_late: int) -> None:
    checker = watched_warp(access.warp).checker
    key = variant_of(checker, use).site << 32 | variant_of(checker, arrival).site << 1 | is_late
    seen = WrongPhase.at(report(access.warp, WrongPhase.KIND, 0, key, 0))
    seen.location = phases.location
    seen.use = use
    seen.arrival = arrival
    seen.is_late = is_late


@native
def _is_unordered(access: CellAccess, arrival: int) -> int:
    """Whether there is an arrival, and it happens before no active lane."""
    return arrival and not order.happens_before(watched_warp(access.warp), arrival, access.warp.active)


@native
def check_arrival(access: CellAccess, mbarrier: TableEntry, record: int) -> None:
    """Check that a thread's own arrival follows the end of the previous phase, and remember any arrival."""
    phases = _phases_of(access, mbarrier)
    if phases.address:
        if not access.mode >> AGENT_SHIFT & AGENT_MASK and _is_unordered(access, phases.previous):
            _report(access, phases, record, phases.previous, False)
        phases.current = record


@native
def check_test(access: CellAccess, mbarrier: TableEntry) -> None:
    """Check a test before it acquires anything, and leave for `on_result` what depends on its result."""
    phases = _phases_of(access, mbarrier)
    if phases.address and access.mode & AccessMode.MBARRIER:
        if _is_unordered(access, phases.older):
            _report(access, phases, access.record | lowest(access.lanes), phases.older, False)
        tested = watched_warp(access.warp).checker.tested_phases
        is_unordered = _is_unordered(access, phases.previous) != 0
        for lane in bits(access.lanes):
            tested[lane] = phases.address | is_unordered


@native
def on_result(warp: Warp, pc: int, lanes: int, passed: int) -> None:
    """Finish the check of a test. One that has failed would have passed in the previous phase."""
    checker = watched_warp(warp).checker
    access = checker.access
    for lane in bits(lanes):
        phases = _Phases.at(checker.tested_phases[lane] & ~1)
        if phases.address and passed >> lane & 1:
            if not phases.passed_warps >> warp.number & 1:
                phases.passed_warps |= 1 << warp.number
                phases.first_tests[warp.number] = access.record
                phases.passed_lanes[warp.number] = 0
            phases.passed_lanes[warp.number] |= 1 << lane
        elif checker.tested_phases[lane] & 1:
            _report(access, phases, access.record | lane, phases.previous, False)
        checker.tested_phases[lane] = 0
