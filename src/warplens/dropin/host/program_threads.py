"""Find out from Linux whether any of the program's threads can still act."""

import os
import threading
from collections.abc import Container
from pathlib import Path

from warplens.dropin.loading import objects
from warplens.launch import threads
from warplens.native.processors import this_processor

_FUTEX_IS_PRIVATE = 128
_FUTEX_TIMEOUT_FIELD = 4
_NEVER_SUBMIT = ("pt_nccl_watchdg", "pt_nccl_heartbt", "pt_tcpstore_uv", "gloo_tcp_loop")
"""The names of PyTorch's threads that watch over its ranks and connect them."""

_bystanders: set[int] = set()
_ignores_native_polling = False


def _all() -> set[int]:
    try:
        return set(map(int, os.listdir("/proc/self/task")))
    except OSError:
        return {thread.native_id for thread in threading.enumerate() if thread.native_id}


def ignore_other_existing_threads() -> None:
    """Declare that the threads which exist now, other than this one, belong to a test runner and never touch CUDA."""
    _bystanders.update(_all() - {threading.get_native_id()})


def ignore_native_polling() -> None:
    """Declare that native code which waits with a time-out only polls, as XLA does for its arrays and its streams."""
    global _ignores_native_polling
    _ignores_native_polling = True


def _only_polls(thread: int, operation: int) -> bool:
    """A thread of Python's may be in native code too. Python's own timed waits never use the plain futex operation."""
    is_native = operation == _FUTEX_IS_PRIVATE or all(each.native_id != thread for each in threading.enumerate())
    return _ignores_native_polling and is_native


def _is_parked(thread: int) -> bool:
    """Whether a thread waits on a futex with no time-out, so that only another thread of this process can wake it.

    The idle workers of a thread pool do that. A thread that runs, sleeps or waits for input can act by itself.
    """
    try:
        fields = Path(f"/proc/self/task/{thread}/syscall").read_text().split()
        if Path(f"/proc/self/task/{thread}/comm").read_text(errors="replace").strip() in _NEVER_SUBMIT:
            return True
    except OSError:
        return False
    if fields[0] != str(this_processor().system_calls["futex"]):
        return False
    address, operation = (int(field, 16) for field in fields[1:3])
    if int(fields[_FUTEX_TIMEOUT_FIELD], 16) and not _only_polls(thread, operation):
        return False
    mappings = () if operation & _FUTEX_IS_PRIVATE else objects.mappings()
    return not any(each.start <= address < each.end and each.permissions.endswith("s") for each in mappings)


def can_any_act(waiting_for_gpu: Container[int]) -> bool:
    """Whether a thread of the program may yet do something. `waiting_for_gpu` has the IDs of those that can't."""
    own = {thread.native_id for thread in threading.enumerate() if thread.name == threads.NAME}
    others = _all() - own - _bystanders - {threading.get_native_id()}
    return any(thread not in waiting_for_gpu and not _is_parked(thread) for thread in others)
