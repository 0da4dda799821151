"""Take a user's request to a finished run. This package is the Python that prepares and drives the native runtime."""
