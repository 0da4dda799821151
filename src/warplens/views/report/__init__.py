"""The report: one page that needs nothing but a browser."""

import base64
import hashlib
import html
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import NamedTuple

from warplens.analysis.explanation import Analysis, Line
from warplens.checks.finding import Finding
from warplens.timing.prediction import Timing
from warplens.tracing.history import History
from warplens.tracing.stats import InstructionCounts, Stats
from warplens.views import sentences
from warplens.views import timing as timings
from warplens.views.report import data, graph, pipeline
from warplens.views.sources import Sources
from warplens.views.terminal import clipped, counted, safe

_MOST_INSTRUCTIONS = 8000
_MOST_FINDINGS = 100
_CHUNK = 128
_COUNT_TITLES = {
    "warps": "Warp instructions",
    "active": "Active lanes, on average",
    "exec": "Lanes whose guard held, on average",
    "split": "Divergent branches",
    "sect": "Global sectors",
    "waves": "Shared-memory wavefronts",
    "confl": "Bank conflicts",
}
_STATIC_ONLY = "These are the static checks only. Races and bad accesses are found by a report or a check of a launch."


class Recording(NamedTuple):
    """`omitted` steps of the chosen warps ran after those in the history."""

    history: History
    omitted: int
    stats: Stats | None


def _text(text: str) -> str:
    return html.escape(safe(text))


def _prose(text: str) -> str:
    pieces = _text(text).split("`")
    return "".join(f"<code>{piece}</code>" if number % 2 else piece for number, piece in enumerate(pieces))


def _facts(facts: dict[str, str]) -> str:
    return (
        "<dl>" + "".join(f"<div><dt>{name}</dt><dd>{_text(text)}</dd></div>" for name, text in facts.items()) + "</dl>"
    )


def _left_out(shown: int, total: int, noun: str) -> str:
    return f'<p class="cut">This shows the first {shown:,} of {counted(total, noun)}.</p>' if shown < total else ""


def _findings(findings: Sequence[Finding], sources: Sources) -> Iterator[str]:
    for found in findings[:_MOST_FINDINGS]:
        place = f", {_text(str(found.source))}" if found.source else ""
        remedy = f'<p class="dim">Help: {_prose(found.remedy)}</p>' if found.remedy else ""
        yield (
            f'<div class="finding"><b>{found.kind}</b> at <a href="#a{found.address:x}">{found.address:#x}</a>{place}'
            f"<p>{_prose(clipped(found.message, 2000))}</p>{remedy}</div>"
        )
    yield _left_out(_MOST_FINDINGS, len(findings), "finding") if findings else "<p>None.</p>"


def _counts(row: InstructionCounts | None, most: int) -> str:
    if row is None:
        return ""
    issued = row.warp_instructions
    sectors = row.global_load_sectors + row.global_store_sectors
    waves = row.shared_load_wavefronts + row.shared_store_wavefronts
    cells = [f"{row.active_lanes / issued:.1f}", f"{row.executed_lanes / issued:.1f}"]
    cells += [f"{count:,}" if count else "" for count in (row.divergent_branches, sectors, waves, row.bank_conflicts)]
    return f'<u style="--heat:{100 * issued // most}%">{issued:,}</u>' + "".join(f"<u>{cell}</u>" for cell in cells)


def _listing(
    lines: Sequence[Line], sources: Sources, findings: Sequence[Finding], stats: Stats | None
) -> Iterator[str]:
    counts = {row.address: row for row in stats.instructions} if stats else {}
    most = max((row.warp_instructions for row in counts.values()), default=1)
    flagged = {f.address for f in findings}
    heads = "".join(f'<u title="{title}">{name}</u>' for name, title in _COUNT_TITLES.items()) if stats else ""
    yield f'<div class="row head"><i>addr</i><span>instruction</span><em>control</em><s>live</s>{heads}</div>'
    rows = []
    source = None
    for line in lines:
        if line.instruction.source not in (None, source) and (source := line.instruction.source):
            rows.append(f'<div class="source">{_text(clipped(f"{source}  {sources.text(source)}", 110))}</div>')
        kind = " flagged" if line.address in flagged else " unknown" if line.refusal else ""
        rows.append(
            f'<div class="row{kind}" id="a{line.address:x}" role="option"><i>{line.address:04x}</i>'
            f"<span>{_text(clipped(line.text, 110))}</span><em>{sentences.control(line.instruction)}</em>"
            f"<s>{line.pressure('R')}</s>{_counts(counts.get(line.address), most)}</div>"
        )
    for chunk in (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK)):
        yield f'<div class="chunk" style="--rows:{len(chunk)}">{"".join(chunk)}</div>'


def _timing(timing: Timing) -> dict[str, str]:
    total = sum(timing.stalls.values())
    issued = sum(row.issued for row in timing.instructions)
    busy = {timings.RESOURCES[name]: f"{share:.0%} busy" for name, share in list(timing.utilization.items())[:4]}
    worst = sorted(timing.instructions, key=lambda row: -sum(row.stalls.values()))[:12]
    rows = "".join(
        f'<tr><td>{sum(row.stalls.values()) / total:6.1%}<td><a href="#a{row.address:x}">{row.address:04x}</a>'
        f"<td>{_text(clipped(row.text))}<td>{_text(row.source or '')}<td>{timings.reasons(row.stalls, 3)}"
        for row in worst
    )
    shown = min(len(timing.timeline), pipeline.MOST_ISSUES)
    table = f'<div class="pane"><table class="stalls">{rows}</table></div>'
    return {
        "Time": _facts(timings.summary(timing) | busy) + f'<p class="dim">Where warps spend their cycles:</p>{table}',
        "Pipeline": _left_out(shown, issued, "issue") + pipeline.svg(timing),
    }


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def page(
    analysis: Analysis,
    sources: Sources,
    findings: Sequence[Finding],
    recording: Recording | None = None,
    timing: Timing | None = None,
    is_watched: bool = False,
) -> str:
    kernel = analysis.kernel
    lines = analysis.shown[:_MOST_INSTRUCTIONS]
    stats = recording and recording.stats
    contents = data.static(analysis, lines)
    words = b""
    sections = {}
    subtitle = f"{kernel.arch} ({kernel.arch.generation})"
    sections["Findings"] = "".join(_findings(findings, sources))
    if not is_watched:
        sections["Findings"] += f'<p class="dim">{_STATIC_ONLY}</p>'
    if recording:
        history = recording.history
        launch = recording.history.launch
        contents["trace"], words, shown = data.steps(history)
        total = sum(len(history.moments(warp)) for warp in history.warps) + recording.omitted
        sections["Lanes by time"] = _left_out(shown, total, "step") + _asset("timeline.html") * bool(shown)
        subtitle += f", a grid of {launch.grid} blocks of {launch.block} threads"
    sections |= _timing(timing) if timing else {}
    rows = "".join(_listing(lines, sources, findings, stats))
    sections["Listing"] = _left_out(len(lines), len(analysis.shown), "instruction") + _asset("listing.html").format(
        rows=rows
    )
    if stats:
        sections["Counts"] = _facts({name.replace("_", " "): f"{count:,}" for name, count in stats.as_dict().items()})
    sections["Live ranges"] = (
        '<div class="pane tall"><canvas id="ranges" role="img" aria-label="Live ranges"></canvas></div>'
    )
    sections["Control flow"] = _left_out(graph.MOST_BLOCKS, len(set(analysis.facts.graph.blocks)), "block") + (
        f'<p class="dim">A dashed edge is a branch taken.</p><div class="pane tall">{graph.svg(analysis.facts)}</div>'
    )
    script = "".join(map(_asset, ("listing.js", "timeline.js", "page.js")))
    return _asset("page.html").format(
        name=_text(clipped(analysis.name, 300)),
        signature=_text(clipped(kernel.signature, 2000)),
        subtitle=subtitle,
        summary=_facts(sentences.summary(analysis)),
        links="".join(f'<a href="#{title.replace(" ", "-")}">{title}</a>' for title in sections),
        sections="".join(
            f'<section id="{t.replace(" ", "-")}"><h2>{t}</h2>{body}</section>' for t, body in sections.items()
        ),
        style=_asset("page.css"),
        data=data.packed(contents, words),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def framed(document: str) -> str:
    """For a notebook, whose styles and scripts must not meet the page's."""
    style = "width:100%;height:720px;border:0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(document)}"></iframe>'
