"""The checks that need no run."""
