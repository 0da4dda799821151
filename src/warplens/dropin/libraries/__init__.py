"""Stand-ins for the documented functions of cuBLAS, cuBLASLt and cuFFT. NumPy computes them, in stream order.

Their results are close to a GPU's, but not the same bits. Importing a module defines its functions.
"""
