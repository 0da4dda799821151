"""Run NVIDIA GPU machine code (SASS) on a CPU, bit for bit, and see what the hardware hides."""

import importlib
from typing import TYPE_CHECKING

from warplens.errors import ArgumentWarning, Error, HazardError, InputError, KernelFault, UnsupportedError

if TYPE_CHECKING:
    from warplens.api.assembling import assemble
    from warplens.api.kernel import Kernel
    from warplens.api.module import Module, loads
    from warplens.api.opening import load
    from warplens.api.recorded import RecordedLaunch
    from warplens.api.recording import Recording, record
    from warplens.checks.finding import Finding
    from warplens.dropin.installing import install
    from warplens.launch.arguments.tensor_maps import TensorMap
    from warplens.launch.arguments.textures import Surface, Texture

__all__ = [
    "ArgumentWarning",
    "Error",
    "Finding",
    "HazardError",
    "InputError",
    "Kernel",
    "KernelFault",
    "Module",
    "RecordedLaunch",
    "Recording",
    "Surface",
    "TensorMap",
    "Texture",
    "UnsupportedError",
    "assemble",
    "install",
    "load",
    "loads",
    "record",
]


# These names are imported on first use, so that the command can prepare the process before NumPy is loaded.
_DEFINED_IN = {
    "Finding": "checks.finding",
    "Kernel": "api.kernel",
    "Module": "api.module",
    "RecordedLaunch": "api.recorded",
    "Recording": "api.recording",
    "Surface": "launch.arguments.textures",
    "TensorMap": "launch.arguments.tensor_maps",
    "Texture": "launch.arguments.textures",
    "assemble": "api.assembling",
    "install": "dropin.installing",
    "load": "api.opening",
    "load_ipython_extension": "notebook",
    "loads": "api.module",
    "record": "api.recording",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _DEFINED_IN:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(importlib.import_module(f"{__name__}.{_DEFINED_IN[name]}"), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
