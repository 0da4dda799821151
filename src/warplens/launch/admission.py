"""Decide how many blocks run together. A worker starts with as few as it can, and gets more while they seem to wait.

Blocks may wait for others that a GPU would be running too, so more of them start while none finishes. Blocks that spin
or poll get the company of as many as the GPU holds, whatever memory that takes.
"""

from warplens.launch.launch import Launch
from warplens.launch.team import Team
from warplens.launch.worker import Worker
from warplens.runtime.control import grid

RESIDENT_BYTES = 128 << 20
"""Running blocks get more memory than this only if they seem to wait for others."""
_FIRST_ADMISSION = 32  # After this many poll intervals in which no block ends, any kernel gets more blocks.


def first_slots(launch: Launch) -> int:
    """Return how many blocks run together at first. Those of a cluster or a cooperative grid need each other."""
    slots = launch.blocks if launch.request.cooperative else launch.record.cluster_blocks
    return max(slots, min(launch.blocks, grid.SHUFFLED_BLOCKS)) if launch.seed else slots


def slots_to_add(launch: Launch, team: Team, stalled: int, spins: bool) -> int:
    """Return how many more blocks may start, after `stalled` poll intervals in which none has ended."""
    is_long = stalled >= _FIRST_ADMISSION and stalled.bit_count() == 1
    is_overdue = stalled > 2 if launch.executable.needs.may_wait else is_long
    if not (spins or is_overdue) or not (unstarted := team.unstarted):
        return 0
    worker = team.own[0]
    most = launch.resident_limit
    if not (spins or is_long and _polls(launch, worker)):
        most = min(most, RESIDENT_BYTES // worker.layout.slot_bytes)
    slots = sum(len(each.slots) for each in team.workers)
    return max(min(most - slots, unstarted, (7 if spins else 1) * slots), 0)


def add_slots(team: Team, count: int) -> None:
    """Share some new slots evenly among the workers that can go on."""
    workers = [*team.own, *team.recall()]
    for position, worker in enumerate(workers):
        before = len(worker.slots)
        worker.grow(before - -count // (len(workers) - position))
        count = max(count - (len(worker.slots) - before), 0)


def _polls(launch: Launch, worker: Worker) -> bool:
    """Return whether any of a worker's warps is in a loop in which it may wait for another block."""
    pcs = (warp.pc for warp in worker.running_warps())
    return launch.executable.needs.may_wait and not launch.executable.polling_instructions.isdisjoint(pcs)
