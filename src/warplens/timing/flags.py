"""Record what warps wait for: mbarriers, words that a loop polls, and a cluster's barrier.

Polled words and cluster barriers are called *flags* here. Each mbarrier and flag has a count of its updates. A wait is
recorded with the count that it needs, which is the count that the host had reached when the wait ended. The host's
order is one that a GPU could take, so a replay that waits for those counts always terminates.

A scan with decoupled look-back needs more. A warp publishes its partial result in a *status* word, polls the words of
earlier blocks until one has a total, and then publishes its own total. On the host, the nearest word always has one. So
each status is linked to the poll that its writer made, and the replay follows those links as far back as it has to.
"""

from warplens.ir.effects import Space
from warplens.native.decorators import native
from warplens.native.intrinsics import bits, lowest
from warplens.program.addresses import NARROW_WINDOW_BITS
from warplens.runtime.state import Use, Warp
from warplens.timing.state import FLAGS, MBARRIERS, SCATTER, CostKind, InstructionCost
from warplens.timing.trace import (
    FLAG_BITS,
    KIND_MASK,
    LINE_SHIFT,
    NEXT_SHIFT,
    STATUS_UPDATES,
    WEIGHT_SHIFT,
    Log,
    RequestKind,
    Traffic,
    WarpLog,
    add_request,
    block_number,
    warp_log,
)

_LONGEST_ROUND = 32
_MOST_PROBES = 8


@native
def log_mbarrier(log: Log, warp: Warp, lanes: int, space: int, use: int) -> None:
    """Record a wait for an mbarrier, or an update of one. Lanes that update the same mbarrier together count once."""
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
def _flag(log: Log, key: int) -> int:
    """Return the number of the flag for a key. In a crowded table keys share one, which can only lengthen a wait."""
    first = key * SCATTER >> 64 - FLAG_BITS
    for probe in range(_MOST_PROBES):
        flag = log.flags[first + probe & FLAGS - 1]
        if not flag.key or flag.key == key:
            flag.key = key
            return first + probe & FLAGS - 1
    return first & FLAGS - 1


@native
def _flag_at(log: Log, warp: Warp, lane: int, in_shared: int) -> int:
    """Return the flag for the word that a lane accesses. Words of shared memory are distinguished by their block."""
    word = warp.worker.hosts[lane] >> 2
    return _flag(log, word + (block_number(warp) + 1 << 40) if in_shared >> lane & 1 else word)


@native
def _set(log: Log, own: WarpLog, flag: int) -> None:
    """Record an update of a flag."""
    seen = log.flags[flag]
    seen.updates += 1
    if seen.updates == 1:
        seen.writer = own.address
        seen.first_set = log.used
    else:
        is_status = seen.updates == STATUS_UPDATES and seen.writer == own.address and own.last_poll > seen.first_set
        log.sources[flag] = own.last_poll if is_status else 0
    own.last_set = flag
    add_request(log, RequestKind.SET, flag, 0, 0)


@native
def _poll(log: Log, own: WarpLog, flag: int) -> None:
    """Record a poll of a flag, with its current count. `end_wait` corrects that later."""
    own.failed_at = own.polled_at if own.poll else -1
    own.polled_at = log.flags[flag].updates
    own.flag = flag
    own.request = log.used
    add_request(log, RequestKind.POLL, own.polled_at << FLAG_BITS | flag, 0, 0)


@native
def log_flags(log: Log, warp: Warp, instruction: InstructionCost, traffic: Traffic, lanes: int, in_shared: int) -> None:
    """Record an access that polls a flag, or that may end another warp's wait.

    A plain store counts as an update only if a single lane makes it. If the lanes of a warp compete for a lock or
    wait for each other, no poll is recorded, and the loop is replayed as often as it ran on the host.
    """
    own = warp_log(log, warp)
    if instruction.is_wait:
        flag = _flag_at(log, warp, lowest(lanes), in_shared)
        for lane in bits(lanes & lanes - 1):
            other = _flag_at(log, warp, lane, in_shared)
            if instruction.is_strong or other != flag and log.flags[other].writer == own.address:
                traffic.lanes_compete = True
                return
        for lane in bits(lanes):
            if _flag_at(log, warp, lane, in_shared) != flag:
                add_request(log, RequestKind.POLL, log.flags[flag].updates << FLAG_BITS | flag, 0, 0)
                flag = _flag_at(log, warp, lane, in_shared)
        _poll(log, own, flag)
    elif instruction.is_strong or not lanes & lanes - 1:
        for lane in bits(lanes):
            _set(log, own, _flag_at(log, warp, lane, in_shared))


@native
def log_cluster_barrier(log: Log, warp: Warp, instruction: InstructionCost) -> None:
    """Record an arrival at a cluster's barrier as an update of a flag, or a wait for it as a poll."""
    flag = _flag(log, -1 - warp.block.cluster)
    if instruction.kind == CostKind.CLUSTER_ARRIVAL:
        _set(log, warp_log(log, warp), flag)
    else:
        _poll(log, warp_log(log, warp), flag)


@native
def cut_back(log: Log, own: WarpLog, tail: int) -> None:
    """Cut a warp's trace back to the entry at `tail`, because the poll after that failed and is being repeated."""
    own.tail = tail
    log.words[tail] &= (1 << NEXT_SHIFT) - 1


@native
def drop_failed_tries(log: Log, warp: Warp, own: WarpLog, pc: int) -> None:
    """Keep only the last round of a loop that tries an mbarrier. This is called before each instruction is logged.

    A round is repeated if the warp soon comes back to the same try, and has only computed and slept in between.
    """
    request = log.words[log.used - 1] if log.used > log.first_request else 0
    if request & KIND_MASK == RequestKind.WAIT:
        name = request >> WEIGHT_SHIFT & 255
        is_same = own.tried and own.mbarrier == name and own.since_try < _LONGEST_ROUND and warp.active == own.mask
        if is_same and own.tried == pc + 1:
            cut_back(log, own, own.before_try)
        if not is_same or own.tried + own.since_try != pc + 1:  # It is not a later try of the same round.
            own.tried = pc + 1
            own.mbarrier = name
            own.since_try = 0
            own.before_try = own.tail
    elif log.costs[pc].kind != CostKind.SLEEP and (request or log.costs[pc].kind or log.costs[pc].multiplies_matrices):
        own.tried = 0
    own.since_try += 1


@native
def end_wait(log: Log, warp: Warp, own: WarpLog, instruction: InstructionCost) -> None:
    """Finish a warp's wait: store in its last poll the count that it needed. The host's count may be higher by now."""
    flag = log.flags[own.flag]
    needed = own.polled_at
    if instruction.kind == CostKind.CLUSTER_WAIT:  # Warps that have exited never arrive.
        needed = min(flag.updates, warp.cluster_arrivals * log.warps * warp.worker.launch.cluster_blocks)
    # This is a software barrier, so the first warp to pass it showed the count that is needed.
    elif own.last_set == own.flag and 0 <= own.failed_at < flag.passed_at:
        needed = flag.passed_at
    else:
        flag.passed_at = needed
    if log.words[own.request] & KIND_MASK == RequestKind.POLL:
        log.words[own.request] = RequestKind.POLL | (needed << FLAG_BITS | own.flag) << LINE_SHIFT
    own.poll = own.request = 0
