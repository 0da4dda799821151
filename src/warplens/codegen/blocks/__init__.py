"""A basic block as one graph of values, and the passes over it that the baseline and optimizing tiers share."""
