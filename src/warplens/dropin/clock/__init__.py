"""The simulated clock of `exec --time`: when each command of a program would start and end on a GPU.

A submitted command becomes an `Operation`, which names the operations that it follows. `kernels`, `transfers` and
`library_calls` say what it costs alone, and `schedule` places it in time beside the operations that came before.
"""
