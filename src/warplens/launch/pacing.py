"""Where a warp ends its turn so that it does not get further ahead of the others than it could on a GPU.

Many kernels read shared memory after a barrier, and write it again with no barrier between. That is a race, which a
watched run reports. But if the warp waits for global memory in between, the others have done their reading by then on
any GPU, and people rely on such kernels. So there, the others get a turn before the store.
"""

from dataclasses import replace
from enum import IntEnum

from warplens.analysis.cfg.flow import BasicBlock, Flow, Meaning, has_action, transfers
from warplens.ir.effects import Action, Control, Load, Semantics, Space, Store
from warplens.ir.values import TRUE


class _Since(IntEnum):
    """The furthest that a warp may have got since its last barrier."""

    NOTHING = 0
    BARRIER = 1
    SHARED_LOAD = 2
    GLOBAL_LOAD = 3


def _has(meaning: Meaning, kind: type[Load | Store], space: Space) -> bool:
    accesses = meaning.accesses if isinstance(meaning, Semantics) else ()
    return any(isinstance(effect, kind) and effect.access.space is space for effect in accesses)


def _is_barrier(flow: Flow, block: BasicBlock) -> bool:
    return has_action(flow.meanings[block.end - 1], Action.BLOCK_BARRIER)


def _through(flow: Flow, block: BasicBlock, state: _Since, stores: dict[int, BasicBlock]) -> _Since:
    """The state after a block. The stores that come too soon are added to `stores`."""
    for index in block.indices:
        meaning = flow.meanings[index]
        if state is _Since.BARRIER and _has(meaning, Load, Space.SHARED):
            state = _Since.SHARED_LOAD
        elif state is _Since.SHARED_LOAD and _has(meaning, Load, Space.GLOBAL):
            state = _Since.GLOBAL_LOAD
        elif state is _Since.GLOBAL_LOAD and _has(meaning, Store, Space.SHARED):
            stores[index] = block
            state = _Since.NOTHING
    return _Since.BARRIER if _is_barrier(flow, block) else state


def _following(flow: Flow, block: BasicBlock) -> list[BasicBlock]:
    return [flow.blocks[flow.block_number(index)] for index in flow.successors(block)]


def _repeats_between_barriers(flow: Flow, first: BasicBlock) -> bool:
    seen: set[BasicBlock] = set()
    waiting = [first]
    while waiting:
        block = waiting.pop()
        if not _is_barrier(flow, block):
            new = set(_following(flow, block)) - seen
            seen |= new
            waiting += new
    return first in seen


def pauses(flow: Flow) -> set[int]:
    """The instructions after which a turn ends. None is in a loop without a barrier, which would be much slower."""
    stores: dict[int, BasicBlock] = {}
    seen = {(block, _Since.NOTHING) for block in flow.blocks if _is_barrier(flow, block)}
    waiting = list(seen)
    while waiting:
        block, before = waiting.pop()
        if after := _through(flow, block, before, stores):
            new = {(following, after) for following in _following(flow, block)} - seen
            seen |= new
            waiting += new
    usable = (index for index, block in stores.items() if index > block.start)
    return {index - 1 for index in usable if not _repeats_between_barriers(flow, stores[index])}


def with_pauses(flow: Flow, indices: set[int]) -> list[Meaning]:
    """A seeded schedule may have put an end to the turn there already."""
    meanings = list(flow.meanings)
    for index in indices:
        meaning = meanings[index]
        if isinstance(meaning, Semantics) and not transfers(meaning):
            meanings[index] = replace(meaning, effects=(*meaning.effects, Control(Action.PAUSE, TRUE.node)))
    return meanings
