"""The timing model's memory system: L1, L2 and DRAM.

Each part is a queue: it is busy until some time, and a request moves that time on.
"""

from warplens.native.intrinsics import popcount
from warplens.native.marks import native
from warplens.timing.state import WAYS, Cache, CacheLine, CostKind, InstructionCost, Model, Resource, Sm, WarpSlot
from warplens.timing.trace import LINE_SHIFT, LOCAL_LINES, SECTOR_SHIFT, WEIGHT_SHIFT, RequestKind

_PAGE_SHIFT = 14  # Lines in a page of 2 MB.
_SCATTER = 0x1E3779B97F4A7C15


@native
def _find(cache: Cache, number: int) -> CacheLine:
    """A line that is not there takes the place of the one that was filled first, and has no sectors."""
    first = ((number + 1) * _SCATTER >> 32 & 0xFFFFFFFF) % cache.sets * WAYS
    oldest = cache.lines[first]
    for way in range(WAYS):
        line = cache.lines[first + way]
        if line.tag == number + 1:
            return line
        if line.ready < oldest.ready:
            oldest = line
    oldest.tag = number + 1
    oldest.sectors = oldest.ready = oldest.busy = oldest.work = 0
    return oldest


@native
def settle(cache: Cache) -> None:
    """Keep what it holds for another launch, whose time starts again."""
    for number in range(cache.sets * WAYS):
        line = cache.lines[number]
        line.ready = line.sectors != 0  # So an empty way is still the first to be taken.
        line.busy = line.work = 0


@native
def _once(cache: Cache, number: int, time: int, miss: int) -> int:
    line = _find(cache, number)
    if not line.sectors:
        line.sectors = 1
        line.ready = time + miss
    return max(line.ready, time)


@native
def constant(model: Model, sm: Sm, number: int, time: int) -> int:
    return _once(sm.constants, number, time, model.parameters.constant_miss)


@native
def _dram(model: Model, sectors: int, time: int) -> int:
    cost = sectors * model.parameters.dram_interval
    model.dram_free = max(model.dram_free, model.now) + cost
    model.busy[Resource.dram] += cost
    model.dram_sectors += sectors
    return max(model.dram_free, time)


@native
def _l2(model: Model, number: int, sectors: int, time: int, cost: int, fills: int) -> CacheLine:
    """Afterwards `Model.l2_free` is when the request was served. DRAM gives pairs of sectors."""
    parameters = model.parameters
    line = _find(model.l2, number)
    if fills:
        cost += popcount(sectors & ~line.sectors) * parameters.l2_fill_interval
    model.l2_free = max(model.l2_free, model.now) + cost
    model.busy[Resource.l2] += cost
    if fills and sectors & ~line.sectors:
        sectors |= sectors >> 1 & 5 | sectors << 1 & 10
        time = _once(model.pages, number >> _PAGE_SHIFT, time, parameters.translation_miss)
        line.ready = max(line.ready, _dram(model, popcount(sectors & ~line.sectors), time) + parameters.dram_latency)
    elif sectors & ~line.sectors:  # Once L2 has no room for more written data, as much goes back to DRAM.
        model.l2_dirty_room -= popcount(sectors & ~line.sectors)
        if model.l2_dirty_room < 0:
            model.end = max(model.end, _dram(model, popcount(sectors & ~line.sectors), time))
        line.ready = max(line.ready, time)
    line.sectors |= sectors
    return line


@native
def _read_l2(model: Model, sm: Sm, number: int, sectors: int, time: int) -> int:
    parameters = model.parameters
    gpc = sm.gpc
    asked = _find(gpc.asked, number)
    if asked.ready <= time:
        asked.sectors = 0
    fresh = sectors & ~asked.sectors
    if fresh:
        far = _l2(model, number, fresh, time, popcount(fresh) * parameters.l2_read_interval, True)
        asked.sectors |= fresh
        asked.ready = max(asked.ready, max(max(model.l2_free, time), far.ready))
    cost = popcount(sectors) * parameters.gpc_read_interval
    gpc.free = max(gpc.free, model.now) + cost
    gpc.busy += cost
    cost = max(popcount(sectors) * parameters.port_read_interval, parameters.port_read_request)
    sm.port_in = max(sm.port_in, time) + cost
    sm.busy[Resource.l2_port] += cost
    return max(max(sm.port_in, gpc.free), asked.ready) + parameters.l2_latency


@native
def _load(model: Model, sm: Sm, step: InstructionCost, number: int, sectors: int, time: int) -> int:
    near = _find(sm.l1, number)
    missing = sectors if step.skips_l1 else sectors & ~near.sectors
    if missing:
        near.sectors |= missing
        near.ready = max(near.ready, _read_l2(model, sm, number, missing, time))
    return max(near.ready, time) + model.parameters.l1_latency


@native
def _store(model: Model, sm: Sm, step: InstructionCost, request: int, time: int) -> int:
    """Also an atomic. It returns when L2 has done it."""
    parameters = model.parameters
    sectors = request >> SECTOR_SHIFT & 15
    is_atomic = request & 15 == RequestKind.ATOMIC
    cost = max(popcount(sectors) * parameters.l2_write_interval, parameters.l2_write_request)
    line = _l2(model, request >> LINE_SHIFT, sectors, time, cost, is_atomic)
    cost = max(popcount(sectors) * parameters.port_write_interval, parameters.port_write_request)
    sm.port_out = max(sm.port_out, time) + cost
    sm.busy[Resource.l2_port] += cost
    done = max(sm.port_out, model.l2_free)
    if is_atomic:
        clashes = (request >> WEIGHT_SHIFT & 255) * step.clash_interval
        cost = max(popcount(sectors) * parameters.atomic_interval, clashes)
        cost = 0 if step.is_ideal else cost
        line.work += cost
        model.busy[Resource.atomics] = max(model.busy[Resource.atomics], line.work)
        line.busy = max(line.busy, max(model.now, line.ready)) + cost
        done = max(done, line.busy)
    model.end = max(model.end, done + parameters.store_drain)
    return done


@native
def copy(model: Model, sm: Sm, slot: WarpSlot, step: InstructionCost, count: int, time: int) -> int:
    """Give the copy unit a bulk copy's requests, and return when it is complete. They go round L1."""
    done = time
    for place in range(slot.entry - count, slot.entry):
        request = model.trace[place]
        kind = request & 15
        if kind == RequestKind.LOAD:
            done = max(done, _read_l2(model, sm, request >> LINE_SHIFT, request >> SECTOR_SHIFT & 15, time))
        elif kind == RequestKind.STORE or kind == RequestKind.ATOMIC:
            done = max(done, _store(model, sm, step, request, time))
    return done + model.parameters.bulk_latency


@native
def serve(model: Model, sm: Sm, slot: WarpSlot, step: InstructionCost, count: int, time: int) -> int:
    """Give the load-store unit an instruction's requests, and return when its results arrive."""
    parameters = model.parameters
    start = max(sm.load_store, time)
    done = start + step.latency
    cost = 0
    in_banks = 0
    ideal_sectors = -1  # Those that are left, if the access is taken to be coalesced.
    for place in range(slot.entry - count, slot.entry):
        request = model.trace[place]
        kind = request & 15
        number = request >> LINE_SHIFT
        weight = request >> WEIGHT_SHIFT & 255
        if kind == RequestKind.SHARED or kind >= RequestKind.UPDATE:
            wavefronts = 1 if kind != RequestKind.SHARED else number if step.is_ideal else weight
            if step.kind == CostKind.COPY:  # Its data passes through the banks once, on the way in.
                in_banks = wavefronts * parameters.wavefront_interval
                continue
            cost += wavefronts * parameters.wavefront_interval
            done = max(done, start + cost + parameters.shared_latency)
            continue
        if kind == RequestKind.SHAPE:
            if not step.is_ideal and step.kind != CostKind.COPY:
                in_banks = weight * parameters.wavefront_interval
            ideal_sectors = number if step.is_ideal else -1
            continue
        if not ideal_sectors or step.is_ideal and number >= LOCAL_LINES:
            continue
        if ideal_sectors > 0:
            request = request & ~(15 << SECTOR_SHIFT) | (1 << min(ideal_sectors, 4)) - 1 << SECTOR_SHIFT
            ideal_sectors = max(ideal_sectors - 4, 0)
        sectors = request >> SECTOR_SHIFT & 15
        cost += max(parameters.tag_interval, popcount(sectors) * parameters.wavefront_interval // 4)
        if kind == RequestKind.LOAD:
            done = max(done, _load(model, sm, step, number, sectors, start + cost))
        elif kind == RequestKind.LOCAL_STORE:
            line = _find(sm.l1, number)
            line.sectors = line.sectors | sectors
            line.ready = max(line.ready, start)
        else:
            slot.stores = max(slot.stores, _store(model, sm, step, request, start + cost))
            done = max(done, slot.stores + parameters.atomic_latency if kind == RequestKind.ATOMIC else 0)
    cost = max(max(cost, in_banks), step.interval)
    sm.load_store = start + cost
    sm.busy[Resource.load_store] += cost
    return max(done, start + in_banks)
