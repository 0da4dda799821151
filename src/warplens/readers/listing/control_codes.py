"""Control words as assemblers write them: `[B0-----:R-:W1:Y:S04]` (CuAssembler) and `01:-:2:Y:4` (maxas, TuringAs)."""

import re
from collections.abc import Collection

from warplens.program.arch import Arch
from warplens.program.instruction import SCOREBOARDS, ControlWord

_LONG = re.compile(r"\[(?:[R-]{4}:)?B([0-5-]{6}):R([0-5-]):W([0-5-]):([Y-]):S(0\d|1[0-5])\]")
_SHORT = re.compile(r"(--|[0-9a-fA-F]{2}):([0-6-]):([0-6-]):([Yy-]):(1[0-5]|[0-9a-fA-F-])(?=\s)")
ALIKE = re.compile(r"\[(?:[R-]{4}:)?B[^][]*:[^][]*\]|[\w-]{2}(?::[\w-]){3}:[\w-]")


def split(line: str) -> tuple[str, str]:
    """Split a line into its leading control code, which is empty if there is none, and the rest."""
    found = _LONG.match(line) or _SHORT.match(line)
    return (found[0], line[found.end() :].lstrip()) if found else ("", line)


def decode(codes: Collection[str], arch: Arch) -> dict[str, ControlWord | None]:
    """Decode the control codes of one function.

    maxas counts scoreboards from 1 and has a hexadecimal wait mask; TuringAs counts from 0 and has a decimal one. The
    dialect in which waits and signals match best is chosen. On a tie, the usual assembler for `arch` decides.
    """
    short = [code for code in codes if not code.startswith("[")]
    dialects = [(0, 10), (1, 16)] if arch.independent_threads else [(1, 16), (0, 10)]
    readings = [{code: _short(code, *dialect) for code in short} for dialect in [*dialects, (0, 16)]]
    best = min(readings, key=lambda reading: _mismatches(reading.values()))
    # TuringAs fills in a stall of `-` from a table of its own.
    known = {code: None if code.endswith("-") else word for code, word in best.items()}
    return known | {code: _long(code) for code in codes if code.startswith("[")}


def _long(code: str) -> ControlWord:
    """Decode a code in CuAssembler's form."""
    found = _LONG.match(code)
    assert found
    read, write = (None if board == "-" else int(board) for board in found.group(2, 3))
    waits = sum(1 << int(board) for board in set(found[1]) - {"-"})
    return ControlWord(int(found[5]), found[4] == "Y", write, read, waits)


def _short(code: str, first_board: int, base: int) -> ControlWord | None:
    """Decode a code of maxas or TuringAs, or return None if it is invalid in the given dialect."""
    mask, *boards, yields, stall = code.split(":")
    read, write = (None if board == "-" else int(board) - first_board for board in boards)
    if base == 10 and not mask.replace("-", "0").isdigit() or not {read, write} <= {None, *range(SCOREBOARDS)}:
        return None
    waits = int(mask.replace("-", "0"), base)
    cycles = int(stall.replace("-", "0"), 16 if len(stall) == 1 else 10)
    return None if waits >> SCOREBOARDS else ControlWord(cycles, yields != "-", write, read, waits)


def _mismatches(words: Collection[ControlWord | None]) -> tuple[int, int]:
    """Count the invalid codes, and the scoreboards that are only waited for or only signalled."""
    waited = signalled = 0
    for word in filter(None, words):
        waited |= word.wait_mask
        signalled |= sum(1 << board for board in {word.read_scoreboard, word.write_scoreboard} if board is not None)
    return sum(word is None for word in words), (waited ^ signalled).bit_count()
