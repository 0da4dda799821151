"""From sections of rows to a kernel's code: addresses, control words, labels and the functions that it calls."""

import re
from collections.abc import Callable, Iterator, Mapping

from warplens.errors import InputError
from warplens.program.addresses import RUNTIME_FUNCTIONS
from warplens.program.arch import Arch
from warplens.program.instruction import ControlWord, Form, Instruction
from warplens.program.module import Code
from warplens.program.operands import Immediate, Label
from warplens.readers.listing import control_codes, syntax
from warplens.readers.listing.rows import BRANCH_TARGETS, SPILL, ListedFunction, Row, label_at

_CONTROL_BITS = 21
_GAP_BYTES = 0x40
_VOLTA_CONTROL_SHIFT = 105 - 64
_MAX_ADDRESS = min(RUNTIME_FUNCTIONS.values())

Function = tuple[int, Callable[[], ListedFunction]]
"""Where a function goes, and a way to get its listing."""


def link(
    kernel: ListedFunction,
    arch: Arch,
    functions: Mapping[str, Function],
    symbols: Mapping[str, int],
    address_taken: frozenset[str] = frozenset(),
) -> Code:
    """The kernel at address 0, then each of `functions` that it can reach, at the address given for it."""
    wanted = dict.fromkeys(sorted(address_taken))
    instructions = list[Instruction]()
    names = dict[int, str]()

    def outside(name: str) -> int | None:
        if name in functions:
            wanted[name] = None
            return functions[name][0]
        return symbols.get(name, RUNTIME_FUNCTIONS.get(name))

    def place(section: ListedFunction, base: int) -> None:
        instructions.extend(_assemble(section, arch, base, outside, names))

    place(kernel, 0)
    placed: set[str] = set()
    while missing := [name for name in wanted if name not in placed]:
        placed.update(missing)
        for name in missing:
            place(functions[name][1](), functions[name][0])
    ordered = tuple(sorted(instructions, key=lambda instruction: instruction.address))
    # Without addresses or a name, only the load of the stack pointer shows that this is a kernel's beginning.
    announced = kernel.rows[0].address is not None or kernel.name or re.search(r" R1, .*c\[", ordered[0].text)
    return Code(arch, ordered, names, has_entry=bool(announced) and ordered[0].address <= 8 * bool(arch.bundle_bytes))


def addressed(section: ListedFunction, arch: Arch) -> list[tuple[int, Row]]:
    """The rows in order of address. Where the listing gives none, they follow on from 0, but for ellipses."""
    placed = []
    address = 0
    for row in section.rows:
        if row.address is not None:
            address = row.address - section.origin
        elif row.follows_gap:
            address += _GAP_BYTES
        if row.address is None and arch.bundle_bytes and address % arch.bundle_bytes == 0:
            address += 8
        if address % arch.instruction_bytes or not 0 <= address < _MAX_ADDRESS:
            raise InputError(f"line {row.line}: no instruction of {arch} can have the address {address:#x}")
        placed.append((address, row))
        address += arch.instruction_bytes
    return sorted(placed, key=lambda item: item[0])


def labels_of(section: ListedFunction, arch: Arch) -> dict[str, int]:
    rows = addressed(section, arch)
    labels = {section.name or "": 0} | dict.fromkeys(section.end_labels, rows[-1][0] + arch.instruction_bytes)
    return labels | {label: address for address, row in rows for label in row.labels if label != section.name}


def _assemble(
    section: ListedFunction, arch: Arch, base: int, outside: syntax.Resolve, names: dict[int, str]
) -> Iterator[Instruction]:
    rows = addressed(section, arch)
    labels = labels_of(section, arch)
    names |= {base + address: label for label, address in labels.items() if label.startswith("$")}
    if base and section.name:
        names[base] = section.name

    def resolve(name: str) -> int | None:
        if name.endswith("@srel"):
            return labels.get(name.removesuffix("@srel"))
        return base + labels[name] if name in labels else outside(name)

    bundle = arch.bundle_bytes
    controls = control_codes.decode({row.control for _, row in rows} - {""}, arch)
    words = {address: row.before for address, row in rows if row.before is not None} if bundle else {}
    for address, row in rows:
        control = controls.get(row.control)
        hint = None
        form = _form(row, resolve, section.origin)
        if bundle and (word := words.get(address - address % bundle + 8)) is not None:
            slot = address % bundle // 8 - 1
            if arch.number < 50:
                hint = word >> (4 if arch.number == 30 else 2) + 8 * slot & 0xFF
            elif slot >= 0:
                control = control or ControlWord.decode(word >> _CONTROL_BITS * slot)
        elif arch.independent_threads and row.encoding is not None:
            control = control or (ControlWord.decode(row.after[0] >> _VOLTA_CONTROL_SHIFT) if row.after else None)
        if "NAN" in row.text and (encodings := [row.encoding] if row.encoding is not None else row.after):
            form = syntax.with_exact_nan(form, encodings[0], arch)
        listed = row.annotation.removeprefix(BRANCH_TARGETS).split(",") if row.annotation else ()
        targets = tuple(base + labels[label] for label in listed if label in labels)
        text = _with_address(_with_own_labels(row.text, labels), form)
        yield Instruction(
            address=base + address,
            text=text,
            symbolic=None if text == row.text else row.text,
            form=form,
            control=control,
            hint=hint,
            frames=row.frames,
            targets=targets,
            spill=row.annotation == SPILL,
            encoding=encoding_of(row, arch),
            reuse=syntax.reused_operands(row.text),
        )


def encoding_of(row: Row, arch: Arch) -> int | None:
    """From Volta on it has two words, and the high one is on the next line."""
    words = row.after if row.encoding is None else [row.encoding, *row.after]
    count = arch.instruction_bytes // 8
    if len(words) < count:
        return None
    return words[0] if count == 1 else words[0] | words[1] << 64


def check_syntax(section: ListedFunction) -> None:
    for row in section.rows:
        _form(row, lambda name: None, 0)


def _form(row: Row, resolve: syntax.Resolve, origin: int) -> Form:
    try:
        form = syntax.parse(row.text, resolve)
    except syntax.UnreadableError as error:
        raise InputError(f"line {row.line}: can't read `{row.text[:200]}`: {error}") from None
    if not origin:
        return form
    return form._replace(
        operands=tuple(
            Label(o.bits - origin) if isinstance(o, Immediate) and o.bits and 0 <= o.bits - origin < _MAX_ADDRESS else o
            for o in form.operands
        )
    )


def _with_own_labels(text: str, labels: Mapping[str, int]) -> str:
    """nvdisasm numbers its labels through a whole cubin. Those in expressions are named after their offsets instead."""
    if "@srel" not in text:
        return text
    return re.sub(r"[\w.$]+(?=@srel)", lambda name: label_at(labels[name[0]]) if name[0] in labels else name[0], text)


def _with_address(text: str, form: Form) -> str:
    """The text with its label as an address, so that it means the same wherever it is shown."""
    label = next((operand for operand in form.operands if isinstance(operand, Label)), None)
    return text if label is None else re.sub(r"(?:`\([^()]*\)|[\w.$]+)$", hex(label.address), text)
