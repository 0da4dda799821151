"""Yield insertion: where a warp must end its time slice, so that it gets no further ahead than it could on a GPU.

Many kernels read shared memory after a barrier, and write it again with no barrier in between. That is a race, and a
checked run reports it. But if the warp waits for global memory between the read and the write, then on any GPU the
other warps have finished reading by that time, and people rely on such kernels. So the warp yields before the store.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

from warplens.analysis.cfg.flow import BasicBlock, Flow, Meaning, has_action, transfers
from warplens.analysis.cfg.lazy import LazyList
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
    barriers = {index + 1 for index in flow.notable if has_action(flow.meanings[index], Action.BLOCK_BARRIER)}
    by_start = {block.start: block for block in flow.coarse_blocks} if barriers else {}

    def successors(block: BasicBlock) -> list[BasicBlock]:
        return [by_start[index] for index in flow.successors(block)]

    def advance(place: tuple[BasicBlock, _Progress]) -> list[tuple[BasicBlock, _Progress]]:
        block, before = place
        after = _scan(flow, block, before, stores)
        after = _Progress.BARRIER if block.end in barriers else after
        return [(successor, after) for successor in successors(block)] if after else []

    def before_barrier(block: BasicBlock) -> list[BasicBlock]:
        return [] if block.end in barriers else successors(block)

    reachable(((block, _Progress.NOTHING) for block in by_start.values() if block.end in barriers), advance)
    return {
        index - 1
        for index, block in stores.items()
        if index > block.start and block not in reachable(before_barrier(block), before_barrier)
    }


def with_yields(flow: Flow, indices: set[int]) -> Sequence[Meaning]:
    """Return the kernel's semantics with a yield added at `indices`, except where a seeded schedule has put one."""

    def with_yield(index: int) -> Meaning:
        meaning = flow.meanings[index]
        if index in indices and isinstance(meaning, Semantics) and not transfers(meaning):
            return replace(meaning, effects=(*meaning.effects, Control(Action.PAUSE, TRUE.node)))
        return meaning

    return LazyList([None] * len(flow.meanings), with_yield)


def _scan(flow: Flow, block: BasicBlock, progress: _Progress, stores: dict[int, BasicBlock]) -> _Progress:
    """Return the progress after a basic block's accesses. Add the stores that complete the sequence to `stores`."""
    for index in flow.notable_in(block):
        meaning = flow.meanings[index]
        if progress is _Progress.BARRIER and _has_access(meaning, Load, Space.SHARED):
            progress = _Progress.SHARED_LOAD
        elif progress is _Progress.SHARED_LOAD and _has_access(meaning, Load, Space.GLOBAL):
            progress = _Progress.GLOBAL_LOAD
        elif progress is _Progress.GLOBAL_LOAD and _has_access(meaning, Store, Space.SHARED):
            stores[index] = block
            progress = _Progress.NOTHING
    return progress


def _has_access(meaning: Meaning, kind: type[Load | Store], space: Space) -> bool:
    accesses = meaning.accesses if isinstance(meaning, Semantics) else ()
    return any(isinstance(effect, kind) and effect.access.space is space for effect in accesses)
