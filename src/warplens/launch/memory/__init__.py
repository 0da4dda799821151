"""The device's address space, and the host memory behind it."""
