"""The agent: a small library that CUDA's driver loads into the captured program, as it would load a profiler.

`source` has its logic, `build` compiles that through LLVM to a committed object file, and `library` wraps the object's
code in a shared library. Only `build` needs LLVM, and capturing does not import it.
"""
