"""Find the GPUs through NVML's bindings, and through a package that parses what `nvidia-smi` prints."""

import GPUtil
import pynvml

pynvml.nvmlInit()
devices = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
found = [(pynvml.nvmlDeviceGetUUID(each), pynvml.nvmlDeviceGetMemoryInfo(each).total >> 20) for each in devices]
assert len(set(found)) == 2 and all("simulated" in pynvml.nvmlDeviceGetName(each) for each in devices)
assert found == [(each.uuid, each.memoryTotal) for each in GPUtil.getGPUs()]
