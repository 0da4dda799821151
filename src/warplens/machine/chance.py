"""The random numbers of a seeded schedule."""

from warplens.codegen.native import native
from warplens.codegen.state import Worker

_MULTIPLIER, _INCREMENT = 6364136223846793005, 1442695040888963407  # Knuth's, for MMIX.


@native
def below(worker: Worker, limit: int) -> int:
    worker.random = worker.random * _MULTIPLIER + _INCREMENT + worker.launch.seed * _MULTIPLIER
    return (worker.random >> 33) % limit
