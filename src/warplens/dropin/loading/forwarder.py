"""The native part of each library: every function jumps through a table, whose entry Python fills on its first call.

In a Python program, that is the program's own interpreter. Any other program gets one embedded.
"""

import platform
import struct
import sys
from pathlib import Path

from warplens import cache
from warplens.dropin import abi
from warplens.dropin.loading import shared_object, startup
from warplens.dropin.loading.shared_object import DATA_OFFSET, Code
from warplens.errors import InputError

ORIGIN = "warplensOrigin"
"""The symbol at the start of the code."""
LOADED = "warplensLoaded"
"""The function that is told of each file with kernels, before any of the file's code runs."""
_IMPORTS = {"dlopen": "libdl.so.2", "dlsym": "libdl.so.2", "pthread_once": "libpthread.so.0"}
_HOOK = "__gmon_start__"  # The C library's start-up code in every file calls this first, if anything defines it.

# Offsets from the origin. The data follows the imports' addresses.
_DLOPEN = DATA_OFFSET
_DLSYM = DATA_OFFSET + 8
_PTHREAD_ONCE = DATA_OFFSET + 16
_ONCE = DATA_OFFSET + 24
RESOLVER = DATA_OFFSET + 32
TABLE = DATA_OFFSET + 40
_START = 96
_HOOK_START = 128
ANSWER_ZERO = 170
"""A function that writes a zero through its first argument, and then goes on as the next."""
SUCCEED = 176
"""A function that only returns zero."""
_STUBS = 192
_STUB_BYTES = 16


def symbols(soname: str) -> list[str]:
    """In the order of the table."""
    return [LOADED, *abi.exports(soname)] if soname == abi.LIBRARIES else abi.exports(soname)


def _dispatcher(code: Code) -> None:
    """The function's number is in r11."""
    code.add_relative("488d05", TABLE)  # lea rax
    code.add("4a8b04d8 4885c0 7402 ffe0")  # mov rax, [rax + 8 * r11]; jump there unless it is null
    code.add("57 56 52 51 4150 4151 4153")  # Push the arguments, and the number.
    code.add_relative("488d3d", _ONCE)  # lea rdi
    code.add_relative("488d35", _START)  # lea rsi
    code.add_relative("ff15", _PTHREAD_ONCE)  # call
    code.add("488b3c24")  # mov rdi, [rsp]
    code.add_relative("ff15", RESOLVER)  # call
    code.add("415b 4159 4158 59 5a 5e 5f")  # Pop them.
    code.add_relative("e9", 0)


def _library(soname: str) -> bytes:
    names = symbols(soname)
    data = bytearray(TABLE - DATA_OFFSET + 8 * len(names))
    boot = startup.compiled(startup.BOOT, startup.texts(soname), data)
    boot_start = _STUBS + _STUB_BYTES * len(names)
    code = Code()
    _dispatcher(code)

    code.pad_to(_START)
    code.add_relative("488b3d", _DLOPEN)  # mov rdi
    code.add_relative("488b35", _DLSYM)  # mov rsi
    code.add_relative("488d15", DATA_OFFSET)  # lea rdx
    code.add_relative("e9", boot_start)

    code.pad_to(_HOOK_START)
    code.add("488b3c24")  # mov rdi, [rsp]
    code.add_relative("488b35", _DLSYM)  # mov rsi
    code.add_relative("488d15", DATA_OFFSET)  # lea rdx
    code.add_relative("488d0d", _STUBS)  # lea rcx
    code.add_relative("e9", boot_start + len(boot))

    code.pad_to(ANSWER_ZERO)
    code.add("c70700000000")  # mov dword [rdi], 0
    code.pad_to(SUCCEED)
    code.add("31c0 c3")  # xor eax, eax; ret
    exports = {ORIGIN: 0}
    for number, name in enumerate(names):
        exports[name] = _STUBS + _STUB_BYTES * number
        code.pad_to(exports[name])
        code.extend(b"\x41\xbb" + struct.pack("<I", number))  # mov r11d
        code.add_relative("e9", 0)
    code.pad_to(boot_start)
    code.extend(boot)
    if LOADED in exports:
        code.extend(startup.compiled(startup.NOTICE, startup.texts(soname), data))
        exports[_HOOK] = _HOOK_START
    return shared_object.write(soname, bytes(code), bytes(data), exports, _IMPORTS, soname == abi.RUNTIME)


def install(folder: Path, soname: str) -> Path:
    """Write a library, with its name for linkers beside it."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise InputError("standing in for CUDA's libraries needs Linux on x86-64")
    key = cache.digest(soname, startup.texts(soname), cache.source_digest())
    (folder / soname).write_bytes(cache.cached("libraries", key, lambda: _library(soname)))
    (folder / soname.rpartition(".")[0]).symlink_to(soname)
    return folder / soname
