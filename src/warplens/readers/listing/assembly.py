"""Turn a listing's rows into a kernel's code: addresses, control words, labels and the functions that it calls."""

import operator
import re
from collections.abc import Callable, Iterator, Mapping

from warplens import collector
from warplens.errors import InputError
from warplens.program.addresses import RUNTIME_FUNCTIONS
from warplens.program.arch import Arch
from warplens.program.instruction import ControlWord, Form, Instruction
from warplens.program.module import Code
from warplens.program.operands import Immediate, Label
from warplens.readers.listing import control_codes, syntax
from warplens.readers.listing.rows import BRANCH_TARGETS, SPILL, ListedFunction, ListingRow, label_at

_CONTROL_BITS = 21
_GAP_BYTES = 0x40
_VOLTA_CONTROL_SHIFT = 105 - 64
_TO_FUNCTION_START = re.compile(r"`\(\(\([\w$.]+ - \.\) - (0x[0-9a-f]+)\)\)")
_MAX_ADDRESS = min(RUNTIME_FUNCTIONS.values())

PlacedFunction = tuple[int, Callable[[], ListedFunction]]
"""A function's address, and a callable that returns its listing."""


def link(
    kernel: ListedFunction,
    arch: Arch,
    functions: Mapping[str, PlacedFunction],
    symbols: Mapping[str, int],
    address_taken: frozenset[str] = frozenset(),
) -> Code:
    """Put the kernel at address 0, and each of the `functions` that it can reach at that function's own address.

    `symbols` has the addresses of variables. The functions in `address_taken` are included even if no code names them.
    """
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
    ordered = tuple(sorted(instructions, key=operator.attrgetter("address")))
    collector.exempt(ordered)
    # Without addresses or a name, only the load of the stack pointer shows that this is a kernel's beginning.
    announced = kernel.rows[0].address is not None or kernel.name or re.search(r" R1, .*c\[", ordered[0].text)
    return Code(arch, ordered, names, has_entry=bool(announced) and ordered[0].address <= 8 * bool(arch.bundle_bytes))


def addressed(section: ListedFunction, arch: Arch) -> list[tuple[int, ListingRow]]:
    """Pair each row with its address, and sort them.

    Where the listing gives no addresses, they count up from 0, with a gap for each ellipsis.
    """
    placed = []
    address = 0
    size, bundle = arch.instruction_bytes, arch.bundle_bytes
    for row in section.rows:
        if row.address is not None:
            address = row.address - section.origin
        elif row.follows_gap:
            address += _GAP_BYTES
        if row.address is None and bundle and address % bundle == 0:
            address += 8
        if address % size or not 0 <= address < _MAX_ADDRESS:
            raise InputError(f"line {row.line}: no instruction of {arch} can have the address {address:#x}")
        placed.append((address, row))
        address += size
    return sorted(placed, key=operator.itemgetter(0))


def labels_of(section: ListedFunction, arch: Arch) -> dict[str, int]:
    """Return the offset of each label in a function, including the function's own name."""
    rows = addressed(section, arch)
    labels = {section.name or "": 0} | dict.fromkeys(section.end_labels, rows[-1][0] + arch.instruction_bytes)
    return labels | {label: address for address, row in rows for label in row.labels if label != section.name}


def _assemble(
    section: ListedFunction, arch: Arch, base: int, outside: syntax.Resolve, names: dict[int, str]
) -> Iterator[Instruction]:
    """Yield the instructions of a function that is placed at `base`.

    `outside` resolves the symbols that the function does not define. The names of its functions are added to `names`.
    """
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
    has_own_controls = arch.independent_threads
    for address, row in rows:
        control = controls.get(row.control)
        hint = None
        if bundle and (word := words.get(address - address % bundle + 8)) is not None:
            slot = address % bundle // 8 - 1
            if arch.number < 50:
                hint = word >> (4 if arch.number == 30 else 2) + 8 * slot & 0xFF
            elif slot >= 0:
                control = control or ControlWord.decode(word >> _CONTROL_BITS * slot)
        elif has_own_controls and row.encoding is not None:
            control = control or (ControlWord.decode(row.after[0] >> _VOLTA_CONTROL_SHIFT) if row.after else None)
        if control and control.is_damaged:
            raise InputError(f"the encoding of `{row.text}` at {address:#x} names scoreboard 6, which does not exist")
        if not section.origin and (plain := syntax.parse_plain(row.text)):
            text = row.text
            form, reuse = plain
        else:
            form = _form(row, resolve, section.origin)
            if "NAN" in row.text and (encodings := [row.encoding] if row.encoding is not None else row.after):
                form = syntax.with_exact_nan(form, encodings[0], arch)
            text = _with_address(_with_own_labels(row.text, labels), form)
            reuse = syntax.reused_operands(_with_plain_offset(row))
        targets: tuple[int, ...] = ()
        if row.annotation:
            listed = row.annotation.removeprefix(BRANCH_TARGETS).split(",")
            targets = tuple(base + labels[label] for label in listed if label in labels)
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
            reuse=reuse,
        )


def encoding_of(row: ListingRow, arch: Arch) -> int | None:
    """Return a row's whole encoding, if it is listed.

    From Volta on that is two words, the high one on the next line.
    """
    words = row.after if row.encoding is None else [row.encoding, *row.after]
    count = arch.instruction_bytes // 8
    if len(words) < count:
        return None
    return words[0] if count == 1 else words[0] | words[1] << 64


def check_syntax(section: ListedFunction) -> None:
    """Raise an `InputError` for the first row that can't be parsed."""
    for row in section.rows:
        _form(row, lambda name: None, 0)


def _form(row: ListingRow, resolve: syntax.Resolve, origin: int) -> Form:
    """Parse a row. If the function was loaded at `origin`, numbers that point into it become labels."""
    try:
        form = syntax.parse(_with_plain_offset(row), resolve)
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


def _with_plain_offset(row: ListingRow) -> str:
    """Return a row's text with a number for the distance to its function's start, from which a jump table counts."""
    if "`" not in row.text:
        return row.text
    return _TO_FUNCTION_START.sub(lambda found: hex(-(row.address or 0) - int(found[1], 16)), row.text)


def _with_own_labels(text: str, labels: Mapping[str, int]) -> str:
    """Rename the labels in `@srel` expressions after their offsets. nvdisasm numbers them through a whole cubin."""
    if "@srel" not in text:
        return text
    return re.sub(r"[\w.$]+(?=@srel)", lambda name: label_at(labels[name[0]]) if name[0] in labels else name[0], text)


def _with_address(text: str, form: Form) -> str:
    """Replace the label in a text by its address, so that the text means the same wherever it is shown."""
    label = next((operand for operand in form.operands if isinstance(operand, Label)), None)
    return text if label is None else re.sub(r"(?:`\([^()]*\)|[\w.$]+)$", hex(label.address), text)
