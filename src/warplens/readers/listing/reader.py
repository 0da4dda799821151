"""Read a listing into a module."""

import copy
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from warplens.errors import InputError
from warplens.program.addresses import function_extent
from warplens.program.arch import ARCHITECTURES, Arch
from warplens.program.module import Code, KernelInfo, ModuleInfo
from warplens.readers import frames, names
from warplens.readers.choice import choose_arch
from warplens.readers.listing import assembly, edits, rows
from warplens.readers.listing.data_sections import DataSections
from warplens.readers.listing.inference import candidates, infer
from warplens.readers.listing.rows import ListedFunction
from warplens.readers.text import unformatted

_ADDRESSING = re.compile(r"\b(?:LDG?|STG?|LDU|ATOMG?|RED)((?:\.\w+)*) ")


def read(text: str, arch: Arch | None) -> ModuleInfo:
    rows.enforce_limits(text)
    text = unformatted(text)
    if found := re.search(r"^\s*<(regs|REGISTER_MAPPING|CODE)>", text, re.MULTILINE):
        raise InputError(f"this source names its registers or has macros ({found[0].strip()}); assemble it first")
    sections = rows.sections(text)
    if not sections:
        raise InputError("found no instructions, no CUDA kernel and no PTX")
    # Among listings that have addresses, a lone instruction without one is a quotation in the prose around them.
    if any(section.rows[0].address is not None for section in sections):
        sections = [s for s in sections if s.rows[0].address is not None or len(s.rows) > 2]
    notes: list[str] = []
    archs = [
        Arch.parse(section.arch) if section.arch else arch or _inferred(section, text, notes) for section in sections
    ]
    for section, its_arch in zip(sections, archs, strict=True):
        edits.drop_addresses_if_edited(section, its_arch)
    chosen = choose_arch(set(archs), arch, notes) if len({s.arch for s in sections} - {None}) > 1 or arch else None
    kept = [(s, a) for s, a in zip(sections, archs, strict=True) if chosen in (None, a)]
    has_entries = any(section.is_entry for section, _ in kept)
    functions = {}
    base = max(_extent(*item) for item in kept)
    for section, its_arch in kept:
        if has_entries and not section.is_entry and section.name:
            functions[section.name] = (base, functools.partial(copy.copy, section))
            base += _extent(section, its_arch)
    directives = DataSections(text)
    bases = {name: base for name, (base, _) in functions.items()}
    data = directives.data(bases)
    taken = frozenset(directives.address_taken)
    kernels: dict[str, KernelInfo] = {}
    for section, its_arch in kept:
        if section.name not in functions:
            name = section.name or "kernel"
            name = f"{name}_{len(kernels) + 1}" if name in kernels else name
            code = functools.partial(_link, section, its_arch, functions, directives.addresses, taken)
            banks = directives.banks(name, assembly.labels_of(section, its_arch)) if data else {}
            kernel = _kernel(name, section, its_arch, code)
            kernels[name] = replace(kernel, data=data, banks=banks, is_arch_inferred=not (section.arch or arch))
    return ModuleInfo(tuple(kernels.values()), tuple(dict.fromkeys(notes)), other_archs=frozenset(archs))


def read_line(text: str, arch: Arch | None) -> Iterator[list[KernelInfo]]:
    """Read a single instruction for each architecture that it looks like, and then again for all the others.

    The first result is empty if the text is not exactly one instruction.
    """
    rows.enforce_limits(text)
    sections = rows.sections(unformatted(text))
    if [len(section.rows) for section in sections] != [1]:
        yield []
        return
    likely = [arch] if arch else candidates(sections[0], text)
    yield [read(text, each).kernels[0] for each in likely]
    if not arch:
        yield [read(text, each).kernels[0] for each in reversed(ARCHITECTURES) if each not in likely]


def _link(
    kernel: ListedFunction,
    arch: Arch,
    functions: Mapping[str, assembly.PlacedFunction],
    symbols: Mapping[str, int],
    address_taken: frozenset[str],
) -> Code:
    return frames.with_callers(assembly.link(kernel, arch, functions, symbols, address_taken))


def _inferred(section: ListedFunction, text: str, notes: list[str]) -> Arch:
    """Infer a function's architecture, and add a note that tells the user so."""
    arch = infer(section, text)
    notes.append(f"the listing has no header; its code looks like {arch} (--arch overrides that)")
    return arch


def _extent(section: ListedFunction, arch: Arch) -> int:
    return function_extent(assembly.addressed(section, arch)[-1][0])


def _kernel(name: str, section: ListedFunction, arch: Arch, code: Callable[[], Code]) -> KernelInfo:
    """Describe a listed kernel. Its parameters come from its signature, and its pointer size from its accesses."""
    assembly.check_syntax(section)
    accesses = [found[1] for row in section.rows if (found := _ADDRESSING.search(row.text))] if arch.number < 70 else []
    pointer_bytes = 4 if accesses and not any(".E" in modifiers for modifiers in accesses) else 8
    signature = names.demangle(name)
    types = names.parameter_types(signature)
    parameters = None if types is None else names.laid_out(types, pointer_bytes)
    return KernelInfo(
        name, signature, arch, code, arch.parameter_base, parameters, section.registers, pointer_bytes=pointer_bytes
    )
