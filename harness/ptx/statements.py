"""Expand the lists of PTX statements, and compile a kernel around each statement.

Each is compiled with operands that differ by lane, and with uniform ones, since those take other instructions.
"""

import itertools
import pathlib
import pickle
import re
import subprocess
import tempfile

from harness.toolkit import TOOLKIT, cached_output
from warplens.readers.binary import cubin

ARCHS = ("sm_75", "sm_80", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120a")
TYPES = {"p": "pred", "b": "b8", "h": "b16", "r": "b32", "l": "b64", "q": "b128"}
HEADER = ".version 9.1\n.target {}\n.address_size 64\n"
HEADER_LINES = HEADER.count("\n")


def statements(file="forms.txt"):
    """Yield the statements of a list, with each `<a|b>` expanded."""
    for line in pathlib.Path(__file__).with_name(file).read_text().splitlines():
        if not line.startswith("#"):
            parts = re.split(r"<(.*?)>", line)
            choices = [part.split("|") if position % 2 else [part] for position, part in enumerate(parts)]
            yield from map("".join, itertools.product(*choices))


def filled(text, register):
    """Replace each operand such as `%r` with a register's name, which `register` gives for the operand's kind."""

    def operand(found):
        names = ", ".join(register(found[1]) for _ in range(int(found[2] or 1)))
        return f"{{{names}}}" if found[2] else names

    return re.sub(r"%([pbhrlq])(\d?)\b", operand, text)


def kernel(name, statement, is_uniform):
    """Return a one-line kernel that loads every operand before the statement, and stores it afterwards."""
    kinds = []

    def register(kind):
        kinds.append(kind)
        return f"v{len(kinds) - 1}"

    statement = filled(statement, register)
    source = "param" if is_uniform else "global"
    start = "data" if is_uniform else "place"
    before, after = [], []
    for number, kind in enumerate(kinds):
        before.append(f".reg .{TYPES[kind]} v{number};")
        origin, target = f"[{start}+{16 * number}]", f"[place+{512 + 16 * number}]"
        if kind == "p":
            before.append(f"ld.{source}.b32 word, {origin}; setp.ne.b32 v{number}, word, 0;")
            after.append(f"@v{number} st.global.b32 {target}, 1;")
        else:
            before.append(f"ld.{source}.{TYPES[kind]} v{number}, {origin};")
            after.append(f"st.global.{TYPES[kind]} {target}, v{number};")
    return (
        f".entry {name}(.param .align 16 .b8 data[512], .param .b64 memory) {{ .reg .b64 place; .reg .b32 word; "
        "ld.param.b64 place, [memory]; mov.b32 word, %tid.x; mad.wide.u32 place, word, 1024, place; "
        f"{' '.join(before)} {statement}; {' '.join(after)} }}\n"
    )


def assemble(arch, lines, folder):
    """Return cubins of the lines that ptxas accepts. If ptxas does not say which line is wrong, bisect."""
    while lines:
        (folder / "forms.ptx").write_text(HEADER.format(arch) + "".join(lines))
        command = [TOOLKIT / "bin/ptxas", f"-arch={arch}", "forms.ptx", "-o", "forms.cubin"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if not done.returncode:
            return [(folder / "forms.cubin").read_bytes()]
        wrong = {int(line) - HEADER_LINES - 1 for line in re.findall(r"line (\d+); (?:error|fatal)", done.stderr)}
        if not wrong:
            halves = (lines[: len(lines) // 2], lines[len(lines) // 2 :]) if len(lines) > 1 else ()
            return [image for half in halves for image in assemble(arch, half, folder)]
        lines = [line for number, line in enumerate(lines) if number not in wrong]
    return []


def assembled(arch, lines):
    """Return what `assemble` does, from the cache if it can."""

    def build():
        with tempfile.TemporaryDirectory() as folder:
            return pickle.dumps(assemble(arch, lines, pathlib.Path(folder)))

    return pickle.loads(cached_output([pathlib.Path(__file__).read_bytes(), arch, lines], build))


def compiled(arch, texts):
    """Yield each statement that an architecture accepts with each of its kernels."""
    lines = [kernel(f"k{n}_{int(same)}", text, same) for n, text in enumerate(texts) for same in (False, True)]
    for start in range(0, len(lines), 400):
        for image in assembled(arch, lines[start : start + 400]):
            yield from ((texts[int(each.name[1:-2])], each) for each in cubin.kernels(image))
