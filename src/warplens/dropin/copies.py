"""Copying and filling memory, checked against the allocations."""

import ctypes
import struct

from warplens.checks.finding import Finding
from warplens.dropin import launching
from warplens.dropin.allocations import host_bytes
from warplens.dropin.calls import Failure, Status, Uint, Word, api
from warplens.dropin.device import MEMORY
from warplens.dropin.session import settings

_HOST_MEMORY, _ARRAY = 1, 3


def misuse(what: str, message: str) -> Failure:
    """Under `--check` it is a finding too."""
    if not settings().check:
        return Failure(Status.INVALID_VALUE, message)
    text = f"out-of-bounds: in a {what} on the host, {message}"
    launching.announce(Finding("out-of-bounds", message, 0, message), [text])
    return Failure(Status.INVALID_VALUE)


def host_of(address: int, size: int, verb: str, on_device: bool = False) -> int:
    """Where some bytes are in the host's memory."""
    if not address:
        raise Failure(Status.INVALID_VALUE)
    if not (on_device or MEMORY.is_ours(address)):
        return address
    found = MEMORY.holding(address)
    if not found or MEMORY.offset(found, address) + size > found.bytes.size:
        raise misuse("copy", f"it {verb} {size:,} bytes at {MEMORY.describe(address)}")
    return found.host + MEMORY.offset(found, address)


def copy(target: int, source: int, size: int, to_device: bool = False, from_device: bool = False) -> None:
    if size:
        ctypes.memmove(host_of(target, size, "writes", to_device), host_of(source, size, "reads", from_device), size)


@api("cuMemcpy cuMemcpyAsync cuMemcpyDtoD cuMemcpyDtoDAsync")
@api("cudaMemcpy cudaMemcpyAsync")
def copy_anywhere(target: Word, source: Word, size: Word) -> None:
    """As with unified addressing on a GPU, the pointers themselves say where the memory is."""
    copy(target, source, size)


@api("cuMemcpyHtoD cuMemcpyHtoDAsync")
def copy_to_device(target: Word, source: Word, size: Word) -> None:
    copy(target, source, size, to_device=True)


@api("cuMemcpyDtoH cuMemcpyDtoHAsync")
def copy_from_device(target: Word, source: Word, size: Word) -> None:
    copy(target, source, size, from_device=True)


@api("cudaMemcpy2D cudaMemcpy2DAsync")
def copy_rows(target: Word, target_pitch: Word, source: Word, source_pitch: Word, width: Word, height: Word) -> None:
    if width > min(target_pitch, source_pitch):
        raise Failure(Status.INVALID_VALUE)
    for row in range(height):
        copy(target + row * target_pitch, source + row * source_pitch, width)


@api("cuMemcpy2D cuMemcpy2DAsync cuMemcpy2DUnaligned")
def copy_described_rows(description: Word) -> None:
    fields, ends = struct.unpack("<QQI4xQQQQQQI4xQQQQQQ", ctypes.string_at(description, 128)), list[int]()
    for x, y, kind, host, on_device, _, pitch in (fields[7:14], fields[:7]):
        if kind == _ARRAY:
            raise Failure(Status.NOT_SUPPORTED, "CUDA arrays are not supported")
        ends += [(host if kind == _HOST_MEMORY else on_device) + y * pitch + x, pitch or fields[14]]
    copy_rows(ends[0], ends[1], ends[2], ends[3], fields[14], fields[15])


def fill(address: int, value: int, count: int, size: int = 1) -> None:
    if address % size:
        raise Failure(Status.INVALID_VALUE)
    if count:
        memory = host_bytes(host_of(address, count * size, "fills", on_device=True), count * size)
        memory.view(f"u{size}")[:] = value % (1 << 8 * size)


def _define_fills(bits: int, runtime: tuple[str, str] = ("", "")) -> None:
    @api(f"cuMemsetD{bits} cuMemsetD{bits}Async {runtime[0]}")
    def fill_run(address: Word, value: Uint, count: Word) -> None:
        fill(address, value, count, bits // 8)

    @api(f"cuMemsetD2D{bits} cuMemsetD2D{bits}Async {runtime[1]}")
    def fill_rows(address: Word, pitch: Word, value: Uint, width: Word, height: Word) -> None:
        for row in range(height):
            fill(address + row * pitch, value, width, bits // 8)


_define_fills(8, ("cudaMemset cudaMemsetAsync", "cudaMemset2D cudaMemset2DAsync"))
_define_fills(16)
_define_fills(32)
