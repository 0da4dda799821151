"""The data that the report's script needs, in a compact form. A *row* is an instruction's position in the listing."""

import base64
import json
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from warplens.analysis.dataflow.liveness import members
from warplens.analysis.explanation import Analysis, ExplainedInstruction
from warplens.checks.finding import Finding
from warplens.program.source import SourceLine, is_library, own_depth, short_name
from warplens.tracing.stats import Stats
from warplens.views import sentences
from warplens.views.reading.explainer import Explainer
from warplens.views.report.excerpts import Excerpt, WarpStep, key_of
from warplens.views.sources import Sources
from warplens.views.terminal import clipped, safe

_WHOLE_FILE = 2000
_AROUND = 8
_MOST_SOURCE_LINES = 20_000
_LONGEST = 110


class TracedRun(NamedTuple):
    """The excerpts of a run's trace that a page has, and the number of steps that the chosen warps made in all.

    `located` has, for each finding, the step of each of its sides, or None for a side that no excerpt has.
    """

    excerpts: Sequence[Excerpt]
    steps: int
    stats: Stats | None = None
    located: Sequence[Sequence[WarpStep | None]] = ()


def packed(data: dict[str, Any], words: bytes) -> str:
    """Compress the JSON's length, the JSON and the registers' words, and encode them in base64."""
    text = json.dumps(data, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 4)
    return base64.b64encode(zlib.compress(len(text).to_bytes(4, "little") + text + words)).decode()


def static(explainer: Explainer, lines: Sequence[ExplainedInstruction]) -> dict[str, Any]:
    """Return the data that needs no run. A live range is given by its first row and its last."""
    analysis = explainer.analysis
    row_at = {line.address: row for row, line in enumerate(lines)}
    ever = 0
    for line in lines:
        ever |= line.live_bits
    ranges: dict[str, list[list[int]]] = {str(register): [] for register in members(ever)}
    for row, line in enumerate(lines):
        for name in line.live:
            if ranges[name] and ranges[name][-1][1] == row - 1:
                ranges[name][-1][1] = row
            else:
                ranges[name].append([row, row])
    return {
        "addresses": list(row_at),
        "why": [list(sentences.why(explainer, line)) for line in lines],
        "depends": [
            [
                [row_at[d.producer], d.by, d.scoreboard, row_at.get(d.waiter or -1)]
                for d in (*line.depends, *line.overwrites)
                if d.producer in row_at
            ]
            for line in lines
        ],
        "registers": [_registers(analysis, line) for line in lines],
        "stacks": [
            [clipped(safe(row), _LONGEST) for row in explainer.sources.stack(line.instruction.frames)] for line in lines
        ],
        "source": _source(explainer.sources, lines),
        "noSource": _why_no_source(lines),
        "ranges": ranges,
        "pressure": [line.pressure("R") for line in lines],
    }


def _registers(analysis: Analysis, line: ExplainedInstruction) -> list[str]:
    """Return the registers that an instruction reads or writes, whether or not it names them."""
    usage = analysis.facts.usages[analysis.facts.code.index_at[line.address]]
    return [str(register) for register in members(usage.reads | usage.writes)]


def _why_no_source(lines: Sequence[ExplainedInstruction]) -> str:
    """Return what the source pane says if it has no source to show."""
    if source := next((line.instruction.source for line in lines if line.instruction.source), None):
        return safe(f"The source can't be shown, because `{source.file}` could not be read when this page was made.")
    return "The source can't be shown, because this code has no line information: build it with `-lineinfo`."


def _source(sources: Sources, lines: Sequence[ExplainedInstruction]) -> list[tuple[str, int, str, list[int]]]:
    """Return the source lines, each as its file, its number, its text, and the rows that come from it or its callees.

    From a long file or a library, only the lines near those that the kernel uses are included.
    """
    rows: dict[SourceLine, list[int]] = {}
    for row, line in enumerate(lines):
        frames = line.instruction.frames
        for frame in dict.fromkeys(frames[own_depth(frames) :]):
            rows.setdefault(frame, []).append(row)
    found = []
    for file in dict.fromkeys(place.file for place in rows):
        texts = sources.lines(file)
        used = [place.line for place in rows if place.file == file]
        is_whole = len(texts) <= _WHOLE_FILE and not is_library(file)
        near = {number for line in used for number in range(line - _AROUND, line + _AROUND + 1)}
        for number in range(1, len(texts) + 1) if is_whole else sorted(near):
            if 0 < number <= len(texts) and any(texts):
                text = clipped(safe(texts[number - 1].rstrip().expandtabs(4)), 2 * _LONGEST)
                found.append((safe(short_name(file)), number, text, rows.get(SourceLine(file, number), [])))
    return found[:_MOST_SOURCE_LINES]


def findings(found: Sequence[Finding], recording: TracedRun | None) -> list[dict[str, Any]]:
    """Return the findings' data, with the warp and the step of each side if the page has a trace."""
    located = recording.located if recording else ()
    return [
        {
            "kind": each.kind,
            "address": each.address,
            "related": each.related,
            "sides": [
                {"address": side.address, "warp": key_of((side.block, side.warp)), "step": at and at.step}
                for side, at in zip(each.sides, located[number] if located else (), strict=False)
            ],
        }
        for number, each in enumerate(found)
    ]
