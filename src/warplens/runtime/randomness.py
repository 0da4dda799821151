"""The pseudo-random numbers that a seeded schedule makes its choices with."""

from warplens.native.marks import native
from warplens.runtime.state import WorkerState

# Knuth's, for MMIX.
_MULTIPLIER = 6364136223846793005
_INCREMENT = 1442695040888963407


@native
def below(worker: WorkerState, limit: int) -> int:
    worker.random = worker.random * _MULTIPLIER + _INCREMENT + worker.launch.seed * _MULTIPLIER
    return (worker.random >> 33 & 0x7FFFFFFF) % limit
