"""The optimizing tier, for hot kernels. It specializes code for one block size, and speculates on affine values."""
