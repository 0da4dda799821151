"""Print a kernel's instructions, each with what it computes, its control word and what it depends on."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Span, Text

from warplens.analysis.dependencies import Dependency
from warplens.analysis.explanation import Analysis, ExplainedInstruction
from warplens.views import sentences
from warplens.views.reading.explainer import Explainer
from warplens.views.sources import Headings
from warplens.views.terminal import StyledLine, clipped, columns, heading, safe, wrapped

_GUTTER = 3
_TEXT = 42
_CONTROL = 14
_LIVE = 5
_DEPENDS = 14
_COMPUTES = range(28, 57)
_PRODUCERS = 3
_REGISTERS = 4
_REASONS = {"depbar": " DEPBAR", "in-order": " in-order", "none": " UNSAFE"}
_STYLES = {"none": "bold red", "scoreboard": "cyan", "depbar": "magenta", "in-order": "green"}
_ABOVE = str.maketrans("┌╔└╚", "  │║")
_BELOW = str.maketrans("┌╔└╚", "│║  ")
_LEGEND = (
    "control: S stall cycles, Y yield, W/R the scoreboard signalled on writing/reading. live: registers.  R2<b0: R2 "
    "comes from 0xb0; R2!b0: it is overwritten after 0xb0. Stall counts make it safe, unless it says what does."
)


class _Widths(NamedTuple):
    """The widths of the columns. `computes` is 0 if there is no room for it, and its text then goes on a second row."""

    page: int
    digits: int
    text: int
    computes: int
    control: int

    @property
    def indent(self) -> int:
        return self.digits + _GUTTER + 2


class _Row:
    """A row of styled text. It is several times cheaper than Rich's `Text`, which it becomes only for a terminal."""

    __slots__ = ("_spans", "plain")

    def __init__(self, address: str, gutter: str) -> None:
        self.plain = f"{address} {gutter} "
        self._spans = [(0, len(address), "dim"), (len(address) + 1, len(self.plain) - 1, "blue")]

    def add(self, text: str, style: str = "", column: int = 0) -> "_Row":
        """Append a text, at `column` or later."""
        start = self.plain.ljust(column)
        self.plain = start + text
        self._spans.append((len(start), len(self.plain), style))
        return self

    def __rich__(self) -> Text:
        return Text(self.plain, spans=[Span(*each) for each in self._spans])


def _gutter(analysis: Analysis) -> dict[int, str]:
    """Return each address's part of the brackets that mark the outermost regions, with a column for each depth."""
    columns: dict[int, list[str]] = {}
    ends: list[int] = []
    index_at = analysis.facts.code.index_at
    instructions = analysis.facts.code.instructions
    for region in analysis.regions:
        depth = next((i for i, end in enumerate(ends) if end < region.start), len(ends))
        if depth < _GUTTER and region.start in index_at:
            ends[depth : depth + 1] = [region.end]
            top, side, bottom = "┌│└" if region.reconverges else "╔║╚"
            for instruction in instructions[index_at[region.start] : index_at.get(region.end, len(instructions)) + 1]:
                mark = {region.end: bottom, region.start: top}.get(instruction.address, side)
                columns.setdefault(instruction.address, [" "] * _GUTTER)[depth] = mark
    return {address: "".join(marks) for address, marks in columns.items()}


def _notes(dependencies: Sequence[Dependency]) -> Iterator[tuple[str, str]]:
    """Yield short notes such as `R2<b0 SB5` for an instruction's dependencies, each with its style.

    Dependencies with the same reason share a note: first a register's producers, then registers with the same
    producers.
    """
    producers: dict[tuple[str, str, str, str], list[str]] = {}
    for found in dependencies:
        if found.producer is None:
            cause, style = ("from outside", "dim") if found.outside else ("never written", "yellow")
            yield f"{found.register} {cause}", style
            continue
        sign = "<" if found.kind == "read-after-write" else "!"
        reason = f" SB{found.scoreboard}" if found.by == "scoreboard" else _REASONS.get(found.by, "")
        producers.setdefault((found.register, sign, reason, found.by), []).append(f"{found.producer:x}")
    notes: dict[tuple[str, str], list[str]] = {}
    for (register, arrow, reason, protection), listed in producers.items():
        if len(listed) > _PRODUCERS:
            listed[_PRODUCERS - 1 :] = [f"+{len(listed) - _PRODUCERS + 1}"]
        notes.setdefault((f"{arrow}{'|'.join(listed)}{reason}", protection), []).append(register)
    for (note, by), registers in notes.items():
        for start in range(0, len(registers), _REGISTERS):
            yield ",".join(registers[start : start + _REGISTERS]) + note, _STYLES.get(by, "dim")


def _widths(lines: Sequence[ExplainedInstruction], computed: Sequence[str]) -> _Widths:
    """Choose the widths of the columns for the terminal and these instructions."""
    page = columns()
    digits = max(len(f"{lines[-1].address:x}"), 4)
    control = min(max(len(sentences.control(line.instruction)) for line in lines), _CONTROL)
    text = min(max(len("instruction"), *(len(line.text) for line in lines)) + 1, _TEXT + 1)
    room = page - (digits + _GUTTER + 2) - text - _LIVE - control - _DEPENDS
    if room < _COMPUTES.start:
        return _Widths(page, digits, _TEXT, 0, control)
    return _Widths(
        page, digits, text, min(room, _COMPUTES.stop, max(len("computes"), *map(len, computed)) + 1), control
    )


def _rows(line: ExplainedInstruction, computed: str, gutter: str, widths: _Widths) -> Iterator[_Row]:
    """Yield the rows of one instruction. Whatever does not fit its column wraps onto further rows."""
    indent = widths.indent
    room = widths.text - bool(widths.computes)
    below = " " * widths.digits, gutter.translate(_BELOW)
    texts = _pieces(safe(line.text), widths.page - indent)
    row = _Row(f"{line.address:0{widths.digits}x}", gutter).add(texts[0], "yellow" if line.refusal else "")
    for more in [*texts[1:], *([""] if len(texts[-1]) > room else [])]:
        yield row
        row = _Row(*below).add(more)
    is_beside = len(computed) <= widths.computes
    live_column = indent + widths.text + widths.computes
    notes_column = live_column + _LIVE + widths.control
    if is_beside:
        row.add(computed, "bold", indent + widths.text)
    row.add(f" {line.pressure('R'):>3} ", "dim", live_column)
    row.add(sentences.control(line.instruction).ljust(widths.control), "cyan")
    for note, style in [("not modelled", "yellow")] if line.refusal else _notes(line.depends + line.overwrites):
        if len(row.plain) + 1 + len(note) > widths.page:
            yield row
            row = _Row(*below).add(note, style, min(notes_column + 1, widths.page - len(note)))
        else:
            row.add(note, style, len(row.plain) + 1)
    yield row
    column = indent + (widths.text if widths.computes else 4)
    for piece in () if is_beside else _pieces(computed, widths.page - column):
        yield _Row(*below).add(piece, "bold", column)


def _pieces(text: str, width: int) -> list[str]:
    return [text] if len(text) <= width else textwrap.wrap(text, width, break_on_hyphens=False)


def _computed(explainer: Explainer, line: ExplainedInstruction) -> str:
    """Return what an instruction computes, with the source variables that it sets."""
    text = explainer.computes(line.instruction)
    names = ", ".join(explainer.variables(line.instruction))
    return safe(f"{text}  [{names}]" if names else text)


def listing(explainer: Explainer) -> Iterator[StyledLine]:
    """Yield the whole listing, with its titles, source lines and legend."""
    analysis = explainer.analysis
    lines = analysis.shown
    gutters = _gutter(analysis)
    functions = analysis.facts.code.functions
    computed = [_computed(explainer, line) for line in lines]
    widths = _widths(lines, computed)
    titles = f"{'instruction':{widths.text}}{'computes' if widths.computes else '':{widths.computes}}live "
    yield from heading(f"{'':{widths.indent}}{titles}{'control' if widths.control else '':{widths.control}} depends on")
    headings = Headings(explainer.sources)
    for line, text in zip(lines, computed, strict=True):
        gutter = gutters.get(line.address, " " * _GUTTER)
        if line.address in functions:
            yield Text(clipped(safe(functions[line.address].rpartition("$")[2]) + ":"), "bold")
        for source in headings.before(line.instruction):
            comment = clipped(safe(f"// {source}"), widths.page - widths.indent)
            yield _Row(" " * widths.digits, gutter.translate(_ABOVE)).add(comment, "green")
        yield from _rows(line, text, gutter, widths)
    yield from wrapped(_LEGEND, style="dim")
