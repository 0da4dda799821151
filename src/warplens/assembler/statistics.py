"""Statistics of how compilers schedule each opcode, which tools/generate/scheduling_statistics.py gathers."""

import functools
import json
from pathlib import Path
from typing import NamedTuple

from warplens.program.arch import Arch

DATA = Path(__file__).with_name("statistics.json")


class OpcodeStatistics(NamedTuple):
    """How compilers schedule one opcode.

    `writes_late` and `reads_late` say whether it gets a write or a read scoreboard. `short_stall` and `long_stall` are
    the 5th and 90th percentiles of its stall. `latency` is the lower quartile of its stalls before an instruction that
    uses its result, or 0 if that was not seen.
    """

    writes_late: bool
    reads_late: bool
    short_stall: int
    long_stall: int
    latency: int


def statistics_of(opcode: str, arch: Arch) -> OpcodeStatistics | None:
    """Return an opcode's statistics, or None if compilers were not seen to use it on this architecture."""
    row = _table()[arch.nearest_in(_table()) or arch.number].get(opcode)
    return OpcodeStatistics(*row) if row else None


@functools.cache
def _table() -> dict[int, dict[str, tuple[bool, bool, int, int, int]]]:
    return {int(number): rows for number, rows in json.loads(DATA.read_text()).items()}
