"""Make new machine code safe to run. On AArch64, a core may go on fetching what an address held before."""

import ctypes
import functools

from warplens.native.intrinsics import fence
from warplens.native.processors import IS_SUPPORTED, IS_X86, this_processor

_SYNCHRONIZE_CORES, _REGISTER = 1 << 5, 1 << 6
"""The commands `MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE` and `MEMBARRIER_CMD_REGISTER_...` of the same name."""


def synchronize_cores() -> None:
    """Have each running thread of this process discard the instructions and the data that it has fetched ahead.

    Call this between making code and giving its address to such a thread. LLVM's linker only flushes the caches.
    """
    if IS_SUPPORTED and not IS_X86:
        _register()
        _membarrier(_SYNCHRONIZE_CORES)
        fence()  # A sandbox may forbid the system call.


@functools.cache
def _register() -> None:
    _membarrier(_REGISTER)


def _membarrier(command: int) -> None:
    ctypes.CDLL(None).syscall(*map(ctypes.c_long, (this_processor().system_calls["membarrier"], command, 0, 0)))
