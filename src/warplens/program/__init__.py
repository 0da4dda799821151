"""Plain, frozen data that describes GPU programs."""
