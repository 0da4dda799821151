"""Recognise other libraries' tensors, and find the host memory behind one that is on the device."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from warplens.errors import InputError
from warplens.launch.memory.address_space import Bytes

device_memory: Callable[[int, int], Bytes | None] | None = None
"""While warplens is the process's GPU, the function that returns the bytes at a device address, given their number."""


class _ArraySource:
    """The base object of an array that is described by NumPy's array interface. It keeps the memory's owner alive."""

    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__ = interface
        self.owner = owner


def is_tensor(argument: object) -> bool:
    return hasattr(argument, "__dlpack__") or hasattr(argument, "__cuda_array_interface__")


def viewed(interface: dict[str, Any], owner: object) -> NDArray[Any]:
    """Return the array that an interface describes."""
    return np.asarray(_ArraySource(interface, owner))


def viewed_on_device(name: str, interface: dict[str, Any], owner: object) -> NDArray[Any]:
    """Return an array of the host memory behind an interface whose address is the device's."""
    if not all(interface["shape"]):
        return np.zeros(interface["shape"], interface["typestr"])
    address, is_read_only = interface["data"]
    start, end = byte_bounds(viewed(interface, owner))
    memory = device_memory(start, end - start) if device_memory else None
    if memory is None:
        raise InputError(f"{name} is on a GPU that is not warplens; copy it to the host, or call `warplens.install()`")
    return viewed(interface | {"data": (memory.ctypes.data + address - start, is_read_only)}, (owner, memory))
