"""The timing model's memory system: L1, L2 and DRAM.

Each part is a queue: it is busy until some time, and a request moves that time on.
"""

from warplens.native.intrinsics import popcount
from warplens.native.marks import native
from warplens.timing.recording import LINE_SHIFT, SECTOR_SHIFT, WEIGHT_SHIFT, RequestKind
from warplens.timing.state import WAYS, Cache, CacheLine, InstructionCost, Model, Resource, Sm, WarpSlot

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
    return max(model.dram_free, time)


@native
def _l2(model: Model, number: int, sectors: int, time: int, interval: int, fills: int) -> CacheLine:
    """Afterwards `Model.l2_free` is when the request was served. DRAM gives pairs of sectors."""
    parameters = model.parameters
    line = _find(model.l2, number)
    model.l2_free = max(model.l2_free, model.now) + popcount(sectors) * interval
    model.busy[Resource.l2] += popcount(sectors) * interval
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
def _load(model: Model, sm: Sm, step: InstructionCost, number: int, sectors: int, time: int) -> int:
    parameters = model.parameters
    near = _find(sm.l1, number)
    missing = sectors if step.skips_l1 else sectors & ~near.sectors
    if missing:
        far = _l2(model, number, missing, time, parameters.l2_read_interval, True)
        sm.port_in = max(sm.port_in, time) + popcount(missing) * parameters.port_read_interval
        sm.busy[Resource.l2_port] += popcount(missing) * parameters.port_read_interval
        near.sectors |= missing
        near.ready = max(near.ready, max(max(sm.port_in, model.l2_free), far.ready) + parameters.l2_latency)
    return max(near.ready, time) + parameters.l1_latency


@native
def _store(model: Model, sm: Sm, request: int, time: int) -> int:
    """Also an atomic. It returns when L2 has done it."""
    parameters = model.parameters
    sectors = request >> SECTOR_SHIFT & 15
    is_atomic = request & 15 == RequestKind.ATOMIC
    line = _l2(model, request >> LINE_SHIFT, sectors, time, parameters.l2_write_interval, is_atomic)
    sm.port_out = max(sm.port_out, time) + popcount(sectors) * parameters.port_write_interval
    sm.busy[Resource.l2_port] += popcount(sectors) * parameters.port_write_interval
    done = max(sm.port_out, model.l2_free)
    if is_atomic:
        clashes = (request >> WEIGHT_SHIFT & 255) * parameters.atomic_clash_interval
        cost = max(popcount(sectors) * parameters.atomic_interval, clashes)
        line.work += cost
        model.busy[Resource.atomics] = max(model.busy[Resource.atomics], line.work)
        line.busy = max(line.busy, max(model.now, line.ready)) + cost
        done = max(done, line.busy)
    model.end = max(model.end, done + parameters.store_drain)
    return done


@native
def serve(model: Model, sm: Sm, slot: WarpSlot, step: InstructionCost, count: int, time: int) -> int:
    """Give the load-store unit an instruction's requests, and return when its results arrive."""
    parameters = model.parameters
    start = max(sm.load_store, time)
    done = start + step.latency
    cost = 0
    for place in range(slot.entry - count, slot.entry):
        request = model.trace[place]
        kind = request & 15
        number = request >> LINE_SHIFT
        sectors = request >> SECTOR_SHIFT & 15
        if kind == RequestKind.SHARED:
            cost += (request >> WEIGHT_SHIFT & 255) * parameters.wavefront_interval
            done = max(done, start + cost + parameters.shared_latency)
            continue
        cost += max(parameters.tag_interval, popcount(sectors) * parameters.wavefront_interval // 4)
        if kind == RequestKind.LOAD:
            done = max(done, _load(model, sm, step, number, sectors, start + cost))
        elif kind == RequestKind.LOCAL_STORE:
            line = _find(sm.l1, number)
            line.sectors = line.sectors | sectors
            line.ready = max(line.ready, start)
        else:
            slot.stores = max(slot.stores, _store(model, sm, request, start + cost))
            done = max(done, slot.stores + parameters.atomic_latency if kind == RequestKind.ATOMIC else 0)
    sm.load_store = start + max(cost, step.interval)
    sm.busy[Resource.load_store] += max(cost, step.interval)
    return done
