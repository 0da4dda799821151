"""The processor that code is compiled for."""

import functools
from dataclasses import dataclass

import llvmlite.binding as llvm

from warplens import settings
from warplens.errors import InputError
from warplens.native.processors import IS_X86

# WARPLENS_CPU=x86-64-v3 compiles for less than the host has, to test and measure what other machines will run.
_LEVELS = {"x86-64-v3": "+avx2", "x86-64-v4": "+avx2,+avx512f"}


@dataclass(frozen=True)
class Host:
    """A target for LLVM: its triple, the processor's name, and the features with commas between them."""

    triple: str
    cpu: str
    features: str

    @staticmethod
    def baseline(processor: str) -> "Host":
        """Return the target whose code runs on Linux with any processor of a family, such as `aarch64`."""
        return Host(f"{processor}-unknown-linux-gnu", "generic", "")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_avx512(self) -> bool:
        return "+avx512f" in self.features.split(",")

    @property
    def vector_lanes(self) -> int:
        """The number of 32-bit lanes in the vectors that code is generated for."""
        return self.permute[0] if self.permute else 8

    @property
    def vector_registers(self) -> int:
        """The number of vectors of `vector_lanes` lanes that the processor's registers hold."""
        return 2 * self.vector_lanes

    @property
    def permute(self) -> tuple[int, str] | None:
        """The lane count and the name of the intrinsic that permutes a vector of words, or None if there is none."""
        if self.has_avx512:
            return 16, "llvm.x86.avx512.permvar.si.512"
        return (8, "llvm.x86.avx2.permd") if "+avx2" in self.features.split(",") else None


@functools.cache
def host() -> Host:
    """Return this machine's processor, or the lesser one that `WARPLENS_CPU` names."""
    level = settings.choice("WARPLENS_CPU", _LEVELS)
    if not (level or IS_X86):
        # All Arm processors get the code that is tested. A core's name may imply SVE, which a virtual machine can hide.
        return Host(llvm.get_process_triple(), "generic", "")
    features = llvm.get_host_cpu_features().flatten()
    if not level:
        return Host(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    for feature in _LEVELS[level].split(","):
        if feature not in features.split(","):
            raise InputError(f"WARPLENS_CPU is {level!r}, but this processor lacks {feature[1:].upper()}")
    return Host(llvm.get_process_triple(), level, _LEVELS[level])
