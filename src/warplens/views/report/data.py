"""The data that the report's script needs, in a compact form. A *row* is an instruction's position in the listing."""

import base64
import json
import zlib
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from warplens.analysis.dataflow.liveness import members
from warplens.analysis.explanation import Analysis, ExplainedInstruction
from warplens.checks.finding import Finding
from warplens.errors import KernelFault
from warplens.launch.launch import Launch
from warplens.program.arch import WARP_SIZE
from warplens.program.source import SourceLine, is_library, own_depth
from warplens.tracing.history import History, WarpName
from warplens.tracing.outstanding import Outstanding
from warplens.tracing.stats import Stats
from warplens.tracing.steps import is_shown
from warplens.views import sentences, trace
from warplens.views.reading.explainer import Explainer
from warplens.views.sources import Sources
from warplens.views.terminal import clipped, safe

MOST_STEPS = 30_000
_MOST_WORDS = 1_100_000
_WHOLE_FILE = 2000
_AROUND = 8
_MOST_SOURCE_LINES = 20_000
_LONGEST = 110


class TracedRun(NamedTuple):
    """A traced run. `omitted` is the number of steps of the chosen warps that ran after those in the history."""

    history: History
    omitted: int
    stats: Stats | None
    fault: KernelFault | None = None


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
        "ranges": ranges,
        "pressure": [line.pressure("R") for line in lines],
    }


def _registers(analysis: Analysis, line: ExplainedInstruction) -> list[str]:
    """Return the registers that an instruction reads or writes, whether or not it names them."""
    usage = analysis.facts.usages[analysis.facts.code.index_at[line.address]]
    return [str(register) for register in members(usage.reads | usage.writes)]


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
                found.append((safe(PurePath(file).name), number, text, rows.get(SourceLine(file, number), [])))
    return found[:_MOST_SOURCE_LINES]


def findings(found: Sequence[Finding], launch: Launch | None) -> list[dict[str, Any]]:
    """Return the findings' data. `warp` is the key of the first warp that met a finding, if a run did."""
    warps = (
        launch.warp_of(each.block, each.thread) if launch and each.block and each.thread else None for each in found
    )
    return [
        {"kind": each.kind, "address": each.address, "related": each.related, "warp": warp and _key(*warp)}
        for each, warp in zip(found, warps, strict=True)
    ]


def _key(block: int, warp: int) -> str:
    return f"{block}.{warp}"


def _faulting_step(recording: TracedRun, warp: WarpName, alive: int) -> tuple[int, ...] | None:
    """Make up the step at which a warp faulted, or return None if it did not.

    That step never ended, so it was not recorded. Only its instruction and one of its lanes are known.
    """
    fault = recording.fault
    launch = recording.history.launch
    if not fault or recording.omitted or launch.warp_of(fault.block, fault.thread) != warp:
        return None
    lane = next(lane for lane in range(WARP_SIZE) if launch.thread_coordinates(warp[1], lane) == fault.thread)
    return launch.executable.flow.code.index_at[fault.address], 1 << lane, 1 << lane, alive, 0


def steps(recording: TracedRun) -> tuple[dict[str, Any], bytes, int]:
    """Return the data of each warp's first steps, the words of the registers that they wrote, and their number."""
    history = recording.history
    launch = history.launch
    decoder = history.decoder
    pcs = history.entries["pc"][:MOST_STEPS]
    sizes = np.array([32 * len(registers) for registers in decoder.writes])
    end = int(np.searchsorted(np.cumsum(sizes[pcs]), _MOST_WORDS))
    notes: dict[str, int] = {}
    warps: list[dict[str, Any]] = []
    words = [np.zeros(0, np.uint32)]
    count = 0
    for block, warp in history.warps:
        moments = history.moments((block, warp))
        rows = []
        state = Outstanding(launch.executable.flow)
        for step in map(history.__getitem__, moments[moments < end].tolist()):
            state.issue(step.internal.pc)
            boards = ", ".join(f"SB{board}" for board in state.scoreboards)
            note = "; ".join(
                filter(None, (trace.reconvergence(step), boards and f"outstanding: {boards}", trace.copies(state)))
            )
            rows.append(
                [
                    step.internal.pc,
                    step.active,
                    step.executed,
                    step.alive,
                    step.taken,
                    notes.setdefault(note, len(notes)),
                ]
            )
            words += [values for register, values in step.internal.registers.items() if is_shown(register)]
        count += len(rows)
        last = _faulting_step(recording, (block, warp), rows[-1][3]) if rows and len(rows) == len(moments) else None
        if last and recording.fault:
            rows.append(
                [*last, notes.setdefault(safe(f"{recording.fault}. Only the lane that faulted is marked."), len(notes))]
            )
        if rows:
            lanes = min(launch.threads - WARP_SIZE * warp, WARP_SIZE)
            name = f"block {block}, warp {warp}" + (" (faults)" if last else "")
            warps.append({"key": _key(block, warp), "name": name, "lanes": lanes, "steps": rows, "faults": bool(last)})
    code = {
        pc: [
            decoder.instructions[pc].address,
            safe(decoder.instructions[pc].text),
            [str(r) for r in decoder.writes[pc] if is_shown(r)],
        ]
        for pc in {step[0] for warp in warps for step in warp["steps"]}
    }
    return {"warps": warps, "code": code, "notes": list(notes)}, np.concatenate(words).tobytes(), count
