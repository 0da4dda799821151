"""Stand-ins for the documented functions of cuBLAS, cuBLASLt and cuFFT. NumPy computes them, in stream order.

They refuse the arguments that NVIDIA's libraries refuse, and round as the requested mode does on a GPU. Their results
are close to a GPU's, but in general not the same bits. Importing this package registers the functions.
"""

from warplens.dropin.libraries import copies, descriptors, fft, handles, matmul, products, solvers, vectors  # noqa: F401
