"""Whole-program checking for `--check`: races between streams and with the host, undefined data, and leaks.

The checks inside one launch are in `warplens.checks`. The model calls this package, which knows the model's allocations
only as `TrackedAllocation`s.
"""
