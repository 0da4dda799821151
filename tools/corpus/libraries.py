"""Find the cubins in NVIDIA's and PyTorch's libraries, and sample them."""

import collections
import functools
import itertools
import mmap
import pathlib
import random
from typing import NamedTuple

from warplens.readers.binary import fatbin

LIBRARIES = ("torch_cuda.", "cublasLt.", "cudnn", "cusparse.", "cusparseLt.", "cusolver.", "cufft.")


class Pick(NamedTuple):
    """A cubin, by its position among a file's for an architecture, and a number that chooses one of its kernels."""

    arch: int
    path: pathlib.Path
    position: int
    choice: float


@functools.cache
def cubins(path):
    """Return a library's stored cubins, by architecture number."""
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    found = collections.defaultdict(list)
    for image in (image for each in fatbin.fatbins(data) for image in each.images):
        if image.kind is fatbin.ImageKind.CUBIN:
            found[image.arch.number].append(image)
    return found


def picks(folder, arch, seed):
    """Yield random choices of a kernel without end, from each library in turn."""
    chooser = random.Random(f"{seed} {arch}")
    files = [sorted(folder.rglob(f"lib{name}*so*")) for name in LIBRARIES]
    pools = [[(path, i) for path in paths for i in range(len(cubins(path)[arch]))] for paths in files]
    for pool in itertools.cycle(filter(None, pools)):
        yield Pick(arch, *chooser.choice(pool), chooser.random())


def add_options(parser, archs, kernels):
    """Declare the options of a tool that samples libraries, with their defaults."""
    parser.add_argument("folder", type=pathlib.Path, help="where NVIDIA's and PyTorch's wheels are unpacked")
    parser.add_argument("--archs", default=archs)
    parser.add_argument("--kernels", type=int, default=kernels, help="for each architecture")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
