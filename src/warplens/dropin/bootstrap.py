"""The first Python code that a forwarding library runs. It defers signal handlers before it imports anything large."""

import ctypes
import os
import sys
import threading
from typing import Any

from warplens.dropin.host import signal_handlers
from warplens.dropin.loading import state


def _correct_main_thread() -> None:
    """Before Python 3.13, `threading` takes the thread that first imports it for the main one, which may be this.

    No handler could then be set, and the interpreter's exit would wait for this thread's state, which we keep.
    """
    module: Any = threading
    main = module.main_thread()
    if main.ident == threading.get_ident() and threading.get_native_id() != os.getpid():
        *_, oldest = sys._current_frames()  # noqa: SLF001
        module._active[oldest] = module._active.pop(main.ident)  # noqa: SLF001
        main._ident = oldest  # noqa: SLF001


@signal_handlers.deferred_in
def attach() -> None:
    if not state.is_embedded():
        if sys.version_info < (3, 13):
            _correct_main_thread()
        signal_handlers.install()
    from warplens.dropin import entry

    entry.attach()
    for library in state.attached:
        if library.startup_exception:
            signal_handlers.raise_later(ctypes.cast(library.startup_exception, ctypes.py_object).value)
            library.startup_exception = 0
    signal_handlers.schedule_delivery()
