"""The report: a single HTML page that needs nothing but a browser."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources

from warplens.checks.finding import Finding
from warplens.launch.launch import Launch
from warplens.timing.prediction import Timing
from warplens.views import sentences
from warplens.views.reading.explainer import Explainer
from warplens.views.report import data, graph, sections
from warplens.views.report.data import TracedRun
from warplens.views.report.markup import facts, left_out, text
from warplens.views.terminal import clipped

__all__ = ["TracedRun", "page"]

_MOST_INSTRUCTIONS = 8000
_SCRIPTS = ("page.js", "listing.js", "source.js", "details.js", "graph.js", "timeline.js", "search.js", "router.js")
_STATIC_ONLY = "These are the static checks only. Races and bad accesses are found by a report or a check of a launch."


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def page(
    explainer: Explainer,
    findings: Sequence[Finding],
    launch: Launch | None = None,
    recording: TracedRun | None = None,
    timing: Timing | None = None,
    is_watched: bool = False,
) -> str:
    """Return the report of a kernel. It has more sections if there is a `recording` or a `timing` of a launch.

    `is_watched` says that the findings come from a watched run, and not only from the static checks.
    """
    analysis = explainer.analysis
    kernel = analysis.kernel
    lines = analysis.shown[:_MOST_INSTRUCTIONS]
    stats = recording.stats if recording else None
    contents = data.static(explainer, lines) | {"findings": data.findings(findings[: sections.MOST_FINDINGS], launch)}
    words = b""
    parts = {"Findings": "".join(sections.findings(findings, explainer.sources))}
    if not is_watched:
        parts["Findings"] += f'<p class="dim">{_STATIC_ONLY}</p>'
    if timing and launch:
        parts |= sections.timing(timing, launch)
    rows = "".join(sections.listing(explainer, lines, findings, stats))
    parts["Listing"] = left_out(len(lines), len(analysis.shown), "instruction") + _asset("listing.html").format(
        rows=rows
    )
    if recording:
        history = recording.history
        contents["trace"], words, shown = data.steps(recording)
        total = sum(len(history.moments(warp)) for warp in history.warps) + recording.omitted
        parts["Lanes by time"] = left_out(shown, total, "step") + (_asset("timeline.html") if shown else "")
    parts["Control flow"] = left_out(graph.MOST_BLOCKS, len(set(analysis.facts.graph.blocks)), "block")
    parts["Control flow"] += _asset("graph.html").format(graph=graph.svg(analysis.facts))
    parts["Live ranges"] = _asset("ranges.html")
    if stats:
        parts["Counts"] = facts({name.replace("_", " "): f"{count:,}" for name, count in stats.as_dict().items()})
    script = "".join(map(_asset, _SCRIPTS))
    ids = {title: title.replace(" ", "-") for title in parts}
    return _asset("page.html").format(
        name=text(clipped(analysis.name, 300)),
        signature=text(clipped(kernel.signature, 2000)),
        subtitle=f"{kernel.arch} ({kernel.arch.generation})"
        + (f", {sections.launch_dimensions(launch)}" if launch else ""),
        summary=facts(sentences.summary(analysis)),
        links="".join(f'<a href="#{ids[title]}">{title}</a>' for title in parts),
        sections="".join(
            f'<section id="{ids[t]}" tabindex="-1"><h2>{t}</h2>{body}</section>' for t, body in parts.items()
        ),
        style=_asset("page.css"),
        data=data.packed(contents, words),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
