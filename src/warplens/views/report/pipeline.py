"""Draw the first SM's warps over time: when each issues, and why it waits in between."""

import html
import itertools

from warplens.timing.prediction import Timing
from warplens.views.report.markup import place
from warplens.views.terminal import safe
from warplens.views.timing import waits

MOST_ISSUES = 6000
_ROW = 14
_LABELS = 190
_AXIS = 18
_WIDTH = 1180
_TICKS = 8
# Each kind of wait has its own thickness in page.css, so that the picture can be read without colour.
_KINDS = ("memory", "barrier", "crowded", "dependency")
_KIND_OF = dict.fromkeys(("long_scoreboard", "imc_miss", "no_instruction", "membar"), "memory") | {"barrier": "barrier"}
_KIND_OF |= dict.fromkeys(("not_selected", "math_pipe_throttle", "mio_throttle", "lg_throttle"), "crowded")


def svg(timing: Timing) -> str:
    """Return the picture and its key, with a row for each warp."""
    shown = list(itertools.islice(waits(timing), MOST_ISSUES))
    rows = {warp: row for row, warp in enumerate(sorted({(i.scheduler, i.block, i.warp) for i, _ in shown}))}
    span = max(issue.cycle for issue, _ in shown) + 1
    scale = _WIDTH / span
    height = _AXIS + _ROW * len(rows)
    parts = [
        f'<text x="{_LABELS + _WIDTH * i // _TICKS}" y="11" class="dim">|{round(span * i / _TICKS):,}</text>'
        for i in range(_TICKS)
    ]
    for (scheduler, block, warp), row in rows.items():
        parts.append(f'<text x="4" y="{_AXIS + _ROW * row + 10}">S{scheduler} block {block} warp {warp}</text>')
    for issue, since in shown:
        kind = _KIND_OF.get(issue.stall, "dependency")
        y = _AXIS + _ROW * rows[issue.scheduler, issue.block, issue.warp]
        title = f"{issue.text}, at cycle {issue.cycle:,.0f} after {issue.cycle - since:,.0f} of {issue.stall}"
        parts.append(
            f'<a href="{place(issue.address)}" tabindex="-1"><title>{html.escape(safe(title))}</title>'
            f'<path class="{kind}" d="M{_LABELS + since * scale:.1f} {y + 6}h{(issue.cycle - since) * scale:.1f}"/>'
            f'<path d="M{_LABELS + issue.cycle * scale:.1f} {y}v12"/></a>'
        )
    key = " ".join(
        f'<svg class="pipeline" width="30" height="12"><path class="{kind}" d="M6 7h24"/></svg> {kind}'
        for kind in _KINDS
    )
    return (
        f'<p class="dim">Cycles on the first SM, by scheduler. A tick is an issue. Waits: {key}</p>'
        '<div class="pane tall" tabindex="0" aria-label="Pipeline">'
        f'<svg class="pipeline" role="img" aria-label="Timeline" viewBox="0 0 {_LABELS + _WIDTH + 8} {height}">'
        f"{''.join(parts)}</svg></div>"
    )
