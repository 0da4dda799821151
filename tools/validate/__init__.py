"""Test warplens on more code, or for longer, than CI can."""
