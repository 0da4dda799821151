"""The interface of whatever keeps the counters that a launch's probes add to."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from warplens.program.module import KernelInfo

Counters = NDArray[np.int64]


class CounterStore(Protocol):
    def counts(self, kernel: KernelInfo) -> bool:
        """Return whether a kernel is to run with probes."""

    def lend(self, kernel: KernelInfo, size: int, borrower: object) -> Counters:
        """Return `size` counters that nothing else uses while `borrower` lives. They may hold earlier counts."""
