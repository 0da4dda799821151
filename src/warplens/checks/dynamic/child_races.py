"""Find races between the grids that a launch's threads have launched, by comparing their footprints."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from warplens.checks.dynamic.grid_effects import GridEffects
from warplens.checks.finding import Finding
from warplens.checks.footprint import WRITES, Footprint, Mark
from warplens.launch.faults import buffer_name
from warplens.launch.launch import Launch
from warplens.launch.queued import Origin, StreamPosition, are_ordered
from warplens.program.addresses import WINDOW_BITS

_BUCKET_WORDS = 1024
_REMEDY = "launch both into one stream, or make one stream wait for an event of the other"


@dataclass(frozen=True, eq=False)
class _GridUse:
    """What one child grid did to one window. `origin` is the call in the host's grid that it goes back to."""

    title: str
    origin: Origin
    lineage: tuple[StreamPosition, ...]
    footprint: Footprint
    writes: bool
    grid: GridEffects


class ChildRaces:
    """Compares each of a launch's descendants with the earlier ones that no stream or event orders before it."""

    def __init__(self, name: str, root: Launch) -> None:
        self._name = name
        self._root = root
        self._uses: dict[tuple[int, int, bool], dict[_GridUse, None]] = defaultdict(dict)
        """The uses that touch each bucket of each window, apart by whether they write."""

    def add(self, child: Launch, origin: Origin, grid: GridEffects) -> list[Finding]:
        """Record a grid that has run, and return its races with the earlier ones."""
        found: list[Finding] = []
        for window, footprint in grid.footprints.items():
            writes = footprint.has(WRITES * 15 | Mark.STRONG_WRITE)
            use = _GridUse(child.kernel.title, origin, child.lineage, footprint, writes, grid)
            found += self._races(window, use)
            for bucket in _buckets(footprint):
                self._uses[window, bucket, writes][use] = None
        return found

    def _races(self, window: int, use: _GridUse) -> Iterator[Finding]:
        """Yield a use's first race, if any, and forget the earlier uses that it follows and covers."""
        kinds = (True, False) if use.writes else (True,)
        nearby = {each: None for b in _buckets(use.footprint) for kind in kinds for each in self._uses[window, b, kind]}
        for earlier in nearby:
            if earlier.footprint.end <= use.footprint.first or use.footprint.end <= earlier.footprint.first:
                continue
            if are_ordered(earlier.lineage, use.lineage):
                for bucket in _buckets(earlier.footprint) if use.footprint.covers(earlier.footprint) else ():
                    del self._uses[window, bucket, earlier.writes][earlier]
            elif (conflict := use.footprint.conflict_with(earlier.footprint)) and not _may_signal(
                use.grid, earlier.grid
            ):
                yield self._finding(
                    window << WINDOW_BITS | conflict.offset, use, conflict.writes, earlier, conflict.earlier_writes
                )
                return

    def _finding(self, address: int, use: _GridUse, writes: bool, earlier: _GridUse, earlier_writes: bool) -> Finding:
        nearest = self._root.space.nearest(address)
        place = f"offset {nearest[1]} of {buffer_name(self._root, nearest[0])}" if nearest else f"{address:#x}"
        message = (
            f"{_describe(use)} {'writes' if writes else 'reads'} {place}, which {_describe(earlier)} "
            f"{'writes' if earlier_writes else 'reads'}; no stream or event orders the two grids"
        )
        code = self._root.kernel.code
        call = code.instructions[code.index_at.get(use.origin.address, 0)]
        related = (earlier.origin.address,)
        return Finding("race", self._name, call.address, message, _REMEDY, call.source, related, frames=call.frames)


def _may_signal(one: GridEffects, other: GridEffects) -> bool:
    """Whether two grids may have synchronized, by a fence and a flag."""
    common = one.footprints.keys() & other.footprints.keys()
    return (one.has_fences or other.has_fences) and any(one.footprints[w].signals(other.footprints[w]) for w in common)


def _buckets(footprint: Footprint) -> range:
    return range(footprint.first // _BUCKET_WORDS, (footprint.end - 1) // _BUCKET_WORDS + 1)


def _describe(use: _GridUse) -> str:
    return f"a grid of {use.title} that goes back to thread {use.origin.thread} of block {use.origin.block}"
