"""Compile a subset of Python, and turn LLVM text into callable code. This package knows nothing of GPUs."""
