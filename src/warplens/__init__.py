"""Run NVIDIA GPU machine code (SASS) on a CPU, bit for bit, and see what the hardware hides."""

from warplens.api.kernel import Kernel
from warplens.api.module import Module, load, loads
from warplens.checks.finding import Finding
from warplens.errors import Error, InputError, KernelFault, UnsupportedError
from warplens.machine.tensor_maps import TensorMap
from warplens.machine.textures import Surface, Texture

__all__ = [
    "Error",
    "Finding",
    "InputError",
    "Kernel",
    "KernelFault",
    "Module",
    "Surface",
    "TensorMap",
    "Texture",
    "UnsupportedError",
    "load",
    "loads",
]
