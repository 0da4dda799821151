"""The objects that users hold. `warplens` exports the public ones."""
