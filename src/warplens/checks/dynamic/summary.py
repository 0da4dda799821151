"""What a watched launch has to know about its kernel. This is cached, so that the code need not be analysed again."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens import cache
from warplens.analysis.facts import Facts
from warplens.checks.dynamic import phases
from warplens.checks.dynamic.modes import AccessMode
from warplens.checks.dynamic.preanalysis import PreAnalysis
from warplens.checks.dynamic.shadows import SHADOW
from warplens.checks.dynamic.shared_variables import SharedVariable
from warplens.checks.dynamic.state import Agent, GroupMember
from warplens.checks.dynamic.variable_addresses import indexed_constant_loads
from warplens.isa import Trait
from warplens.native.records import offset_of, size_of
from warplens.program.module import KernelInfo, KeyedReader
from warplens.runtime.state import SCALAR_BASES, VECTOR_BYTES, register_offset

NEVER = 1 << 62
SITES_IN_A_ROW = 16
"""The number of sites is rounded up to a multiple of this, so that a word for each makes whole rows."""


class KernelSummary(NamedTuple):
    """Plain data from a kernel's `PreAnalysis`, which describes the fields of the same names."""

    addresses: list[int]
    sites: list[int]
    """The site of the instruction at each of those addresses."""
    modes: list[tuple[int, int]]
    """Sites, each with the bits of its `AccessMode` that come from analysing the kernel."""
    intended: list[tuple[int, list[Any]]]
    """Sites, each with the fields of the shared variables that it may be intended for."""
    updates: list[int]
    groups: list[list[tuple[int, int, int]]]
    """For each load of each group, its site, and its distance from the leader in instructions and in bytes."""
    unwritten: list[tuple[int, int]]
    """The offset in `Warp` and the size of each shadow register that starts undefined."""
    granularity: int
    agents: int
    barriers: int
    hazards: int
    has_matrices: bool
    has_tensor_memory: bool
    has_bulk_copies: bool
    has_units: bool
    has_mbarriers: bool
    has_fences: bool
    has_signals: bool
    has_counted_barriers: bool
    has_trigger: bool
    has_line_information: bool
    indexes_constants: bool


def summarize(facts: Facts, analysis: PreAnalysis, hazards: int) -> KernelSummary:
    """Summarize a kernel, which has some number of static `hazards` to follow."""
    sites = analysis.sites
    details = analysis.site_facts
    on_mbarriers = {index: AccessMode.ON_MBARRIER for index, agent in analysis.issuers.items() if agent is Agent.BULK}
    return KernelSummary(
        addresses=[instruction.address for instruction in facts.code.instructions],
        sites=[sites.get(index, 0) for index in range(len(facts.code.instructions))],
        modes=[(sites[index], int(mode)) for index, mode in (details.modes | on_mbarriers).items()],
        intended=[(sites[index], sorted(variables)) for index, variables in details.intended.items()],
        updates=[sites[index] for pair in details.updates for index in pair],
        groups=[
            [(sites[index], index - group.members[0].instruction, distance) for index, distance in group.members]
            for group in analysis.load_groups
        ],
        unwritten=[
            (register_offset(register.hidden(SHADOW)), 4 if register.file in SCALAR_BASES else VECTOR_BYTES)
            for register in sorted(analysis.unwritten)
        ],
        granularity=analysis.granularity,
        agents=analysis.agents,
        barriers=len(analysis.barrier_ordinals),
        hazards=hazards,
        has_matrices=bool(analysis.matrices),
        has_tensor_memory=analysis.has_tensor_memory,
        has_bulk_copies=analysis.has_bulk_copies,
        has_units=analysis.has_units,
        has_mbarriers=analysis.has_mbarriers,
        has_fences=analysis.has_fences,
        has_signals=bool(details.signals),
        has_counted_barriers=analysis.has_counted_barriers,
        has_trigger=phases.has_trait(facts, Trait.TRIGGERS_DEPENDENTS),
        has_line_information=details.has_line_information,
        indexes_constants=bool(indexed_constant_loads(facts.semantics)),
    )


def remembered(kind: str, kernel: KernelInfo, settings: object, make: Callable[[], Sequence[object]]) -> list[Any]:
    """Cache a list that is derived from a kernel, if its code has a key that is known without reading it."""
    if not isinstance(kernel.read_code, KeyedReader):
        return list(make())
    return cache.remembered(kind, cache.digest(kernel.read_code.key(), kernel.ptx, settings), make)


class SiteTables:
    """The arrays that `CheckerState` has for a kernel's sites, as they are when a launch starts.

    `addresses` are those of the instructions that run. Each that was added to complete the kernel is a site of its own.
    """

    def __init__(self, summary: KernelSummary, addresses: NDArray[np.int64]) -> None:
        own = dict(zip(summary.addresses, summary.sites, strict=True))
        self.sites = np.array([own.get(address, -1) for address in addresses.tolist()], np.int64)
        """The site of each pc."""
        added = np.flatnonzero(self.sites < 0)
        first = max(summary.sites, default=0) + 1
        self.sites[added] = np.arange(first, first + added.size)
        self.count = first + added.size + -(first + added.size) % SITES_IN_A_ROW
        self.modes = np.zeros(self.count, np.int64)
        for site, mode in summary.modes:
            self.modes[site] = mode
        self.intended = [frozenset(SharedVariable(*each) for each in variables) for _, variables in summary.intended]
        self.bounds = np.tile(np.array([0, NEVER, 0], np.int64), (self.count, 1))
        for number, (site, _) in enumerate(summary.intended, 1):
            self.bounds[site] = NEVER, 0, 2 * number
        self.updates = np.array([len(summary.updates) // 2, *summary.updates], np.int64)
        self.unwritten = np.array(
            [len(summary.unwritten), *(n for place in summary.unwritten for n in place)], np.int64
        )
        self.groups = np.zeros((self.count if summary.groups else 0, size_of(GroupMember) // 8), np.int64)
        for members in summary.groups:
            self._link(members)

    def _link(self, members: list[tuple[int, int, int]]) -> None:
        sites, distances, displacements = map(list, zip(*members, strict=True))
        fields = {"next": [*sites[1:], 0], "distance": distances, "displacement": displacements}
        for name, values in (fields | {"members": [len(sites)], "last": sites[-1:], "start": [NEVER]}).items():
            self.groups[sites, offset_of(GroupMember, name) // 8] = values
