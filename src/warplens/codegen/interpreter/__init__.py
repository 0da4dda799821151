"""The first tier: a kernel's `ir` as a tape of calls to handlers that all kernels share, so it is not compiled."""
