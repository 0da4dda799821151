"""The host's call stacks. Recording one is quick, because native frames are named only when a finding needs them."""

import bisect
import ctypes
import functools
import mmap
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from warplens.dropin.loading import objects
from warplens.errors import InputError
from warplens.program.names import shortened, split_signature
from warplens.program.source import Frames, SourceLine, is_generated
from warplens.readers import names
from warplens.readers.binary.elf import Elf, Symbol

_INNERMOST_SHOWN = 4
_OUTERMOST_SHOWN = 3
_USUAL_NATIVE_DEPTH = 192
_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_INSTALLED = ("<", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")))
_PACKAGE_FOLDER = re.compile(r"/(?:site|dist)-packages/")
_AUTOGRAD_THREAD = b"pt_autograd"
_RUNS_BACKWARD = "_engine_run_backward"
_AUTOGRAD_NODE = re.compile(r"_ZN5torch8autograd(?:9generated)?\d+([A-Z]\w*?)5applyE")
"""The symbol of a node's method, such as `torch::autograd::generated::SqrtBackward0::apply`."""
_PLUMBING_FILES = re.compile(r"lib(?:python|ffi|c\.so|cuda|warplens)|_ctypes|python[\d.]*$|ld-linux")
_PLUMBING_FUNCTIONS = re.compile(
    r"__device_stub|__wrapper__device_stub|_start$|(?:testing|absl|tsl|std::_Function_handler)[:<]"
    r"|(?:\w+ )?(?:__)?cuda[A-Z]"
)
_FIXED_ADDRESSES = 2
_PR_GET_NAME = 16


class HostFrame(NamedTuple):
    function: str
    source: SourceLine | None

    def __str__(self) -> str:
        if self.source and is_generated(self.source.file):  # Its name is a hash, and its folder is a cache.
            return f"{self.function} ({self.source.file}:{self.source.line})"
        return f"{self.function} ({self.source})" if self.source else self.function


class HostStack(NamedTuple):
    """A whole stack, innermost first: the code and line of each Python frame, or if there is none, return addresses.

    If PyTorch's autograd has made the call itself, `in_autograd` has the innermost return addresses, to name its node.
    """

    in_python: tuple[tuple[CodeType, int], ...] = ()
    addresses: tuple[int, ...] = ()
    in_autograd: tuple[int, ...] = ()

    @staticmethod
    def current() -> "HostStack":
        """Return this thread's stack. In PyTorch's autograd thread, it continues with the caller of `backward`."""
        frames = _python_frames(sys._getframe())  # noqa: SLF001
        if _thread.is_autograd:
            frames += _python_frames(_backward_caller())
        if frames and frames[0][0].co_name == _RUNS_BACKWARD:
            return HostStack(tuple(frames), in_autograd=objects.return_addresses(_USUAL_NATIVE_DEPTH))
        if frames:
            return HostStack(tuple(frames))
        depth = _USUAL_NATIVE_DEPTH
        while len(addresses := objects.return_addresses(depth)) == depth:
            depth *= 4
        return HostStack((), addresses)

    def frames(self) -> list[HostFrame]:
        """Return the frames of the user's own code, innermost first, or all frames if none is the user's."""
        python = [HostFrame(code.co_name, SourceLine(code.co_filename, line)) for code, line in self.in_python]
        tests = [depth for depth, frame in enumerate(python) if frame.function.startswith("test")]
        own = [frame for frame in python if frame.source and not _is_installed(frame.source.file)]
        native = [frame for address in self.addresses if (frame := _native_frame(address - 1))]
        if len(native) > _INNERMOST_SHOWN + _OUTERMOST_SHOWN:
            native = [frame for frame in native if frame.source] or native
        return own or python[: tests[-1] + 1 if tests else None] or native

    def lacks_own_lines(self) -> bool:
        """Whether it is a native stack with no source lines, and not one of an installed package's threads."""
        if any(_PACKAGE_FOLDER.search(objects.file_at(address - 1)[0]) for address in self.addresses):
            return False
        return bool(self.addresses) and not self.source_lines()

    def source_lines(self) -> Frames:
        return tuple(frame.source for frame in self.frames() if frame.source)

    def lines(self, heading: str) -> list[str]:
        """Render the stack. A deep one loses its middle, since its outer end has the user's test or `main`."""
        node = next(filter(None, map(_autograd_node, self.in_autograd)), None)
        rows = [f"{node} (a node of autograd)"] if node else []
        rows += map(str, self.frames())
        if (hidden := len(rows) - _INNERMOST_SHOWN - _OUTERMOST_SHOWN) > 1:
            rows[_INNERMOST_SHOWN:-_OUTERMOST_SHOWN] = [f"... {hidden} more frames"]
        return [f"  {heading}:", *(f"    {row}" for row in rows)] if rows else []


class _ThreadFacts(threading.local):
    def __init__(self) -> None:
        name = ctypes.create_string_buffer(16)
        ctypes.CDLL(None).prctl(_PR_GET_NAME, name)
        self.is_autograd = name.value.startswith(_AUTOGRAD_THREAD)


_thread = _ThreadFacts()


def _python_frames(frame: FrameType | None) -> list[tuple[CodeType, int]]:
    """List a frame and its callers, without warplens's own."""
    found = []
    while frame:
        if not frame.f_code.co_filename.startswith(_OURS):
            found.append((frame.f_code, frame.f_lineno or 0))
        frame = frame.f_back
    return found


def _backward_caller() -> FrameType | None:
    """Return the frame in which another thread waits for autograd, unless several threads do."""
    frames = sys._current_frames()  # noqa: SLF001
    del frames[threading.get_ident()]
    waiting = [frame for frame in frames.values() if frame.f_code.co_name == _RUNS_BACKWARD]
    return waiting[0] if len(waiting) == 1 else None


@functools.cache
def _autograd_node(return_address: int) -> str | None:
    """Return the name that a node has as a tensor's `grad_fn`, if the address is in that node's method."""
    found = _AUTOGRAD_NODE.match(objects.symbol_at(return_address - 1))
    return found[1] if found else None


def _is_installed(file: str) -> bool:
    return file.startswith(_INSTALLED) or bool(_PACKAGE_FOLDER.search(file))


@functools.cache
def _native_frame(address: int) -> HostFrame | None:
    """Name the frame at an address. Return None if it belongs to the interpreter, to CUDA or to a launch stub."""
    path, base = objects.file_at(address)
    if not base or _PLUMBING_FILES.match(os.path.basename(path)):
        return None
    file = _host_file(path if ".so" in path else "/proc/self/exe")
    offset = address if file and file.has_fixed_addresses else address - base
    function = file and file.function_at(offset)
    if not file or not function:
        return HostFrame(f"{os.path.basename(path)}+{offset:#x}", None)
    return None if _PLUMBING_FUNCTIONS.match(function) else HostFrame(function, file.line_at(offset))


def source_line(path: str, offset: int) -> SourceLine | None:
    """Return the source line of some code in an executable or a shared library, if the file has lines."""
    file = _host_file(path)
    return file.line_at(offset) if file else None


class _HostFile:
    """The symbols and the line table of an executable or a shared library."""

    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        elf = Elf(self._data)
        self.has_fixed_addresses = elf.header.identity[16] == _FIXED_ADDRESSES
        self._has_lines = {".debug_line", ".debug_aranges"} <= elf.by_name.keys()
        self._functions = sorted((each for each in elf.symbols() if each.is_function), key=_start)

    def function_at(self, offset: int) -> str | None:
        position = bisect.bisect(self._functions, offset, key=_start)
        symbol = self._functions[position - 1] if position else None
        if not symbol or offset >= symbol.value + symbol.size:
            return None
        return shortened(split_signature(names.demangle(symbol.name))[0])

    @functools.cached_property
    def _dwarf(self) -> Any:
        from elftools.elf.elffile import ELFFile

        file: Any = self._data
        return ELFFile(file).get_dwarf_info()

    def line_at(self, offset: int) -> SourceLine | None:
        unit = self._dwarf.get_aranges().cu_offset_at_addr(offset) if self._has_lines else None
        if unit is None:
            return None
        return next(_lines_at(self._dwarf.line_program_for_CU(self._dwarf.get_CU_at(unit)), offset), None)


def _lines_at(program: Any, offset: int) -> Iterator[SourceLine]:
    """Yield the source lines that a DWARF line program gives for an offset."""
    previous = None
    for state in (entry.state for entry in program.get_entries() if entry.state):
        if previous and previous.address <= offset < state.address:
            file = program["file_entry"][previous.file - (program["version"] < 5)]
            yield SourceLine(os.fsdecode(file.name), previous.line)
        previous = None if state.end_sequence else state


def _start(symbol: Symbol) -> int:
    return symbol.value


@functools.cache
def _host_file(path: str) -> _HostFile | None:
    try:
        return _HostFile(path)
    except (OSError, ValueError, InputError):
        return None
