"""A small typed language of one lane's values, plus warp and memory operations."""
