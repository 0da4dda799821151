"""The agent's logic, in the subset of Python that `warplens.native` compiles. After an edit, run `agent.build`.

The agent counts launches and ignores those that are not wanted. For any other event it connects to `warplens capture`
and calls functions on its behalf, until that closes the connection. So no Python runs in the captured program, and
nothing there waits for a lock of Python's.

The agent first sends an `AgentEvent` and its `Imports`. It then answers each `CallRequest` with one word.
"""

import signal
import socket
from typing import Annotated

from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import C_INT_MASK, fetch_and_add, invoke, peek, poke
from warplens.native.records import Array, Record, offset_of, size_of

KNOWN_SLOTS = 1 << 16
SOCKET_ADDRESS_BYTES = 110
SIGNAL_SET_BYTES = 128
START_DOMAIN = 0
"""No callback of CUPTI has this domain. The agent uses it to say that it has been loaded."""
DRIVER_DOMAIN = 1
_CALLBACK_IDS = 4096
_HASH_MULTIPLIER = 0x61C88647
_UNIX = int(socket.AF_UNIX)
_STREAM = int(socket.SOCK_STREAM | socket.SOCK_CLOEXEC)
_NO_SIGNAL = int(socket.MSG_NOSIGNAL)
_WAIT_FOR_ALL = int(socket.MSG_WAITALL)
_SET_MASK = int(signal.SIG_SETMASK)


class Imports(Record):
    """The addresses of the C library's functions, which the dynamic loader fills in."""

    socket: int
    connect: int
    send: int
    recv: int
    close: int
    calloc: int
    free: int
    strlen: int
    pthread_sigmask: int
    dlopen: int
    dlsym: int


class AgentData(Record):
    """The library's data. `warplens capture` writes the fields that say which launches it wants.

    A launch is reported if its number is at least `next_wanted`. If `wants_new_functions` is set, it is also reported
    when its function is not in the hash table `known_functions`. For each callback that launches a kernel,
    `function_offsets` has a byte: one more than the offset of the function's handle among the call's parameters.
    """

    imports: Annotated[Array[Imports], 1]
    launch_count: int
    next_wanted: int
    wants_new_functions: int
    socket_address: Annotated[Array[int], (SOCKET_ADDRESS_BYTES + 7) // 8]
    all_signals: Annotated[Array[int], SIGNAL_SET_BYTES // 8]
    function_offsets: Annotated[Array[int], _CALLBACK_IDS // 8]
    known_functions: Annotated[Array[int], KNOWN_SLOTS + 1]


class AgentEvent(Record):
    """A callback's arguments. `number` is a launch's number on entry, and its correlation data on exit."""

    number: int
    domain: int
    callback: int
    data: int
    agent_data: int
    socket: int


class CallRequest(Record):
    """A function for the agent to call, with six arguments."""

    function: int
    first: int
    second: int
    third: int
    fourth: int
    fifth: int
    sixth: int


class Scratch(Record):
    """Memory on the calling thread's stack."""

    event: Annotated[Array[AgentEvent], 1]
    request: Annotated[Array[CallRequest], 1]
    answer: Annotated[Array[int], 1]
    old_signals: Annotated[Array[int], SIGNAL_SET_BYTES // 8]


class CallbackData(Record):
    """`CUpti_CallbackData`. A word that is stored at `correlation_data` on entry is still there on exit."""

    site: int
    function_name: int
    parameters: int
    result: int
    symbol: int
    context: int
    identifiers: int
    correlation_data: int


_LAUNCH_COUNT = offset_of(AgentData, "launch_count")
_IMPORTS_BYTES = size_of(Imports)
_EVENT_BYTES = size_of(AgentEvent)
_REQUEST_BYTES = size_of(CallRequest)


@native
def slot_of(function: int) -> int:
    """Hash a function's handle. If the function is known, it is in this slot of `known_functions` or in the next."""
    return (function * _HASH_MULTIPLIER & 0xFFFFFFFF) >> 16


@native
def _serve_requests(libc: Imports, scratch: Scratch, connection: int) -> None:
    call = scratch.request[0]
    while invoke(libc.recv, connection, call.address, _REQUEST_BYTES, _WAIT_FOR_ALL) == _REQUEST_BYTES:
        answer = invoke(call.function, call.first, call.second, call.third, call.fourth, call.fifth, call.sixth)
        scratch.answer[0] = answer
        invoke(libc.send, connection, scratch.answer.address, 8, _NO_SIGNAL)


@native
@noinline
def _report(agent: AgentData, scratch: Scratch, number: int, domain: int, callback: int, data: int) -> None:
    """Send an event, and serve requests until the connection closes. A signal would cut a message short."""
    libc = agent.imports[0]
    invoke(libc.pthread_sigmask, _SET_MASK, agent.all_signals.address, scratch.old_signals.address)
    connection = invoke(libc.socket, _UNIX, _STREAM, 0) & C_INT_MASK
    if not invoke(libc.connect, connection, agent.socket_address.address, SOCKET_ADDRESS_BYTES) & C_INT_MASK:
        event = scratch.event[0]
        event.number = number
        event.domain = domain
        event.callback = callback
        event.data = data
        event.agent_data = agent.address
        event.socket = connection
        invoke(libc.send, connection, event.address, _EVENT_BYTES, _NO_SIGNAL)
        invoke(libc.send, connection, libc.address, _IMPORTS_BYTES, _NO_SIGNAL)
        _serve_requests(libc, scratch, connection)
    invoke(libc.close, connection)
    invoke(libc.pthread_sigmask, _SET_MASK, scratch.old_signals.address, 0)


@native
def _is_known(agent: AgentData, function: int) -> int:
    slot = slot_of(function)
    return agent.known_functions[slot] == function or agent.known_functions[slot + 1] == function


@native
def on_load(agent: AgentData, scratch: Scratch) -> None:
    _report(agent, scratch, 0, START_DOMAIN, 0, 0)


@native
def on_callback(agent: AgentData, scratch: Scratch, domain: int, callback: int, data: CallbackData) -> None:
    """Report every callback but those of unwanted launches. A launch's exit is wanted if its entry was marked."""
    offset = peek(agent.function_offsets.address + callback, 1) if domain == DRIVER_DOMAIN else 0
    if not offset:
        _report(agent, scratch, 0, domain, callback, data.address)
    elif data.site & C_INT_MASK:
        if peek(data.correlation_data, 8):
            _report(agent, scratch, peek(data.correlation_data, 8), domain, callback, data.address)
    else:
        poke(data.correlation_data, 8, 0)
        number = fetch_and_add(agent.address + _LAUNCH_COUNT, 1)
        function = peek(data.parameters + offset - 1, 8)
        if number >= agent.next_wanted or agent.wants_new_functions and not _is_known(agent, function):
            _report(agent, scratch, number, domain, callback, data.address)
