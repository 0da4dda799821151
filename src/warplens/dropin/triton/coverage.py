"""Tell the recorder of coverage about every function that Triton could compile, and about all that it does compile."""

import functools
import hashlib
import inspect
import os
import re
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from warplens.coverage.folder import Recorder
from warplens.dropin.triton.imports import when_defined
from warplens.program.source import Frames, SourceLine

# MLIR writes a byte that is not printable ASCII as a backslash and two hexadecimal digits.
_LOCATION = re.compile(r'loc\("([^"]+)":(\d+):\d+')
_PLACE = re.compile(r"(.+?):(\d+)")
_ESCAPE = re.compile(rb"\\([0-9A-F]{2})")


def _code_of(function: Any) -> CodeType:
    code: CodeType = inspect.unwrap(function.fn).__code__
    return code


def _note_function(recorder: Recorder, function: Any) -> None:
    code = _code_of(function)
    recorder.add_python_function(code.co_filename, code.co_firstlineno)


def _note_kernel(recorder: Recorder, kernel: Any) -> None:
    """The `source` is the front end's output, which no pass has simplified yet."""
    places = _LOCATION.findall(kernel.asm.get("source") or kernel.asm.get("ttir") or "")
    lines = {SourceLine(_unescaped(file), int(line)) for file, line in places}
    recorder.add_compiled_lines(lines)
    if "cubin" in kernel.asm:
        digest = recorder.add_image(kernel.asm["cubin"])
        if "@[" in (ptx := kernel.asm.get("ptx", "")):
            recorder.add_ptx_frames(digest, list(_ptx_frames(ptx, lines)))


def _ptx_frames(ptx: str, lines: set[SourceLine]) -> Iterator[tuple[int, Frames]]:
    """Yield the number and the frames of each `.loc` line. Triton may give inlined calls only in comments there.

    A comment may lack the files' folders, so each of its frames is looked up among the kernel's `lines`.
    """
    by_name = {(os.path.basename(each.file), each.line): each for each in sorted(lines)}
    for number, text in enumerate(ptx.split("\n"), 1):
        if text.lstrip().startswith(".loc\t"):
            places = (_PLACE.match(part.strip()) for part in text.partition("//")[2].split("@["))
            names = ((os.path.basename(place[1]), int(place[2])) for place in places if place)
            yield number, tuple(by_name.get(name, SourceLine("", name[1])) for name in names)


def _unescaped(file: str) -> str:
    return _ESCAPE.sub(lambda found: bytes.fromhex(found[1].decode()), file.encode()).decode(errors="replace")


def watch_compiler(recorder: Recorder) -> None:
    """Have Triton's functions and kernels reported to a recorder as they are made."""
    when_defined("triton.runtime.jit", "JITFunction", lambda found: _watch_functions(found, recorder))
    when_defined("triton.compiler.compiler", "CompiledKernel", lambda found: _watch_kernels(found, recorder))


def _watch_functions(function_class: Any, recorder: Recorder) -> None:
    """Triton's cache ignores a function's path, and would supply code with the lines of a copy in another folder."""
    key_of = function_class.cache_key.fget

    def key_with_path(function: Any) -> str:
        return hashlib.sha256(os.fsencode(key_of(function) + _code_of(function).co_filename)).hexdigest()

    function_class.cache_key = property(key_with_path)
    _watch(function_class, functools.partial(_note_function, recorder))


def _watch_kernels(kernel_class: Any, recorder: Recorder) -> None:
    _watch(kernel_class, functools.partial(_note_kernel, recorder))


def _watch(watched: Any, note: Callable[[Any], None]) -> None:
    """Have `note` called with each new instance of a class."""
    initialise = watched.__init__

    @functools.wraps(initialise)
    def initialise_and_note(instance: Any, *arguments: Any, **keywords: Any) -> None:
        initialise(instance, *arguments, **keywords)
        note(instance)

    watched.__init__ = initialise_and_note
