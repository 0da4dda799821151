"""A Triton backend. It compiles with Triton's own NVIDIA compiler, and runs kernels on arrays in the host's memory."""
