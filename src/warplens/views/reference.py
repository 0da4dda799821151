"""Print the reference text of an opcode, from its definition."""

import difflib
import inspect
import re
from collections.abc import Iterator

from rich.text import Text

from warplens.errors import InputError
from warplens.isa import Definition, definitions, definitions_sharing, opcodes_sharing
from warplens.program.arch import Arch
from warplens.views.terminal import wrapped

MNEMONIC = re.compile(r"[A-Z][A-Z0-9_]+(?:\.[A-Z0-9_x]+)*")


def _named(number: int) -> str:
    return f"{Arch(number)} ({Arch(number).generation})"


def span(definition: Definition) -> str:
    """Describe the range of architectures that a definition covers."""
    since = f"from {_named(definition.since)}" if definition.since > 20 else ""
    if definition.introduced:
        since = f"modelled {since}, and on GPUs from {_named(definition.introduced)}"
    until = f"before {_named(definition.until)}" if definition.until < 1000 else ""
    return ", ".join(filter(None, (since, until))) or "every generation"


def spans(definition: Definition) -> str:
    """Describe the architectures of all the opcodes that share a defining function."""
    groups: dict[str, list[str]] = {}
    for each in definitions_sharing(definition):
        groups.setdefault(span(each), []).extend(each.opcodes)
    if len(groups) == 1:
        return span(definition)
    return "; ".join(f"{', '.join(opcodes)}: {text}" for text, opcodes in groups.items())


def lines(mnemonic: str, arch: Arch | None) -> Iterator[Text]:
    """Yield the description and the source code of each definition of a mnemonic, newest first."""
    opcode, *modifiers = mnemonic.split(".")
    found = [d for d in definitions().get(opcode, ()) if arch is None or d.covers(arch)]
    if not found:
        close = ", ".join(difflib.get_close_matches(opcode, definitions().keys() - {opcode}))
        on = f" on {arch}" if arch else ""
        advice = f"; try {close}" if close else ""
        raise InputError(f"{mnemonic} is neither a file nor an instruction that is modelled{on}{advice}")
    for definition in sorted(found, key=lambda definition: -definition.since):
        yield Text.assemble((opcode, "bold"), (f"  {span(definition)}", "dim"))
        if others := [other for other in opcodes_sharing(definition) if other != opcode]:
            yield from wrapped(f"It is defined together with {', '.join(others)}.", "  ", "dim")
        for paragraph in definition.description.split("\n\n"):
            for line in wrapped(" ".join(paragraph.split()), "  "):
                line.highlight_words([f".{modifier}`" for modifier in modifiers], "bold cyan")
                yield line
            yield Text()
        code = inspect.getsource(definition.define).split('"""')[-1].strip("\n")
        yield from (Text(line, "dim") for line in code.split("\n") if code)
        yield Text()
