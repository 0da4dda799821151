"""A Triton driver that is active under `warplens exec` or `pytest --warplens`, unless PyTorch for CUDA is imported.

With PyTorch for CUDA, Triton's NVIDIA driver runs unchanged on the stand-in for CUDA.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

from triton.backends import driver
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver as nvidia

from warplens.dropin.coverage import recorder
from warplens.dropin.session import VARIABLE, settings
from warplens.dropin.triton import autotuning, benchmarks, signatures


class Driver(driver.DriverBase):  # type: ignore[misc]
    @classmethod
    def is_active(cls) -> bool:
        torch = sys.modules.get("torch")
        return VARIABLE in os.environ and not (torch and torch.version.cuda)

    def __init__(self) -> None:
        from warplens.dropin import entry
        from warplens.dropin.triton import launcher

        launcher.accept_numpy_arrays()
        self.utils = launcher.Utilities()
        self.launcher_cls = launcher.Launcher
        self._arch = entry.system().arch

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self._arch.number, 32)

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return divmod(self._arch.number, 10)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def map_python_to_cpp_type(self, ty: str) -> str:
        return str(nvidia.ty_to_cpp(ty))

    def get_benchmarker(self) -> Callable[..., Any]:
        return autotuning.measure


if VARIABLE in os.environ:  # Triton allows only one active driver, and NVIDIA's would find a GPU.
    nvidia.CudaDriver.is_active = staticmethod(lambda: not Driver.is_active())
    nvidia.CudaDriver.get_benchmarker = Driver.get_benchmarker
    autotuning.follow_session()
    signatures.declare_parameters()
    if settings().time:
        benchmarks.shorten_loops()
    if active_recorder := recorder():
        from warplens.dropin.triton import coverage

        coverage.watch_compiler(active_recorder)
