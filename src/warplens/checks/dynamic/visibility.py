"""The rules of the memory model that happens-before does not decide: scopes, sizes, lost updates, locks and `__ldg`."""

from warplens.checks.dynamic.modes import AGENT_MASK, AGENT_SHIFT, SIZES, AccessMode
from warplens.checks.dynamic.state import EPOCH_SHIFT, OWNER_MASK, OWNER_SHIFT, Agent, Cause, CheckerState, variant_of
from warplens.native.decorators import native, noinline

_SCOPES = AccessMode.WITHIN_BLOCK.value | AccessMode.WITHIN_CLUSTER.value


@native
def are_in_two_clusters(checker: CheckerState, one: int, other: int) -> int:
    """Whether two recorded accesses were made in different clusters."""
    return (one ^ other) >> EPOCH_SHIFT >> checker.clock_bits != 0


@native
def are_in_two_blocks(checker: CheckerState, one: int, other: int) -> int:
    """Whether two recorded accesses were made in different blocks."""
    if are_in_two_clusters(checker, one, other):
        return True
    return checker.warps > checker.block_warps and _rank(checker, one) != _rank(checker, other)


@native
def _rank(checker: CheckerState, record: int) -> int:
    return (record >> OWNER_SHIFT & OWNER_MASK) % checker.warps // checker.block_warps


@native
@noinline
def conflict(checker: CheckerState, one: int, other: int, is_shared: int) -> int:
    """Return the `Cause` for which two recorded accesses race unless ordered, or 0 if they are morally strong."""
    first = variant_of(checker, one).mode
    second = variant_of(checker, other).mode
    either = first | second
    if first >> AGENT_SHIFT & AGENT_MASK == Agent.LOADS:
        return Cause.IN_FLIGHT if second & AccessMode.BY_UNIT and second & AccessMode.WRITES else Cause.NONE
    if second >> AGENT_SHIFT & AGENT_MASK == Agent.LOADS:
        return Cause.NONE
    if not first & second & AccessMode.STRONG:
        is_poll = is_shared and (_may_poll(checker, one, second) or _may_poll(checker, other, first))
        return Cause.NONE if is_poll else Cause.UNORDERED
    if not is_shared and (
        either & AccessMode.WITHIN_BLOCK
        and are_in_two_blocks(checker, one, other)
        or either & AccessMode.WITHIN_CLUSTER
        and are_in_two_clusters(checker, one, other)
    ):
        return Cause.SCOPE
    wider = first if first & SIZES > second & SIZES else second
    is_mixed = first & SIZES and second & SIZES and (first ^ second) & SIZES
    reads_a_part = is_shared and wider & AccessMode.ATOMIC and not first & second & AccessMode.WRITES
    if is_mixed and wider & AccessMode.SCALAR and not reads_a_part:
        return Cause.SIZE
    if first & second & AccessMode.WRITES and (either & AccessMode.UPDATE or _may_overwrite(either)):
        return Cause.LOST_UPDATE
    if first & second & AccessMode.DATA and either & AccessMode.GUARDED:
        return Cause.UNFENCED_LOCK
    return Cause.UNORDERED if _is_data(first, second) or _is_data(second, first) else Cause.NONE


@native
def _may_poll(checker: CheckerState, record: int, write: int) -> int:
    """Whether a recorded access is a load of shared memory that may be meant to poll a write with the given mode."""
    load = variant_of(checker, record)
    is_arrival = write & AccessMode.MBARRIER and write & AccessMode.ATOMIC or write & AccessMode.PENDING_COUNT
    is_flag = write & AccessMode.FLAG and checker.site_modes[load.site] & AccessMode.HANDSHAKE
    return load.mode & AccessMode.OWN_LOAD and (is_flag or is_arrival)


@native
def _is_data(mode: int, other: int) -> int:
    """Whether the first of two accesses has only a cache operator, and can be no store that sets a flag."""
    return mode & AccessMode.CACHE_OPERATOR and (other & AccessMode.CACHE_OPERATOR or not mode & AccessMode.WRITES)


@native
def _may_overwrite(modes: int) -> int:
    """Whether some modes include a volatile store with no fence before it, and an atomic that discards its result."""
    return modes & AccessMode.UNFENCED and modes & AccessMode.BLIND and not modes & AccessMode.MBARRIER


@native
def may_conflict(ours: int, theirs: int, is_shared: int) -> int:
    """Whether a strong access may conflict with any of some strong ones, given the union of their modes."""
    either = ours | theirs
    sizes = either & SIZES
    return (
        either & (AccessMode.UPDATE | AccessMode.GUARDED | AccessMode.CACHE_OPERATOR | (0 if is_shared else _SCOPES))
        or ours & AccessMode.PAYLOAD
        or sizes & sizes - 1
        or either & AccessMode.UNFENCED
        and either & AccessMode.BLIND
    )


@native
def despite_order(checker: CheckerState, earlier: int, later: int) -> int:
    """Return the `Cause` for which two recorded accesses race even if one happens before the other, or 0."""
    first = variant_of(checker, earlier).mode
    second = variant_of(checker, later).mode
    if second & AccessMode.READ_ONLY:
        return Cause.READ_ONLY
    is_unfenced = (
        first & AccessMode.LACKS_ACQUIRE
        and second & AccessMode.GUARDED
        or second & AccessMode.LACKS_ACQUIRE
        and first & AccessMode.GUARDED
    )
    return Cause.UNFENCED_LOCK if is_unfenced and are_in_two_blocks(checker, earlier, later) else Cause.NONE
