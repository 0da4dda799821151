"""Read PTX, by compiling it with nvJitLink."""

import functools
import os
import re
from collections.abc import Sequence
from dataclasses import replace

from warplens.program.arch import Arch
from warplens.program.module import DeclaredParameter, KernelInfo, ModuleInfo, Parameter
from warplens.program.types import Opaque, Pointer, Scalar
from warplens.readers.binary import cubin
from warplens.readers.choice import DEFAULT_ARCH
from warplens.readers.toolchain import linker, tools

_MOST_WARNINGS = 10
OLDEST_TARGET = 75
_FUNCTION = re.compile(r"^[ \t]*(?:\.(?:visible|weak)\s+)?\.entry\s+[\w$]+\s*[({]", re.MULTILINE)
_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)")
_PARAMETER = re.compile(r"\.param\s+(?:\.align\s+(\d+)\s+)?\.([busf])(\d+)\s+(\.ptr)?[^,\[]*(\[)?")
# The linker accepts no PTX older than 3.1, and that version includes everything in the earlier ones.
_UNLINKABLE_VERSION = re.compile(r"^([ \t]*\.version\s+)(?:[12]\.\d+|3\.0)\b", re.MULTILINE)
_FILE = re.compile(r'^(\s*\.file\s+\d+\s+)("(?:\\.|[^"\\\n])*")', re.MULTILINE)


def is_ptx(text: str) -> bool:
    """Whether a text is a whole PTX file, or a kernel that was cut out of one."""
    return _has(text, "version") and _has(text, "target") or ".entry" in text and bool(_FUNCTION.search(text))


def _has(text: str, directive: str) -> bool:
    return f".{directive}" in text and bool(re.search(rf"^[ \t]*\.{directive}\s", text, re.MULTILINE))


def read(text: str, arch: Arch | None, name: str) -> ModuleInfo:
    """Compile PTX for `arch`, or by default for its own target. `name` is its file name in the line table."""
    notes = []
    name = writable(name)
    if arch is None:
        target = re.search(r"^\s*\.target\s+(sm_\d+[af]?)", text, re.MULTILINE)
        arch = Arch.parse(target[1]) if target and int(target[1][3:].rstrip("af")) >= OLDEST_TARGET else DEFAULT_ARCH
        if not target or target[1] != str(arch):
            notes.append(f"compiled for {arch} (--arch chooses another)")
    source = _with_header(_with_lines(linkable(text), name), arch)
    linked = linker.link([(linker.PTX, source.encode())], arch, ["-lineinfo"])
    kernels = cubin.kernels(linked.cubin)
    return ModuleInfo(with_ptx(kernels, source) or kernels, (*notes, *warnings_in(linked.log)), {name: text})


def linkable(text: str) -> str:
    """Rewrite PTX so that the linker accepts it: in ASCII, even in its comments, and of version 3.1 or later."""
    in_ascii = _FILE.sub(lambda found: found[1] + _in_ascii(found[2]), text).encode("ascii", "replace").decode()
    return _UNLINKABLE_VERSION.sub(r"\g<1>3.1", in_ascii)


def warnings_in(log: str) -> list[str]:
    """Return ptxas's warnings from a compiler's log. It calls those about performance `info`, with a number."""
    found = dict.fromkeys(re.findall(r"^ptxas.*?\b(?:warning\s*:|info\s*: (?=\(C\d+\)))\s*(.*)", log, re.MULTILINE))
    return [f"ptxas warns: {text}" for text in list(found)[:_MOST_WARNINGS]]


def _with_header(text: str, arch: Arch) -> str:
    """Add `.version`, `.target` and `.address_size` to a paste that lacks them. Every line keeps its number."""
    if _has(text, "version") and _has(text, "target"):
        return text
    version = re.search(r"^[ \t]*\.version\s+(\d+\.\d+)", text, re.MULTILINE)
    rest = re.sub(r"(?m)^[ \t]*\.(?:version|target|address_size)\s.*", "", text)
    return f".version {version[1] if version else tools.ptx_version(arch)} .target {arch} .address_size 64 {rest}"


def _with_lines(text: str, name: str) -> str:
    """Add `.loc` directives that make the PTX its own source file, unless it already names its sources."""
    if _FILE.search(text):
        return text
    # A paste may have locations without the table of files, or the names of inlined functions, that they refer to.
    lines = re.sub(r"(?m)^[ \t]*\.loc\s.*", "", text).split("\n")
    previous = "{"
    for index, line in enumerate(lines):
        if re.match(r"\s*(?:@!?%?\w+\s+)?[a-z][\w.:]*\s.*;", line) and previous[-1] in ";{}:":
            lines[index] = f".loc 1 {index + 1} 1 {line}"
        previous = line.split("//")[0].strip() or previous
    return "\n".join(lines) + f"\n.file 1 {quoted(name)}\n"


def writable(name: str) -> str:
    """Replace the characters that the PTX assembler does not accept in a file name."""
    return re.sub(r'["\\\x00-\x1f]', "_", name)


def quoted(path: str) -> str:
    """Spell a path as a string literal of C or of PTX."""
    return '"' + _in_ascii(writable(path)) + '"'


def _in_ascii(text: str) -> str:
    return "".join(chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}" for byte in os.fsencode(text))


def with_file_renamed(text: str, old: str, new: str) -> str:
    """Change the path `old` to `new` in the `.file` directives, and normalise the other paths."""

    def rename(found: re.Match[str]) -> str:
        path = os.fsdecode(found[2][1:-1].encode().decode("unicode_escape").encode("latin-1"))
        return found[1] + quoted(new if path == old else os.path.normpath(path))

    return _FILE.sub(rename, text)


def with_ptx(kernels: Sequence[KernelInfo], text: str) -> tuple[KernelInfo, ...]:
    """Attach to kernels the PTX that they were compiled from, and take parameter types from it.

    The PTX says which parameters are floats, which an `extern "C"` name does not.
    """
    declared = {name: _PARAMETER.findall(parameters) for name, parameters in _ENTRY.findall(text)}
    has_types = ".debug_info" in text
    typed = []
    for kernel in kernels:
        declarations = declared.get(kernel.name, [])
        parameters = kernel.parameters or ()
        if len(declarations) == len(parameters):
            parameters = tuple(_typed(p, *declaration) for p, declaration in zip(parameters, declarations, strict=True))
        read_declared = functools.partial(_declared, text, kernel.name) if has_types else kernel.read_declared
        typed.append(replace(kernel, parameters=parameters, ptx=text, read_declared=read_declared))
    return tuple(typed)


def _typed(parameter: Parameter, alignment: str, kind: str, bits: str, pointer: str, array: str) -> Parameter:
    """Give a parameter the type that its PTX declaration implies, unless it has a better one already.

    A `.b32` may be anything, and a `.u32` may have either sign. A structure is declared as an array of bytes.
    """
    type = parameter.type
    if type is not None and not isinstance(type, Opaque):
        return parameter
    if array:
        return replace(
            parameter, type=Opaque(type.name if type else "a structure", parameter.size, int(alignment or 1))
        )
    if pointer:
        return replace(parameter, type=Pointer())
    if kind == "f":
        return replace(parameter, type=Scalar(f"f{bits}"))
    is_enumeration = type is not None
    return replace(parameter, type=Scalar(f"b{bits}")) if kind != "b" or is_enumeration else parameter


def _declared(text: str, symbol: str) -> list[DeclaredParameter]:
    from warplens.readers.binary import dwarf

    return dwarf.from_ptx(text).get(symbol, [])
