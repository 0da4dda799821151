"""The GPU's units that are too large to be written out in a kernel: memory, copies, textures and tensor cores."""
