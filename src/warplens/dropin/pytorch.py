"""Make PyTorch use its own kernels in place of cuDNN's and give each tensor an allocation, through its own switches.

Programs and test suites turn cuDNN back on, so the functions that set its switches are replaced as well.
"""

import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING

from warplens.dropin.loading import objects, state

if TYPE_CHECKING:
    from warplens.dropin.checking.stacks import HostStack

CACHING = (
    "a tensor's overruns and unwritten memory are not found with PyTorch's native allocator: leave its backend unset"
)
WITHOUT_CUDA = "this PyTorch was built without CUDA, so its own operators run on the CPU"
_ALLOCATOR_VARIABLES = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
NEEDLESS_RECORD = "Called record_stream on tensor whose original creation stream matches"
"""The start of a warning that only the `cudaMallocAsync` backend gives, and that PyTorch's own DDP causes."""
_FSDP = "/torch/distributed/fsdp/"
_SWITCHES = ("_set_cudnn_enabled", "_set_sdp_use_cudnn")


class _ImportHook:
    """A finder that finds no module. It sets each switch after PyTorch defines it and before PyTorch reads it."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == "torch.backends":
            _set_switches(sys.modules["torch._C"])
        elif name == "torch._inductor.compile_fx":
            _use_plain_graphs()
        return None


def _set_switches(core: ModuleType) -> None:
    """Turn off cuDNN, and run backward passes on the thread that asks for them.

    A thread that waits for autograd's own thread runs no signal handlers, so no time-out could end a long pass.
    """
    if set_multithreading := getattr(core, "_set_multithreading_enabled", None):
        set_multithreading(False)
    for name in _SWITCHES:
        if switch := getattr(core, name, None):
            switch(False)
            setattr(core, name, lambda wanted, switch=switch: switch(False))


def _use_plain_graphs() -> None:
    """Turn off the graph trees of `torch.compile`, unless the native allocator that they need is in use."""
    if sys.modules["torch.cuda"].get_allocator_backend() != "native":
        sys.modules["torch._inductor.config"].triton.cudagraph_trees = False


def exact_allocations() -> dict[str, str]:
    """Return the variables that select PyTorch's `cudaMallocAsync` backend, unless the user has chosen one.

    That backend allocates each tensor's exact size, and frees it in stream order.
    """
    given = {name: os.environ[name] for name in _ALLOCATOR_VARIABLES if os.environ.get(name)}
    if any("backend" in options for options in given.values()):
        return {}
    backend = "backend:cudaMallocAsync"
    return {name: f"{options},{backend}" for name, options in given.items()} or {_ALLOCATOR_VARIABLES[1]: backend}


def silence_allocator() -> None:
    """Hide the warning that the program gets only because `--check` has changed its allocator."""
    warnings.filterwarnings("ignore", NEEDLESS_RECORD)


def caches_memory() -> bool:
    """Whether PyTorch uses its native allocator, which hides the bounds of its tensors."""
    cuda = sys.modules.get("torch.cuda")
    ask = getattr(cuda, "get_allocator_backend", None)
    return bool(cuda and ask and cuda.is_initialized() and ask() == "native")


def live_tensors() -> dict[int, list[tuple[int, int]]]:
    """Return the address and the size of the tensors in each allocation of PyTorch's native allocator.

    A graph's allocations have none, since its kernels use tensors that no longer exist. The allocator is not asked
    while another thread is in a call, because that thread may hold the allocator's lock and be waiting for ours.
    """
    if not caches_memory():
        return {}
    if sum(library.calls_in_progress for library in state.attached) > 1:
        return defaultdict(list)
    found = {}
    for segment in sys.modules["torch.cuda"].memory_snapshot():
        is_known = not segment["is_expandable"] and not any(segment["segment_pool_id"])
        blocks = (block for block in segment["blocks"] if is_known and block["state"] != "inactive")
        found[segment["address"]] = [(block["address"], block["requested_size"]) for block in blocks]
    return found


def is_sharding(stack: "HostStack") -> bool:
    """Whether FSDP has made the allocation with this stack, which only `--check` records.

    FSDP is written for the native allocator, which gives freed memory only to later work in the same stream. So it
    frees a tensor that another stream still uses, and makes the tensor's stream wait just before that later work.
    """
    return any(_FSDP in code.co_filename for code, _ in stack.in_python)


def is_allocator_calling() -> bool:
    """Whether the current CUDA call comes from PyTorch's allocators, and not from its handler of a failed call."""
    path, function = objects.caller()
    return os.path.basename(path) == "libc10_cuda.so" and "check_implementation" not in function


def prefer_own_kernels() -> None:
    """Disable cuDNN in PyTorch, now or when it is imported."""
    if "torch.backends" in sys.modules:
        _set_switches(sys.modules["torch._C"])
    sys.meta_path.insert(0, _ImportHook())
