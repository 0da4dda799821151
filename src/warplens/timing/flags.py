"""Record what warps wait for: mbarriers, words that a loop polls, and a cluster's barrier.

Each has a count of updates. A wait is recorded with the count that it needs, which the host had reached when the wait
ended. The host's order is one that a GPU could take, so a replay that waits for those counts comes to an end.
"""

from warplens.ir.effects import Space
from warplens.native.intrinsics import bits, lowest
from warplens.native.marks import native
from warplens.program.addresses import NARROW_WINDOW_BITS
from warplens.runtime.state import Use, Warp
from warplens.timing.state import FLAGS, MBARRIERS, SCATTER, CostKind, InstructionCost
from warplens.timing.trace import (
    FLAG_BITS,
    KIND_MASK,
    LINE_SHIFT,
    NEXT_SHIFT,
    Log,
    RequestKind,
    Traffic,
    WarpLog,
    add_request,
    block_number,
    warp_log,
)


@native
def log_mbarrier(log: Log, warp: Warp, lanes: int, space: int, use: int) -> None:
    """Lanes that update one mbarrier together count once."""
    own = block_number(warp)
    previous = -1
    for lane in bits(lanes):
        address = warp.worker.hosts[lane]
        name = address // 8 % MBARRIERS
        if use == Use.LOAD:
            add_request(log, RequestKind.WAIT, log.updates[own * MBARRIERS + name], 0, name)
            return
        if address != previous:
            rank = address >> NARROW_WINDOW_BITS & 0xFF if space == Space.GENERIC else warp.block.rank
            log.updates[(own - warp.block.rank + rank) * MBARRIERS + name] += 1
            add_request(log, RequestKind.UPDATE, rank, 0, name)
        previous = address


@native
def _flag(key: int) -> int:
    """Two that get the same number make a wait longer, but not endless."""
    return (key * SCATTER >> 32) % FLAGS & FLAGS - 1


@native
def _flag_at(warp: Warp, lane: int, in_shared: int) -> int:
    word = warp.worker.hosts[lane] >> 2
    return _flag(word + (block_number(warp) + 1 << 40) if in_shared >> lane & 1 else word)


@native
def _set(log: Log, own: WarpLog, flag: int) -> None:
    log.flags[flag].updates += 1
    own.last_set = flag
    add_request(log, RequestKind.SET, flag, 0, 0)


@native
def _poll(log: Log, own: WarpLog, flag: int) -> None:
    own.failed_at = own.polled_at if own.poll else -1
    own.polled_at = log.flags[flag].updates
    own.flag = flag
    own.request = log.used
    add_request(log, RequestKind.POLL, own.polled_at << FLAG_BITS | flag, 0, 0)


@native
def log_flags(log: Log, warp: Warp, step: InstructionCost, traffic: Traffic, lanes: int, in_shared: int) -> None:
    """An access that polls, or that may end a wait. A plain store is taken for the latter only if one lane makes it.

    Lanes that poll several words, or that compete for a lock, go round as they did on the host.
    """
    own = warp_log(log, warp)
    if step.is_wait:
        flag = _flag_at(warp, lowest(lanes), in_shared)
        for lane in bits(lanes):
            if _flag_at(warp, lane, in_shared) != flag or step.is_marked and lane != lowest(lanes):
                traffic.polls_several = True
                return
        _poll(log, own, flag)
    elif step.is_marked or not lanes & lanes - 1:
        for lane in bits(lanes):
            _set(log, own, _flag_at(warp, lane, in_shared))


@native
def log_cluster_barrier(log: Log, warp: Warp, step: InstructionCost) -> None:
    flag = _flag(-1 - warp.block.cluster)
    if step.kind == CostKind.CLUSTER_ARRIVAL:
        _set(log, warp_log(log, warp), flag)
    else:
        _poll(log, warp_log(log, warp), flag)


@native
def drop_failed_turn(log: Log, own: WarpLog) -> None:
    """The warp polls again, so its trace goes back to before the last poll."""
    own.tail = own.before_poll
    log.words[own.tail] &= (1 << NEXT_SHIFT) - 1


@native
def end_wait(log: Log, warp: Warp, own: WarpLog, step: InstructionCost) -> None:
    """Put in the last poll the count that it needed. By now the host's may be higher."""
    flag = log.flags[own.flag]
    needed = own.polled_at
    if step.kind == CostKind.CLUSTER_WAIT:  # Warps that have exited do not arrive.
        needed = min(flag.updates, warp.cluster_arrivals * log.warps * warp.worker.launch.cluster_blocks)
    elif own.last_set == own.flag and 0 <= own.failed_at < flag.passed_at:  # A barrier: the first through tells.
        needed = flag.passed_at
    else:
        flag.passed_at = needed
    if log.words[own.request] & KIND_MASK == RequestKind.POLL:
        log.words[own.request] = RequestKind.POLL | (needed << FLAG_BITS | own.flag) << LINE_SHIFT
    own.poll = own.request = 0
