"""Take over the modules, kernels and variables that `loading.registering` has listed."""

import ctypes
import functools
import os

from warplens import collector
from warplens.dropin import coverage
from warplens.dropin.loading import objects, state
from warplens.dropin.loading.registering import NAME_AT
from warplens.dropin.loading.state import LibraryState, Registration, Shortcut
from warplens.dropin.model import repeats
from warplens.dropin.model.code import CudaModule, image_at
from warplens.dropin.model.system import System
from warplens.dropin.session import say
from warplens.dropin.status import Failure
from warplens.errors import Error
from warplens.native.intrinsics import fence

are_waiting = ctypes.c_int64(True)
"""Native code sets this after each registration."""
ctypes.pythonapi.Py_IncRef(ctypes.py_object(are_waiting))  # Libraries may be loaded after the interpreter has gone.

_free = ctypes.PYFUNCTYPE(None, ctypes.c_uint64)(("free", ctypes.CDLL(None)))
_modules: dict[int, CudaModule] = {}
"""By their handles. A module stays, because it is unregistered at exit, when its launches may still have to run."""
_last_taken: dict[int, int] = {}
"""The address of an entry, by that of its library's state."""


def take(system: System) -> None:
    """Add all new registrations to the system, whose lock the caller holds."""
    are_waiting.value = False
    fence()
    repeats.forget()  # A new kernel may have the address of one that was unloaded.
    for library in state.attached:
        _take_from(system, library)


def _take_from(system: System, library: LibraryState) -> None:
    latest = address = library.latest_registration
    fence()
    entries = []
    while address != _last_taken.get(library.address, 0):
        entries.append(address)
        address = Registration.at(address).previous
    _last_taken[library.address] = latest
    for entry in map(Registration.at, reversed(entries)):
        try:
            _register(system, entry)
        except (Failure, Error) as error:  # The call that happens to come next is not the one that has failed.
            say(f"registering a module: {str(error) or 'a variable is missing'}", once=True)
        if entry.address not in _modules and entry.address != latest:
            _free(entry.address)


def _register(system: System, entry: Registration) -> None:
    kind, subject = entry.kind, entry.subject
    if kind == Shortcut.REGISTER_MODULE:
        origin = functools.partial(_mapped_file, subject)
        code = _modules[entry.address] = CudaModule(functools.partial(image_at, subject), system.arch, origin)
        if not entry.is_unloaded:
            _note_origin(system, code, subject)
        return
    symbol = code, name = _modules[entry.module], ctypes.string_at(entry.address + NAME_AT)
    if kind == Shortcut.REGISTER_SYMBOL:
        system.symbols[subject] = symbol
        collector.exempt((symbol,))  # PyTorch registers tens of thousands.
    elif not Registration.at(entry.module).is_unloaded:
        code.add_managed_variable(name.decode(errors="replace"))
        address = code.variable(system.devices[0].primary, name.decode(errors="replace")).address
        ctypes.c_uint64.from_address(subject).value = address
        system.symbols[address] = symbol


def _mapped_file(address: int) -> str:
    """Return the path of the file at an address. Unlike `objects.file_at`, this does not take the loader's lock."""
    return next((each.path for each in objects.mappings() if each.start <= address < each.end), "")


def _note_origin(system: System, code: CudaModule, wrapper: int) -> None:
    """Coverage wants a module even if it is never loaded, unless it is one of a package's hundreds."""
    recorder = coverage.recorder()
    if recorder or system.policy.settings.floats:
        from warplens.coverage.selection import is_installed

        path, _ = objects.file_at(wrapper)
        if ".so" in os.path.basename(path) and is_installed(path):
            code.installed_in = os.path.abspath(path)
        elif recorder:
            recorder.add_image(image_at(wrapper))
