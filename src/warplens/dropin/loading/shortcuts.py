"""The calls of a launch that a forwarding library serves without Python, since they take far longer in it.

These are the two that pass on what stands between `<<<` and `>>>`, and the launch itself if it repeats one that
`model.repeats` has listed. Each of the three returns whether it has served the call.
"""

from warplens.dropin.loading.state import (
    START_SYMBOL,
    ActiveCall,
    CLibrary,
    LaunchKey,
    LibraryState,
    PythonApi,
    Repeat,
    RepeatTable,
    Shortcut,
    Stub,
)
from warplens.native.decorators import native
from warplens.native.intrinsics import C_INT_MASK, invoke, peek, poke
from warplens.native.records import size_of

_CONFIGURATION_WORDS = 6
_KEY_BYTES = size_of(LaunchKey)
# Both `CUlaunchConfig` and `cudaLaunchConfig_t` begin with the six sizes, and have these fields in the same places.
_SHARED_AT, _STREAM_AT, _ATTRIBUTE_COUNT_AT = 24, 32, 48
_SHORTCUTS = {
    "__cudaPushCallConfiguration": Shortcut.PUSH,
    "__cudaPopCallConfiguration": Shortcut.POP,
    "__cudaLaunchKernel": Shortcut.LAUNCH | Shortcut.RUNTIME,
    "cudaLaunchKernel": Shortcut.LAUNCH | Shortcut.RUNTIME,
    "cudaLaunchKernelExC": Shortcut.LAUNCH | Shortcut.RUNTIME | Shortcut.STRUCTURE,
    "cuLaunchKernel": Shortcut.LAUNCH,
    "cuLaunchKernelEx": Shortcut.LAUNCH | Shortcut.STRUCTURE,
    "__cudaRegisterFatBinary": Shortcut.REGISTER_MODULE,
    "__cudaRegisterFunction": Shortcut.REGISTER_SYMBOL,
    "__cudaRegisterVar": Shortcut.REGISTER_SYMBOL,
    "__cudaRegisterManagedVar": Shortcut.REGISTER_MANAGED_VARIABLE,
    "__cudaRegisterFatBinaryEnd": Shortcut.END_REGISTERING,
    "__cudaUnregisterFatBinary": Shortcut.UNREGISTER,
    START_SYMBOL: Shortcut.START,
}


def flags_of(symbol: str) -> int:
    """Return the `Shortcut` flags of a function, which are zero for most."""
    flags = _SHORTCUTS.get(symbol.removesuffix("_ptsz"), 0)
    return flags | Shortcut.PER_THREAD if flags and symbol.endswith("_ptsz") else flags


@native
def push_configuration(state: LibraryState, libc: CLibrary, call: ActiveCall) -> int:
    """Put the arguments on a list of the thread's own. It is a stack, since a kernel's argument may launch another."""
    node = invoke(libc.malloc, 8 * (_CONFIGURATION_WORDS + 1))
    if not node:
        return False
    invoke(libc.memcpy, node, call.arguments.address, 8 * _CONFIGURATION_WORDS)
    poke(node + 8 * _CONFIGURATION_WORDS, 8, invoke(libc.pthread_getspecific, state.configuration_key))
    invoke(libc.pthread_setspecific, state.configuration_key, node)
    return True


@native
def pop_configuration(state: LibraryState, libc: CLibrary, call: ActiveCall) -> int:
    """Write the latest configuration through the four arguments. A `dim3` came in two words, and has 12 bytes."""
    node = invoke(libc.pthread_getspecific, state.configuration_key)
    given = call.arguments
    if not (node and given[0] and given[1] and given[2] and given[3]):
        return False
    for side in range(2):
        invoke(libc.memcpy, given[side], node + 16 * side, 12)
        poke(given[2 + side], 8, peek(node + 32 + 8 * side, 8))
    invoke(libc.pthread_setspecific, state.configuration_key, peek(node + 8 * _CONFIGURATION_WORDS, 8))
    invoke(libc.free, node)
    return True


@native
def _pair(low: int, high: int) -> int:
    return high << 32 | low & C_INT_MASK


@native
def _describe(stub: Stub, call: ActiveCall, key: LaunchKey) -> int:
    """Fill in a key from a launch's arguments. Return the address of its parameters' pointers, or -1 if it has more."""
    given = call.arguments
    is_runtime = stub.shortcut & Shortcut.RUNTIME
    key.flavor = stub.shortcut & (Shortcut.RUNTIME | Shortcut.PER_THREAD)
    if stub.shortcut & Shortcut.STRUCTURE:
        config = given[0]
        if not config or peek(config + _ATTRIBUTE_COUNT_AT, 4) or not is_runtime and given[3]:
            return -1
        key.function = given[1]
        key.grid_xy, key.grid_z_block_x, key.block_yz = peek(config, 8), peek(config + 8, 8), peek(config + 16, 8)
        key.shared = peek(config + _SHARED_AT, 8) if is_runtime else peek(config + _SHARED_AT, 4)
        key.stream = peek(config + _STREAM_AT, 8)
        return given[2]
    key.function = given[0]
    if is_runtime:
        key.grid_xy = given[1]
        key.grid_z_block_x = _pair(given[2], given[3])
        key.block_yz = _pair(given[3] >> 32, given[4])
        key.shared, key.stream = given[6], given[7]
        return given[5]
    key.grid_xy = _pair(given[1], given[2])
    key.grid_z_block_x = _pair(given[3], given[4])
    key.block_yz = _pair(given[5], given[6])
    key.shared, key.stream = given[7] & C_INT_MASK, given[8]
    return -1 if given[10] else given[9]


@native
def _find(libc: CLibrary, table: RepeatTable, key: LaunchKey) -> int:
    """Return the position of the entry that has a key, or -1."""
    for position in range(table.count):
        listed = table.entries[position].key[0]
        if listed.function == key.function and not invoke(libc.memcmp, listed.address, key.address, _KEY_BYTES) << 32:
            return position
    return -1


@native
def _copy_parameters(libc: CLibrary, entry: Repeat, values: int) -> int:
    """Copy the parameters to the launch's constant bank. Return False if a pointer is null, which Python reports."""
    for number in range(entry.parameter_count):
        if not (values and peek(values + 8 * number, 8)):
            return False
        start = entry.parameters + entry.places[2 * number]
        invoke(libc.memcpy, start, peek(values + 8 * number, 8), entry.places[2 * number + 1])
    return True


@native
def repeat_launch(table: RepeatTable, libc: CLibrary, python: PythonApi, stub: Stub, call: ActiveCall) -> int:
    """Run a listed launch for its first poll interval. If it does not finish in that, `table.paused` says which it is.

    The caller holds the interpreter's lock and has made sure that no other call is in progress, so nothing changes the
    model meanwhile.
    """
    key = table.wanted[0]
    values = _describe(stub, call, key)
    key.thread = invoke(python.PyThreadState_GetID, call.thread_state)
    position = -1 if values == -1 or table.paused else _find(libc, table, key)
    if position < 0 or invoke(python.PyObject_IsTrue, table.listeners) & C_INT_MASK:
        return False
    entry = table.entries[position]
    if invoke(libc.getpid) & C_INT_MASK != table.process or not _copy_parameters(libc, entry, values):
        return False
    invoke(libc.memcpy, entry.windows, entry.own_windows, entry.window_bytes)
    table.stop = invoke(table.run, entry.worker)
    table.paused = 0 if table.stop == table.finished else position + 1
    return True
