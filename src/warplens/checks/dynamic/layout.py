"""Allocate the state of a watched run, and read its results."""

import contextlib
import copy
import ctypes
import mmap
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.checks.dynamic import (
    bitmaps,
    exits,
    fences,
    flags,
    lifetimes,
    patterns,
    proxies,
    shadow_memory,
    views,
)
from warplens.checks.dynamic.extents import InferredLayout, SiteExtent
from warplens.checks.dynamic.hazards import FIRST_STATE
from warplens.checks.dynamic.instrument import CheckerInstrument
from warplens.checks.dynamic.reports import AnyReport, ExtremeAccess, report_at
from warplens.checks.dynamic.rows import ROW_BYTES
from warplens.checks.dynamic.state import (
    EPOCH_BITS,
    OWNER_MASK,
    VARIANT_MASK,
    VARIANT_SHIFT,
    BufferUsage,
    CellAccess,
    Cells,
    CheckerLimit,
    CheckerState,
    HistoryPool,
    Loss,
    Variant,
    ViewPool,
    WatchedWindow,
)
from warplens.checks.dynamic.summary import KernelSummary, SiteTables
from warplens.checks.footprint import Footprint
from warplens.errors import InputError
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import Buffer, ResidentArguments, reserved
from warplens.launch.memory.definedness import Definedness
from warplens.native.intrinsics import ROW
from warplens.native.linking import address_of, allow_drafts
from warplens.native.records import INT, Array, Words, array_at, layout, size_of
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import register_offset

allow_drafts(__name__.rpartition(".")[0])

_WINDOW, _USAGE = (np.dtype([(name, np.int64) for name in layout(each)]) for each in (WatchedWindow, BufferUsage))
EXACT_BUDGET = 1 << 13
"""How many cells the general path may visit in one launch before histories become compact."""
SPARE_LOG_BYTES = 1 << 18
"""A log may take this much for repeated reads, beyond a quarter of its window's size, and again for sparse ones."""
_LEAST_CLOCK_BITS = 4
_ARENA_BYTES = 1 << 30
_ARENA_FACTOR = 32  # The arena also grows with the launch's memory.
_LARGEST_ARENA = 1 << 38
_VIEW_NODES = 1 << 24
_VIEW_BYTES = _VIEW_NODES * (32 + 4 + 1)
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

    The cells lie in reserved address space, which takes physical memory only where it is written. A checker that is
    given `inputs`, the windows that it need not expect writes to, is one of several for its launch. It sees only parts
    of each window, so it is more sparing with memory.
    """

    def __init__(self, launch: Launch, instrument: CheckerInstrument, inputs: Sequence[int] | None = None) -> None:
        self._is_one_of_several = inputs is not None
        self._kept: list[object] = []
        self._own_arrays: dict[str, NDArray[Any]] = {}
        """The arrays that native code changes, by the fields that point to them."""
        self._instrument = instrument
        self._heap_bits: Definedness | None = None
        summary = instrument.summary
        sizes = launch.space.window_extents(launch.window_table)
        executions_bytes = 8 * launch.blocks * launch.warps
        self._arena_bytes = min(_ARENA_BYTES + _ARENA_FACTOR * int(sizes.sum()), _LARGEST_ARENA) + executions_bytes
        self._open_arena()
        checker = self.checker
        # Copies share these, since each runs other warps.
        checker.executions = Array(self._allocate(executions_bytes), INT)
        checker.block_warps = launch.warps
        checker.warps = launch.warps * launch.record.cluster_blocks
        checker.has_matrices = summary.has_matrices
        checker.tensor_bytes = instrument.tensor_bytes
        checker.owners = checker.warps * summary.agents
        checker.has_bulk_copies = summary.has_bulk_copies
        checker.has_fences = summary.has_fences
        checker.granularity = summary.granularity
        self._link_rare_paths(summary)
        checker.stack_bytes = launch.stack_bytes
        tag_bits = (launch.blocks // launch.record.cluster_blocks).bit_length()
        checker.clock_bits = EPOCH_BITS - tag_bits
        if checker.clock_bits < _LEAST_CLOCK_BITS or checker.owners > OWNER_MASK:
            raise InputError("this launch can't be checked: it has too many blocks, or too many warps in a cluster")
        checker.hazard_states = register_offset(FIRST_STATE)
        checker.hazard_count = summary.hazards
        checker.reserved_start = launch.reserved_shared.start
        checker.reserved_bytes = len(launch.reserved_shared)
        is_all_allowed = launch.reserved_shared or launch.kernel.image is None
        checker.shared_floor = 0 if is_all_allowed else launch.kernel.arch.shared_base
        checker.follows_global = instrument.follows_global
        arguments = launch.request.args
        checker.keeps_footprints = (
            bool(launch.lineage) or isinstance(arguments, ResidentArguments) and arguments.is_followed
        )
        checker.spare_log_bytes = SPARE_LOG_BYTES
        checker.repeats_shift = 6 if self._is_one_of_several else 2
        checker.barrier_count = summary.barriers + 1
        checker.bucket_count = _FIRST_BUCKETS
        self._owner_bits = max((checker.owners - 1).bit_length(), 3)
        self._top = -(-(tag_bits + self._owner_bits + views.LANE_KEY_BITS) // 3)
        self._own_arrays["windows"] = np.zeros(0, _WINDOW)
        self._describe_windows(launch, sizes)
        if inputs:
            self._own_arrays["windows"]["is_input"][inputs] = True
        self._describe_sites(instrument.site_tables(launch.executable))
        self._lay_out()

    def copy(self) -> "CheckerMemory":
        """Return another checker like this one, which has not run yet. That is much quicker than making one."""
        other = copy.copy(self)
        other._separate()  # noqa: SLF001
        return other

    def _separate(self) -> None:
        """Give a shallow copy memory of its own, in place of all that native code changes."""
        original = self.checker
        self._kept = [self._kept]
        self._open_arena()
        ctypes.memmove(self.checker.address, original.address, size_of(CheckerState))
        self._own_arrays = {field: array.copy() for field, array in self._own_arrays.items()}
        self._lay_out()

    def _open_arena(self) -> None:
        """Reserve the arena, which starts with the `CheckerState` and is followed by the nodes of the views."""
        self._free = self.reserve(self._arena_bytes + _VIEW_BYTES + 64)
        self.checker = CheckerState.at(self._allocate(size_of(CheckerState)))

    def _link_rare_paths(self, summary: KernelSummary) -> None:
        """Compile the parts of the checker that most kernels do without, if this launch needs them."""
        checker = self.checker
        has_peers = checker.warps > checker.block_warps
        has_releases = summary.has_fences or summary.has_mbarriers
        has_lifetimes = has_peers or summary.has_bulk_copies
        checker.synchronize = address_of(flags.synchronize) if has_releases or summary.has_signals else 0
        checker.acquire = address_of(fences.acquire) if has_releases or has_peers else 0
        checker.check_proxies = address_of(proxies.check_read) if summary.has_units else 0
        checker.check_lifetimes = address_of(lifetimes.check_access) if has_lifetimes else 0
        checker.exit_lanes = address_of(exits.exit_lanes) if has_lifetimes or summary.has_counted_barriers else 0

    def _allocate(self, size: int) -> int:
        """Take zeroed memory from the arena, before the launch starts."""
        start = self._free
        self._free = start + size + -size % 64
        return start

    def _lay_out(self) -> None:
        """Set up the views, the histories and the tables that grow, and point to the other memory that is written."""
        checker = self.checker
        sizes = {
            "access": size_of(CellAccess),
            "replayed": size_of(CellAccess),
            "no_clocks": 4 * checker.owners,
            "buckets": 8 * _FIRST_BUCKETS,
            "barrier_pcs": 8 * checker.barrier_count,
            "first_variants": 8 * checker.site_count,
            "spare_sites": 4 * checker.site_count,
            "histories": size_of(HistoryPool),
            "views": size_of(ViewPool),
            "variants": size_of(Variant) * (VARIANT_MASK + 1),
            "patterns": patterns.TABLE_BYTES,
        }
        for field, size in sizes.items():
            setattr(checker, field, self._allocate(size))
        checker.free = self._free
        checker.arena_end = end = checker.address + self._arena_bytes
        checker.histories.budget = EXACT_BUDGET
        pool = checker.views
        pool.owner_bits = self._owner_bits
        pool.top = self._top
        pool.used = 1
        pool.capacity = _VIEW_NODES
        pool.allowance = views.LEAST_ALLOWANCE
        start = end + -end % 64
        pool.nodes = Words.at(start)
        pool.roots = Words.at(start + 32 * _VIEW_NODES)
        pool.marks = start + 36 * _VIEW_NODES
        self._attach_windows()

    def _attach_windows(self) -> None:
        """Point to the arrays that native code changes, and reserve shadow memory for the windows."""
        checker = self.checker
        for field, array in self._own_arrays.items():
            setattr(checker, field, array_at(array))
        checker.shadow_memory[0] = self.reserve(self._shadow_bytes + 1)
        if self._has_large_window:
            checker.shadow_memory[1] = self.reserve(self._shadow_bytes, is_large=not self._is_one_of_several)

    def add_windows(self, launch: Launch) -> None:
        """Describe the windows that a running launch has gained. The others keep their cells."""
        self._describe_windows(launch, launch.space.window_extents(launch.window_table))
        self._attach_windows()

    def _describe_windows(self, launch: Launch, sizes: NDArray[np.int64]) -> None:
        """Fill in what the cells of each window will need."""
        checker = self.checker
        windows = np.zeros(len(sizes), _WINDOW)
        windows["size"] = sizes
        buffers = launch.space.buffers
        for buffer in (buffer for buffer in buffers if buffer.slack):
            # Where buffers share a window, the slack of all but the last is a gap between two edges.
            window, end = divmod(buffer.address + buffer.size, 1 << WINDOW_BITS)
            if end + buffer.slack >= sizes[window]:
                windows["slack"][window] = buffer.slack
        followed = [(buffer.address, buffer.definedness) for buffer in buffers if buffer.definedness]
        if launch.heap:
            checker.heap_granules = array_at(launch.heap.granules)
            self._heap_bits = launch.heap.definedness or self._heap_bits
            if self._instrument.follows_global:
                self._heap_bits = self._heap_bits or Definedness(launch.heap.bytes.size, True)
                followed.append((Window.HEAP.address, self._heap_bits))
        self._kept.append(followed)
        defined, offsets = windows["defined"], windows["defined_offset"]
        for address, definedness in followed if self._instrument.follows_global else ():
            for window, done in enumerate(range(0, definedness.size, 1 << WINDOW_BITS), address >> WINDOW_BITS):
                defined[window], offsets[window] = definedness.address, done
        before = self._own_arrays["windows"]
        opened = np.flatnonzero(before["cells"])
        windows[opened] = before[opened]
        self._own_arrays["windows"] = windows
        checker.has_aliases = any(buffer.alias for buffer in buffers)
        if launch.space.has_gaps:
            self._describe_gaps(buffers)
        self._shadow_bytes = shadow_memory.most_bytes(checker, int(sizes.sum()), int(np.count_nonzero(sizes)))
        self._has_large_window = 2 * sizes.max() + ROW * ROW_BYTES >= shadow_memory.LARGE_BYTES

    def _describe_gaps(self, buffers: list[Buffer]) -> None:
        edges = _edges(buffers)
        usages = np.zeros(len(edges) + 1, _USAGE)
        usages["is_written"][0] = True
        self._kept += [edges, usages]
        self._own_arrays["usages"] = usages
        self.checker.edges = array_at(edges)
        self.checker.edge_count = len(edges)

    def _describe_sites(self, tables: SiteTables) -> None:
        """Point to the tables of the kernel's sites, or to copies of those that a launch changes."""
        checker = self.checker
        self.sites = tables.sites
        """The site of each pc."""
        self.intended = tables.intended
        checker.site_count = tables.count
        arrays = {
            "sites": tables.sites,
            "site_modes": tables.modes,
            "updates": tables.updates,
            "undefined_registers": tables.unwritten,
        }
        self._own_arrays |= {
            "bounds": np.maximum(tables.bounds, (checker.shared_floor, 0, 0)),
            "groups": tables.groups.copy(),
            "extremes": np.zeros(2 * (len(self.intended) + 1) * size_of(ExtremeAccess), np.uint8),
        }
        self._kept.append(arrays)
        for field, array in arrays.items():
            setattr(checker, field, array_at(array))

    def variant(self, record: int) -> Variant:
        """Return the site and the mode of a recorded access."""
        return self.checker.variants[record >> VARIANT_SHIFT & VARIANT_MASK]

    def executing_lanes(self, serial: int, site: int) -> int:
        """Return the lanes of one of the launch's warps that have executed a site."""
        return Words.at(self.checker.executions[serial])[site]

    def losses(self) -> list[str]:
        """Describe the ways in which the launch has outgrown the checker's precision."""
        return [_LOSSES[loss] for loss in Loss(self.checker.losses)]

    @property
    def is_past_limit(self) -> bool:
        return bool(self.checker.limit or self.checker.views.is_full)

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
        return InferredLayout(self.shared_extents(), self.checker.shared_floor)

    def shared_extents(self) -> list[SiteExtent]:
        """Return the extent of each site that has accessed a shared variable."""
        extents = []
        for number, intended in enumerate(self.intended, 1):
            lowest, highest = (self.checker.extremes[2 * number + side] for side in range(2))
            if lowest.kind:
                low, high = (each.location - Window.SHARED.address for each in (lowest, highest))
                extents.append(SiteExtent(intended, low + lowest.size - 1, high, 2 * number))
        return extents

    def renew_heap(self, start: int, size: int) -> None:
        """Mark a new `malloc` allocation as undefined, and forget the earlier accesses to its memory."""
        if self._heap_bits:
            self._heap_bits.set(start, size, is_defined=False)
        if not (cells := self.checker.windows[Window.HEAP].cells).address:
            return
        rows = range(start // ROW_BYTES, (start + size) // ROW_BYTES + 1)
        for plane in range(3):
            ctypes.memset(cells.rows + plane * cells.row_plane + 8 * rows.start, 0, 8 * len(rows))
        for plane in range(3 * 4 // cells.granularity):
            ctypes.memset(cells.start + plane * cells.plane + 8 * ROW * rows.start, 0, 8 * ROW * len(rows))

    def is_written(self, buffer: Buffer) -> bool:
        """Whether the launch has written to the window in which the buffer starts."""
        cells = self.checker.windows[buffer.address >> WINDOW_BITS].cells
        return bool(buffer.bytes.size and cells.address and cells.is_written)

    def used_windows(self) -> Iterator[Cells]:
        """Yield the cells of each window of global memory that the launch has used."""
        address = self.checker.opened
        while address:
            yield (cells := Cells.at(address))
            address = cells.next

    def footprints(self) -> Iterator[tuple[int, Footprint]]:
        """Yield the number and the footprint of each window that has one, in order."""
        for cells in sorted(self.used_windows(), key=operator.attrgetter("window")):
            if cells.has_footprint and (footprint := bitmaps.footprint(cells)):
                yield cells.window, footprint

    def reserve(self, size: int, is_large: bool = False) -> int:
        """Reserve zeroed memory and return its address. If it `is_large`, huge pages are requested.

        Some systems give them unasked, which for each of several checkers would waste most of one in every region.
        """
        region = reserved(size, "to watch this launch")
        if (is_large or self._is_one_of_several) and hasattr(mmap, "MADV_HUGEPAGE"):
            with contextlib.suppress(OSError):
                region.madvise(mmap.MADV_HUGEPAGE if is_large else mmap.MADV_NOHUGEPAGE)
        self._kept.append(first := ctypes.c_char.from_buffer(region))
        return ctypes.addressof(first)
