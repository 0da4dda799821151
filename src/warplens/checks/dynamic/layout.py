"""Allocate the state of a watched run, and reset a slot's share of it for each new block."""

import contextlib
import ctypes
import mmap
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from warplens.checks.dynamic.extents import Layout, Reach
from warplens.checks.dynamic.hazards import FIRST_STATE
from warplens.checks.dynamic.instrument import Watching
from warplens.checks.dynamic.rows import ROW_BYTES
from warplens.checks.dynamic.shadows import SHADOW
from warplens.checks.dynamic.state import (
    CHANNELS,
    EPOCH_BITS,
    EVENTS,
    GROUPS,
    LOG_BYTES,
    OBJECTS,
    SITE_MASK,
    Agent,
    Cells,
    Observation,
    Release,
    Watch,
    WatchedBlock,
    WatchedWarp,
    watched_block,
    watched_warp,
)
from warplens.checks.dynamic.survey import Survey
from warplens.checks.footprint import Footprint
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import Buffer, Definedness, ResidentArguments, reserved
from warplens.native.intrinsics import ROW, poke, poke_row, positions
from warplens.native.marks import native
from warplens.native.records import Words, array_at, layout, offset_of, size_of
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import SCALAR_BASES, Block, Room, Warp, register_offset

EVENT = np.dtype([(name, np.int64) for name in layout(Observation)])
_CELLS = np.dtype([(name, np.int64) for name in layout(Cells)])
_MOST_BLOCK_BITS = 21
_RELEASES = 1 << 20
_SHARED_BYTES = size_of(WatchedBlock)
_THREAD_BYTES = size_of(WatchedWarp)
_AGENTS = len(Agent)
_NEVER = 1 << 62
_LARGE_PLANE = 4 << 20  # Huge pages are quicker, but would round smaller planes up by too much.


@native
def _fill(start: int, size: int, value: int) -> None:
    for row in range(size // ROW_BYTES):
        poke_row(start + ROW_BYTES * row, 4, positions() & 0 | value)
    for word in range(size // ROW_BYTES * ROW, size // 4):
        poke(start + 4 * word, 4, value)


@native
def start_block(watch: Watch, block: Block) -> None:
    first = Warp.at(block.warps[0])
    shared = watched_block(block)
    cells = shared.cells[0]
    shared.base = (block.cluster % watch.block_mask + 1) << watch.clock_bits
    shared.filled[0] = shared.filled[1] = shared.has_stores = 0
    _fill(shared.proxied.address, 4 * watch.warps, 0)
    shared.most_barriers = 0
    shared.fewest_barriers = _NEVER
    shared.floor = shared.floor_barriers = shared.logged = 0
    shared.latest_read = shared.latest_write = shared.latest_logged = -1
    shared.defined_until = watch.shared_floor
    if not cells.start:
        shared.log = block.rooms[Room.CHECKER] + _SHARED_BYTES
        shared.tensor_stamps = shared.log + LOG_BYTES
        shared.objects = Words.at(shared.log + LOG_BYTES + watch.tensor_bytes)
        shared.defined = shared.objects.address + 4 * OBJECTS * watch.length
        cells.rows = shared.defined + (first.shared_limit + 32 & ~7)
        cells.row_plane = 8 * (first.shared_limit // ROW_BYTES + 1)
        cells.start = cells.rows + 3 * cells.row_plane
        cells.plane = ROW * cells.row_plane
        cells.grain = 4
        cells.size = first.shared_limit
    _fill(shared.defined + watch.shared_floor, first.shared_limit + 19 - watch.shared_floor, 0)
    # Each warp clears only its own bit of a word that cooperative groups keep there.
    _fill(shared.defined + watch.reserved_start, watch.reserved_bytes, -1)
    count = watch.warps // first.worker.launch.cluster_blocks
    for number in range(count):
        _start_warp(Warp.at(block.warps[number]), watch, shared, block.rank * count + number)


@native
def _start_warp(warp: Warp, watch: Watch, shared: WatchedBlock, member: int) -> None:
    watched = watched_warp(warp)
    local_bytes = WARP_SIZE * watch.stack_bytes
    watched.watch = watch
    watched.shared = shared
    watched.member = member
    watched.known = Words.at(warp.rooms[Room.CHECKER] + _THREAD_BYTES)
    watched.local_defined = watched.known.address + 4 * watch.length
    _fill(watched.known.address, 4 * watch.length, 0)
    _fill(watched.local_defined + watched.local_low, local_bytes - watched.local_low, 0)
    _fill(watched.synced.address, 4 * WARP_SIZE * WARP_SIZE if watched.has_synced else 0, 0)
    _fill(watched.origins.address, 16 * WARP_SIZE if watched.origins[2 * watched.origin_lane] else 0, 0)
    _fill(warp.address + watch.hazard_states, 4 * watch.hazard_count, 0)
    _fill(watched.busy.address, 8 * 256 * watch.has_matrices, 0)
    _fill(watched.groups.address, 4 * GROUPS * _AGENTS * watch.has_matrices, 0)
    watched.local_low = local_bytes
    watched.cluster_waits = watched.barrier = watched.barriers = 0
    watched.fenced = watched.just_fenced = watched.has_ticket = False
    watched.together = watched.has_synced = watched.syncing = watched.met_clock = 0
    for agent in range(_AGENTS):
        watched.clocks[agent] = watched.commits[agent] = 0
    for i in range(watch.undefined_registers[0]):
        _fill(warp.address + watch.undefined_registers[2 * i + 1], watch.undefined_registers[2 * i + 2], -1)


def _edges(buffers: list[Buffer]) -> NDArray[np.int64]:
    """The start and the end of each buffer, in order. Those that overlap count as one."""
    edges: list[int] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.address):
        if not edges or buffer.address >= edges[-1]:
            edges += [buffer.address, buffer.address]
        edges[-1] = max(edges[-1], buffer.address + buffer.size)
    return np.array(edges, np.int64)


class WatchMemory:
    """Stamps are in address space that the system backs only where it is written."""

    def __init__(self, launch: Launch, instrument: Watching) -> None:
        self._kept: list[NDArray[np.uint8]] = []
        survey = instrument.survey
        watch = Watch.at(self._reserve(size_of(Watch)))
        self.watch = watch
        self.events = np.zeros(EVENTS, EVENT)
        watch.warps = launch.warps * launch.record.cluster_blocks
        watch.has_matrices = bool(survey.matrices)
        watch.tensor_bytes = instrument.tensor_bytes
        watch.members = watch.warps * survey.agents
        watch.length = instrument.length(watch.warps)
        indices = (instrument.facts.code.index_at.get(i.address, -1) for i in launch.executable.instructions)
        self._sites = np.array([survey.sites.get(index, 0) & SITE_MASK for index in indices], np.int64)
        watch.sites = array_at(self._sites)
        watch.stack_bytes = launch.stack_bytes
        block_bits = min(launch.blocks.bit_length(), _MOST_BLOCK_BITS)
        watch.clock_bits = EPOCH_BITS - block_bits
        watch.block_mask = (1 << block_bits) - 1
        watch.hazard_states = register_offset(FIRST_STATE)
        watch.hazard_count = instrument.hazards.count
        watch.events = array_at(self.events)
        watch.reserved_start = launch.reserved_shared.start
        watch.reserved_bytes = len(launch.reserved_shared)
        is_all_allowed = launch.reserved_shared or launch.kernel.image is None
        watch.shared_floor = 0 if is_all_allowed else launch.kernel.arch.shared_base
        places = [
            (register_offset(r.hidden(SHADOW)), 4 if r.file in SCALAR_BASES else 4 * WARP_SIZE)
            for r in survey.unwritten
        ]
        self._undefined = np.array([len(places), *(number for place in places for number in place)], np.int64)
        watch.undefined_registers = array_at(self._undefined)
        self._lay_out_cells(launch, survey)
        self._describe_sites(survey)
        watch.release_bytes = offset_of(Release, "clocks") + 4 * watch.members
        self._lay_out_releases(block_bits)

    def _lay_out_cells(self, launch: Launch, survey: Survey) -> None:
        """Small windows share one reservation, since a program may have thousands."""
        sizes = launch.window_table[:, 1]
        windows = np.flatnonzero(sizes)
        self._cells = np.zeros(len(sizes), _CELLS)
        self._planes = 3 * (4 // survey.grain)
        self.watch.cells = array_at(self._cells)
        row_planes = 8 * (sizes[windows] // ROW_BYTES + 1)
        for field, values in {"size": sizes[windows], "grain": 4, "row_plane": row_planes}.items():
            self._cells[field][windows] = values
        self._cells["plane"][windows] = ROW * row_planes
        self._cells["start"][windows] = self._reserve_each(self._planes, ROW * row_planes)
        self._cells["rows"][windows] = self._reserve_each(3, row_planes)

        for buffer in (buffer for buffer in launch.space.buffers if buffer.slack):
            self._cells["slack"][buffer.address + buffer.size >> WINDOW_BITS] = buffer.slack
        if launch.space.has_gaps:
            self._edges = _edges(launch.space.buffers)
            self.watch.edges = array_at(self._edges)
            self.watch.edge_count = len(self._edges)
        self.watch.follows_global = survey.follows_global
        self._definedness = {b.address: b.definedness for b in launch.space.buffers if b.definedness}
        if launch.heap:
            self.watch.heap_granules = array_at(launch.heap.granules)
            self._heap_bits = launch.heap.definedness or Definedness(launch.heap.bytes.size, is_defined=True)
            self._definedness[Window.HEAP.address] = self._heap_bits
        for address, definedness in self._definedness.items() if survey.follows_global else ():
            for window, done in enumerate(range(0, definedness.bits.size, 1 << WINDOW_BITS), address >> WINDOW_BITS):
                self._cells["defined"][window] = definedness.bits.ctypes.data + done
                self._cells["undefined_if_clear"][window] = definedness.if_clear * 0x01010101
        if isinstance(launch.request.args, ResidentArguments) and launch.request.args.is_followed:
            windows = windows[windows >= Window.FIRST_BUFFER]
            self._cells["marks"][windows] = self._reserve_each(1, sizes[windows] // 64 * 32 + 32)

    def _reserve_each(self, count: int, planes: NDArray[np.int64]) -> NDArray[np.int64]:
        """The addresses of so many planes of each size."""
        small = np.where(planes < _LARGE_PLANE, count * planes, 0)
        starts: NDArray[np.int64] = self._reserve(int(small.sum()) + 1) + np.cumsum(small) - small
        for position in np.flatnonzero(planes >= _LARGE_PLANE):
            starts[position] = self._reserve(count * int(planes[position]), int(planes[position]))
        return starts

    def _describe_sites(self, survey: Survey) -> None:
        """Sites that have wrapped round can't be told apart."""
        watch = self.watch
        details = survey.details
        is_unique = len(survey.sites) <= SITE_MASK + 1
        self._kinds = np.zeros(len(survey.sites) + 1, np.int64)
        self._bounds = np.tile(np.array([watch.shared_floor, _NEVER, 0], np.int64), (len(self._kinds), 1))
        self.meant = details.meant if is_unique else {}
        for number, index in enumerate(self.meant, 1):
            self._bounds[survey.sites[index]] = _NEVER, 0, 2 * number
        self.extremes = np.zeros(2 * (len(self.meant) + 1), EVENT)
        watch.may_clash = is_unique and details.may_clash
        for index, kind in details.kinds.items():
            self._kinds[survey.sites[index]] = kind
        tables = {"kinds": self._kinds, "bounds": self._bounds, "extremes": self.extremes}
        for field, table in tables.items():
            setattr(watch, field, array_at(table))

    def shared_layout(self) -> Layout:
        """As far as the run has shown it."""
        reaches = []
        for number, meant in enumerate(self.meant.values(), 1):
            lowest, highest = self.extremes[2 * number :][:2]
            if lowest["what"]:
                low, high = (int(each["address_used"]) - Window.SHARED.address for each in (lowest, highest))
                reaches.append(Reach(meant, low + int(lowest["detail"]) - 1, high, 2 * number))
        return Layout(reaches, self.watch.shared_floor)

    def renew_heap(self, start: int, size: int) -> None:
        """What `malloc` gives is undefined, and has no history."""
        self._heap_bits.set(start, size, is_defined=False)
        cells = self._cells[Window.HEAP]
        rows = range(start // ROW_BYTES, (start + size) // ROW_BYTES + 1)
        for plane in range(3):
            ctypes.memset(int(cells["rows"] + plane * cells["row_plane"] + 8 * rows.start), 0, 8 * len(rows))
        for plane in range(3 * 4 // int(cells["grain"])):
            place = int(cells["start"] + plane * cells["plane"] + 8 * ROW * rows.start)
            ctypes.memset(place, 0, 8 * ROW * len(rows))

    def is_written(self, buffer: Buffer) -> bool:
        return bool(buffer.bytes.size and self._cells["is_written"][buffer.address >> WINDOW_BITS])

    def footprints(self) -> Iterator[tuple[int, Footprint]]:
        """For each window that has marks."""
        for window in np.flatnonzero(self._cells["marked_until"]).tolist():
            cells = self._cells[window]
            first = int(cells["marked_from"]) // 4
            count = (int(cells["marked_until"]) + 3) // 4 - first
            marks = (ctypes.c_uint16 * count).from_address(int(cells["marks"]) + 2 * first)
            yield window, Footprint.of_words(first, np.frombuffer(memoryview(marks), np.uint16))

    def _lay_out_releases(self, block_bits: int) -> None:
        watch = self.watch
        for field, size in (("channels", 4 * CHANNELS * CHANNELS), ("latest_releases", 8 << block_bits)):
            setattr(watch, field, self._reserve(size))
        watch.next_release = self._reserve(_RELEASES * watch.release_bytes)
        watch.releases_end = watch.next_release + _RELEASES * watch.release_bytes

    def _reserve(self, size: int, plane: int = 0) -> int:
        region = reserved(size, "to watch this launch")
        if plane >= _LARGE_PLANE and hasattr(mmap, "MADV_HUGEPAGE"):
            with contextlib.suppress(OSError):
                region.madvise(mmap.MADV_HUGEPAGE)
        self._kept.append(np.frombuffer(region, np.uint8))
        return int(array_at(self._kept[-1]))
