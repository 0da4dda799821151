"""The pass that collects a basic block's loads and stores into access groups, each of which needs one bounds check."""

import functools
from dataclasses import dataclass, field

from warplens.codegen.blocks.fusion import MemoryEffect
from warplens.codegen.optimizing.affine import as_affine, plus, root_and_offset
from warplens.codegen.optimizing.speculation import Speculated, Stages
from warplens.ir import ops
from warplens.ir.effects import Access, Load, Space, Store
from warplens.ir.nodes import Node, constant
from warplens.ir.rules import make
from warplens.ir.types import BOOL, U32, signed
from warplens.program.addresses import NARROW_MASK
from warplens.program.arch import WARP_SIZE

_MAX_OFFSET = 1 << 24
_GROUPED_SPACES = (Space.GLOBAL, Space.SHARED, Space.CONSTANT)


@dataclass(eq=False)
class AccessGroup:
    """Accesses at constant `offsets` from the address `root`, which end before the offset `end`.

    They must all be in the window that `high` selects. For each offset and size in `alignments`, the root plus the
    offset must be a multiple of the size. `displacements` has the offset and the displacement of each access whose
    address was rid of a carry. `site` selects the group's entry in the prefetcher's table of strides.
    """

    space: Space
    high: Node
    root: Node
    site: int
    end: int
    offsets: set[int] = field(default_factory=set)
    alignments: set[tuple[int, int]] = field(default_factory=set)
    displacements: set[tuple[int, int]] = field(default_factory=set)

    @functools.cached_property
    def start(self) -> int:
        return min(self.offsets)

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def offset(self) -> Node:
        """Where the accesses start in their window. A shared address may have its block's rank above that."""
        offset = plus(self.root, self.start)
        return make(ops.AND, U32, offset, constant(U32, NARROW_MASK)) if self.space is Space.SHARED else offset

    @property
    def is_valid(self) -> Node:
        """The predicate that every access is aligned, and that no displacement leads out of its base's window."""
        wrong = constant(U32, 0)
        for offset, size in sorted(self.alignments):
            wrong = make(ops.OR, U32, wrong, make(ops.AND, U32, plus(self.root, offset), constant(U32, size - 1)))
        holds = make(ops.EQ, BOOL, wrong, constant(U32, 0))
        # The bounds check keeps the accesses themselves from wrapping, so only the bases beyond them need a test.
        bases = [offset - displacement for offset, displacement in self.displacements]
        lowest, highest = min([self.start, *bases]), max([self.end - 1, *bases])
        if highest - lowest >= self.length:
            stays = make(ops.ULT, BOOL, plus(self.root, lowest), constant(U32, lowest - highest))
            holds = make(ops.AND, BOOL, holds, stays)
        return holds

    def has_word(self, offset: int) -> bool:
        """Return whether an access may cover the word at an offset."""
        widest = max(size for _, size in self.alignments)
        return any(offset - before in self.offsets for before in range(0, widest, 4))


Places = list[tuple[AccessGroup, int]]
"""For each lane of an access, its access group and its offset from that group's root."""


@dataclass
class Grouping:
    """The result of the pass. `places` has the grouped accesses, and `checks` the groups to check at each stage."""

    places: dict[MemoryEffect, Places] = field(default_factory=dict)
    checks: dict[int, list[AccessGroup]] = field(default_factory=dict)

    @property
    def groups(self) -> list[AccessGroup]:
        return [group for groups in self.checks.values() for group in groups]


def group_accesses(block: Speculated, first_site: int) -> Grouping:
    """Group the accesses whose addresses are one root plus constants, in one window."""
    grouping = Grouping()
    access_groups: dict[tuple[Space, Node, Node], AccessGroup] = {}
    for effect in block.fused.accesses:
        if not isinstance(effect, Load | Store):
            continue
        access = effect.access
        for window, root, offsets, displacement in _rows(access, block.stages):
            key = (access.space, window, root)
            if key not in access_groups:
                access_groups[key] = AccessGroup(
                    access.space, window, root, first_site + len(access_groups), end=offsets[0]
                )
                grouping.checks.setdefault(block.stages.of(window, root), []).append(access_groups[key])
            access_group = access_groups[key]
            access_group.end = max(access_group.end, max(offsets) + access.size)
            access_group.offsets.update(offsets)
            if displacement:
                access_group.displacements.add((offsets[0], displacement))
            access_group.alignments.add((offsets[0] % access.size, access.size))
            places = grouping.places.setdefault(effect, [])
            if len(places) < WARP_SIZE:  # Two stores may be equal.
                places += [(access_group, offset) for offset in offsets]
    return grouping


def without_carry(low: Node, high: Node) -> tuple[Node, int]:
    """Split an address that is a 64-bit base plus a short displacement into the base's high word and the displacement.

    Any other address is its own base.
    """
    if high.op is ops.ADD and high.args[1].op is ops.ZEXT and (carry := high.args[1].args[0]).op is ops.ULT:
        total, addend = carry.args
        if total is low and addend.op is ops.CONSTANT and abs(displacement := signed(32, addend.detail)) < _MAX_OFFSET:
            return plus(high.args[0], int(displacement < 0)), displacement
    return high, 0


def _rows(access: Access, stages: Stages) -> list[tuple[Node, Node, list[int], int]]:
    """Split an access's address into a high word, a root, the lanes' offsets and a displacement, for each row of lanes.

    The result is empty if the access can't be grouped. A partial load can, since an aligned one reads all its bytes.
    """
    low = as_affine(access.low)
    high = as_affine(access.high)
    if access.volatile or access.space not in _GROUPED_SPACES or not (low and high and high.is_flat):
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
        window, displacement = without_carry(base, window)
        offsets = [first + offset for offset in low.lane_offsets[row * length : (row + 1) * length]]
        rows.append((window, root, offsets, displacement))
    return rows
