"""Compiled kernels to survey: those of cubins, and a sample of those in libraries."""

import pathlib
import random

from warplens.program.arch import Arch
from warplens.readers import Build, cubin, elf, fatbin, read_path

# These keep a survey to minutes, and keep one family of templates from filling it.
LARGEST_CUBIN, KERNELS_PER_CUBIN = 1 << 20, 10


def kernels(paths, archs=(), share=1.0, seed=0):
    """Every kernel of a cubin, and from a library a seeded sample."""
    for path in map(pathlib.Path, paths):
        data = path.read_bytes()
        if elf.is_cubin(data):
            if not archs or cubin.arch_of(data).number in archs:
                yield from read_path(path, None, Build()).kernels
            continue
        chooser = random.Random(seed)
        for image in fatbin.images(data):
            wanted = not image.is_ptx and (not archs or image.arch.number in archs)
            if wanted and max(image.full_bytes, image.stored_bytes) < LARGEST_CUBIN and chooser.random() < share:
                found = cubin.kernels(image.read())
                yield from chooser.sample(found, min(len(found), KERNELS_PER_CUBIN))


def numbers(text):
    return [Arch.parse(name).number for name in text.split(",") if name]
