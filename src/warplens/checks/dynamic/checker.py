"""The observer of a watched run."""

from dataclasses import replace
from typing import NamedTuple

from warplens.analysis.facts import Facts
from warplens.checks.dynamic import accesses, layout, tensor_memory
from warplens.checks.dynamic.findings import Findings
from warplens.checks.dynamic.heap import HeapHistory
from warplens.checks.dynamic.instrument import Watching
from warplens.checks.finding import Finding, from_fault
from warplens.checks.footprint import Footprint
from warplens.errors import KernelFault
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import ResidentArguments
from warplens.launch.observers import Observer
from warplens.launch.run import Run
from warplens.launch.selection import Selection
from warplens.program.module import KernelInfo
from warplens.runtime.events import Events


class Effects(NamedTuple):
    """What a grid did to memory that is followed. By window: where it went, and a store of undefined values."""

    footprints: dict[int, Footprint]
    passed_on: dict[int, Finding]
    has_fences: bool


class LaunchChecker(Observer):
    """Watches one run. `static` has the findings that needed none."""

    events = Events(
        on_unit_access=accesses.on_unit_access,
        on_tensor_access=tensor_memory.on_tensor_access,
        on_block_start=layout.start_block,
    )

    def __init__(self, name: str, launch: Launch, instrument: Watching, static: list[Finding]) -> None:
        launch.trim_constant_banks()
        self.selection = Selection(launch)
        self.instrument = instrument
        self._name = name
        self._static = static
        self._has_fences = instrument.survey.has_fences
        self.nested: dict[tuple[str, int, str], Finding] = {}
        """The first of each that the grids which it launched had."""
        self._memory = layout.WatchMemory(launch, instrument)
        launch.heap_watcher = history = HeapHistory(launch, self._memory) if launch.heap else None
        self._findings = Findings(name, launch, instrument, self._memory, history)
        self._effects_of_children: list[Effects] = []

    def attach(self, worker: int) -> int:
        return self._memory.watch.address

    def findings(self) -> list[Finding]:
        """Those so far."""
        return [*self._findings.merged_with(self._static), *self.nested.values()]

    def final_findings(self) -> list[Finding]:
        """For a launch that has run to its end."""
        return [*self.findings(), *self._findings.leaks()]

    def effects(self) -> list[Effects]:
        """Its own, and those of the grids that it launched."""
        own = Effects(dict(self._memory.footprints()), self._findings.passed_on(), self._has_fences)
        return [own, *self._effects_of_children]

    def adopt_effects(self, child: "LaunchChecker") -> None:
        self._effects_of_children += child.effects()

    def findings_after(self, run: Run, fault: KernelFault | None) -> list[Finding]:
        """A fault that ended the run is the last."""
        if fault is None:
            return self.final_findings()
        last = from_fault(fault, self._name, run.launch)
        if fault.kind == "deadlock":
            last = replace(last, message=last.message + self._findings.spinners(run))
        return [*self.findings(), last]


class KernelChecker:
    """Keeps what one kernel's watched runs have in common."""

    def __init__(self, name: str, facts: Facts, static: list[Finding]) -> None:
        self._name = name
        self._facts = facts
        self._static = static
        self._instruments: dict[tuple[bool, bool, bool], Watching] = {}

    def observer(self, launch: Launch, stale: bool = False) -> LaunchChecker:
        is_fragment = launch.request.registers is not None
        arguments = launch.request.args
        is_followed = isinstance(arguments, ResidentArguments) and arguments.is_followed
        key = (is_fragment, bool(stale), is_followed or _names_malloc(launch))
        if key not in self._instruments:
            self._instruments[key] = Watching(launch.kernel, self._facts, *key)
        return LaunchChecker(self._name, launch, self._instruments[key], self._static)

    def blind_spots(self, kernel: KernelInfo) -> list[str]:
        """What its watched runs could not have found, and how they could."""
        details = next((instrument.survey.details for instrument in self._instruments.values()), None)
        if not details or not kernel.static_shared or details.has_line_information:
            return []
        return ["an overrun from one shared array into the next is not found without line information: use -lineinfo"]


def _names_malloc(launch: Launch) -> bool:
    image = launch.kernel.image or b""
    return launch.heap is not None and (b"\0malloc\0" in image or b"Malloc" in image)
