"""Lay out the checker's state for a slot, and reset it for each new block."""

from warplens.checks.dynamic import bitmaps, shadow_memory, shared_log, views
from warplens.checks.dynamic.rows import ROW_BYTES
from warplens.checks.dynamic.state import (
    BLOCK_VIEWS,
    EXITS,
    GROUPS,
    LOAD_SLOTS,
    SYNC_OBJECTS,
    Agent,
    CheckerState,
    Plane,
    WatchedBlock,
    WatchedWarp,
    allocate,
    watched_block,
    watched_warp,
)
from warplens.checks.dynamic.summary import NEVER, SITES_IN_A_ROW
from warplens.launch.memory import definedness
from warplens.launch.memory.definedness import CHUNK_BYTES, bitmap_bytes
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import ROW, any_in, peek_row, poke, poke_row, positions
from warplens.native.records import Words, size_of
from warplens.program.addresses import Window
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import Block, ScratchOwner, Warp

_SHARED_BYTES = size_of(WatchedBlock)
_THREAD_BYTES = size_of(WatchedWarp)
_AGENTS = len(Agent)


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
    state.has_flags = False
    state.interval += 1
    state.most_barriers = 0
    state.fewest_barriers = NEVER
    state.defined_until = checker.shared_floor
    if not cells.start:
        _lay_out(checker, state, first.shared_limit)
    shared_log.clear(state)
    bitmaps.clear(state.recorded[0])
    _fill(state.sync_objects.address + 4 * EXITS * checker.owners, 2 * 4 * checker.owners, 0)  # `settled` follows.
    _fill(state.views.address, 4 * BLOCK_VIEWS, 0)
    _fill(cells.defined.bitmap, bitmap_bytes(cells.size), 0)
    _fill(cells.defined.details, cells.size + CHUNK_BYTES if cells.defined.has_details else 0, 0)
    cells.defined.has_details = False
    # Reserved memory starts defined, because each warp clears only its own bit of a word that cooperative groups keep
    # there.
    definedness.fill(cells.defined, checker.reserved_start, checker.reserved_bytes, True)
    for number in range(checker.block_warps):
        _start_warp(Warp.at(block.warps[number]), checker, state, block.rank * checker.block_warps + number)


@native
@noinline
def _lay_out(checker: CheckerState, state: WatchedBlock, size: int) -> None:
    """Divide the memory after a slot's `WatchedBlock`, whose blocks have `size` bytes of shared memory."""
    cells = state.cells[0]
    shadow_memory.shape_planes(cells, size)
    cells.window = Window.SHARED
    cells.log = state.address + _SHARED_BYTES
    state.tensor_cells = cells.log + shared_log.BYTES
    state.sync_objects = Words.at(state.tensor_cells + checker.tensor_bytes)
    state.settled = Words.at(state.sync_objects.address + 4 * SYNC_OBJECTS * checker.owners)
    state.exit_counts = Words.at(state.settled.address + 4 * checker.owners)
    state.views = views.new_roots(checker.views, BLOCK_VIEWS)
    cells.bitmaps[Plane.READ].start = state.exit_counts.address + 4 * checker.barrier_count + 63 & -64
    cells.bitmaps[Plane.WRITTEN].start = cells.bitmaps[Plane.READ].start + bitmap_bytes(size)
    cells.defined = state.defined[0]
    cells.defined.is_private = True
    state.recorded[0].start = cells.bitmaps[Plane.WRITTEN].start + bitmap_bytes(size)
    cells.defined.bitmap = state.recorded[0].start + bitmap_bytes(size)
    cells.defined.details = cells.defined.bitmap + bitmap_bytes(size)
    cells.rows = cells.defined.details + size + CHUNK_BYTES + 63 & -64
    cells.start = cells.rows + 3 * cells.row_plane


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
        watched.local_low = local_bytes  # A new slot is zero already, and most of a stack is never used.
    _fill(watched.views.address, 4 * WARP_SIZE if watched.has_views else 0, 0)
    for which in range(2):
        among = watched.lane_orders[which]
        _fill(among.clocks.address, 4 * WARP_SIZE * WARP_SIZE if among.has_clocks else 0, 0)
        among.lanes = among.has_clocks = 0
    _fill(watched.local_defined + watched.local_low, local_bytes - watched.local_low, 0)
    _fill(watched.origins.address, 16 * WARP_SIZE if watched.origins[2 * watched.origin_lane] else 0, 0)
    _fill(warp.address + checker.hazard_states, 4 * checker.hazard_count, 0)
    _fill(watched.matrix_uses.address, 8 * 256 * checker.has_matrices, 0)
    _fill(watched.unfenced_uses.address, 4 * 256 * checker.has_matrices, 0)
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
        differences = positions() & 0 if watched.last_copy.address else positions()
        for row in range(checker.site_count // SITES_IN_A_ROW if watched.last_copy.address else 0):
            place = 4 * SITES_IN_A_ROW * row
            differences |= peek_row(watched.executed.address + place, 8) ^ peek_row(
                watched.last_copy.address + place, 8
            )
        if any_in(differences):
            watched.last_copy = watched.executed
            watched.executed = Words.at(allocate(checker, size) or checker.spare_sites)
        checker.executions[watched.serial] = watched.last_copy.address
        _fill(watched.executed.address, size, 0)
    watched.serial = serial
    checker.executions[serial] = watched.executed.address
