"""The stand-in for cuSPARSE's products, conversions and triangular solvers. NumPy and SciPy compute them."""
