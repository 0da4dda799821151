"""Loading and linking code."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from warplens.dropin.abi import C
from warplens.dropin.answers import give, give_text, lasting
from warplens.dropin.calls import Pointer, api
from warplens.dropin.model.code import Code, Function, image_at, ptx_failure, with_own_features
from warplens.dropin.model.devices import Context
from warplens.dropin.model.handles import Handled
from warplens.dropin.model.status import Failure, Status, require
from warplens.dropin.model.system import System
from warplens.errors import InputError
from warplens.readers.toolchain import linker

_LINK_INPUTS = {
    C.CU_JIT_INPUT_CUBIN: linker.CUBIN,
    C.CU_JIT_INPUT_PTX: linker.PTX,
    C.CU_JIT_INPUT_FATBINARY: linker.FATBIN,
    C.CU_JIT_INPUT_OBJECT: linker.OBJECT,
    C.CU_JIT_INPUT_LIBRARY: linker.LIBRARY,
}


class _Options:
    """The options of the compiler. The program keeps their values, and some of those are results."""

    def __init__(self, count: int, options: Any, values: Any) -> None:
        self._positions = {options[i]: i for i in range(count)}
        self._values = values
        self._rooms = {size: self._value(size) & 0xFFFFFFFF for size in self._positions}

    def _value(self, option: int) -> int:
        return int(self._values[self._positions[option]]) if option in self._positions else 0

    def for_linker(self) -> list[str]:
        registers = self._rooms.get(C.CU_JIT_MAX_REGISTERS)
        return [f"-maxrregcount={registers}"] if registers else []

    def _write_log(self, buffer: int, size: int, text: str) -> None:
        if self._value(buffer) and self._rooms.get(size):
            self._values[self._positions[size]] = give_text(self._value(buffer), self._rooms[size], text)

    @contextlib.contextmanager
    def logging(self) -> Iterator[None]:
        self._write_log(C.CU_JIT_INFO_LOG_BUFFER, C.CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, "")
        self._write_log(C.CU_JIT_ERROR_LOG_BUFFER, C.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, "")
        try:
            yield
        except Failure as failure:
            self._write_log(C.CU_JIT_ERROR_LOG_BUFFER, C.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, str(failure))
            raise


class Link(Handled):
    def __init__(self, options: _Options) -> None:
        super().__init__()
        self.options = options
        self.inputs: list[tuple[int, bytes]] = []
        self.output: Any = None


def _read(path: bytes) -> bytes:
    try:
        return Path(os.fsdecode(path)).read_bytes()
    except OSError:
        raise Failure(Status.FILE_NOT_FOUND) from None


def _load(system: System, image: bytes, options: _Options) -> int:
    """It is read at once, so that this is the call that fails if it is bad."""
    code = Code(lambda: image, system.arch)
    try:
        with options.logging():
            code.read()
    except Failure:
        code.release()
        raise
    return code.handle


@api("cuModuleLoadData cuModuleLoadFatBinary cuModuleLoadDataEx")
def load_module(
    answer: Pointer,
    image: int,
    count: int = 0,
    options: Pointer = None,
    values: Pointer = None,
    *,
    system: System,
    context: Context,
) -> None:
    answer[0] = _load(system, image_at(image), _Options(count, options, values))


@api("cuModuleLoad")
def load_module_file(answer: Pointer, path: bytes, *, system: System, context: Context) -> None:
    answer[0] = _load(system, _read(path), _Options(0, None, None))


@api("cuLibraryLoadData cudaLibraryLoadData")
def load_library(
    answer: Pointer, image: int, options: Pointer, values: Pointer, count: int, *hints: int, system: System
) -> None:
    answer[0] = _load(system, image_at(image), _Options(count, options, values))


@api("cuLibraryLoadFromFile cudaLibraryLoadFromFile")
def load_library_file(
    answer: Pointer, path: bytes, options: Pointer, values: Pointer, count: int, *hints: int, system: System
) -> None:
    answer[0] = _load(system, _read(path), _Options(count, options, values))


@api("cuModuleUnload cuLibraryUnload cudaLibraryUnload")
def unload(code: Code) -> None:
    code.unload()


@api("cuModuleGetFunction cuLibraryGetKernel cudaLibraryGetKernel")
def get_function(answer: Pointer, code: Code, name: bytes) -> None:
    answer[0] = code.function(name.decode(errors="replace")).handle


@api("cuModuleGetGlobal cuLibraryGetGlobal cudaLibraryGetGlobal cuLibraryGetManaged cudaLibraryGetManaged")
def get_variable(address: Pointer, size: Pointer, code: Code, name: bytes, *, context: Context) -> None:
    found = code.variable(context, name.decode(errors="replace"))
    give(address, found.address)
    give(size, found.bytes.size)


@api("cuLibraryGetModule")
def module_of_library(answer: Pointer, code: Code) -> None:
    answer[0] = code.handle


@api("cuKernelGetFunction")
def function_of_kernel(answer: Pointer, function: Function) -> None:
    answer[0] = function.handle


@api("cuFuncGetModule cuKernelGetLibrary")
def code_of_function(answer: Pointer, function: Function) -> None:
    answer[0] = function.code.handle


@api("cuFuncGetName cuKernelGetName cudaFuncGetName")
def name_of_function(answer: Pointer, function: Function) -> None:
    answer[0] = lasting(function.info.name)


@api("cuModuleGetFunctionCount cuLibraryGetKernelCount cudaLibraryGetKernelCount")
def count_functions(count: Pointer, code: Code) -> None:
    count[0] = len(code.kernels)


@api("cuModuleEnumerateFunctions cuLibraryEnumerateKernels cudaLibraryEnumerateKernels")
def list_functions(answers: Pointer, room: int, code: Code) -> None:
    for position, name in enumerate(list(code.kernels)[:room]):
        answers[position] = code.function(name).handle


@api("cuModuleGetLoadingMode")
def loading_mode(mode: Pointer) -> None:
    mode[0] = C.CU_MODULE_LAZY_LOADING


@api("cuLinkCreate")
def start_link(count: int, options: Pointer, values: Pointer, answer: Pointer) -> None:
    answer[0] = Link(_Options(count, options, values)).handle


def _add(link: Link, kind: int, data: bytes) -> None:
    require(kind in _LINK_INPUTS)
    link.inputs.append((_LINK_INPUTS[kind], data.rstrip(b"\0") if kind == C.CU_JIT_INPUT_PTX else data))


@api("cuLinkAddData")
def add_data(link: Link, kind: int, address: int, size: int, name: bytes, *options: int) -> None:
    require(address)
    _add(link, kind, ctypes.string_at(address, size))


@api("cuLinkAddFile")
def add_file(link: Link, kind: int, path: bytes, *options: int) -> None:
    _add(link, kind, _read(path))


@api("cuLinkComplete")
def finish_link(link: Link, address: Pointer, size: Pointer, *, system: System) -> None:
    with link.options.logging():
        try:
            image = linker.link(link.inputs, with_own_features(system.arch), link.options.for_linker())
        except InputError as error:
            raise ptx_failure(error) from None
    link.output = ctypes.create_string_buffer(image)
    address[0] = ctypes.addressof(link.output)
    give(size, len(image))


@api("cuLinkDestroy")
def end_link(link: Link) -> None:
    link.release()
