"""The code in each library that starts Python, and the code that notices a file with kernels being loaded.

Both refer to nothing but their arguments, so they need no linker. In their text, `TEXT(name)` is the address of a
string, and `FIND(name)` that of a function.
"""

import io
import itertools
import os
import re
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

EMBEDDED = "STARTED_BY_WARPLENS"
"""A name that `__main__` has only if the interpreter was started for a program in another language."""
_NOW_AND_GLOBAL = 0x102
# Importing `signal` takes Ctrl-C from a program that has no handler of its own, even in an embedded interpreter.
_ON_EMBEDDING = f"""import signal
if signal.getsignal(signal.SIGINT) is signal.default_int_handler: signal.signal(signal.SIGINT, signal.SIG_DFL)
{EMBEDDED} = True"""

BOOT = f"""
define void @boot(ptr %dlopen, ptr %dlsym, ptr %data) nounwind {{
  %present = call ptr %dlsym(ptr null, ptr TEXT(Py_IsInitialized))
  %absent = icmp eq ptr %present, null
  br i1 %absent, label %open, label %loaded
open:
  %library = call ptr %dlopen(ptr TEXT(library), i32 {_NOW_AND_GLOBAL})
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
  call i32 FIND(PyRun_SimpleStringFlags)(ptr TEXT(embedding), ptr null)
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
}}"""

# This runs for every file of every process, and `%tell` starts Python, so it first looks whether there can be a runtime
# in the file: one of its sections has kernels, or it has symbols, and a runtime's name is in its last 8 MiB.
NOTICE = """
declare i64 @llvm.umin.i64(i64, i64)
define void @notice(ptr %caller, ptr %dlsym, ptr %data, ptr %tell) nounwind {
  %info = alloca [4 x i64]
  %map = alloca ptr
  %buffer = alloca [4096 x i8], align 8
  %known = call i32 FIND(dladdr1)(ptr %caller, ptr %info, ptr %map, i32 2)
  %unknown = icmp eq i32 %known, 0
  br i1 %unknown, label %done, label %open
open:
  %link = load ptr, ptr %map
  %base = load i64, ptr %link
  %name_at = getelementptr i8, ptr %link, i64 8
  %name = load ptr, ptr %name_at
  %first = load i8, ptr %name
  %is_program = icmp eq i8 %first, 0
  %path = select i1 %is_program, ptr TEXT(program), ptr %name
  %errno_at = call ptr FIND(__errno_location)()
  %errno = load i32, ptr %errno_at
  %file = call i32 (ptr, i32, ...) FIND(open)(ptr %path, i32 524288)
  call i64 FIND(pread)(i32 %file, ptr %buffer, i64 64, i64 0)
  %sections_at = getelementptr i8, ptr %buffer, i64 40
  %sections = load i64, ptr %sections_at
  %index_at = getelementptr i8, ptr %buffer, i64 62
  %index = load i16, ptr %index_at
  %wide_index = zext i16 %index to i64
  %within = mul i64 %wide_index, 64
  %header = add i64 %sections, %within
  call i64 FIND(pread)(i32 %file, ptr %buffer, i64 64, i64 %header)
  %names_at = getelementptr i8, ptr %buffer, i64 24
  %names = load i64, ptr %names_at
  %read = call i64 FIND(pread)(i32 %file, ptr %buffer, i64 4096, i64 %names)
  %unread = icmp slt i64 %read, 1
  br i1 %unread, label %close, label %search
search:
  %kernels = call ptr FIND(memmem)(ptr %buffer, i64 %read, ptr TEXT(kernels), i64 16)
  %no_kernels = icmp eq ptr %kernels, null
  br i1 %no_kernels, label %plain, label %report
plain:
  %symbols = call ptr FIND(memmem)(ptr %buffer, i64 %read, ptr TEXT(symbols), i64 7)
  %has_symbols = icmp ne ptr %symbols, null
  br i1 %has_symbols, label %whole, label %close
whole:
  %mapped = call ptr FIND(mmap)(ptr null, i64 %sections, i32 1, i32 2, i32 %file, i64 0)
  %unmapped = icmp eq ptr %mapped, inttoptr (i64 -1 to ptr)
  br i1 %unmapped, label %close, label %scan
scan:
  %length = call i64 @llvm.umin.i64(i64 %sections, i64 8388608)
  %skipped = sub i64 %sections, %length
  %tail = getelementptr i8, ptr %mapped, i64 %skipped
  %runtime = call ptr FIND(memmem)(ptr %tail, i64 %length, ptr TEXT(__cudaRegisterFatBinary), i64 23)
  call i32 FIND(munmap)(ptr %mapped, i64 %sections)
  %no_runtime = icmp eq ptr %runtime, null
  br i1 %no_runtime, label %close, label %report
report:
  call void %tell(ptr %path, i64 %base)
  br label %close
close:
  call i32 FIND(close)(i32 %file)
  store i32 %errno, ptr %errno_at
  br label %done
done:
  ret void
}"""


def texts(soname: str) -> dict[str, str]:
    library = Path(sysconfig.get_config_var("LIBDIR") or "", sysconfig.get_config_var("INSTSONAME") or "")
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    candidates = (library, Path(sys.base_prefix, "lib", name))
    version = sys.version_info[:2]
    paths = [path for path in sys.path if path and Path(path).is_absolute()]
    # Another installation of this Python gets warplens from here. The names stay out of the program's `__main__`.
    script = (
        f"import sys\nif sys.version_info[:2] == {version}: sys.path += [p for p in {paths!r} if p not in sys.path]\n"
        "import warplens.collector\nwith warplens.collector.paused(): import warplens.dropin.entry\n"
        f"warplens.dropin.entry.attach({soname!r})"
    )
    complaint = (
        f"warplens: can't start in this program. A Python program needs warplens installed, or Python {version[0]}."
        f"{version[1]}; any other needs {name}, which Debian has in libpython{version[0]}.{version[1]} and conda-forge "
        "in libpython"
    )
    return {
        "library": next((str(path) for path in candidates if ".so" in path.name and path.exists()), name),
        "executable": sys.executable,
        "script": f"exec({script!r}, {{}})",
        "embedding": _ON_EMBEDDING,
        "format": "%s\n",
        "complaint": complaint,
        "program": "/proc/self/exe",
        "kernels": ".nvFatBinSegment",
        "symbols": ".symtab",
    }


def compiled(source: str, strings: Mapping[str, str], data: bytearray) -> bytes:
    """The machine code of a function. Its strings are added to the data."""
    from elftools.elf.elffile import ELFFile

    from warplens.native import jit
    from warplens.native.host import Host

    lines: list[str] = []
    numbers = itertools.count()

    def expand(found: re.Match[str]) -> str:
        value = f"%v{next(numbers)}"
        lines.append(f"  {value} = getelementptr i8, ptr %data, i64 {len(data)}")
        data.extend(os.fsencode(strings.get(found[2], found[2])) + b"\0")
        if found[1] == "TEXT":
            return value
        lines.append(f"  {value}f = call ptr %dlsym(ptr null, ptr {value})")
        return f"{value}f"

    for line in source.split("\n"):
        lines.append(re.sub(r"(TEXT|FIND)\((\w+)\)", expand, line))
    code = jit.object_code("\n".join(lines), Host("x86_64-unknown-linux-gnu", "x86-64", ""))
    section = ELFFile(io.BytesIO(code)).get_section_by_name(".text")
    assert section
    return bytes(section.data())
