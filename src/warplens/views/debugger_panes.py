"""The contents of the debugger's panes."""

import numpy as np
from rich.text import Text

from warplens.ir.effects import Semantics
from warplens.tracing.debugger import Debugger
from warplens.views import lanes, trace
from warplens.views.terminal import safe

_MEMORY_ROWS = 6
_CELL = 15


def state(debugger: Debugger) -> Text:
    """Describe the selected warp's state, or say why it has stopped."""
    if not (rows := state_rows(debugger)):
        fault = debugger.fault
        return Text(safe(str(fault)), "red") if fault else Text("This warp has no more steps. S goes back.")
    return Text("\n").join(Text.assemble((f"{label:8}", "dim"), text) for label, text in rows.items())


def state_rows(debugger: Debugger) -> dict[str, Text]:
    """Describe the selected warp's lanes, masks, paths and outstanding operations, unless it has no more steps."""
    if (step := debugger.current) is None:
        return {}
    pending = debugger.internal.outstanding()
    boards = (f"SB{board} {', '.join(map(hex, counted[-4:]))}" for board, counted in pending.scoreboards.items())
    return {
        "lanes": lanes.strip(lanes.marks(step)),
        "masks": Text(f"active {step.active:#010x}  executed {step.executed:#010x}"),
        "paths": Text(trace.reconvergence(step) or "no lanes are elsewhere"),
        "pending": Text("; ".join(filter(None, (*boards, trace.copies(pending)))) or "nothing"),
    }


def warps(debugger: Debugger) -> Text:
    """Show where the block's warps are. If there is no room for all, those around the selected one are shown."""
    block, selected = debugger.internal.warp
    rows = []
    first = max(min(selected - _MEMORY_ROWS // 2, debugger.internal.launch.warps - _MEMORY_ROWS), 0)
    for warp in range(first, min(first + _MEMORY_ROWS, debugger.internal.launch.warps)):
        moment = debugger.internal.next_of((block, warp))
        step = None if moment is None else debugger.internal.history[moment]
        place = f"{step.address:04x} {step.active:08x}" if step else "done"
        rows.append(Text(f"{'▶' if warp == selected else ' '}{warp:2} {place}", "bold" if warp == selected else ""))
    return Text("\n").join(rows)


def memory(debugger: Debugger, name: str, offset: int, lane: int, format: str, width: int) -> Text:
    """Show the words of some memory from a byte offset, in as many columns as fit `width`."""
    if not name or not debugger.internal.memories.areas[name].size:
        return Text("no memory to show", "dim")
    columns = 1 << max((width - 6) // _CELL, 1).bit_length() - 1
    words = debugger.memory(name, np.uint32, offset, columns * _MEMORY_ROWS, lane)
    texts = zip(lanes.formatted(words.filled(0), format), np.ma.getmaskarray(words), strict=True)
    cells = [f"{'?' if unknown else text:>{_CELL}}" for text, unknown in texts]
    starts = range(0, len(cells), columns)
    return Text("\n").join(Text.assemble((f"{offset // 4 + i:5}", "dim"), *cells[i : i + columns]) for i in starts)


def grid(debugger: Debugger, format: str) -> dict[str, list[Text]]:
    """Return a column of cells for each register, with newly written values highlighted.

    The current instruction's registers come first, and then those that differ between lanes.
    """
    registers = debugger.registers()
    step = debugger.current
    history = debugger.internal.history
    meaning = debugger.internal.launch.executable.flow.meanings[step.internal.pc] if step else None
    used = [str(register) for register in (*meaning.writes, *meaning.reads)] if isinstance(meaning, Semantics) else []
    earlier = history.before(debugger.internal.warp, debugger.internal.moment)
    last = history[int(earlier[-1])] if len(earlier) else None
    fresh = last.writes if last else {}
    active = step.active if step else -1
    columns = {}
    for name in dict.fromkeys(
        [*used, *sorted(registers, key=lambda name: (len(set(registers[name])) == 1, name[0] != "R"))]
    ):
        if name in registers:
            texts = lanes.formatted(registers[name], "hex" if name[0] == "B" else format)
            changed = last.executed if last and name in fresh else 0
            styles = ("bold yellow" if changed >> i & 1 else "" if active >> i & 1 else "dim" for i in range(32))
            columns[name] = [Text(text, style, justify="right") for text, style in zip(texts, styles, strict=True)]
    return columns
