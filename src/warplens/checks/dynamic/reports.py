"""The reports of a watched run: one record type, with named fields, for each thing that the checker can see.

Native code calls `state.report` with a type's `KIND`, and fills in the fields of the record that it gets. `findings`
words each type, and the type checker sees to it that none in `AnyReport` is left out.
"""

import typing

from warplens.native.records import Record, size_of

_TYPES: list[type["Report"]] = []


class Report(Record):
    """The fields that all reports have. Occurrences with the same `kind`, `pc` and `key` share one report.

    `count` says how many there were, and all other fields describe the first. `next` chains a hash table's bucket, and
    `previous` the reports of the launch. In a traced run, `traced_steps` counts the steps up to and including the first
    that ended after the report was made; it stays zero if there is none.
    """

    next: int
    previous: int
    kind: int
    pc: int
    key: int
    count: int
    block: int
    warp: int
    lane: int
    traced_steps: int

    KIND = 0

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _TYPES.append(cls)
        cls.KIND = len(_TYPES)


class AccessConflict(Report):
    """An access to `location` conflicts with the one that has the access record `earlier`. `cause` is a `Cause`.

    `is_read_only` says that one of them is an `__ldg`.

    If one of the two is a load, the conflict matters only in threads that use the value. `witnesses` is then the
    address of a list of `TableEntry`s, one for each warp whose loads took part. With `is_sampled`, the list may lack
    some. The last two fields say whether any occurrence was between two warps, or two blocks.
    """

    location: int
    earlier: int
    cause: int
    is_read_only: int
    witnesses: int
    is_sampled: int
    spans_warps: int
    spans_blocks: int


class PeerNotStarted(Report):
    """An access to `location` in the shared memory of the block of rank `rank`, which may not have started."""

    location: int
    cluster: int
    rank: int


class OutlivesBlock(Report):
    """The access `record` to `location` in the shared memory of the block of rank `rank`, which may have exited."""

    location: int
    cluster: int
    rank: int
    record: int


class WrongPhase(Report):
    """Nothing orders the access `use` to the mbarrier at `location` after an `arrival` that has ended a phase.

    If `is_late`, nothing orders it before that arrival. Both are access records, and the report's `pc` is not used.
    """

    location: int
    use: int
    arrival: int
    is_late: int


class SharedBarrier(Report):
    """Nothing orders an arrival at the barrier `name` after the `arrival` at `arrival_pc`, which ended a phase."""

    name: int
    arrival: int
    arrival_pc: int


class EarlyRegister(Report):
    """Register number `register` is used before any wait for the matrix instruction at `product_pc`."""

    register: int
    product_pc: int


class UnfencedRegister(Report):
    """A matrix instruction takes register number `register`, with no fence since its use at `user_pc`."""

    register: int
    user_pc: int


class UndefinedUse(Report):
    """An undefined value has reached the `Sink` in `sink`.

    The instruction at `origin_pc` got it from `source`, an address or a lane. For a register, `origin_pc` is negative.
    """

    sink: int
    source: int
    origin_pc: int


class UndefinedStore(Report):
    """A store of `size` bytes to `location` in global memory has undefined bits in the mask of bytes `undefined`.

    `source` and `origin_pc` are as in `UndefinedUse`.
    """

    location: int
    size: int
    undefined: int
    source: int
    origin_pc: int


class UndefinedPassedOn(Report):
    """An undefined value was stored to a `window` in which it is tracked further. That is no finding by itself."""

    window: int
    source: int
    origin_pc: int


class NotAMember(Report):
    """A lane is missing from its own member `mask`. `arrived` has the lanes that came."""

    mask: int
    arrived: int


class AbsentLane(Report):
    """A shuffle has read a lane that takes no part. That matters only if the value is used."""

    mask: int
    arrived: int


class PartialBarrier(Report):
    """A thread has gone round this barrier, to the exit at `exit_pc`."""

    exit_pc: int


class HazardTaken(Report):
    """The warp has taken the path of a static hazard."""


class SizedAccess(Report):
    """The fields of the reports about one access, of `size` bytes at `location`."""

    location: int
    size: int


class BelowShared(SizedAccess):
    """An access lies below the shared memory that the kernel may use."""


class InSlack(SizedAccess):
    """An access lies inside a window, but leaves its buffers. The key counts its bytes that are still in one."""


class OutsideAllocation(SizedAccess):
    """An access to the device heap lies outside every live allocation."""

    is_freed: int


class ExtremeAccess(SizedAccess):
    """A site's lowest or highest access to shared memory. These lie in a table of their own."""


class TensorConflict(Report):
    """An access to a `column` of tensor memory conflicts with the one that has the access record `earlier`."""

    column: int
    earlier: int


class TensorUnallocated(Report):
    """A `column` of tensor memory is used, and is not allocated."""

    column: int


class TensorUndefined(Report):
    """A product is added to a `column` of tensor memory that was never written."""

    column: int


AnyReport = (
    AccessConflict
    | PeerNotStarted
    | OutlivesBlock
    | WrongPhase
    | SharedBarrier
    | EarlyRegister
    | UnfencedRegister
    | UndefinedUse
    | UndefinedStore
    | UndefinedPassedOn
    | NotAMember
    | AbsentLane
    | PartialBarrier
    | HazardTaken
    | BelowShared
    | InSlack
    | OutsideAllocation
    | TensorConflict
    | TensorUnallocated
    | TensorUndefined
)
REPORT_BYTES = max(map(size_of, _TYPES))


def report_at(address: int) -> AnyReport:
    """Return the report at an address, as an instance of its own type."""
    return typing.cast(AnyReport, _TYPES[Report.at(address).kind - 1].at(address))
