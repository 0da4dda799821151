"""Record what a Hopper GPU does, for tests/recorded and for the tables."""
