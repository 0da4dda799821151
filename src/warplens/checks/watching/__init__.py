"""A watched run. Functions marked `@native` are called from instrumented code."""
