"""A kernel, and what can be done with it."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from numpy.typing import NDArray

from warplens.api.loaded import LoadedKernel
from warplens.checks.finding import Finding
from warplens.errors import InputError
from warplens.launch.request import Request, whole_number
from warplens.launch.run import Run
from warplens.launch.selection import Choice, Selection
from warplens.program.names import shortened

# What a plain run does not need is imported when it is used, to keep the start quick.
if TYPE_CHECKING:
    from concurrent.futures import Executor

    from warplens.api.explanation import Explanation
    from warplens.api.trace import Trace
    from warplens.timing.prediction import Timing
    from warplens.tracing.debugger import Debugger
    from warplens.tracing.stats import Stats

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
        run = Run(self.internal.launch(Request(grid, block, args, shared_mem, cooperative, threads, **options)))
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
        return self.internal.stats(Request(grid, block, args, shared_mem, cooperative, threads, **options))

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
        warm: bool = False,
        advice: bool = False,
        sample: bool = False,
        **options: Unpack[LaunchOptions],
    ) -> "Timing":
        """Run the kernel on one host thread, and predict its cycles on a GPU whose caches are empty.

        `warm` takes L2 as the same launch leaves it. `advice` replays the launch without each thing that it wastes.
        `sample` runs only some of a large grid's blocks if they are alike, so the buffers get part of the result.
        """
        from warplens.timing.prediction import predict

        launch = self.internal.launch(Request(grid, block, args, shared_mem, cooperative, 1, **options))
        return predict(launch, gpu, warm=warm, advice=advice, sample=sample)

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
        from warplens.api import pages
        from warplens.api.trace import Trace, record

        launch = self.internal.launch(Request(grid, block, args, shared_mem, cooperative, threads, **options))
        limit = whole_number("max_steps", max_steps, 1, 1 << 62)
        recording, fault = record(launch, Selection(launch, blocks, warps), limit)
        if fault:
            raise fault

        def page() -> str:
            return pages.unwatched(self.internal, pages.answers_for(self.internal, launch), recording)

        return Trace(recording, self.internal.sources, page)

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

        return Debugger(lambda: self.internal.launch(Request(grid, block, args, shared_mem, cooperative, 1, **options)))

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
        from warplens.api import pages

        if grid is None and block is None:
            return pages.unwatched(self.internal, self.internal.answers())
        launch = self.internal.launch(Request(grid or 1, block or 1, args, shared_mem, cooperative, threads, **options))
        if gpu:
            return pages.timed(self.internal, launch, gpu)
        return pages.traced(self.internal, launch, Selection(launch, blocks, warps))

    def explain(self, block: Shape | None = None, shared_mem: int = 0) -> "Explanation":
        """What it computes, its dependencies and more, without running. Occupancy is for the given block."""
        from warplens.api import pages
        from warplens.api.explanation import Explanation

        answers = self.internal.answers(block, shared_mem)
        return Explanation(answers, lambda: pages.unwatched(self.internal, answers))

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

        rules = suppression.parse(suppress)
        count = whole_number("schedules", schedules, 0, 1 << 20)
        if grid is None and block is None:
            if stale or count:
                raise InputError("stale values and schedules need a launch")
            return suppression.remaining(self.internal.static_findings, rules, self.internal.sources.text)
        from warplens.checks.dynamic.sweep import Sweep

        request = Request(grid, block, args, shared_mem, cooperative, threads, **options)
        sweep = Sweep.before(self.name, self.internal.launch(request)) if count else None
        findings, instructions, _ = self.internal.watch(request, stale)
        if sweep and instructions is not None:
            findings += sweep.findings(count, instructions, executor)
        return suppression.remaining(findings, rules, self.internal.sources.text)
