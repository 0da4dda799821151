"""A set-associative table of cache lines."""

from warplens.native.decorators import native
from warplens.timing.state import SCATTER, WAYS, Cache, CacheLine


@native
def peek(cache: Cache, number: int) -> CacheLine:
    """Return a line if the cache has it.

    Otherwise return the line of its set that was filled first, without evicting it.
    """
    # Fibonacci hashing spreads consecutive lines evenly, so a range that fits the cache stays in it, as on a GPU.
    first = (((number + 1) * SCATTER >> 32 & 0xFFFFFFFF) * cache.sets >> 32) * WAYS
    oldest = cache.lines[first]
    for way in range(WAYS):
        line = cache.lines[first + way]
        if line.tag == number + 1:
            return line
        if line.ready < oldest.ready:
            oldest = line
    return oldest


@native
def find(cache: Cache, number: int) -> CacheLine:
    """Return a line. If the cache lacks it, it evicts another, and starts with no valid sectors."""
    line = peek(cache, number)
    if line.tag != number + 1:
        line.tag = number + 1
        line.sectors = line.ready = line.busy = line.work = 0
    return line


@native
def keep_warm(cache: Cache) -> None:
    """Reset a cache's times for another launch, and keep its contents."""
    for number in range(cache.sets * WAYS):
        line = cache.lines[number]
        line.ready = line.sectors != 0  # An empty way gets the earlier time, so that it is still evicted first.
        line.busy = line.work = 0
