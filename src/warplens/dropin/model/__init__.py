"""A GPU as CUDA shows it: devices, contexts, memory, streams and their commands. It knows nothing of C calls."""
