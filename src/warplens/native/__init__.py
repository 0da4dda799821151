"""The subset of Python that is compiled, and the way from LLVM text to callable code. It knows nothing of GPUs."""
