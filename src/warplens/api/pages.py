"""Gather what a kernel's HTML page shows. A launch runs once, with all of its observers together."""

from dataclasses import replace

from warplens.api.loaded import LoadedKernel
from warplens.checks import suppression
from warplens.checks.finding import Finding
from warplens.errors import KernelFault
from warplens.launch.launch import Launch
from warplens.launch.run import Run
from warplens.launch.selection import Selection
from warplens.launch.snapshot import Snapshot
from warplens.tracing.counting import Counter
from warplens.tracing.history import History
from warplens.tracing.recording import StepRecorder
from warplens.tracing.stats import collect
from warplens.views import report
from warplens.views.reading.explainer import Explainer
from warplens.views.report.data import MOST_STEPS


def unwatched(kernel: LoadedKernel, explainer: Explainer, recording: report.TracedRun | None = None) -> str:
    """Make a page that has only the static findings, and a trace if one is given."""
    launch = recording.history.launch if recording else None
    return report.page(explainer, _unsuppressed(kernel, kernel.static_findings), launch, recording)


def traced(kernel: LoadedKernel, launch: Launch, chosen: Selection) -> str:
    """Make a page with a watched run's findings, its counts, and a trace of the chosen warps."""
    start = Snapshot(launch)
    checker = kernel.checker.observer(launch)
    counter = Counter(launch)
    recorder = StepRecorder(launch, chosen, MOST_STEPS)
    run = kernel.watched_run(launch, checker, counter, recorder)
    history = History(launch)
    fault = history.record(recorder.chunks(run))
    findings = _unsuppressed(kernel, checker.findings_after(run, fault))
    recording = report.TracedRun(history, recorder.omitted, collect(launch.executable, counter), fault)
    if fault:
        recording = _around_fault(kernel, recording, fault, start)
    return report.page(explainer_for(kernel, launch), findings, launch, recording, is_watched=True)


def _around_fault(
    kernel: LoadedKernel, recording: report.TracedRun, fault: KernelFault, start: Snapshot
) -> report.TracedRun:
    """Run again to trace the block that faulted, or if that has too many steps, only the warp."""
    launch = recording.history.launch
    block, warp = launch.warp_of(fault.block, fault.thread)
    for warps in ("all", warp):
        is_endless = fault.kind in ("budget", "deadlock")
        if (block, warp) in recording.history.warps and (is_endless or not recording.omitted):
            break
        start.restore()
        again = kernel.launch(replace(launch.request, output=len))
        recorder = StepRecorder(again, Selection(again, block, warps), MOST_STEPS)
        history = History(again)
        # The checker runs again too: it changes the order of warps, and so perhaps which of them faults first.
        history.record(recorder.chunks(Run(again, kernel.checker.observer(again), recorder)))
        recording = recording._replace(history=history, omitted=recorder.omitted)
    return recording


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
    return suppression.remaining(findings, [], kernel.sources.text)
