"""Give a Python program a stand-in's function when it looks one up in NVIDIA's file with ctypes.

CuPy links with most functions, and looks the newer ones up. NVIDIA's would crash on a stand-in's handle.
"""

import ctypes
from typing import Any

from warplens.dropin import abi

_PREFIXES = "cublas", "cusolver", "cusparse", "nccl"


def prefer_stand_ins() -> None:
    def look_up(library: ctypes.CDLL, name: str) -> Any:
        found = original(library, name)
        return original(ctypes.CDLL(None), name) if name in abi.FUNCTIONS and name.startswith(_PREFIXES) else found

    original = ctypes.CDLL.__getitem__
    ctypes.CDLL.__getitem__ = look_up  # type: ignore[method-assign]
