"""The parts of the report that need no script: the findings, the listing's rows, and the predicted time."""

from collections import Counter
from collections.abc import Iterator, Sequence

from warplens.analysis.explanation import ExplainedInstruction
from warplens.checks.finding import Finding
from warplens.launch.launch import Launch
from warplens.launch.observers import Occurrence
from warplens.timing.prediction import InstructionTiming, Timing
from warplens.tracing.stats import InstructionCounts, Stats
from warplens.views import sentences, stall_reasons
from warplens.views import timing as timings
from warplens.views.reading.explainer import Explainer
from warplens.views.report import pipeline, roofline
from warplens.views.report.excerpts import WarpStep
from warplens.views.report.markup import facts, left_out, place, prose, text
from warplens.views.sources import Headings, Sources
from warplens.views.terminal import clipped, counted

MOST_FINDINGS = 100
_CHUNK = 32
_LONGEST = 110
_WORST = 12
_REASONS = 3
_COUNT_TITLES = {
    "warps": "Warp instructions",
    "active": "Active lanes, on average",
    "exec": "Lanes whose guard held, on average",
    "split": "Divergent branches",
    "sect": "Global sectors",
    "waves": "Shared-memory wavefronts",
    "confl": "Bank conflicts",
}
_STALL_TITLES = ("Share of warp cycles", "Address", "Instruction", "Source", "Waiting for")


def launch_dimensions(launch: Launch) -> str:
    """Describe a launch's grid, its block and its dynamic shared memory."""
    grid, block = (" × ".join(map(str, sizes)) for sizes in (launch.grid, launch.block))  # noqa: RUF001
    shared = f", with {launch.request.shared_mem:,} bytes of dynamic shared memory" if launch.request.shared_mem else ""
    return f"a grid of {grid} blocks of {block} threads{shared}"


def findings(found: Sequence[Finding], sources: Sources, located: Sequence[Sequence[WarpStep | None]]) -> Iterator[str]:
    """Yield the HTML of the first `MOST_FINDINGS` findings. `located` is empty unless the page has a trace."""
    for number, each in enumerate(found[:MOST_FINDINGS]):
        stack = "".join(f"<pre>{text(clipped(row, _LONGEST))}</pre>" for row in sources.stack(each.frames))
        sides = list(zip(each.sides, located[number] if located else (), strict=False))
        others = {side.address: f"#finding={number}&amp;side={n}" for n, (side, _) in enumerate(sides) if n}
        related = "".join(f', with <a href="{others.get(at, place(at))}">{at:#x}</a>' for at in each.related)
        steps = ", against ".join(_side(number, n, side, at) for n, (side, at) in enumerate(sides))
        where = f"<p>It happens in {steps}.</p>" if steps else ""
        remedy = f'<p class="dim">Help: {prose(each.remedy)}</p>' if each.remedy else ""
        yield (
            f'<div class="finding" id="finding{number}" tabindex="-1"><b>{text(each.kind)}</b> at '
            f'<a href="#finding={number}">{each.address:#x}</a>{related}'
            f"<p>{prose(clipped(each.message, 2000))}</p>{stack}{where}{remedy}</div>"
        )
    yield left_out(MOST_FINDINGS, len(found), "finding") if found else "<p>None.</p>"


def _side(finding: int, number: int, side: Occurrence, at: WarpStep | None) -> str:
    """Link to the step of one side of a finding."""
    warp = f"block {side.block}, warp {side.warp}"
    if not at:
        return f"{warp}, at a step that came too late to be recorded"
    return f'<a href="#finding={finding}&amp;side={number}&amp;in=Lanes-by-time">{warp}, step {at.step + 1:,}</a>'


def _counts(row: InstructionCounts | None, most: int) -> str:
    """Return an instruction's cells of counts. The first is shaded in proportion to `most`."""
    if row is None:
        return "<u></u>" * len(_COUNT_TITLES)
    issued = row.warp_instructions
    sectors = row.global_load_sectors + row.global_store_sectors
    waves = row.shared_load_wavefronts + row.shared_store_wavefronts
    cells = [f"{row.active_lanes / issued:.1f}", f"{row.executed_lanes / issued:.1f}"]
    cells += [f"{count:,}" if count else "" for count in (row.divergent_branches, sectors, waves, row.bank_conflicts)]
    return f'<u style="--heat:{100 * issued // most}%">{issued:,}</u>' + "".join(f"<u>{cell}</u>" for cell in cells)


def listing(
    explainer: Explainer, lines: Sequence[ExplainedInstruction], found: Sequence[Finding], stats: Stats | None
) -> Iterator[str]:
    """Yield the listing's HTML, in chunks that the browser lays out only when they come into view."""
    counts = {row.address: row for row in stats.instructions} if stats else {}
    most = max((row.warp_instructions for row in counts.values()), default=1)
    flagged = {finding.address for finding in found}
    heads = "".join(f'<u title="{title}">{name}</u>' for name, title in _COUNT_TITLES.items()) if stats else ""
    titles = "<i>addr</i><span>instruction</span><q>computes</q><em>control</em><s>live</s>"
    yield f'<div class="row head">{titles}{heads}</div>'
    rows = []
    headings = Headings(explainer.sources)
    positions = {line.address: position for position, line in enumerate(explainer.analysis.shown)}
    expected = 0
    for line in lines:
        if skipped := positions[line.address] - expected:
            rows.append(f'<div class="source gap">… {counted(skipped, "instruction")} left out …</div>')
        expected = positions[line.address] + 1
        rows += [
            f'<div class="source">{text(clipped(row, _LONGEST))}</div>' for row in headings.before(line.instruction)
        ]
        kind = " flagged" if line.address in flagged else " unknown" if line.refusal else ""
        rows.append(
            f'<div class="row{kind}" id="a{line.address:x}" role="option"><i>{line.address:04x}</i>'
            f"<span>{text(clipped(line.text, _LONGEST))}</span>"
            f"<q>{text(clipped(explainer.computes(line.instruction), _LONGEST))}</q>"
            f"<em>{sentences.control(line.instruction)}</em>"
            f"<s>{line.pressure('R')}</s>{_counts(counts.get(line.address), most) if stats else ''}</div>"
        )
    for chunk in (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK)):
        yield f'<div class="chunk" style="--rows:{len(chunk)}">{"".join(chunk)}</div>'


def worst_instructions(predicted: Timing) -> list[InstructionTiming]:
    """Return the instructions at which warps spend the most cycles."""
    return sorted(predicted.instructions, key=lambda row: -sum(row.stalls.values()))[:_WORST]


def _advice_link(address: int | None) -> str:
    return "" if address is None else f' (at <a href="{place(address)}">{address:#x}</a>)'


def timing(predicted: Timing, launch: Launch) -> dict[str, str]:
    """Return the HTML of the sections on the predicted time, by their titles."""
    total = sum(predicted.stalls.values())
    issued = sum(row.issued for row in predicted.instructions)
    busiest = list(predicted.utilization.items())[:4]
    busy = {timings.RESOURCES[name]: timings.marked(predicted, f"{share:.0%} busy") for name, share in busiest}
    worst = worst_instructions(predicted)
    head = "".join(f'<th scope="col">{title}' for title in _STALL_TITLES)
    rows = "".join(
        f'<tr><td>{sum(row.stalls.values()) / total:6.1%}<td><a href="{place(row.address)}">{row.address:04x}</a>'
        f"<td>{text(clipped(row.text))}<td>{text(_source(row.source, row.frames))}"
        f"<td>{timings.reasons(row.stalls, _REASONS)}"
        for row in worst
    )
    shown = min(len(predicted.timeline), pipeline.MOST_ISSUES)
    table = f'<div class="pane" tabindex="0" aria-label="Stalls"><table class="stalls"><tr>{head}{rows}</table></div>'
    summary = facts(
        {"launch": launch_dimensions(launch)} | timings.summary(predicted) | timings.rates(predicted) | busy
    )
    advice = "".join(
        f"<li><b>Saves {gain}.</b> {prose(message)}{_advice_link(each.address)}. "
        f'<span class="dim">Help: {prose(remedy)}.</span>'
        for each, (gain, message, remedy) in zip(predicted.advice, timings.advice(predicted), strict=True)
    )
    named = {name for row in worst for name, _ in Counter(row.stalls).most_common(_REASONS)}
    meanings = "".join(
        f"<li><code>{name}</code>: {prose(stall_reasons.MEANINGS[name])}." for name in predicted.stalls if name in named
    )
    table += f'<ul class="dim" aria-label="Stall reasons">{meanings}</ul>'
    summary += (f'<ol aria-label="Advice">{advice}</ol>' if advice else "") + roofline.svg(predicted.roofline)
    heading = timings.marked(predicted, "Where warps spend their cycles")
    return {
        "Time": f'{summary}<p class="dim">{heading}:</p>{table}',
        "Pipeline": left_out(shown, issued, "issue") + pipeline.svg(predicted),
    }


def _source(own: str | None, frames: Sequence[str]) -> str:
    """Name the user's line, and the header's line if the instruction is inlined from one."""
    return f"{own}, in {frames[0]}" if frames and frames[0] != own else own or ""
