"""What the page's script needs, packed small."""

import base64
import json
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from warplens.analysis.dataflow.liveness import members
from warplens.analysis.explanation import Analysis, Line
from warplens.tracing.history import History
from warplens.tracing.outstanding import Outstanding
from warplens.tracing.steps import is_shown
from warplens.views import sentences, trace

MOST_STEPS = 30_000
_MOST_WORDS = 700_000


def packed(data: dict[str, Any], words: bytes) -> str:
    """The length of the JSON, the JSON, then the registers' words, deflated."""
    text = json.dumps(data, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 4)
    return base64.b64encode(zlib.compress(len(text).to_bytes(4, "little") + text + words)).decode()


def static(analysis: Analysis, lines: Sequence[Line]) -> dict[str, Any]:
    """Rows refer to each other by their positions. A range is the first and last row where a register is live."""
    row_at = {line.address: row for row, line in enumerate(lines)}
    ranges: dict[str, list[list[int]]] = {}
    ever = 0
    for line in lines:
        ever |= line.live_bits
    ranges = {str(register): [] for register in members(ever)}
    for row, line in enumerate(lines):
        for name in line.live:
            if ranges[name] and ranges[name][-1][1] == row - 1:
                ranges[name][-1][1] = row
            else:
                ranges[name].append([row, row])
    return {
        "addresses": list(row_at),
        "why": [list(sentences.why(analysis, line)) for line in lines],
        "depends": [
            [
                [row_at[d.producer], d.by, d.scoreboard, row_at.get(d.waiter or -1)]
                for d in (*line.depends, *line.overwrites)
                if d.producer in row_at
            ]
            for line in lines
        ],
        "ranges": ranges,
        "pressure": [line.pressure("R") for line in lines],
    }


def steps(history: History) -> tuple[dict[str, Any], bytes, int]:
    """The first steps of each warp, their words, and how many steps those are."""
    launch = history.launch
    decoder = history.decoder
    pcs = history.entries["pc"][:MOST_STEPS]
    sizes = np.array([32 * len(registers) for registers in decoder.writes])
    end = int(np.searchsorted(np.cumsum(sizes[pcs]), _MOST_WORDS))
    notes: dict[str, int] = {}
    warps = []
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
            rows.append([step.internal.pc, step.active, step.executed, step.alive, notes.setdefault(note, len(notes))])
            words += [values for register, values in step.internal.registers.items() if is_shown(register)]
        if rows:
            warps.append(
                {"name": f"block {block}, warp {warp}", "lanes": min(launch.threads - 32 * warp, 32), "steps": rows}
            )
        count += len(rows)
    code = {
        pc: [
            decoder.instructions[pc].address,
            decoder.instructions[pc].text,
            [str(r) for r in decoder.writes[pc] if is_shown(r)],
        ]
        for pc in np.unique(pcs).tolist()
    }
    return {"warps": warps, "code": code, "notes": list(notes)}, np.concatenate(words).tobytes(), count
