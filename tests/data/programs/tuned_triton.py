"""On the host the two configurations take about as long. On a GPU, one block for all the work is far slower."""

import numpy as np
import triton
import triton.language as tl


@triton.autotune([triton.Config({"EACH": each}) for each in (1 << 17, 1024)], key=[])
@triton.jit
def double(out, values, EACH: tl.constexpr):
    for start in range(0, EACH, 1024):
        at = tl.program_id(0) * EACH + start + tl.arange(0, 1024)
        tl.store(out + at, 2 * tl.load(values + at))


values = np.arange(1 << 17, dtype=np.float32)
out = np.zeros_like(values)
double[lambda meta: (values.size // meta["EACH"],)](out, values)
times = [round(1000 * each[0]) for each in double.configs_timings.values()]
print(double.best_config.kwargs["EACH"], (out == 2 * values).all(), times[0] > 10 * times[1] > 10)
