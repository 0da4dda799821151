"""Wrap the agent's committed object code in a shared library. This needs no LLVM."""

import functools
import os
import socket
import struct
from pathlib import Path

from warplens.capturing.agent.source import SIGNAL_SET_BYTES, SOCKET_ADDRESS_BYTES, AgentData, Imports
from warplens.dropin.loading import object_files, shared_object
from warplens.native.processors import this_processor
from warplens.native.records import layout, offset_of, size_of

INITIALIZE = "InitializeInjection"
"""The function that CUDA's driver calls when it has loaded the library."""
CALLBACK = "on_cupti_callback"
_OUTSIDE_LIBC = {"pthread_sigmask": "libpthread.so.0", "dlopen": "libdl.so.2", "dlsym": "libdl.so.2"}


def object_path(processor: str) -> Path:
    return Path(__file__).with_name(f"{processor}.o")


@functools.cache
def _linked() -> object_files.LinkedObject:
    return object_files.link(object_path(this_processor().name).read_bytes())


def callback_address(agent_data: int) -> int:
    """The address of the agent's `CUpti_CallbackFunc`, in a process that has the agent's data at `agent_data`."""
    return agent_data - shared_object.DATA_OFFSET + _linked().offsets[CALLBACK]


def contents(socket_path: str) -> bytes:
    """The bytes of a shared library whose agent connects to `socket_path`."""
    data = bytearray(size_of(AgentData))
    address = f"=H{SOCKET_ADDRESS_BYTES - 2}s"
    struct.pack_into(address, data, offset_of(AgentData, "socket_address"), socket.AF_UNIX, os.fsencode(socket_path))
    struct.pack_into(f"{SIGNAL_SET_BYTES}s", data, offset_of(AgentData, "all_signals"), b"\xff" * SIGNAL_SET_BYTES)
    exports = {INITIALIZE: _linked().offsets[INITIALIZE]}
    imports = {name: _OUTSIDE_LIBC.get(name, "libc.so.6") for name in layout(Imports)}
    name = "libwarplens-capture.so"
    return shared_object.write(this_processor(), name, _linked().code, bytes(data), exports, imports, versioned=False)
