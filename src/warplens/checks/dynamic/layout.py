"""Allocate the state of a watched run, and reset a slot's share of it for each new block."""

import contextlib
import ctypes
import mmap
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from warplens.checks.dynamic.extents import InferredLayout, SiteExtent
from warplens.checks.dynamic.hazards import FIRST_STATE
from warplens.checks.dynamic.instrument import CheckerInstrument
from warplens.checks.dynamic.preanalysis import PreAnalysis
from warplens.checks.dynamic.reports import AnyReport, ExtremeAccess, report_at
from warplens.checks.dynamic.rows import ROW_BYTES
from warplens.checks.dynamic.shadows import SHADOW
from warplens.checks.dynamic.state import (
    CHANNELS,
    EPOCH_BITS,
    GROUPS,
    LOG_BYTES,
    SITE_MASK,
    SYNC_OBJECTS,
    Agent,
    Cells,
    CheckerLimit,
    CheckerState,
    Release,
    WatchedBlock,
    WatchedWarp,
    watched_block,
    watched_warp,
)
from warplens.checks.footprint import Footprint
from warplens.errors import InputError
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import Buffer, Definedness, ResidentArguments, reserved
from warplens.native.decorators import native
from warplens.native.intrinsics import ROW, poke, poke_row, positions
from warplens.native.records import Words, array_at, layout, offset_of, size_of
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import SCALAR_BASES, Block, ScratchOwner, Warp, register_offset

_CELLS = np.dtype([(name, np.int64) for name in layout(Cells)])
_MOST_BLOCK_BITS = 21
_RELEASES = 1 << 20
_ARENA_BYTES = 1 << 30
_LIMITS = {CheckerLimit.MEMORY: "the checker has no more memory for its records"}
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
    state.epoch_base = (block.cluster % checker.block_mask + 1) << checker.clock_bits
    state.filled[0] = state.filled[1] = state.has_stores = 0
    _fill(state.proxy_fenced.address, 4 * checker.warps, 0)
    state.most_barriers = 0
    state.fewest_barriers = _NEVER
    state.ordered_below = state.ordered_barriers = state.logged = 0
    state.latest_read = state.latest_write = state.latest_logged = -1
    state.defined_until = checker.shared_floor
    if not cells.start:
        state.log = block.scratch[ScratchOwner.CHECKER] + _SHARED_BYTES
        state.tensor_cells = state.log + LOG_BYTES
        state.sync_objects = Words.at(state.log + LOG_BYTES + checker.tensor_bytes)
        state.defined = state.sync_objects.address + 4 * SYNC_OBJECTS * checker.vector_length
        cells.rows = state.defined + (first.shared_limit + 32 & ~7)
        cells.row_plane = 8 * (first.shared_limit // ROW_BYTES + 1)
        cells.start = cells.rows + 3 * cells.row_plane
        cells.plane = ROW * cells.row_plane
        cells.granularity = 4
        cells.size = first.shared_limit
    _fill(state.defined + checker.shared_floor, first.shared_limit + 19 - checker.shared_floor, 0)
    # Reserved memory starts defined, because each warp clears only its own bit of a word that cooperative groups keep
    # there.
    _fill(state.defined + checker.reserved_start, checker.reserved_bytes, -1)
    count = checker.warps // first.worker.launch.cluster_blocks
    for number in range(count):
        _start_warp(Warp.at(block.warps[number]), checker, state, block.rank * count + number)


@native
def _start_warp(warp: Warp, checker: CheckerState, state: WatchedBlock, owner: int) -> None:
    """Reset a warp's state, clearing only the parts that the slot's previous warp may have used."""
    watched = watched_warp(warp)
    local_bytes = WARP_SIZE * checker.stack_bytes
    watched.checker = checker
    watched.block = state
    watched.owner = owner
    watched.vector_clock = Words.at(warp.scratch[ScratchOwner.CHECKER] + _THREAD_BYTES)
    watched.local_defined = watched.vector_clock.address + 4 * checker.vector_length
    _fill(watched.vector_clock.address, 4 * checker.vector_length, 0)
    _fill(watched.local_defined + watched.local_low, local_bytes - watched.local_low, 0)
    _fill(watched.lane_clocks.address, 4 * WARP_SIZE * WARP_SIZE if watched.has_synced else 0, 0)
    _fill(watched.origins.address, 16 * WARP_SIZE if watched.origins[2 * watched.origin_lane] else 0, 0)
    _fill(warp.address + checker.hazard_states, 4 * checker.hazard_count, 0)
    _fill(watched.matrix_uses.address, 8 * 256 * checker.has_matrices, 0)
    _fill(watched.groups.address, 4 * GROUPS * _AGENTS * checker.has_matrices, 0)
    watched.local_low = local_bytes
    watched.cluster_waits = watched.barrier = watched.barriers = 0
    watched.fenced = watched.just_fenced = watched.has_ticket = False
    watched.last_sync_lanes = watched.has_synced = watched.syncing = watched.collective_clock = 0
    for agent in range(_AGENTS):
        watched.clocks[agent] = watched.commits[agent] = 0
    for i in range(checker.undefined_registers[0]):
        _fill(warp.address + checker.undefined_registers[2 * i + 1], checker.undefined_registers[2 * i + 2], -1)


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
        checker.free = self._reserve(_ARENA_BYTES)
        checker.arena_end = checker.free + _ARENA_BYTES
        checker.warps = launch.warps * launch.record.cluster_blocks
        checker.has_matrices = bool(analysis.matrices)
        checker.tensor_bytes = instrument.tensor_bytes
        checker.owners = checker.warps * analysis.agents
        checker.vector_length = instrument.vector_length(checker.warps)
        indices = (instrument.facts.code.index_at.get(i.address, -1) for i in launch.executable.instructions)
        self._sites = np.array([analysis.sites.get(index, 0) & SITE_MASK for index in indices], np.int64)
        checker.sites = array_at(self._sites)
        checker.stack_bytes = launch.stack_bytes
        block_bits = min(launch.blocks.bit_length(), _MOST_BLOCK_BITS)
        checker.clock_bits = EPOCH_BITS - block_bits
        checker.block_mask = (1 << block_bits) - 1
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
        self._describe_sites(analysis)
        checker.release_bytes = offset_of(Release, "clocks") + 4 * checker.owners
        self._lay_out_releases(block_bits)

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
        if isinstance(launch.request.args, ResidentArguments) and launch.request.args.is_followed:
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

    def _describe_sites(self, analysis: PreAnalysis) -> None:
        """Fill in the traits and the bounds of each site.

        If the kernel has more sites than a record can number, sites cannot be told apart, and the checks that need
        these tables are off.
        """
        checker = self.checker
        details = analysis.site_facts
        is_unique = len(analysis.sites) <= SITE_MASK + 1
        self._site_traits = np.zeros(len(analysis.sites) + 1, np.int64)
        self._bounds = np.tile(np.array([checker.shared_floor, _NEVER, 0], np.int64), (len(self._site_traits), 1))
        self.intended = details.intended if is_unique else {}
        for number, index in enumerate(self.intended, 1):
            self._bounds[analysis.sites[index]] = _NEVER, 0, 2 * number
        self._extremes = np.zeros(2 * (len(self.intended) + 1) * size_of(ExtremeAccess), np.uint8)
        checker.strong_may_race = is_unique and details.strong_may_race
        for index, kind in details.site_traits.items():
            self._site_traits[analysis.sites[index]] = kind
        tables = {"site_traits": self._site_traits, "bounds": self._bounds, "extremes": self._extremes}
        for field, table in tables.items():
            setattr(checker, field, array_at(table))

    def reports(self) -> list[AnyReport]:
        """Return the reports so far, oldest first. Raise an error if the launch has passed a limit of the checker."""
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

    def _lay_out_releases(self, block_bits: int) -> None:
        checker = self.checker
        for field, size in (("channels", 4 * CHANNELS * CHANNELS), ("latest_releases", 8 << block_bits)):
            setattr(checker, field, self._reserve(size))
        checker.next_release = self._reserve(_RELEASES * checker.release_bytes)
        checker.releases_end = checker.next_release + _RELEASES * checker.release_bytes

    def _reserve(self, size: int, plane: int = 0) -> int:
        """Reserve zeroed memory and return its address. Huge pages are requested if `plane` is large."""
        region = reserved(size, "to watch this launch")
        if plane >= _LARGE_PLANE and hasattr(mmap, "MADV_HUGEPAGE"):
            with contextlib.suppress(OSError):
                region.madvise(mmap.MADV_HUGEPAGE)
        self._kept.append(np.frombuffer(region, np.uint8))
        return int(array_at(self._kept[-1]))
