"""Yield insertion: where a warp must end its time slice, so that it gets no further ahead than it could on a GPU.

Many kernels read shared memory after a barrier, and write it again with no barrier in between. That is a race, and a
checked run reports it. But if the warp waits for global memory between the read and the write, then on any GPU the
other warps have finished reading by that time, and people rely on such kernels. So the warp yields before the store.
"""

from dataclasses import replace
from enum import IntEnum

from warplens.analysis.cfg.flow import BasicBlock, Flow, Meaning, has_action, transfers
from warplens.analysis.solver import reachable
from warplens.ir.effects import Action, Control, Load, Semantics, Space, Store
from warplens.ir.values import TRUE


class _Progress(IntEnum):
    """How far a path has matched the sequence: barrier, shared load, global load, shared store."""

    NOTHING = 0
    BARRIER = 1
    SHARED_LOAD = 2
    GLOBAL_LOAD = 3


def yield_points(flow: Flow) -> set[int]:
    """Return the indices of the instructions after which a warp must yield.

    No yield goes in a loop that has no barrier, because that would make the loop much slower.
    """
    stores: dict[int, BasicBlock] = {}

    def advance(place: tuple[BasicBlock, _Progress]) -> list[tuple[BasicBlock, _Progress]]:
        block, before = place
        after = _scan(flow, block, before, stores)
        return [(successor, after) for successor in _successors(flow, block)] if after else []

    reachable(((block, _Progress.NOTHING) for block in flow.blocks if _ends_in_barrier(flow, block)), advance)
    usable = (index for index, block in stores.items() if index > block.start)
    return {index - 1 for index in usable if not _loops_without_barrier(flow, stores[index])}


def with_yields(flow: Flow, indices: set[int]) -> list[Meaning]:
    """Return the kernel's semantics with a yield added at `indices`, except where a seeded schedule has put one."""
    meanings = list(flow.meanings)
    for index in indices:
        meaning = meanings[index]
        if isinstance(meaning, Semantics) and not transfers(meaning):
            meanings[index] = replace(meaning, effects=(*meaning.effects, Control(Action.PAUSE, TRUE.node)))
    return meanings


def _scan(flow: Flow, block: BasicBlock, progress: _Progress, stores: dict[int, BasicBlock]) -> _Progress:
    """Return the progress at the end of a basic block, and add the stores that complete the sequence to `stores`."""
    for index in block.indices:
        meaning = flow.meanings[index]
        if progress is _Progress.BARRIER and _has_access(meaning, Load, Space.SHARED):
            progress = _Progress.SHARED_LOAD
        elif progress is _Progress.SHARED_LOAD and _has_access(meaning, Load, Space.GLOBAL):
            progress = _Progress.GLOBAL_LOAD
        elif progress is _Progress.GLOBAL_LOAD and _has_access(meaning, Store, Space.SHARED):
            stores[index] = block
            progress = _Progress.NOTHING
    return _Progress.BARRIER if _ends_in_barrier(flow, block) else progress


def _loops_without_barrier(flow: Flow, first: BasicBlock) -> bool:
    def onward(block: BasicBlock) -> list[BasicBlock]:
        return [] if _ends_in_barrier(flow, block) else _successors(flow, block)

    return first in reachable(onward(first), onward)


def _has_access(meaning: Meaning, kind: type[Load | Store], space: Space) -> bool:
    accesses = meaning.accesses if isinstance(meaning, Semantics) else ()
    return any(isinstance(effect, kind) and effect.access.space is space for effect in accesses)


def _ends_in_barrier(flow: Flow, block: BasicBlock) -> bool:
    return has_action(flow.meanings[block.end - 1], Action.BLOCK_BARRIER)


def _successors(flow: Flow, block: BasicBlock) -> list[BasicBlock]:
    return [flow.blocks[flow.block_number(index)] for index in flow.successors(block)]
