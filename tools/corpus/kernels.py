"""Compiled kernels to survey: cubins, a sample of libraries' kernels, and generated chains of dependent operations.

The corpus has two parts. Latencies are derived from one, and the other is held out to test them. A library's source
file is in the same part on every architecture.
"""

import collections
import pathlib
import random
import zlib

from harness import chains
from warplens.analysis.scheduling import latencies
from warplens.program.arch import Arch
from warplens.readers import Build, read_path, read_text
from warplens.readers.binary import cubin, elf, fatbin

# These keep a survey to minutes, and keep one family of templates from filling it.
SMALLEST_CUBIN, LARGEST_CUBIN, KERNELS_PER_CUBIN, LONGEST_KERNEL = 6 << 10, 400 << 10, 8, 64 << 10
SURVEYED = "sm_52,sm_61,sm_70,sm_75,sm_80,sm_86,sm_90,sm_100,sm_120"


def add_options(parser):
    parser.add_argument("files", nargs="*", help="cubins and libraries")
    parser.add_argument("--archs", default=SURVEYED)
    parser.add_argument("--cubins", type=int, default=6, help="from each library, for each architecture")
    parser.add_argument("--chains", type=int, default=2, help="generated files, for each architecture")


def kernels(options, held_out):
    """Yield the kernels of one part of the corpus, given the options that `add_options` declares."""
    archs = [Arch.parse(name) for name in options.archs.split(",")]
    wanted = {latencies.data_arch_of(arch) for arch in archs}
    for path in map(pathlib.Path, options.files):
        data = path.read_bytes()
        if not elf.is_cubin(data):
            yield from _sample(data, wanted, options.cubins, held_out)
        elif latencies.data_arch_of(cubin.arch_of(data)) in wanted:
            yield from read_path(path, None, Build()).kernels
    for arch in archs:
        for number in range(options.chains):
            for generate in (chains.source, chains.guarded):
                text = generate(arch, seed=2 * number + held_out)
                yield from read_text(text, arch, Build(compiler="nvrtc"), "chains.cu").kernels


def _sample(library, archs, count, held_out):
    """Yield some kernels from `count` cubins of a library, for each architecture."""
    candidates = collections.defaultdict(list)
    for each in fatbin.fatbins(library):
        for image in each.images:
            fits = SMALLEST_CUBIN < max(image.full_bytes, image.stored_bytes) < LARGEST_CUBIN
            if image.kind is fatbin.ImageKind.CUBIN and fits and latencies.data_arch_of(image.arch) in archs:
                candidates[latencies.data_arch_of(image.arch)].append(image)
    for arch, images in sorted(candidates.items()):
        chooser, taken = random.Random(arch), 0
        for image in chooser.sample(images, len(images)):
            found = cubin.kernels(image.read())
            if found and _is_held_out(found) == held_out:
                sections = elf.Elf(found[0].image).by_name
                short = [kernel for kernel in found if sections[f".text.{kernel.name}"].size <= LONGEST_KERNEL]
                yield from random.Random(taken).sample(short, min(len(short), KERNELS_PER_CUBIN))
                taken += 1
            if taken == count:
                break


def _is_held_out(kernels):
    """Return whether a cubin is in the held-out third. The name of one of its kernels decides."""
    return zlib.crc32(min(kernel.name for kernel in kernels).encode()) % 3 == 0
