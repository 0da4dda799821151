"""The native code that runs beside a kernel's: the state of warps and blocks, the scheduler, and the GPU's units."""
