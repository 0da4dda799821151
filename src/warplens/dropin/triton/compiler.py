"""Triton asks every backend for a compiler. This one supports no target, so that NVIDIA's compiler is used."""

from typing import Any

from triton.backends.nvidia import compiler


class Unused(compiler.CUDABackend):  # type: ignore[misc]
    @staticmethod
    def supports_target(target: Any) -> bool:
        return False
