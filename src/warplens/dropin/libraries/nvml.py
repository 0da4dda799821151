"""The stand-in for NVML, as far as programs use it to find their GPUs.

A function that would give a reading, such as a temperature, has no definition and so is not supported. No function
initialises CUDA, since programs count their GPUs with NVML so that they can still fork. Each process has the memory of
all devices to itself, so the memory in use and the list of processes are those of the caller.
"""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, Record, api
from warplens.dropin.libraries.statuses import require_or
from warplens.dropin.marshalling import clear, static_string, write_text
from warplens.dropin.model import cards
from warplens.dropin.model.cards import Card
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.memory import DEVICE_BYTES
from warplens.dropin.model.system import System
from warplens.dropin.status import Status, require

_nvml = functools.partial(api, before_init=True)
_NVIDIA_VENDOR = 0x10DE
_NO_INSTANCE = 0xFFFFFFFF
_VERSION_SHIFT = 24  # A structure's `version` has its size in the bits below.
_ARCHITECTURES = {50: "MAXWELL", 60: "PASCAL", 70: "VOLTA", 75: "TURING", 80: "AMPERE", 89: "ADA", 90: "HOPPER"}
_ARCHITECTURES |= {100: "BLACKWELL"}
_CLOCKS = {
    C.NVML_CLOCK_GRAPHICS: C.CU_DEVICE_ATTRIBUTE_CLOCK_RATE,
    C.NVML_CLOCK_SM: C.CU_DEVICE_ATTRIBUTE_CLOCK_RATE,
    C.NVML_CLOCK_MEM: C.CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
}
_users = 0
"""The number of initialisations that have not been shut down."""


class CardHandle(HandleObject):
    """An `nvmlDevice_t`."""

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card = card

    @classmethod
    def of(cls, handle: int) -> "CardHandle":
        _require_initialised()
        return super().of(handle)


def _require_initialised() -> None:
    require(_users, Status.NOT_INITIALIZED)


@functools.cache
def _handle_of(card: Card) -> int:
    return CardHandle(card).handle


def _write_whole(address: int, capacity: int, text: str) -> None:
    require(address)
    require_or(C.NVML_ERROR_INSUFFICIENT_SIZE, len(text) < capacity)
    write_text(address, capacity, text)


def _bytes_in_use(system: System, card: Card) -> int | None:
    """Return how much of a card's memory this process has allocated, or None if it has no context there."""
    for device in system.devices[: system.visible_count]:
        if device.card == card and any(each.device is device and each.is_active for each in system.contexts):
            return system.memory.used[device.ordinal]
    return None


@_nvml("nvmlInit nvmlInitWithFlags")
def initialise(flags: int = 0) -> None:
    global _users
    _users += 1


@_nvml("nvmlShutdown")
def shut_down() -> None:
    global _users
    _require_initialised()
    _users -= 1


@_nvml("nvmlErrorString")
def error_string(status: int) -> int:
    name = abi.names("NVML_ERROR_", "NVML_SUCCESS").get(status, "NVML_ERROR_UNKNOWN")
    return static_string(name.removeprefix("NVML_").removeprefix("ERROR_").replace("_", " ").title())


@_nvml("nvmlSystemGetDriverVersion")
def driver_version(address: int, capacity: int) -> None:
    _require_initialised()
    _write_whole(address, capacity, cards.DRIVER_VERSION)


@_nvml("nvmlSystemGetNVMLVersion")
def own_version(address: int, capacity: int) -> None:
    _write_whole(address, capacity, f"{C.NVML_API_VERSION}.{cards.DRIVER_VERSION}")


@_nvml("nvmlSystemGetCudaDriverVersion")
def cuda_version(out: Pointer) -> None:
    out[0] = C.CUDA_VERSION


@_nvml("nvmlDeviceGetCount")
def count(out: Pointer, *, system: System) -> None:
    _require_initialised()
    out[0] = len(system.devices)


@_nvml("nvmlDeviceGetHandleByIndex")
def by_number(number: int, out: Pointer, *, system: System) -> None:
    _require_initialised()
    require(number < len(system.devices))
    out[0] = _handle_of(Card(number))


@_nvml("nvmlDeviceGetHandleByUUID nvmlDeviceGetHandleByPciBusId")
def by_text(text: bytes, out: Pointer, *, system: System, call: ApiCall) -> None:
    _require_initialised()
    require(text)
    name, present = text.decode(errors="replace"), list(map(Card, range(len(system.devices))))
    card = {each.uuid_text: each for each in present}.get(name) if "UUID" in call.name else cards.at_bus(name)
    require(card in present, Status.NOT_FOUND)
    out[0] = _handle_of(card)


@_nvml("nvmlDeviceGetName")
def name(device: CardHandle, address: int, capacity: int, *, system: System) -> None:
    _write_whole(address, capacity, cards.product_name(system.arch))


@_nvml("nvmlDeviceGetUUID")
def uuid(device: CardHandle, address: int, capacity: int) -> None:
    _write_whole(address, capacity, device.card.uuid_text)


def _number(names: str, value_of: Callable[[System, Card], int]) -> None:
    """Define functions that write one number about a device."""

    @_nvml(names)
    def query(device: CardHandle, out: Pointer, *, system: System) -> None:
        out[0] = value_of(system, device.card)


def _attribute(system: System, which: int) -> int:
    return system.devices[0].attributes[which]


def _architecture(system: System, card: Card) -> int:
    family = _ARCHITECTURES[max(first for first in _ARCHITECTURES if first <= system.arch.number)]
    return abi.CONSTANTS[f"NVML_DEVICE_ARCH_{family}"]


_number("nvmlDeviceGetIndex nvmlDeviceGetMinorNumber", lambda _, card: card.number)
_number("nvmlDeviceGetArchitecture", _architecture)
_number("nvmlDeviceGetMaxPcieLinkGeneration nvmlDeviceGetCurrPcieLinkGeneration", lambda *_: cards.PCIE_GENERATION)
_number("nvmlDeviceGetMaxPcieLinkWidth nvmlDeviceGetCurrPcieLinkWidth", lambda *_: cards.PCIE_WIDTH)
_number("nvmlDeviceGetBrand", lambda *_: C.NVML_BRAND_UNKNOWN)
_number("nvmlDeviceGetComputeMode", lambda *_: C.NVML_COMPUTEMODE_DEFAULT)
_number("nvmlDeviceIsMigDeviceHandle nvmlDeviceGetMaxMigDeviceCount nvmlDeviceGetMultiGpuBoard", lambda *_: 0)
_number(
    "nvmlDeviceGetMemoryBusWidth", lambda system, _: _attribute(system, C.CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)
)


@_nvml("nvmlDeviceGetCudaComputeCapability")
def capability(device: CardHandle, major: Pointer, minor: Pointer, *, system: System) -> None:
    major[0], minor[0] = divmod(system.arch.number, 10)


@_nvml("nvmlDeviceGetMaxClockInfo")
def highest_clock(device: CardHandle, which: int, megahertz: Pointer, *, system: System) -> None:
    require(0 <= which < C.NVML_CLOCK_COUNT)
    require(which in _CLOCKS, Status.NOT_SUPPORTED)
    megahertz[0] = _attribute(system, _CLOCKS[which]) // 1000


@_nvml("nvmlDeviceGetPciInfo nvmlDeviceGetPciInfo_v2 nvmlDeviceGetPciInfo_v3")
def pci(device: CardHandle, record: Record, *, call: ApiCall) -> None:
    """Only the third version of the structure has the longer address, so an older caller has no room for that."""
    record.busIdLegacy = device.card.bus().encode()
    record.domain, record.bus, record.device = 0, device.card.number, 0
    record.pciDeviceId, record.pciSubSystemId = _NVIDIA_VENDOR, 0
    if call.symbol.endswith("_v3"):
        record.busId = device.card.bus(8).encode()


@_nvml("nvmlDeviceGetMemoryInfo")
def memory(device: CardHandle, record: Record, *, system: System) -> None:
    used = _bytes_in_use(system, device.card) or 0
    record.total, record.used, record.free = DEVICE_BYTES, used, max(DEVICE_BYTES - used, 0)


@_nvml("nvmlDeviceGetMemoryInfo_v2")
def memory_with_reserve(device: CardHandle, record: Record, *, system: System) -> None:
    require_or(C.NVML_ERROR_ARGUMENT_VERSION_MISMATCH, record.version == 2 << _VERSION_SHIFT | ctypes.sizeof(record))
    memory(device, record, system=system)
    record.reserved = 0


@_nvml(
    "nvmlDeviceGetComputeRunningProcesses nvmlDeviceGetComputeRunningProcesses_v2 "
    "nvmlDeviceGetComputeRunningProcesses_v3"
)
def processes(device: CardHandle, length: Pointer, records: Pointer, *, system: System) -> None:
    used = _bytes_in_use(system, device.card)
    capacity, length[0] = length[0], used is not None
    if used is not None:
        require_or(C.NVML_ERROR_INSUFFICIENT_SIZE, capacity)
        own: Any = records[0]
        clear(own)
        own.pid, own.usedGpuMemory = os.getpid(), used
        if "gpuInstanceId" in own.declared:
            own.gpuInstanceId = own.computeInstanceId = _NO_INSTANCE


@_nvml("nvmlDeviceGetGraphicsRunningProcesses_v3 nvmlDeviceGetMPSComputeRunningProcesses_v3")
def other_processes(device: CardHandle, length: Pointer, records: int) -> None:
    length[0] = 0


@_nvml("nvmlDeviceGetP2PStatus")
def peer_status(device: CardHandle, peer: CardHandle, capability: int, out: Pointer) -> None:
    """Devices can reach each other's memory, as CUDA says, but no NVLink is simulated."""
    require(0 <= capability < C.NVML_P2P_CAPS_INDEX_UNKNOWN)
    is_link = capability == C.NVML_P2P_CAPS_INDEX_NVLINK
    out[0] = C.NVML_P2P_STATUS_NOT_SUPPORTED if is_link else C.NVML_P2P_STATUS_OK


@_nvml("nvmlDeviceGetGpuFabricInfo nvmlDeviceGetGpuFabricInfoV")
def fabric(device: CardHandle, record: Record) -> None:
    """Say that the device is in no fabric. PyTorch's allocator takes a failure of this call for an error."""
    record.state = C.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED
