"""Write docs/instructions.md from the definitions, with the forms that the recorded kernels contain."""

import collections

import warplens
from harness import ROOT
from tools import argument_parser
from warplens.isa import definitions, opcodes_sharing
from warplens.isa.registry import definition_of
from warplens.views.reference import spans

HEAD = """# Instructions

`python -m tools generate reference` makes this page from the definitions.
`warplens explain IADD3.X` prints one with its code.
"Recorded" lists the opcodes, and the modifiers, in the sm_90 kernels whose results were recorded on an H100. Not every
combination of them is covered, and a kernel may not run all of its code. Every other form is inferred, or tested only
by random programs, as [Accuracy](accuracy.md) describes.
"""


def recorded():
    """Return, for each defining function, the opcodes and the modifiers that recorded kernels have."""
    found = collections.defaultdict(lambda: (set(), set()))
    for folder in ("golden", "edges", "hopper"):
        for path in (ROOT / "tests/recorded" / folder / "cubin/sm_90a").glob("*.cubin"):
            for code in (kernel.internal.info.code for kernel in warplens.load(path).values()):
                for form in {instruction.form for instruction in code.instructions}:
                    definition = definition_of(form.opcode, code.arch)
                    opcodes, modifiers = found[definition and definition.define]
                    opcodes.add(form.opcode)
                    modifiers.update(f".{modifier}" for modifier in form.modifiers)
    return found


def page():
    seen = recorded()
    parts = [HEAD]
    by_function = {definition.define: definition for some in definitions().values() for definition in some}
    for definition in sorted(by_function.values(), key=lambda d: (opcodes_sharing(d), d.since)):
        forms = " ".join(name for names in seen.get(definition.define, ()) for name in sorted(names))
        evidence = f"Recorded: `{forms}`" if forms else "Inferred, not recorded."
        title = ", ".join(opcodes_sharing(definition))
        generations = spans(definition)
        parts.append(
            f"## {title}\n\n{definition.description}\n\n*{generations[0].upper()}{generations[1:]}.* {evidence}\n"
        )
    return "\n".join(parts)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the page is out of date")
    path = ROOT / "docs/instructions.md"
    if not parser.parse_args().check:
        path.write_text(page())
    elif path.read_text() != page():
        return "docs/instructions.md is out of date: run `python -m tools generate reference`"
