"""From a user's request to a finished run. This is the Python that prepares and drives the native runtime."""
