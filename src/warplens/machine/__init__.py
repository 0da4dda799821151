"""Memory, warps, reconvergence, barriers and launches. Functions marked `@native` run as compiled code."""
