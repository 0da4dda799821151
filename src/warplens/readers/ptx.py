"""PTX, which nvJitLink compiles."""

import re
from dataclasses import replace

from warplens.program.arch import Arch
from warplens.program.module import Kernel, Module
from warplens.readers import cubin, linker
from warplens.readers.choice import DEFAULT_ARCH

_OLDEST_TARGET = 75
_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)")
_PARAMETER = re.compile(r"\.param\s+(?:\.align\s+\d+\s+)?\.([busf])(\d+)\s+(\.ptr)?[^,\[]*(\[)?")


def is_ptx(text: str) -> bool:
    return ".version" in text and all(
        re.search(rf"^[ \t]*\.{word}\s", text, re.MULTILINE) for word in ("version", "target")
    )


def read(text: str, arch: Arch | None, name: str) -> Module:
    notes = []
    if arch is None:
        target = re.search(r"^\s*\.target\s+(sm_\d+[af]?)", text, re.MULTILINE)
        arch = Arch.parse(target[1]) if target and int(target[1][3:].rstrip("af")) >= _OLDEST_TARGET else DEFAULT_ARCH
        if not target or target[1] != str(arch):
            notes.append(f"compiled for {arch} (--arch chooses another)")
    text = text.encode("ascii", "replace").decode()  # The compiler accepts nothing else, even in comments.
    located = text if re.search(r"^\s*\.loc\s", text, re.MULTILINE) else _with_own_lines(text, name)
    kernels = with_ptx(cubin.kernels(linker.link([(linker.PTX, located.encode())], arch, ["-lineinfo"])), located)
    return Module(kernels, tuple(notes), {name: text})


def _with_own_lines(text: str, name: str) -> str:
    """Make the PTX its own source, so that machine code can point to its lines."""
    lines = text.split("\n")
    for index, line in enumerate(lines):
        if (
            re.match(r"\s*(?:@!?%?\w+\s+)?[a-z][\w.:]*\s.*;", line)
            and lines[index - 1].split("//")[0].strip()[-1:] in ";{}:"
        ):
            lines[index] = f".loc 1 {index + 1} 1 {line}"
    safe = re.sub(r"[^\w./ -]", "_", name, flags=re.ASCII)
    return text if ".file" in text else "\n".join(lines) + f'\n.file 1 "{safe}"\n'


def with_ptx(kernels: tuple[Kernel, ...], text: str) -> tuple[Kernel, ...]:
    """Keep the PTX that kernels came from. It says which parameters are floats, where an `extern "C"` name does not."""
    declared = {name: [_type(*found) for found in _PARAMETER.findall(list)] for name, list in _ENTRY.findall(text)}
    typed = []
    for kernel in kernels:
        types, parameters = declared.get(kernel.name, []), kernel.parameters or ()
        if len(types) == len(parameters):
            parameters = tuple(replace(p, type=p.type or type) for p, type in zip(parameters, types, strict=True))
        typed.append(replace(kernel, parameters=parameters, ptx=text))
    return tuple(typed)


def _type(kind: str, bits: str, pointer: str, array: str) -> str | None:
    """A `.b32` may be anything, and a `.u32` has either sign."""
    return None if array or kind == "b" else "pointer" if pointer else f"f{bits}" if kind == "f" else f"b{bits}"
