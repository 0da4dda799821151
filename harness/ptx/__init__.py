"""Kernels made from lists of PTX statements, to reach the instructions that ordinary programs seldom have."""
