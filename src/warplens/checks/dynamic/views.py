"""Views: sparse vector clocks that can name any thread of the launch, as persistent tries with shared subtrees.

A view says what happens before some point. It is the number of a trie's root, and 0 is the empty view. Nodes never
change, so copying a view is free, and a join only visits the subtrees that differ. Each node has eight children, or at
level 0 eight clocks.

The root's children are *parts*. Six come in three pairs: what is known, what any fence covers, and what a device-wide
fence covers. The first of a pair is for loads and the second for stores, since some synchronization orders only loads.
The seventh is for the module `messages`. Within a part, a key selects a cluster, and then either all lanes of one clock
owner or a single lane. Its entry is the clock below which those accesses are included.
"""

from warplens.checks.dynamic.modes import AGENT_MASK, AGENT_SHIFT, AccessMode
from warplens.checks.dynamic.state import (
    EPOCH_SHIFT,
    IS_WRITE,
    JOIN_CACHE,
    LANE_MASK,
    OWNER_MASK,
    OWNER_SHIFT,
    CheckerState,
    ViewPool,
    variant_of,
)
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import ROW, any_in, peek, peek_row, poke, poke_row
from warplens.native.records import Words
from warplens.program.arch import WARP_SIZE

LOADS, STORES, COVERED_LOADS, COVERED_STORES, WIDE_LOADS, WIDE_STORES, SIGNALLED, EMPTY = range(8)
LANE_KEY_BITS = 6
"""The bits that a key has between its cluster's tag and the bits for an owner."""
LEAST_ALLOWANCE = 1 << 13
_NODE_BYTES = 4 * ROW
_SCATTER = 5063  # Near the golden section of the cache of joins, so that runs of nodes spread evenly.
_NEEDS_NO_FENCE = AccessMode.MBARRIER.value | AccessMode.MBARRIER_INIT.value | AGENT_MASK << AGENT_SHIFT


def arrangement(*sources: int) -> int:
    """Encode for `rearranged` which part of a view each part of the result is taken from. The rest are empty."""
    return sum(source << 3 * part for part, source in enumerate([*sources, *[EMPTY] * (8 - len(sources))]))


@native
def owner_key(pool: ViewPool, tag: int, owner: int) -> int:
    """Return the key for all lanes of a clock owner."""
    return tag << pool.owner_bits + LANE_KEY_BITS | owner


@native
def lane_key(pool: ViewPool, tag: int, owner: int) -> int:
    """Return the key for lane 0 of a clock owner. The other lanes follow it."""
    return tag << pool.owner_bits + LANE_KEY_BITS | WARP_SIZE << pool.owner_bits | owner * WARP_SIZE


@native
def part_of(pool: ViewPool, view: int, part: int) -> int:
    return pool.nodes[8 * view + part]


@native
@noinline
def entry(pool: ViewPool, view: int, part: int, key: int) -> int:
    """Return the clock that a view has for a key."""
    node = pool.nodes[8 * view + part]
    shift = 3 * pool.top
    while node and shift:
        shift -= 3
        node = pool.nodes[8 * node + (key >> shift & 7)]
    return node


@native
def part_for(checker: CheckerState, record: int) -> int:
    """Return the part that decides about a recorded access. Mbarriers and units need no fence, like loads."""
    return STORES if record & IS_WRITE and not variant_of(checker, record).mode & _NEEDS_NO_FENCE else LOADS


@native
@noinline
def includes(checker: CheckerState, view: int, record: int, by_lane: int) -> int:
    """Whether a view includes a recorded access. Unless `by_lane`, it must include those of all the owner's lanes."""
    return part_includes(checker, view, part_for(checker, record), record, by_lane)


@native
def part_includes(checker: CheckerState, view: int, part: int, record: int, by_lane: int) -> int:
    """Whether one part of a view includes a recorded access, in the sense of `includes`."""
    pool = checker.views
    tag = record >> EPOCH_SHIFT >> checker.clock_bits
    clock = record >> EPOCH_SHIFT & (1 << checker.clock_bits) - 1
    owner = record >> OWNER_SHIFT & OWNER_MASK
    if clock < entry(pool, view, part, owner_key(pool, tag, owner)):
        return True
    return by_lane and clock < entry(pool, view, part, lane_key(pool, tag, owner) | record & LANE_MASK)


@native
def _take_children(pool: ViewPool, node: int, level: int) -> None:
    poke_row(pool.children.address + _NODE_BYTES * level, 4, peek_row(pool.nodes.address + _NODE_BYTES * node, 4))


@native
@noinline
def _build(pool: ViewPool, level: int) -> int:
    """Make a node from the children that have been set for a level, or return 0 if they are all empty."""
    children = peek_row(pool.children.address + _NODE_BYTES * level, 4)
    if not any_in(children):
        return 0
    node = pool.free
    if node:
        pool.free = pool.nodes[8 * node]
    elif pool.used < pool.capacity:
        node = pool.used
        pool.used += 1
    else:
        pool.is_full = True
        return 0
    pool.allowance -= 1
    poke_row(pool.nodes.address + _NODE_BYTES * node, 4, children)
    return node


@native
def join(pool: ViewPool, first: int, second: int) -> int:
    """Return the view that includes two others."""
    return _join(pool, first, second, pool.top) if first and second and first != second else first | second


@native
@noinline
def _join(pool: ViewPool, first: int, second: int, level: int) -> int:
    """Join two different nodes. The result is one of them where it can be, so that equal subtrees become identical."""
    lower = min(first, second)
    second = max(first, second)
    first = lower
    slot = 4 * ((first * _SCATTER + second) % JOIN_CACHE)
    if pool.joins[slot] == first and pool.joins[slot + 1] == second:
        return pool.joins[slot + 2]
    is_first = True
    is_second = True
    for i in range(8):
        one = pool.nodes[8 * first + i]
        other = pool.nodes[8 * second + i]
        child = _join(pool, one, other, level - 1) if level and one and other and one != other else max(one, other)
        pool.children[8 * level + i] = child
        is_first &= child == one
        is_second &= child == other
    node = first if is_first else second if is_second else _build(pool, level)
    pool.joins[slot] = first
    pool.joins[slot + 1] = second
    pool.joins[slot + 2] = node
    return node


@native
@noinline
def _replaced(pool: ViewPool, node: int, level: int, start: int, count: int, clocks: Words) -> int:
    """Return a subtree in which `count` entries have the given clocks, or zeros if `clocks` is null.

    `start` is the first entry's key, relative to the subtree's first.
    """
    shift = 3 * level
    _take_children(pool, node, level)
    for i in range(max(start >> shift, 0), min((start + count - 1 >> shift) + 1, 8)):
        if level:
            child = _replaced(pool, pool.nodes[8 * node + i], level - 1, start - (i << shift), count, clocks)
        else:
            child = clocks[i - start] if clocks.address else 0
        pool.children[8 * level + i] = child
    return _build(pool, level)


@native
def with_clocks(pool: ViewPool, part: int, key: int, count: int, clocks: Words) -> int:
    """Return a part, or the empty one, with `count` clocks from a key on."""
    return _replaced(pool, part, pool.top - 1, key, count, clocks)


@native
@noinline
def from_parts(pool: ViewPool, loads: int, stores: int) -> int:
    """Make the view that knows two parts, and covers nothing."""
    for i in range(8):
        pool.children[8 * pool.top + i] = loads if i == LOADS else stores if i == STORES else 0
    return _build(pool, pool.top)


@native
def from_clock(pool: ViewPool, key: int, clock: int) -> int:
    """Make the view that knows one clock, for loads and for stores."""
    pool.row[0] = clock
    part = with_clocks(pool, 0, key, 1, pool.row)
    return from_parts(pool, part, part)


@native
@noinline
def without_stores(pool: ViewPool, view: int, tag: int, owner: int) -> int:
    """Return a view that no longer knows the stores of one clock owner."""
    part = _replaced(pool, part_of(pool, view, STORES), pool.top - 1, owner_key(pool, tag, owner), 1, Words.at(0))
    part = _replaced(pool, part, pool.top - 1, lane_key(pool, tag, owner), WARP_SIZE, Words.at(0))
    for i in range(8):
        pool.children[8 * pool.top + i] = part if i == STORES else part_of(pool, view, i)
    return _build(pool, pool.top)


@native
@noinline
def rearranged(pool: ViewPool, view: int, sources: int) -> int:
    """Make a view from the parts of another. `sources` comes from `arrangement`."""
    for i in range(8):
        pool.children[8 * pool.top + i] = part_of(pool, view, sources >> 3 * i & 7)
    return _build(pool, pool.top)


@native
def new_roots(pool: ViewPool, count: int) -> Words:
    """Return places for `count` views. Only the views in such places survive a collection."""
    if pool.root_count + count > pool.capacity:
        pool.is_full = True
        return pool.roots
    pool.root_count += count
    return Words.at(pool.roots.address + 4 * (pool.root_count - count))


@native
def tidy(pool: ViewPool) -> None:
    """Collect the garbage if it is time to. The caller must hold no view that is not in a root."""
    if pool.allowance < 0:
        _collect(pool)


@native
@noinline
def _collect(pool: ViewPool) -> None:
    """Mark the nodes that the roots lead to, and put all others on the free list."""
    for i in range(pool.root_count):
        _mark(pool, pool.roots[i], pool.top)
    pool.free = 0
    live = 0
    for node in range(1, pool.used):
        if peek(pool.marks + node, 1):
            poke(pool.marks + node, 1, 0)
            live += 1
        else:
            pool.nodes[8 * node] = pool.free
            pool.free = node
    pool.allowance = max(pool.used - live, LEAST_ALLOWANCE + live + pool.root_count // 8)
    for i in range(4 * JOIN_CACHE):
        pool.joins[i] = 0


@native
@noinline
def _mark(pool: ViewPool, node: int, level: int) -> None:
    if node and not peek(pool.marks + node, 1):
        poke(pool.marks + node, 1, 1)
        for i in range(8 if level else 0):
            _mark(pool, pool.nodes[8 * node + i], level - 1)
