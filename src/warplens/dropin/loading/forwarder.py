"""Write the forwarding libraries, which export CUDA's functions and pass each call to Python.

In a Python program, the program's own interpreter serves the calls. Any other program gets an embedded one.
"""

import ctypes
import json
import os
from pathlib import Path

from warplens import cache, sources
from warplens.dropin import abi, call_kinds
from warplens.dropin.loading import object_files, shared_object, shortcuts
from warplens.dropin.loading.dispatch import STATE_AT
from warplens.dropin.loading.state import (
    LOADER_SYMBOLS,
    REDIRECT_SYMBOL,
    START_SYMBOL,
    STATE_SYMBOL,
    STUB_CODE_WORDS,
    CLibrary,
    Fallback,
    LibraryState,
    Stub,
)
from warplens.dropin.loading.texts import texts
from warplens.native.processors import Processor, this_processor
from warplens.native.records import layout, size_of

_LOAD_HOOK = "__gmon_start__"  # The C library's start-up code in every file calls this first, if anything defines it.
_STUB_BYTES = 64
_LIBRARY_NOT_INITIALIZED = 1  # cuFFT takes the same number for a plan that no longer exists.


def symbols(soname: str) -> list[str]:
    """Return the names of a library's stubs, by their numbers."""
    return [START_SYMBOL, *abi.exports(soname)] if soname == abi.LIBRARIES else abi.exports(soname)


def _imports() -> dict[str, str]:
    """Return the symbol for each field of `CLibrary`, with the library that had it before glibc 2.34 merged them."""
    homes = {"dl": "libdl.so.2", "pt": "libpthread.so.0"}
    names = ("__errno_location" if name == "errno_location" else name for name in layout(CLibrary))
    return {name: homes.get(name[:2], "libc.so.6") for name in names}


def _fallback(symbol: str) -> Fallback:
    """Destructors still free things after the interpreter has gone, and ask for the device to do it on."""
    if call_kinds.submits_work(symbol) or call_kinds.allocates(symbol):
        return Fallback.REFUSE
    if symbol in ("cudaGetErrorString", "cudaGetErrorName", "ncclGetErrorString", "ncclGetLastError"):
        return Fallback.RETURN_TEXT
    return Fallback.GIVE_FIRST_DEVICE if symbol == "cudaGetDevice" else Fallback.SUCCEED


def _shared_code(processor: Processor) -> object_files.LinkedObject:
    def build() -> bytes:
        from warplens.dropin.loading import machine_code  # A library that comes from the cache needs no LLVM.

        return machine_code.build(processor)

    return object_files.link(cache.cached("libraries", cache.digest(processor.name, sources.digest()), build))


def _returns_structure(symbol: str) -> bool:
    declared = abi.FUNCTIONS.get(symbol)
    return declared is not None and declared[0] in abi.STRUCTURES


def _data(soname: str, stubs: int, processor: Processor) -> bytes:
    """Return a library's initial data: its records, the table of functions, and the strings."""
    memory = ctypes.create_string_buffer(STATE_AT + size_of(LibraryState) + 8 * stubs)
    state = LibraryState.at(ctypes.addressof(memory) + STATE_AT)
    state.functions_offset = size_of(LibraryState)
    state.failure_status = _LIBRARY_NOT_INITIALIZED if soname == abi.LIBRARIES else abi.C.cudaErrorCudartUnloading
    state.function_alignment = processor.function_alignment
    state.jump_bytes, state.jump_target_at = len(processor.jump(0)), len(processor.jump_code[0])
    ctypes.memmove(state.jump_code.address, processor.jump(0), state.jump_bytes)
    strings = b""
    for field, text in texts().items():
        setattr(state, field, len(memory) - STATE_AT + len(strings))
        strings += os.fsencode(text) + b"\0"
    return memory.raw + strings


def library(soname: str, processor: Processor) -> bytes:
    """Return the file of a library."""
    names = symbols(soname)
    shared_code, offsets, references = _shared_code(processor)
    in_stub = [each for each in references if 0 <= each.place - offsets["stub"] < 8 * STUB_CODE_WORDS]
    code = bytearray(shared_code)
    exports = {STATE_SYMBOL: offsets["state_address"]} | {name: offsets[name] for name in LOADER_SYMBOLS.values()}
    memory = ctypes.create_string_buffer(shared_code[offsets["stub"] :][: 8 * STUB_CODE_WORDS], _STUB_BYTES)
    stub = Stub.at(ctypes.addressof(memory))
    for number, name in enumerate(names):
        exports[name] = len(code)
        dispatcher = "structure_dispatcher" if _returns_structure(name) else "dispatcher"
        stub.dispatcher_distance = offsets[dispatcher] - len(code)
        stub.number = number
        stub.fallback = _fallback(name)
        stub.shortcut = shortcuts.flags_of(name)
        code += memory.raw
        for reference in in_stub:
            reference.moved(exports[name] - offsets["stub"]).resolve(code)
    if START_SYMBOL in exports:
        exports[_LOAD_HOOK] = offsets["load_hook"]
        exports[REDIRECT_SYMBOL] = offsets["redirect"]
    data = _data(soname, len(names), processor)
    is_versioned = soname.startswith("libcudart.")
    unwinding = offsets[".eh_frame"]
    return shared_object.write(processor, soname, bytes(code), data, exports, _imports(), is_versioned, unwinding)


def install(folder: Path, soname: str) -> Path:
    """Write a library, and beside it a link with the name that linkers look for."""
    processor = this_processor()
    key = cache.digest(soname, processor.name, json.dumps(texts()), sources.digest())
    (folder / soname).write_bytes(cache.cached("libraries", key, lambda: library(soname, processor)))
    if not (link := folder / soname.rpartition(".")[0]).exists():
        link.symlink_to(soname)
    return folder / soname
