"""Time one kernel on every OpenCL platform. The arguments are the job in JSON and an archive of the kernel's arrays."""

import json
import sys
import timeit

import numpy as np
import pyopencl as cl


def timed(platform, job, arguments):
    """Return the least time of the job's launches, and the sum of the magnitudes in the first launch's result."""
    context = cl.Context(platform.get_devices())
    queue = cl.CommandQueue(context)
    [kernel] = cl.Program(context, job["source"]).build().all_kernels()
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    given = [cl.Buffer(context, flags, hostbuf=each) if each.ndim else each[()] for each in arguments]
    threads = [blocks * size for blocks, size in zip(job["grid"], job["block"], strict=True)]

    def launch():
        kernel(queue, threads, job["block"], *given).wait()

    launch()
    result = np.empty_like(arguments[0])
    cl.enqueue_copy(queue, result, given[0])
    return min(timeit.repeat(launch, number=1, repeat=job["launches"])), abs(result.astype(float)).sum()


if __name__ == "__main__":
    inputs = json.loads(sys.argv[1]), list(np.load(sys.argv[2]).values())
    print(json.dumps({platform.name.split()[0]: timed(platform, *inputs) for platform in cl.get_platforms()}))
