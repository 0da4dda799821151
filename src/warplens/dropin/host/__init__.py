"""How warplens shares a process with the program: signals, garbage collection, threads and shutdown."""
