"""Judge floats that are computed from order-dependent sums, such as a sum in shared memory or by compare-and-swap.

No bound follows from the log of writes here, so the rounding noise is measured: it is how far the runs' results of one
instruction lie apart.
"""

from collections.abc import Sequence

import numpy as np

from warplens.api.reordering.floats import as_floats, float_info, spacing
from warplens.api.reordering.memory import Addresses, Flags, MemoryImage, aligned, positions_in
from warplens.api.reordering.orders import OrderedRun
from warplens.launch.arguments import dtypes

FORMATS = ("f64", "f32", "f16", "bf16")
_MARGIN = 4
"""The GPU may be this many times further from the first run than any run here is."""


def within_noise(changed: Addresses, formats: Sequence[str], gpu: MemoryImage, runs: Sequence[OrderedRun]) -> Flags:
    """Judge the changed bytes that one instruction wrote, as the first of `formats` in which they vary like rounding.

    They do so if the noise leaves half of the digits of the largest value alone.
    """
    for dtype in map(dtypes.named, formats):
        info = float_info(dtype)
        elements = aligned(changed, dtype.itemsize)
        images = (gpu, *(run.memory for run in runs))
        theirs, usual, *others = (as_floats(image.read(elements, dtype.itemsize), dtype) for image in images)
        with np.errstate(invalid="ignore"):
            deviations = np.nan_to_num(abs(np.array(others) - usual), nan=np.inf).max(axis=0)
            largest = abs(usual[deviations > 0]).max(initial=0)
            noise = deviations.max()
            if float(info.tiny) <= largest and noise <= largest * float(info.eps) ** 0.5 < np.inf:
                is_close = abs(theirs - usual) <= np.maximum(_MARGIN * noise, spacing(abs(usual), dtype))
                found: Flags = is_close[positions_in(elements, changed & -dtype.itemsize)[0]]
                return found
    return np.zeros(changed.size, bool)
