"""How a Python function becomes one of a library's.

The header gives the C types. The function's annotations say what it wants each argument as: a number, a `Pointer`, a
`Record`, text, or the object that a handle stands for. It can ask for the `system`, the current `context` and its own
`call` as keywords. It returns None for success, and raises a `Failure` otherwise.
"""

import ctypes
import functools
import inspect
import os
import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple, TypeVar

from warplens.dropin import abi, capture_rules, serving, validation
from warplens.dropin.model.code import Function
from warplens.dropin.model.devices import Context, Device
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.streams import Stream
from warplens.dropin.model.system import LEGACY_STREAM, PER_THREAD_STREAM, System
from warplens.dropin.session import not_run, say
from warplens.dropin.status import Failure, Status, internal_error, require
from warplens.errors import Error, UnsupportedError

Pointer = Annotated[Any, "pointer"]
"""A ctypes pointer, which may be null."""
Record = Annotated[Any, "record"]
"""A structure, whether it is passed itself or by a pointer that must not be null."""
_F = TypeVar("_F", bound=Callable[..., Any])

_SUBMITS_WORK = re.compile(r"Launch|Memcpy|Memset|Add\w*Node")


class ApiCall(NamedTuple):
    """Which of a function's names the program used."""

    symbol: str
    name: str
    is_runtime: bool
    is_async: bool
    is_per_thread: bool

    @classmethod
    def of(cls, symbol: str) -> "ApiCall":
        is_runtime = abi.library_of(symbol).soname != abi.DRIVER
        return cls(symbol, abi.plain_name(symbol), is_runtime, "Async" in symbol, symbol.endswith(("_ptsz", "_ptds")))


class ApiDefinition(NamedTuple):
    function: Callable[..., Any]
    before_init: bool


DEFINITIONS: dict[str, ApiDefinition] = {}


def api(names: str, before_init: bool = False) -> Callable[[_F], _F]:
    """A plain name stands for the version that today's header gives it, and `_v1` for the first.

    Another version is served too if it only has fewer or more parameters at the end, and the function can take it.
    """

    def register(function: _F) -> _F:
        for name in names.split():
            symbol = name.removesuffix("_v1") if name.endswith("_v1") else abi.CURRENT.get(name, name)
            assert symbol in abi.FUNCTIONS and symbol not in DEFINITIONS, symbol
            DEFINITIONS[symbol] = ApiDefinition(function, before_init)
        return function

    return register


def _positional(function: Callable[..., Any], count: int) -> list[inspect.Parameter]:
    """Its parameters, when it is given so many arguments. A starred one takes all that are left."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.kind != each.KEYWORD_ONLY]
    if parameters and parameters[-1].kind == inspect.Parameter.VAR_POSITIONAL:
        parameters += parameters[-1:] * (count - len(parameters))
    return parameters


def takes(function: Callable[..., Any], count: int) -> bool:
    """Whether it has a parameter for each of so many arguments. A stream that is left out is the default one."""
    parameters = _positional(function, count)
    rest = parameters[count:]
    return count <= len(parameters) and all(each.default != each.empty or each.annotation is Stream for each in rest)


def definition_of(symbol: str) -> ApiDefinition | None:
    if symbol in DEFINITIONS:
        return DEFINITIONS[symbol]
    if symbol.endswith("_64"):  # cuBLAS has a variant of each function for 64-bit sizes.
        return DEFINITIONS.get(symbol.removesuffix("_64"))
    name = abi.plain_name(symbol)
    current = abi.CURRENT.get(name, name)
    own = abi.signature(symbol)
    model = abi.signature(current) if current in DEFINITIONS else None
    if not own or not model or any(a != b for a, b in zip(own.parameters, model.parameters, strict=False)):
        return None
    return DEFINITIONS[current] if takes(DEFINITIONS[current].function, len(own.parameters)) else None


def current_context(system: System, call: ApiCall) -> Context:
    context = system.current(call.is_runtime)
    if context.work.known_fault:
        raise Failure(context.work.known_fault)
    return context


def stream_despite_fault(system: System, call: ApiCall, handle: int) -> Stream:
    if handle > PER_THREAD_STREAM:
        return Stream.of(handle)
    is_per_thread = handle == PER_THREAD_STREAM or call.is_per_thread and handle != LEGACY_STREAM
    return system.default_stream(system.current(call.is_runtime), is_per_thread)


def stream_of(system: System, call: ApiCall, handle: int) -> Stream:
    stream = stream_despite_fault(system, call, handle)
    if stream.context.work.known_fault:
        raise Failure(stream.context.work.known_fault)
    return stream


def function_of(system: System, call: ApiCall, handle: int) -> Function:
    """The runtime takes a kernel's host function as well as its handle."""
    if call.is_runtime and (handle in system.symbols or not handle):
        return system.function(handle)
    return Function.of(handle)


def _context_of(system: System, call: ApiCall, handle: int) -> Context:
    return Context.of(handle) if handle else system.current(call.is_runtime)


def _contents(pointer: Any) -> Any:
    require(pointer)
    return pointer.contents


def _by_value(name: str) -> tuple[Any, Callable[[Any], Any] | None]:
    """ctypes can't pass unions, so a structure of integers comes as plain words."""
    real = abi.ctype(name)
    if name == "dim3":
        return real, None
    fields = [(f"word{number}", ctypes.c_uint32) for number in range(ctypes.sizeof(real) // 4)]
    return type(name, (ctypes.Structure,), {"_fields_": fields}), real.from_buffer_copy


def _argument(system: System, call: ApiCall, type: str, wanted: Any) -> tuple[Any, Callable[[Any], Any] | None]:
    """What ctypes is to make of an argument, and what turns that into what the function wants."""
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
    status: Any = _cause(call, error)
    library = abi.library_of(call.symbol)
    if library.is_stand_in:
        own = {abi.CONSTANTS[ours]: theirs for ours, theirs in library.statuses.items()}
        return abi.CONSTANTS[own.get(status, library.failure_status)]
    if call.is_runtime:
        system.thread.last_error = int(status)
    return int(status)


def _refusal(system: System, call: ApiCall, result: str) -> Any:
    """A program may ignore the status, so the session is told if work has been lost."""

    def refuse(_: object) -> int:
        if _SUBMITS_WORK.search(call.name) or abi.library_of(call.symbol).is_stand_in:
            not_run(f"{call.name} is not supported")
        status = status_of(Failure(Status.NOT_SUPPORTED, "this function is not supported"))
        return status if result == "i32" else 0

    status_of = functools.partial(_status, system, call)
    return ctypes.CFUNCTYPE(ctypes.c_uint64)(serving.as_c_function(system, call.symbol, refuse, status_of))


def _with_keywords(system: System, call: ApiCall, function: Callable[..., Any]) -> Callable[..., Any]:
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


def callback(system: System, symbol: str) -> Any:
    """The C function for one of a library's symbols."""
    call = ApiCall.of(symbol)
    declared = re.sub(r"_pt..$", "", symbol)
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

    def run(given: tuple[Any, ...]) -> int:
        if not definition.before_init and system.process != os.getpid():
            require(call.is_runtime, Status.NOT_INITIALIZED)
            system.initialise()
        with system.lock:
            values = [*given, *missing]
            for position, convert in converters:
                values[position] = convert(values[position])
            return function(*values) or 0

    serve = serving.as_c_function(system, symbol, run, functools.partial(_status, system, call))
    return ctypes.CFUNCTYPE(ctypes.c_uint64, *(type for type, _ in arguments[: len(types)]))(serve)
