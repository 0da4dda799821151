"""The driver. It is active only under `warplens exec` or `pytest --warplens`."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any

from triton.backends import driver
from triton.backends.compiler import GPUTarget

from warplens.dropin.session import VARIABLE


class Driver(driver.DriverBase):  # type: ignore[misc]
    @classmethod
    def is_active(cls) -> bool:
        return VARIABLE in os.environ

    def __init__(self) -> None:
        from warplens.dropin import device
        from warplens.dropin.triton import launcher

        launcher.accept_numpy_arrays()
        self.utils, self.launcher_cls, self._arch = launcher.Utilities(), launcher.Launcher, device.arch()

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
        from triton.backends.nvidia.driver import ty_to_cpp

        return str(ty_to_cpp(ty))

    def get_benchmarker(self) -> Callable[..., Any]:
        """The autotuner gets the host's time for one run."""

        def measure(call: Callable[[], object], quantiles: Sequence[float] | None = None, **_: object) -> Any:
            start = time.perf_counter()
            call()
            milliseconds = 1000 * (time.perf_counter() - start)
            return [milliseconds] * len(quantiles) if quantiles else milliseconds

        return measure
