"""The first Python code that a forwarding library runs. It defers signal handlers before it imports anything large."""

import ctypes

from warplens.dropin.host import signal_handlers
from warplens.dropin.loading import state


@signal_handlers.deferred_in
def attach() -> None:
    if not state.is_embedded():
        signal_handlers.install()
    from warplens.dropin import entry

    entry.attach()
    for library in state.attached:
        if library.startup_exception:
            signal_handlers.raise_later(ctypes.cast(library.startup_exception, ctypes.py_object).value)
            library.startup_exception = 0
    signal_handlers.schedule_delivery()
