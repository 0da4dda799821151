"""The start of the `warplens` process, which is mostly imports."""

import gc
import os
import sys


def start() -> None:
    gc.set_threshold(100_000)
    # NumPy's BLAS would start a thread for each core. The programs that `exec` runs must not see this.
    is_ours = "OPENBLAS_NUM_THREADS" not in os.environ
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from warplens.cli import main

    if is_ours:
        del os.environ["OPENBLAS_NUM_THREADS"]
    status = main()
    gc.freeze()  # Collecting at exit frees nothing that the system won't.
    sys.exit(status)


if __name__ == "__main__":
    start()
