"""What each of the timing model's stall reasons means. Their names are Nsight Compute's."""

MEANINGS = {
    "selected": "The warp issues an instruction. This is no wait",
    "not_selected": "The warp is ready, but its scheduler issues another",
    "wait": "The previous instruction's stall count, which covers the fixed latency of arithmetic",
    "short_scoreboard": "A result from shared memory, a shuffle or a special function",
    "long_scoreboard": "A result from global or local memory, or from a texture",
    "math_pipe_throttle": "The arithmetic pipe that the instruction needs is busy",
    "mio_throttle": "The queue for shared memory and special functions is full",
    "lg_throttle": "The queue for global and local memory is full",
    "barrier": "The block's other warps have not all reached the barrier",
    "membar": "A fence waits for the warp's earlier memory accesses",
    "branch_resolving": "A branch's target is being worked out",
    "no_instruction": "The next instruction is being fetched",
    "imc_miss": "A parameter or a constant is not yet in the constant cache",
    "dispatch_stall": "The dispatcher holds the warp back, as it does for a conflict between register banks",
    "gmma": "The warp group's matrix products have not finished",
    "sleeping": "The warp sleeps in `nanosleep`",
}
