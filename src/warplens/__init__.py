"""Run NVIDIA GPU machine code (SASS) on a CPU, bit for bit, and see what the hardware hides."""

import importlib
from typing import TYPE_CHECKING

from warplens.errors import ArgumentWarning, Error, HazardError, InputError, KernelFault, UnsupportedError

if TYPE_CHECKING:
    from warplens.api.assembling import assemble
    from warplens.api.kernel import Kernel
    from warplens.api.module import Module, load, loads
    from warplens.checks.finding import Finding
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
    "Surface",
    "TensorMap",
    "Texture",
    "UnsupportedError",
    "assemble",
    "load",
    "loads",
]


# These names are imported on first use, so that the command can prepare the process before NumPy is loaded.
_DEFINED_IN = {"Kernel": "api.kernel", "Finding": "checks.finding", "TensorMap": "launch.arguments.tensor_maps"}
_DEFINED_IN["assemble"] = "api.assembling"
_DEFINED_IN |= dict.fromkeys(("Module", "load", "loads"), "api.module") | dict.fromkeys(
    ("Surface", "Texture"), "launch.arguments.textures"
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _DEFINED_IN:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(importlib.import_module(f"{__name__}.{_DEFINED_IN[name]}"), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
