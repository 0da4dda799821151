"""A kernel, and what can be done with it."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from numpy.typing import NDArray

from warplens.checks.finding import Finding, from_fault
from warplens.errors import InputError
from warplens.machine.launch import Launch, Program, Request, block_dimensions, whole_number
from warplens.machine.module_memory import ModuleMemory
from warplens.machine.run import Run
from warplens.machine.selection import Choice, Selection
from warplens.program import module as program
from warplens.program.names import shortened, split_signature
from warplens.views.sources import Sources

# What a plain run does not need is imported when it is used, to keep the start quick.
if TYPE_CHECKING:
    from concurrent.futures import Executor

    from warplens.analysis.facts import Facts
    from warplens.api.explanation import Explanation
    from warplens.api.trace import Trace
    from warplens.checks.watched import Watcher
    from warplens.timing.prediction import Timing
    from warplens.tracing.debugger import Debugger
    from warplens.tracing.stats import Stats
    from warplens.views.report import Recording

Shape = int | Sequence[int]


class LaunchOptions(TypedDict, total=False):
    """The further keywords of every launch. docs/api.md describes them."""

    max_instructions: int | None
    stack_size: int | None
    constants: Mapping[int, Any]
    registers: Mapping[str, Any] | None
    cluster: Shape | None
    schedule: int | None
    progress: Callable[[int, int, int], None] | None
    output: Callable[[str], object] | None


class Kernel:
    """A GPU function. Call it to run it."""

    def __init__(
        self, kernel: program.Kernel, sources: Mapping[str, str], memory_of: Callable[[program.Data], ModuleMemory]
    ) -> None:
        self._kernel, self._sources, self._memory_of = kernel, Sources(sources), memory_of

    @functools.cached_property
    def name(self) -> str:
        """The name as the source has it, with namespaces and template arguments."""
        return split_signature(self._kernel.signature)[0]

    @functools.cached_property
    def short_name(self) -> str:
        """The name, abridged if it is long. It then ends in a checksum such as `#3fa9c1`, which finds it too."""
        return shortened(self.name)

    @property
    def symbol(self) -> str:
        """The mangled name."""
        return self._kernel.name

    @property
    def signature(self) -> str:
        return self._kernel.signature

    @property
    def arch(self) -> str:
        return str(self._kernel.arch)

    @property
    def registers(self) -> int | None:
        """The registers that each thread is given, if the input says."""
        return self._kernel.registers

    @property
    def shared_bytes(self) -> int | None:
        """The static shared memory of a block, if the input says."""
        return self._kernel.static_shared

    @property
    def stack_bytes(self) -> int | None:
        """The local memory of a thread, if the input says."""
        return self._kernel.stack

    def __repr__(self) -> str:
        return f"<warplens.Kernel {self.signature} for {self.arch}>"

    def __call__(
        self,
        grid: Shape,
        block: Shape,
        args: Sequence[object] = (),
        shared_mem: int = 0,
        cooperative: bool = False,
        threads: int | None = None,
        **options: Unpack[LaunchOptions],
    ) -> dict[str, NDArray[Any]] | None:
        """Run the kernel. Arrays are device buffers and are updated in place; scalars are passed by value.

        With `registers=`, it runs a fragment from those values, and returns the registers that it ends with.
        """
        run = Run(self._launch(Request(grid, block, args, shared_mem, cooperative, threads, **options)))
        run.finish()
        return None if options.get("registers") is None else run.final_registers()

    def stats(
        self,
        grid: Shape,
        block: Shape,
        args: Sequence[object] = (),
        shared_mem: int = 0,
        cooperative: bool = False,
        threads: int | None = None,
        **options: Unpack[LaunchOptions],
    ) -> "Stats":
        """Run the kernel, and count its instructions, lanes, divergent branches and memory traffic."""
        return self._stats(Request(grid, block, args, shared_mem, cooperative, threads, **options))

    def _stats(self, request: Request) -> "Stats":
        from warplens.tracing.counting import Counter
        from warplens.tracing.stats import collect

        launch = self._launch(request)
        Run(launch, counter := Counter(launch)).finish()
        return collect(launch.executable, counter)

    def time(
        self,
        grid: Shape,
        block: Shape,
        args: Sequence[object] = (),
        shared_mem: int = 0,
        cooperative: bool = False,
        threads: int | None = None,
        *,
        gpu: str = "h100",
        **options: Unpack[LaunchOptions],
    ) -> "Timing":
        """Run the kernel on one host thread, and predict its cycles on a GPU whose caches are empty."""
        from warplens.timing.prediction import predict

        return predict(self._launch(Request(grid, block, args, shared_mem, cooperative, 1, **options)), gpu)

    def trace(
        self,
        grid: Shape,
        block: Shape,
        args: Sequence[object] = (),
        shared_mem: int = 0,
        cooperative: bool = False,
        threads: int | None = None,
        *,
        blocks: Choice = 0,
        warps: Choice = "all",
        max_steps: int = 2_000_000,
        **options: Unpack[LaunchOptions],
    ) -> "Trace":
        """Run the kernel, and record every step of some warps of some blocks."""
        from warplens.api.trace import Trace, record

        launch = self._launch(Request(grid, block, args, shared_mem, cooperative, threads, **options))
        limit = whole_number("max_steps", max_steps, 1, 1 << 62)
        recording, fault = record(launch, Selection(launch, blocks, warps), limit, counting=False)
        if fault:
            raise fault
        return Trace(recording, self._sources, lambda: self._page(self.check(), recording))

    def debug(
        self,
        grid: Shape,
        block: Shape,
        args: Sequence[object] = (),
        shared_mem: int = 0,
        cooperative: bool = False,
        threads: int | None = None,
        **options: Unpack[LaunchOptions],
    ) -> "Debugger":
        """A debugger, stopped before the first instruction of block 0. It uses one host thread."""
        from warplens.tracing.debugger import Debugger

        return Debugger(lambda: self._launch(Request(grid, block, args, shared_mem, cooperative, 1, **options)))

    def report(
        self,
        grid: Shape | None = None,
        block: Shape | None = None,
        args: Sequence[object] = (),
        shared_mem: int = 0,
        cooperative: bool = False,
        threads: int | None = None,
        *,
        blocks: Choice = 0,
        warps: Choice = "all",
        gpu: str | None = None,
        **options: Unpack[LaunchOptions],
    ) -> str:
        """One HTML page. With a launch it has counts, a trace, and the findings of a watched run, a fault among them.

        With a `gpu`, the launch's predicted time and its pipeline take the place of the counts and the trace.
        """
        from warplens.api.trace import record
        from warplens.views import report
        from warplens.views.report.data import MOST_STEPS

        if grid is None and block is None:
            return self._page(self.check())
        request = Request(grid or 1, block or 1, args, shared_mem, cooperative, threads, **options)
        launch = self._launch(request)
        with launch.undone():
            findings = self._watch(replace(request, output=len))
        if gpu:
            timing = self.time(grid or 1, block or 1, args, shared_mem, cooperative, gpu=gpu, **options)
            analysis = self.explain(block, shared_mem)._analysis
            return report.page(analysis, self._sources, findings, timing=timing, is_watched=True)
        recording, fault = record(launch, Selection(launch, blocks, warps), MOST_STEPS, counting=True)
        if fault and not any(finding.kind == fault.kind for finding in findings):
            findings.append(from_fault(fault, self.name, launch))
        return self._page(findings, recording, is_watched=True)

    def _watch(self, request: Request) -> list[Finding]:
        from warplens.checks import suppression

        return suppression.remaining(self._watcher.run(request).findings, [], self._sources.text)

    def explain(self, block: Shape | None = None, shared_mem: int = 0) -> "Explanation":
        """Control words, dependencies, live ranges and more, without running. Occupancy is for the given block."""
        from warplens.analysis.explanation import Analysis
        from warplens.api.explanation import Explanation
        from warplens.views import report

        threads = None if block is None else math.prod(block_dimensions(block))
        dynamic = whole_number("shared_mem", shared_mem, 0, 1 << 31)
        analysis = Analysis(self._kernel, self.name, self._facts, threads, dynamic)
        return Explanation(analysis, self._sources, lambda: report.page(analysis, self._sources, self.check()))

    def check(
        self,
        grid: Shape | None = None,
        block: Shape | None = None,
        args: Sequence[object] = (),
        shared_mem: int = 0,
        cooperative: bool = False,
        threads: int | None = None,
        *,
        stale: bool = False,
        schedules: int = 0,
        executor: "Executor | None" = None,
        suppress: Iterable[str] = (),
        **options: Unpack[LaunchOptions],
    ) -> list[Finding]:
        """What is wrong with the code, and with a launch what a watched run finds. A fault comes back as a finding.

        With `stale`, an instruction that comes too early reads the old value, as on a GPU. `schedules` runs the launch
        again under that many seeded orders, on an `executor` if there is one. docs/checks.md describes `suppress`.
        """
        from warplens.checks import suppression

        rules, count = suppression.parse(suppress), whole_number("schedules", schedules, 0, 1 << 20)
        if grid is None and block is None:
            if stale or count:
                raise InputError("stale values and schedules need a launch")
            return suppression.remaining(self._static_findings, rules, self._sources.text)
        from warplens.checks.sweep import Sweep

        request = Request(grid, block, args, shared_mem, cooperative, threads, **options)
        sweep = Sweep.before(self.name, self._launch(request)) if count else None
        findings, instructions = self._watcher.run(request, stale)
        if sweep and instructions is not None:
            findings += sweep.findings(count, instructions, executor)
        return suppression.remaining(findings, rules, self._sources.text)

    @functools.cached_property
    def _static_findings(self) -> list[Finding]:
        from warplens.checks import static

        return static.check(self._kernel, self.name, self._facts)

    @functools.cached_property
    def _watcher(self) -> "Watcher":
        from warplens.checks.watched import Watcher

        return Watcher(self.name, self._program, self._facts, self._static_findings)

    def _page(self, findings: list[Finding], recording: "Recording | None" = None, is_watched: bool = False) -> str:
        from warplens.views import report

        launch = recording and recording.history.launch
        explanation = self.explain(launch.block, launch.request.shared_mem) if launch else self.explain()
        return report.page(explanation._analysis, self._sources, findings, recording, is_watched=is_watched)

    @functools.cached_property
    def _facts(self) -> "Facts":
        from warplens.analysis.facts import Facts

        return Facts(self._kernel.code)

    def _launch(self, request: Request) -> Launch:
        return Launch(self._program, request)

    @functools.cached_property
    def _program(self) -> Program:
        return Program(self._kernel, self._memory_of(self._kernel.data) if self._kernel.data else None)
