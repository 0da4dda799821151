"""Collect the instruction words that compilers really emit, from libraries' kernels and from the project's own."""

import random
import zlib

import numpy as np

from harness import ROOT
from harness.ptx import statements as ptx
from tools.corpus import libraries
from warplens.encoding.patterns import SCHEDULING
from warplens.program.arch import Arch
from warplens.readers.binary import cubin, elf

LIBRARIES = (*libraries.LIBRARIES, "cublas.", "curand.", "nccl.")
OWN_CUBINS = ROOT / "tests"
WORD = np.dtype([("low", "<u8"), ("high", "<u8")])
BYTES_FROM_A_LIBRARY, BYTES_FROM_A_CUBIN = 48 << 20, 1 << 20


def is_held_out(name):
    """Return whether a kernel is in the third that the tables are tested on, and not made from."""
    return zlib.crc32(name.encode()) % 3 == 0


def all_code(image):
    file = elf.Elf(image)
    return (file.contents(each) for each in file.sections if each.name.startswith(".text."))


def code_of(image, chooser):
    """Yield the code of randomly chosen kernels of a cubin, up to a limit, leaving out the held-out ones."""
    file = elf.Elf(image)
    sections = [each for each in file.sections if each.name.startswith(".text.") and not is_held_out(each.name[6:])]
    chooser.shuffle(sections)
    size = 0
    for section in sections:
        yield file.contents(section)
        size += section.size
        if size > BYTES_FROM_A_CUBIN:
            break


def library_code(path, arch):
    chooser = random.Random(arch)
    images = libraries.cubins(path)[arch]
    size = 0
    for image in chooser.sample(images, len(images)):
        for code in code_of(image.read(), chooser):
            size += len(code)
            yield code
        if size > BYTES_FROM_A_LIBRARY:
            break


def distinct(words):
    """Remove duplicate words. Sorting by a hash is several times quicker, and a collision only loses a word."""
    _, positions = np.unique(words["low"] * np.uint64(0x9E3779B97F4A7C15) + words["high"], return_index=True)
    return words[positions]


def own_code(arch):
    """Yield the code of the tests' cubins and of every kind of PTX statement, which has the rarer instructions."""
    images = {path.read_bytes() for path in OWN_CUBINS.rglob("*.cubin")}
    for target in (name for name in ptx.ARCHS if Arch.parse(name).number == arch):
        images |= {kernel.image for _, kernel in ptx.compiled(target, list(ptx.statements()))}
    return (code for image in sorted(images) if cubin.arch_of(image).number == arch for code in all_code(image))


def batches(folder, arch):
    """Yield an array of words for each library under a folder, and one for the project's own code."""
    paths = [path for name in LIBRARIES for path in sorted(folder.rglob(f"lib{name}*so*"))]
    for code in (*(library_code(path, arch) for path in paths), own_code(arch)):
        yield np.frombuffer(b"".join(code), WORD).copy()


def collect(folder, archs):
    """Return the distinct words of some architectures, with their scheduling bits cleared."""
    found = []
    for words in (words for arch in archs for words in batches(folder, arch)):
        words["high"] &= ~np.uint64(SCHEDULING >> 64)
        found.append(distinct(words))
    return distinct(np.concatenate(found))
