"""Allocations that a program never frees."""

import os
from collections.abc import Iterable

from warplens.checks.finding import Finding
from warplens.dropin import session
from warplens.dropin.model.findings import host_lines, is_known
from warplens.dropin.model.memory import Allocation, Kind, Memory

_THE_PROGRAMS = (Kind.DEVICE, Kind.POOLED, Kind.MANAGED, Kind.PINNED, Kind.ARRAY)


def report(memory: Memory, allocations: Iterable[Allocation], is_final: bool) -> None:
    """The session makes findings of them at its end, but for those that are freed after all."""
    for allocation in allocations:
        is_own = allocation.kind in _THE_PROGRAMS and allocation.is_live and not allocation.is_internal
        if not memory.is_checked or not is_own or allocation in memory.reported:
            continue
        if not is_final:
            memory.reported.add(allocation)
        text = ""
        if session.settings().leaks:
            message = f"{allocation.name}, of {allocation.size:,} bytes, is never freed"
            places = tuple(frame.source for frame in allocation.stack.frames() if frame.source)
            finding = Finding("leak", "", 0, message, frames=places)
            if is_known(finding):
                continue
            text = "\n".join(host_lines(finding, {"it is from": allocation.stack}))
        session.report(left=(os.getpid(), allocation.number), account=text)
