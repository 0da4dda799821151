"""Report the allocations that a program never frees."""

import os
from collections.abc import Iterable

from warplens.checks.finding import Finding
from warplens.dropin import session
from warplens.dropin.checking.allocations import TrackedAllocation
from warplens.dropin.checking.reports import host_lines, is_suppressed
from warplens.dropin.logged_findings import log_entry


class LeakTracker:
    """Logs leaks for the session, which turns them into findings once the program has ended."""

    def __init__(self) -> None:
        self._reported: set[TrackedAllocation] = set()
        """The allocations that were logged while the program was exiting. A destructor may still free them."""

    def report(self, allocations: Iterable[TrackedAllocation], is_final: bool) -> None:
        """Log the allocations that have not been freed. Unless that `is_final`, a later free withdraws the report."""
        for allocation in allocations:
            if allocation.needs_freeing and allocation not in self._reported:
                if not is_final:
                    self._reported.add(allocation)
                _log(allocation)

    def note_free(self, allocation: TrackedAllocation) -> None:
        if allocation in self._reported:
            session.report(freed=(os.getpid(), allocation.number))


def _log(allocation: TrackedAllocation) -> None:
    """Without `--leaks` the entry has no finding, and the session only counts it."""
    leak = None
    if session.settings().leaks:
        message = f"{allocation.name}, of {allocation.size:,} bytes, is never freed"
        finding = Finding("leak", "", 0, message, host_calls=allocation.stack.source_lines())
        if is_suppressed(finding):
            return
        leak = log_entry(finding, host_lines(finding, {"it is from": allocation.stack}))
    session.report(leaked=(os.getpid(), allocation.number), leak=leak)
