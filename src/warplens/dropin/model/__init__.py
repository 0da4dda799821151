"""A GPU as CUDA presents it: devices, contexts, memory, streams and commands. This package knows nothing of C calls."""
