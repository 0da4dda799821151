"""The native part of each library: every function jumps through a table, which Python fills on the first call.

In a Python program, that is the program's own interpreter. Any other program gets one embedded.
"""

import io
import itertools
import os
import platform
import re
import struct
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from warplens import cache
from warplens.dropin import shared_object
from warplens.dropin.shared_object import DATA_OFFSET
from warplens.errors import InputError

_IMPORTS = {"dlopen": "libdl.so.2", "dlsym": "libdl.so.2", "pthread_once": "libpthread.so.0"}
_ONCE, TABLE = 24, 32
STUBS, STUB_BYTES, SUCCEED = 128, 16, 120
"""Offsets in the code. `SUCCEED` is a function that only returns zero."""
ORIGIN = "warplensOrigin"
_NOW_AND_GLOBAL = 0x102
# Importing `signal` takes Ctrl-C from a program that has no handler of its own, even in an embedded interpreter.
_KEEP_SIGNALS = """import signal
if signal.getsignal(signal.SIGINT) is signal.default_int_handler: signal.signal(signal.SIGINT, signal.SIG_DFL)"""
_BOOT = """
define void @boot(ptr %dlopen, ptr %dlsym, ptr %data) nounwind {
  %present = call ptr %dlsym(ptr null, ptr TEXT(Py_IsInitialized))
  %absent = icmp eq ptr %present, null
  br i1 %absent, label %open, label %loaded
open:
  %library = call ptr %dlopen(ptr TEXT(library), i32 FLAGS)
  %failed = icmp eq ptr %library, null
  br i1 %failed, label %fail, label %loaded
loaded:
  %running = call i32 FIND(Py_IsInitialized)()
  %fresh = icmp eq i32 %running, 0
  br i1 %fresh, label %start, label %run
start:
  %name = call ptr FIND(Py_DecodeLocale)(ptr TEXT(executable), ptr null)
  call void FIND(Py_SetProgramName)(ptr %name)
  call void FIND(Py_InitializeEx)(i32 0)
  call i32 FIND(PyRun_SimpleStringFlags)(ptr TEXT(signals), ptr null)
  call ptr FIND(PyEval_SaveThread)()
  br label %run
run:
  %state = call i32 FIND(PyGILState_Ensure)()
  %status = call i32 FIND(PyRun_SimpleStringFlags)(ptr TEXT(script), ptr null)
  call void FIND(PyGILState_Release)(i32 %state)
  %broken = icmp ne i32 %status, 0
  br i1 %broken, label %fail, label %done
fail:
  call i32 (i32, ptr, ...) FIND(dprintf)(i32 2, ptr TEXT(format), ptr TEXT(complaint))
  call void FIND(_exit)(i32 2)
  unreachable
done:
  ret void
}"""


def _texts(soname: str) -> dict[str, str]:
    library = Path(sysconfig.get_config_var("LIBDIR") or "", sysconfig.get_config_var("INSTSONAME") or "")
    version, name = sys.version_info[:2], f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    paths = [path for path in sys.path if path and Path(path).is_absolute()]
    # Another installation of this Python gets warplens from here. The names stay out of the program's `__main__`.
    script = (
        f"import sys\nif sys.version_info[:2] == {version}: sys.path += [p for p in {paths!r} if p not in sys.path]\n"
        f"import warplens.dropin.entry\nwarplens.dropin.entry.attach({soname!r})"
    )
    complaint = (
        f"warplens: can't start in this program. A Python program needs warplens installed, or Python {version[0]}."
        f"{version[1]}; any other needs {name}, which Debian has in libpython{version[0]}.{version[1]}"
    )
    found = next(
        (str(path) for path in (library, Path(sys.base_prefix, "lib", name)) if ".so" in path.name and path.exists()),
        name,
    )
    return {
        "library": found,
        "executable": sys.executable,
        "script": f"exec({script!r}, {{}})",
        "signals": _KEEP_SIGNALS,
        "format": "%s\n",
        "complaint": complaint,
    }


def _boot(texts: dict[str, str], data: bytearray) -> bytes:
    """Machine code that refers to nothing but its arguments. Its strings are added to the data."""
    from elftools.elf.elffile import ELFFile

    from warplens.native import jit
    from warplens.native.host import Host

    lines, numbers = [], itertools.count()

    def text(name: str) -> str:
        lines.append(f"  %v{(number := next(numbers))} = getelementptr i8, ptr %data, i64 {len(data)}")
        data.extend(os.fsencode(texts.get(name, name)) + b"\0")
        return f"%v{number}"

    def expand(found: re.Match[str]) -> str:
        value = text(found[2])
        if found[1] == "FIND":
            lines.append(f"  {value}f = call ptr %dlsym(ptr null, ptr {value})")
        return value + "f" * (found[1] == "FIND")

    for line in _BOOT.replace("FLAGS", str(_NOW_AND_GLOBAL)).split("\n"):
        lines.append(re.sub(r"(TEXT|FIND)\((\w+)\)", expand, line))
    compiled = jit.object_code("\n".join(lines), Host("x86_64-unknown-linux-gnu", "x86-64", ""))
    section = ELFFile(io.BytesIO(compiled)).get_section_by_name(".text")
    assert section
    return bytes(section.data())


def _library(soname: str, names: Sequence[str]) -> bytes:
    code, data = bytearray(), bytearray(TABLE + 8 * len(names))

    def relative(opcode: str, target: int) -> None:
        code.extend(bytes.fromhex(opcode))
        code.extend(struct.pack("<i", target - len(code) - 4))

    def pad_to(offset: int) -> None:
        code.extend(b"\xcc" * (offset - len(code)))

    start = 80
    code.extend(bytes.fromhex("57 56 52 51 4150 4151 4153"))  # Push the arguments, and the function's number in r11.
    relative("488d3d", DATA_OFFSET + _ONCE)  # lea rdi
    relative("488d35", start)  # lea rsi
    relative("ff15", DATA_OFFSET + 16)  # call pthread_once
    code.extend(bytes.fromhex("415b 4159 4158 59 5a 5e 5f"))
    relative("488d05", DATA_OFFSET + TABLE)  # lea rax
    code.extend(bytes.fromhex("42ff24d8"))  # jmp [rax + 8 * r11]
    pad_to(start)
    relative("488b3d", DATA_OFFSET)  # mov rdi, dlopen
    relative("488b35", DATA_OFFSET + 8)  # mov rsi, dlsym
    relative("488d15", DATA_OFFSET)  # lea rdx
    relative("e9", STUBS + STUB_BYTES * len(names))  # jmp boot
    pad_to(SUCCEED)
    code.extend(bytes.fromhex("31c0 c3"))
    for number in range(len(names)):
        pad_to(STUBS + STUB_BYTES * number)
        code.extend(b"\x41\xbb" + struct.pack("<I", number))  # mov r11d
        relative("e9", 0)
    pad_to(STUBS + STUB_BYTES * len(names))
    code.extend(_boot(_texts(soname), data))
    exports = {ORIGIN: 0} | {name: STUBS + STUB_BYTES * number for number, name in enumerate(names)}
    return shared_object.write(soname, bytes(code), bytes(data), exports, _IMPORTS)


def install(folder: Path, soname: str, names: Sequence[str]) -> Path:
    """Write a library, with its name for linkers beside it."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise InputError("standing in for CUDA's libraries needs Linux on x86-64")
    key = cache.digest(soname, names, _texts(soname), cache.source_digest())
    (folder / soname).write_bytes(cache.cached("libraries", key, lambda: _library(soname, names)))
    (folder / soname.rpartition(".")[0]).symlink_to(soname)
    return folder / soname
