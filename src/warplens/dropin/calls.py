"""Turn a Python function into a C function of one of the libraries.

The header gives the C types. The function's annotations say how it wants each argument: as a number, a `Pointer`, a
`Record`, bytes, or the object that a handle stands for. It can also ask for the `system`, the current `context` and its
own `call` as keywords. It returns None for success, and raises a `Failure` otherwise.
"""

import ctypes
import functools
import inspect
import os
import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple, TypeVar

from warplens.dropin import abi, call_kinds, capture_rules, serving, validation
from warplens.dropin.model import registrations, repeats
from warplens.dropin.model.code import Function
from warplens.dropin.model.devices import Context, Device
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.streams import Stream
from warplens.dropin.model.system import LEGACY_STREAM, PER_THREAD_STREAM, System
from warplens.dropin.session import not_run, say
from warplens.dropin.status import Failure, LibraryFailure, Status, internal_error, require
from warplens.errors import Error, UnsupportedError

Pointer = Annotated[Any, "pointer"]
"""A ctypes pointer, which may be null."""
Record = Annotated[Any, "record"]
"""A structure, whether it is passed itself or by a pointer that must not be null."""
_F = TypeVar("_F", bound=Callable[..., Any])

_LOSES_WORK_IF_REFUSED = re.compile(r"Launch|Memcpy|Memset|Add\w*Node")


class ApiCall(NamedTuple):
    """The symbol through which the program called a function, and what the symbol's name implies."""

    symbol: str
    name: str
    is_runtime: bool
    is_async: bool
    is_per_thread: bool
    release: int
    """The release of CUDA whose declaration the symbol has."""

    @classmethod
    def of(cls, symbol: str, release: int = abi.RELEASE) -> "ApiCall":
        is_runtime = abi.library_of(symbol).soname != abi.DRIVER
        is_per_thread = symbol.endswith(("_ptsz", "_ptds"))
        return cls(symbol, abi.plain_name(symbol), is_runtime, "Async" in symbol, is_per_thread, release)


class ApiDefinition(NamedTuple):
    """The Python function behind a symbol, and whether it may be called before CUDA is initialised."""

    function: Callable[..., Any]
    before_init: bool


DEFINITIONS: dict[str, ApiDefinition] = {}


def api(names: str, before_init: bool = False) -> Callable[[_F], _F]:
    """Register a function as the definition of the C functions in `names`, which spaces separate.

    A plain name stands for the version that the current header gives it, `_v1` for the first version, and `@12` for
    CUDA 12's. Another version is served too if it differs only in trailing parameters or in the layouts of its
    structures, and the function can take its arguments.
    """

    def register(function: _F) -> _F:
        for name in names.split():
            symbol = name.removesuffix("_v1") if name.endswith("_v1") else abi.CURRENT.get(name, name)
            assert symbol in abi.FUNCTIONS and symbol not in DEFINITIONS, symbol
            DEFINITIONS[symbol] = ApiDefinition(function, before_init)
        return function

    return register


def _positional(function: Callable[..., Any], count: int) -> list[inspect.Parameter]:
    """Return a function's positional parameters for `count` arguments. A starred one is repeated as needed."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.kind != each.KEYWORD_ONLY]
    if parameters and parameters[-1].kind == inspect.Parameter.VAR_POSITIONAL:
        parameters += parameters[-1:] * (count - len(parameters))
    return parameters


def takes(function: Callable[..., Any], count: int) -> bool:
    """Whether a function can be called with `count` arguments. A stream that is left out is the default stream."""
    parameters = _positional(function, count)
    rest = parameters[count:]
    return count <= len(parameters) and all(each.default != each.empty or each.annotation is Stream for each in rest)


def definition_of(symbol: str) -> ApiDefinition | None:
    """Return the definition that serves a symbol, which may be that of another version, or None."""
    if symbol in DEFINITIONS:
        return DEFINITIONS[symbol]
    if symbol.endswith("_64"):  # cuBLAS has a variant of each function for 64-bit sizes.
        return DEFINITIONS.get(symbol.removesuffix("_64"))
    name = abi.plain_name(symbol)
    current = abi.CURRENT.get(name, name)
    own = abi.signature(symbol)
    model = abi.signature(current) if current in DEFINITIONS else None
    if not own or not model:
        return None
    if any(abi.without_release(a) != b for a, b in zip(own.parameters, model.parameters, strict=False)):
        return None
    return DEFINITIONS[current] if takes(DEFINITIONS[current].function, len(own.parameters)) else None


def current_context(system: System, call: ApiCall) -> Context:
    """Return the calling thread's context, or fail with its fault if that has been reported."""
    context = system.current(call.is_runtime)
    if context.work.known_fault:
        raise Failure(context.work.known_fault)
    return context


def stream_of(system: System, call: ApiCall, handle: int) -> Stream:
    """Return the stream for a handle, which may stand for a default stream. Fail if a fault has been reported."""
    if handle > PER_THREAD_STREAM:
        stream = Stream.of(handle)
    else:
        is_per_thread = handle == PER_THREAD_STREAM or call.is_per_thread and handle != LEGACY_STREAM
        stream = system.default_stream(system.current(call.is_runtime), is_per_thread)
    if stream.context.work.known_fault:
        raise Failure(stream.context.work.known_fault)
    return stream


def function_of(system: System, call: ApiCall, handle: int) -> Function:
    """Return the kernel for a handle. The runtime also accepts the address of a kernel's host function."""
    if call.is_runtime and (handle in system.symbols or not handle):
        return system.function(handle)
    return Function.of(handle)


def _context_of(system: System, call: ApiCall, handle: int) -> Context:
    return Context.of(handle) if handle else system.current(call.is_runtime)


def _contents(pointer: Any) -> Any:
    require(pointer)
    return pointer.contents


def _by_value(name: str) -> tuple[Any, Callable[[Any], Any] | None]:
    """Return the ctypes type and the converter for a structure that is passed by value.

    ctypes can't pass unions, so a structure of integers is received as plain words.
    """
    real = abi.ctype(name)
    if name == "dim3":
        return real, None
    fields = [(f"word{number}", ctypes.c_uint32) for number in range(ctypes.sizeof(real) // 4)]
    return type(name, (ctypes.Structure,), {"_fields_": fields}), real.from_buffer_copy


def _argument(system: System, call: ApiCall, type: str, wanted: Any) -> tuple[Any, Callable[[Any], Any] | None]:
    """Return an argument's ctypes type, and the converter, if any, to what the function's annotation asks for."""
    if wanted == Record and not type.startswith("*"):
        return _by_value(type)
    if wanted in (Pointer, Record):
        return ctypes.POINTER(abi.ctype(type[1:])), _contents if wanted == Record else None
    if wanted is bytes:
        return ctypes.c_char_p, lambda text: text or b""
    finders = {Stream: stream_of, Function: function_of, Context: _context_of}
    if wanted in finders:
        return abi.ctype(type), functools.partial(finders[wanted], system, call)
    if wanted is Device:
        return abi.ctype(type), system.device
    return abi.ctype(type), wanted.of if issubclass(wanted, HandleObject) else None


def _cause(call: ApiCall, error: BaseException) -> int:
    """Return the driver's status for an exception, and print its message if it has one."""
    if isinstance(error, Failure | Error) and str(error):
        say(f"{call.name}: {error}", once=True)
    if isinstance(error, Failure):
        return error.status
    if isinstance(error, Error):
        return Status.NOT_SUPPORTED if isinstance(error, UnsupportedError) else Status.INVALID_VALUE
    if isinstance(error, ValueError) and "NULL pointer" in str(error):
        return Status.INVALID_VALUE
    return internal_error(call.name, error)


def _status(system: System, call: ApiCall, error: BaseException) -> int:
    """Return the called library's own status for an exception, and set the runtime's last error."""
    status: Any = _cause(call, error)
    library = abi.library_of(call.symbol)
    if isinstance(error, LibraryFailure):
        return error.library_status
    if library.is_stand_in:
        own = {abi.CONSTANTS[ours]: theirs for ours, theirs in library.statuses.items()}
        return abi.CONSTANTS[own.get(status, library.failure_status)]
    if call.is_runtime:
        system.thread.last_error = int(status)
    return int(status)


def _refusal(system: System, call: ApiCall, result: str) -> Any:
    """Return the C function for a symbol that has no definition. It tells the session if it drops work."""

    def refuse(_: object) -> int:
        if library.refusal:
            say(library.refusal, once=True)
            not_run(library.refusal)
        elif not library.is_for_queries and (library.is_stand_in or _LOSES_WORK_IF_REFUSED.search(call.name)):
            not_run(f"{call.name} is not supported")
        status = status_of(Failure(Status.NOT_SUPPORTED, message))
        return status if result == "i32" else 0

    library = abi.library_of(call.symbol)
    message = "" if library.is_for_queries or library.refusal else "this function is not supported"
    status_of = functools.partial(_status, system, call)
    return ctypes.CFUNCTYPE(ctypes.c_uint64)(serving.as_c_function(system, call.symbol, refuse, status_of))


def _with_keywords(system: System, call: ApiCall, function: Callable[..., Any]) -> Callable[..., Any]:
    """Bind the keywords `system`, `call` and `context`, for those of them that a function asks for."""
    asked = [each.name for each in inspect.signature(function).parameters.values() if each.kind == each.KEYWORD_ONLY]
    fixed = {name: value for name, value in (("system", system), ("call", call)) if name in asked}
    bound = functools.partial(function, **fixed) if fixed else function
    if "context" in asked:
        return lambda *arguments: bound(*arguments, context=current_context(system, call))
    return bound


def argument_checks(symbol: str, function: Callable[..., Any]) -> Iterator[tuple[int, validation.Check]]:
    """Yield the position and the check of each argument that has flags or enumerators.

    A stand-in checks its own, because NVIDIA's libraries each have their own statuses and order for that.
    """
    signature = abi.signature(symbol)
    if not signature or abi.library_of(symbol).is_stand_in:
        return
    first = int(signature.result in abi.STRUCTURES)
    wanted = _positional(function, first + len(signature.parameters))
    for position, (name, type) in enumerate(zip(signature.names, signature.parameters, strict=True), first):
        is_usable = wanted[position].annotation == Record or not type.startswith("*")
        if is_usable and (check := validation.parameter_check(symbol, name, type)):
            yield position, check


def _under_capture_rules(system: System, call: ApiCall, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that it fails if a stream capture forbids it."""
    is_unsafe = call.name in capture_rules.UNSAFE
    is_not_capturable = call.name in capture_rules.NOT_CAPTURABLE

    def guarded(*arguments: Any) -> Any:
        if system.captures.active:
            if is_not_capturable:
                next(each for each in arguments if isinstance(each, Stream)).refuse_if_captured()
            if is_unsafe:
                system.refuse_unsafe_call()
        return function(*arguments)

    return guarded if is_unsafe or is_not_capturable else function


def resuming_callback(system: System) -> Any:
    """Return the C function that serves the rest of a launch which native code has started."""

    def resume(_: object) -> int:
        with system.lock:
            repeats.submit_paused()
        return 0

    status_of = functools.partial(_status, system, ApiCall.of("cuLaunchKernel"))
    return ctypes.CFUNCTYPE(ctypes.c_uint64)(serving.as_c_function(system, "a repeated launch", resume, status_of))


def callback(system: System, symbol: str, release: int) -> Any:
    """Return the C function for one of a library's symbols."""
    call = ApiCall.of(symbol, release)
    declared = abi.declared_name(symbol, release)
    definition = definition_of(declared)
    signature = abi.signature(declared)
    if not definition or not signature:
        return _refusal(system, call, signature.result if signature else "i32")
    # A function that returns a structure is given its address first.
    types = [f"*{signature.result}"] * (signature.result in abi.STRUCTURES) + signature.parameters
    parameters = _positional(definition.function, len(types))
    missing = [0 for each in parameters[len(types) :] if each.annotation is Stream]
    pairs = zip([*types, *("u64" for _ in missing)], parameters, strict=False)
    arguments = [_argument(system, call, type, parameter.annotation) for type, parameter in pairs]
    converters = [(position, convert) for position, (_, convert) in enumerate(arguments) if convert]
    converters += argument_checks(declared, definition.function)
    function = _under_capture_rules(system, call, _with_keywords(system, call, definition.function))

    needs_initialising = not definition.before_init
    before_call = repeats.submit_paused if call_kinds.keeps_repeats(symbol) else repeats.forget

    def run(given: tuple[Any, ...]) -> int:
        if needs_initialising and not system.is_surely_initialised and system.process != os.getpid():
            require(call.is_runtime, Status.NOT_INITIALIZED)
            system.initialise()
        with system.lock:
            if registrations.are_waiting:
                registrations.take(system)
            if repeats.seen:
                before_call()
            if not (converters or missing):
                return function(*given) or 0
            values = [*given, *missing]
            for position, convert in converters:
                values[position] = convert(values[position])
            return function(*values) or 0

    serve = serving.as_c_function(system, symbol, run, functools.partial(_status, system, call))
    return ctypes.CFUNCTYPE(ctypes.c_uint64, *(type for type, _ in arguments[: len(types)]))(serve)
