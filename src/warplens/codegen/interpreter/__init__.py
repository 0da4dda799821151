"""The first tier, which runs a kernel's `ir` as bytecode. All kernels share its handlers, so none waits for LLVM."""
