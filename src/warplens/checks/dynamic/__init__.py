"""The checks of a watched run. Its `@native` functions are called from instrumented code."""
