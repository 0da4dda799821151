"""The state behind the public `Module` and `Kernel`, which the command line and `dropin` also use.

Each public object has one of these as its `internal` attribute, which is no part of the public interface.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from warplens.checks.finding import Finding
from warplens.errors import InputError, KernelFault
from warplens.launch.launch import Launch
from warplens.launch.memory.module_memory import ModuleMemory
from warplens.launch.program import Program
from warplens.launch.queued import Origin
from warplens.launch.relaunching import Relauncher
from warplens.launch.request import Request, block_dimensions, whole_number
from warplens.launch.run import Run
from warplens.program.module import KernelInfo, ModuleData, ModuleInfo
from warplens.program.names import split_signature
from warplens.views.sources import Sources

# Modules that a plain run does not need are imported on first use, to keep start-up quick.
if TYPE_CHECKING:
    from warplens.analysis.explanation import Analysis
    from warplens.analysis.facts import Facts
    from warplens.checks.dynamic.checker import KernelChecker, LaunchChecker
    from warplens.checks.dynamic.grid_effects import GridEffects
    from warplens.launch.observers import Observer
    from warplens.tracing.cursor import WatchedRun
    from warplens.tracing.stats import Stats
    from warplens.views.reading.explainer import Explainer


class WatchedResult(NamedTuple):
    """The outcome of a watched run. `instructions` counts its warp instructions, and is None after a fault."""

    findings: list[Finding]
    instructions: int | None
    effects: "list[GridEffects]"


class LoadedModule:
    """An input, with the memory of its cubins' variables. That memory is allocated on first use."""

    def __init__(self, info: ModuleInfo, new_memory: Callable[[ModuleData], ModuleMemory]) -> None:
        self.info = info
        self._new_memory = new_memory
        self._memories: dict[ModuleData, ModuleMemory] = {}
        self._siblings: dict[ModuleData, list[KernelInfo]] = {}

    @functools.cached_property
    def symbols(self) -> set[str]:
        return {kernel.name for kernel in self.info.kernels}

    def memory_of(self, data: ModuleData) -> ModuleMemory:
        if data not in self._memories:
            self._memories[data] = self._new_memory(data)
        return self._memories[data]

    def kernels_of(self, data: ModuleData) -> list[KernelInfo]:
        """List the kernels of the cubin that has some data, in the cubin's order, or none if some were not loaded."""
        if data not in self._siblings:
            by_name = {kernel.name: kernel for kernel in self.info.kernels if kernel.data is data}
            self._siblings[data] = [by_name[name] for name in data.kernels] if len(by_name) == len(data.kernels) else []
        return self._siblings[data]

    def owner_of(self, variable: str) -> ModuleMemory:
        """Find the memory of the cubin that defines a variable."""
        for data in self.info.data():
            if variable in data.variables:
                return self.memory_of(data)
        raise InputError(f"there is no variable {variable!r} in this input")


class LoadedKernel:
    """A kernel, with its analyses and its compiled code. Each is made when it is first needed."""

    def __init__(self, info: KernelInfo, module: LoadedModule) -> None:
        self.info = info
        self.sources = Sources(module.info.sources)
        self._module = module
        self._launched: dict[str, LoadedKernel] = {}

    @functools.cached_property
    def name(self) -> str:
        return split_signature(self.info.signature)[0]

    @property
    def module_info(self) -> ModuleInfo:
        return self._module.info

    @functools.cached_property
    def program(self) -> Program:
        if not (data := self.info.data):
            return Program(self.info, None)
        return Program(self.info, self._module.memory_of(data), functools.partial(self._module.kernels_of, data))

    @functools.cached_property
    def relauncher(self) -> Relauncher:
        return Relauncher(self.program)

    @functools.cached_property
    def facts(self) -> "Facts":
        from warplens.analysis.facts import Facts

        return Facts(self.info.code)

    @functools.cached_property
    def static_findings(self) -> list[Finding]:
        from warplens.checks.static import checker

        return checker.check(self.info, self.name, self.facts)

    @functools.cached_property
    def checker(self) -> "KernelChecker":
        from warplens.checks.dynamic.checker import KernelChecker

        return KernelChecker(self.info, self.name, lambda: self.facts, self.module_info.is_prebuilt)

    def forget_analyses(self) -> None:
        """Free the analyses and the decoded code, so that going through many kernels takes little memory."""
        vars(self).pop("facts", None)
        self.info.forget_code()

    def analysis(self, block: Any = None, shared_mem: int = 0) -> "Analysis":
        from warplens.analysis.explanation import Analysis

        threads = None if block is None else math.prod(block_dimensions(block))
        dynamic = whole_number("shared_mem", shared_mem, 0, 1 << 31)
        return Analysis(self.info, self.name, self.facts, threads, dynamic)

    def explainer(self, block: Any = None, shared_mem: int = 0) -> "Explainer":
        from warplens.views.reading.explainer import Explainer

        return Explainer(self.analysis(block, shared_mem), self.sources)

    def launch(self, request: Request) -> Launch:
        return Launch(self.program, request)

    def stats(self, request: Request) -> "Stats":
        from warplens.tracing.counting import Counter
        from warplens.tracing.stats import collect

        launch = self.launch(request)
        counter = Counter(launch)
        Run(launch, counter).finish()
        return collect(launch.executable, counter)

    def watch(
        self, request: Request, stale: bool = False, others: "Sequence[Observer]" = (), floats: bool = False
    ) -> WatchedResult:
        """Run a launch under the checker, and under any `others`."""
        launch = self.launch(request)
        checker = self.checker.observer(launch, stale, floats)
        run = self.watched_run(launch, checker, *others)
        try:
            if others:
                run.finish()
            else:
                checker.finish(run)
        except KernelFault as fault:
            return WatchedResult(checker.findings_after(run, fault), None, checker.effects())
        return WatchedResult(checker.final_findings(), run.retired, checker.effects())

    def watched_run(self, launch: Launch, checker: "LaunchChecker", *others: "Observer") -> Run:
        """Prepare a run under the checker, which also watches the grids that the kernel launches."""
        return Run(launch, *checker.observers, *others, run_child=functools.partial(self._watch_child, checker))

    def watch_beside(
        self, launch: Launch, recorder: "Observer", *others: "Observer", floats: bool = False
    ) -> "WatchedRun[Finding]":
        """Prepare a run under the checker and a recorder of steps, so that its findings can be located in the trace."""
        from warplens.checks.dynamic.report_steps import ReportSteps
        from warplens.checks.suppression import Suppressions
        from warplens.tracing.cursor import WatchedRun

        checker = self.checker.observer(launch, floats=floats)
        others += (checker.floats.step_counter(recorder.selection),) if checker.floats else ()
        run = self.watched_run(launch, checker, recorder, ReportSteps(recorder.selection), *others)

        def findings(fault: KernelFault | None) -> list[Finding]:
            return Suppressions().remaining(checker.findings_after(run, fault), self.sources.text)

        return WatchedRun(run, findings)

    def _watch_child(self, parent: "LaunchChecker", child: Launch, origin: Origin) -> int:
        """Watch a child grid. Its findings keep their source lines, and move to the call in this kernel behind it."""
        if child.kernel.name not in self._launched:
            self._launched[child.kernel.name] = LoadedKernel(child.kernel, self._module)
        checker = self._launched[child.kernel.name].checker.observer(child, floats=bool(parent.floats))
        try:
            return Run(child, *checker.observers).finish_own_grid()
        finally:
            parent.adopt_effects(checker, origin)
            for found in checker.findings():
                message = f"at {found.address:#x} in {child.kernel.title}, which this call launches: {found.message}"
                moved = Finding(found.kind, self.name, origin.address, message, found.remedy, found.source)
                parent.nested.setdefault((found.kernel, found.address, found.kind), moved)
