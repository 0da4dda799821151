"""NVIDIA's tools and libraries: where they are, and how they are run."""
