"""The versions that the stand-ins report, which are those of the release of CUDA that the program is built for."""

import ctypes
import os

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.status import require

_FILES = {
    "CUBLAS": {12: "libcublasLt.so.12", 13: "libcublasLt.so.13"},
    "CUFFT": {12: "libcufft.so.11", 13: "libcufft.so.12"},
    "CUPTI": {12: "libcupti.so.12", 13: "libcupti.so.13"},
    "CUSOLVER": {12: "libcusolver.so.11", 13: "libcusolver.so.12"},
}
"""NVIDIA's files, for the libraries whose major version depends on the release. They have the prefixes of macros."""


def _is_loaded(soname: str) -> bool:
    try:
        return bool(ctypes.CDLL(soname, os.RTLD_NOLOAD))
    except OSError:
        return False


def release_of(library: str) -> int:
    """Return the newest release from which the program has loaded NVIDIA's library, or the current one."""
    loaded = (release for release, soname in _FILES.get(library, {}).items() if _is_loaded(soname))
    return max(loaded, default=abi.RELEASE)


def version_parts(library: str) -> list[int]:
    """Return the major version, the minor version and the patch level."""
    release = release_of(library)
    return [abi.constant(f"{library}_VER_{part}", release) for part in ("MAJOR", "MINOR", "PATCH")]


def version_number(library: str, major_unit: int = 1000) -> int:
    major, minor, patch = version_parts(library)
    return major_unit * major + 100 * minor + patch


def version_part(which: int, library: str) -> int:
    """Answer a library's `GetProperty`. Any property but a part of the version is an invalid value."""
    require(C.MAJOR_VERSION <= which <= C.PATCH_LEVEL)
    return version_parts(library)[which]
