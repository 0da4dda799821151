"""The timing model's memory system: L1, L2 and DRAM.

Each part is a queue: it is busy until some time, and a request moves that time on.
"""

from warplens.native.intrinsics import lowest, popcount
from warplens.native.marks import native
from warplens.timing.lines import find, peek
from warplens.timing.state import (
    CYCLE,
    SCATTER,
    SLICES,
    Cache,
    CacheLine,
    CostKind,
    InstructionCost,
    Model,
    Resource,
    Sm,
    WarpSlot,
)
from warplens.timing.trace import DENSE, KIND_MASK, LINE_SHIFT, LOCAL_LINES, SECTOR_SHIFT, WEIGHT_SHIFT, RequestKind
from warplens.tracing.counting import SECTOR_BYTES

_PAGE_SHIFT = 14  # Lines in a page of 2 MB.
_ROW_SHIFT = 5
_MOST_DOUBLINGS = 8


@native
def _once(cache: Cache, number: int, time: int, miss: int) -> int:
    line = find(cache, number)
    if not line.sectors:
        line.sectors = 1
        line.ready = time + miss
    return max(line.ready, time)


@native
def constant(model: Model, sm: Sm, number: int, time: int) -> int:
    return _once(sm.constants, number, time, model.parameters.constant_miss)


@native
def _dram(model: Model, cost: int, time: int) -> int:
    model.dram_free = max(model.dram_free, model.now) + cost
    model.busy[Resource.dram] += cost
    return max(model.dram_free, time)


@native
def _dram_latency(model: Model, number: int, time: int) -> int:
    """It has a long tail, which is what a load of many lines waits for. The lines of 4 KB fare alike.

    Every second is one spread early, every fourth on time, every eighth one spread late, and so on. The first is on
    time.
    """
    row = find(model.rows, number >> _ROW_SHIFT)
    if row.ready <= time:
        model.dram_draws += 1
        steps = lowest(model.dram_draws + 1 | 1 << _MOST_DOUBLINGS) - 1
        row.work = model.parameters.dram_latency + steps * model.parameters.dram_spread
        row.ready = time + row.work
    return row.work


@native
def _occupy_l2(model: Model, cost: int) -> None:
    """Afterwards `Model.l2_free` is when the request was served."""
    model.l2_free = max(model.l2_free, model.now) + cost
    model.busy[Resource.l2] += cost


@native
def _fill(model: Model, number: int, sectors: int, time: int) -> CacheLine:
    """Bring into L2 those that are not there. DRAM gives pairs of sectors."""
    parameters = model.parameters
    line = find(model.l2, number)
    if sectors & ~line.sectors:
        _occupy_l2(model, popcount(sectors & ~line.sectors) * parameters.l2_fill_interval)
        sectors |= sectors >> 1 & 5 | sectors << 1 & 10
        count = popcount(sectors & ~line.sectors)
        model.read_sectors += count
        time = _once(model.pages, number >> _PAGE_SHIFT, time, parameters.translation_miss)
        time = _dram(model, count * parameters.dram_read_interval, time)
        line.ready = max(line.ready, time + _dram_latency(model, number, time))
        line.sectors |= sectors
    return line


@native
def _write_l2(model: Model, number: int, sectors: int, time: int) -> None:
    """A sector that is never wholly written is read first. Once L2 has no room for more, as much goes back to DRAM."""
    line = find(model.l2, number)
    count = popcount(sectors & ~line.sectors)
    if not count:
        return
    model.l2_dirty_room -= count
    if model.l2_dirty_room < 0:
        model.written_sectors += count
        model.end = max(model.end, _dram(model, count * model.parameters.dram_interval, time))
    written = peek(model.written, number)
    if written.tag == number + 1 and written.work < SECTOR_BYTES * popcount(written.sectors):
        _occupy_l2(model, count * model.parameters.l2_fill_interval)
        model.read_sectors += count
        model.end = max(model.end, _dram(model, count * model.parameters.dram_interval, time))
    line.ready = max(line.ready, time)
    line.sectors |= sectors


@native
def _read_l2(model: Model, sm: Sm, number: int, sectors: int, time: int) -> int:
    parameters = model.parameters
    gpc = sm.gpc
    asked = find(sm.asked, number)
    has_lapsed = asked.ready <= time or asked.busy + parameters.joining_window <= time
    if has_lapsed or sectors & asked.sectors and asked.work >= parameters.most_readers:
        asked.sectors = 0
        asked.work = CYCLE
        asked.busy = time
    fresh = sectors & ~asked.sectors
    if fresh:
        _occupy_l2(model, popcount(fresh) * parameters.l2_read_interval)
        far = _fill(model, number, fresh, time)
        asked.sectors |= fresh
        asked.ready = max(asked.ready, max(max(model.l2_free, time), far.ready))
    else:
        asked.work += CYCLE
    cost = popcount(sectors) * parameters.gpc_read_interval
    gpc.free = max(gpc.free, model.now) + cost
    gpc.busy += cost
    cost = max(popcount(sectors) * parameters.port_read_interval, parameters.port_read_request)
    sm.port_in = max(sm.port_in, time) + cost
    sm.busy[Resource.l2_port] += cost
    return max(max(sm.port_in, gpc.free), asked.ready) + parameters.l2_latency


@native
def _load(model: Model, sm: Sm, step: InstructionCost, number: int, sectors: int, time: int) -> int:
    near = find(sm.l1, number)
    missing = sectors if step.skips_l1 else sectors & ~near.sectors
    if missing:
        near.sectors |= missing
        near.ready = max(near.ready, _read_l2(model, sm, number, missing, time))
    return max(near.ready, time) + model.parameters.l1_latency


@native
def _slice(number: int) -> int:
    """Each aligned KB has two slices of L2, which take turns by 256 bytes."""
    return ((number >> 3) * 2 + (number >> 1 & 1) + ((number >> _PAGE_SHIFT) * SCATTER >> 40 & 0xFFFF)) % SLICES


@native
def _atomic(model: Model, step: InstructionCost, request: int, time: int) -> int:
    """A slice does one pass over a sector at a time. Sums in floating point also wait for the one before."""
    parameters = model.parameters
    number = request >> LINE_SHIFT
    sectors = request >> SECTOR_SHIFT & 15
    passes = request >> WEIGHT_SHIFT & DENSE - 1
    line = _fill(model, number, sectors, time)
    if step.is_ideal:
        return line.ready
    interval = parameters.atomic_interval if request >> WEIGHT_SHIFT & DENSE else parameters.atomic_pass_interval
    cost = max(passes * interval, parameters.atomic_pass_interval)
    unit = model.slices[_slice(number)]
    unit.free = max(unit.free, model.now) + cost
    unit.busy += cost
    if step.is_floating:
        cost = max(cost, passes // popcount(sectors) * parameters.atomic_clash_interval)
    line.work += cost
    line.busy = max(line.busy, max(model.now, line.ready)) + cost
    model.busy[Resource.atomics] = max(model.busy[Resource.atomics], max(line.work, unit.busy))
    return max(line.busy, unit.free)


@native
def _store(model: Model, sm: Sm, step: InstructionCost, request: int, time: int) -> int:
    """Also an atomic. It returns when L2 has done it."""
    parameters = model.parameters
    sectors = request >> SECTOR_SHIFT & 15
    count = popcount(sectors)
    is_atomic = request & KIND_MASK == RequestKind.ATOMIC
    is_partial = not is_atomic and request >> WEIGHT_SHIFT & 255 < SECTOR_BYTES * count
    interval = parameters.l2_partial_interval if is_partial else parameters.l2_write_interval
    _occupy_l2(model, max(count * interval, parameters.l2_write_request))
    cost = max(count * parameters.port_write_interval, parameters.port_write_request)
    sm.port_out = max(sm.port_out, time) + cost
    sm.busy[Resource.l2_port] += cost
    done = sm.port_out
    if is_atomic:
        done = max(done, _atomic(model, step, request, time))
    else:
        _write_l2(model, request >> LINE_SHIFT, sectors, time)
    done = max(done, model.l2_free)
    model.end = max(model.end, done + parameters.store_drain)
    return done


@native
def copy(model: Model, sm: Sm, slot: WarpSlot, step: InstructionCost, count: int, time: int) -> int:
    """Give the copy unit a bulk copy's requests, and return when it is complete. They go round L1."""
    done = time
    for place in range(slot.entry - count, slot.entry):
        request = model.trace[place]
        kind = request & KIND_MASK
        if kind == RequestKind.LOAD:
            done = max(done, _read_l2(model, sm, request >> LINE_SHIFT, request >> SECTOR_SHIFT & 15, time))
        elif kind == RequestKind.STORE or kind == RequestKind.ATOMIC:
            done = max(done, _store(model, sm, step, request, time))
    return done + model.parameters.bulk_latency


@native
def _remote(model: Model, sm: Sm, wavefronts: int, time: int) -> int:
    cost = wavefronts * model.parameters.remote_interval
    sm.port_out = max(sm.port_out, time) + cost
    sm.busy[Resource.l2_port] += cost
    return sm.port_out + model.parameters.remote_latency


@native
def _coalesced(request: int, sectors: int) -> int:
    """As if it were for that many whole sectors."""
    count = min(sectors, 4)
    shape = (1 << count) - 1 << SECTOR_SHIFT | SECTOR_BYTES * count << WEIGHT_SHIFT
    return request >> LINE_SHIFT << LINE_SHIFT | shape | request & KIND_MASK


@native
def serve(model: Model, sm: Sm, slot: WarpSlot, step: InstructionCost, count: int, time: int) -> int:
    """Give the load-store unit an instruction's requests, and return when its results arrive."""
    parameters = model.parameters
    start = max(sm.load_store, time)
    done = start + step.latency
    cost = 0
    in_banks = 0
    loaded = 0
    ideal_sectors = -1  # Those that are left, if the access is taken to be coalesced.
    for place in range(slot.entry - count, slot.entry):
        request = model.trace[place]
        kind = request & KIND_MASK
        number = request >> LINE_SHIFT
        weight = request >> WEIGHT_SHIFT & 255
        if kind >= RequestKind.SET:
            continue
        if kind == RequestKind.REMOTE:
            done = max(done, _remote(model, sm, weight, start))
            slot.stores = max(slot.stores, sm.port_out)
            continue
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
            request = _coalesced(request, ideal_sectors)
            ideal_sectors = max(ideal_sectors - 4, 0)
        sectors = request >> SECTOR_SHIFT & 15
        cost += max(parameters.tag_interval, popcount(sectors) * parameters.wavefront_interval // 4)
        if kind == RequestKind.LOAD:
            loaded = max(loaded, _load(model, sm, step, number, sectors, start + cost))
        elif kind == RequestKind.LOCAL_STORE:
            line = find(sm.l1, number)
            line.sectors = line.sectors | sectors
            line.ready = max(line.ready, start)
        else:
            slot.stores = max(slot.stores, _store(model, sm, step, request, start + cost))
            done = max(done, slot.stores + parameters.atomic_latency if kind == RequestKind.ATOMIC else 0)
    if loaded:  # A warp's loads pass through the banks in order, once their data is there.
        slot.loaded = max(slot.loaded, loaded) + in_banks
        done = max(done, slot.loaded)
    cost = max(max(cost, in_banks), step.interval)
    sm.load_store = start + cost
    sm.busy[Resource.load_store] += cost
    return max(done, start + in_banks)
