"""The timing model's memory system: L1, L2 and DRAM.

Each part is a queue: it is busy until some time, and each request moves that time later. A parameter named `number` is
a line's address divided by its size, and `sectors` is a 4-bit mask of the line's sectors. Times are in ticks.
"""

from warplens.native.decorators import native
from warplens.native.intrinsics import lowest, popcount
from warplens.timing.lines import find, peek
from warplens.timing.state import (
    BLOCK_SLOTS,
    CYCLE,
    SCATTER,
    SLICES,
    Cache,
    CacheLine,
    CostKind,
    GpuResource,
    InstructionCost,
    Model,
    Queue,
    Sm,
    WarpSlot,
)
from warplens.timing.trace import DENSE, KIND_MASK, LINE_SHIFT, LOCAL_LINES, SECTOR_SHIFT, WEIGHT_SHIFT, RequestKind
from warplens.tracing.counting import SECTOR_BYTES

_PAGE_SHIFT = 14  # A page of 2 MB has 2**14 lines.
_ROW_SHIFT = 5
_MOST_DOUBLINGS = 8
_LOAD_WINDOW = 1024 * CYCLE
"""DRAM's load is averaged over about this time."""
_MOST_LOAD = 8 * _LOAD_WINDOW  # A larger burst of requests would count as load for too long.
_POLLED = 16
"""A mark above a line's sectors in L2, which says that a loop has polled the line."""
_BANK_SHIFT = 26  # A line of constants has 64 bytes, and its bank is above bit 32 of its address.


@native
def _simple_lookup(cache: Cache, number: int, time: int, miss: int) -> int:
    """Look up a line in a cache with a fixed `miss` penalty, and return when the line is available."""
    line = find(cache, number)
    if not line.sectors:
        line.sectors = 1
        line.ready = time + miss
    return max(line.ready, time)


@native
def constant(model: Model, sm: Sm, number: int, time: int) -> int:
    """Return when a line of constant memory is available to an SM. A launch brings its parameters part of the way."""
    miss = model.parameters.constant_miss if number >> _BANK_SHIFT else model.parameters.parameter_miss
    return _simple_lookup(sm.constants, number, time, miss)


@native
def _dram(model: Model, cost: int, time: int) -> int:
    """Queue a transfer that occupies DRAM for `cost`, and return when it is done."""
    model.dram_free = max(model.dram_free, model.now) + cost
    model.busy[GpuResource.dram] += cost
    if model.now > model.dram_load_at:
        window = _LOAD_WINDOW + model.now - model.dram_load_at
        model.dram_load = min(model.dram_load, _MOST_LOAD) * _LOAD_WINDOW // window
        model.dram_load_at = model.now
    model.dram_load += cost
    return max(model.dram_free, time)


@native
def _dram_latency(model: Model, number: int, time: int) -> int:
    """Return the latency of a DRAM read. Its distribution has a long tail, which a load of many lines waits for.

    The draws are deterministic: every second is one `dram_spread` early, every fourth on time, every eighth one spread
    late, and so on. The first is on time. Lines in the same 4 KB share a draw while it is in flight.

    Requests also meet in a channel or a bank before DRAM is always busy. That wait grows as the load's fourth power.
    """
    row = find(model.rows, number >> _ROW_SHIFT)
    if row.ready <= time:
        model.dram_draws += 1
        steps = lowest(model.dram_draws + 1 | 1 << _MOST_DOUBLINGS) - 1
        load = min(model.dram_load, _LOAD_WINDOW) * CYCLE // _LOAD_WINDOW
        square = load * load // CYCLE
        row.work = model.parameters.dram_latency + steps * model.parameters.dram_spread
        row.work += model.parameters.dram_load_latency * square // CYCLE * square // CYCLE
        row.ready = time + row.work
    return row.work


@native
def _occupy(model: Model, queue: Queue, cost: int) -> int:
    """Queue a request that occupies a shared resource for `cost`, and return when it has been served."""
    queue.free = max(queue.free, model.now) + cost
    queue.busy += cost
    return queue.free


@native
def _fill(model: Model, number: int, sectors: int, time: int) -> CacheLine:
    """Read into L2 those of a line's sectors that are missing, and return the line. DRAM delivers pairs of sectors."""
    parameters = model.parameters
    line = find(model.l2, number)
    if sectors & ~line.sectors:
        _occupy(model, model.l2_tags, parameters.l2_read_request // 2)  # Half of all lines pass both partitions.
        sectors |= sectors >> 1 & 5 | sectors << 1 & 10
        count = popcount(sectors & ~line.sectors)
        model.read_sectors += count
        model.l2_room -= count
        time = _simple_lookup(model.pages, number >> _PAGE_SHIFT, time, parameters.translation_miss)
        time = _dram(model, count * parameters.dram_read_interval, time)
        # In a sample, blocks that are not replayed have already brought in all but `dram_share` of the lines.
        # They started with the launch too, so they cannot have a line before DRAM's first answer.
        if not model.first_dram_answer:
            model.first_dram_answer = time + parameters.dram_latency
        model.dram_credit += parameters.dram_share
        if model.dram_credit >= CYCLE:
            model.dram_credit -= CYCLE
            time += _dram_latency(model, number, time)
        else:
            time = max(time, model.first_dram_answer)
        line.ready = max(line.ready, time)
        line.sectors |= sectors
    return line


@native
def _write_l2(model: Model, number: int, sectors: int, time: int) -> None:
    """Write sectors to L2, which has them at `time`.

    A sector that the launch never writes in full is first read from DRAM. Finding a place for a new sector holds
    up the reads from DRAM a little. Once the launch has filled L2, it causes one to be written back.
    """
    line = find(model.l2, number)
    count = popcount(sectors & ~line.sectors)
    if not count:
        return
    model.l2_room -= count
    interval = model.parameters.l2_allocate_interval
    if model.l2_room < 0:
        interval = model.parameters.dram_interval
        model.written_sectors += count
        model.dram_free = max(model.dram_free, time)
    model.end = max(model.end, _dram(model, count * interval, time) + model.parameters.store_drain)
    written = peek(model.written, number)
    if written.tag == number + 1 and written.work < SECTOR_BYTES * popcount(written.sectors):
        model.read_sectors += count
        time = _dram(model, count * model.parameters.dram_interval, time)
        model.end = max(model.end, time)
        time += model.parameters.dram_latency
    line.ready = max(line.ready, time)
    line.sectors |= sectors


@native
def _poll_l2(model: Model, number: int) -> int:
    """Return when L2 can answer a poll of a line. From then on, each write has to revoke the pollers' copy first."""
    line = find(model.l2, number)
    line.sectors |= _POLLED
    return line.busy + model.parameters.l2_latency


@native
def _receive(sm: Sm, cost: int, time: int) -> int:
    """Queue data that occupies an SM's link from L2 for `cost`, and return when it has passed."""
    sm.port_in = max(sm.port_in, time) + cost
    sm.busy[GpuResource.l2_port] += cost
    return sm.port_in


@native
def _read_l2(model: Model, sm: Sm, number: int, sectors: int, time: int) -> int:
    """Return when sectors that an SM reads from L2 arrive. The read may join one that a neighbour has in flight."""
    parameters = model.parameters
    time = max(time, sm.port_out)  # The request leaves the SM after its earlier stores.
    in_flight = find(sm.in_flight, number)
    has_lapsed = in_flight.ready <= time or in_flight.busy + parameters.joining_window <= time
    if has_lapsed or sectors & in_flight.sectors and in_flight.work >= parameters.most_readers:
        in_flight.sectors = 0
        in_flight.work = CYCLE
        in_flight.busy = time
    fresh = sectors & ~in_flight.sectors
    if fresh:
        served = _occupy(model, model.l2_inbound, parameters.l2_read_request)
        served = max(served, _occupy(model, model.l2_tags, parameters.l2_read_request))
        served = max(served, _occupy(model, model.l2_outbound, popcount(fresh) * parameters.l2_read_interval))
        far = _fill(model, number, fresh, time)
        in_flight.sectors |= fresh
        in_flight.ready = max(in_flight.ready, max(max(served, time), far.ready))
    else:
        in_flight.work += CYCLE
    passed = _occupy(model, sm.gpc, popcount(sectors) * parameters.gpc_read_interval)
    cost = max(popcount(sectors) * parameters.port_read_interval, parameters.port_read_request)
    return max(max(_receive(sm, cost, time), passed), in_flight.ready) + parameters.l2_latency


@native
def _load(model: Model, sm: Sm, instruction: InstructionCost, number: int, sectors: int, time: int) -> int:
    """Return when a load's sectors arrive from L1, which fetches the missing ones from L2, in the SM's order."""
    near = find(sm.l1, number)
    missing = sectors if instruction.skips_l1 else sectors & ~near.sectors
    if missing:
        near.sectors |= missing
        near.ready = sm.missed = max(sm.missed, _read_l2(model, sm, number, missing, time))
    if instruction.is_wait:
        near.ready = max(near.ready, _poll_l2(model, number))
    return max(near.ready, time) + model.parameters.l1_latency


@native
def _slice(number: int) -> int:
    """Return the slice of L2 that holds a line. Each aligned KB has two slices, which alternate every 256 bytes."""
    return ((number >> 3) * 2 + (number >> 1 & 1) + ((number >> _PAGE_SHIFT) * SCATTER >> 40 & 0xFFFF)) % SLICES


@native
def _atomic(model: Model, instruction: InstructionCost, request: int, time: int) -> int:
    """Queue an atomic at its slice of L2, and return when it is done.

    A slice makes one pass over one sector at a time. A floating-point sum also waits for the one before it.
    """
    parameters = model.parameters
    number = request >> LINE_SHIFT
    sectors = request >> SECTOR_SHIFT & 15
    passes = request >> WEIGHT_SHIFT & DENSE - 1
    line = _fill(model, number, sectors, time)
    if instruction.is_ideal:
        return line.ready
    interval = parameters.atomic_interval if request >> WEIGHT_SHIFT & DENSE else parameters.atomic_pass_interval
    cost = max(passes * interval, parameters.atomic_pass_interval)
    unit = model.slices[_slice(number)]
    _occupy(model, unit, cost)
    if instruction.is_floating:
        cost = max(cost, passes // popcount(sectors) * parameters.atomic_clash_interval)
    line.work += cost
    line.busy = max(line.busy, max(model.now, line.ready)) + cost
    model.busy[GpuResource.atomics] = max(model.busy[GpuResource.atomics], max(line.work, unit.busy))
    return max(line.busy, unit.free)


@native
def _store(model: Model, sm: Sm, instruction: InstructionCost, request: int, time: int) -> int:
    """Send a store or an atomic to L2, and return when L2 has performed it."""
    parameters = model.parameters
    sectors = request >> SECTOR_SHIFT & 15
    count = popcount(sectors)
    is_atomic = request & KIND_MASK == RequestKind.ATOMIC
    is_partial = not is_atomic and request >> WEIGHT_SHIFT & 255 < SECTOR_BYTES * count
    interval = parameters.l2_partial_interval if is_partial else parameters.l2_write_interval
    least = parameters.l2_read_request if is_atomic else parameters.l2_write_request
    served = _occupy(model, model.l2_inbound, max(count * interval, least))
    served = max(served, _occupy(model, model.l2_tags, parameters.l2_update_request))
    cost = max(count * parameters.port_write_interval, parameters.port_write_request)
    sm.port_out = max(sm.port_out, time) + cost
    sm.busy[GpuResource.l2_port] += cost
    done = sm.port_out
    if is_atomic:
        done = max(done, _atomic(model, instruction, request, time))
    else:
        _write_l2(model, request >> LINE_SHIFT, sectors, max(served, time))
        line = find(model.l2, request >> LINE_SHIFT)
        if line.sectors & _POLLED:
            done = max(line.busy, done)
            line.busy = done + parameters.refetch_latency
    done = max(done, served)
    model.end = max(model.end, done + parameters.store_drain)
    return done


@native
def copy(model: Model, sm: Sm, slot: WarpSlot, instruction: InstructionCost, count: int, time: int) -> int:
    """Give a bulk copy's requests to the copy unit, and return when the copy is complete. They bypass L1.

    A multicast is read once, and takes the link of every SM that it goes to.
    """
    done = time
    before = sm.busy[GpuResource.l2_port]
    for place in range(slot.entry - count, slot.entry):
        request = model.trace[place]
        kind = request & KIND_MASK
        if kind == RequestKind.LOAD:
            done = max(done, _read_l2(model, sm, request >> LINE_SHIFT, request >> SECTOR_SHIFT & 15, time))
        elif kind == RequestKind.STORE or kind == RequestKind.ATOMIC:
            done = max(done, _store(model, sm, instruction, request, time))
        elif kind == RequestKind.UPDATE and instruction.multicasts:
            own = sm.blocks[slot.block].number
            where = model.places[own - own % model.cluster_blocks + (request >> LINE_SHIFT)]
            if where and (where - 1) // BLOCK_SLOTS != sm.number:
                passed = _receive(model.sms[(where - 1) // BLOCK_SLOTS], sm.busy[GpuResource.l2_port] - before, time)
                done = max(done, passed + model.parameters.l2_latency)
    return done + model.parameters.bulk_latency


@native
def _remote(model: Model, sm: Sm, wavefronts: int, time: int) -> int:
    """Return when an access to another block's shared memory is complete."""
    cost = wavefronts * model.parameters.remote_interval
    sm.port_out = max(sm.port_out, time) + cost
    sm.busy[GpuResource.l2_port] += cost
    return sm.port_out + model.parameters.remote_latency


@native
def read_factors(sm: Sm, instruction: InstructionCost, time: int) -> int:
    """Queue a `wgmma`'s reads of shared memory at the load-store unit, and return when they are done."""
    sm.load_store = max(sm.load_store, time) + instruction.factor_reads
    sm.busy[GpuResource.load_store] += instruction.factor_reads
    return sm.load_store


@native
def _coalesced(request: int, sectors: int) -> int:
    """Rewrite a request as one for that many whole sectors, up to a full line."""
    count = min(sectors, 4)
    shape = (1 << count) - 1 << SECTOR_SHIFT | SECTOR_BYTES * count << WEIGHT_SHIFT
    return request >> LINE_SHIFT << LINE_SHIFT | shape | request & KIND_MASK


@native
def serve(model: Model, sm: Sm, slot: WarpSlot, instruction: InstructionCost, count: int, time: int) -> int:
    """Give an instruction's `count` requests to the load-store unit, and return when its results arrive."""
    parameters = model.parameters
    start = max(sm.load_store, time)
    done = start + instruction.latency
    cost = 0
    in_banks = 0
    loaded = 0
    # A copy that bypasses L1 occupies the unit only for its tags and its bank conflicts, and not for its data.
    bypasses = instruction.kind == CostKind.COPY and instruction.skips_l1
    bypassed = 0
    # When the access is replayed as if it were coalesced, this counts the sectors that it still needs.
    ideal_sectors = -1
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
            wavefronts = 1 if kind != RequestKind.SHARED else number if instruction.is_ideal else weight
            # An asynchronous copy's data passes through the banks only once, as it arrives.
            if instruction.kind == CostKind.COPY:
                in_banks = wavefronts * parameters.wavefront_interval
                bypassed = number * parameters.wavefront_interval if bypasses else 0
                continue
            cost += wavefronts * parameters.wavefront_interval
            done = max(done, start + cost + parameters.shared_latency)
            continue
        if kind == RequestKind.PATTERN:
            if not instruction.is_ideal and instruction.kind != CostKind.COPY:
                in_banks = weight * parameters.wavefront_interval
            ideal_sectors = number if instruction.is_ideal else -1
            continue
        if not ideal_sectors or instruction.is_ideal and number >= LOCAL_LINES:
            continue
        if ideal_sectors > 0:
            request = _coalesced(request, ideal_sectors)
            ideal_sectors = max(ideal_sectors - 4, 0)
        sectors = request >> SECTOR_SHIFT & 15
        cost += max(parameters.tag_interval, 0 if bypasses else popcount(sectors) * parameters.wavefront_interval // 4)
        if kind == RequestKind.LOAD:
            loaded = max(loaded, _load(model, sm, instruction, number, sectors, start + cost))
        elif kind == RequestKind.LOCAL_STORE:
            line = find(sm.l1, number)
            line.sectors = line.sectors | sectors
            line.ready = max(line.ready, start)
        else:
            slot.stores = max(slot.stores, _store(model, sm, instruction, request, start + cost))
            done = max(done, slot.stores + parameters.atomic_latency if kind == RequestKind.ATOMIC else 0)
    if loaded:  # A warp's loads pass through the banks in order, once their data has arrived.
        slot.loaded = max(slot.loaded, loaded) + in_banks
        done = max(done, slot.loaded)
    cost = max(max(cost, in_banks - bypassed), instruction.interval)
    sm.load_store = start + cost
    sm.busy[GpuResource.load_store] += cost
    return max(done, start + in_banks)
