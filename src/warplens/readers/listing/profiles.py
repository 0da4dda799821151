"""Convert Nsight Compute's source page, as CSV or as a text table, to the lines of a plain listing."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from warplens.errors import InputError

NumberedLine = tuple[int, str]
"""A line's number in the input, and its text."""

_CSV_HEADER = re.compile(r'Address"?([,;\t])"?Source\b')
_TEXT_HEADER = re.compile(r"^\W*(?:# +)?Address  +Source\b")
_RULER = re.compile(r"-{8,}(?: -{2,})+\s*$")
_ROW = re.compile(r"\s*(?:\d+\s+)?(0x[0-9a-fA-F]{5,16}) (?!\s*<)")
_METRICS = re.compile(r"(?<=[^,\s]  ) *[-\d][^;]*$|(?<=\t)[-\d][^;]*$")
_TITLE = re.compile(r"\W*(Kernel Name|Function Name|File Path)\W+(\S.*)")
_HEXADECIMAL = re.compile(r"\b0x[0-9a-fA-F]{5,16}\b")
_STACK_POINTER_LOAD = re.compile(r" R1, .*c\[")
_ADDRESS_COLUMN = 19
_PAGE = 0x1000
_LONGEST_KERNEL = 1 << 24


class _ProfileLine(NamedTuple):
    """One row of a profile. `key` is an address, a source line's number, or a title such as `Kernel Name`."""

    line: int
    key: str
    text: str


def has_header(text: str) -> bool:
    """Whether a text begins with the column headings of a source page."""
    return any(_CSV_HEADER.search(line) or _TEXT_HEADER.match(line) for line in text.split("\n", 200)[:200])


def listing(lines: list[str]) -> list[NumberedLine] | None:
    """Convert a profile's lines to those of a plain listing. Return None if the lines are not a profile."""
    if header := next(filter(None, map(_CSV_HEADER.search, lines[:200])), None):
        return list(_plain(_from_csv(lines, header[1])))
    rows = [line for line in lines[:2000] if _ROW.match(line)]
    if (
        any(map(_TEXT_HEADER.match, lines[:200]))
        or rows
        and 2 * sum(bool(_METRICS.search(row)) for row in rows) > len(rows)
    ):
        return list(_plain(_from_table(lines)))
    return None


def _from_csv(lines: list[str], delimiter: str) -> Iterator[_ProfileLine]:
    column = None
    for number, line in enumerate(lines, 1):
        try:
            cells = [cell.strip() for cell in next(csv.reader([_from_first_cell(line)], delimiter=delimiter), [])]
        except csv.Error as error:
            raise InputError(f"line {number}: {error}") from None
        if "Address" in cells and "Source" in cells:
            column = cells.index("Address")
        elif column is not None and len(cells) > column + 1 and cells[column].startswith("0x"):
            yield _ProfileLine(number, *cells[column : column + 2])
        elif len(cells) > 1:
            yield _ProfileLine(number, *cells[:2])


def _from_first_cell(line: str) -> str:
    """Remove a mail's `>` or a line number from the start of a line."""
    return re.sub(r'^[> ]*(?:\d+[:.|)]?\s+\|?\s*(?=")|\d+[:|](?="))?', "", line)


def _from_table(lines: list[str]) -> Iterator[_ProfileLine]:
    """Parse a text table.

    A cell that is too long for its column continues on the next line, and may be cut anywhere.
    """
    start = 0
    end = _metrics_column(lines)
    entry: _ProfileLine | None = None
    for number, line in enumerate(lines, 1):
        if ruler := _RULER.search(line):
            second = list(re.finditer(r"-+", ruler[0]))[1]
            start = ruler.start() + second.start()
            end = ruler.start() + second.end() + 1
        is_indented = not line[:start].strip("> \t")
        if entry and start and is_indented and line[start:end].strip():
            entry = entry._replace(text=entry.text.ljust(end - start - 1) + line[start : end - 1])
            continue
        if entry:
            yield entry
        entry = None
        if found := _ROW.match(line):
            start = found.start(1) + _ADDRESS_COLUMN
            if line[found.end() : start].strip():  # The paste has lost the padding.
                start = found.end()
            text = line[start : end - 1]
            is_aligned = len(line) < end or line[end - 1] == " " and "\t" not in text
            entry = _ProfileLine(number, found[1], text if is_aligned else line[found.end() :])
        elif found := _TITLE.match(line) or re.match(r"\W*(\d+) {2,}(\S)", line):
            entry = _ProfileLine(number, found[1], line[found.start(2) : end - 1 if found.start(2) == start else None])
    if entry:
        yield entry


def _metrics_column(lines: list[str]) -> int:
    """Guess where the column after the code starts, for a table that has no ruler."""
    found = (_METRICS.search(line) for line in lines[:2000] if _ROW.match(line))
    starts = Counter(match.end() - len(match[0].lstrip()) for match in found if match and "\t" not in match.string)
    return starts.most_common(1)[0][0] if starts else 1 << 30


def _plain(entries: Iterator[_ProfileLine]) -> Iterator[NumberedLine]:
    """Yield a listing's lines, with each instruction once and in order of address.

    A profile with source lines repeats an instruction under each file that it was inlined through.
    """
    functions: dict[str, dict[int, tuple[_ProfileLine, str]]] = {}
    name = file = source = ""
    for entry in entries:
        text = " ".join(_METRICS.sub("", entry.text).split()) if entry.key.startswith("0x") else entry.text.strip()
        if re.fullmatch(r"0x[0-9a-fA-F]{1,16}", entry.key):
            functions.setdefault(name, {})[int(entry.key, 16)] = entry._replace(text=text), source
        elif entry.key in ("Kernel Name", "Function Name"):
            name = text
        elif entry.key == "File Path":
            file = text
        elif entry.key.isdigit() and file:
            source = f'//## File "{file}", line {entry.key}'
    for name, rows in functions.items():
        origin = _origin({address: entry.text for address, (entry, _) in rows.items()})
        yield 0, f"Function : {name or 'kernel'}"
        for address, (entry, source) in sorted(rows.items()):
            yield entry.line, source
            yield entry.line, f"{address:#010x} <+{address - origin}>: {entry.text} ;"


def _origin(rows: dict[int, str]) -> int:
    """Guess the address at which a function was loaded.

    An excerpt from the middle of a function gets an origin below every address that it mentions.
    """
    first = min(rows)
    if first < _PAGE:
        return 0
    if _STACK_POINTER_LOAD.search(rows[first]) or _STACK_POINTER_LOAD.search(rows.get(first + 16, "")):
        return first & ~0x1F
    named = {int(text, 16): row for row in rows.values() for text in _HEXADECIMAL.findall(row)}
    nearby = [address for address in named if 0 <= first - address < _LONGEST_KERNEL]
    returns = [address for address in nearby if "RET.REL" in named[address]]
    return returns[0] if returns else max(min([first, *nearby]) - 1 & -_PAGE, 0)
