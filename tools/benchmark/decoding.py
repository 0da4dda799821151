"""Time our decoder and nvdisasm on real kernels' code, placed end to end in one function.

Our decoder is timed in a new process, so that it has to read its table.
"""

import functools
import itertools
import os
import pathlib
import random
import subprocess
import sys
import tempfile

import warplens
from harness import ROOT
from tools import argument_parser
from tools.benchmark._common import seconds
from warplens.assembler.image import EditableCubin
from warplens.encoding import decoder
from warplens.encoding.table import table_of
from warplens.program.arch import Arch
from warplens.readers.binary.elf import Elf
from warplens.readers.toolchain import tools

DECODE = """
import pathlib, sys, time
from warplens.readers.binary.cubin import Cubin
start = time.perf_counter()
Cubin(pathlib.Path(sys.argv[1]).read_bytes()).listing("saxpy")
print(time.perf_counter() - start)"""


def is_in_tables(code):
    try:
        list(decoder.disassemble(code, table_of(Arch.parse("sm_90a"))))
    except decoder.Undecoded:
        return False
    return True


def main():
    argument_parser(__doc__).parse_args()
    files = [Elf(path.read_bytes()) for path in sorted((ROOT / "tests/recorded").glob("*/cubin/sm_90a/*.cubin"))]
    pieces = [file.contents(each) for file in files for each in file.sections if each.name.startswith(".text.")]
    pieces = list(filter(is_in_tables, pieces))
    random.Random(0).shuffle(pieces)
    original = warplens.load(ROOT / "examples/saxpy.cu")["saxpy"].internal.info
    for count in (1000, 200_000):
        code = b""
        for piece in itertools.cycle(pieces):
            code += piece * (len(code + piece) <= 16 * count * 1.02)
            if len(code) >= 16 * count:
                break
        image = EditableCubin(Elf(original.image))
        image[f".text.{original.name}"][:] = code
        with tempfile.NamedTemporaryFile() as file:
            pathlib.Path(file.name).write_bytes(bytes(image))
            ours = [sys.executable, "-c", DECODE.replace("saxpy", original.name), file.name]
            theirs = [tools.nvdisasm(original.arch), "--print-code", "--print-instruction-encoding", file.name]
            environment = os.environ | {"WARPLENS_DECODER": "own"}
            own = min(float(subprocess.check_output(ours, env=environment)) for _ in range(5))
            other = min(
                seconds(functools.partial(subprocess.run, theirs, capture_output=True, check=True)) for _ in range(5)
            )
        print(f"{len(code) // 16:,} instructions: {own:.3f} s, nvdisasm {other:.3f} s: {other / own:.1f} times as fast")
