"""What earlier operations have left in L2, and what that does to the time of the next one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.dropin.clock.operations import Cost, Span
from warplens.dropin.clock.parameters import dram_bandwidth
from warplens.program.addresses import WINDOW_BITS
from warplens.timing.gpu import Gpu

GRANULE_BITS = 9
_NEVER = np.float64(-np.inf)


def bytes_in(spans: Sequence[Span]) -> float:
    return sum(span.size * span.density for span in spans)


class L2Contents:
    """Estimates which data is in L2 by its reuse distance: the bytes that have entered L2 since its last use.

    Among the `parameters`, which are shares of L2's size, data always survives the distance `kept` and never the
    distance `lost`. At most `dirty` of L2 waits to be written back, and `flushing` new bytes evict all of that.
    Write-backs delay an operation as far as it keeps DRAM busy itself, where a write counts as `write_weight` of a
    read. They also add up to `write_back_latency` microseconds to reads.
    """

    def __init__(self, gpu: Gpu, parameters: Mapping[str, float]) -> None:
        size = gpu.parameters["l2_bytes"]
        self._kept, self._lost, self._most_dirty, self._flushing = (
            parameters[name] * size for name in ("kept", "lost", "dirty", "flushing")
        )
        self._write_weight = parameters["write_weight"]
        self._latency = parameters["write_back_latency"]
        self._bandwidth = dram_bandwidth(gpu)
        self._entered = 0.0
        self._dirty = 0.0
        self._last_uses: dict[int, NDArray[Any]] = {}
        """For each granule of each window, the value of `_entered` at its last use."""

    def _granules(self, span: Span) -> NDArray[Any]:
        window, offset = divmod(span.address, 1 << WINDOW_BITS)
        end = -(-(offset + span.size) >> GRANULE_BITS)
        known = self._last_uses.get(window, np.zeros(0))
        if known.size < end:
            known = self._last_uses[window] = np.append(known, np.full(max(end - known.size, known.size), _NEVER))
        return known[offset >> GRANULE_BITS : end]

    def _resident_bytes(self, spans: Sequence[Span], now: float) -> float:
        total = 0.0
        for span in spans:
            survival = (self._granules(span) + (self._lost - now)) / (self._lost - self._kept)
            total += span.size * span.density * float(survival.clip(0, 1).mean())
        return total

    def run(self, cost: Cost) -> float:
        """Return an operation's time with the present contents, and leave the contents as the operation does."""
        reads, writes = ([span for span in spans if span.size] for spans in (cost.reads, cost.writes))
        read, written = bytes_in(reads), bytes_in(writes)
        touched = bytes_in(list({*reads, *writes}))
        if not touched:
            return cost.cold
        # On average, a byte is used halfway through its operation.
        now = self._entered + touched / 2
        missed = read - self._resident_bytes(reads, now)
        allocated = written - self._resident_bytes(writes, now)
        missed_share = missed / read if read else allocated / written
        time = cost.warm + (cost.cold - cost.warm) * missed_share
        entering = min(missed + allocated, touched)
        evicted = self._dirty * min(entering / self._flushing, 1)
        busy = min((missed + self._write_weight * allocated) / self._bandwidth / time, 1)
        time += busy * evicted / self._bandwidth
        time += self._latency * missed_share * self._dirty / self._most_dirty if read else 0
        self._dirty = min(max(self._dirty - evicted + allocated, written), self._most_dirty)
        self._entered += entering
        for span in (*reads, *writes):
            self._granules(span)[:] = self._entered - touched / 2
        return time
