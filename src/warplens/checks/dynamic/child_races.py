"""Find the races of child grids, with each other and their ancestors, by comparing their footprints."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from warplens.checks.dynamic.grid_effects import GridEffects
from warplens.checks.dynamic.parent_accesses import ParentAccesses
from warplens.checks.finding import Finding
from warplens.checks.footprint import WRITES, Conflict, Footprint, Mark
from warplens.launch.faults import buffer_name
from warplens.launch.launch import Launch
from warplens.launch.queued import Origin, StreamPosition, are_ordered
from warplens.program.addresses import WINDOW_BITS

_BUCKET_WORDS = 1024
_REMEDY = "launch both into one stream, or make one stream wait for an event of the other"
_PARENT_REMEDY = (
    "make that access before the launch, with `__syncthreads()` between if it is another thread's, or launch into "
    "`cudaStreamTailLaunch`"
)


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
    """Compares each of a launch's descendants with the earlier ones that no stream or event orders before it.

    It is also compared with what each of its ancestors does that is not before the launch which it goes back to.
    """

    def __init__(self, name: str, root: Launch, accesses: ParentAccesses) -> None:
        self._name = name
        self._root = root
        self._ancestors = [accesses]
        self._uses: dict[tuple[int, int, bool], dict[_GridUse, None]] = defaultdict(dict)
        """The uses that touch each bucket of each window, apart by whether they write."""

    def add(self, child: Launch, origin: Origin, grid: GridEffects, accesses: ParentAccesses) -> list[Finding]:
        """Record a grid that has run, and return its races with the earlier ones. Grids come depth first."""
        self._ancestors[len(child.lineage) :] = [accesses]
        found = list(self._races_with_ancestors(child, origin, grid))
        for window, footprint in grid.footprints.items():
            writes = footprint.has(WRITES * 15 | Mark.STRONG_WRITE)
            use = _GridUse(child.kernel.title, origin, child.lineage, footprint, writes, grid)
            found += self._races(window, use)
            for bucket in _buckets(footprint):
                self._uses[window, bucket, writes][use] = None
        return found

    def _races_with_ancestors(self, child: Launch, origin: Origin, grid: GridEffects) -> Iterator[Finding]:
        for ancestor, position in zip(self._ancestors, child.lineage, strict=False):
            beside = GridEffects(ancestor.beside(position, grid.footprints), {}, ancestor.has_fences, None)
            for window, footprint in beside.footprints.items():
                if (conflict := grid.footprints[window].conflict_with(footprint)) and not _may_signal(grid, beside):
                    texts = _describe(child.kernel.title, origin), f"its ancestor {ancestor.title}"
                    message = f"{self._accesses(window, conflict, *texts)}; nothing orders that before the launch"
                    yield self._finding(origin, message, _PARENT_REMEDY)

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
                texts = (_describe(each.title, each.origin) for each in (use, earlier))
                message = f"{self._accesses(window, conflict, *texts)}; no stream or event orders the two grids"
                yield self._finding(use.origin, message, _REMEDY, earlier.origin.address)
                return

    def _accesses(self, window: int, conflict: Conflict, later: str, earlier: str) -> str:
        address = window << WINDOW_BITS | conflict.offset
        nearest = self._root.space.nearest(address)
        place = f"offset {nearest[1]} of {buffer_name(self._root, nearest[0])}" if nearest else f"{address:#x}"
        verbs = ["writes" if writes else "reads" for writes in (conflict.writes, conflict.earlier_writes)]
        return f"{later} {verbs[0]} {place}, which {earlier} {verbs[1]}"

    def _finding(self, origin: Origin, message: str, remedy: str, *related: int) -> Finding:
        code = self._root.kernel.code
        call = code.instructions[code.index_at.get(origin.address, 0)]
        return Finding("race", self._name, call.address, message, remedy, call.source, related, frames=call.frames)


def _may_signal(one: GridEffects, other: GridEffects) -> bool:
    """Whether two grids may have synchronized, by a fence and a flag."""
    common = one.footprints.keys() & other.footprints.keys()
    return (one.has_fences or other.has_fences) and any(one.footprints[w].signals(other.footprints[w]) for w in common)


def _buckets(footprint: Footprint) -> range:
    return range(footprint.first // _BUCKET_WORDS, (footprint.end - 1) // _BUCKET_WORDS + 1)


def _describe(title: str, origin: Origin) -> str:
    return f"a grid of {title} that goes back to thread {origin.thread} of block {origin.block}"
