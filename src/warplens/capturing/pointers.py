"""Find the allocations that some bytes point into."""

import bisect
import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from warplens.capturing.driver import AddressRange, RemoteDriver

_LOWEST = 1 << 32
_HIGHEST = 1 << 48
_FEW = 256


class PointerScanner:
    """Yields each allocation once. An aligned word that lies in one, or just past its end, is taken for a pointer."""

    def __init__(self, driver: RemoteDriver) -> None:
        self._driver = driver
        self._known: list[AddressRange] = []
        self._tried: set[int] = set()

    def add(self, extent: AddressRange) -> None:
        bisect.insort(self._known, extent)

    def _is_known(self, address: int) -> bool:
        place = bisect.bisect(self._known, (address, _HIGHEST))
        return bool(place) and address < self._known[place - 1].end

    def from_addresses(self, addresses: list[int]) -> Iterator[AddressRange]:
        for address in addresses:
            if address in self._tried or self._is_known(address):
                continue
            self._tried.add(address)
            found = self._driver.allocation_at(address) or self._driver.allocation_at(address - 1)
            if found and not self._is_known(found.address):
                self.add(found)
                yield found

    def from_bytes(self, data: bytes | bytearray) -> Iterator[AddressRange]:
        words = np.frombuffer(data, "<u8", len(data) // 8)
        likely = words[(words >= _LOWEST) & (words < _HIGHEST)]
        if likely.size > _FEW:
            likely = self._mapped(likely)
        return self.from_addresses(np.unique(likely).tolist())

    def _mapped(self, words: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """Keep the words that are mapped in the process. The driver reserves the GPU's addresses there too."""
        with contextlib.suppress(OSError):
            lines = Path(f"/proc/{self._driver.remote.pid}/maps").read_bytes().splitlines()
            edges = np.array([int(edge, 16) for line in lines for edge in line.split()[0].split(b"-")], np.uint64)
            words = words[np.searchsorted(edges, words, "right") % 2 == 1]
        return words
