"""Make the libraries for a session, and the environment in which programs find them."""

import os
from pathlib import Path

from warplens.checks import suppression
from warplens.dropin import abi, pytorch
from warplens.dropin.loading import forwarder
from warplens.dropin.session import Settings
from warplens.program.arch import Arch

SONAMES = (abi.DRIVER, abi.RUNTIME, abi.LIBRARIES)


def _joined(separator: str, *parts: str | None) -> str:
    return separator.join(filter(None, parts))


def prepare(settings: Settings) -> dict[str, str]:
    """Write the libraries into the session's folder, and return what to add to a program's environment."""
    Arch.parse(settings.arch)
    suppression.parse(settings.suppress)
    folder = settings.folder
    for soname in SONAMES:
        forwarder.install(Path(folder), soname)
    settings.log.touch()
    old = os.environ.get
    for_pytorch = pytorch.exact_allocations() if settings.check else {}
    return (
        settings.environment()
        | for_pytorch
        | {
            "LD_LIBRARY_PATH": _joined(os.pathsep, folder, old("LD_LIBRARY_PATH")),
            # Preloading wins over a path that is built into a program, and bare names let the folder's have spaces.
            "LD_PRELOAD": _joined(os.pathsep, *SONAMES, old("LD_PRELOAD")),
            # What the program builds links with these libraries too.
            "LIBRARY_PATH": _joined(os.pathsep, old("LIBRARY_PATH"), folder),
            "CMAKE_LIBRARY_PATH": _joined(os.pathsep, old("CMAKE_LIBRARY_PATH"), folder),
            "NVCC_APPEND_FLAGS": _joined(" ", old("NVCC_APPEND_FLAGS"), "-cudart=shared"),
            "TRITON_LIBCUDA_PATH": folder,
        }
    )
