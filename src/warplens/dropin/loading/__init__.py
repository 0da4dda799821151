"""How warplens gets into a program: it writes shared libraries, and redirects a runtime that is linked statically."""
