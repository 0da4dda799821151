"""From `ir` to vector machine code for the host, and the runtime that this code calls."""
