"""Print a trace on a terminal, with a row for each step, one warp after another."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from rich.text import Text

from warplens.isa import Trait, traits_of
from warplens.tracing.calls import Calls
from warplens.tracing.history import History, WarpName
from warplens.tracing.outstanding import Outstanding
from warplens.tracing.steps import Step
from warplens.views import lanes
from warplens.views.sources import Headings, Sources
from warplens.views.terminal import clipped, counted, safe

_SHOWINGS = 2
_MASKS = 5
_SHORTEST_FOLD = 6
_TEXT = 43
_MARGIN = " " * 42


def unfolded(pcs: list[int], actives: list[int]) -> NDArray[np.bool_]:
    """Choose the steps to show when loops are folded.

    Each instruction is shown the first two times, the last time, and the first time under each of a few other masks. A
    gap that is too short to be worth folding is shown too.
    """
    shown = np.zeros(len(pcs), bool)
    times = Counter[int]()
    masks = dict[int, set[int]]()
    for position, (pc, active) in enumerate(zip(pcs, actives, strict=True)):
        times[pc] += 1
        seen = masks.setdefault(pc, set())
        if times[pc] <= _SHOWINGS or active not in seen and len(seen) < _MASKS:
            shown[position] = True
            seen.add(active)
    shown[list({pc: position for position, pc in enumerate(pcs)}.values())] = True
    positions = np.flatnonzero(shown)
    for start, length in zip(positions.tolist(), np.diff(positions).tolist(), strict=False):
        if length <= _SHORTEST_FOLD:
            shown[start : start + length] = True
    return shown


def reconvergence(step: Step) -> str:
    """Describe a step's convergence barriers and its inactive lanes."""
    stacked = not step.internal.decoder.launch.kernel.arch.independent_threads
    paths = [f"{lanes.numbers(path.lanes)} at {path.address:#x} ({path.state})" for path in reversed(step.paths)]
    parts = [f"{name} holds {lanes.numbers(members)}" for name, members in step.barriers.items()]
    if paths:
        parts.append(("stack, top first: " if stacked else "elsewhere: ") + ", ".join(paths))
    return "; ".join(parts)


def copies(state: Outstanding) -> str:
    """Describe the asynchronous copies that are outstanding."""
    groups = [f"groups of {', '.join(map(str, state.copy_groups))} on their way"] if state.copy_groups else []
    if state.uncommitted:
        groups.append(f"{state.uncommitted} not committed")
    return ", ".join(groups)


def _values(step: Step, format: str) -> str:
    """Summarize the values that a step wrote."""
    written = (item for item in step.writes.items() if step.executed and item[0][0] != "B")
    return "  ".join(f"{name} = {lanes.summary(values, step.executed, format)}" for name, values in written)


def _note(text: str, style: str) -> Text:
    return Text(_MARGIN + safe(text), style)


def _collective(step: Step, format: str) -> Iterator[Text]:
    """Yield the lanes that took part in a collective, and each lane's result if they differ."""
    yield _note(f"lanes {lanes.numbers(step.executed)} take part", "magenta")
    for name, values in step.writes.items():
        if len(set(texts := lanes.formatted(lanes.of_lanes(values, step.executed), format))) > 1:
            got = [
                f"{lane}:{text}" for lane, text in zip(lanes.of_lanes(np.arange(32), step.executed), texts, strict=True)
            ]
            yield from (_note(f"{name}  {' '.join(got[i : i + 8])}", "magenta") for i in range(0, len(got), 8))


def _warp(history: History, warp: WarpName, sources: Sources, fold: bool, format: str) -> Iterator[Text]:
    """Yield the trace of one warp. Its reconvergence state and its copies are noted only when they change."""
    moments = history.moments(warp)
    launch = history.launch
    pcs = history.entries["pc"][moments].tolist()
    state = Outstanding(launch.executable.flow)
    shown = unfolded(pcs, history.entries["active"][moments].tolist()).tolist() if fold else [True] * len(pcs)
    yield Text(
        f"block {warp[0]} {launch.block_coordinates(warp[0])}, warp {warp[1]}: {counted(len(pcs), 'step')}", "bold"
    )
    yield Text(f"{'':6}{'0':9}{'8':9}{'16':9}{'24':9}{'instruction':{_TEXT}} {'SB':7}values written", "dim")
    calls = Calls(history, warp)
    hidden = list[int]()
    headings = Headings(sources)
    previous = ("", "")
    for moment, pc, visible in zip(moments.tolist(), pcs, shown, strict=True):
        state.issue(pc)
        if not visible:
            hidden.append(pc)
            continue
        if hidden:
            first, last = (history.decoder.addresses[end(hidden)] for end in (min, max))
            rounds = counted(max(Counter(hidden).values()), "more time")
            yield Text(f"   ⋮  {counted(len(hidden), 'step')} folded: {first:#x} to {last:#x}, up to {rounds}", "dim")
            hidden = []
        step = history[moment]
        now = reconvergence(step), copies(state)
        if now[0] != previous[0]:
            yield _note(now[0] or "no lanes are elsewhere", "blue")
        instruction = replace(step.internal.instruction, frames=calls.frames(moment))
        yield from (_note(clipped(f"// {row}", 78), "green") for row in headings.before(instruction))
        boards = "".join(str(board) if board in state.scoreboards else " " for board in range(6))
        row = (f"{step.address:04x}  ", "dim"), lanes.strip(lanes.marks(step)), f" {safe(step.text):{_TEXT}} "
        yield Text.assemble(*row, (boards, "cyan"), " ", _values(step, format))
        traits = traits_of(step.internal.instruction.form, step.internal.decoder.launch.kernel.arch)
        if step.executed and Trait.WARP_COLLECTIVE in traits:
            yield from _collective(step, format)
        if now[1] != previous[1]:
            yield _note(f"copies: {now[1] or 'all have landed'}", "cyan")
        previous = now
    yield Text()


def lines(history: History, omitted: int, sources: Sources, fold: bool = True, format: str = "auto") -> Iterator[Text]:
    """Yield the trace of each recorded warp. `omitted` is the number of later steps that were not recorded."""
    for warp in history.warps:
        yield from _warp(history, warp, sources, fold, format)
    yield lanes.legend() + Text("  SB: scoreboards not yet waited for", "dim")
    if omitted:
        yield Text(f"The {counted(omitted, 'step')} after these are left out; --json has every step.", "yellow")
