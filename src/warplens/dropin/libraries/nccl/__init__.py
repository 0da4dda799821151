"""A stand-in for NCCL, between the devices of one process and between the processes of one machine.

Ranks talk through a `board`, which is a log in shared memory. Every call that involves other ranks is one of the
`meetings` there, and `waits` watches each for a rank that has gone and for a deadlock. The shared files have no names,
so the system removes them when their last user ends.
"""
