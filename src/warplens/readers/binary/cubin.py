"""Read cubins: the ELF files that hold machine code, its data and its launch attributes."""

import functools
import math
import pickle
import re
from collections import ChainMap
from collections.abc import Callable
from dataclasses import replace

from warplens import cache, sources
from warplens.encoding.decoder import Undecoded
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
from warplens.program.module import (
    Code,
    DeclaredParameter,
    KernelInfo,
    Kernels,
    KeyedReader,
    ModuleData,
    Parameter,
    PtxLines,
    Segment,
    Variable,
)
from warplens.program.source import SourceLine
from warplens.program.supplied import DEVICE_RUNTIME
from warplens.program.types import Opaque
from warplens.readers import frames, limits, names
from warplens.readers.binary import decoding, line_table
from warplens.readers.binary.disassembling import Disassembler
from warplens.readers.binary.elf import Elf, Section, Symbol
from warplens.readers.binary.nvinfo import Attribute, Info
from warplens.readers.binary.shared_layout import SharedLayout, shared_layout
from warplens.readers.listing import assembly, grid_barrier, rows

_BANK = re.compile(r"\.nv\.constant(\d{1,2})(?:\.(.*))?")
# For each type of relocation in data: its size, and whether it asks for a generic address.
_RELOCATIONS = {1: (4, False), 2: (8, False), 3: (4, True), 4: (8, True), 0x23: (8, False), 0x66: (8, False)}
_CONSTANT_ALIGNMENT = 16
_KERNEL_HANDLE = 0x23
_REFERENCES = {0x6: "texture", 0x34: "surface"}
# Larger debug information takes seconds to read, so only the debugger waits for it.
_QUICK_DEBUG_INFO = limits.MIB // 2


def kernels(data: bytes, packed: Callable[[], bytes] | None = None) -> Kernels:
    """Return a cubin's kernels. `packed` returns its compressed form, if it has one, which is quicker to hash."""
    limits.enforce("the size of a cubin", len(data), limits.CUBIN_BYTES)
    return Cubin(data, packed).kernels()


def _has_new_flags(data: bytes) -> bool:
    return data[8:9] >= b"\x08"


def arch_of(data: bytes) -> Arch:
    """Return the architecture that a cubin is for."""
    flags = int.from_bytes(data[48:52], "little")
    is_new = _has_new_flags(data)
    if data[4:5] != b"\x02":
        raise InputError("32-bit cubins are not read; give warplens a listing from an old cuobjdump")
    number = flags >> 8 & 0xFF if is_new else flags & 0xFF
    if not is_new:
        return Arch.parse(f"sm_{number}{'a' if flags & 0x800 else ''}")
    # The suffix is only in the note about the tool that made it.
    option = re.search(rb"-arch sm_%d([af]?)\b" % number, data)
    return Arch.parse(f"sm_{number}{option[1].decode() if option else ''}")


def _bank_number(section: str) -> int:
    return int(section.removeprefix(".nv.constant").partition(".")[0])


class Cubin:
    """A parsed cubin.

    `entries` maps the kernels' names to their symbol numbers, and `helpers` does so for the other functions. `bases`
    has the address at which each helper is placed, and `supplied` the functions whose code warplens provides instead.
    """

    def __init__(self, data: bytes, packed: Callable[[], bytes] | None = None) -> None:
        self.bytes = data
        self._packed = packed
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
        self._decoder = decoding.CubinDecoder(self.elf, self.symbols, self.arch)
        self._disassembler = Disassembler(data, self.arch, self.entries, self.helpers)

    def kernels(self) -> Kernels:
        """Read the module's data and constant banks, and return its kernels, each of which is built on first use."""
        shared_banks = dict[int, Segment]()
        own_banks = {name: dict[int, Segment]() for name in self.entries}
        for section in self.elf.sections:
            if (bank := _BANK.fullmatch(section.name)) and 0 < int(bank[1]) < CONSTANT_BANKS:
                limits.enforce("the size of a constant bank", section.size, CONSTANT_BANK_BYTES)
                banks = own_banks.get(bank[2], {}) if bank[2] else shared_banks
                banks[int(bank[1])] = self._relocated(section)
        for name, start in self._helper_constants.items():
            part = self._relocated(self.elf.by_name[name])
            for banks in own_banks.values():
                before = banks.get(number := _bank_number(name), Segment())
                pointers = (*before.pointers, *(start + offset for offset in part.pointers))
                banks[number] = Segment(before.data.ljust(start, b"\0") + part.data, pointers)
        data = self._data(shared_banks)
        info = self.info(".nv.info")
        frames, stacks = map(info.by_symbol, (Attribute.FRAME_SIZE, Attribute.STACK_SIZE))
        listed = list(self.entries)

        def make(position: int) -> KernelInfo:
            name = listed[position]
            stack = max(sizes.get(self.entries[name], 0) for sizes in (frames, stacks))
            return self._kernel(name, stack, own_banks[name], data)

        return Kernels(listed, make, () if listed else (data,))

    def registers(self, function: str) -> int | None:
        """Return the number of registers that a function gives each thread, if the cubin says."""
        symbol = self.entries.get(function, self.helpers.get(function, 0))
        return self._register_counts.get(symbol) or self.elf.by_name[f".text.{function}"].info >> 24 or None

    def has_hidden_parameters(self, kernel: str) -> bool:
        """Whether a kernel has parameters after the declared ones, which the cubin's host code makes for the driver."""
        if ".nv.host" not in self.elf.by_name:
            return False
        info = self.info(f".nv.info.{kernel}")
        declared = max((each.offset + each.size for each in info.parameters()), default=0)
        return info.small.get(Attribute.PARAMETER_BYTES, 0) > declared

    def _kernel(self, name: str, stack: int, banks: dict[int, Segment], data: ModuleData) -> KernelInfo:
        """Describe one kernel from its `.nv.info` attributes."""
        info = self.info(f".nv.info.{name}")
        signature = names.demangle(name)
        parameters = info.parameters()
        types = names.parameter_types(signature) or []
        if len(types) == len(parameters):
            parameters = [replace(parameter, type=type) for parameter, type in zip(parameters, types, strict=True)]
        bank = info.first(Attribute.PARAMETER_BANK, "<IH")
        parameter_base = bank[1] if bank else self.arch.parameter_base
        most = info.first(Attribute.MAX_THREADS, "<III")
        return KernelInfo(
            name,
            signature,
            self.arch,
            KeyedReader(functools.partial(self.code, name), functools.partial(self._key, name)),
            parameter_base=parameter_base,
            parameters=tuple(parameters),
            registers=self.registers(name),
            static_shared=self._shared_layout(name).size,
            stack=stack,
            max_threads=math.prod(most) if most else None,
            required_block=info.first(Attribute.REQUIRED_THREADS, "<III"),
            cluster=info.first(Attribute.CLUSTER, "<III"),
            needs_cluster=Attribute.EXPLICIT_CLUSTER in info.small,
            max_cluster_blocks=next(iter(info.words(Attribute.MAX_CLUSTER_RANK)), None),
            grid_counts_clusters=Attribute.BLOCKS_ARE_CLUSTERS in info.small,
            has_hidden_parameters=self.has_hidden_parameters(name),
            barriers=info.small.get(Attribute.BARRIERS, 0) & 0xFF or self.elf.by_name[f".text.{name}"].barriers,
            banks=banks,
            data=data,
            image=self.bytes,
            read_declared=functools.partial(self._declared, name),
            read_debug=functools.partial(self._debug, name),
            read_ptx_lines=functools.partial(self._ptx_lines, name),
            read_inlined=functools.partial(self._inlined, name),
            virtual_arch=self._virtual_arch(),
            marks_spills=".note.nv.cuinfo" in self.elf.by_name,
            references=self._references(name, parameter_base),
        )

    def _virtual_arch(self) -> int | None:
        """Return the number of the PTX target. CUDA 12 has it in another note, or before sm_100 in the file's flags."""
        if note := self.elf.by_name.get(".note.nv.cuinfo") or self.elf.by_name.get(".note.nv.cuver"):
            return int.from_bytes(self.elf.contents(note)[26:28], "little")
        return None if _has_new_flags(self.bytes) else self.bytes[50] or None

    def _shared_layout(self, kernel: str) -> SharedLayout:
        if self.elf.is_relocatable:
            return shared_layout(self.elf, self.symbols, [kernel, *sorted(self.address_taken)])
        section = self.elf.by_name.get(f".nv.shared.{kernel}")
        return SharedLayout({}, max(section.size - self.arch.shared_base, 0) if section else 0)

    def _key(self, kernel: str) -> str:
        """Return the cache key of a kernel's code."""
        return cache.digest(self._digest, kernel, decoding.chosen_decoder(), sources.digest(__name__))

    def _references(self, kernel: str, parameter_base: int) -> tuple[Parameter, ...]:
        """Return the texture and surface references that the driver puts after a kernel's parameters."""
        return tuple(
            Parameter(offset - parameter_base, 4, Opaque(f"{_REFERENCES[kind]} {self.symbols[number].name}", 4))
            for offset, kind, number, _ in sorted(self.elf.relocations(f".nv.constant0.{kernel}"), key=lambda r: r[:3])
            if kind in _REFERENCES and number < len(self.symbols) and offset >= parameter_base
        )

    def _declared(self, kernel: str) -> list[DeclaredParameter]:
        return self._declarations.get(kernel, [])

    @functools.cached_property
    def _declarations(self) -> dict[str, list[DeclaredParameter]]:
        if ".debug_info" not in self.elf.by_name:
            return {}
        from warplens.readers.binary import dwarf

        return dwarf.from_cubin(self.bytes)

    def _debug(self, kernel: str) -> DebugInfo:
        if ".nv_debug_info_reg_sass" not in self.elf.by_name or ".debug_info" not in self.elf.by_name:
            return DebugInfo()
        from warplens.readers.binary import scopes

        key = cache.digest(self._digest, sources.digest(__name__))
        found = pickle.loads(cache.cached("scopes", key, lambda: pickle.dumps(scopes.read(self.elf))))
        return scopes.placed(found, {kernel: 0} | self.bases)

    def _ptx_lines(self, kernel: str) -> PtxLines | None:
        """Map a kernel's addresses to lines of the PTX, if the cubin has kept that."""
        if not self._ptx:
            return None
        starts = {
            base + start + row.address: row.line
            for function, base in ({kernel: 0} | self.bases).items()
            for start, sequence in self._ptx_sequences.get(f".text.{function}", ())
            for row in sequence.rows
        }
        return PtxLines(self._ptx, starts)

    def _inlined(self, kernel: str) -> dict[SourceLine, str]:
        """Name the function of each line that is inlined in a kernel, or in a function that it may call."""
        strings = self.elf.named(".debug_str")
        return {
            frames[0]: strings[row.function : strings.find(b"\0", row.function)].decode(errors="replace")
            for function in (kernel, *self.bases)
            for _, sequence in self._decoder.lines.get(f".text.{function}", ())
            for row, (_, frames) in zip(sequence.rows, sequence.frames(), strict=True)
            if row.caller
        }

    def info(self, name: str) -> Info:
        """Parse the `.nv.info` section that has this name."""
        return Info(self.elf.named(name))

    def _extent(self, function: str) -> int:
        return function_extent(self.elf.by_name[f".text.{function}"].size)

    def _address(self, symbol: Symbol, generic: bool = False) -> int | None:
        """Return a symbol's address, or None if it has no fixed one.

        A symbol in a constant bank gives its offset there, unless a `generic` address is wanted.
        """
        section = self.elf.section_name(symbol)
        if symbol.is_shared and self.elf.is_relocatable:  # Each kernel places such a variable separately.
            return None
        if symbol.name in self.supplied:
            return self.supplied[symbol.name][0]
        if not symbol.section or symbol.name in DEVICE_RUNTIME:
            return RUNTIME_FUNCTIONS.get(symbol.name)
        if section.startswith(".text."):
            return self.bases.get(section.removeprefix(".text."), 0) + symbol.value
        if section in DATA_SECTIONS and (generic or not _BANK.match(section)):
            return DATA_SECTIONS[section].address + symbol.value
        if (bank := _BANK.fullmatch(section)) and bank[2] in self.helpers and self.elf.is_relocatable:
            return self._helper_constants[section] + symbol.value if section in self._helper_constants else None
        return symbol.value

    def _relocated(self, section: Section) -> Segment:
        """Return a data section with its relocations applied, and note the functions whose addresses it holds."""
        data = bytearray(self.elf.contents(section))
        pointers = list[int]()
        for relocation in self.elf.relocations(section.name):
            offset, kind, number, _ = relocation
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
            value += relocation.addend_in(data, size)
            data[offset : offset + size] = (value % (1 << 8 * size)).to_bytes(size, "little")
            if size == 8 and address and address >> WINDOW_BITS in MODULE_WINDOWS:
                pointers.append(offset)
        return Segment(bytes(data), tuple(pointers))

    def _data(self, banks: dict[int, Segment]) -> ModuleData:
        """Collect the memory that the cubin's kernels share."""
        zeroed, initial = (self.elf.by_name.get(name) for name in (".nv.global", ".nv.global.init"))
        limits.enforce("the size of a module's variables", zeroed.size if zeroed else 0, limits.MODULE_DATA_BYTES)
        variables = {
            names.demangle(symbol.name): Variable(DATA_SECTIONS[section], symbol.value, symbol.size)
            for symbol in self.symbols
            if symbol.size and (section := self.elf.section_name(symbol)) in DATA_SECTIONS and symbol.name != section
        }
        contents = self._relocated(initial) if initial else Segment()
        return ModuleData(contents, zeroed.size if zeroed else 0, banks, variables, tuple(self.entries))

    def listing(self, function: str) -> rows.ListedFunction:
        """Return a function's rows, from warplens's own tables if they cover it, and otherwise from nvdisasm."""
        chosen = decoding.chosen_decoder()
        if chosen != decoding.NVDISASM:
            try:
                return self._decoder.listing(function)
            except Undecoded as reason:
                if chosen == decoding.OWN:
                    raise InputError(f"can't decode {function} without nvdisasm: {reason}") from None
        return self._disassembler.listing(function)

    # These are cached, because they are the same for every kernel and a cubin may have thousands.

    @functools.cached_property
    def _ptx(self) -> str:
        return self.elf.named(".nv_debug_ptx_txt").replace(b"\0", b"\n").decode(errors="replace")

    @functools.cached_property
    def _ptx_sequences(self) -> dict[str, list[tuple[int, line_table.LineSequence]]]:
        return self._decoder.sequences(".nv_debug_line_sass")

    @functools.cached_property
    def _digest(self) -> str:
        return cache.digest(self._packed(), len(self.bytes)) if self._packed else self._disassembler.digest

    @functools.cached_property
    def _register_counts(self) -> dict[int, int]:
        return self.info(".nv.info").by_symbol(Attribute.REGISTERS)

    @functools.cached_property
    def _helper_constants(self) -> dict[str, int]:
        """Where each helper's own section of constants starts in its bank, in code that has not been linked.

        They follow the kernels' own constants, as far as the bank has room.
        """
        banks = ((section, _BANK.fullmatch(section.name)) for section in self.elf.sections if self.elf.is_relocatable)
        owned = [(section, bank[2]) for section, bank in banks if bank and 0 < int(bank[1]) < CONSTANT_BANKS]
        ends = [0] * CONSTANT_BANKS
        starts: dict[str, int] = {}
        for section, owner in sorted(owned, key=lambda each: each[1] in self.helpers):
            number = _bank_number(section.name)
            start = ends[number] + -ends[number] % _CONSTANT_ALIGNMENT if owner in self.helpers else 0
            if start + section.size <= CONSTANT_BANK_BYTES:
                ends[number] = max(ends[number], start + section.size)
                starts |= {section.name: start} if owner in self.helpers else {}
        return starts

    @functools.cached_property
    def _addresses(self) -> dict[str, int]:
        addresses = {s.name: address for s in self.symbols if (address := self._address(s)) is not None}
        sections = ((symbol.name, self.elf.section_name(symbol)) for symbol in self.symbols if self.elf.is_relocatable)
        addresses |= {f"{name}@bank": _bank_number(section) for name, section in sections if _BANK.fullmatch(section)}
        return addresses | {f"{name}@fdesc": handle for name, handle in self.handles.items()}

    @functools.cached_property
    def _functions(self) -> dict[str, assembly.PlacedFunction]:
        own = {name: (base, functools.partial(self.listing, name)) for name, base in self.bases.items()}
        return {**own, **self.supplied}

    def code(self, kernel: str) -> Code:
        """Decode a kernel, link it with the functions that it calls, and add what the attributes say and its frames."""
        listing = self.listing(kernel)
        taken = frozenset(self.address_taken)
        addresses = ChainMap(self._shared_layout(kernel).offsets, self._addresses)
        code = assembly.link(listing, self.arch, self._functions, addresses, taken)
        called = {name: self.bases[name] for name in code.functions.values() if name in self.bases}
        infos = [(base, self.info(f".nv.info.{name}")) for name, base in ({kernel: 0} | called).items()]
        masks = {base + address: mask for base, info in infos for address, mask in info.member_masks().items()}
        used = {base + address: mask for base, info in infos for address, mask in info.used_bytes().items()}
        noted = (replace(i, members=masks[i.address]) if i.address in masks else i for i in code.instructions)
        noted = (replace(i, used_bytes=used[i.address]) if i.address in used else i for i in noted)
        code = replace(code, instructions=tuple(noted))
        described = self.elf.by_name.get(".debug_info")
        if described and described.size <= _QUICK_DEBUG_INFO:
            code = frames.with_inlining(code, self._debug(kernel))
        return frames.with_callers(code)
