"""The stand-in for cuSOLVER's dense functions, and for one of its sparse solvers. SciPy computes them."""
