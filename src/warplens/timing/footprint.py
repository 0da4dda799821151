"""Find what a whole trace reads and writes, which a replay cannot know while it is under way."""

from warplens.native.decorators import native
from warplens.native.intrinsics import popcount
from warplens.timing.lines import find
from warplens.timing.state import Cache
from warplens.timing.trace import (
    COUNT_SHIFT,
    KIND_MASK,
    LINE_SHIFT,
    LOCAL_LINES,
    MOST_REQUESTS,
    SECTOR_SHIFT,
    WEIGHT_SHIFT,
    Log,
    RequestKind,
)
from warplens.tracing.counting import SECTOR_BYTES


@native
def collect(log: Log, lines: Cache, kind: int, start: int) -> int:
    """Enter in `lines` the trace's requests of one `kind` from position `start` on. Return the number of new sectors.

    All loads are entered, but only the stores that write part of a sector. A line's `work` gets the bytes that were
    stored.
    """
    fresh = 0
    end = log.first_request
    while end > start:
        first = end - 1 - (log.words[end - 1] >> COUNT_SHIFT & MOST_REQUESTS)
        for place in range(first, end - 1):
            request = log.words[place]
            sectors = request >> SECTOR_SHIFT & 15
            size = request >> WEIGHT_SHIFT & 255
            is_wanted = request & KIND_MASK == kind and request >> LINE_SHIFT < LOCAL_LINES
            if is_wanted and (kind == RequestKind.LOAD or size < SECTOR_BYTES * popcount(sectors)):
                line = find(lines, request >> LINE_SHIFT)
                fresh += popcount(sectors & ~line.sectors)
                line.sectors |= sectors
                line.work += size
                line.ready = 1
        end = first
    return fresh
