"""Let `Kernel` calls take the tensors of a program whose GPU is warplens."""

from warplens.dropin.checking import undefined
from warplens.dropin.model.system import System
from warplens.dropin.serving import like_a_call
from warplens.launch.memory.address_space import Bytes


def host_memory(system: System, address: int, size: int) -> Bytes | None:
    """Wait for the device's work, and return the bytes at a device address, or None unless one allocation has them.

    The call that follows is not part of the program's check, so all of those bytes count as written from now on.
    """
    like_a_call(system.drain)()
    with system.lock:
        found = system.memory.within_allocation(address, size)
        if not found:
            return None
        undefined.define(found.allocation, found.bytes)
        return found.bytes
