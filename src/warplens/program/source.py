"""Source lines, and which of them are in the user's own code and not in a library's header."""

import functools
import re
import sys
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

# Where toolkits, wheels, distributions and NVIDIA's template libraries keep their headers.
_LIBRARY = re.compile(
    r"/bin/+\.\./+include/|/targets/[\w-]+-(?:linux|qnx)/+include/|/nvidia/+(?:cu\d+|cuda_\w+)/|^/usr/include/"
    r"|^/(?:usr/local|opt)/cuda[\w.-]*/|/NVIDIA GPU Computing Toolkit/|/triton/language/"
    r"|/nvidia_cutlass_dsl/|/cuda/tile/"
    r"|/(?:cccl|cub/cub|thrust/thrust|include/(?:cub|thrust|cuda|cute|cutlass))/"
)
# Inductor names a file by its hash, in a folder that has the hash's first two letters, wherever its cache is.
_GENERATED = re.compile(r"/torchinductor_|/([a-z2-7]{2})/c\1[a-z2-7]{49}\.py$")


class SourceLine(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{short_name(self.file)}:{self.line}"


def short_name(file: str) -> str:
    """Return a file's name without its folder. A notebook's cell, which IPython gives a made-up file, is `In[N]`."""
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    compiler = getattr(get_shell and get_shell(), "compile", None)
    label = compiler.format_code_name(file) if compiler and hasattr(compiler, "format_code_name") else None
    return str(label[1]) if label else PurePath(file).name


Frames = tuple[SourceLine, ...]
"""A stack of source lines: a line, then the call that it was inlined at, and so on outwards."""


@functools.lru_cache(maxsize=4096)
def is_library(file: str) -> bool:
    """Whether a path is that of a toolkit's or a library's header."""
    return bool(_LIBRARY.search(file.replace("\\", "/")))


def is_generated(file: str) -> bool:
    """Whether a path is that of code which `torch.compile` has written."""
    return bool(_GENERATED.search(file))


def own_depth(frames: Sequence[SourceLine]) -> int:
    """Return the position of the innermost frame that is in the user's code.

    If every frame is in a library, the kernel itself belongs to the library, and the position is 0.
    """
    return next((depth for depth, frame in enumerate(frames) if not is_library(frame.file)), 0)


def own_line(frames: Sequence[SourceLine]) -> SourceLine | None:
    """Return the innermost frame that is in the user's code, or None if there are no frames."""
    return frames[own_depth(frames)] if frames else None


def beneath(frames: Frames) -> Frames:
    """Return the library frames that the user's line calls into, outermost first."""
    return frames[: own_depth(frames)][::-1]


def callers(frames: Frames) -> Frames:
    """Return the frames that lead to the user's line, innermost first."""
    return frames[own_depth(frames) + 1 :]
