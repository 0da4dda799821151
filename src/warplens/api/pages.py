"""Gather what a kernel's HTML page shows. A launch runs once, with all of its observers together."""

from warplens.analysis.explanation import Analysis
from warplens.api.loaded import LoadedKernel
from warplens.checks import suppression
from warplens.checks.finding import Finding
from warplens.launch.launch import Launch
from warplens.launch.run import Run
from warplens.launch.selection import Selection
from warplens.tracing.counting import Counter
from warplens.tracing.history import History
from warplens.tracing.recording import StepRecorder
from warplens.tracing.stats import collect
from warplens.views import report
from warplens.views.report.data import MOST_STEPS


def unwatched(kernel: LoadedKernel, analysis: Analysis, recording: report.Recording | None = None) -> str:
    """With the static findings only."""
    return report.page(analysis, kernel.sources, _unsuppressed(kernel, kernel.static_findings), recording)


def traced(kernel: LoadedKernel, launch: Launch, chosen: Selection) -> str:
    checker = kernel.checker.observer(launch)
    counter = Counter(launch)
    recorder = StepRecorder(launch, chosen, MOST_STEPS)
    run = Run(launch, checker, counter, recorder)
    history = History(launch)
    fault = history.record(recorder.chunks(run))
    findings = _unsuppressed(kernel, checker.findings_after(run, fault))
    recording = report.Recording(history, recorder.omitted, collect(launch.executable, counter))
    return report.page(analysis_of(kernel, launch), kernel.sources, findings, recording, is_watched=True)


def timed(kernel: LoadedKernel, launch: Launch, gpu: str) -> str:
    from warplens.timing.prediction import predict

    checker = kernel.checker.observer(launch)
    timing = predict(launch, gpu, checker)
    findings = _unsuppressed(kernel, checker.findings())
    return report.page(analysis_of(kernel, launch), kernel.sources, findings, timing=timing, is_watched=True)


def analysis_of(kernel: LoadedKernel, launch: Launch) -> Analysis:
    return kernel.analysis(launch.block, launch.request.shared_mem)


def _unsuppressed(kernel: LoadedKernel, findings: list[Finding]) -> list[Finding]:
    return suppression.remaining(findings, [], kernel.sources.text)
