"""Allocate the state of a watched run, and reset a slot's share of it for each new block."""

import contextlib
import ctypes
import functools
import itertools
import mmap
import operator
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from warplens.checks.dynamic import exits, fences, flags, lifetimes, log, proxies, views
from warplens.checks.dynamic.extents import InferredLayout, SiteExtent
from warplens.checks.dynamic.hazards import FIRST_STATE
from warplens.checks.dynamic.instrument import CheckerInstrument
from warplens.checks.dynamic.modes import AccessMode
from warplens.checks.dynamic.preanalysis import PreAnalysis
from warplens.checks.dynamic.reports import AnyReport, ExtremeAccess, report_at
from warplens.checks.dynamic.rows import ROW_BYTES
from warplens.checks.dynamic.shadows import SHADOW
from warplens.checks.dynamic.state import (
    BLOCK_VIEWS,
    EPOCH_BITS,
    EXITS,
    GROUPS,
    LOAD_SLOTS,
    LOG_BYTES,
    OWNER_MASK,
    SYNC_OBJECTS,
    VARIANT_MASK,
    VARIANT_SHIFT,
    Agent,
    CellAccess,
    Cells,
    CheckerLimit,
    CheckerState,
    HistoryPool,
    Loss,
    Variant,
    ViewPool,
    WatchedBlock,
    WatchedWarp,
    allocate,
    watched_block,
    watched_warp,
)
from warplens.checks.footprint import Footprint
from warplens.errors import InputError
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import Buffer, Definedness, ResidentArguments, reserved
from warplens.native.decorators import native
from warplens.native.intrinsics import ROW, poke, poke_row, positions
from warplens.native.linking import address_of
from warplens.native.records import INT, Array, Words, array_at, layout, size_of
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import SCALAR_BASES, Block, ScratchOwner, Warp, register_offset

_CELLS = np.dtype([(name, np.int64) for name in layout(Cells)])
EXACT_BUDGET = 1 << 13
"""How many cells the general path may visit in one launch before histories become compact."""
_LEAST_CLOCK_BITS = 4
_ARENA_BYTES = 1 << 30
_ARENA_FACTOR = 32  # The arena also grows with the launch's memory.
_LARGEST_ARENA = 1 << 38
_VIEW_NODES = 1 << 24
_FIRST_BUCKETS = 64
_LIMITS = {
    CheckerLimit.MEMORY: "the checker has no more memory for its records",
    CheckerLimit.VARIANTS: f"it executes more than {VARIANT_MASK // 4:,} instructions that access memory in one way",
}
_LOSSES = {
    Loss.CLOCK: "a warp synchronized more often than its clock can count in so large a grid, so races may be missed",
    Loss.CHANNELS: f"a warp's copies complete on more than {WARP_SIZE} mbarriers, so an early use may be missed",
    Loss.ATOMICS: "shared memory was used after very many atomics and no barrier, so a race with one may be missed",
    Loss.READS: "a buffer was first written after many threads had read it, so a race with such a read may be missed",
}
_SHARED_BYTES = size_of(WatchedBlock)
_THREAD_BYTES = size_of(WatchedWarp)
_AGENTS = len(Agent)
_NEVER = 1 << 62
_LARGE_PLANE = 4 << 20  # Huge pages are faster, but would waste too much memory on planes smaller than this.


@native
def _fill(start: int, size: int, value: int) -> None:
    """Set each word of `size` bytes to `value`."""
    for row in range(size // ROW_BYTES):
        poke_row(start + ROW_BYTES * row, 4, positions() & 0 | value)
    for word in range(size // ROW_BYTES * ROW, size // 4):
        poke(start + 4 * word, 4, value)


@native
def start_block(checker: CheckerState, block: Block) -> None:
    """Reset a slot's state for a new block. The first block to use the slot also lays out its memory.

    The cells of shared memory are not cleared: the new block's epochs tell its records from the old ones.
    """
    first = Warp.at(block.warps[0])
    state = watched_block(block)
    cells = state.cells[0]
    state.epoch_base = (block.cluster + 1) << checker.clock_bits
    state.filled = state.unsettled = state.dependents = state.settled_barriers = 0
    log.settle(state)
    state.most_barriers = 0
    state.fewest_barriers = _NEVER
    state.defined_until = checker.shared_floor
    if not cells.start:
        state.log = block.scratch[ScratchOwner.CHECKER] + _SHARED_BYTES
        state.tensor_cells = state.log + LOG_BYTES
        state.sync_objects = Words.at(state.log + LOG_BYTES + checker.tensor_bytes)
        state.settled = Words.at(state.sync_objects.address + 4 * SYNC_OBJECTS * checker.owners)
        state.exit_counts = Words.at(state.settled.address + 4 * checker.owners)
        state.logged_chunks = Words.at(state.exit_counts.address + 4 * checker.barrier_count)
        state.defined = state.logged_chunks.address + 4 * (first.shared_limit // log.CHUNK_BYTES + 1) + 31 & ~31
        state.views = views.new_roots(checker.views, BLOCK_VIEWS)
        cells.rows = state.defined + (first.shared_limit + 32 & ~7)
        cells.row_plane = 8 * (first.shared_limit // ROW_BYTES + 1)
        cells.start = cells.rows + 3 * cells.row_plane
        cells.plane = ROW * cells.row_plane
        cells.granularity = 4
        cells.size = first.shared_limit
    _fill(state.sync_objects.address + 4 * EXITS * checker.owners, 2 * 4 * checker.owners, 0)  # `settled` follows.
    _fill(state.views.address, 4 * BLOCK_VIEWS, 0)
    _fill(state.defined + checker.shared_floor, first.shared_limit + 19 - checker.shared_floor, 0)
    # Reserved memory starts defined, because each warp clears only its own bit of a word that cooperative groups keep
    # there.
    _fill(state.defined + checker.reserved_start, checker.reserved_bytes, -1)
    for number in range(checker.block_warps):
        _start_warp(Warp.at(block.warps[number]), checker, state, block.rank * checker.block_warps + number)


@native
def _start_warp(warp: Warp, checker: CheckerState, state: WatchedBlock, owner: int) -> None:
    """Reset a warp's state, clearing only the parts that the slot's previous warp may have used."""
    watched = watched_warp(warp)
    local_bytes = WARP_SIZE * checker.stack_bytes
    watched.checker = checker
    watched.block = state
    watched.owner = owner
    watched.vector_clock = Words.at(warp.scratch[ScratchOwner.CHECKER] + _THREAD_BYTES)
    watched.barrier_counts = Words.at(watched.vector_clock.address + 4 * checker.owners)
    watched.local_defined = watched.barrier_counts.address + 4 * checker.barrier_count
    watched.members = warp.alive
    _fill(watched.vector_clock.address, 4 * (checker.owners + checker.barrier_count), 0)
    _renew_executed(watched, warp.block.cluster * checker.warps + owner)
    if not watched.views.address:
        watched.views = views.new_roots(checker.views, WARP_SIZE)
    _fill(watched.views.address, 4 * WARP_SIZE if watched.has_views else 0, 0)
    for which in range(2):
        among = watched.lane_orders[which]
        _fill(among.clocks.address, 4 * WARP_SIZE * WARP_SIZE if among.has_clocks else 0, 0)
        among.lanes = among.has_clocks = 0
    _fill(watched.local_defined + watched.local_low, local_bytes - watched.local_low, 0)
    _fill(watched.origins.address, 16 * WARP_SIZE if watched.origins[2 * watched.origin_lane] else 0, 0)
    _fill(warp.address + checker.hazard_states, 4 * checker.hazard_count, 0)
    _fill(watched.matrix_uses.address, 8 * 256 * checker.has_matrices, 0)
    _fill(watched.groups.address, 4 * GROUPS * _AGENTS * checker.has_matrices, 0)
    _fill(watched.load_clocks.address, 4 * LOAD_SLOTS if watched.clocks[Agent.LOADS] else 0, 0)
    watched.local_low = local_bytes
    watched.cluster_waiting = watched.barrier = watched.barriers = watched.syncing = watched.collective_clock = 0
    watched.has_views = watched.covered = watched.has_tickets = watched.guarded = watched.lacking_acquire = 0
    watched.after_fence = watched.after_load = watched.started_peers = watched.channel_count = 0
    for agent in range(_AGENTS):
        watched.clocks[agent] = watched.commits[agent] = 0
    for i in range(checker.undefined_registers[0]):
        _fill(warp.address + checker.undefined_registers[2 * i + 1], checker.undefined_registers[2 * i + 2], -1)


@native
def _renew_executed(watched: WatchedWarp, serial: int) -> None:
    """Keep what the slot's previous warp has executed, and start afresh. Equal lists share one copy."""
    checker = watched.checker
    size = 4 * checker.site_count
    if not watched.executed.address:
        watched.executed = Words.at(allocate(checker, size) or checker.spare_sites)
    else:
        differences = 0 if watched.last_copy.address else 1
        for site in range(checker.site_count if watched.last_copy.address else 0):
            differences |= watched.executed[site] ^ watched.last_copy[site]
        if differences:
            watched.last_copy = watched.executed
            watched.executed = Words.at(allocate(checker, size) or checker.spare_sites)
        checker.executions[watched.serial] = watched.last_copy.address
        _fill(watched.executed.address, size, 0)
    watched.serial = serial
    checker.executions[serial] = watched.executed.address


def _edges(buffers: list[Buffer]) -> NDArray[np.int64]:
    """Return the start and the end of each buffer, in ascending order. Overlapping buffers count as one."""
    edges: list[int] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.address):
        if not edges or buffer.address >= edges[-1]:
            edges += [buffer.address, buffer.address]
        edges[-1] = max(edges[-1], buffer.address + buffer.size)
    return np.array(edges, np.int64)


class CheckerMemory:
    """Owns the memory behind a launch's `CheckerState`, and reads results out of it.

    The cells lie in reserved address space, which takes physical memory only where it is written.
    """

    def __init__(self, launch: Launch, instrument: CheckerInstrument) -> None:
        self._kept: list[NDArray[np.uint8]] = []
        analysis = instrument.analysis
        checker = CheckerState.at(self._reserve(size_of(CheckerState)))
        self.checker = checker
        self._reserve_arena(launch)
        checker.block_warps = launch.warps
        checker.warps = launch.warps * launch.record.cluster_blocks
        checker.has_matrices = bool(analysis.matrices)
        checker.tensor_bytes = instrument.tensor_bytes
        checker.owners = checker.warps * analysis.agents
        checker.has_bulk_copies = analysis.has_bulk_copies
        checker.has_fences = analysis.has_fences
        checker.granularity = analysis.granularity
        self._link_rare_paths(analysis)
        checker.stack_bytes = launch.stack_bytes
        tag_bits = (launch.blocks // launch.record.cluster_blocks).bit_length()
        checker.clock_bits = EPOCH_BITS - tag_bits
        if checker.clock_bits < _LEAST_CLOCK_BITS or checker.owners > OWNER_MASK:
            raise InputError("this launch can't be checked: it has too many blocks, or too many warps in a cluster")
        checker.hazard_states = register_offset(FIRST_STATE)
        checker.hazard_count = instrument.hazards.count
        checker.reserved_start = launch.reserved_shared.start
        checker.reserved_bytes = len(launch.reserved_shared)
        is_all_allowed = launch.reserved_shared or launch.kernel.image is None
        checker.shared_floor = 0 if is_all_allowed else launch.kernel.arch.shared_base
        places = [
            (register_offset(r.hidden(SHADOW)), 4 if r.file in SCALAR_BASES else 4 * WARP_SIZE)
            for r in analysis.unwritten
        ]
        self._undefined = np.array([len(places), *(number for place in places for number in place)], np.int64)
        checker.undefined_registers = array_at(self._undefined)
        self._lay_out_cells(launch, analysis)
        self._describe_sites(launch, instrument)
        self._lay_out_order(launch, analysis, tag_bits)

    def _link_rare_paths(self, analysis: PreAnalysis) -> None:
        """Compile the parts of the checker that most kernels do without, if this launch needs them."""
        checker = self.checker
        has_peers = checker.warps > checker.block_warps
        has_releases = analysis.has_fences or analysis.has_mbarriers
        has_lifetimes = has_peers or analysis.has_bulk_copies
        checker.synchronize = address_of(flags.synchronize) if has_releases else 0
        checker.acquire = address_of(fences.acquire) if has_releases or has_peers else 0
        checker.check_proxies = address_of(proxies.check_read) if analysis.has_units else 0
        checker.check_lifetimes = address_of(lifetimes.check_access) if has_lifetimes else 0
        checker.exit_lanes = address_of(exits.exit_lanes) if has_lifetimes or analysis.has_counted_barriers else 0

    def _reserve_arena(self, launch: Launch) -> None:
        size = min(_ARENA_BYTES + _ARENA_FACTOR * sum(buffer.size for buffer in launch.space.buffers), _LARGEST_ARENA)
        self.checker.free = self._reserve(size)
        self.checker.arena_end = self.checker.free + size

    def _allocate(self, size: int) -> int:
        """Take zeroed memory from the arena, before the launch starts."""
        start = self.checker.free
        self.checker.free = start + size + -size % 64
        return start

    def _lay_out_order(self, launch: Launch, analysis: PreAnalysis, tag_bits: int) -> None:
        """Set up the views, the histories and the tables that grow."""
        checker = self.checker
        checker.access, checker.replayed = (CellAccess.at(self._allocate(size_of(CellAccess))) for _ in range(2))
        checker.histories = HistoryPool.at(self._allocate(size_of(HistoryPool)))
        checker.histories.budget = EXACT_BUDGET
        checker.views = pool = ViewPool.at(self._allocate(size_of(ViewPool)))
        checker.bucket_count = _FIRST_BUCKETS
        checker.barrier_count = len(analysis.barrier_ordinals) + 1
        sizes = {
            "no_clocks": 4 * checker.owners,
            "buckets": 8 * _FIRST_BUCKETS,
            "barrier_pcs": 8 * checker.barrier_count,
            "first_variants": 8 * checker.site_count,
            "spare_sites": 4 * checker.site_count,
            "variants": size_of(Variant) * (VARIANT_MASK + 1),
        }
        for field, size in sizes.items():
            setattr(checker, field, self._allocate(size))
        checker.executions = Array(self._reserve(8 * launch.blocks * launch.warps), INT)
        pool.owner_bits = max((checker.owners - 1).bit_length(), 3)
        pool.top = -(-(tag_bits + pool.owner_bits + views.LANE_KEY_BITS) // 3)
        pool.used = 1
        pool.capacity = _VIEW_NODES
        pool.allowance = views.LEAST_ALLOWANCE
        start = self._reserve(_VIEW_NODES * (32 + 4 + 1))
        pool.nodes = Words.at(start)
        pool.roots = Words.at(start + 32 * _VIEW_NODES)
        pool.marks = start + 36 * _VIEW_NODES

    def add_windows(self, launch: Launch, analysis: PreAnalysis) -> None:
        """Lay out the cells of the windows that a running launch has gained. The others keep theirs."""
        old = self._cells
        used = np.flatnonzero(old["size"])
        self._lay_out_cells(launch, analysis, skipped=used)
        self._cells[used] = old[used]

    def _lay_out_cells(self, launch: Launch, analysis: PreAnalysis, skipped: ArrayLike = ()) -> None:
        """Reserve the cells of each window, and connect them to the definedness bits and footprint marks, if any."""
        sizes = launch.space.window_extents(launch.window_table)
        windows = np.setdiff1d(np.flatnonzero(sizes), np.asarray(skipped, np.int64), assume_unique=True)
        self._cells = np.zeros(len(sizes), _CELLS)
        self._planes = 3 * (4 // analysis.granularity)
        self.checker.cells = array_at(self._cells)
        row_planes = 8 * (sizes[windows] // ROW_BYTES + 1)
        for field, values in {"size": sizes[windows], "granularity": 4, "row_plane": row_planes}.items():
            self._cells[field][windows] = values
        self._cells["plane"][windows] = ROW * row_planes
        self._cells["start"][windows] = self._reserve_each(self._planes, ROW * row_planes)
        self._cells["rows"][windows] = self._reserve_each(3, row_planes)

        for buffer in (buffer for buffer in launch.space.buffers if buffer.slack):
            self._cells["slack"][buffer.address + buffer.size >> WINDOW_BITS] = buffer.slack
        if launch.space.has_gaps:
            self._edges = _edges(launch.space.buffers)
            self.checker.edges = array_at(self._edges)
            self.checker.edge_count = len(self._edges)
            self._usages = np.zeros((len(self._edges) + 1, 2), np.int64)
            self.checker.usages = array_at(self._usages)
            self.checker.usages[0].is_written = True
        self.checker.has_aliases = any(buffer.alias for buffer in launch.space.buffers)
        self.checker.follows_global = analysis.follows_global
        self._definedness = {b.address: b.definedness for b in launch.space.buffers if b.definedness}
        if launch.heap:
            self.checker.heap_granules = array_at(launch.heap.granules)
            self._heap_bits = launch.heap.definedness or Definedness(launch.heap.bytes.size, is_defined=True)
            self._definedness[Window.HEAP.address] = self._heap_bits
        for address, definedness in self._definedness.items() if analysis.follows_global else ():
            for window, done in enumerate(range(0, definedness.bits.size, 1 << WINDOW_BITS), address >> WINDOW_BITS):
                self._cells["defined"][window] = definedness.bits.ctypes.data + done
                self._cells["undefined_if_clear"][window] = definedness.if_clear * 0x01010101
        if launch.lineage or isinstance(launch.request.args, ResidentArguments) and launch.request.args.is_followed:
            windows = windows[windows >= Window.FIRST_BUFFER]
            self._cells["marks"][windows] = self._reserve_each(1, sizes[windows] // 64 * 32 + 32)

    def _reserve_each(self, count: int, planes: NDArray[np.int64]) -> NDArray[np.int64]:
        """Reserve `count` planes of each size in `planes`, and return the address of each set.

        Small sets share one reservation, since a program may have thousands of windows.
        """
        small = np.where(planes < _LARGE_PLANE, count * planes, 0)
        starts: NDArray[np.int64] = self._reserve(int(small.sum()) + 1) + np.cumsum(small) - small
        for position in np.flatnonzero(planes >= _LARGE_PLANE):
            starts[position] = self._reserve(count * int(planes[position]), int(planes[position]))
        return starts

    def _describe_sites(self, launch: Launch, instrument: CheckerInstrument) -> None:
        """Number the sites, and fill in their modes and bounds. Each instruction of the driver's functions is one."""
        checker = self.checker
        analysis = instrument.analysis
        details = analysis.site_facts
        added = itertools.count(len(analysis.sites) + 1)
        indices = (instrument.facts.code.index_at.get(i.address) for i in launch.executable.instructions)
        self.sites = np.array([next(added) if i is None else analysis.sites.get(i, 0) for i in indices], np.int64)
        """The site of each pc."""
        checker.site_count = (next(added) + 1) // 2 * 2
        modes = np.zeros(checker.site_count, np.int64)
        for index, mode in details.modes.items():
            modes[analysis.sites[index]] = mode
        for index in (index for index, agent in analysis.issuers.items() if agent is Agent.BULK):
            modes[analysis.sites[index]] = AccessMode.ON_MBARRIER
        bounds = np.tile(np.array([checker.shared_floor, _NEVER, 0], np.int64), (checker.site_count, 1))
        self.intended = details.intended
        for number, index in enumerate(self.intended, 1):
            bounds[analysis.sites[index]] = _NEVER, 0, 2 * number
        updates = [len(details.updates), *(analysis.sites[index] for pair in details.updates for index in pair)]
        self._tables = {
            "sites": self.sites,
            "site_modes": modes,
            "bounds": bounds,
            "extremes": np.zeros(2 * (len(self.intended) + 1) * size_of(ExtremeAccess), np.uint8),
            "updates": np.array(updates, np.int64),
        }
        for field, table in self._tables.items():
            setattr(checker, field, array_at(table))

    def variant(self, record: int) -> Variant:
        """Return the site and the mode of a recorded access."""
        return self.checker.variants[record >> VARIANT_SHIFT & VARIANT_MASK]

    def executing_lanes(self, serial: int, sites: Iterable[int]) -> int:
        """Return the lanes of one of the launch's warps that have executed any of some sites."""
        executed = Words.at(self.checker.executions[serial])
        return functools.reduce(operator.or_, (executed[site] for site in sites), 0)

    def losses(self) -> list[str]:
        """Describe the ways in which the launch has outgrown the checker's precision."""
        return [_LOSSES[loss] for loss in Loss(self.checker.losses)]

    def reports(self) -> list[AnyReport]:
        """Return the reports so far, oldest first. Raise an error if the launch has passed a limit of the checker."""
        if self.checker.views.is_full:
            self.checker.limit = CheckerLimit.MEMORY
        if self.checker.limit:
            raise InputError(f"this launch can't be checked: {_LIMITS[CheckerLimit(self.checker.limit)]}")
        found = []
        address = self.checker.newest_report
        while address:
            found.append(report_at(address))
            address = found[-1].previous
        return found[::-1]

    def shared_layout(self) -> InferredLayout:
        """Infer where the shared variables lie from the accesses so far."""
        extents = []
        for number, intended in enumerate(self.intended.values(), 1):
            lowest, highest = (self.checker.extremes[2 * number + side] for side in range(2))
            if lowest.kind:
                low, high = (each.location - Window.SHARED.address for each in (lowest, highest))
                extents.append(SiteExtent(intended, low + lowest.size - 1, high, 2 * number))
        return InferredLayout(extents, self.checker.shared_floor)

    def renew_heap(self, start: int, size: int) -> None:
        """Mark a new `malloc` allocation as undefined, and forget the earlier accesses to its memory."""
        self._heap_bits.set(start, size, is_defined=False)
        cells = self._cells[Window.HEAP]
        rows = range(start // ROW_BYTES, (start + size) // ROW_BYTES + 1)
        for plane in range(3):
            ctypes.memset(int(cells["rows"] + plane * cells["row_plane"] + 8 * rows.start), 0, 8 * len(rows))
        for plane in range(3 * 4 // int(cells["granularity"])):
            place = int(cells["start"] + plane * cells["plane"] + 8 * ROW * rows.start)
            ctypes.memset(place, 0, 8 * ROW * len(rows))

    def is_written(self, buffer: Buffer) -> bool:
        """Whether the launch has written to the window in which the buffer starts."""
        return bool(buffer.bytes.size and self._cells["is_written"][buffer.address >> WINDOW_BITS])

    def footprints(self) -> Iterator[tuple[int, Footprint]]:
        """Yield the number and the footprint of each window in which accesses were marked."""
        for window in np.flatnonzero(self._cells["marked_until"]).tolist():
            cells = self._cells[window]
            first = int(cells["marked_from"]) // 4
            count = (int(cells["marked_until"]) + 3) // 4 - first
            marks = (ctypes.c_uint16 * count).from_address(int(cells["marks"]) + 2 * first)
            yield window, Footprint.of_words(first, np.frombuffer(memoryview(marks), np.uint16))

    def _reserve(self, size: int, plane: int = 0) -> int:
        """Reserve zeroed memory and return its address. Huge pages are requested if `plane` is large."""
        region = reserved(size, "to watch this launch")
        if plane >= _LARGE_PLANE and hasattr(mmap, "MADV_HUGEPAGE"):
            with contextlib.suppress(OSError):
                region.madvise(mmap.MADV_HUGEPAGE)
        self._kept.append(np.frombuffer(region, np.uint8))
        return int(array_at(self._kept[-1]))
