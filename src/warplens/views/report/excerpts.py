"""Choose the steps that a report holds: the start of the traced warps, and the steps around each finding."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.checks.finding import Finding
from warplens.errors import KernelFault
from warplens.launch.faults import lane_of
from warplens.program.arch import WARP_SIZE
from warplens.tracing.history import History, WarpName
from warplens.tracing.locating import moments_of
from warplens.tracing.outstanding import RECENT_STEPS, Outstanding
from warplens.tracing.steps import is_shown
from warplens.views import trace
from warplens.views.terminal import safe

MOST_STEPS = 30_000
_MOST_WORDS = 1_100_000
_STEPS_FOR_FINDINGS = 16_000
_MOST_AROUND_ONE = 2000


class Excerpt(NamedTuple):
    """Some consecutive `steps` of a warp, counted from its first. With a `fault`, the warp's next step faulted."""

    history: History
    warp: WarpName
    steps: range
    fault: KernelFault | None = None

    def has(self, warp: WarpName, step: int) -> bool:
        return warp == self.warp and self.steps.start <= step < self.steps.stop + bool(self.fault)


class WarpStep(NamedTuple):
    """A warp, and the number of its own steps before some step."""

    warp: WarpName
    step: int


def _excerpt(history: History, warp: WarpName, steps: range, fault: KernelFault | None) -> Excerpt:
    """Make an excerpt, which ends with the launch's fault if that came next in this warp."""
    is_last = steps.stop == len(history.moments(warp)) and not history.is_cut_short
    is_own = fault is not None and history.launch.warp_of(fault.block, fault.thread) == warp
    return Excerpt(history, warp, steps, fault if is_last and is_own else None)


def from_start(history: History, fault: KernelFault | None) -> list[Excerpt]:
    """Return each warp's first steps, as many as a page holds."""
    sizes = np.array([WARP_SIZE * len(registers) for registers in history.decoder.writes])
    end = np.searchsorted(np.cumsum(sizes[history.entries["pc"][:MOST_STEPS]]), _MOST_WORDS)
    counts = {warp: int(np.searchsorted(history.moments(warp), end)) for warp in history.warps}
    return [_excerpt(history, warp, range(count), fault) for warp, count in counts.items() if count]


def steps_of(history: History, finding: Finding) -> list[WarpStep | None]:
    """Return the step of each side of a finding, or None for one that the history of its run does not have."""
    warps = ((side.block, side.warp) for side in finding.sides)
    return [
        None if moment is None else WarpStep(warp, int(np.searchsorted(history.moments(warp), moment)))
        for warp, moment in zip(warps, moments_of(history, finding.sides), strict=True)
    ]


def around(history: History, wanted: Sequence[WarpStep], fault: KernelFault | None) -> Iterator[Excerpt]:
    """Yield excerpts that have all the wanted steps. Most of an excerpt leads up to its step."""
    size = min(_STEPS_FOR_FINDINGS // max(len(wanted), 1), _MOST_AROUND_ONE)
    last = None
    for warp, step in sorted(wanted):
        if not (last and last.has(warp, step)):
            first = max(step - size * 3 // 4, 0)
            yield (last := _excerpt(history, warp, range(first, min(first + size, len(history.moments(warp)))), fault))


def encoded(excerpts: Sequence[Excerpt]) -> tuple[dict[str, Any], bytes]:
    """Return the data that the timeline needs, and the words of the registers."""
    notes: dict[str, int] = {}
    words = [np.zeros(0, np.uint32)]
    warps = [_encoded(excerpt, notes, words) for excerpt in excerpts]
    decoder = excerpts[0].history.decoder
    code = {
        pc: [each.address, safe(each.text), [str(register) for register in decoder.writes[pc] if is_shown(register)]]
        for pc in {step[0] for warp in warps for step in warp["steps"]}
        for each in [decoder.instructions[pc]]
    }
    return {"warps": warps, "code": code, "notes": list(notes)}, np.concatenate(words).tobytes()


def _encoded(excerpt: Excerpt, notes: dict[str, int], words: list[NDArray[np.uint32]]) -> dict[str, Any]:
    """Return one excerpt's data. Add its notes to `notes`, and its initial and written registers to `words`."""
    history, (block, warp), steps, fault = excerpt
    launch = history.launch
    moments = history.moments(excerpt.warp)
    earlier = history.registers(excerpt.warp, int(moments[steps.start])) if steps.start else {}
    initial = {str(register): values for register, values in earlier.items() if is_shown(register)}
    words += initial.values()
    state = Outstanding(launch.executable.flow)
    for pc in history.entries["pc"][moments[: steps.start][-RECENT_STEPS:]].tolist():
        state.issue(pc)
    rows = []
    for step in map(history.__getitem__, moments[steps.start : steps.stop].tolist()):
        state.issue(step.internal.pc)
        boards = ", ".join(f"SB{board}" for board in state.scoreboards)
        parts = (trace.reconvergence(step), boards and f"outstanding: {boards}", trace.copies(state))
        note = notes.setdefault("; ".join(filter(None, parts)), len(notes))
        rows.append([step.internal.pc, step.active, step.executed, step.alive, step.taken, note])
        words += [values for register, values in step.internal.registers.items() if is_shown(register)]
    if fault:  # That step never ended, so only its instruction and one of its lanes are known.
        lane = 1 << lane_of(launch, fault.thread)
        note = notes.setdefault(safe(f"{fault}. Only the lane that faulted is marked."), len(notes))
        rows.append([launch.executable.flow.code.index_at[fault.address], lane, lane, rows[-1][3], 0, note])
    name = f"block {block}, warp {warp}" + (f", from step {steps.start + 1:,}" if steps.start else "")
    return {
        "key": key_of(excerpt.warp),
        "name": name + (" (faults)" if fault else ""),
        "lanes": min(launch.threads - WARP_SIZE * warp, WARP_SIZE),
        "first": steps.start,
        "initial": list(initial),
        "steps": rows,
        "faults": bool(fault),
        "isCut": steps.stop < len(moments) or history.is_cut_short,
    }


def key_of(warp: WarpName) -> str:
    """Return the name that a warp has in the page's URL."""
    return f"{warp[0]}.{warp[1]}"
