"""Watch a launch: counts for all of it, and every step of chosen warps."""
