"""Compile a kernel's `ir` to vector machine code for the host, or to bytecode for the interpreter."""
