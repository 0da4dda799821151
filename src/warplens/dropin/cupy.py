"""Under `--check`, give each of CuPy's arrays an allocation of its own, through CuPy's interface for allocators.

CuPy's pool rounds sizes up and reuses memory, which hides overruns and unwritten values. Its allocator for
`cudaMallocAsync` would not, but peers, other processes and graphs treat that memory differently. So the memory comes
from `cudaMalloc`, as the pool's does, and it is freed in the stream whose later work the pool would give it to.
"""

import contextlib
import functools
import sys
import weakref
from types import ModuleType
from typing import Any

from warplens.dropin.abi import C
from warplens.dropin.loading import imports
from warplens.dropin.model.system import System

CACHING = "an array's overruns and unwritten memory may not be found with a pool of CuPy's: do not set its allocator"


class _Owner:
    """The object that CuPy holds for as long as an array uses the memory."""


class _Allocator:
    """Memory that is allocated or dropped during a capture is never freed, because the graph may use it."""

    def __init__(self, system: System, cupy: ModuleType) -> None:
        self._system = system
        self._cupy = cupy
        self._cuda = cupy.cuda

    def __call__(self, size: int) -> Any:
        cuda = self._cuda
        if not (address := self._allocate(size)):  # The pool has CuPy's empty memory, and its error for too much.
            return self._cupy.get_default_memory_pool().malloc(size)
        owner, device = _Owner(), cuda.runtime.getDevice()
        if not self._system.captures.active:
            weakref.finalize(owner, self._free, address, device, cuda.get_current_stream()).atexit = False
        return cuda.MemoryPointer(cuda.UnownedMemory(address, size, owner, device), 0)

    def _allocate(self, size: int) -> int:
        """Return an address, or zero. Any capture allows this, as it allows the use of a pool that has spare memory."""
        thread = self._system.thread
        mode, thread.capture_mode = thread.capture_mode, C.CU_STREAM_CAPTURE_MODE_RELAXED
        try:
            return int(self._cuda.runtime.malloc(size))
        except self._cuda.runtime.CUDARuntimeError:
            return 0
        finally:
            thread.capture_mode = mode

    def _free(self, address: int, device: int, stream: Any) -> None:
        """Free an array's memory. A failure is ignored, since it only repeats a fault that the program has seen."""
        if not self._system.captures.active:
            with contextlib.suppress(self._cuda.runtime.CUDARuntimeError), self._cuda.Device(device):
                self._cuda.runtime.freeAsync(address, stream.ptr)


def _adapt(system: System, _: ModuleType) -> None:
    """Take the place of the default pool, which CuPy makes its allocator at the end of its import."""
    cupy = sys.modules["cupy"]
    set_allocator = cupy.cuda.set_allocator

    def set_ours(_: object) -> None:
        cupy.cuda.set_allocator = set_allocator
        set_allocator(_Allocator(system, cupy))

    if not hasattr(cupy, "get_default_memory_pool"):
        cupy.cuda.set_allocator = set_ours
    elif cupy.cuda.get_allocator() == cupy.get_default_memory_pool().malloc:
        set_ours(None)


def caches_memory() -> bool:
    """Whether the program has made a pool CuPy's allocator."""
    cuda = sys.modules.get("cupy.cuda")
    return bool(cuda and isinstance(getattr(cuda.get_allocator(), "__self__", None), cuda.MemoryPool))


def prepare(system: System) -> None:
    """Adapt CuPy, whose import may be what has started warplens. It imports `cupy.linalg` once `cupy.cuda` is whole."""
    imports.after_import("cupy.linalg", functools.partial(_adapt, system))
