"""A set-associative table of cache lines."""

from warplens.native.marks import native
from warplens.timing.state import SCATTER, WAYS, Cache, CacheLine


@native
def peek(cache: Cache, number: int) -> CacheLine:
    """The line if it is there, or else the one of its set that was filled first."""
    first = ((number + 1) * SCATTER >> 32 & 0xFFFFFFFF) % cache.sets * WAYS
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
    """A line that is not there takes another's place, and has no sectors."""
    line = peek(cache, number)
    if line.tag != number + 1:
        line.tag = number + 1
        line.sectors = line.ready = line.busy = line.work = 0
    return line


@native
def settle(cache: Cache) -> None:
    """Keep what it holds for another launch, whose time starts again."""
    for number in range(cache.sets * WAYS):
        line = cache.lines[number]
        line.ready = line.sectors != 0  # So an empty way is still the first to be taken.
        line.busy = line.work = 0
