"""Cubins: the ELF files that hold machine code, its data and what a launch needs to know."""

import functools
import math
import pickle
import re
from collections.abc import Iterator
from dataclasses import replace

from warplens import cache
from warplens.errors import InputError
from warplens.program.addresses import (
    CONSTANT_BANK_BYTES,
    CONSTANT_BANKS,
    DATA_SECTIONS,
    KERNEL_HANDLES,
    MODULE_WINDOWS,
    RUNTIME_FUNCTIONS,
    UNDEFINED_FUNCTION,
    WINDOW_BITS,
    function_extent,
)
from warplens.program.arch import Arch
from warplens.program.debug import DebugInfo
from warplens.program.module import Code, Data, Declared, KernelInfo, Parameter, Segment, Variable
from warplens.program.supplied import DEVICE_RUNTIME
from warplens.program.types import Opaque
from warplens.readers import frames, limits, names
from warplens.readers.binary.elf import Elf, Section, Symbol
from warplens.readers.binary.nvinfo import Attribute, Info
from warplens.readers.listing import assembly, grid_barrier, rows
from warplens.readers.toolchain.disassembler import disassemble

_SOURCE_MARK = "\t//## File"
_BANK = re.compile(r"\.nv\.constant(\d{1,2})(?:\.(.*))?")
# For each type of relocation in data: its size, and whether it asks for a generic address.
_RELOCATIONS = {1: (4, False), 2: (8, False), 3: (4, True), 4: (8, True), 0x23: (8, False), 0x66: (8, False)}
_KERNEL_HANDLE = 0x23
_REFERENCES = {0x6: "texture", 0x34: "surface"}
_SMALL_CUBIN = limits.MIB // 2
_HUGE_CUBIN = 32 * limits.MIB
_KERNELS_IN_A_ROW = 4
_BYTES_FOR_A_START = limits.MIB // 5  # Disassembling this much takes as long as starting nvdisasm.
_QUICK_DEBUG_INFO = limits.MIB // 2  # More takes seconds to read, so only the debugger waits for it.


def kernels(data: bytes) -> tuple[KernelInfo, ...]:
    limits.enforce("the size of a cubin", len(data), limits.CUBIN_BYTES)
    return _Cubin(data).kernels()


def arch_of(data: bytes) -> Arch:
    flags = int.from_bytes(data[48:52], "little")
    is_new = data[8:9] >= b"\x08"
    if data[4:5] != b"\x02":
        raise InputError("32-bit cubins are not read; give warplens a listing from an old cuobjdump")
    number = flags >> 8 & 0xFF if is_new else flags & 0xFF
    specific = re.search(rb"-arch sm_%d([af])\b" % number, data) if is_new else None
    return Arch.parse(f"sm_{number}{specific[1].decode() if specific else 'a' if not is_new and flags & 0x800 else ''}")


def _with_first_lines(functions: list[str]) -> Iterator[str]:
    """nvdisasm gives a source line only where it changes, even from one function to the next."""
    line = ""
    for text in functions:
        yield line + text
        line = _last_marks(text) or line


def _last_marks(text: str) -> str:
    """The last run of lines that name sources. It is sought from the end, because a listing can be very long."""
    last = text.rfind(_SOURCE_MARK)
    if last < 0:
        return ""
    first = last
    while first and text.startswith(_SOURCE_MARK, previous := text.rfind("\n", 0, first - 1) + 1):
        first = previous
    return text[first : text.find("\n", last) + 1]


class _Cubin:
    def __init__(self, data: bytes) -> None:
        self.bytes = data
        self.elf = Elf(data)
        self.arch = arch_of(data)
        self.symbols = self.elf.symbols()
        code = {
            s.name: i for i, s in enumerate(self.symbols) if s.is_function and f".text.{s.name}" in self.elf.by_name
        }
        self.entries = {name: i for name, i in code.items() if self.symbols[i].is_entry}
        self.handles = {name: KERNEL_HANDLES + number for number, name in enumerate(self.entries)}
        self.supplied = grid_barrier.functions(self.arch)
        replaced = {*DEVICE_RUNTIME, *self.supplied}
        self.helpers = {name: i for name, i in code.items() if name not in self.entries and name not in replaced}
        self.bases: dict[str, int] = {}
        base = max(map(self._extent, self.entries), default=0)
        for name in self.helpers:
            self.bases[name] = base
            base = base + self._extent(name)
        self.address_taken: set[str] = set()
        self._asked: list[int] = []
        self._listings: dict[tuple[int, ...], dict[str, str]] = {}

    def kernels(self) -> tuple[KernelInfo, ...]:
        shared_banks = dict[int, Segment]()
        own_banks = {name: dict[int, Segment]() for name in self.entries}
        for section in self.elf.sections:
            if (bank := _BANK.fullmatch(section.name)) and 0 < int(bank[1]) < CONSTANT_BANKS:
                limits.enforce("the size of a constant bank", section.size, CONSTANT_BANK_BYTES)
                banks = own_banks.get(bank[2], {}) if bank[2] else shared_banks
                banks[int(bank[1])] = self._relocated(section)
        data = self._data(shared_banks)
        info = self._info(".nv.info")
        registers, frames, stacks = map(
            info.by_symbol, (Attribute.REGISTERS, Attribute.FRAME_SIZE, Attribute.STACK_SIZE)
        )
        return tuple(
            self._kernel(name, registers.get(i), max(frames.get(i, 0), stacks.get(i, 0)), own_banks[name], data)
            for name, i in self.entries.items()
        )

    def _kernel(
        self, name: str, registers: int | None, stack: int, banks: dict[int, Segment], data: Data
    ) -> KernelInfo:
        info = self._info(f".nv.info.{name}")
        signature = names.demangle(name)
        parameters = info.parameters()
        types = names.parameter_types(signature) or []
        if len(types) == len(parameters):
            parameters = [replace(parameter, type=type) for parameter, type in zip(parameters, types, strict=True)]
        bank = info.first(Attribute.PARAMETER_BANK, "<IH")
        parameter_base = bank[1] if bank else self.arch.parameter_base
        most = info.first(Attribute.MAX_THREADS, "<III")
        shared = self.elf.by_name.get(f".nv.shared.{name}")
        note = self.elf.by_name.get(".note.nv.cuinfo")
        return KernelInfo(
            name,
            signature,
            self.arch,
            functools.partial(self._code, name),
            parameter_base=parameter_base,
            parameters=tuple(parameters),
            registers=registers or self.elf.by_name[f".text.{name}"].info >> 24 or None,
            static_shared=max(shared.size - self.arch.shared_base, 0) if shared else 0,
            stack=stack,
            max_threads=math.prod(most) if most else None,
            required_block=info.first(Attribute.REQUIRED_THREADS, "<III"),
            cluster=info.first(Attribute.CLUSTER, "<III"),
            needs_cluster=Attribute.EXPLICIT_CLUSTER in info.small,
            barriers=info.small.get(Attribute.BARRIERS, 0) & 0xFF,
            banks=banks,
            data=data,
            image=self.bytes,
            read_declared=functools.partial(self._declared, name),
            read_debug=functools.partial(self._debug, name),
            virtual_arch=int.from_bytes(self.elf.contents(note)[26:28], "little") if note else None,
            references=self._references(name, parameter_base),
        )

    def _references(self, kernel: str, parameter_base: int) -> tuple[Parameter, ...]:
        return tuple(
            Parameter(offset - parameter_base, 4, Opaque(f"{_REFERENCES[kind]} {self.symbols[number].name}", 4))
            for offset, kind, number, *_ in sorted(self._relocations(f".nv.constant0.{kernel}"))
            if kind in _REFERENCES and number < len(self.symbols) and offset >= parameter_base
        )

    def _relocations(self, section: str) -> Iterator[tuple[int, ...]]:
        """Each has an offset, a type, a symbol's number and perhaps an addend."""
        for prefix, layout in ((".rel", "<QII"), (".rela", "<QIIq")):
            if table := self.elf.by_name.get(prefix + section):
                yield from self.elf.table(table, layout)

    def _declared(self, kernel: str) -> list[Declared]:
        return self._declarations.get(kernel, [])

    @functools.cached_property
    def _declarations(self) -> dict[str, list[Declared]]:
        if ".debug_info" not in self.elf.by_name:
            return {}
        from warplens.readers.binary import dwarf

        return dwarf.from_cubin(self.bytes)

    def _debug(self, kernel: str) -> DebugInfo:
        if ".nv_debug_info_reg_sass" not in self.elf.by_name or ".debug_info" not in self.elf.by_name:
            return DebugInfo()
        from warplens.readers.binary import scopes

        key = cache.digest(self._digest, cache.source_digest())
        found = pickle.loads(cache.cached("scopes", key, lambda: pickle.dumps(scopes.read(self.elf))))
        return scopes.placed(found, {kernel: 0} | self.bases)

    def _info(self, name: str) -> Info:
        return Info(self.elf.contents(self.elf.by_name[name]) if name in self.elf.by_name else b"")

    def _extent(self, function: str) -> int:
        return function_extent(self.elf.by_name[f".text.{function}"].size)

    def _section_name(self, symbol: Symbol) -> str:
        return self.elf.sections[symbol.section].name if symbol.section < len(self.elf.sections) else ""

    def _address(self, symbol: Symbol, generic: bool = False) -> int | None:
        section = self._section_name(symbol)
        if symbol.name in self.supplied:
            return self.supplied[symbol.name][0]
        if not symbol.section or symbol.name in DEVICE_RUNTIME:
            return RUNTIME_FUNCTIONS.get(symbol.name)
        if section.startswith(".text."):
            return self.bases.get(section.removeprefix(".text."), 0) + symbol.value
        if section in DATA_SECTIONS and (generic or not _BANK.match(section)):
            return DATA_SECTIONS[section].address + symbol.value
        return symbol.value

    def _relocated(self, section: Section) -> Segment:
        data = bytearray(self.elf.contents(section))
        pointers = list[int]()
        for offset, kind, number, *addend in self._relocations(section.name):
            if kind not in _RELOCATIONS or number >= len(self.symbols) or offset + _RELOCATIONS[kind][0] > len(data):
                raise InputError(f"can't apply a relocation of type {kind:#x} at {offset:#x} in {section.name}")
            size, generic = _RELOCATIONS[kind]
            symbol = self.symbols[number]
            address = self._address(symbol, generic)
            if kind == _KERNEL_HANDLE:
                address = self.handles.get(symbol.name, address)
            if symbol.name in self.helpers or symbol.name in self.supplied:
                self.address_taken.add(symbol.name)
            value = UNDEFINED_FUNCTION if address is None else address
            value += addend[0] if addend else int.from_bytes(data[offset : offset + size], "little")
            data[offset : offset + size] = (value % (1 << 8 * size)).to_bytes(size, "little")
            if size == 8 and address and address >> WINDOW_BITS in MODULE_WINDOWS:
                pointers.append(offset)
        return Segment(bytes(data), tuple(pointers))

    def _data(self, banks: dict[int, Segment]) -> Data:
        zeroed, initial = (self.elf.by_name.get(name) for name in (".nv.global", ".nv.global.init"))
        limits.enforce("the size of a module's variables", zeroed.size if zeroed else 0, limits.MODULE_DATA_BYTES)
        variables = {
            names.demangle(symbol.name): Variable(DATA_SECTIONS[section], symbol.value, symbol.size)
            for symbol in self.symbols
            if symbol.size and (section := self._section_name(symbol)) in DATA_SECTIONS and symbol.name != section
        }
        contents = self._relocated(initial) if initial else Segment()
        return Data(contents, zeroed.size if zeroed else 0, banks, variables, tuple(self.entries))

    def _listing(self, function: str) -> rows.ListedFunction:
        """A large cubin is disassembled a kernel at a time, until it looks as if all will be wanted."""
        wanted = (self.entries[function],) if function in self.entries else tuple(self.helpers.values())
        if function in self.entries:
            self._asked.append(self.handles[function])
        if len(self.bytes) < _SMALL_CUBIN or () in self._listings or self._is_worth_reading_whole():
            wanted = ()
        if wanted not in self._listings:
            text = disassemble(self.bytes, self._digest, self.arch, wanted)
            pieces = re.split(r"\n(?=\s\.section\s+\.text\.([^,\s]+))", text)
            self._listings = {wanted: dict(zip(pieces[1::2], _with_first_lines(pieces[2::2]), strict=True))}
        found = rows.sections(self._listings[wanted].get(function, ""))
        if not found:
            raise InputError(f"nvdisasm found no code for {function}")
        return found[0]

    def _is_worth_reading_whole(self) -> bool:
        """It is if the kernels are asked for in order, or if those so far have cost as much as the whole would."""
        latest = self._asked[-_KERNELS_IN_A_ROW:]
        is_in_order = latest == list(range(latest[0], latest[0] + _KERNELS_IN_A_ROW)) if latest else False
        has_paid = len(self._asked) * _BYTES_FOR_A_START > len(self.bytes)
        return len(self.bytes) < _HUGE_CUBIN and (is_in_order or has_paid)

    # What follows is the same for every kernel, and a cubin may have thousands.

    @functools.cached_property
    def _digest(self) -> str:
        return cache.digest(self.bytes)

    @functools.cached_property
    def _addresses(self) -> dict[str, int]:
        addresses = {s.name: address for s in self.symbols if (address := self._address(s)) is not None}
        return addresses | {f"{name}@fdesc": handle for name, handle in self.handles.items()}

    @functools.cached_property
    def _functions(self) -> dict[str, assembly.Function]:
        own = {name: (base, functools.partial(self._listing, name)) for name, base in self.bases.items()}
        return {**own, **self.supplied}

    def _code(self, kernel: str) -> Code:
        listing = self._listing(kernel)
        taken = frozenset(self.address_taken)
        code = assembly.link(listing, self.arch, self._functions, self._addresses, taken)
        called = {name: self.bases[name] for name in code.functions.values() if name in self.bases}
        masks = {
            base + address: mask
            for name, base in ({kernel: 0} | called).items()
            for address, mask in self._info(f".nv.info.{name}").member_masks().items()
        }
        noted = (replace(i, members=masks[i.address]) if i.address in masks else i for i in code.instructions)
        code = replace(code, instructions=tuple(noted))
        described = self.elf.by_name.get(".debug_info")
        if described and described.size <= _QUICK_DEBUG_INFO:
            code = frames.with_inlining(code, self._debug(kernel))
        return frames.with_callers(code)
