"""View another library's tensor as a NumPy array of the same memory. `np.from_dlpack` lacks bf16 and fp8."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError
from warplens.launch.arguments import dtypes, tensors

_HOST_DEVICES = (1, 3)  # Plain and pinned memory.
_CUDA_DEVICES = (2, 13)  # Device and managed memory.
_READ_ONLY = 1
_NUMPY_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_SMALL_FLOATS = {4: "bf16", 10: "e4m3", 12: "e5m2"}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """DLPack's `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """DLPack's `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def as_array(name: str, source: Any) -> NDArray[Any]:
    """Return an array that shares the memory of the tensor `source`. `name` is the argument's name in errors.

    The array keeps the capsule, which is never marked as used, and so frees the tensor when it is collected.
    """
    if not hasattr(source, "__dlpack__"):
        return tensors.viewed_on_device(name, source.__cuda_array_interface__ | {"version": 3}, source)
    capsule = _export(name, source)
    kind = _capsule_name(capsule)
    address = _capsule_pointer(capsule, kind)
    versioned = _Versioned.from_address(address) if kind == b"dltensor_versioned" else None
    tensor = versioned.tensor if versioned else _Tensor.from_address(address)
    if tensor.device[0] not in (*_HOST_DEVICES, *_CUDA_DEVICES):
        raise InputError(f"{name} is on another kind of device; expected a tensor on the CPU or on a CUDA device")
    dtype = _dtype(name, tensor)
    shape = tuple(tensor.shape[: tensor.ndim])
    if 0 in shape:
        return np.zeros(shape, dtype)
    interface = {
        "version": 3,
        "shape": shape,
        "strides": tuple(step * dtype.itemsize for step in tensor.strides[: tensor.ndim]) if tensor.strides else None,
        "typestr": f"|V{dtype.itemsize}",
        "data": (tensor.data + tensor.byte_offset, bool(versioned and versioned.flags & _READ_ONLY)),
    }
    is_on_host = tensor.device[0] in _HOST_DEVICES
    array = tensors.viewed(interface, capsule) if is_on_host else tensors.viewed_on_device(name, interface, capsule)
    return array.view(dtype)


def _export(name: str, source: Any) -> object:
    """Ask a tensor for its DLPack capsule, without a copy."""
    try:
        try:
            return source.__dlpack__(max_version=(1, 1), copy=False)
        except TypeError:  # This is how DLPack says to detect a library from before its version 1.
            return source.__dlpack__()
    except (BufferError, RuntimeError, ValueError) as error:
        raise InputError(f"{name} can't share its memory: {error}") from None


def _dtype(name: str, tensor: _Tensor) -> np.dtype[Any]:
    try:
        if tensor.lanes == 1 and tensor.code in _SMALL_FLOATS:
            return dtypes.named(_SMALL_FLOATS[tensor.code])
        if tensor.lanes == 1 and tensor.bits % 8 == 0:
            return np.dtype(f"{_NUMPY_KINDS[tensor.code]}{tensor.bits // 8}")
    except (KeyError, TypeError):
        pass
    raise InputError(f"{name} has DLPack's type {tensor.code} of {tensor.bits} bits; view it as integers first")
