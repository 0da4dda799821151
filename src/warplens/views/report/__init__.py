"""The report: a single HTML page that needs nothing but a browser."""

import base64
import hashlib
import itertools
from collections.abc import Collection, Sequence
from importlib import resources

from warplens import collector
from warplens.analysis.explanation import ExplainedInstruction
from warplens.checks.finding import Finding
from warplens.launch.launch import Launch
from warplens.timing.prediction import Timing
from warplens.views import sentences
from warplens.views.reading.explainer import Explainer
from warplens.views.report import data, excerpts, graph, sections
from warplens.views.report.data import TracedRun
from warplens.views.report.markup import facts, left_out, text
from warplens.views.terminal import clipped, counted

__all__ = ["TracedRun", "page"]

_MOST_INSTRUCTIONS = 8000
_AROUND_FINDING = 40
_SCRIPTS = ("page", "listing", "source", "details", "graph", "divergence", "timeline", "search", "router")
_STATIC_ONLY = "These are the static checks only. Races and bad accesses are found by a report or a check of a launch."


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def _kept_lines(lines: Sequence[ExplainedInstruction], wanted: Collection[int]) -> list[ExplainedInstruction]:
    """Cut a long listing down to the instructions around some wanted addresses, and as many of the first as fit."""
    reach = min(_AROUND_FINDING, _MOST_INSTRUCTIONS // (4 * len(wanted) or 1))
    centres = (position for position, line in enumerate(lines) if line.address in wanted)
    kept = {position for centre in centres for position in range(max(centre - reach, 0), centre + reach + 1)}
    others = (position for position in range(len(lines)) if position not in kept)
    kept.update(list(itertools.islice(others, max(_MOST_INSTRUCTIONS - len(kept), 0))))
    return [line for position, line in enumerate(lines) if position in kept]


def _linked_addresses(findings: Sequence[Finding], timing: Timing | None) -> set[int]:
    """Return the addresses that findings, advice and the table of stalls lead to."""
    found = {address for each in findings[: sections.MOST_FINDINGS] for address in (each.address, *each.related)}
    if timing:
        found.update(each.address for each in sections.worst_instructions(timing))
        found.update(each.address for each in timing.advice if each.address is not None)
    return found


def _cut_note(shown: int, total: int, noun: str) -> str:
    text = f"This shows {shown:,} of {counted(total, noun)}: the first ones, and those around findings."
    return f'<p class="cut">{text}</p>' if shown < total else ""


@collector.paused()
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
    lines = _kept_lines(analysis.shown, _linked_addresses(findings, timing))
    stats = recording.stats if recording else None
    contents = data.static(explainer, lines) | {
        "findings": data.findings(findings[: sections.MOST_FINDINGS], recording)
    }
    words = b""
    parts = {
        "Findings": "".join(sections.findings(findings, explainer.sources, recording.located if recording else ()))
    }
    if not is_watched:
        parts["Findings"] += f'<p class="dim">{_STATIC_ONLY}</p>'
    if timing and launch:
        parts |= sections.timing(timing, launch)
    rows = "".join(sections.listing(explainer, lines, findings, stats))
    listing = _asset("listing.html").format(rows=rows, kind="beside counted" if stats else "beside")
    parts["Listing"] = _cut_note(len(lines), len(analysis.shown), "instruction") + listing
    if recording and recording.excerpts:
        contents["trace"], words = excerpts.encoded(recording.excerpts)
        shown = sum(len(excerpt.steps) for excerpt in recording.excerpts)
        parts["Lanes by time"] = _cut_note(shown, recording.steps, "step") + _asset("timeline.html")
    parts["Control flow"] = left_out(graph.MOST_BLOCKS, len(set(analysis.facts.graph.blocks)), "block")
    parts["Control flow"] += _asset("graph.html").format(graph=graph.svg(analysis.facts))
    parts["Live ranges"] = _asset("ranges.html")
    if stats:
        parts["Counts"] = facts({name.replace("_", " "): f"{count:,}" for name, count in stats.as_dict().items()})
    script = "".join(_asset(f"{name}.js") for name in _SCRIPTS)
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
