"""The sections that `explain` prints on a terminal, in 100 columns."""

import functools
import itertools
import operator
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich.text import Text

from warplens import collector
from warplens.analysis.dataflow.liveness import bits, members
from warplens.analysis.explanation import FILES, Analysis, ExplainedInstruction
from warplens.analysis.outline import CarryChain
from warplens.views import sentences
from warplens.views.listing import listing
from warplens.views.reading import pseudocode
from warplens.views.reading.explainer import Explainer
from warplens.views.terminal import WIDTH, StyledLine, clipped, heading, safe, wrapped

_MOST_CONSTANTS = 60
_MOST_ALIKE = 8
_SHADES = " ░▒█"


def overview(explainer: Explainer) -> Iterator[Text]:
    """Yield the kernel's name and architecture, and its summary."""
    analysis = explainer.analysis
    arch = analysis.kernel.arch
    yield from wrapped(f"{analysis.kernel.title}  {arch} ({arch.generation})", style="bold")
    for label, text in sentences.summary(analysis).items():
        yield from wrapped(text, f"  {label:<11}")


def live_ranges(explainer: Explainer) -> Iterator[Text]:
    """Yield a chart with a row for each register, in which addresses run from left to right."""
    analysis = explainer.analysis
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
    ever = functools.reduce(operator.or_, (line.live_bits for line in lines))
    tallies = [Counter(line.live_bits for line in bucket) for bucket in buckets]
    for name, group in itertools.groupby(members(ever), key=str):
        mask = bits(group)
        strip = "".join(_shade(tally, mask) * cell for tally in tallies)
        yield Text.assemble(f"  {name:<6}", (strip, "cyan" if mask & FILES["R"] else "magenta"))


def _shade(tally: Counter[int], mask: int) -> str:
    """Return the shade that says in how many of some sets of live registers one of `mask` is."""
    live = sum([count for registers, count in tally.items() if registers & mask])
    total = tally.total()
    return _SHADES[3 if live == total else -(-2 * live // total)]


def carry_chains(explainer: Explainer) -> Iterator[Text]:
    """Yield the instructions of each carry chain, joined by a bracket."""
    analysis = explainer.analysis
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
    """Return the remark that goes beside a carry chain's first instruction."""
    if chain.broken:
        return Text("BROKEN: a carry is never set", "bold red")
    return Text(clipped(f"through {', '.join(chain.registers)}", 29), "dim")


def collectives(explainer: Explainer) -> Iterator[Text]:
    """Yield the collective and asynchronous instructions, grouped under what their opcodes do."""
    analysis = explainer.analysis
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


def regions(explainer: Explainer) -> Iterator[Text]:
    """Yield the loops and the divergent regions, indented by their nesting."""
    analysis = explainer.analysis
    yield from heading("Control flow") if analysis.regions else ()
    around: list[int] = []
    for region in analysis.regions:
        around = [end for end in around if end >= region.start]
        yield Text(f"  {'  ' * min(len(around), 10)}{region.start:04x} to {region.end:04x}  {sentences.region(region)}")
        around.append(region.end)


def constants(explainer: Explainer) -> Iterator[Text]:
    """Yield the meaning of each constant and special register that the kernel reads."""
    rows = {slot.place: slot.description for slot in explainer.analysis.used_slots} | explainer.special_registers()
    yield from heading("Constants and special registers") if rows else ()
    for place, text in itertools.islice(rows.items(), _MOST_CONSTANTS):
        yield from wrapped(text, f"  {place:<16} ")
    yield from (
        wrapped(f"and {len(rows) - _MOST_CONSTANTS:,} more; --json has all", "  ")
        if len(rows) > _MOST_CONSTANTS
        else ()
    )


def idioms(explainer: Explainer) -> Iterator[Text]:
    """Yield the idioms that were recognised, up to a limit for each kind."""
    yield from heading("Idioms") if explainer.idioms else ()
    times: Counter[str] = Counter()
    for idiom in explainer.idioms:
        times[idiom.kind] += 1
        if times[idiom.kind] <= _MOST_ALIKE:
            addresses = ", ".join(f"{address:04x}" for address in idiom.addresses)
            yield from wrapped(f"{addresses}: {explainer.description(idiom)}", "  - ")
    for kind, count in times.items():
        yield from wrapped(f"and {count - _MOST_ALIKE:,} more: {kind}", "  - ") if count > _MOST_ALIKE else ()


def as_pseudocode(explainer: Explainer) -> Iterator[Text]:
    yield from (Text(safe(line)) for line in pseudocode.lines(explainer.analysis))
    yield from (Text(f"// {line}", "dim") for line in textwrap.wrap(pseudocode.LEGEND, WIDTH - 3))


SECTIONS: dict[str, Callable[[Explainer], Iterable[StyledLine]]] = {
    "summary": overview,
    "listing": listing,
    "constants": constants,
    "idioms": idioms,
    "regions": regions,
    "carries": carry_chains,
    "collectives": collectives,
    "live": live_ranges,
}
ON_REQUEST: dict[str, Callable[[Explainer], Iterable[StyledLine]]] = {"pseudocode": as_pseudocode}


def why(explainer: Explainer, line: ExplainedInstruction) -> Iterator[Text]:
    """Yield everything that is known of one instruction."""
    yield from wrapped(line.text, f"{line.address:#06x}  ", "bold")
    for row in explainer.sources.stack(line.instruction.frames):
        yield Text(clipped(safe(f"        // {row}")), "green")
    for sentence in sentences.why(explainer, line):
        yield from wrapped(sentence, "  - ")


def comparison(analyses: Sequence[Analysis]) -> Iterator[Text]:
    """Compare one kernel across architectures: its size, its collectives, and the other opcodes whose counts differ."""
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


def sections(explainer: Explainer, only: Sequence[str] = ()) -> Iterator[StyledLine]:
    """Yield the sections that are named in `only`, or else all the default ones."""
    for name in only or SECTIONS:
        with collector.paused():
            section = list((SECTIONS | ON_REQUEST)[name](explainer))
        yield from section
