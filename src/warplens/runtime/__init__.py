"""What runs natively beside a kernel's code: the state of warps and blocks, the scheduler, and the GPU's units."""
