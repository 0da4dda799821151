"""Square an array with a kernel of NVIDIA Warp."""

import numpy as np
import warp


@warp.kernel
def square(values: warp.array(dtype=float)):
    values[warp.tid()] *= values[warp.tid()]


values = warp.array(np.arange(64, dtype=np.float32), device="cuda")
warp.launch(square, 64, [values], device="cuda")
np.testing.assert_array_equal(values.numpy(), np.arange(64) ** 2)
