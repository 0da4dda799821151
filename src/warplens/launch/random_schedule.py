"""The instrument of a random schedule: a time slice may end after any access, and asynchronous copies land late."""

from dataclasses import replace
from typing import Annotated

from warplens.analysis.cfg.flow import Flow, Meaning, transfers
from warplens.analysis.scheduling.copies import copy_waits
from warplens.ir.effects import Action, AfterCopies, Commit, Control, Effect, Semantics, Space, Store
from warplens.ir.types import BOOL, U32
from warplens.ir.values import TRUE, Value
from warplens.launch.instruments import Instrument, ScratchBytes, call
from warplens.native.decorators import native
from warplens.native.intrinsics import bits, poke
from warplens.native.records import Array, Record, Words, size_of
from warplens.program.arch import WARP_SIZE
from warplens.runtime import randomness
from warplens.runtime.state import ScratchOwner, Warp

_DEPTH = 32  # The most copies that a warp has in flight.


class _Copy(Record):
    """One deferred copy of a warp. `rows` has the lanes' shared addresses, and then a row for each of `words` words."""

    rows: Annotated[Words, 5 * WARP_SIZE]
    lanes: int
    words: int
    group: int
    padding: Annotated[Words, 0]


class _Queue(Record):
    """A warp's ring of deferred copies, with counts of the copies started and landed, and of the committed groups."""

    copies: Annotated[Array[_Copy], _DEPTH]
    started: int
    landed: int
    groups: int


@native
def _land_oldest(warp: Warp) -> None:
    """Write the oldest deferred copy to shared memory."""
    queue = _Queue.at(warp.scratch[ScratchOwner.RANDOM_SCHEDULE])
    copy = queue.copies[queue.landed % _DEPTH]
    for lane in bits(copy.lanes):
        for word in range(copy.words):
            poke(warp.shared + copy.rows[lane] + 4 * word, 4, copy.rows[(word + 1) * WARP_SIZE + lane])
    queue.landed += 1


@native
def defer(warp: Warp, pc: int, lanes: int, words: int) -> None:
    """Queue an asynchronous copy's store, and land some of the older ones at random.

    The result is set in the lanes with a bad address. Those are left to store at once, and so to fault.
    """
    queue = _Queue.at(warp.scratch[ScratchOwner.RANDOM_SCHEDULE])
    worker = warp.worker
    if queue.started - queue.landed == _DEPTH:
        _land_oldest(warp)
    copy = queue.copies[queue.started % _DEPTH]
    for lane in bits(lanes):
        if worker.operands[lane] + 4 * words > warp.shared_limit or worker.operands[lane] % (4 * words):
            worker.results[lane] = 1
            lanes &= ~(1 << lane)
    for i in range((words + 1) * WARP_SIZE):
        copy.rows[i] = worker.operands[i]
    copy.lanes = lanes
    copy.words = words
    copy.group = queue.groups
    queue.started += 1
    while queue.landed < queue.started and not randomness.below(worker, 4):
        _land_oldest(warp)


@native
def commit(warp: Warp, pc: int, lanes: int) -> None:
    """Close the current group of copies."""
    _Queue.at(warp.scratch[ScratchOwner.RANDOM_SCHEDULE]).groups += 1


@native
def land(warp: Warp, pc: int, lanes: int, kept: int) -> None:
    """Land all copies but those of the newest `kept` groups.

    The group that is still open counts as the first of these.
    """
    queue = _Queue.at(warp.scratch[ScratchOwner.RANDOM_SCHEDULE])
    while queue.landed < queue.started and queue.copies[queue.landed % _DEPTH].group <= queue.groups - kept:
        _land_oldest(warp)


class RandomSchedule(Instrument):
    """Rewrites a kernel so that the launch's seed decides when warps are preempted and when copies land."""

    key = "random schedule"
    scratch_owner = ScratchOwner.RANDOM_SCHEDULE

    def apply(self, flow: Flow) -> list[Meaning]:
        waits = copy_waits(flow)
        return [
            replace(meaning, effects=tuple(_randomized(flow, meaning, waits.get(pc))))
            if isinstance(meaning, Semantics)
            else meaning
            for pc, meaning in enumerate(flow.meanings)
        ]

    def scratch_bytes(self, cluster_warps: int, shared_bytes: int, stack_bytes: int) -> ScratchBytes:
        return ScratchBytes(block=0, warp=size_of(_Queue))


def _randomized(flow: Flow, meaning: Semantics, pending: int | None) -> list[Effect]:
    """Return an instruction's effects with its copies deferred, and a chance of preemption after a visible access.

    If the instruction waits for copies, `pending` is the number of groups that may stay in flight.
    """
    effects: list[Effect] = [] if pending is None else [call(land, pending + 1)]
    for effect in meaning.effects:
        if isinstance(effect, Store) and effect.asynchronous:
            rows = (effect.access.low, *effect.words)
            when = Value(effect.access.when, BOOL)
            effects.append(deferred := call(defer, len(effect.words), when=when, operands=rows, results=1))
            effect = replace(effect, access=replace(effect.access, when=(Value(deferred.results[0], U32) != 0).node))
        elif isinstance(effect, Commit):
            effects.append(call(commit))
        elif isinstance(effect, AfterCopies) or isinstance(effect, Control) and effect.action is Action.EXIT:
            effects.append(call(land, 0))
        effects.append(effect)
    accesses = [effect.access for effect in meaning.accesses]
    holds_lock = flow.code.arch.number < 50 and any(access.volatile for access in accesses)
    if any(a.space not in (Space.LOCAL, Space.CONSTANT) for a in accesses) and not (holds_lock or transfers(meaning)):
        effects.append(Control(Action.PREEMPT, TRUE.node))
    return effects
