"""Split a listing into functions and rows, whichever tool printed it and whatever text surrounds it."""

import contextlib
import itertools
import re
from dataclasses import dataclass, field

from warplens.errors import InputError
from warplens.program.source import Frames, SourceLine
from warplens.readers import limits
from warplens.readers.listing import control_codes, profiles
from warplens.readers.listing.syntax import tidy

_HEX = "[0-9a-fA-F]"
_LINE_NUMBER = re.compile(r"\d{1,7}(?:[:.|)]?(?:\s+|$)|[:|])(?:\|\s*)?")
_ENCODING = re.compile(rf"/\*\s*0x({_HEX}{{16}})\s*\*/")
_ADDRESS = re.compile(
    rf"/\*\s*(?P<offset>{_HEX}{{4,8}})\s*\*/"
    rf"|(?:=>|\*>)?\s*(?:0x(?P<pointer>{_HEX}{{4,16}})|(?P<halves>{_HEX}{{8}} ?{_HEX}{{8}}))"
    r"(?:\s*<.{0,2000}?\+(?P<distance>\d{1,9})>)?(?::\s*|\s+)"
)
_FUNCTION_MARKS = ("Function", ".text.", "Kernel", "Dump of")
_OPCODE_TO_LINE_END = re.compile(r"[A-Z][A-Z0-9].*")
_ANNOTATION = re.compile(r'\(\*"(.*?)"\*\)')
_BARE = "EXIT|NOP|RET|SYNC|BRK|CONT|YIELD|ERRBAR|CGAERRBAR|LDGDEPBAR|ENDCOLLECTIVE"
_INSTRUCTION_LIKE = re.compile(
    r"\{?\s*(?:[@#]!?U?P\w\s+\w"
    rf"|(?:{_BARE}|[A-Z][A-Z0-9_]+(?=(?:\.\w+)*\s*;)|[A-Z]{{3,}}\.[A-Z0-9_]+)(?:\.\w+)*\s*(?:[;}}(/]|$)"
    r"|[A-Z][A-Z0-9_]+(?:\.\w+)*\s+(?:[-!~|]*(?:U?R(?:\d+|Z)|U?P[0-9TR]|(?:S?B|gsb)\d+|CC|Rpc|pt)\b|(?:g?desc|tmem)\[|[\[`{]|0x|[\w.$]+\s*;))"
)
_PROSE = re.compile(r"\s[a-z]{2,}\s+[A-Za-z]")
_HEADER = re.compile(
    r"Function\s*:\s*(\S.*)|\.text\.(\S+):|\.section\s+\.text\.([^,\s]+)|Dump of assembler code for function (.+):$"
    r"|#\s*Kernel:\s*(\S+)|Kernel Name\s+(\S.*)"
)
_ARCH = re.compile(r"(?:code for|\.target|arch\s*=|#\s*Arch:)\s*(sm_\d+[af]?)|\.headerflags.*?EF_CUDA_SM(\d+)")
_LABEL = re.compile(r"([\w$.]+|[\w:<>,*& ]+(?<! )\(.*\)):(?:\s+(?=\S)|$)")
_SOURCE = re.compile(r'//## File "(.*?)", line (\d{1,9})(?: inlined at "(.*?)", line (\d{1,9}))?')
_MOST_FRAMES = 200
_OCTAL = re.compile(rb"\\([23][0-7]{2})")
_ELLIPSIS = re.compile(r"(?://|/\*|#)?\s*[\[(<]?\s*(?:\. ?\. ?\.[. ]*|[…⋮]|snip\w*)(?:[a-z ,.\d]*)[\])>]?\s*(?:\*/)?")
_TO_SECTION_START = re.compile(r"`\(\(\(\.text\.\S+ - \.\) - (0x[0-9a-f]{1,2})\)\)$")
_ELF_FLAGS = re.compile(r"\.__elf_flags\s+(0x[0-9a-fA-F]{1,8})")
_REGISTERS = re.compile(r"SHI_REGISTERS=(\d{1,3})")
_ENTRY = re.compile(r"\.other\s+([^,]+),.*STO_CUDA_ENTRY")
BRANCH_TARGETS = "BRANCH_TARGETS "
SPILL = "SpillRefill"


@dataclass(slots=True)
class ListingRow:
    """An instruction as the listing has it.

    `before` and `after` are encodings that stand on lines of their own, before and after it. `follows_gap` means that
    an ellipsis comes before it.
    """

    line: int
    text: str
    address: int | None
    control: str = ""
    encoding: int | None = None
    before: int | None = None
    after: list[int] = field(default_factory=list)
    labels: tuple[str, ...] = ()
    annotation: str = ""
    frames: Frames = ()
    follows_gap: bool = False


@dataclass
class ListedFunction:
    """One function of a listing. `origin` is the address at which a debugger or profiler saw it loaded."""

    name: str | None = None
    arch: str | None = None
    rows: list[ListingRow] = field(default_factory=list)
    end_labels: tuple[str, ...] = ()
    registers: int | None = None
    is_entry: bool = False
    origin: int = 0


def label_at(address: int) -> str:
    """Return the label that warplens gives an offset in a function."""
    return f".L_{address:x}"


def looks_like_instruction(line: str) -> bool:
    line = _unquoted(line.strip())
    if (address := _ADDRESS.match(line)) and address["offset"]:
        return not line[address.end() :].lstrip().startswith(".")
    return bool(control_codes.ALIKE.match(line) or _is_bare_instruction(line[_end(_ADDRESS, line) :].strip()))


def _unquoted(line: str) -> str:
    """Remove a mail's `>` and a line number. An address or a maxas wait mask may also begin with digits, and stays."""
    line = line.lstrip("> \t")
    return line if _ADDRESS.match(line) or control_codes.ALIKE.match(line) else line[_end(_LINE_NUMBER, line) :]


def _end(pattern: re.Pattern[str], text: str) -> int:
    """Return the length of the prefix of `text` that a pattern matches, or 0."""
    found = pattern.match(text)
    return found.end() if found else 0


def _is_bare_instruction(text: str) -> bool:
    """Whether a text with no address or control code is an instruction, and not prose."""
    return bool(_INSTRUCTION_LIKE.match(text)) and not _PROSE.search(re.split(r"[;#]\s|//|/\*", text)[0])


def enforce_limits(text: str) -> None:
    """Check the limits on line length and kernel size without parsing, so that huge input is refused at once."""
    start = 0
    while len(text) - start > limits.LINE_CHARACTERS:
        if (end := text.rfind("\n", start, start + limits.LINE_CHARACTERS + 1)) < 0:
            number = text.count("\n", 0, start) + 1
            end = text.find("\n", start)
            length = (len(text) if end < 0 else end) - start
            limits.enforce(f"the length of line {number}", length, limits.LINE_CHARACTERS)
        start = end + 1
    start = 0
    ahead = dict.fromkeys(_FUNCTION_MARKS, 0)
    while start < len(text) - limits.KERNEL_INSTRUCTIONS:
        ahead = {mark: at if at > start else text.find(mark, start + 1) % (len(text) + 1) for mark, at in ahead.items()}
        end = min(ahead.values())
        if end - start > limits.KERNEL_INSTRUCTIONS:
            lines = itertools.islice(_OPCODE_TO_LINE_END.finditer(text, start, end), limits.KERNEL_INSTRUCTIONS + 1)
            limits.enforce("the number of instructions in a kernel", sum(1 for _ in lines), limits.KERNEL_INSTRUCTIONS)
        start = end


def sections(text: str, is_edited: bool = False) -> list[ListedFunction]:
    """Split a listing into its functions.

    If it `is_edited`, addresses may be missing or repeated, so only a heading starts a new function.
    """
    splitter = _Splitter(text, is_edited)
    lines = text.split("\n")
    for number, line in profiles.listing(lines) or enumerate(lines, 1):
        splitter.read(number, line)
    splitter.close()
    return [section for section in splitter.sections if section.rows]


def source_path(printed: str) -> str:
    """Recover a source file's path from the way the compiler printed it.

    The compiler writes bytes outside ASCII as octal escapes, and may mistake the last backslash for a slash.
    """
    if "\\" in printed:
        for candidate in (printed, re.sub(r"/(?=[0-3][0-7]{2}[^/]*$)", r"\\", printed)):
            with contextlib.suppress(UnicodeDecodeError):
                return _OCTAL.sub(lambda found: bytes([int(found[1], 8)]), candidate.encode(errors="replace")).decode()
    return printed


class _Splitter:
    """Reads a listing line by line, and collects its functions in `sections`."""

    def __init__(self, text: str, is_edited: bool) -> None:
        self.is_edited = is_edited
        self.sections = [ListedFunction()]
        self.text = text
        self.arch: str | None = None
        self.labels: list[str] = []
        self.seen: set[int] = set()
        self.frames: Frames = ()
        self.continues_frames = False
        self.word: int | None = None
        self.last_instruction_line = -1
        self.has_gap = False

    def read(self, number: int, line: str) -> None:
        """Read one line of the listing. `number` is its line number."""
        line = line.strip()
        if not line.startswith("/*"):
            line = _unquoted(line)
        if not line:
            self.last_instruction_line += self.last_instruction_line == number - 1
        elif word := _ENCODING.fullmatch(line.split("//")[0].rstrip()):
            self.word = int(word[1], 16)
            self.last_instruction_line += self.last_instruction_line == number - 1
            if rows := self.sections[-1].rows:
                rows[-1].after.append(self.word)
        elif not self._read_instruction(number, line):
            self._read_other(number, line)

    def close(self) -> None:
        """Give the current function the labels that follow its last instruction."""
        self.sections[-1].end_labels += tuple(self.labels)

    def _read_other(self, number: int, line: str) -> None:
        """Read a line that is not an instruction: a heading, a directive, a label, a source line or an ellipsis."""
        section = self.sections[-1]
        if found := _SOURCE.match(line):
            self._add_frame(found)
        elif found := _HEADER.match(line):
            name = next(group for group in found.groups() if group).split("//")[0].strip()
            if section.rows or section.name != name:
                self._begin(name)
        elif found := _ARCH.match(line):
            self.arch = found[1] or (self.arch if f"sm_{found[2]}" in (self.arch or "") else f"sm_{found[2]}")
        elif found := _ELF_FLAGS.match(line):
            flags = int(found[1], 16)  # Newer files have the architecture in the second byte, and small flags below it.
            self.arch = f"sm_{flags & 0xFF if flags & 0xFF >= 20 else flags >> 8 & 0xFF}"
        elif _ELLIPSIS.fullmatch(line):
            self.has_gap = bool(section.rows)
        elif found := _REGISTERS.search(line):
            section.registers = int(found[1])
        elif found := _ENTRY.match(line):
            section.is_entry |= found[1] == section.name
        elif re.match(r"\.section\s", line):
            self._begin(None)
        elif found := _LABEL.match(line):
            rest = line[found.end() :]
            if not rest or rest.startswith("//") or looks_like_instruction(rest):
                self.labels.append(found[1])
                self.last_instruction_line += self.last_instruction_line == number - 1
                self._read_instruction(number, rest)

    def _add_frame(self, mark: re.Match[str]) -> None:
        """Read a source-line comment.

        The comment for an inlined line names its call, and the next describes that call.
        """
        line = SourceLine(source_path(mark[1]), int(mark[2]))
        inner = self.frames[:-1] if self.continues_frames and self.frames[-1] == line else ()
        call = (SourceLine(source_path(mark[3]), int(mark[4])),) if mark[3] else ()
        self.frames = (*inner, line, *call)[-_MOST_FRAMES:]
        self.continues_frames = bool(call)

    def _begin(self, name: str | None) -> None:
        """Start a new function."""
        self.close()
        self.sections.append(ListedFunction(name))
        self.labels = []
        self.seen = set()
        self.word = None

    def _read_instruction(self, number: int, line: str) -> bool:
        """Read a line as an instruction or as data with an address. Return False if it is neither."""
        control, line = control_codes.split(line)
        place = _ADDRESS.match(line)
        body = line[place.end() :].lstrip() if place else line
        if not control:
            control, body = control_codes.split(body)
        if not control and control_codes.ALIKE.match(body):
            raise InputError(f"line {number}: can't read the control word of `{line[:200]}`")
        word = _ENCODING.search(body)
        body = _ENCODING.sub("", body).strip() if word else body
        if place and place["offset"] and (not body or body[0] == "."):  # Data, or a control word with an address.
            self.word = int(word[1], 16) if word else self.word
            return True
        if not (control or place and place["offset"] or _is_bare_instruction(body) or place and place["distance"]):
            return False
        annotation = _ANNOTATION.search(body) if '(*"' in body else None
        body = re.split(r';|//|/\*|\(\*"|\s#\s', body.lstrip("{ \t"), maxsplit=1)[0].strip()
        if place and not place["offset"]:
            body = re.sub(r"(?<=[^,\s])(?:\s{2,}|\t)[-\d][^,]*$", "", body)  # A profiler's columns.
        row = ListingRow(number, tidy(body if "{" in body else body.rstrip("} \t")), None, control)
        row.encoding = int(word[1], 16) if word else None
        row.annotation = annotation[1] if annotation else ""
        self._add(row, place)
        return True

    def _add(self, row: ListingRow, place: re.Match[str] | None) -> None:
        """Append a row to the current function, or start a new function with it."""
        origin = None
        rows = self.sections[-1].rows
        if place:
            row.address = int((place["offset"] or place["pointer"] or place["halves"]).replace(" ", ""), 16)
            if place["distance"]:
                origin = row.address - int(place["distance"])
            elif not place["offset"] and row.address >> 24:
                origin = row.address & ~0x7F
        if row.address is not None and " - .)" in row.text:
            row.text = _TO_SECTION_START.sub(lambda found: hex(-(row.address or 0) - int(found[1], 16)), row.text)
        adjacent = self.last_instruction_line == row.line - 1
        self.last_instruction_line = row.line
        is_mixed = rows and (rows[-1].address is None) != (row.address is None)
        has_codes = bool(rows and (rows[0].control or rows[-1].control))
        is_edited = self.is_edited or has_codes and bool(self.sections[-1].name or is_mixed and row.control)
        if is_mixed and adjacent and not is_edited:
            raise InputError(f"line {row.line}: give every instruction of a kernel an address, or none of them")
        title = self._title()
        if rows and not is_edited and self._starts_function(row, rows[-1], title):
            labels = self.labels
            word = self.word
            cut = labels.index(title) if title else len(labels)
            self.labels = labels[:cut]
            self._begin(None)
            self.labels = labels[cut:]
            self.word = word
        section = self.sections[-1]
        if not section.rows:
            section.name = section.name or title
            section.arch = self.arch
            section.origin = origin or 0
        if row.address is not None:
            self.seen.add(row.address)
        row.labels = tuple(self.labels)
        row.before = self.word
        row.frames = self.frames
        self.continues_frames = False
        row.follows_gap = self.has_gap and bool(section.rows)
        self.has_gap = False
        self.labels = []
        self.word = None
        section.rows.append(row)
        limits.enforce("the number of instructions in a kernel", len(section.rows), limits.KERNEL_INSTRUCTIONS)

    def _title(self) -> str | None:
        """Return the pending label that names a function, if there is one."""
        return next((label for label in reversed(self.labels) if label[0] not in ".$"), None)

    def _starts_function(self, row: ListingRow, previous: ListingRow, title: str | None) -> bool:
        """Whether a row begins a new function even though no heading says so."""
        if row.address is not None or previous.address is not None:
            return row.address is None or previous.address is None or row.address in self.seen
        if title is None:
            return False
        ended = previous.text.startswith(("EXIT", "RET", "BRA", "NOP"))
        return (
            "(" in title
            or ended
            and (title.startswith("_Z") or not re.search(rf"\b{re.escape(title)}\b(?!:)", self.text))
        )
