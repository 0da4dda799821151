"""The stand-in for cuSOLVER's dense functions. SciPy's LAPACK computes them."""
