"""Find memory that the table of windows can't describe.

A window is valid from its start up to a size, for reading and for writing. Memory with gaps or read-only pages, and
host memory at its own address, is instead listed in a sorted table of segments. An access that misses its window
looks there before it faults.
"""

from warplens.native.decorators import native
from warplens.runtime.state import MappedSegment, SegmentTable, Warp


@native
def segment_at(warp: Warp, address: int) -> int:
    """Return the address of the `MappedSegment` that holds a device address, or zero if there is none."""
    table = SegmentTable.at(warp.worker.launch.segments[0])
    low = 0
    high = table.count
    while low < high:
        middle = (low + high) // 2
        if table.segments[middle].end <= address:
            low = middle + 1
        else:
            high = middle
    return table.segments[low].address if low < table.count and table.segments[low].start <= address else 0


@native
def host_address_in_segments(warp: Warp, address: int, size: int, writes: int) -> int:
    """Return the host address of `size` bytes, or zero unless adjacent segments allow the access to all of them."""
    host = 0
    place = address
    while True:
        found = segment_at(warp, place)
        if not found:
            return 0
        segment = MappedSegment.at(found)
        here = segment.host + address - segment.start
        if writes and not segment.is_writable or host and here != host:
            return 0
        if address + size <= segment.end:
            return here
        host = here
        place = segment.end


@native
def canonical_address(warp: Warp, address: int) -> int:
    """Return the address under which the byte at `address` has its window. Only an alias has a different one."""
    found = segment_at(warp, address)
    return MappedSegment.at(found).canonical + address - MappedSegment.at(found).start if found else address
