"""Gather what a kernel's HTML page shows. A launch runs with all of its observers together."""

from collections.abc import Sequence
from dataclasses import replace

from warplens.api.loaded import LoadedKernel
from warplens.api.trace import RecordedSteps, record
from warplens.checks.finding import Finding
from warplens.checks.suppression import Suppressions
from warplens.launch.launch import Launch
from warplens.launch.observers import Observer
from warplens.launch.selection import Selection
from warplens.launch.snapshot import Snapshot
from warplens.tracing.counting import Counter
from warplens.tracing.recording import StepRecorder
from warplens.tracing.stats import collect
from warplens.views import report
from warplens.views.reading.explainer import Explainer
from warplens.views.report import excerpts, sections
from warplens.views.report.excerpts import Excerpt, WarpStep

_MOST_SEARCHED_STEPS = 1_000_000
_Located = list[list[WarpStep | None]]


def unwatched(kernel: LoadedKernel, explainer: Explainer, steps: RecordedSteps | None = None) -> str:
    """Make a page that has only the static findings, and a trace if one is given."""
    recording = steps and report.TracedRun(excerpts.from_start(steps.history, steps.fault), steps.total)
    launch = steps.history.launch if steps else None
    return report.page(explainer, _unsuppressed(kernel, kernel.static_findings), launch, recording)


def traced(kernel: LoadedKernel, launch: Launch, chosen: Selection) -> str:
    """Make a page with a watched run's findings, its counts, and a trace of the chosen warps and of the findings."""
    start = Snapshot(launch)
    counter = Counter(launch)
    steps, findings = _watch(kernel, launch, chosen, excerpts.MOST_STEPS, counter)
    stats = collect(launch.executable, counter)
    shown = excerpts.from_start(steps.history, steps.fault)
    listed = findings[: sections.MOST_FINDINGS]
    located = [excerpts.steps_of(steps.history, finding) for finding in listed]
    if not all(_is_shown(at, shown) for some in located for at in some):
        start.restore()
        again = kernel.launch(replace(launch.request, output=len))
        located, more = _trace_findings(kernel, again, listed, shown)
        shown = sorted([*shown, *more], key=lambda excerpt: (excerpt.warp, excerpt.steps.start))
    recording = report.TracedRun(shown, steps.total, stats, located)
    return report.page(explainer_for(kernel, launch), findings, launch, recording, is_watched=True)


def _watch(
    kernel: LoadedKernel, launch: Launch, chosen: Selection, limit: int, *others: Observer
) -> tuple[RecordedSteps, Sequence[Finding]]:
    """Run a launch under the checker, and record at most `limit` steps of the chosen warps."""
    recorder = StepRecorder(launch, chosen, limit)
    watched = kernel.watch_beside(launch, recorder, *others)
    steps = record(recorder, watched.run)
    return steps, watched.findings(steps.fault)


def _is_shown(at: WarpStep | None, shown: Sequence[Excerpt]) -> bool:
    return at is not None and any(excerpt.has(*at) for excerpt in shown)


def _trace_findings(
    kernel: LoadedKernel, launch: Launch, findings: Sequence[Finding], shown: Sequence[Excerpt]
) -> tuple[_Located, list[Excerpt]]:
    """Run a launch again to trace the findings' warps. Return the findings' steps, and the excerpts that add them.

    After a deadlock, the excerpts also have the last steps of the other warps of its block.
    """
    sides = [(side.block, side.warp) for finding in findings for side in finding.sides]
    is_deadlock = findings[-1].kind == "deadlock"
    chosen = Selection(launch, {block for block, _ in sides}, "all" if is_deadlock else {warp for _, warp in sides})
    steps, found = _watch(kernel, launch, chosen, _MOST_SEARCHED_STEPS)
    history = steps.history
    again = {(each.kind, each.address, each.related): each for each in found}
    located: _Located = [
        excerpts.steps_of(history, again[key]) if key in again else [None] * len(finding.sides)
        for finding in findings
        for key in [(finding.kind, finding.address, finding.related)]
    ]
    wanted = [at for some in located for at in some if at]
    if is_deadlock:
        wanted += (WarpStep(warp, len(history.moments(warp)) - 1) for warp in history.warps if warp[0] == sides[-1][0])
    return located, list(excerpts.around(history, [at for at in wanted if not _is_shown(at, shown)], steps.fault))


def timed(kernel: LoadedKernel, launch: Launch, gpu: str) -> str:
    """Make a page with a watched run's findings and the launch's predicted time."""
    from warplens.timing.prediction import predict

    checker = kernel.checker.observer(launch)
    timing = predict(launch, gpu, checker, advice=True)
    findings = _unsuppressed(kernel, checker.final_findings())
    return report.page(explainer_for(kernel, launch), findings, launch, timing=timing, is_watched=True)


def explainer_for(kernel: LoadedKernel, launch: Launch) -> Explainer:
    return kernel.explainer(launch.block, launch.request.shared_mem)


def _unsuppressed(kernel: LoadedKernel, findings: list[Finding]) -> list[Finding]:
    return Suppressions().remaining(findings, kernel.sources.text)
