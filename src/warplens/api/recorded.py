"""The public `RecordedLaunch`: a launch with its memory, to which every verb applies with nothing restated."""

import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack

from numpy.typing import NDArray

from warplens.api import capture, stored, unsaved
from warplens.api.kernel import Kernel
from warplens.api.stored import StoredLaunch
from warplens.errors import InputError, KernelFault
from warplens.launch.request import Dimensions, Progress, Request
from warplens.launch.run import Run
from warplens.launch.selection import Choice

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from warplens.api.explanation import Explanation
    from warplens.api.results import Findings
    from warplens.api.trace import Trace
    from warplens.timing.prediction import Timing
    from warplens.tracing.debugger import Debugger
    from warplens.tracing.stats import Stats

_Result = TypeVar("_Result")


class ReplayOptions(TypedDict, total=False):
    """The keywords of a launch that a recorded one leaves open. `LaunchOptions` describes them."""

    threads: int | None
    max_instructions: int | None
    schedule: int | None
    output: Callable[[str], object] | None
    progress: Progress | None


class RecordedLaunch:
    """A launch, with its memory as it was before it ran. Each method works on a fresh copy of that memory."""

    def __init__(self, internal: StoredLaunch) -> None:
        self.internal = internal

    @functools.cached_property
    def kernel(self) -> Kernel:
        """The kernel, with a copy of its module's variables."""
        return capture.restore_kernel(self.internal)

    @property
    def grid(self) -> Dimensions:
        x, y, z = self.internal.manifest["grid"]
        return x, y, z

    @property
    def block(self) -> Dimensions:
        x, y, z = self.internal.manifest["block"]
        return x, y, z

    @property
    def shared_mem(self) -> int:
        """The bytes of dynamic shared memory."""
        return int(self.internal.manifest["shared_mem"])

    def __repr__(self) -> str:
        return f"<warplens.RecordedLaunch of {self.kernel.short_name}, grid {self.grid}, block {self.block}>"

    def arrays(self) -> list[NDArray[Any] | None]:
        """Return a copy of the array that each parameter points to, or None for a parameter that is no pointer."""
        return list(capture.restore(self.internal).keywords["args"].arrays)

    def run(self, **options: Unpack[ReplayOptions]) -> list[NDArray[Any] | None]:
        """Run the launch, and return its `arrays` as it leaves them."""

        def run_copy(kernel: Kernel, **keywords: Any) -> list[NDArray[Any] | None]:
            Run(kernel.internal.launch(Request(**keywords))).finish()
            return list(keywords["args"].arrays)

        return self._replay(run_copy, options)

    def explain(self) -> "Explanation":
        """Explain the kernel, with its occupancy for this launch."""
        return self.kernel.explain(self.block, self.shared_mem)

    def check(
        self,
        *,
        stale: bool = False,
        floats: bool = False,
        schedules: int = 0,
        executor: "Executor | None" = None,
        suppress: Iterable[str] = (),
        **options: Unpack[ReplayOptions],
    ) -> "Findings":
        """Check the code and watch the launch, as `Kernel.check` does."""

        def check_copy(kernel: Kernel, **keywords: Any) -> "Findings":
            return kernel.check(
                **keywords, stale=stale, floats=floats, schedules=schedules, executor=executor, suppress=suppress
            )

        found = self._replay(check_copy, options)
        for kind in {finding.kind for finding in found if not finding.schedule}:
            unsaved.refuse_false_fault(self.internal, kind, options.get("max_instructions"))
        found.notes += capture.blind_spots(self.internal)
        return found

    def stats(self, **options: Unpack[ReplayOptions]) -> "Stats":
        """Count the launch's instructions, lanes, divergent branches and memory traffic."""
        return self._replay(Kernel.stats, options)

    def trace(
        self, *, blocks: Choice = 0, warps: Choice = "all", max_steps: int = 2_000_000, **options: Unpack[ReplayOptions]
    ) -> "Trace":
        """Record every step of some warps of some blocks."""
        return self._replay(functools.partial(Kernel.trace, blocks=blocks, warps=warps, max_steps=max_steps), options)

    def time(
        self, *, gpu: str = "h100", warm: bool = False, advice: bool = True, **options: Unpack[ReplayOptions]
    ) -> "Timing":
        """Predict the launch's time, as `Kernel.time` does. In a large uniform grid, only a sample runs."""
        return self._replay(functools.partial(Kernel.time, gpu=gpu, warm=warm, advice=advice, sample=True), options)

    def debug(self, *, floats: bool = False, **options: Unpack[ReplayOptions]) -> "Debugger":
        """Start a debugger, stopped before the first instruction of block 0."""
        return self._replay(functools.partial(Kernel.debug, floats=floats), options)

    def report(
        self, *, blocks: Choice = 0, warps: Choice = "all", gpu: str | None = None, **options: Unpack[ReplayOptions]
    ) -> str:
        """Return an HTML page with the launch's findings, counts and trace, or with a `gpu` its predicted time."""
        return self._replay(functools.partial(Kernel.report, blocks=blocks, warps=warps, gpu=gpu), options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.launch` file, which `warplens.load` and every verb of the command open."""
        stored.write_file(self.internal, Path(path))

    def _replay(self, verb: Callable[..., _Result], options: ReplayOptions) -> _Result:
        """Apply a verb to a fresh copy of the launch. A fault that comes from what was not kept is refused."""
        if unknown := [name for name in options if name not in ReplayOptions.__annotations__]:
            allowed = ", ".join(ReplayOptions.__annotations__)
            raise InputError(f"a recorded launch has its own shape and memory; it takes {allowed}, not {unknown[0]!r}")
        copy = capture.restore(self.internal)
        try:
            return verb(copy.kernel, **copy.runnable_keywords(), **options)
        except KernelFault as fault:
            unsaved.refuse_false_fault(self.internal, fault.kind, options.get("max_instructions"))
            raise
