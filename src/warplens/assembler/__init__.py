"""Assemble an edited listing back into a cubin that a GPU can run."""
