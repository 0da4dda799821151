"""Parse the statements of PTX functions, for the checks that need what the machine code no longer shows."""

import bisect
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from warplens.program.module import KernelInfo
from warplens.program.source import SourceLine

_FUNCTION = re.compile(r"\.(?:entry|func)\s+(?:\([^()]*\)\s*)?([\w$]+)[^{;]*\{")
_IGNORED = re.compile(r'"[^"\n]*"|//(?! (?:begin|end) inline asm)[^\n]*|/\*.*?\*/', re.DOTALL)
_TOKEN = re.compile(
    r"""\.loc\s+(?P<place>\d+\s+\d+\s+\d+)(?:,.*inlined_at\s+(?P<call>\d+\s+\d+\s+\d+)|,.*)?
    |//\ (?P<asm>begin|end)\ inline\ asm
    |(?P<label>[\w$]+):(?!:)
    |(?P<brace>[{}])
    |(?:(?P<guard>@!?\S+)\s+)?(?P<opcode>[.a-z][^;\s]*)(?P<operands>[^;]*);""",
    re.VERBOSE,
)
_LEAVING = ("bra", "brx", "ret", "exit", "trap")


class PtxLocation(NamedTuple):
    """A source location, as a `.loc` directive gives it. `file` is a number in the module's table of files."""

    file: int
    line: int
    column: int


class PtxStatement(NamedTuple):
    """One PTX instruction or directive. `line` is its line in the PTX.

    `places` are its source locations: the outermost call first, and its own location last. `asm` identifies the inline
    `asm` statement that it belongs to, or is 0 if there is none.
    """

    guard: str
    opcode: str
    operands: str
    line: int
    places: tuple[PtxLocation, ...]
    asm: int

    @property
    def name(self) -> str:
        """The opcode without its modifiers."""
        return self.opcode.partition(".")[0]

    def __str__(self) -> str:
        return " ".join(f"{self.opcode} {self.operands}".split())


class PtxFunction(NamedTuple):
    """A function's statements, and the positions at which each label is defined."""

    statements: list[PtxStatement]
    labels: dict[str, list[int]]

    def successors(self, position: int) -> list[int]:
        """Return the positions of the statements that may run directly after the one at `position`."""
        statement = self.statements[position]
        found = []
        if statement.name == "bra":  # Inner scopes reuse labels, so take the nearest definition.
            found = sorted(self.labels.get(statement.operands, ()), key=lambda target: abs(target - position))[:1]
        elif statement.name == "brx":
            found = [target for targets in self.labels.values() for target in targets]
        if statement.guard or statement.name not in _LEAVING:
            found.append(position + 1)
        return [each for each in found if each < len(self.statements)]


class PtxModule:
    """A PTX file, whose functions are parsed on demand.

    `text` is the file without its comments and strings, but with every line still at its own number.
    """

    def __init__(self, ptx: str) -> None:
        self._files = {int(number): name for number, name in re.findall(r'\.file\s+(\d{1,9})\s+"(.*?)"', ptx)}
        self.text = _IGNORED.sub(lambda found: "\n" * found[0].count("\n"), ptx)
        self._starts = {found[1]: found.end() for found in _FUNCTION.finditer(self.text)}
        self._line_ends = [found.start() for found in re.finditer("\n", self.text)]
        self.function = functools.cache(self._parse_function)

    def source(self, place: PtxLocation) -> SourceLine:
        return SourceLine(self._files.get(place.file, "?"), place.line)

    def reached_from(self, kernel: str) -> Iterator[PtxFunction]:
        """Yield a kernel, and every function that it refers to, directly or not."""
        worklist = [kernel] if kernel in self._starts else []
        seen = {kernel}
        while worklist:
            function = self.function(worklist.pop())
            yield function
            named = {word for each in function.statements for word in words(each.operands)} & self._starts.keys()
            worklist += sorted(named - seen)
            seen |= named

    def _parse_function(self, name: str) -> PtxFunction:
        function = PtxFunction([], {})
        calls: dict[PtxLocation, tuple[PtxLocation, ...]] = {}
        places: tuple[PtxLocation, ...] = ()
        depth = 1
        asm = 0
        for token in _TOKEN.finditer(self.text, self._starts[name]):
            if token["place"]:
                callers = calls.get(call := _place(token["call"]), (call,)) if token["call"] else ()
                places = calls[_place(token["place"])] = (*callers, _place(token["place"]))
            elif token["asm"]:
                asm = token.start() if token["asm"] == "begin" else 0
            elif token["label"]:
                function.labels.setdefault(token["label"], []).append(len(function.statements))
            elif token["brace"]:
                depth += 1 if token["brace"] == "{" else -1
                if not depth:
                    break
            else:
                line = bisect.bisect(self._line_ends, token.start()) + 1
                parts = token["guard"] or "", token["opcode"], token["operands"].strip()
                function.statements.append(PtxStatement(*parts, line, places, asm))
        return function


@functools.lru_cache(maxsize=4)
def module(ptx: str) -> PtxModule:
    """Parse a PTX file. The result is cached, because a file's kernels are usually checked one after another."""
    return PtxModule(ptx)


def statements_at(kernel: KernelInfo) -> dict[int, PtxStatement | None]:
    """Map each address at which the code for a line of the kernel's kept PTX begins to the statement on that line.

    A line that has none, or several, gives None.
    """
    if not (lines := kernel.read_ptx_lines()):
        return {}
    by_line: dict[int, PtxStatement | None] = {}
    for statement in (
        each for function in module(lines.text).reached_from(kernel.name) for each in function.statements
    ):
        by_line[statement.line] = None if statement.line in by_line else statement
    return {address: by_line.get(line) for address, line in lines.starts.items()}


def covering_statements(kernel: KernelInfo) -> dict[int, PtxStatement]:
    """Return the PTX statement that each of a kernel's instructions comes from, by index, where that is known."""
    statements = statements_at(kernel)
    starts = sorted(statements)
    positions = (bisect.bisect(starts, instruction.address) for instruction in kernel.code.instructions)
    return {index: each for index, after in enumerate(positions) if after and (each := statements[starts[after - 1]])}


def words(operands: str) -> list[str]:
    """Return the registers, names and numbers in a statement's operands."""
    return re.findall(r"[\w$%]+", operands)


def _place(text: str) -> PtxLocation:
    return PtxLocation(*map(int, text.split()))
