"""A basic block as one graph of values, and the passes over it that both tiers of code use."""
