"""Turn a warp's accesses into the requests of its trace, and count what they waste.

The lanes' full addresses are in `worker.hosts`, which some functions here overwrite.
"""

from warplens.ir.effects import Space
from warplens.native.decorators import native
from warplens.native.intrinsics import bits, lowest, peek, popcount
from warplens.native.records import offset_of
from warplens.program.addresses import NARROW_WINDOW_BITS
from warplens.program.arch import ALL_LANES, MAX_CLUSTER_BLOCKS, WARP_SIZE
from warplens.runtime.state import Use, Warp
from warplens.timing import flags
from warplens.timing.state import CostKind, InstructionCost
from warplens.timing.trace import (
    DENSE,
    KIND_MASK,
    LINE_SHIFT,
    LOCAL_LINES,
    MOST_REQUESTS,
    SECTOR_SHIFT,
    WEIGHT_SHIFT,
    Log,
    RequestKind,
    Traffic,
    add_request,
    block_number,
)
from warplens.tracing import counting
from warplens.tracing.counting import SECTOR_BYTES

_REGISTERS = offset_of(Warp, "registers")


@native
def _largest_group(warp: Warp, lanes: int, mask: int) -> int:
    """Return the size of the largest group of lanes whose addresses agree in the bits of `mask`."""
    hosts = warp.worker.hosts
    most = 0
    while lanes:
        group = 0
        address = -1
        for lane in bits(lanes):
            address = hosts[lane] & mask if address < 0 else address
            group |= (hosts[lane] & mask == address) << lane
        lanes = lanes & ~group
        most = max(most, popcount(group))
    return most


@native
def _passes(warp: Warp, lanes: int, size: int) -> int:
    """Return the weight of an atomic's request, for the lanes in one line: its passes, and the `DENSE` flag."""
    passes = 0
    for sector in range(4):
        group = 0
        for lane in bits(lanes):
            group |= (warp.worker.hosts[lane] >> 5 & 3 == sector) << lane
        passes += _largest_group(warp, group, 127)
    return passes | DENSE * (popcount(lanes) * size >= passes * SECTOR_BYTES)


@native
def _coalesce(log: Log, warp: Warp, lanes: int, kind: int, unit: int, size: int) -> int:
    """Add a request for each aligned piece of `1 << unit` bytes that the lanes touch.

    Return their number of sectors.
    """
    hosts = warp.worker.hosts
    total = 0
    while lanes:
        group = 0
        line = -1
        sectors = 0
        for lane in bits(lanes):
            line = hosts[lane] >> unit if line < 0 else line
            if hosts[lane] >> unit == line:
                group = group | 1 << lane
                sectors = sectors | 1 << (hosts[lane] >> 5 & 3)
        weight = _passes(warp, group, size) if kind == RequestKind.ATOMIC else popcount(group) * size
        add_request(log, kind, line, sectors, weight)
        total += popcount(sectors)
        lanes &= ~group
    return total


@native
def _local(log: Log, warp: Warp, lanes: int, size: int, use: int) -> None:
    """Add the requests for an access to local memory, in which a warp's lanes are interleaved word by word."""
    hosts = warp.worker.hosts
    base = LOCAL_LINES + (warp.block.index * log.warps + warp.number << 22)
    for lane in bits(lanes):
        hosts[lane] = (base + ((hosts[lane] & ALL_LANES) >> 2) << 7) + 4 * lane
    for _ in range(max(size // 4, 1)):
        _coalesce(log, warp, lanes, RequestKind.LOCAL_STORE if use == Use.STORE else RequestKind.LOAD, 7, 4)
        for lane in bits(lanes):
            hosts[lane] += 4 * WARP_SIZE


@native
def _wavefronts(log: Log, warp: Warp, lanes: int, size: int, use: int) -> int:
    """Return the wavefronts that an access takes. The number that conflicts add is left in the tally."""
    counts = log.tally.counts[0]
    counts.shared_load_wavefronts = counts.shared_store_wavefronts = counts.bank_conflicts = 0
    counting.count_shared(log.tally, warp, counts, lanes, size, use == Use.STORE)
    return counts.shared_load_wavefronts + counts.shared_store_wavefronts


@native
def _spans_lines(warp: Warp, lanes: int) -> int:
    """Whether the lanes access more than one line."""
    hosts = warp.worker.hosts
    differing = 0
    for lane in bits(lanes):
        differing |= hosts[lane] ^ hosts[lowest(lanes)]
    return differing >> 7


@native
def _global(log: Log, warp: Warp, traffic: Traffic, lanes: int, kind: int, size: int, use: int) -> None:
    """Add the requests for a global access.

    L1 has the banks of shared memory, so lanes in different lines can conflict.
    """
    if use == Use.ATOMIC:
        traffic.atomic_lanes += popcount(lanes)
        _coalesce(log, warp, lanes, kind, 7, size)
        return
    needed = 0
    if _spans_lines(warp, lanes):
        needed = (counting.distinct(log.tally, warp, lanes, size) * size + SECTOR_BYTES - 1) // SECTOR_BYTES
        add_request(log, RequestKind.PATTERN, needed, 0, _wavefronts(log, warp, lanes, size, use))
    sectors = _coalesce(log, warp, lanes, kind, 7, size)
    traffic.global_requests += 1
    traffic.sectors += sectors
    traffic.needed_sectors += needed if needed else sectors


@native
def _bulk(log: Log, warp: Warp, lanes: int, kind: int, size: int) -> None:
    """Add the requests for pieces of a bulk copy. They come in order, and those in one line merge into one request."""
    for lane in bits(lanes):
        line = warp.worker.hosts[lane] >> 7
        sector = 1 << (warp.worker.hosts[lane] >> 5 & 3)
        last = log.words[log.used - 1]
        weight = size
        if log.used > log.first_request and last >> LINE_SHIFT == line and last & KIND_MASK == kind:
            log.used -= 1
            sector |= last >> SECTOR_SHIFT & 15
            weight += last >> WEIGHT_SHIFT & 255
        # Leave room for the updates of mbarriers.
        if log.used - log.first_request < MOST_REQUESTS - MAX_CLUSTER_BLOCKS:
            add_request(log, kind, line, sector, popcount(sector) | DENSE if kind == RequestKind.ATOMIC else weight)


@native
def _read_once(log: Log) -> None:
    """Leave one of a multicast's reads. The host has read its source for each block whose mbarrier it then updated."""
    updates = log.used
    while updates > log.first_request and log.words[updates - 1] & KIND_MASK == RequestKind.UPDATE:
        updates -= 1
    blocks = log.used - updates
    if blocks > 1:
        end = log.first_request + (updates - log.first_request + blocks - 1) // blocks
        for place in range(blocks):
            log.words[end + place] = log.words[updates + place]
        log.used = end + blocks


@native
def complete_requests(log: Log, warp: Warp, instruction: InstructionCost, executing: int) -> None:
    """Finish the requests of a multicast, or add that of a sleep."""
    if instruction.multicasts:
        _read_once(log)
    elif instruction.sleep_register:
        is_uniform = instruction.sleep_register < _REGISTERS
        place = warp.address + instruction.sleep_register + (0 if is_uniform else 4 * lowest(executing))
        add_request(log, RequestKind.SLEEP, peek(place, 4) & ALL_LANES, 0, 0)
    else:
        add_request(log, RequestKind.SLEEP, instruction.nanoseconds, 0, 0)


@native
def _stride(warp: Warp, lanes: int) -> int:
    """Return the least distance from the first lane's address to another in the same bank, or zero if there is none."""
    hosts = warp.worker.hosts
    least = 0
    for lane in bits(lanes):
        distance = max(hosts[lane] - hosts[lowest(lanes)], hosts[lowest(lanes)] - hosts[lane])
        if distance and not distance % 128 and (not least or distance < least):
            least = distance
    return least


@native
def _padding(log: Log, warp: Warp, lanes: int, size: int, use: int, stride: int) -> int:
    """Return the padding after each `stride` bytes that gives this access the fewest conflicts, or 0."""
    hosts = warp.worker.hosts
    start = hosts[lowest(lanes)]
    for lane in bits(lanes):
        start = min(start, hosts[lane])
        log.unpadded[lane] = hosts[lane]
    best = 0
    fewest = _wavefronts(log, warp, lanes, size, use)
    unit = max(size, 4)
    for count in range(1, 128 // unit):
        for lane in bits(lanes):
            hosts[lane] = log.unpadded[lane] + (log.unpadded[lane] - start) // stride * count * unit
        wavefronts = _wavefronts(log, warp, lanes, size, use)
        if wavefronts < fewest:
            fewest = wavefronts
            best = count * unit
    return best


@native
def _shared(log: Log, warp: Warp, traffic: Traffic, lanes: int, size: int, use: int) -> None:
    """Add the request for an access to shared memory. At an instruction's first conflict, look for a padding too."""
    wavefronts = _wavefronts(log, warp, lanes, size, use)
    needed = wavefronts - log.tally.counts[0].bank_conflicts
    add_request(log, RequestKind.SHARED, needed, 0, wavefronts)
    traffic.wavefronts += wavefronts
    traffic.needed_wavefronts += needed
    if wavefronts > needed and not traffic.stride:
        traffic.stride = _stride(warp, lanes)
        traffic.padding = _padding(log, warp, lanes, size, use, traffic.stride) if traffic.stride else 0


@native
def _remote_lanes(warp: Warp, lanes: int, space: int) -> int:
    """Return the lanes that access another block's shared memory."""
    found = 0
    if space == Space.GENERIC and warp.worker.launch.cluster_blocks > 1:
        for lane in bits(lanes):
            found |= (warp.worker.hosts[lane] >> NARROW_WINDOW_BITS & 0xFF != warp.block.rank) << lane
    return found


@native
def _in_cluster(log: Log, warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    """Add the requests for an access to the shared memory of any block in the cluster."""
    instruction = log.costs[pc]
    traffic = log.traffic[pc]
    if instruction.uses_mbarrier and use != Use.STORE:
        flags.log_mbarrier(log, warp, lanes, space, use)
    elif _remote_lanes(warp, lanes, space):
        add_request(log, RequestKind.REMOTE, 0, 0, _wavefronts(log, warp, lanes, size, use))
    elif use == Use.ATOMIC and not instruction.merges_lanes:
        traffic.atomic_lanes += popcount(lanes)
        add_request(log, RequestKind.SHARED, 1, 0, _largest_group(warp, lanes, 124))
    else:
        _shared(log, warp, traffic, lanes, size, use)


@native
def log_access(log: Log, warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    """Add the requests for one access of a warp, according to the memory that each lane uses."""
    if block_number(warp) >= log.blocks:
        return
    found = counting.locate(warp, lanes, space)
    in_shared = found & lanes
    in_local = found >> WARP_SIZE & lanes
    in_global = lanes & ~in_shared & ~in_local
    if space == Space.CONSTANT:
        _coalesce(log, warp, lanes, RequestKind.CONSTANT, 3, size)
        return
    instruction = log.costs[pc]
    traffic = log.traffic[pc]
    kind = RequestKind.ATOMIC if use == Use.ATOMIC else RequestKind.STORE if use == Use.STORE else RequestKind.LOAD
    if warp.worker.asynchronous:  # The asynchronous units access shared memory by whole rows, without conflicts.
        if instruction.kind == CostKind.BULK_COPY:
            _bulk(log, warp, in_global, kind, size)
        return
    if in_global:
        _global(log, warp, traffic, in_global, kind, size, use)
    if in_local:
        traffic.local_requests += 1
        _local(log, warp, in_local, size, use)
    if in_shared:
        _in_cluster(log, warp, pc, in_shared, space, size, use)
    is_flag = instruction.is_wait or use != Use.LOAD and not instruction.uses_mbarrier
    if log.has_waits and is_flag and in_global | in_shared:
        flags.log_flags(log, warp, instruction, traffic, in_global | in_shared, in_shared)
