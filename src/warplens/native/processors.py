"""What differs between Linux on x86-64 and on AArch64, outside the code that LLVM generates."""

import platform
import struct
import sys
from typing import NamedTuple

from warplens.errors import InputError


class Processor(NamedTuple):
    """A family of processors, under the name that `platform.machine` gives it."""

    name: str
    elf_machine: int
    import_relocation: int
    """The type of the ELF relocation by which the dynamic loader stores a symbol's address."""
    jump_code: tuple[bytes, bytes]
    """The code before and after the address in a jump. It changes no register that holds an argument."""
    function_alignment: int
    """Compilers start each function at a multiple of this, so a jump may reach into the padding after a short one."""
    system_calls: dict[str, int]

    def jump(self, target: int) -> bytes:
        """Return the code of a jump to any address."""
        return struct.pack("<Q", target).join(self.jump_code)


X86_64 = Processor(
    name="x86_64",
    elf_machine=62,
    import_relocation=6,
    jump_code=(b"\x48\xb8", b"\xff\xe0"),  # mov rax, target; jmp rax
    function_alignment=16,
    system_calls={"futex": 202, "perf_event_open": 298, "membarrier": 324},
)
AARCH64 = Processor(
    name="aarch64",
    elf_machine=183,
    import_relocation=1025,
    jump_code=(struct.pack("<2I", 0x58000050, 0xD61F0200), b""),  # ldr x16, .+8; br x16
    function_alignment=4,
    system_calls={"futex": 98, "perf_event_open": 241, "membarrier": 283},
)
PROCESSORS = {processor.name: processor for processor in (X86_64, AARCH64)}
IS_X86 = platform.machine() == X86_64.name
IS_SUPPORTED = sys.platform == "linux" and platform.machine() in PROCESSORS


def this_processor() -> Processor:
    if not IS_SUPPORTED:
        raise InputError("this needs Linux on x86-64 or on AArch64")
    return PROCESSORS[platform.machine()]
