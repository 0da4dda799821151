"""Compiled code to derive tables from and to test them on: NVIDIA's libraries, and generated kernels."""
