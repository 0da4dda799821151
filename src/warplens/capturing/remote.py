"""Call functions and access memory in the captured program, through a thread that is waiting in the agent."""

import ctypes
import os
import socket
import struct
from typing import Any

from warplens.capturing.agent.source import AgentData, AgentEvent, CallRequest, Imports
from warplens.errors import Error
from warplens.native.records import Record, layout, offset_of

_REQUEST_WORDS = len(layout(CallRequest))


class Disconnected(Error):
    """The connection to the agent is lost, usually because the program has ended."""


class RemoteThread:
    """One event's connection. `functions` maps names to their addresses in the program, and `load` adds to it."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._allocated: list[int] = []
        self.functions: dict[str, int] = {}
        event = self._receive_record(AgentEvent)
        self.number, self.domain, self.callback, self.data, self.agent_data, self._socket = event.values()
        self._imports = self._receive_record(Imports)
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.pid: int = struct.unpack("3i", credentials)[0]

    def _receive(self, size: int) -> bytearray:
        data = bytearray(size)
        view = memoryview(data)
        try:
            while view and (count := self._connection.recv_into(view)):
                view = view[count:]
        except OSError:
            raise Disconnected from None
        if view:
            raise Disconnected
        return data

    def _receive_record(self, record: type[Record]) -> dict[str, int]:
        fields = layout(record)
        return dict(zip(fields, struct.unpack(f"<{len(fields)}Q", self._receive(8 * len(fields))), strict=True))

    def _request(self, *words: int, then: bytes = b"") -> None:
        """Ask for a call. `words` are the function and its arguments, and `then` is data that the call will receive."""
        try:
            padded = (*words, *[0] * (_REQUEST_WORDS - len(words)))
            self._connection.sendall(struct.pack(f"<{_REQUEST_WORDS}Q", *padded) + then)
        except OSError:
            raise Disconnected from None

    def _answer(self) -> int:
        return int.from_bytes(self._receive(8), "little")

    def call(self, name: str, *arguments: int) -> int:
        """Call a function that the agent imports, or one that is in `functions`."""
        self._request(self._imports.get(name) or self.functions[name], *arguments)
        return self._answer()

    def agent_field(self, name: str) -> int:
        """The address of a field of the agent's data."""
        return self.agent_data + offset_of(AgentData, name)

    def read(self, address: int, size: int) -> bytearray:
        if size and not address:
            raise Error("the program passed a null pointer")
        self._request(self._imports["send"], self._socket, address, size, socket.MSG_NOSIGNAL)
        data = self._receive(size)
        self._answer()
        return data

    def write(self, address: int, data: bytes) -> None:
        self._request(self._imports["recv"], self._socket, address, len(data), socket.MSG_WAITALL, then=data)
        self._answer()

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def set_word(self, address: int, value: int) -> None:
        self.write(address, value.to_bytes(8, "little"))

    def structure(self, kind: Any, address: int) -> Any:
        """Read a value of a ctypes type."""
        return kind.from_buffer(self.read(address, ctypes.sizeof(kind)))

    def text(self, address: int) -> str:
        """Read a C string."""
        return self.read(address, self.call("strlen", address) if address else 0).decode(errors="replace")

    def allocate(self, size: int) -> int:
        """Allocate zeroed memory in the program. It lasts until `free_all`."""
        if not (address := self.call("calloc", size, 1)):
            raise Error("the program is out of memory")
        self._allocated.append(address)
        return address

    def string(self, text: str) -> int:
        """Copy a string into the program, and return its address."""
        data = os.fsencode(text)
        address = self.allocate(len(data) + 1)
        self.write(address, data)
        return address

    def load(self, library: str, names: tuple[str, ...], only_if_loaded: bool = False) -> bool:
        """Add a library's functions to `functions`. Return False if it can't be loaded, or lacks one of them."""
        handle = self.call("dlopen", self.string(library), os.RTLD_NOW | os.RTLD_NOLOAD * only_if_loaded)
        found = {name: handle and self.call("dlsym", handle, self.string(name)) for name in names}
        if all(found.values()):
            self.functions.update(found)
        return all(found.values())

    def free_all(self) -> None:
        while self._allocated:
            self.call("free", self._allocated.pop())
