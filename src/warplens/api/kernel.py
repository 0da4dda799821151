"""The public `Kernel`: its properties, and the methods that run, check, trace, time and explain it."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from numpy.typing import NDArray

from warplens.api import listeners
from warplens.api.launch_options import LaunchOptions, Positional, Sizes, request_for
from warplens.api.loaded import LoadedKernel
from warplens.errors import InputError
from warplens.launch.output import OutputOfReruns
from warplens.launch.request import whole_number
from warplens.launch.run import Run
from warplens.launch.selection import Choice, Selection
from warplens.program.names import shortened

# Modules that a plain run does not need are imported on first use, to keep start-up quick.
if TYPE_CHECKING:
    from concurrent.futures import Executor

    from warplens.api.explanation import Explanation
    from warplens.api.results import Findings
    from warplens.api.trace import Trace
    from warplens.timing.prediction import Timing
    from warplens.tracing.debugger import Debugger
    from warplens.tracing.stats import Stats


class Kernel:
    """A GPU function. Call it to run it.

    Every method that launches it takes a grid, a block and the kernel's arguments, and the keywords of `LaunchOptions`.
    """

    def __init__(self, internal: LoadedKernel) -> None:
        self.internal = internal

    @property
    def name(self) -> str:
        """The name as the source has it, with namespaces and template arguments."""
        return self.internal.name

    @functools.cached_property
    def short_name(self) -> str:
        """The name, abridged if it is long. It then ends in a checksum such as `#3fa9c1`, which finds it too."""
        return shortened(self.name)

    @property
    def symbol(self) -> str:
        """The mangled name."""
        return self.internal.info.name

    @property
    def signature(self) -> str:
        return self.internal.info.signature

    @property
    def arch(self) -> str:
        return str(self.internal.info.arch)

    @property
    def registers(self) -> int | None:
        """The registers that each thread is given, if the input says."""
        return self.internal.info.registers

    @property
    def shared_bytes(self) -> int | None:
        """The static shared memory of a block, if the input says."""
        return self.internal.info.static_shared

    @property
    def stack_bytes(self) -> int | None:
        """The local memory of a thread, if the input says."""
        return self.internal.info.stack

    def __repr__(self) -> str:
        return f"<warplens.Kernel {self.signature} for {self.arch}>"

    def __call__(
        self,
        grid: Sizes,
        block: Sizes,
        args: Sequence[object] = (),
        *more: Positional,
        **options: Unpack[LaunchOptions],
    ) -> dict[str, NDArray[Any]] | None:
        """Run the kernel. Arrays are device buffers and are updated in place; scalars are passed by value.

        With `registers=`, it runs a fragment from those values, and returns the registers that it ends with.
        """
        request = request_for(grid, block, args, more, options)
        if request.registers is None and not listeners.active:
            self.internal.relauncher.run(request)
            return None
        launch = self.internal.launch(request)
        if request.registers is None:
            request = replace(launch.request, args=launch.space.inherited(launch.parameters))
            for receiver in listeners.expect(self.internal, wait=lambda: None):
                receiver(listeners.PendingLaunch(self.internal, request))
        run = Run(launch)
        run.finish()
        return None if options.get("registers") is None else run.final_registers()

    def stats(
        self,
        grid: Sizes,
        block: Sizes,
        args: Sequence[object] = (),
        *more: Positional,
        **options: Unpack[LaunchOptions],
    ) -> "Stats":
        """Run the kernel, and count its instructions, lanes, divergent branches and memory traffic."""
        from warplens.api.results import ShownStats

        return ShownStats(**vars(self.internal.stats(request_for(grid, block, args, more, options))))

    def time(
        self,
        grid: Sizes,
        block: Sizes,
        args: Sequence[object] = (),
        *more: Positional,
        gpu: str = "h100",
        warm: bool = False,
        advice: bool = False,
        sample: bool = False,
        **options: Unpack[LaunchOptions],
    ) -> "Timing":
        """Run the kernel on one host thread, and predict its cycles on a GPU whose caches are empty.

        `warm` starts with L2 as the same launch would leave it. `advice` estimates the cost of each inefficiency, by
        simulating the launch without it. `sample` runs only some of a large grid's blocks if they are alike, so the
        buffers get only part of the result.
        """
        from warplens.api.shown_timing import ShownTiming
        from warplens.timing.prediction import predict

        launch = self.internal.launch(replace(request_for(grid, block, args, more, options), threads=1))
        return ShownTiming(**vars(predict(launch, gpu, warm=warm, advice=advice, sample=sample)))

    def trace(
        self,
        grid: Sizes,
        block: Sizes,
        args: Sequence[object] = (),
        *more: Positional,
        blocks: Choice = 0,
        warps: Choice = "all",
        max_steps: int = 2_000_000,
        **options: Unpack[LaunchOptions],
    ) -> "Trace":
        """Run the kernel, and record every step of some warps of some blocks."""
        from warplens.api import pages
        from warplens.api.trace import Trace, record_plainly

        launch = self.internal.launch(request_for(grid, block, args, more, options))
        limit = whole_number("max_steps", max_steps, 1, 1 << 62)
        recording = record_plainly(launch, Selection(launch, blocks, warps), limit)
        if recording.fault:
            raise recording.fault

        def page() -> str:
            return pages.unwatched(self.internal, pages.explainer_for(self.internal, launch), recording)

        return Trace(recording, self.internal.sources, page)

    def debug(
        self,
        grid: Sizes,
        block: Sizes,
        args: Sequence[object] = (),
        *more: Positional,
        floats: bool = False,
        **options: Unpack[LaunchOptions],
    ) -> "Debugger":
        """Start a debugger on one host thread, stopped before the first instruction of block 0.

        With `floats`, its findings include those of `check(floats=True)`.
        """
        from warplens.tracing.debugger import Debugger

        request = replace(request_for(grid, block, args, more, options), threads=1)
        output = OutputOfReruns(request.output)
        kernel = self.internal
        watch = functools.partial(kernel.watch_beside, floats=floats)
        return Debugger(lambda: kernel.launch(replace(request, output=output.for_next_run())), watch)

    def report(
        self,
        grid: Sizes | None = None,
        block: Sizes | None = None,
        args: Sequence[object] = (),
        *more: Positional,
        blocks: Choice = 0,
        warps: Choice = "all",
        gpu: str | None = None,
        **options: Unpack[LaunchOptions],
    ) -> str:
        """Return an HTML page. With a launch it has counts, a trace and a watched run's findings, including any fault.

        With a `gpu`, the launch's predicted time and its pipeline take the place of the counts and the trace.
        """
        from warplens.api import pages
        from warplens.views.notebook import Page

        request = request_for(grid or 1, block or 1, args, more, options)
        if grid is None and block is None:
            return Page(pages.unwatched(self.internal, self.internal.explainer()))
        launch = self.internal.launch(request)
        if gpu:
            return Page(pages.timed(self.internal, launch, gpu))
        return Page(pages.traced(self.internal, launch, Selection(launch, blocks, warps)))

    def explain(self, block: Sizes | None = None, shared_mem: int = 0) -> "Explanation":
        """Explain the kernel without running it: what it computes, its dependencies, and its occupancy for `block`."""
        from warplens.api import pages
        from warplens.api.explanation import Explanation

        explainer = self.internal.explainer(block, shared_mem)
        return Explanation(explainer, lambda: pages.unwatched(self.internal, explainer))

    def check(
        self,
        grid: Sizes | None = None,
        block: Sizes | None = None,
        args: Sequence[object] = (),
        *more: Positional,
        stale: bool = False,
        floats: bool = False,
        schedules: int = 0,
        executor: "Executor | None" = None,
        suppress: Iterable[str] = (),
        **options: Unpack[LaunchOptions],
    ) -> "Findings":
        """Check the code, and with a launch also watch it run. A fault is returned as a finding.

        With `stale`, an instruction that comes too early reads the old value, as on a GPU. `schedules` runs the launch
        again under that many seeded orders, on an `executor` if there is one. docs/checks.md describes `suppress`.
        With `floats`, it also finds where the NaNs and infinities that the launch stores are born.
        """
        from warplens.api.results import Findings
        from warplens.checks.suppression import Suppressions

        kernel = self.internal
        request = request_for(grid, block, args, more, options)
        rules = Suppressions(suppress)
        count = whole_number("schedules", schedules, 0, 1 << 20)
        if grid is None and block is None:
            if stale or count or floats:
                raise InputError("stale values, floats and schedules need a launch")
            remaining = rules.remaining(kernel.static_findings, kernel.sources.text)
            return Findings(remaining, kernel, rules.notes())
        from warplens.checks.dynamic.sweep import Sweep

        sweep = Sweep.before(self.name, kernel.launch(request)) if count else None
        findings, instructions, _ = kernel.watch(request, stale, floats=floats)
        if sweep and instructions is not None:
            findings += sweep.findings(count, instructions, executor)
        remaining = rules.remaining(findings, kernel.sources.text)
        return Findings(remaining, kernel, [*kernel.checker.blind_spots(kernel.info), *rules.notes()])
