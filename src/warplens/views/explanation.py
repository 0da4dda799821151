"""`explain` on a terminal, in 100 columns."""

import itertools
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich.text import Text

from warplens.analysis.dataflow.liveness import BIT, members
from warplens.analysis.dependencies import Dependency
from warplens.analysis.explanation import FILES, Analysis, Line
from warplens.analysis.outline import CarryChain
from warplens.views import sentences
from warplens.views.sources import Sources
from warplens.views.terminal import WIDTH, clipped, safe, wrapped

_GUTTER = 3
_TEXT = 42
_CONTROL = 14
_PRODUCERS = 3
_REGISTERS = 4
_REASONS = {"depbar": " DEPBAR", "in-order": " in-order", "none": " UNSAFE"}
_STYLES = {"none": "bold red", "scoreboard": "cyan", "depbar": "magenta", "in-order": "green"}
_LEGEND = (
    "control: S stall cycles, Y yield, W/R the scoreboard signalled on writing/reading. live: registers.  R2<b0: R2 "
    "comes from 0xb0; R2!b0: it is overwritten after 0xb0. Stall counts make it safe, unless it says what does."
)
_SHADES = " ░▒█"


def heading(title: str) -> Iterator[Text]:
    yield Text()
    yield Text(title, "bold")


def overview(analysis: Analysis, sources: Sources) -> Iterator[Text]:
    arch = analysis.kernel.arch
    yield from wrapped(f"{analysis.kernel.title}  {arch} ({arch.generation})", style="bold")
    for label, text in sentences.summary(analysis).items():
        yield from wrapped(text, f"  {label:<11}")


def _gutter(analysis: Analysis) -> dict[int, str]:
    """Brackets for the outer regions, a column for each depth."""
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
    """What shares a reason is named together: a register's producers, and registers with the same producers."""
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


def _rows(line: Line, gutter: str, digits: int, control_width: int) -> Iterator[Text]:
    indent = digits + _GUTTER + 2
    column = indent + _TEXT + control_width + 5
    texts = textwrap.wrap(safe(line.text), WIDTH - indent) if len(line.text) > _TEXT else [safe(line.text)]
    start = Text.assemble((f"{line.address:0{digits}x} ", "dim"), (gutter, "blue"), " ")
    blank = Text.assemble(" " * (digits + 1), (gutter.translate(str.maketrans("┌╔└╚", "│║  ")), "blue"), " ")
    row = start + Text(texts[0], "yellow" if line.refusal else "")
    for more in [*texts[1:], *[""] * (len(texts[-1]) > _TEXT)]:
        yield row
        row = blank + Text(more)
    row.pad_right(indent + _TEXT - len(row))
    row.append(f" {line.pressure('R'):>3} ", "dim").append(
        sentences.control(line.instruction).ljust(control_width), "cyan"
    )
    notes = [Text("not modelled", "yellow")] if line.refusal else _notes([*line.depends, *line.overwrites])
    for note in notes:
        if len(row) + 1 + len(note) > WIDTH:
            yield row
            row = blank + Text(" " * (min(column, WIDTH - len(note) - 1) - len(blank)))
        row.append(" ").append(note)
    yield row


def listing(analysis: Analysis, sources: Sources) -> Iterator[Text]:
    lines = analysis.shown
    gutters = _gutter(analysis)
    functions = analysis.facts.code.functions
    digits = max(len(f"{lines[-1].address:x}"), 4)
    control_width = min(max(len(sentences.control(line.instruction)) for line in lines), _CONTROL)
    control = "control".ljust(control_width) if control_width else ""
    yield from heading(f"{'':{digits + _GUTTER + 2}}{'instruction':{_TEXT}}live {control} depends on")
    source = None
    for line in lines:
        gutter = gutters.get(line.address, " " * _GUTTER)
        if line.address in functions:
            yield Text(clipped(safe(functions[line.address].rpartition("$")[2]) + ":"), "bold")
        if line.instruction.source not in (None, source) and (source := line.instruction.source):
            margin = Text.assemble(" " * (digits + 1), (gutter.translate(str.maketrans("┌╔└╚", "  │║")), "blue"))
            yield margin + Text(clipped(safe(f" // {source}  {sources.text(source)}"), WIDTH - len(margin)), "green")
        yield from _rows(line, gutter, digits, control_width)
    yield from wrapped(_LEGEND, style="dim")


def live_ranges(analysis: Analysis, sources: Sources) -> Iterator[Text]:
    """A row for each register, with the addresses from left to right."""
    lines = analysis.shown
    per_column = -(-len(lines) // (WIDTH - 10))
    buckets = [lines[i : i + per_column] for i in range(0, len(lines), per_column)]
    cell = max(min((WIDTH - 10) // len(buckets), 2), 1)
    yield from heading(
        "Live ranges"
        + (f" (a column is {per_column} instructions; darker is live in more of them)" if per_column > 1 else "")
    )
    yield Text(
        " " * 8 + "".join(f"{bucket[0].address:<{10}x}" for bucket in buckets[:: 10 // cell]).rstrip()[: WIDTH - 8],
        "dim",
    )
    counts: dict[str, list[int]] = {}
    ever = 0
    for line in lines:
        ever |= line.live_bits
    groups = [(name, sum(BIT[r] for r in group)) for name, group in itertools.groupby(members(ever), key=str)]
    for name, mask in groups:
        counts[name] = [
            -(-sum(bool(line.live_bits & mask) for line in bucket) * 2 // len(bucket)) for bucket in buckets
        ]
        full = (all(line.live_bits & mask for line in bucket) for bucket in buckets)
        strip = "".join(
            _SHADES[3 if everywhere else level] * cell for level, everywhere in zip(counts[name], full, strict=True)
        )
        yield Text.assemble(f"  {name:<6}", (strip, "cyan" if mask & FILES["R"] else "magenta"))


def carry_chains(analysis: Analysis, sources: Sources) -> Iterator[Text]:
    for number, chain in enumerate(analysis.carry_chains):
        if not number:
            yield from heading("Carry chains")
        for position, address in enumerate(chain.addresses):
            line = analysis.line_at(address)
            last = position == len(chain.addresses) - 1
            assert line
            mark = "╶" if last and not position else "┌" if not position else "└" if last else "├"
            note = Text() if position else _chain_note(chain)
            yield Text.assemble(f"  {mark} {address:04x}  {clipped(safe(line.text), 58):<60}", note)


def _chain_note(chain: CarryChain) -> Text:
    """The remark beside a carry chain's first instruction."""
    if chain.broken:
        return Text("BROKEN: a carry is never set", "bold red")
    return Text(clipped(f"through {', '.join(chain.registers)}", 29), "dim")


def collectives(analysis: Analysis, sources: Sources) -> Iterator[Text]:
    groups: dict[tuple[str, str], list[Text]] = {}
    for found in analysis.collectives:
        line = analysis.line_at(found.address)
        assert line
        members = f"members {found.members or 'are the active lanes'}" if found.kind == "warp" else ""
        title = f"{line.instruction.form.opcode}, since {found.since} ({found.since.generation})"
        groups.setdefault((title, found.summary), []).append(
            Text.assemble(f"    {found.address:04x}  {clipped(safe(line.text), 58):<60}", (members, "dim"))
        )
    yield from heading("Collectives and asynchronous copies") if groups else ()
    for (title, text), rows in groups.items():
        yield from wrapped(f"{title}. {text}", "  ")
        yield from rows


def regions(analysis: Analysis, sources: Sources) -> Iterator[Text]:
    yield from heading("Control flow") if analysis.regions else ()
    around: list[int] = []
    for region in analysis.regions:
        around = [end for end in around if end >= region.start]
        yield Text(f"  {'  ' * min(len(around), 10)}{region.start:04x} to {region.end:04x}  {sentences.region(region)}")
        around.append(region.end)


SECTIONS: dict[str, Callable[[Analysis, Sources], Iterable[Text]]] = {
    "summary": overview,
    "listing": listing,
    "regions": regions,
    "carries": carry_chains,
    "collectives": collectives,
    "live": live_ranges,
}


def why(analysis: Analysis, line: Line, sources: Sources) -> Iterator[Text]:
    yield from wrapped(line.text, f"{line.address:#06x}  ", "bold")
    if place := line.instruction.source:
        yield Text(clipped(safe(f"        // {place}  {sources.text(place)}")), "green")
    for sentence in sentences.why(analysis, line):
        yield from wrapped(sentence, "  - ")


def comparison(analyses: Sequence[Analysis]) -> Iterator[Text]:
    """One kernel on several architectures: its size, its collectives, then the other opcodes whose counts differ."""
    yield from wrapped(analyses[0].kernel.title, style="bold")

    def row(label: str, cells: Iterable[object], style: str = "") -> Text:
        return Text(f"  {clipped(safe(label), 30):<30}" + "".join(f"{cell or '-':>10}" for cell in cells), style)

    yield row("", (str(analysis.kernel.arch) for analysis in analyses), "bold")
    yield row("instructions", (len(analysis.shown) for analysis in analyses))
    yield row("registers", (analysis.registers for analysis in analyses))
    used = [
        [
            line.text.partition(" ")[2].split()[0] if line.instruction.form.guard else line.text.split()[0]
            for c in a.collectives
            if (line := a.line_at(c.address))
        ]
        for a in analyses
    ]
    for number, name in enumerate(sorted({name for names in used for name in names})):
        yield from heading("  collectives and copies") if not number else ()
        yield row(name, (names.count(name) for names in used), "cyan")
    counts = [analysis.opcodes for analysis in analyses]
    collective = {name.partition(".")[0] for names in used for name in names}
    differing = sorted(
        {opcode for count in counts for opcode in count if len({c[opcode] for c in counts}) > 1} - collective
    )
    yield from heading("  other opcodes that differ") if differing else ()
    for opcode in differing:
        yield row(opcode, (count[opcode] for count in counts))


def sections(analysis: Analysis, sources: Sources, only: Sequence[str] = ()) -> Iterator[Text]:
    for name in only or SECTIONS:
        yield from SECTIONS[name](analysis, sources)
