"""The control-flow graph: basic blocks, and the paths that a lane can take through them."""
