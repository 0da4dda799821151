"""The native code that serves the calls with which nvcc's code registers modules, kernels and variables.

Constructors and destructors make these calls, under the loader's lock. Python must not run there: it would have to wait
for the interpreter's lock, whose holder may be waiting for the loader's. So the calls are only put on a list, which
`model.registrations` reads before Python serves its next call.
"""

from warplens.dropin.loading.state import ActiveCall, CLibrary, LibraryState, Registration, Shortcut, Stub
from warplens.native.decorators import native
from warplens.native.intrinsics import compare_and_swap, invoke, poke
from warplens.native.records import offset_of, size_of

NAME_AT = size_of(Registration)
_LATEST_AT = offset_of(LibraryState, "latest_registration")


@native
def _append(state: LibraryState, entry: Registration) -> None:
    entry.previous = state.latest_registration
    while not compare_and_swap(state.address + _LATEST_AT, 8, entry.previous, entry.address):
        entry.previous = state.latest_registration
    if state.registration_flag:
        poke(state.registration_flag, 8, True)


@native
def record(state: LibraryState, libc: CLibrary, stub: Stub, call: ActiveCall) -> int:
    """Serve a call, and return its result. A module's handle is the address of its entry."""
    given = call.arguments
    if stub.shortcut == Shortcut.END_REGISTERING or not given[0]:
        return 0
    if stub.shortcut == Shortcut.UNREGISTER:
        Registration.at(given[0]).is_unloaded = True
        return 0
    is_module = stub.shortcut == Shortcut.REGISTER_MODULE
    name_bytes = 0 if is_module or not given[3] else invoke(libc.strlen, given[3])
    entry = Registration.at(invoke(libc.calloc, 1, NAME_AT + name_bytes + 1))
    if entry.address:
        entry.kind = stub.shortcut
        entry.module = entry.address if is_module else given[0]
        entry.subject = given[0] if is_module else given[1]
        invoke(libc.memcpy, entry.address + NAME_AT, given[3], name_bytes)
        _append(state, entry)
    return entry.address
