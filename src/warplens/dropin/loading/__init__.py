"""How warplens gets into a program: the shared libraries that it writes, and a runtime that is linked in."""
