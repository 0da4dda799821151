"""The library that CUDA's driver loads into the program, as it does a profiler's.

It counts launches and drops those that are not wanted. For any other event it connects to `warplens capture`, and calls
functions for it until that hangs up. So no Python runs in the program, and nothing there waits for a lock of Python's.

An event is six words: a launch's number or mark, the callback's domain, id and data, the library's origin and the
socket. A request is a function and six arguments, and its answer is one word.
"""

import os
import socket
import struct

from warplens.dropin.loading import shared_object
from warplens.dropin.loading.shared_object import DATA_OFFSET, Code

EVENT = struct.Struct("<QI4xI4x3Q")
REQUEST = struct.Struct("<7Q")
_IMPORTS = dict.fromkeys(("socket", "connect", "send", "recv", "close", "calloc", "free", "strlen"), "libc.so.6")
_IMPORTS |= {"pthread_sigmask": "libpthread.so.0", "dlopen": "libdl.so.2", "dlsym": "libdl.so.2"}
_SLOTS = {name: DATA_OFFSET + 8 * number for number, name in enumerate(_IMPORTS)}
_SCATTER = 0x61C88647
_ADDRESS_BYTES = 110
KNOWN_SLOTS = 1 << 16

# Offsets from the origin: the code, and then the data.
_RETURN = 0
_REPORT = 16
_HANG_UP = 256
_ON_EXIT = 320
_INITIALISE = 352
FILTER = 384
THUNKS = {name: 576 + 8 * number for number, name in enumerate(_IMPORTS)}
_COUNT = DATA_OFFSET + 120
NEXT_WANTED = DATA_OFFSET + 128
"""Launches from this number on are reported."""
BY_NAME = DATA_OFFSET + 136
"""Unless this is zero, so are launches of functions that are not `KNOWN`."""
_ADDRESS = DATA_OFFSET + 144
_ALL_SIGNALS = DATA_OFFSET + 256
FUNCTION_PLACES = DATA_OFFSET + 384
"""For each callback that launches, one more than the offset of the function among its parameters."""
KNOWN = FUNCTION_PLACES + 4096


def slot_of(function: int) -> int:
    """A known function is in this slot, or in the next."""
    return (function * _SCATTER & 0xFFFFFFFF) >> 16


def _report(code: Code) -> None:
    """Signals are held back, since they would cut a message short. The frame has a message, and then their old mask."""
    code.pad_to(_REPORT)
    code.add("53 4881ecc0000000")  # push rbx; sub rsp, 192
    code.add("48893c24 4889742408 4889542410 48894c2418")  # Store rdi, rsi, rdx and rcx.
    code.add_relative("488d05", 0)  # lea rax
    code.add("4889442420")  # mov [rsp + 32], rax
    code.add("bf02000000 488d542440")  # mov edi, SIG_SETMASK; lea rdx, [rsp + 64]
    code.add_relative("488d35", _ALL_SIGNALS)  # lea rsi
    code.add_relative("ff15", _SLOTS["pthread_sigmask"])
    code.add("bf01000000 be01000800 31d2")  # AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0
    code.add_relative("ff15", _SLOTS["socket"])
    code.add("89c3 48895c2428")  # mov ebx, eax; mov [rsp + 40], rbx
    code.add(f"89df ba{_ADDRESS_BYTES:02x}000000")  # mov edi, ebx; mov edx
    code.add_relative("488d35", _ADDRESS)  # lea rsi
    code.add_relative("ff15", _SLOTS["connect"])
    code.add(f"ba{EVENT.size:02x}000000")  # mov edx

    answer = len(code)
    code.add("89df 4889e6 b900400000")  # mov edi, ebx; mov rsi, rsp; mov ecx, MSG_NOSIGNAL
    code.add_relative("ff15", _SLOTS["send"])
    code.add(f"89df 4889e6 ba{REQUEST.size:02x}000000 b900010000")  # The same, with the size and MSG_WAITALL.
    code.add_relative("ff15", _SLOTS["recv"])
    code.add(f"83f8{REQUEST.size:02x}")  # cmp eax
    code.add_relative("0f85", _HANG_UP)  # jne
    code.add("488b7c2408 488b742410 488b542418 488b4c2420 4c8b442428 4c8b4c2430")  # Load the six arguments.
    code.add("ff1424 48890424 ba08000000")  # call [rsp]; mov [rsp], rax; mov edx, 8
    code.add_relative("e9", answer)

    code.pad_to(_HANG_UP)
    code.add("89df")  # mov edi, ebx
    code.add_relative("ff15", _SLOTS["close"])
    code.add("bf02000000 488d742440 31d2")  # mov edi, SIG_SETMASK; lea rsi, [rsp + 64]; xor edx, edx
    code.add_relative("ff15", _SLOTS["pthread_sigmask"])
    code.add("4881c4c0000000 5b b801000000 c3")  # add rsp, 192; pop rbx; mov eax, 1; ret


def _filter(code: Code) -> None:
    """A `CUpti_CallbackFunc`. A launch's exit is reported if its `correlationData` was marked on entry."""
    code.pad_to(FILTER)
    code.add("83fe01")  # cmp esi, CUPTI_CB_DOMAIN_DRIVER_API
    code.add_relative("0f85", _REPORT)  # jne
    code.add_relative("488d05", FUNCTION_PLACES)  # lea rax
    code.add("89d2 0fb60410 85c0")  # mov edx, edx; movzx eax, byte [rax + rdx]; test eax, eax
    code.add_relative("0f84", _REPORT)  # je
    code.add("4c8b4138 833900")  # mov r8, [rcx + correlationData]; cmp dword [rcx], CUPTI_API_ENTER
    code.add_relative("0f85", _ON_EXIT)  # jne
    code.add("49c70000000000 bf01000000")  # mov qword [r8], 0; mov edi, 1
    code.add_relative("f0480fc13d", _COUNT)  # lock xadd rdi
    code.add_relative("483b3d", NEXT_WANTED)  # cmp rdi
    code.add_relative("0f83", _REPORT)  # jae
    code.add_relative("4c8b05", BY_NAME)  # mov r8
    code.add("4d85c0")  # test r8, r8
    code.add_relative("0f84", _RETURN)  # je
    code.add("4c8b4110 4d8b4400ff")  # mov r8, [rcx + functionParams]; mov r8, [r8 + rax - 1]
    code.add(f"4169c0{_SCATTER.to_bytes(4, 'little').hex()} c1e810")  # imul eax, r8d; shr eax, 16
    code.add_relative("4c8d0d", KNOWN)  # lea r9
    code.add("4d3b04c1")  # cmp r8, [r9 + 8 * rax]
    code.add_relative("0f84", _RETURN)  # je
    code.add("4d3b44c108")  # cmp r8, [r9 + 8 * rax + 8]
    code.add_relative("0f85", _REPORT)  # jne
    code.add("c3")


def library(socket_path: str) -> bytes:
    code = Code()
    code.add("c3")
    _report(code)
    code.pad_to(_ON_EXIT)
    code.add("498b38 4885ff")  # mov rdi, [r8]; test rdi, rdi
    code.add_relative("0f85", _REPORT)  # jne
    code.add("c3")
    code.pad_to(_INITIALISE)
    code.add("31f6")  # xor esi, esi: no callback has this domain.
    code.add_relative("e9", _REPORT)
    _filter(code)
    for name, offset in THUNKS.items():
        code.pad_to(offset)
        code.add_relative("ff25", _SLOTS[name])  # jmp

    data = bytearray(KNOWN - DATA_OFFSET + 8 * (KNOWN_SLOTS + 1))
    struct.pack_into("<H108s", data, _ADDRESS - DATA_OFFSET, socket.AF_UNIX, os.fsencode(socket_path))
    struct.pack_into("128s", data, _ALL_SIGNALS - DATA_OFFSET, b"\xff" * 128)
    exports = {"InitializeInjection": _INITIALISE}
    return shared_object.write("libwarplens-capture.so", bytes(code), bytes(data), exports, _IMPORTS, versioned=False)
