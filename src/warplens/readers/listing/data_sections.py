"""The variables and constant banks that a full listing spells out in directives, as `.cuasm` files and nvdisasm do."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from warplens.program.addresses import (
    CONSTANT_BANK_BYTES,
    CONSTANT_BANKS,
    DATA_SECTIONS,
    MODULE_WINDOWS,
    RUNTIME_FUNCTIONS,
    UNDEFINED_FUNCTION,
    USER_CONSTANT_BANK,
    WINDOW_BITS,
)
from warplens.program.module import ModuleData, Segment, Variable
from warplens.readers import limits, names
from warplens.readers.listing import syntax

_SECTION = re.compile(r'^[> \t]*\.section\s+"?([^\s,"]*).*$', re.MULTILINE)
_BANK = re.compile(r"\.nv\.constant([1-9]\d?)(?:\.(.*))?")
_DIRECTIVE = re.compile(r"[> \t]*(?:/\*\w+\*/)?\s*(?:([\w$.]+):|\.(\w+)\s+(.*?))\s*(?://.*)?")
_GENERIC = "fun@R_CUDA_G64"  # A global variable's generic address is the same as its global address.
_WIDTHS = {"byte": 1, "short": 2, "word": 4, "dword": 8}


@dataclass
class _DataSection:
    """A parsed section. `values` has each expression with its offset and width.

    Zeros are only counted in `size`, since there may be gigabytes of them.
    """

    size: int = 0
    values: list[tuple[int, int, str]] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    sizes: dict[str, str] = field(default_factory=dict)


class DataSections:
    """The data sections of a listing. `address_taken` collects the functions that their contents point to."""

    def __init__(self, text: str) -> None:
        pieces = _SECTION.split(text) if ".section" in text else []
        self._sections = {
            name: _parse(body)
            for name, body in zip(pieces[1::2], pieces[2::2], strict=True)
            if name in DATA_SECTIONS or _BANK.fullmatch(name)
        }
        self.addresses = {
            label: offset + (0 if _BANK.match(name) else DATA_SECTIONS[name].address)
            for name, section in self._sections.items()
            for label, offset in section.labels.items()
        }
        """Each symbol's address, or its offset if it is in a constant bank."""
        self.address_taken: set[str] = set()

    def data(self, functions: Mapping[str, int]) -> ModuleData | None:
        """Assemble the data that the module's kernels share.

        `functions` has the addresses of the functions they may call.
        """
        if not self._sections:
            return None
        zeroed = self._sections.get(".nv.global", _DataSection())
        initial = self._sections.get(".nv.global.init")
        contents = self._assembled(initial, functions) if initial else Segment()
        if contents is None:  # Code that names a variable is then refused.
            self.addresses.clear()
            return None
        variables = {
            names.demangle(label): Variable(window, section.labels[label], size)
            for name, window in DATA_SECTIONS.items()
            if (section := self._sections.get(name))
            for label, expression in section.sizes.items()
            if label in section.labels and (size := syntax.evaluate(expression, section.labels.get))
        }
        return ModuleData(contents, zeroed.size, self.banks(None, functions), variables)

    def banks(self, kernel: str | None, symbols: Mapping[str, int]) -> dict[int, Segment]:
        """Assemble one kernel's constant banks, or the shared banks if `kernel` is None.

        A bank whose contents can't be worked out is left out, so that the user is asked for it.
        """
        banks = {}
        for name, section in self._sections.items():
            if (bank := _BANK.fullmatch(name)) and bank[2] == kernel and int(bank[1]) < CONSTANT_BANKS:
                limits.enforce("the size of a constant bank", section.size, CONSTANT_BANK_BYTES)
                if segment := self._assembled(section, symbols):
                    banks[int(bank[1])] = segment
        return banks

    def _assembled(self, section: _DataSection, symbols: Mapping[str, int]) -> Segment | None:
        """Evaluate a section's contents, or return None if a symbol in it is unknown."""
        data = bytearray(section.size)
        pointers = list[int]()
        resolve = self._resolver(symbols)
        for offset, width, expression in section.values:
            value = syntax.evaluate(expression, resolve)
            if value is None:
                return None
            if width == 8 and value >> WINDOW_BITS in MODULE_WINDOWS and not expression[0].isdigit():
                pointers.append(offset)
            data[offset : offset + width] = (value % (1 << 8 * width)).to_bytes(width, "little")
        return Segment(bytes(data), tuple(pointers))

    def _resolver(self, symbols: Mapping[str, int]) -> Callable[[str], int | None]:
        """Make the function that looks up the address of a symbol in a section's data."""
        constants = self._sections.get(f".nv.constant{USER_CONSTANT_BANK}")

        def resolve(spelling: str) -> int | None:
            name = spelling.removesuffix("@srel")
            if name in symbols:
                self.address_taken.add(name)
                return symbols[name]
            if constants and name in constants.labels:  # The text does not say if a generic address is meant.
                return None
            unlisted = UNDEFINED_FUNCTION if name.startswith("_Z") else None
            return self.addresses.get(name, RUNTIME_FUNCTIONS.get(name, unlisted))

        return resolve


def _parse(body: str) -> _DataSection:
    """Collect the labels and the data directives of one section."""
    section = _DataSection()
    for found in filter(None, map(_DIRECTIVE.fullmatch, body.split("\n"))):
        label, directive, operands = found.groups()
        if label:
            section.labels[label] = section.size
        elif directive in _WIDTHS:
            for expression in filter(None, map(str.strip, operands.split(","))):
                section.values.append((section.size, _WIDTHS[directive], expression.removeprefix(_GENERIC)))
                section.size += _WIDTHS[directive]
        elif directive == "size":
            name, _, expression = operands.partition(",")
            section.sizes[name.strip()] = expression
        elif directive in ("zero", "align"):
            count = max(syntax.evaluate(operands, lambda name: None) or 0, 0)
            section.size += count if directive == "zero" else -section.size % max(count, 1)
            limits.enforce("the size of a module's variables", section.size, limits.MODULE_DATA_BYTES)
    return section
