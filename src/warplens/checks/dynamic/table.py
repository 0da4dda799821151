"""A hash table that grows, for what the checker knows of single addresses: flags, mbarriers and the like."""

from typing import Annotated

from warplens.checks.dynamic.state import CheckerState, allocate
from warplens.native.decorators import native, noinline
from warplens.native.records import Array, Record, Words, size_of

_GOLDEN = 0x1E3779B97F4A7C15


class TableEntry(Record):
    """An entry, identified by `key` and `scope`. Its user gives the other fields their meanings, and they start as 0.

    `block_epoch` is the first epoch of the block that last set the entry, so a later block can tell that it is stale.
    `lanes` is a mask of lanes, `link` chains entries in a list, and `views` points to the roots of vector clocks.
    """

    next: int
    key: int
    scope: int
    block_epoch: int
    lanes: int
    link: int
    views: Words
    record: int
    location: int
    detail: int


_ENTRY_BYTES = size_of(TableEntry)


@native
def _bucket(checker: CheckerState, key: int, scope: int) -> int:
    return (key + scope * _GOLDEN) * _GOLDEN >> 32 & checker.bucket_count - 1


@native
@noinline
def find(checker: CheckerState, key: int, scope: int) -> TableEntry:
    """Return an entry, whose address is 0 if there is none."""
    found = TableEntry.at(checker.buckets[_bucket(checker, key, scope)])
    while found.address and (found.key != key or found.scope != scope):
        found = TableEntry.at(found.next)
    return found


@native
@noinline
def find_or_add(checker: CheckerState, key: int, scope: int) -> TableEntry:
    """Return an entry, which is new if there was none. Its address is 0 if the checker has run out of memory."""
    found = find(checker, key, scope)
    if found.address:
        return found
    if checker.entry_count == 2 * checker.bucket_count:
        _grow(checker)
    found = TableEntry.at(allocate(checker, _ENTRY_BYTES))
    if found.address:
        found.key = key
        found.scope = scope
        checker.entry_count += 1
        _insert(checker, found)
    return found


@native
def _insert(checker: CheckerState, entry: TableEntry) -> None:
    bucket = _bucket(checker, entry.key, entry.scope)
    entry.next = checker.buckets[bucket]
    checker.buckets[bucket] = entry.address


class _Buckets(Record):
    """A view of an address as the start of an array of buckets."""

    first: Annotated[Array[int], 0]


@native
def _grow(checker: CheckerState) -> None:
    """Move the entries to four times as many buckets."""
    old = checker.buckets
    count = checker.bucket_count
    start = allocate(checker, 4 * 8 * count)
    if not start:
        return
    checker.buckets = _Buckets.at(start).first
    checker.bucket_count = 4 * count
    for bucket in range(count):
        address = old[bucket]
        while address:
            entry = TableEntry.at(address)
            address = entry.next
            _insert(checker, entry)
