"""The observer of a watched run, and the per-kernel object that creates one for each launch."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from warplens.analysis.facts import Facts
from warplens.checks.dynamic import accesses, layout, parallel, slots, tensor_memory
from warplens.checks.dynamic.child_races import ChildRaces
from warplens.checks.dynamic.findings import Findings
from warplens.checks.dynamic.grid_effects import GridEffects
from warplens.checks.dynamic.heap import HeapHistory
from warplens.checks.dynamic.instrument import CheckerInstrument
from warplens.checks.dynamic.parent_accesses import ParentAccesses
from warplens.checks.dynamic.phases import recorder_for
from warplens.checks.dynamic.summary import remembered
from warplens.checks.finding import Finding, from_fault
from warplens.checks.static.checker import check
from warplens.errors import KernelFault
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import ResidentArguments
from warplens.launch.observers import Observer
from warplens.launch.queued import Origin
from warplens.launch.run import Run
from warplens.launch.selection import Selection
from warplens.program.module import KernelInfo
from warplens.runtime.events import Events

if TYPE_CHECKING:
    from warplens.checks.dynamic.floats.observer import FloatChecker


class LaunchChecker(Observer):
    """The observer that checks one launch. `static` has the kernel's static findings, which it merges with its own.

    It adds to `losses` the ways in which the launch has outgrown the checker's precision. If it has a checker of
    `floats`, that one's findings are merged too.
    """

    floats: "FloatChecker | None" = None

    def __init__(
        self, name: str, launch: Launch, instrument: CheckerInstrument, static: list[Finding], losses: set[str]
    ) -> None:
        self.events = Events(
            on_unit_access=accesses.on_unit_access,
            on_tensor_access=tensor_memory.on_tensor_access if instrument.summary.has_tensor_memory else None,
            on_block_start=slots.start_block,
        )
        self._losses = losses
        launch.trim_constant_banks()
        self.selection = Selection(launch)
        self.instrument = self._instrument = instrument
        self._name = name
        self.launch = launch
        self._static = static
        self._has_fences = instrument.summary.has_fences
        self.nested: dict[tuple[str, int, str], Finding] = {}
        """The first finding of each kind and place from the grids that this launch has launched."""
        self._memory = layout.CheckerMemory(launch, instrument)
        self._add_windows = functools.partial(self._memory.add_windows, launch)
        self._phases = recorder_for(launch, self._memory.checker, instrument.summary.has_trigger)
        launch.heap_watcher = history = HeapHistory(launch, self._memory) if launch.heap else None
        launch.child_watcher = self.accesses = ParentAccesses(launch, self._memory)
        self._child_races = ChildRaces(name, launch, self.accesses)
        self._findings = Findings(name, launch, instrument, self._memory, history)
        self._effects_of_children: list[GridEffects] = []

    @property
    def observers(self) -> list[Observer]:
        """The observers that a watched run starts with, in order."""
        return [self, self.floats] if self.floats else [self]

    def attach(self, worker: int) -> int:
        return self._memory.checker.address

    def on_new_windows(self) -> None:
        self._add_windows()
        if self._phases:
            self._phases.add_windows()

    def finish(self, run: Run) -> None:
        """Finish a run that has no other observer, on several threads if that can be shown to make no difference."""

        def is_harmless(memory: layout.CheckerMemory) -> bool:
            return Findings(self._name, self.launch, self._instrument, memory, None).are_reports_harmless()

        parallel.finish(run, self, self._instrument, self._memory, is_harmless, self.floats)

    def findings(self) -> list[Finding]:
        """Return the findings so far."""
        self._losses.update(self._memory.losses())
        of_floats = self.floats.findings(self._name, self._findings.place) if self.floats else []
        return [*self._findings.merged_with(self._static), *of_floats, *self.nested.values()]

    def final_findings(self) -> list[Finding]:
        """Return the findings of a launch that has run to its end, which include leaks."""
        return [*self.findings(), *self._findings.leaks()]

    def effects(self) -> list[GridEffects]:
        """Return the effects of this grid, and of the grids that it launched."""
        footprints = dict(self._memory.footprints())
        phases = self._phases.phases(footprints) if self._phases else None
        own = GridEffects(footprints, self._findings.passed_on(), self._has_fences, phases)
        return [own, *self._effects_of_children]

    def adopt_effects(self, child: "LaunchChecker", origin: Origin) -> None:
        """Take over the effects of a descendant that has run, and look for its races with the earlier ones."""
        [effects] = child.effects()
        self._effects_of_children.append(effects)
        for race in self._child_races.add(child.launch, origin, effects, child.accesses):
            self.nested.setdefault((race.kernel, race.address, f"race with {race.related}"), race)

    def findings_after(self, run: Run, fault: KernelFault | None) -> list[Finding]:
        """Return the findings of a run that is over. If a fault ended it, that is the last finding."""
        if fault is None:
            return self.final_findings()
        last = from_fault(fault, self._name, run.launch)
        if fault.kind == "deadlock":
            last = replace(last, message=last.message + self._findings.describe_spinning(run))
        return [*self.findings(), last]


class KernelChecker:
    """Creates the checkers for one kernel's launches, which share its instruments and static findings.

    `facts` is called only for what the cache does not have. If the kernel `is_prebuilt`, no note asks for a rebuild.
    """

    def __init__(self, kernel: KernelInfo, name: str, facts: Callable[[], Facts], is_prebuilt: bool = False) -> None:
        self._name = name
        self._is_prebuilt = is_prebuilt
        self._facts = facts
        static = functools.cache(lambda: check(kernel, name, facts()))
        [has_any] = remembered("static", kernel, kernel.registers, lambda: [bool(static())])
        self._static = static() if has_any else []
        self._losses: set[str] = set()
        self._instruments: dict[tuple[bool, bool, bool], CheckerInstrument] = {}

    def observer(self, launch: Launch, stale: bool = False, floats: bool = False) -> LaunchChecker:
        """Return a checker for a launch.

        With `stale`, an instruction that reads a register too early gets the old value. With `floats`, the births of
        NaNs and infinities are found too.
        """
        is_fragment = launch.request.registers is not None
        arguments = launch.request.args
        is_followed = isinstance(arguments, ResidentArguments) and arguments.is_followed
        key = (is_fragment, bool(stale), is_followed or bool(launch.lineage) or _names_malloc(launch))
        if key not in self._instruments:
            self._instruments[key] = CheckerInstrument(launch.kernel, self._facts, *key)
        checker = LaunchChecker(self._name, launch, self._instruments[key], self._static, self._losses)
        if floats:
            from warplens.checks.dynamic.floats.instrument import FloatInstrument
            from warplens.checks.dynamic.floats.observer import FloatChecker

            has_tensor_memory = launch.executable.needs.uses_tensor_memory
            checker.floats = FloatChecker(launch, FloatInstrument(self._facts, has_tensor_memory))
        return checker

    def blind_spots(self, kernel: KernelInfo) -> list[str]:
        """Describe the faults that the watched runs so far could not have found, and how to enable those checks."""
        summary = next((instrument.summary for instrument in self._instruments.values()), None)
        if not summary or summary.has_line_information or self._is_prebuilt:
            return sorted(self._losses)
        has_arrays = {"shared": kernel.static_shared, "constant": summary.indexes_constants}
        remark = "array into the next is not found without line information: use -lineinfo"
        overruns = (f"an overrun from one {space} {remark}" for space, has_any in has_arrays.items() if has_any)
        return [*sorted(self._losses), *overruns]


def _names_malloc(launch: Launch) -> bool:
    """Whether the launch has a device heap and its cubin names an allocation function."""
    image = launch.kernel.image or b""
    return launch.heap is not None and (b"\0malloc\0" in image or b"Malloc" in image)
