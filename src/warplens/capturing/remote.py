"""A thread of the program that has stopped in the agent, and calls functions for us."""

import ctypes
import os
import socket
import struct
from typing import Any

from warplens.capturing import agent
from warplens.errors import Error

_NOW = 2
_ALREADY_LOADED = 4


class Gone(Error):
    """The program has ended."""


class Remote:
    """`functions` has the addresses that are known in its process. What it allocates lasts until it is closed."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._allocated: list[int] = []
        self.functions: dict[str, int] = {}
        event = agent.EVENT.unpack(self._receive(agent.EVENT.size))
        self.number, self.domain, self.callback, self.data, self.origin, self._socket = event
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.pid: int = struct.unpack("3i", credentials)[0]

    def _receive(self, size: int) -> bytearray:
        data = bytearray(size)
        view = memoryview(data)
        try:
            while view and (count := self._connection.recv_into(view)):
                view = view[count:]
        except OSError:
            raise Gone from None
        if view:
            raise Gone
        return data

    def _request(self, function: int, *arguments: int, then: bytes = b"") -> None:
        try:
            self._connection.sendall(agent.REQUEST.pack(function, *arguments, *[0] * (6 - len(arguments))) + then)
        except OSError:
            raise Gone from None

    def _answer(self) -> int:
        return int.from_bytes(self._receive(8), "little")

    def call_at(self, function: int, *arguments: int) -> int:
        self._request(function, *arguments)
        return self._answer()

    def call(self, name: str, *arguments: int) -> int:
        """A function that the agent imports, or one that has been put in `functions`."""
        if name in agent.THUNKS:
            return self.call_at(self.origin + agent.THUNKS[name], *arguments)
        return self.call_at(self.functions[name], *arguments)

    def read(self, address: int, size: int) -> bytearray:
        if size and not address:
            raise Error("the program passed a null pointer")
        self._request(self.origin + agent.THUNKS["send"], self._socket, address, size, socket.MSG_NOSIGNAL)
        data = self._receive(size)
        self._answer()
        return data

    def write(self, address: int, data: bytes) -> None:
        self._request(
            self.origin + agent.THUNKS["recv"], self._socket, address, len(data), socket.MSG_WAITALL, then=data
        )
        self._answer()

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def set_word(self, address: int, value: int) -> None:
        self.write(address, value.to_bytes(8, "little"))

    def record(self, kind: Any, address: int) -> Any:
        return kind.from_buffer(self.read(address, ctypes.sizeof(kind)))

    def text(self, address: int) -> str:
        return self.read(address, self.call("strlen", address) if address else 0).decode(errors="replace")

    def allocate(self, size: int) -> int:
        if not (address := self.call("calloc", size, 1)):
            raise Error("the program is out of memory")
        self._allocated.append(address)
        return address

    def string(self, text: str) -> int:
        data = os.fsencode(text)
        address = self.allocate(len(data) + 1)
        self.write(address, data)
        return address

    def load(self, library: str, names: tuple[str, ...], only_if_loaded: bool = False) -> bool:
        """Put a library's functions in `functions`, if it can be loaded and has them all."""
        handle = self.call("dlopen", self.string(library), _NOW | _ALREADY_LOADED * only_if_loaded)
        found = {name: handle and self.call("dlsym", handle, self.string(name)) for name in names}
        if all(found.values()):
            self.functions.update(found)
        return all(found.values())

    def free_all(self) -> None:
        while self._allocated:
            self.call("free", self._allocated.pop())
