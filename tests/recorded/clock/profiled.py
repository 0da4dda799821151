"""Print, as JSON, the median microseconds that `torch.profiler` gives the kernels and copies of a few operations."""

import functools
import json
import statistics

import torch

x, y = (torch.ones(2**20, device="cuda") for _ in "xy")
a = torch.randn(1024, 1024).bfloat16().cuda()
pinned = torch.ones(2**18).pin_memory()
OPERATIONS = {
    "small_add": functools.partial(x[:32].add_, 1),
    "add": functools.partial(x.add_, y),
    "copy": functools.partial(x.copy_, y),
    "upload": functools.partial(x[: 2**18].copy_, pinned, non_blocking=True),
    "product": functools.partial(torch.mm, a, a),
}


def microseconds(operation):
    operation()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(9):
            operation()
        torch.cuda.synchronize()
    on_gpu = (event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA)
    return round(statistics.median(event.device_time for event in on_gpu), 2)


print(json.dumps({name: microseconds(operation) for name, operation in OPERATIONS.items()}))
