"""The pseudo-random numbers from which a random schedule makes its choices."""

from warplens.native.decorators import native
from warplens.runtime.state import WorkerState

# These are the constants of Knuth's linear congruential generator for MMIX.
_MULTIPLIER = 6364136223846793005
_INCREMENT = 1442695040888963407


@native
def below(worker: WorkerState, limit: int) -> int:
    """Return the worker's next random number, from 0 to `limit` - 1. The sequence depends only on the launch's seed."""
    worker.random = worker.random * _MULTIPLIER + _INCREMENT + worker.launch.seed * _MULTIPLIER
    return (worker.random >> 33 & 0x7FFFFFFF) % limit
