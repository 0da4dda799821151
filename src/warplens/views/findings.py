"""Print findings on a terminal: the place, the cause and the remedy."""

from collections.abc import Iterator

from rich.text import Text

from warplens.checks.finding import Finding
from warplens.program.module import Code
from warplens.program.names import shortened
from warplens.program.source import is_generated
from warplens.views.sources import Sources
from warplens.views.terminal import clipped, safe, wrapped


def lines(finding: Finding, code: Code, sources: Sources, command: str | None = None) -> Iterator[Text]:
    """Yield one finding with its source and its instructions.

    `command` is a command line that opens the debugger there.
    """
    for number, line in enumerate(wrapped(finding.message, f"{finding.kind}: ", "bold")):
        line.stylize("bold red", 0, len(finding.kind) * (not number))
        yield line
    place = f", {finding.source}" if finding.source else ""
    if finding.count > 1:
        place += f" ({finding.count:,} times)"
    yield Text.assemble(("  --> ", "blue"), safe(f"{shortened(finding.kernel)} at {finding.address:#x}{place}"))
    if finding.source and (text := sources.text(finding.source)):
        yield Text.assemble(("   | ", "blue"), (clipped(safe(text), 95), "green"))
    if finding.source and is_generated(finding.source.file):
        yield Text.assemble(("   | ", "blue"), (safe(f"torch.compile wrote this in {finding.source.file}"), "dim"))
    for row in sources.stack(finding.frames)[1:]:
        yield Text.assemble(("   | ", "blue"), (clipped(safe(row), 95), "dim"))
    for address in sorted({finding.address, *finding.related}):
        instruction = code.instructions[code.index_at[address]]
        here = address == finding.address
        row = f"{address:04x}  {instruction.control or ''} {safe(instruction.text)}"
        yield Text.assemble(
            ("   > " if here else "   | ", "bold red" if here else "blue"), (row, "bold" if here else "")
        )
    if finding.remedy:
        yield from wrapped(finding.remedy, "  help: ")
    if command:
        yield Text.assemble("  look: ", (safe(command), "cyan"))
    yield Text()
