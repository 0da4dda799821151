"""Print a kernel's instructions, each with what it computes, its control word and what it depends on."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from warplens.analysis.dependencies import Dependency
from warplens.analysis.explanation import Analysis, ExplainedInstruction
from warplens.views import sentences
from warplens.views.reading.explainer import Explainer
from warplens.views.sources import Headings
from warplens.views.terminal import clipped, columns, heading, safe, wrapped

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


def _notes(dependencies: Sequence[Dependency]) -> Iterator[Text]:
    """Yield short notes such as `R2<b0 SB5` for an instruction's dependencies.

    Dependencies with the same reason share a note: first a register's producers, then registers with the same
    producers.
    """
    producers: dict[tuple[str, str, str], list[int]] = {}
    for found in dependencies:
        if found.producer is None:
            cause, style = ("from outside", "dim") if found.outside else ("never written", "yellow")
            yield Text(f"{found.register} {cause}", style)
            continue
        sign = "<" if found.kind == "read-after-write" else "!"
        reason = f" SB{found.scoreboard}" if found.by == "scoreboard" else _REASONS.get(found.by, "")
        producers.setdefault((found.register, sign + "{}" + reason, found.by), []).append(found.producer)
    notes: dict[tuple[str, str], list[str]] = {}
    for (register, pattern, by), addresses in producers.items():
        listed = [f"{address:x}" for address in addresses]
        listed = (
            listed if len(listed) <= _PRODUCERS else [*listed[: _PRODUCERS - 1], f"+{len(listed) - _PRODUCERS + 1}"]
        )
        notes.setdefault((pattern.format("|".join(listed)), by), []).append(register)
    for (note, by), registers in notes.items():
        for start in range(0, len(registers), _REGISTERS):
            yield Text(",".join(registers[start : start + _REGISTERS]) + note, _STYLES.get(by, "dim"))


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


def _rows(line: ExplainedInstruction, computed: str, gutter: str, widths: _Widths) -> Iterator[Text]:
    """Yield the rows of one instruction. Whatever does not fit its column wraps onto further rows."""
    indent = widths.indent
    column = indent + widths.text + widths.computes + widths.control + _LIVE
    is_long = len(line.text) > widths.text - bool(widths.computes)
    texts = textwrap.wrap(safe(line.text), widths.page - indent) if is_long else [safe(line.text)]
    start = Text.assemble((f"{line.address:0{widths.digits}x} ", "dim"), (gutter, "blue"), " ")
    blank = Text.assemble(" " * (widths.digits + 1), (gutter.translate(str.maketrans("┌╔└╚", "│║  ")), "blue"), " ")
    row = start + Text(texts[0], "yellow" if line.refusal else "")
    for more in [*texts[1:], *([""] if len(texts[-1]) > widths.text - bool(widths.computes) else [])]:
        yield row
        row = blank + Text(more)
    row.pad_right(indent + widths.text - len(row))
    is_beside = len(computed) <= widths.computes
    row.append((computed if is_beside else "").ljust(widths.computes), "bold")
    row.append(f" {line.pressure('R'):>3} ", "dim")
    row.append(sentences.control(line.instruction).ljust(widths.control), "cyan")
    notes = [Text("not modelled", "yellow")] if line.refusal else _notes([*line.depends, *line.overwrites])
    for note in notes:
        if len(row) + 1 + len(note) > widths.page:
            yield row
            row = blank + Text(" " * (min(column, widths.page - len(note) - 1) - len(blank)))
        row.append(" ").append(note)
    yield row
    margin = " " * (widths.text if widths.computes else 4)
    for piece in (
        () if is_beside else textwrap.wrap(computed, widths.page - indent - len(margin), break_on_hyphens=False)
    ):
        yield blank + Text(margin + piece, "bold")


def _computed(explainer: Explainer, line: ExplainedInstruction) -> str:
    """Return what an instruction computes, with the source variables that it sets."""
    text = explainer.computes(line.instruction)
    names = ", ".join(explainer.variables(line.instruction))
    return safe(f"{text}  [{names}]" if names else text)


def listing(explainer: Explainer) -> Iterator[Text]:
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
        margin = Text.assemble(" " * (widths.digits + 1), (gutter.translate(str.maketrans("┌╔└╚", "  │║")), "blue"))
        for row in headings.before(line.instruction):
            yield margin + Text(clipped(safe(f" // {row}"), widths.page - len(margin)), "green")
        yield from _rows(line, text, gutter, widths)
    yield from wrapped(_LEGEND, style="dim")
