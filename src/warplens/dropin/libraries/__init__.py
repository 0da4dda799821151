"""Stand-ins for the documented functions of NVIDIA's libraries. NumPy and SciPy compute them, in stream order.

They refuse the arguments that NVIDIA's libraries refuse, and round as the requested mode does on a GPU. Their results
are close to a GPU's, but in general not the same bits. Importing a module registers the functions that it serves.
"""
