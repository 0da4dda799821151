"""The work that follows a watched launch: report its findings, and record what it did to the program's memory."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from warplens.api.loaded import LoadedKernel
from warplens.checks.finding import Finding
from warplens.checks.footprint import Footprint, Mark
from warplens.checks.structures import computed_words
from warplens.dropin import session
from warplens.dropin.checking import padding, undefined
from warplens.dropin.checking.accesses import ANY_READ, ANY_WRITE, AllocationAccess, CommandAccesses
from warplens.dropin.checking.allocations import TrackedAllocation
from warplens.dropin.checking.dependent_launches import EarlyAccess, KernelPhases
from warplens.dropin.checking.reports import announce, stack_lines
from warplens.dropin.checking.stacks import HostStack
from warplens.dropin.checking.stream_races import CheckContext
from warplens.dropin.logged_findings import log_entry
from warplens.program.addresses import WINDOW_BITS
from warplens.program.names import is_from_numba, shortened
from warplens.program.source import SourceLine
from warplens.program.types import Pointer, Scalar, Struct
from warplens.views import findings

if TYPE_CHECKING:
    from warplens.checks.dynamic.grid_effects import GridEffects
    from warplens.checks.dynamic.phases import Phases

_NOT_ON_HOST = (
    "a kernel stored values that come from unwritten memory; "
    "`exec --undefined-stores` and `pytest --warplens-undefined-stores` report such stores too"
)
_NUMBA_LINES = "findings show source lines if the kernel has `@cuda.jit(lineinfo=True)`"


def _unwritten_sources(effects: "list[GridEffects]", allocations: Mapping[int, TrackedAllocation]) -> undefined.Sources:
    """Return the allocations in which the undefined values that a launch may have read began."""
    read = (window for grid in effects for window, footprint in grid.footprints.items() if footprint.has(ANY_READ))
    return undefined.unwritten_sources(allocations[window] for window in read if window in allocations)


def _reads_unwritten_allocation(finding: Finding) -> bool:
    return finding.kind == "uninitialized" and "of allocation" in finding.message


def called_from(stack: HostStack, found: list[Finding]) -> list[Finding]:
    """Give a launch's findings the lines of the host's stack."""
    return [replace(finding, host_calls=stack.source_lines()) for finding in found]


def report_findings(
    kernel: LoadedKernel,
    found: list[Finding],
    effects: "list[GridEffects]",
    allocations: Mapping[int, TrackedAllocation],
    stack: HostStack,
) -> list[Finding]:
    """Report a launch's findings with the host's stack, and tell the session what the checker could not see.

    Return those of `found` that were reported.
    """
    stores = list(effects[0].passed_on.values())
    if stores and not session.settings().undefined_stores:
        session.blind_spot(_NOT_ON_HOST)
        stores = []
    reported = []
    candidates = [*called_from(stack, stores), *found]
    unwritten = _unwritten_sources(effects, allocations) if any(map(_reads_unwritten_allocation, candidates)) else {}
    for finding in candidates:
        sources = unwritten if _reads_unwritten_allocation(finding) else {}
        use = undefined.Use(sources, stack, finding.source)
        if not use.is_reported and report_finding(kernel, finding, stack, undefined.source_stacks(sources)):
            use.mark_reported()
            reported.append(finding)
    if is_from_numba(kernel.info.name) and not all(finding.source for finding in reported):
        session.blind_spot(_NUMBA_LINES)
    for text in kernel.checker.blind_spots(kernel.info):
        session.blind_spot(text)
    return [finding for finding in reported if finding not in stores]


def report_finding(kernel: LoadedKernel, finding: Finding, stack: HostStack, others: Mapping[str, HostStack]) -> bool:
    """Report a finding as `announce` does, with the stack of its launch and with `others` under their headings."""
    return announce(finding, _lines(kernel, finding, stack, others), kernel.sources)


def log_entry_of(kernel: LoadedKernel, finding: Finding, stack: HostStack) -> dict[str, Any]:
    return log_entry(finding, _lines(kernel, finding, stack, {}))


def _lines(kernel: LoadedKernel, finding: Finding, stack: HostStack, others: Mapping[str, HostStack]) -> list[str]:
    rows = [line.plain for line in findings.lines(finding, kernel.info.code, kernel.sources)]
    rows[-1:-1] = (row for each in {"the launch is from": stack, **others}.items() for row in stack_lines(*each))
    return [*rows[:-1], ""]


def accesses_of(effects: "list[GridEffects]", allocations: Mapping[int, TrackedAllocation]) -> list[AllocationAccess]:
    """Convert the footprints of a launch's grids from windows to allocations."""
    return [
        AllocationAccess(allocation, _within(allocation, window, footprint))
        for grid in effects
        for window, footprint in grid.footprints.items()
        if (allocation := allocations.get(window))
    ]


def record_accesses(
    kernel: LoadedKernel,
    parameters: bytes,
    effects: "list[GridEffects]",
    allocations: Mapping[int, TrackedAllocation],
    check_context: CheckContext,
) -> CommandAccesses:
    """Pass a launch's accesses to the race detector, and note where it stored undefined values.

    `allocations` maps each window to the allocation that it had while the launch ran.
    """
    name = shortened(kernel.name)
    plain = _windows_of_numbers(kernel, parameters)
    used = (allocations.get(window) for grid in effects for window in grid.footprints)
    carried = {writer for each in used if each and each.undefined for writer in each.undefined.structure_writers}
    sources = _unwritten_sources(effects, allocations) if any(grid.passed_on for grid in effects) else {}
    for grid in effects:
        for window, footprint in grid.footprints.items():
            if not (allocation := allocations.get(window)) or not allocation.undefined:
                continue
            if footprint.has(ANY_WRITE):
                allocation.undefined.last_writer = name
            if window not in plain and footprint.has(15 * Mark.WRITTEN):
                if padding.may_store_structures(kernel.info):
                    allocation.undefined.structure_writers.add(kernel.info)
                else:
                    allocation.undefined.structure_writers.clear()
            if store := grid.passed_on.get(window):
                writers = allocation.undefined.structure_writers
                writers |= carried
                if writers and grid is effects[0] and _stores_numbers(kernel, store):
                    writers.clear()
                allocation.undefined.sources = sources
                place = f" at {store.source}" if store.source else ""
                allocation.undefined.provenance = f"in {shortened(store.kernel)}{place}, {store.message}"
    accesses = accesses_of(effects, allocations)
    return check_context.record(f"`{name}`", accesses, any(grid.has_fences for grid in effects))


def _stores_numbers(kernel: LoadedKernel, store: Finding) -> bool:
    """Whether the undefined values of a kernel's store can't be padding that it has copied."""
    return padding.stores_only_numbers(kernel.info) or all(computed_words(kernel.facts, store.address) or [False])


def kernel_phases(grid: "GridEffects", allocations: Mapping[int, TrackedAllocation]) -> KernelPhases:
    """Convert the phases of a launch's own grid from windows to allocations."""
    if not (phases := grid.phases):
        return KernelPhases()
    before_wait = []
    after_trigger = []
    for window, part in phases.windows.items():
        if not (allocation := allocations.get(window)):
            continue
        if part.before_wait.has(ANY_READ | ANY_WRITE):
            source_at = functools.partial(_source_before_wait, phases, allocation, window)
            before_wait.append(EarlyAccess(allocation, _within(allocation, window, part.before_wait), source_at))
        after_trigger.append(AllocationAccess(allocation, _within(allocation, window, part.after_trigger)))
    return KernelPhases(before_wait, after_trigger, phases.has_trigger, phases.waits_first)


def _source_before_wait(phases: "Phases", allocation: TrackedAllocation, window: int, offset: int) -> SourceLine | None:
    return phases.instruction_before_wait(window, allocation.address + offset - (window << WINDOW_BITS)).source


def _within(allocation: TrackedAllocation, window: int, footprint: Footprint) -> Footprint:
    """Count a footprint's words from the start of its allocation, and not from the start of its window."""
    return footprint._replace(first=footprint.first + ((window << WINDOW_BITS) - allocation.address) // 4)


def _windows_of_numbers(kernel: LoadedKernel, parameters: bytes) -> set[int]:
    """Return the windows that parameters point into with a type that has no padding.

    A `char*` does not count, because it may point to anything.
    """
    found = set()
    for parameter in kernel.info.parameters or ():
        target = parameter.type.target if isinstance(parameter.type, Pointer) else None
        is_full = isinstance(target, Struct) and sum(field.type.size for field in target.fields) == target.size
        if is_full or isinstance(target, Scalar) and target.size > 1:
            found.add(int.from_bytes(parameters[parameter.offset :][:8], "little") >> WINDOW_BITS)
    return found
