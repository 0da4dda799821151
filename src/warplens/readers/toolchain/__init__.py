"""Find and run NVIDIA's tools and libraries."""
