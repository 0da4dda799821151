"""From an edited listing back to a cubin that a GPU can run."""
