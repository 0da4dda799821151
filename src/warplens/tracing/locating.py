"""Find the recorded steps at which a finding happened."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from warplens.launch.observers import Occurrence
from warplens.tracing.history import History
from warplens.tracing.steps import Step

_MOST_DECODED = 4096


class LaunchFinding(Protocol):
    """What the debugger needs of a checker's finding."""

    @property
    def kind(self) -> str: ...
    @property
    def address(self) -> int: ...
    @property
    def message(self) -> str: ...
    @property
    def remedy(self) -> str: ...
    @property
    def sides(self) -> Sequence[Occurrence]: ...


def moments_of(history: History, sides: Sequence[Occurrence]) -> list[int | None]:
    """Return the moment of each side of a finding, or None for a side whose step is not in the history.

    The history must come from the run that made the finding. A fault has no step, so its moment is the history's end.
    """
    if not sides:
        return []
    first, *others = sides
    if first.is_fault:
        return [len(history) if (first.block, first.warp) in history.warps else None]
    moment = _moment(history, first, first.step, is_after=first.may_be_later)
    anchor = first.step - 1 if moment is None else moment
    return [moment, *(_moment(history, side, anchor, is_after=False) for side in others)]


def _moment(history: History, side: Occurrence, anchor: int, is_after: bool) -> int | None:
    """Find the step of a side that is nearest to `anchor`, looking first after it or first before it."""
    moments = history.moments((side.block, side.warp))
    entries = history.entries[moments]
    moments = moments[history.decoder.addresses[entries["pc"]] == side.address]
    if anchor >= len(history) and history.is_cut_short:
        return None
    split = int(np.searchsorted(moments, anchor, "left" if is_after else "right"))
    before, after = moments[:split][::-1][:_MOST_DECODED], moments[split:][:_MOST_DECODED]
    candidates = np.concatenate([after, before] if is_after else [before, after]).tolist()
    own = [moment for moment in candidates if history.entries["executed"][moment] >> side.lane & 1] or candidates
    accessing = (moment for moment in own if _accesses(history[moment], side)) if side.location else iter(())
    return next(accessing, own[0] if own else None)


def _accesses(step: Step, side: Occurrence) -> bool:
    """Whether the side's lane accesses the side's location at a step."""
    for access in step.internal.accesses:
        if access.lanes >> side.lane & 1:
            address = int(access.addresses[(access.lanes & (1 << side.lane) - 1).bit_count()])
            if address & -4 <= side.location < address + access.size:
                return True
    return False
