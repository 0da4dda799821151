"""Make the libraries for a session, and the environment in which programs find them."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from warplens.checks.suppression import Suppressions
from warplens.dropin import abi, gpu_choice, pytorch, smi
from warplens.dropin.loading import forwarder
from warplens.dropin.session import Autotuning, Settings
from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.readers.toolchain import tools

SONAMES = (abi.DRIVER, *abi.RUNTIMES.values(), abi.LIBRARIES, abi.NVML)
_CUTE_LINES = "CUTE_DSL_LINEINFO"


def _joined(separator: str, *parts: str | None) -> str:
    return separator.join(filter(None, parts))


def _for_builds(folder: str) -> dict[str, str]:
    """Return the variables that make builds link with the session's libraries."""
    old = os.environ.get
    variables = {
        "LIBRARY_PATH": _joined(os.pathsep, old("LIBRARY_PATH"), folder),
        "CMAKE_LIBRARY_PATH": _joined(os.pathsep, old("CMAKE_LIBRARY_PATH"), folder),
        "NVCC_APPEND_FLAGS": _joined(" ", old("NVCC_APPEND_FLAGS"), "-cudart=shared"),
    }
    if toolkit := tools.spare_toolkit():
        variables["LIBRARY_PATH"] += f"{os.pathsep}{toolkit / 'lib'}"
    return variables


def _search_path(folder: str) -> str:
    """Return `PATH` with the session's `nvidia-smi` first, and the wheel's nvcc last if there is no other."""
    toolkit = tools.spare_toolkit()
    own = smi.install(Path(folder))
    return _joined(os.pathsep, str(own), *os.get_exec_path(), str(toolkit / "bin") if toolkit else None)


def sessions_parent() -> str:
    """Return the folder for sessions' folders. The loader would split a path at a space or a colon."""
    usual = tempfile.gettempdir()
    return "/tmp" if " " in usual or os.pathsep in usual else usual


def _preloaded(folder: str) -> str:
    """Return `LD_PRELOAD` with the session's libraries, in place of those of any session around this one.

    Full paths win even if a program puts NVIDIA's folder first in `LD_LIBRARY_PATH`, as nvcc does for its tools.
    """
    own = (os.path.join(folder, soname) for soname in SONAMES)
    given = os.environ.get("LD_PRELOAD", "").replace(os.pathsep, " ").split()
    return _joined(os.pathsep, *own, *(path for path in given if os.path.basename(path) not in SONAMES))


def with_usual_autotuning(settings: Settings) -> Settings:
    """Let Triton's autotuner rank by predictions where it can, but a mere check takes one configuration."""
    can_predict = settings.time or gpu_choice.model_of(settings) and not settings.check
    return replace(settings, autotuning=Autotuning.PREDICTED if can_predict else Autotuning.FIRST)


def _validate(settings: Settings) -> None:
    Arch.parse(settings.arch)
    Suppressions(settings.suppress)
    if settings.stats and (settings.check or settings.time):
        raise InputError("--stats combines with neither --check nor --time")
    if settings.time:
        gpu_choice.timed_model(settings)


def write_libraries(folder: Path) -> None:
    for soname in SONAMES:
        forwarder.install(folder, soname)


def prepare(settings: Settings) -> dict[str, str]:
    """Write the libraries into the session's folder, and return what to add to a program's environment."""
    _validate(settings)
    folder = settings.folder
    write_libraries(Path(folder))
    settings.write()
    old = os.environ.get
    for_pytorch = pytorch.exact_allocations() if settings.check else {}
    for_cute = {_CUTE_LINES: old(_CUTE_LINES, "1")} if settings.check or settings.coverage else {}
    return (
        settings.environment()
        | for_pytorch
        | for_cute
        | _for_builds(folder)
        | {
            "LD_LIBRARY_PATH": _joined(os.pathsep, folder, old("LD_LIBRARY_PATH")),
            "LD_PRELOAD": _preloaded(folder),
            "PATH": _search_path(folder),
            "TRITON_LIBCUDA_PATH": folder,
        }
    )
