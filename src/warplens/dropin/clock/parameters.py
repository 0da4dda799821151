"""The clock's parameters for a GPU. `python -m tools generate clock-parameters` fits them to recordings."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from warplens.timing import gpu as gpus
from warplens.timing.gpu import Gpu

FOLDER = Path(__file__).with_name("gpus")
SATURATING_BYTES = 4 << 20
"""A copy, a fill or a library call that moves this much memory keeps the whole GPU busy."""
_SECTOR_BYTES = 32


@dataclass(frozen=True)
class ClockParameters:
    """The parameters for `gpu`. They were fitted on `recorded`, which is another GPU if this one has no recordings.

    `gaps` has microseconds, and `l2` the parameters of `L2Contents`. `transfers` has a table for each kind of copy or
    fill, and `libraries` the coefficients of each family of calls.
    """

    gpu: Gpu
    recorded: Gpu
    gaps: dict[str, float]
    l2: dict[str, float]
    transfers: dict[str, Any]
    libraries: dict[str, Any]

    @property
    def unmeasured(self) -> tuple[str, ...]:
        """Why the times of transfers and library calls are not validated, if they are not."""
        return () if self.gpu is self.recorded else ("this GPU",)

    @property
    def multiprocessors(self) -> int:
        return int(self.gpu.parameters["multiprocessors"])

    @property
    def memory_slowdown(self) -> float:
        """How many times longer a byte of DRAM takes than on the recorded GPU."""
        return dram_bandwidth(self.recorded) / dram_bandwidth(self.gpu)


def dram_bandwidth(gpu: Gpu) -> float:
    """Return the bytes that a GPU's DRAM moves in a microsecond."""
    return _SECTOR_BYTES * gpu.parameters["megahertz"] / gpu.parameters["dram_interval"]


@functools.cache
def for_gpu(name: str) -> ClockParameters:
    model = name.partition("@")[0]  # A name may set the clock.
    recorded = model if (FOLDER / f"{model}.json").is_file() else gpus.DEFAULT
    fitted = json.loads((FOLDER / f"{recorded}.json").read_text())
    return ClockParameters(gpus.named(name), gpus.named(recorded), **fitted)
