"""The pass that groups a block's loads and stores into spans, so that one bounds check serves many accesses."""

import functools
from dataclasses import dataclass, field

from warplens.codegen.blocks.fusion import MemoryEffect
from warplens.codegen.optimizing.affine import as_affine, root_and_offset
from warplens.codegen.optimizing.speculation import Speculated, Stages
from warplens.ir.effects import Access, Load, Space, Store
from warplens.ir.nodes import Node
from warplens.program.arch import WARP_SIZE

_MAX_OFFSET = 1 << 24
_GROUPED_SPACES = (Space.GLOBAL, Space.SHARED, Space.CONSTANT)


@dataclass(eq=False)
class AccessGroup:
    """The accesses at some offsets from the address `root`, which reach up to `end`. They must all be in one window.

    For each of `alignments`, the root plus the offset must be a multiple of the size. `site` tells spans apart.
    """

    space: Space
    high: Node
    root: Node
    site: int
    end: int
    offsets: set[int] = field(default_factory=set)
    alignments: set[tuple[int, int]] = field(default_factory=set)

    @functools.cached_property
    def start(self) -> int:
        return min(self.offsets)


Places = list[tuple[AccessGroup, int]]
"""For each lane, a span and an offset from its root."""


@dataclass
class Grouping:
    """`places` has the accesses that are in spans, and `checks` the spans to check at each stage."""

    places: dict[MemoryEffect, Places] = field(default_factory=dict)
    checks: dict[int, list[AccessGroup]] = field(default_factory=dict)


def group_accesses(block: Speculated, first_site: int) -> Grouping:
    """Accesses share a span if their addresses are one root plus constants, in one window."""
    grouping = Grouping()
    access_groups: dict[tuple[Space, Node, Node], AccessGroup] = {}
    for effect in block.fused.accesses:
        if not isinstance(effect, Load | Store):
            continue
        access = effect.access
        for window, root, offsets in _rows(access, block.stages):
            key = (access.space, window, root)
            if key not in access_groups:
                access_groups[key] = AccessGroup(
                    access.space, window, root, first_site + len(access_groups), end=offsets[0]
                )
                grouping.checks.setdefault(block.stages.of(window, root), []).append(access_groups[key])
            access_group = access_groups[key]
            access_group.end = max(access_group.end, max(offsets) + access.size)
            access_group.offsets.update(offsets)
            access_group.alignments.add((offsets[0] % access.size, access.size))
            places = grouping.places.setdefault(effect, [])
            if len(places) < WARP_SIZE:  # Two stores may be equal.
                places += [(access_group, offset) for offset in offsets]
    return grouping


def _rows(access: Access, stages: Stages) -> list[tuple[Node, Node, list[int]]]:
    """For each row of lanes: the high word, the root, and the lanes' offsets. Nothing, if no span can have it."""
    low = as_affine(access.low)
    high = as_affine(access.high)
    if access.partial or access.volatile or access.space not in _GROUPED_SPACES or not (low and high and high.is_flat):
        return []
    is_orderly = all(offset % access.size == 0 and abs(offset) < _MAX_OFFSET for offset in low.lane_offsets)
    if not is_orderly or stages.of(access.low, access.high) > stages.harmless:
        return []
    count = max(len(low.bases), len(high.bases))
    low = low.in_rows(count)
    length = WARP_SIZE // count
    rows = []
    for row, (base, window) in enumerate(zip(low.bases, high.in_rows(count).bases, strict=True)):
        root, first = root_and_offset(base)
        rows.append((window, root, [first + offset for offset in low.lane_offsets[row * length : (row + 1) * length]]))
    return rows
