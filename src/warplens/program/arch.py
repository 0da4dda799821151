"""Facts about each GPU architecture."""

import functools
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass

from warplens.errors import InputError

WARP_SIZE = 32
ALL_LANES = 0xFFFFFFFF
MAX_GRID = ((1 << 31) - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_BLOCK_REGISTERS = 65536
MAX_BLOCK_THREADS = 1024
MAX_CLUSTER_BLOCKS = 16
KIB = 1024
SHARED_GRANULE = 128
TENSOR_LANES = 128
TENSOR_COLUMNS = 512
TENSOR_GRANULE = 32


@dataclass(frozen=True)
class Multiprocessor:
    """The capacity of one SM, from the CUDA C++ Programming Guide's table of compute capabilities."""

    warps: int
    blocks: int
    shared: int
    shared_per_block: int
    registers: int = 65536


_MULTIPROCESSORS = {
    20: Multiprocessor(48, 8, 48 * KIB, 48 * KIB, 32768),
    21: Multiprocessor(48, 8, 48 * KIB, 48 * KIB, 32768),
    30: Multiprocessor(64, 16, 48 * KIB, 48 * KIB),
    32: Multiprocessor(64, 16, 48 * KIB, 48 * KIB),
    35: Multiprocessor(64, 16, 48 * KIB, 48 * KIB),
    37: Multiprocessor(64, 16, 112 * KIB, 48 * KIB, 131072),
    50: Multiprocessor(64, 32, 64 * KIB, 48 * KIB),
    52: Multiprocessor(64, 32, 96 * KIB, 48 * KIB),
    53: Multiprocessor(64, 32, 64 * KIB, 48 * KIB),
    60: Multiprocessor(64, 32, 64 * KIB, 48 * KIB),
    61: Multiprocessor(64, 32, 96 * KIB, 48 * KIB),
    62: Multiprocessor(64, 32, 64 * KIB, 48 * KIB),
    70: Multiprocessor(64, 32, 96 * KIB, 96 * KIB),
    72: Multiprocessor(64, 32, 96 * KIB, 96 * KIB),
    75: Multiprocessor(32, 16, 64 * KIB, 64 * KIB),
    80: Multiprocessor(64, 32, 164 * KIB, 163 * KIB),
    86: Multiprocessor(48, 16, 100 * KIB, 99 * KIB),
    87: Multiprocessor(48, 16, 164 * KIB, 163 * KIB),
    88: Multiprocessor(48, 16, 100 * KIB, 99 * KIB),
    89: Multiprocessor(48, 24, 100 * KIB, 99 * KIB),
    90: Multiprocessor(64, 32, 228 * KIB, 227 * KIB),
    100: Multiprocessor(64, 32, 228 * KIB, 227 * KIB),
    101: Multiprocessor(48, 24, 228 * KIB, 227 * KIB),
    103: Multiprocessor(64, 32, 228 * KIB, 227 * KIB),
    110: Multiprocessor(48, 24, 228 * KIB, 227 * KIB),
    120: Multiprocessor(48, 24, 100 * KIB, 99 * KIB),
    121: Multiprocessor(48, 24, 100 * KIB, 99 * KIB),
}

# Each architecture's nearest relative, whose data it uses where none was derived for it.
_RELATIVES = {50: 52, 53: 52, 60: 61, 62: 61, 72: 70, 86: 80, 87: 86, 88: 86, 89: 86, 101: 100, 103: 100, 110: 100}
_RELATIVES |= {121: 120}

_GENERATIONS = {20: "Fermi", 30: "Kepler", 50: "Maxwell", 60: "Pascal", 70: "Volta", 75: "Turing", 80: "Ampere"}
_GENERATIONS |= {89: "Ada", 90: "Hopper", 100: "Blackwell"}
_PARAMETER_BASES = {20: 0x20, 30: 0x140, 70: 0x160, 90: 0x210, 100: 0x380}

# The offsets in constant bank 0 at which compiled code reads the values that the driver fills in. `launch.constants`
# says what each name holds.
_FERMI = {"shared_window32": 0x0, "local_window32": 0x4, "block_size": 0x8, "grid_size": 0x14}
_KEPLER = {"shared_window32": 0x20, "local_window32": 0x24, "block_size": 0x28, "grid_size": 0x34, "stack_top": 0x44}
_KEPLER |= {"driver_constants": 0xF0, "dynamic_shared": 0x114}
_MAXWELL = _FERMI | {"stack_top": 0x20, "grid_id": 0x28, "grid_workspace": 0x34, "user_constants": 0xD0}
_MAXWELL |= {"dynamic_shared": 0xFC}
_PASCAL = _MAXWELL | {"window32_high_words": 0x100, "clock_retries": 0x10C}
_VOLTA = {"block_size": 0x0, "grid_size": 0xC, "shared_window": 0x18, "local_window": 0x20, "stack_top": 0x28}
_VOLTA |= {"dynamic_shared": 0x2C, "grid_id": 0x30, "driver_constants": 0x40, "user_constants": 0x50}
_VOLTA |= {"grid_workspace": 0x8C, "multiprocessors": 0x10C}
_AMPERE = _VOLTA | {"reserved_shared": 0x114, "memory_descriptor": 0x118, "reserved_range": 0x120}
_HOPPER = {"block_size": 0x0, "grid_size": 0xC, "shared_window": 0x18, "local_window": 0x20, "stack_top": 0x28}
_HOPPER |= {"dynamic_shared": 0x2C, "grid_id": 0x30, "grid_workspace": 0x44, "user_constants": 0xD0}
_HOPPER |= {"multiprocessors": 0x10C, "reserved_shared": 0x114, "all_shared": 0x13C, "cluster_size": 0x144}
_HOPPER |= {"cluster_size_inverse": 0x150, "cluster_count": 0x15C, "cluster_blocks": 0x188, "parameters": 0x198}
_HOPPER |= {"driver_constants": 0xC0}
_HOPPER |= {"memory_descriptor": 0x208, "has_clusters": 0x140, "reserved_range": 0x68}
_BLACKWELL = {"user_constants": 0x120, "grid_id": 0x140, "reserved_shared": 0x16C, "grid_workspace": 0x254}
_BLACKWELL |= {"cluster_size": 0x2A0, "dynamic_shared": 0x2AC, "cluster_size_inverse": 0x2B0, "all_shared": 0x2BC}
_BLACKWELL |= {"cluster_count": 0x2C0, "cluster_blocks": 0x2CC, "multiprocessors": 0x2D0, "local_window": 0x2F8}
_BLACKWELL |= {"parameters": 0x348, "memory_descriptor": 0x358, "block_size": 0x360, "grid_size": 0x370}
_BLACKWELL |= {"stack_top": 0x37C, "has_clusters": 0x36C, "reserved_range": 0x278}
_DRIVER_SLOTS = {20: _FERMI, 30: _KEPLER, 50: _MAXWELL, 60: _PASCAL, 70: _VOLTA, 80: _AMPERE, 90: _HOPPER}
_DRIVER_SLOTS |= {100: _BLACKWELL}


@dataclass(frozen=True)
class Arch:
    """An architecture: `sm_90a` has the number 90 and the suffix `a`."""

    number: int
    suffix: str = ""

    @staticmethod
    def parse(name: str) -> "Arch":
        found = re.fullmatch(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)([af]?)", str(name).strip().lower())
        if not found or int(found[1] + found[2]) not in _MULTIPROCESSORS:
            known = ", ".join(f"sm_{number}" for number in _MULTIPROCESSORS)
            raise InputError(f"unknown architecture {name!r}; expected one of {known}")
        return Arch(int(found[1] + found[2]), found[3])

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"

    def runs_on(self, gpu: "Arch") -> bool:
        """Whether machine code for this architecture runs on `gpu`.

        Code runs on the later members of its family, unless the suffix `a` ties it to one architecture's features.
        """
        if self.suffix == "a":
            return self.number == gpu.number
        return self.number // 10 == gpu.number // 10 and self.number <= gpu.number

    def nearest_in(self, numbers: Container[int]) -> int | None:
        """Choose whose data to use: this architecture's if `numbers` has it, or else its nearest relative's."""
        number: int | None = self.number
        while number is not None and number not in numbers:
            number = _RELATIVES.get(number)
        return number

    @functools.cached_property
    def generation(self) -> str:
        return _GENERATIONS[self._newest(_GENERATIONS)]

    @property
    def multiprocessor(self) -> Multiprocessor:
        return _MULTIPROCESSORS[self.number]

    @property
    def parameter_base(self) -> int:
        """The offset in constant bank 0 of a kernel's first parameter."""
        return _PARAMETER_BASES[self._newest(_PARAMETER_BASES)]

    @property
    def driver_slots(self) -> Mapping[str, int]:
        """The offset in constant bank 0 of each value that the driver fills in."""
        return _DRIVER_SLOTS[self._newest(_DRIVER_SLOTS)]

    @property
    def independent_threads(self) -> bool:
        """Whether lanes have their own program counters, in place of a reconvergence stack."""
        return self.number >= 70

    @property
    def instruction_bytes(self) -> int:
        return 16 if self.number >= 70 else 8

    @property
    def bundle_bytes(self) -> int | None:
        """The distance between control words, where they have slots of their own in the code."""
        return None if self.number < 30 or self.number >= 70 else 64 if self.number < 50 else 32

    @property
    def uniform_registers(self) -> int:
        """The number of uniform registers that a warp has."""
        return 0 if self.number < 75 else 63 if self.number < 100 else 255

    @property
    def reserved_shared(self) -> int:
        """The bytes of shared memory that the system takes from each block."""
        return KIB if self.number >= 80 else 0

    @property
    def shared_base(self) -> int:
        """The address of the first byte of a kernel's own shared memory."""
        return KIB if self.number >= 90 else 0

    def _newest(self, table: Mapping[int, object]) -> int:
        """Return the table's last key that is no later than this architecture."""
        return max(number for number in table if number <= self.number)


ARCHITECTURES = tuple(map(Arch, _MULTIPROCESSORS))
