"""A Triton driver that is active under `warplens exec` or `pytest --warplens`, unless PyTorch for CUDA is imported.

With PyTorch for CUDA, Triton's NVIDIA driver runs unchanged on the stand-in for CUDA.
"""

import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from triton.backends import driver
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver as nvidia

from warplens.dropin.session import VARIABLE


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
        return _measure


def _synchronize() -> None:
    torch = sys.modules.get("torch")
    if torch and torch.version.cuda:
        torch.cuda.synchronize()


def _measure(call: Callable[[], object], quantiles: Sequence[float] | None = None, **_: object) -> Any:
    """Return the predicted milliseconds of one call for the autotuner, or the host's under a check or with no model."""
    from warplens.dropin import entry

    policy = entry.system().policy
    trial: list[float] | None = [] if policy.gpu and not policy.settings.check else None
    _synchronize()
    start = time.perf_counter()
    policy.trial = trial
    try:
        call()
        _synchronize()
    finally:
        policy.trial = None
    milliseconds = 1000 * (time.perf_counter() - start) if trial is None else sum(trial) / 1000
    return [milliseconds] * len(quantiles) if quantiles else milliseconds


if VARIABLE in os.environ:  # Triton allows only one active driver, and NVIDIA's would find a GPU.
    nvidia.CudaDriver.is_active = staticmethod(lambda: not Driver.is_active())
    nvidia.CudaDriver.get_benchmarker = Driver.get_benchmarker
