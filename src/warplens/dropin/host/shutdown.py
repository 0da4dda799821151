"""Keep serving CUDA calls while a Python program shuts down.

The interpreter first runs the `atexit` functions. It then stops all other threads, empties `sys.modules`, disables
imports, and finalizes the program's objects, whose destructors may still call CUDA. Last, it clears the modules that
are still alive, in the reverse of their order in `sys.modules`.

Just after the `atexit` functions, this module takes hold of the modules that warplens needs and has them cleared last.
Each later call gets those modules and the import system back for as long as it runs. Once the program's own modules
have been cleared, the libraries answer calls without Python.
"""

import atexit
import builtins
import ctypes
import gc
import io
import os
import posix
import sys
import threading
import time
from collections.abc import Callable
from importlib import machinery
from types import ModuleType
from typing import Any, NoReturn

from warplens import collector
from warplens.dropin.loading import state
from warplens.dropin.loading.state import Phase
from warplens.launch import threads
from warplens.native.intrinsics import fence

_NEEDED_PACKAGES = sys.stdlib_module_names | {
    *("warplens", "pytest_warplens", "numpy", "scipy", "llvmlite", "ml_dtypes", "elftools", "pycxxfilt"),
    *("lz4", "zstandard", "platformdirs", "rich", "click", "nvidia"),
}
_SENTINEL = "warplens.dropin.host.shutdown_sentinel"
_OTHER_THREADS_SECONDS = 5
_Hook = ctypes.CFUNCTYPE(None)

_last_actions: list[Callable[[], None]] = []
_kept_modules: dict[str, ModuleType] = {}
_import_settings: dict[str, Any] = {}
_displaced: list[tuple[dict[str, ModuleType], dict[str, Any]]] = []
"""For each call in progress, the contents of `sys.modules` and the import settings from before it."""


class _OnRelease:
    """Calls a function when the interpreter drops its last reference to this object."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def __call__(self) -> None:
        """Do nothing. `atexit` holds only what it can call."""

    def __del__(self) -> None:
        self._action()


def prepare(finish_work: Callable[[], None]) -> None:
    """Have `finish_work` called after all `atexit` functions, and again when the last call has been served."""
    # `atexit` releases its functions only after it has run all of them.
    trigger = atexit.register(_OnRelease(lambda: _begin_finalizing(finish_work)))
    # A program that kept the result of `gc.get_objects()` would otherwise keep these, and delay the release.
    # Since Python 3.14, `atexit` has each function in a tuple.
    holders = gc.get_referrers(trigger) if sys.version_info >= (3, 14) else []
    collector.exempt([trigger, *(each for each in holders if isinstance(each, tuple))])
    _last_actions.append(finish_work)


def at_last(action: Callable[[], None]) -> None:
    """Run `action` when Python has served its last CUDA call."""
    _last_actions.append(action)


def _begin_finalizing(finish_work: Callable[[], None]) -> None:
    if threading.main_thread().is_alive():  # A child of `multiprocessing` has only cleared the `atexit` functions.
        return
    for library in state.attached:
        library.before_late_call = ctypes.cast(_BEFORE_LATE_CALL, ctypes.c_void_p).value or 0
        library.after_late_call = ctypes.cast(_AFTER_LATE_CALL, ctypes.c_void_p).value or 0
        library.finalizing_thread = threading.get_ident()
        fence()
        library.phase = Phase.FINALIZING
    fence()
    _import_settings.update(
        path=list(sys.path),
        path_hooks=list(sys.path_hooks),
        path_importer_cache={},
        meta_path=[machinery.BuiltinImporter, machinery.FrozenImporter, machinery.PathFinder],
    )
    _keep_needed_modules()
    finish_work()
    # A daemon thread that the interpreter stopped inside a call would keep its locks, and those of its caller.
    deadline = time.monotonic() + _OTHER_THREADS_SECONDS
    while any(library.calls_in_progress for library in state.attached) and time.monotonic() < deadline:
        time.sleep(0.001)
    threads.close(deadline)


def _keep_needed_modules() -> None:
    """Reorder `sys.modules`: the modules that warplens needs, then a sentinel, and then the program's."""
    sentinel = sys.modules[_SENTINEL] = ModuleType(_SENTINEL)
    vars(sentinel)["detach"] = _OnRelease(_detach)
    modules = dict(sys.modules)
    # Some packages list other modules under names of their own, so a module counts by its identity.
    needed = {id(module) for name, module in modules.items() if name.partition(".")[0] in _NEEDED_PACKAGES}
    for name, module in modules.items():
        if id(module) in needed:
            _kept_modules[name] = module
        else:
            sys.modules[name] = sys.modules.pop(name, module)


def _restore_imports() -> None:
    _displaced.append((dict(sys.modules), {name: getattr(sys, name, None) for name in _import_settings}))
    if sys.is_finalizing():
        sys.modules.update(_kept_modules)
        vars(sys).update(_import_settings)
        vars(builtins).setdefault("open", io.open)


def _withdraw_imports() -> None:
    modules, settings = _displaced.pop()
    if sys.is_finalizing():
        _kept_modules.update({name: module for name, module in sys.modules.items() if name not in modules})
        sys.modules.clear()
        sys.modules.update(modules)
        vars(sys).update(settings)


_BEFORE_LATE_CALL = _Hook(_restore_imports)
_AFTER_LATE_CALL = _Hook(_withdraw_imports)


def run_last_actions() -> None:
    for action in _last_actions:
        action()


def finish_before_os_exit() -> None:
    """The children of `multiprocessing` end with `os._exit`. Call this if their last commands must run too."""
    os._exit = _finish_and_exit


def _finish_and_exit(status: int) -> NoReturn:
    try:
        run_last_actions()
    finally:
        posix._exit(status)  # noqa: SLF001


def _detach() -> None:
    _restore_imports()
    try:
        run_last_actions()
    finally:
        _withdraw_imports()
        for library in state.attached:
            library.phase = Phase.GONE


def _after_fork() -> None:
    for library in state.attached:
        library.calls_in_progress = 0


os.register_at_fork(after_in_child=_after_fork)
