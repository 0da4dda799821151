"""Emit the loads and stores of access groups: one bounds check for each group, and then plain vector accesses.

A parameter that is called just `group` is the number of a lane group, which is as many lanes as a host vector holds.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence

from warplens.codegen.blocks.fusion import MemoryEffect
from warplens.codegen.lowering import windows
from warplens.codegen.lowering.accesses import WORKER
from warplens.codegen.lowering.prefetching import LINE_BYTES, distance_ahead, prefetch
from warplens.codegen.lowering.values import WHOLE_WARP, Lowering
from warplens.codegen.optimizing.grouping import AccessGroup, Places
from warplens.ir.effects import Load, Space, Store
from warplens.native.writer import vector
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import VECTOR_BYTES

_STRIDES_AHEAD = {False: 2, True: 6}
_MOST_PREFETCHES = 64
_MOST_PREFETCHES_FOR_AN_ACCESS = 16
_ROW_BYTES = 16
_WIDEST_LOAD = 4  # In vectors.


class GroupedAccesses:
    """Emits the grouped accesses of one basic block.

    A block that `repeats` is a loop by itself. Its next accesses come sooner, so it prefetches further ahead.
    """

    def __init__(self, values: Lowering, places: Mapping[MemoryEffect, Places], repeats: bool) -> None:
        self.places = places
        self.values = values
        self._out = values.out
        self._ahead = _STRIDES_AHEAD[repeats]
        self._starts: dict[AccessGroup, str] = {}
        self._rows: dict[tuple[AccessGroup, tuple[int, ...]], list[str]] = {}

    def check(self, access_group: AccessGroup, otherwise: str) -> None:
        """Emit an access group's bounds and alignment checks, which branch to `otherwise`, and then its prefetches."""
        out = self._out
        values = self.values
        window, limit = windows.window(out, access_group.space, values.value_of(access_group.high), otherwise)
        start = out.widen(values.value_of(access_group.offset))
        out.require(out.ends_within(start, self._length(access_group), limit), otherwise)
        out.require(values.value_of(access_group.is_valid), otherwise)
        first = out.at(window, start)
        self.place(access_group, first, self.distance_ahead(access_group, first))

    def _length(self, access_group: AccessGroup) -> int | str:
        """Return how many bytes must be in bounds. Stores need none for the lanes after the last active one."""
        effects = [effect for effect, places in self.places.items() if any(g is access_group for g, _ in places)]
        if self.values.active == WHOLE_WARP or not all(isinstance(effect, Store) for effect in effects):
            return access_group.length
        ends = [0] * WARP_SIZE
        for store in (effect for effect in effects if isinstance(effect, Store)):
            for lane, (group, offset) in enumerate(self.places[store]):
                ends[lane] = max(ends[lane], (offset + store.access.size - group.start) * (group is access_group))
        out = self._out
        after = out.call("i32", "llvm.ctlz.i32", ("i32", self.values.active), ("i1", "true"))
        return out.widen(out.word(out.table(list(itertools.accumulate(ends, max))[::-1]), out.widen(after)))

    def distance_ahead(self, access_group: AccessGroup, first: str) -> str | None:
        """Track where an access group starts. Return the distance at which to prefetch, or None if it should not."""
        lines = _lines(access_group)
        accesses = -(-len(access_group.offsets) // WARP_SIZE)
        most = min(accesses * _MOST_PREFETCHES_FOR_AN_ACCESS, _MOST_PREFETCHES)
        if access_group.space is not Space.GLOBAL or len(access_group.offsets) == 1 or len(lines) > most:
            return None
        streams = access_group.length <= LINE_BYTES * len(lines)
        return distance_ahead(self._out, str(access_group.site), first, self._ahead, streams)

    def place(self, access_group: AccessGroup, first: str, distance: str | None) -> None:
        """Let an access group that has been checked start at the pointer `first`, and prefetch for it."""
        self._starts[access_group] = first
        if distance:
            prefetch(self._out, (self._out.at(first, line) for line in _lines(access_group)), distance)

    def load(self, load: Load) -> None:
        """Arrange for a load's results to be loaded when they are first used."""
        for word, node in enumerate(load.results):
            read = self._uniform if node.uniform else self._group
            self.values.sources[node] = functools.partial(read, self.places[load], min(load.access.size, 4), 4 * word)

    def forget_loads(self) -> None:
        """Stop sharing what has been loaded, since memory may be about to change."""
        self._rows.clear()

    def store(self, store: Store) -> None:
        """Emit vector stores if all lanes execute the store, and a loop over the lanes otherwise."""
        values = self.values
        out = self._out
        places = self.places[store]
        size = min(store.access.size, 4)
        mask = values.executing(store.access.when)
        groups = [[values.part(node, group) for node in store.words] for group in values.groups]
        partly = out.fresh()
        end = out.fresh()
        if mask != WHOLE_WARP:
            out.require(out.value(f"icmp eq i32 {mask}, {WHOLE_WARP}"), partly)
        for group, words in enumerate(groups):
            self._store_group(self._of_group(places, group), size, words)
        if mask != WHOLE_WARP:
            out.jump(end)
            out.start(partly)
            self._store_lanes(places, size, groups, mask)
            out.jump(end)
            out.start(end)

    def _pointer(self, access_group: AccessGroup, offset: int) -> str:
        return self._out.at(self._starts[access_group], offset - access_group.start)

    def _of_group(self, places: Places, group: int) -> Places:
        return places[group * self.values.width :][: self.values.width]

    def _uniform(self, places: Places, size: int, skipped: int, group: int) -> str:
        """Load the first lane's word as a scalar. `skipped` is the word's offset within the access, in bytes."""
        value = self._out.load(f"i{8 * size}", self._pointer(*places[0]), skipped, 1)
        return value if size == 4 else self._out.value(f"zext i{8 * size} {value} to i32")

    def _group(self, places: Places, size: int, skipped: int, group: int) -> str:
        """Load a word for each lane of a lane group, by a broadcast, a shuffled vector load, or lane by lane."""
        out = self._out
        width = self.values.width
        element = f"i{8 * size}"
        places = self._of_group(places, group)
        access_group = places[0][0]
        offsets = [offset + skipped for _, offset in places]
        first = min(offsets)
        count = (max(offsets) - min(offsets)) // size + 1
        if count == 1:
            return out.splat("i32", self._uniform(places, size, skipped, group), width)
        # A whole number of vectors loads best, if the access group extends that far.
        padded = count + -count % width
        start = min(first - skipped * (count > width), access_group.end - size * padded)
        if padded <= _WIDEST_LOAD * width and start >= access_group.start and max(offsets) < start + size * padded:
            loaded = out.load(vector(element, padded), self._pointer(access_group, start), align=1)
            value = out.pick(element, padded, loaded, [(offset - start) // size for offset in offsets])
        elif size == 4 and (word := self._from_rows(access_group, offsets)):
            return word
        else:
            value = "poison"
            for lane, offset in enumerate(offsets):
                word = out.load(element, self._pointer(access_group, offset), align=1)
                value = out.value(f"insertelement {vector(element, width)} {value}, {element} {word}, i32 {lane}")
        return value if size == 4 else out.value(f"zext {vector(element, width)} {value} to {vector('i32', width)}")

    def _from_rows(self, access_group: AccessGroup, offsets: list[int]) -> str | None:
        """Load scattered words together with their neighbours, if the access group has a use for those too."""
        for before in range(0, _ROW_BYTES, 4):
            if rows := self._rows.get((access_group, tuple(offset - before for offset in offsets))):
                return rows[before // 4]
        before = (min(offsets) - access_group.start) % _ROW_BYTES & -4
        starts = tuple(offset - before for offset in offsets)
        wanted = sum(access_group.has_word(starts[0] + word) for word in range(0, _ROW_BYTES, 4))
        if wanted < 2 or max(starts) + _ROW_BYTES > access_group.end:
            return None
        pointers = [self._pointer(access_group, start) for start in starts]
        rows = self._rows[access_group, starts] = windows.load_rows(self._out, pointers, _ROW_BYTES)
        return rows[before // 4]

    def _store_group(self, places: Places, size: int, words: Sequence[str]) -> None:
        """Store a lane group with one vector store for each contiguous run. If lanes collide, the highest one wins."""
        out = self._out
        width = self.values.width
        access_group = places[0][0]
        sources = {
            offset + 4 * word: word * width + lane
            for lane, (_, offset) in enumerate(places)
            for word in range(len(words))
        }
        joined = out.concatenate("i32", width, words)
        offsets = sorted(sources)
        for run in _runs(offsets, size):
            value = out.pick("i32", width * len(words), joined, [sources[offset] for offset in run])
            type = vector(f"i{8 * size}", len(run))
            value = value if size == 4 else out.value(f"trunc {vector('i32', len(run))} {value} to {type}")
            out.store(type, value, self._pointer(access_group, run[0]), align=1)

    def _store_lanes(self, places: Places, size: int, groups: list[list[str]], mask: str) -> None:
        """Store the lanes of `mask` one at a time."""
        out = self._out
        for group, words in enumerate(groups):
            for word, value in enumerate(words):
                self.values.store_part(value, WORKER, windows.DATA + VECTOR_BYTES * word, group)
        offsets = out.table([offset - access_group.start for access_group, offset in places])
        for access_group in dict.fromkeys(access_group for access_group, _ in places):
            lanes = sum(1 << lane for lane in range(WARP_SIZE) if places[lane][0] is access_group)
            with windows.each_lane(out, out.value(f"and i32 {mask}, {lanes}")) as lane:
                target = out.at(self._starts[access_group], out.widen(out.word(offsets, lane)))
                windows.store_lane(out, WORKER, lane, target, size * len(groups[0]))


def _lines(access_group: AccessGroup) -> list[int]:
    """Choose a few offsets from an access group's start that touch all its cache lines, however it is aligned."""
    offsets = sorted(offset - access_group.start for offset in access_group.offsets)
    chosen = offsets[:1]
    for offset, following in itertools.pairwise(offsets):
        if following - chosen[-1] > LINE_BYTES:
            chosen.append(offset if offset > chosen[-1] else following)
    return list(dict.fromkeys([*chosen, offsets[-1]]))


def _runs(offsets: list[int], size: int) -> list[list[int]]:
    """Split sorted offsets into runs of adjacent elements of `size` bytes."""
    runs: list[list[int]] = []
    for offset in offsets:
        if runs and runs[-1][-1] + size == offset:
            runs[-1].append(offset)
        else:
            runs.append([offset])
    return runs
