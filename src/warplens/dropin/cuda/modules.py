"""Loading and linking code."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, api, function_of
from warplens.dropin.loading import objects
from warplens.dropin.marshalling import static_string, write_optional, write_text
from warplens.dropin.model.code import (
    CudaModule,
    Function,
    image_at,
    is_binary,
    ptx_failure,
    with_arch_specific_features,
)
from warplens.dropin.model.devices import Context
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.system import System
from warplens.dropin.status import Failure, Status, require
from warplens.errors import InputError
from warplens.readers.binary import ptx
from warplens.readers.toolchain import linker

_LINK_INPUTS = {
    C.CU_JIT_INPUT_CUBIN: linker.CUBIN,
    C.CU_JIT_INPUT_PTX: linker.PTX,
    C.CU_JIT_INPUT_FATBINARY: linker.FATBIN,
    C.CU_JIT_INPUT_OBJECT: linker.OBJECT,
    C.CU_JIT_INPUT_LIBRARY: linker.LIBRARY,
}
_OPTIONS_OF_WHOLE_LINK = {
    C.CU_JIT_WALL_TIME,
    C.CU_JIT_INFO_LOG_BUFFER,
    C.CU_JIT_ERROR_LOG_BUFFER,
    C.CU_JIT_TARGET_FROM_CUCONTEXT,
    C.CU_JIT_TARGET,
}


class _Options:
    """The JIT options of a call. Their values stay in the program's array, where some are overwritten with results."""

    def __init__(self, count: int, options: Any, values: Any) -> None:
        self._positions = {options[i]: i for i in range(count)}
        require(all(0 <= option < C.CU_JIT_NUM_OPTIONS for option in self._positions))
        self._values = values
        self._initial = {size: self._value(size) & 0xFFFFFFFF for size in self._positions}

    def _value(self, option: int) -> int:
        return int(self._values[self._positions[option]]) if option in self._positions else 0

    def for_compiler(self) -> list[str]:
        registers = self._initial.get(C.CU_JIT_MAX_REGISTERS)
        return [f"-maxrregcount={registers}"] if registers else []

    def _write_log(self, buffer: int, size: int, text: str) -> None:
        if self._value(buffer) and self._initial.get(size):
            self._values[self._positions[size]] = write_text(self._value(buffer), self._initial[size], text)

    @contextlib.contextmanager
    def logging(self) -> Iterator[None]:
        """Clear the program's log buffers, and write a failure's message to its error log."""
        self._write_log(C.CU_JIT_INFO_LOG_BUFFER, C.CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, "")
        self._write_log(C.CU_JIT_ERROR_LOG_BUFFER, C.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, "")
        try:
            yield
        except Failure as failure:
            self._write_log(C.CU_JIT_ERROR_LOG_BUFFER, C.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, str(failure))
            raise


class Link(HandleObject):
    def __init__(self, options: _Options) -> None:
        super().__init__()
        self.options = options
        self.inputs: list[tuple[int, bytes]] = []
        self.output: Any = None


def _read(path: bytes) -> bytes:
    require(path)
    try:
        return Path(os.fsdecode(path)).read_bytes()
    except OSError:
        raise Failure(Status.FILE_NOT_FOUND) from None


def _linkable(text: bytes) -> bytes:
    return ptx.linkable(text.decode(errors="replace")).encode()


def _linked(system: System, inputs: list[tuple[int, bytes]], options: _Options) -> bytes:
    """Compile and link a program's code, keeping the source lines that its PTX names."""
    inputs = [(kind, _linkable(data) if kind == linker.PTX else data) for kind, data in inputs]
    flags = ["-lineinfo", *options.for_compiler()]
    try:
        return linker.link(inputs, with_arch_specific_features(system.arch), flags).cubin
    except InputError as error:
        raise ptx_failure(error) from None


def _compiled(system: System, image: bytes, options: _Options) -> bytes:
    """Compile PTX here if the program's options change the code. Otherwise the readers do that."""
    return _linked(system, [(linker.PTX, image)], options) if options.for_compiler() and not is_binary(image) else image


def _load(system: System, image: bytes, options: _Options, context: Context | None = None) -> int:
    """Load a module and return its handle. The image is read at once, so that a bad one fails this call."""
    caller = objects.caller()[0] if system.policy.settings.check else ""
    code = CudaModule(lambda: _compiled(system, image, options), system.arch, lambda: caller)
    code.context = context
    try:
        with options.logging():
            code.read()
    except Failure:
        code.release()
        raise
    if not context:  # Only a library is loaded into several contexts.
        for symbol in code.managed_symbols():
            code.add_managed_variable(symbol)
    return code.handle


@api("cuModuleLoadData cuModuleLoadFatBinary cuModuleLoadDataEx")
def load_module(
    out: Pointer,
    image: int,
    count: int = 0,
    options: Pointer = None,
    values: Pointer = None,
    *,
    system: System,
    context: Context,
) -> None:
    out[0] = _load(system, image_at(image), _Options(count, options, values), context)


@api("cuModuleLoad")
def load_module_file(out: Pointer, path: bytes, *, system: System, context: Context) -> None:
    out[0] = _load(system, _read(path), _Options(0, None, None), context)


@api("cuLibraryLoadData cudaLibraryLoadData cuLibraryLoadFromFile cudaLibraryLoadFromFile")
def load_library(
    out: Pointer,
    source: int,
    options: Pointer,
    values: Pointer,
    count: int,
    hints: Pointer,
    hint_values: int,
    hint_count: int,
    *,
    system: System,
    call: ApiCall,
) -> None:
    """`source` points to an image or to a file's name. The hints only say what work the loader may skip."""
    require(source and all(0 <= hints[i] < C.CU_LIBRARY_NUM_OPTIONS for i in range(hint_count)))
    image = _read(ctypes.string_at(source)) if call.name.endswith("File") else image_at(source)
    out[0] = _load(system, image, _Options(count, options, values))


@api("cuLibraryUnload cudaLibraryUnload")
def unload(code: CudaModule) -> None:
    code.unload()


@api("cuModuleUnload")
def unload_module(code: CudaModule) -> None:
    """Unload a module. A library's module can only be unloaded with the library."""
    require(code.context, Status.NOT_PERMITTED)
    code.unload()


@api("cuModuleGetFunction cuLibraryGetKernel cudaLibraryGetKernel")
def get_function(out: Pointer, code: CudaModule, name: bytes) -> None:
    require(name)
    out[0] = code.function(name.decode(errors="replace")).handle


@api("cuModuleGetGlobal cuLibraryGetGlobal cudaLibraryGetGlobal")
def get_variable(address: Pointer, size: Pointer, code: CudaModule, name: bytes, *, context: Context) -> None:
    require(name and (address or size) and not code.read().kernel(name.decode(errors="replace")))
    found = code.variable(context, name.decode(errors="replace"))
    write_optional(address, found.address)
    write_optional(size, found.bytes.size)


@api("cuLibraryGetManaged cudaLibraryGetManaged")
def get_managed_variable(address: Pointer, size: Pointer, code: CudaModule, name: bytes, *, context: Context) -> None:
    require(name and (address or size))
    require(name.decode(errors="replace") in code.managed_symbols(), Status.NOT_FOUND)
    get_variable(address, size, code, name, context=context)


@api("cuLibraryGetModule")
def module_of_library(out: Pointer, code: CudaModule) -> None:
    out[0] = code.handle


@api("cuKernelGetFunction")
def function_of_kernel(out: Pointer, function: Function) -> None:
    out[0] = function.handle


@api("cuFuncGetModule cuKernelGetLibrary")
def code_of_function(out: Pointer, function: Function) -> None:
    out[0] = function.code.handle


@api("cuFuncGetName cuKernelGetName cudaFuncGetName")
def name_of_function(out: Pointer, handle: int, *, system: System, call: ApiCall) -> None:
    require(handle or call.is_runtime)
    out[0] = static_string(function_of(system, call, handle).info.name)


@api("cuModuleGetFunctionCount cuLibraryGetKernelCount cudaLibraryGetKernelCount")
def count_functions(count: Pointer, code: CudaModule) -> None:
    count[0] = len(code.kernels)


@api("cuModuleEnumerateFunctions cuLibraryEnumerateKernels cudaLibraryEnumerateKernels")
def list_functions(out: Pointer, capacity: int, code: CudaModule) -> None:
    for position, name in enumerate(list(code.kernels)[:capacity]):
        out[position] = code.function(name).handle


@api("cuModuleGetLoadingMode")
def loading_mode(mode: Pointer) -> None:
    mode[0] = C.CU_MODULE_LAZY_LOADING


@api("cuLinkCreate")
def start_link(count: int, options: Pointer, values: Pointer, out: Pointer) -> None:
    out[0] = Link(_Options(count, options, values)).handle


def _add(link: Link, kind: int, data: bytes, count: int, options: Any) -> None:
    require(kind in _LINK_INPUTS and data)
    require(all(0 <= options[i] < C.CU_JIT_NUM_OPTIONS for i in range(count)))
    require(_OPTIONS_OF_WHOLE_LINK.isdisjoint(options[i] for i in range(count)))
    link.inputs.append((_LINK_INPUTS[kind], data.rstrip(b"\0") if kind == C.CU_JIT_INPUT_PTX else data))


@api("cuLinkAddData")
def add_data(
    link: Link, kind: int, address: int, size: int, name: bytes, count: int, options: Pointer, values: int
) -> None:
    require(address)
    _add(link, kind, ctypes.string_at(address, size), count, options)


@api("cuLinkAddFile")
def add_file(link: Link, kind: int, path: bytes, count: int, options: Pointer, values: int) -> None:
    _add(link, kind, _read(path), count, options)


@api("cuLinkComplete")
def finish_link(link: Link, address: Pointer, size: Pointer, *, system: System) -> None:
    with link.options.logging():
        image = _linked(system, link.inputs, link.options)
    link.output = ctypes.create_string_buffer(image)
    address[0] = ctypes.addressof(link.output)
    write_optional(size, len(image))


@api("cuLinkDestroy")
def end_link(link: Link) -> None:
    link.release()
