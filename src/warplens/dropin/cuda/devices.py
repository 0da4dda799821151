"""Enumerate the devices, query their attributes, and manage peer access."""

from typing import Any

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import Pointer, Record, api
from warplens.dropin.marshalling import clear, write_struct, write_text
from warplens.dropin.model import cards
from warplens.dropin.model.attributes import IMAGE_SIZES, PREFIX
from warplens.dropin.model.devices import Context, Device
from warplens.dropin.model.memory import DEVICE_BYTES
from warplens.dropin.model.system import System
from warplens.dropin.status import Status, require

# The properties whose names are not those of their attributes.
_PROPERTIES = {
    "accessPolicyMaxWindowSize": "MAX_ACCESS_POLICY_WINDOW_SIZE",
    "deviceOverlap": "GPU_OVERLAP",
    "major": "COMPUTE_CAPABILITY_MAJOR",
    "memoryBusWidth": "GLOBAL_MEMORY_BUS_WIDTH",
    "memoryPoolSupportedHandleTypes": "MEMPOOL_SUPPORTED_HANDLE_TYPES",
    "memPitch": "MAX_PITCH",
    "minor": "COMPUTE_CAPABILITY_MINOR",
    "deviceNumaId": "NUMA_ID",
    "persistingL2CacheMaxSize": "MAX_PERSISTING_L2_CACHE_SIZE",
    "regsPerBlock": "MAX_REGISTERS_PER_BLOCK",
    "regsPerMultiprocessor": "MAX_REGISTERS_PER_MULTIPROCESSOR",
    "reservedSharedMemPerBlock": "RESERVED_SHARED_MEMORY_PER_BLOCK",
    "sharedMemPerBlock": "MAX_SHARED_MEMORY_PER_BLOCK",
    "sharedMemPerBlockOptin": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "sharedMemPerMultiprocessor": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
    "totalConstMem": "TOTAL_CONSTANT_MEMORY",
}


@api("cuDeviceGetCount cudaGetDeviceCount")
def count(out: Pointer, *, system: System) -> None:
    out[0] = system.visible_count


@api("cuDeviceGet")
def by_ordinal(out: Pointer, device: Device) -> None:
    out[0] = device.ordinal


@api("cudaChooseDevice")
def choose(out: Pointer, wanted: Record) -> None:
    """Choose the first device, since all of them are alike."""
    out[0] = 0


@api("cuDeviceGetAttribute cudaDeviceGetAttribute")
def attribute(value: Pointer, which: int, device: Device) -> None:
    require(0 < which < C.CU_DEVICE_ATTRIBUTE_MAX)
    value[0] = device.attributes.get(which, 0)


def _squeezed(name: str) -> str:
    """Normalize a name, so that a property matches the attribute of the same name."""
    return name.replace("_", "").upper()


def _properties(device: Device) -> dict[str, Any]:
    """Return the values for `cudaDeviceProp`, by their names in capitals and without underscores."""
    named = {
        name.removeprefix(PREFIX): device.attributes.get(number, 0)
        for name, number in abi.CONSTANTS.items()
        if name.startswith(PREFIX)
    }
    values: dict[str, Any] = {
        **named,
        **{field: named[name] for field, name in _PROPERTIES.items()},
        "name": device.name.encode(),
        "totalGlobalMem": DEVICE_BYTES,
        "maxThreadsDim": tuple(named[f"MAX_BLOCK_DIM_{axis}"] for axis in "XYZ"),
        "maxGridSize": tuple(named[f"MAX_GRID_DIM_{axis}"] for axis in "XYZ"),
    }
    for image, sizes in IMAGE_SIZES.items():
        field = "max" + image.replace("MIPMAPPED", "MIPMAP")
        values[field] = tuple(sizes.values()) if len(sizes) > 1 else sizes["WIDTH"]
    return {_squeezed(name): value for name, value in values.items()}


@api("cudaGetDeviceProperties")
def properties(record: Record, device: Device) -> None:
    clear(record)
    values = _properties(device)
    for field in record.declared:
        if _squeezed(field) in values:
            setattr(record, field, values[_squeezed(field)])
    write_struct(record.uuid, device.card.uuid)


@api("cuDeviceGetName")
def name(address: int, capacity: int, device: Device) -> None:
    write_text(address, capacity, device.name)


@api("cuDeviceGetPCIBusId cudaDeviceGetPCIBusId")
def bus(address: int, capacity: int, device: Device) -> None:
    require(write_text(address, capacity, device.card.bus()) == len(device.card.bus()))


@api("cuDeviceGetByPCIBusId cudaDeviceGetByPCIBusId")
def by_bus(out: Pointer, text: bytes, *, system: System) -> None:
    card = cards.at_bus(text.decode(errors="replace"))
    require(card)
    out[0] = system.device(next((device.ordinal for device in system.devices if device.card == card), -1)).ordinal


@api("cuDeviceGetUuid")
def uuid(record: Record, device: Device) -> None:
    write_struct(record, device.card.uuid)


@api("cuDeviceTotalMem")
def total_memory(size: Pointer, device: Device) -> None:
    size[0] = DEVICE_BYTES


@api("cuDeviceComputeCapability")
def capability(major: Pointer, minor: Pointer, device: Device) -> None:
    major[0], minor[0] = divmod(device.arch.number, 10)


@api("cuDeviceCanAccessPeer cudaDeviceCanAccessPeer")
def can_access_peer(out: Pointer, device: Device, peer: Device) -> None:
    out[0] = device is not peer


@api("cuDeviceGetP2PAttribute cudaDeviceGetP2PAttribute")
def peer_attribute(value: Pointer, which: int, device: Device, peer: Device) -> None:
    require(device is not peer, Status.INVALID_DEVICE)
    value[0] = which in (C.CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED, C.CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED)


@api("cudaDeviceEnablePeerAccess")
def enable_peer(peer: Device, flags: int, *, context: Context) -> None:
    pair = (context.device.ordinal, peer.ordinal)
    require(peer is not context.device, Status.PEER_UNSUPPORTED)
    require(pair not in peer.memory.peers, Status.PEER_ALREADY_ENABLED)
    peer.memory.peers.add(pair)
    peer.memory.publish_all()


@api("cudaDeviceDisablePeerAccess")
def disable_peer(peer: Device, *, context: Context) -> None:
    pair = (context.device.ordinal, peer.ordinal)
    require(pair in peer.memory.peers, Status.PEER_NOT_ENABLED)
    context.synchronize()
    peer.memory.peers.remove(pair)
    peer.memory.publish_all()


@api("cuCtxEnablePeerAccess")
def enable_peer_context(peer: int, flags: int, *, context: Context) -> None:
    enable_peer(Context.of(peer).device, flags, context=context)


@api("cuCtxDisablePeerAccess")
def disable_peer_context(peer: int, *, context: Context) -> None:
    disable_peer(Context.of(peer).device, context=context)
